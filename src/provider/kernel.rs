//! The kernel's settings.

/// A kernel setting, where this kernel has it.
pub(super) fn kernel_setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

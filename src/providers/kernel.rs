//! The kernel's settings.

/// A kernel setting, where this kernel has it. Settings are in memory, so reading one never waits.
pub(super) fn kernel_setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The numbers of the running kernel's release.
pub(super) fn version() -> Vec<u32> {
    numbers(&cofferdam_os::machine::release())
}

/// The numbers that a version such as `5.14.0-1` starts with.
pub(super) fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

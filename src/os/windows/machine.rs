//! What this machine calls itself. Only providers of other systems ask about the kernel.

pub fn name() -> Vec<u8> {
    std::env::var_os("COMPUTERNAME").unwrap_or_default().into_encoded_bytes()
}

pub fn release() -> String {
    String::new()
}

pub fn version() -> Vec<u8> {
    Vec::new()
}

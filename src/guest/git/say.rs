//! The helper's own lines.

use std::io::{self, Write};

/// The exit status of a git that was stopped.
pub(super) const STOPPED: u8 = 1;

pub(super) fn say(text: &str) {
    let text: String = text.chars().map(|c| if c.is_control() { '?' } else { c }).collect();
    let _ = io::stderr().write_all(format!("cofferdam: {text}\n").as_bytes());
}

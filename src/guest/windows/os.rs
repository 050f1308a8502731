//! The host's own ways with files and with Windows's functions.

#![allow(dead_code, reason = "the host uses the rest")]

#[path = "../../os/names.rs"]
pub(crate) mod names;
#[path = "../../os/windows/portable.rs"]
pub(crate) mod portable;
#[path = "../../os/windows/win32.rs"]
pub(crate) mod win32;

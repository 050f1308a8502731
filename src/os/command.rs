//! The part of `os` that the command compiles, since it may use nothing of the library's that is not public.

#![allow(dead_code, unused_imports, reason = "the library uses the rest")]

#[cfg_attr(windows, path = "windows/console.rs")]
#[cfg_attr(not(windows), path = "console.rs")]
pub(crate) mod console;
#[path = "names.rs"]
pub(crate) mod names;
#[cfg_attr(windows, path = "windows/portable.rs")]
#[cfg_attr(not(windows), path = "portable.rs")]
pub(crate) mod portable;
#[cfg(windows)]
#[path = "windows/win32.rs"]
mod win32;

//! Where Windows keeps its own programs.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;

use cofferdam_os::win32::checked;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;

pub(crate) fn system_folder() -> io::Result<PathBuf> {
    let mut name = [0; 260];
    // SAFETY: the buffer has that length.
    let length = unsafe { GetSystemDirectoryW(name.as_mut_ptr(), name.len() as u32) };
    checked(length as i32)?;
    Ok(OsString::from_wide(name.get(..length as usize).ok_or(io::ErrorKind::InvalidFilename)?).into())
}

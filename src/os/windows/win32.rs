//! The conventions of Windows's own functions, and tokens and security descriptors as text. The guest compiles this too.

#![allow(unsafe_code)]

use std::ffi::{OsStr, c_void};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    ACL, GetSecurityDescriptorDacl, GetSecurityDescriptorSacl, GetTokenInformation, PSID, TOKEN_INFORMATION_CLASS,
    TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcess, OpenProcessToken};

pub fn checked(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// `text` as UTF-16, with a NUL at its end.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// # Safety
/// `handle` is what a call has just returned, and nothing else will close it.
pub unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: as the caller has promised.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Memory that Windows has allocated for us.
pub struct Allocated(pub *mut c_void);

impl Allocated {
    /// # Safety
    /// It holds UTF-16 with a NUL at its end.
    pub unsafe fn text(&self) -> String {
        // SAFETY: nothing is read past that NUL.
        let units = (0..).map(|at| unsafe { self.0.cast::<u16>().add(at).read() }).take_while(|&unit| unit != 0);
        String::from_utf16_lossy(&units.collect::<Vec<_>>())
    }
}

impl Drop for Allocated {
    fn drop(&mut self) {
        // SAFETY: it is ours, or null.
        unsafe { LocalFree(self.0) };
    }
}

pub struct Descriptor(pub Allocated);

impl Descriptor {
    pub fn parse(sddl: &str) -> io::Result<Self> {
        let text = wide(sddl);
        let mut parsed = Allocated(null_mut());
        // SAFETY: the text ends with a NUL.
        checked(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut parsed.0,
                null_mut(),
            )
        })?;
        Ok(Self(parsed))
    }

    /// Its access list, and the list that holds its label. Each is null, or lives as long as this does.
    pub fn lists(&self) -> io::Result<[*mut ACL; 2]> {
        let mut is_present = 0;
        let mut is_default = 0;
        let mut lists = [null_mut(); 2];
        // SAFETY: it is a valid descriptor.
        unsafe {
            checked(GetSecurityDescriptorDacl(self.0.0, &mut is_present, &mut lists[0], &mut is_default))?;
            checked(GetSecurityDescriptorSacl(self.0.0, &mut is_present, &mut lists[1], &mut is_default))?;
        }
        Ok(lists)
    }
}

pub fn open_process(pid: u32, access: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the handle is new.
    unsafe { owned(OpenProcess(access, 0, pid)) }
}

/// The token of `process`, or of this process if none is given.
pub fn token_of(process: Option<&OwnedHandle>, access: u32) -> io::Result<OwnedHandle> {
    let mut token = null_mut();
    // SAFETY: the process's handle is open, and the token's is new.
    unsafe {
        checked(OpenProcessToken(process.map_or(GetCurrentProcess(), AsRawHandle::as_raw_handle), access, &mut token))?;
        owned(token)
    }
}

/// The structure of that class, in memory that is aligned for it.
pub fn token_information(token: &OwnedHandle, class: TOKEN_INFORMATION_CLASS) -> io::Result<Vec<u64>> {
    let mut size = 0;
    // SAFETY: the first call only asks for the size, and the second has that much room.
    unsafe {
        GetTokenInformation(token.as_raw_handle(), class, null_mut(), 0, &mut size);
        let mut found = vec![0_u64; (size as usize).div_ceil(8)];
        checked(GetTokenInformation(token.as_raw_handle(), class, found.as_mut_ptr().cast(), size, &mut size))?;
        Ok(found)
    }
}

/// # Safety
/// `sid` is valid.
unsafe fn sid_text(sid: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the call allocates such a text.
    unsafe {
        checked(ConvertSidToStringSidW(sid, &mut text))?;
        Ok(Allocated(text.cast()).text())
    }
}

/// The SID of the user of `process`, or of this process if none is given.
pub fn user_of(process: Option<&OwnedHandle>) -> io::Result<String> {
    let found = token_information(&token_of(process, TOKEN_QUERY)?, TokenUser)?;
    // SAFETY: that class has this structure, whose SID lies in the same memory.
    unsafe { sid_text((*found.as_ptr().cast::<TOKEN_USER>()).User.Sid) }
}

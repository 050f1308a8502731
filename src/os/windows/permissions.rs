//! Who may do what with a file. Access lists and labels are read and written as [SDDL](crate::sddl).

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorW, GetSecurityInfo, SDDL_REVISION_1, SE_FILE_OBJECT,
    SetSecurityInfo,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, LABEL_SECURITY_INFORMATION, OWNER_SECURITY_INFORMATION,
    PROTECTED_DACL_SECURITY_INFORMATION, SetKernelObjectSecurity, UNPROTECTED_DACL_SECURITY_INFORMATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, READ_CONTROL, WRITE_DAC, WRITE_OWNER,
};

use super::win32::{Allocated, Descriptor, checked, user_of};
use crate::sddl::{self, List};

pub fn denies_reading(path: &Path) -> bool {
    let opened = if path.is_dir() { path.read_dir().map(drop) } else { File::open(path).map(drop) };
    opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Every user may pass through any folder.
pub fn denies_entering(_: &Path) -> bool {
    false
}

pub fn denies_searching(folder: &Path) -> bool {
    denies_reading(folder)
}

/// The program of this name in `folder`, if there is one.
pub fn program_in(folder: &Path, name: &str) -> Option<PathBuf> {
    Some(folder.join(name).with_added_extension("exe")).filter(|file| file.is_file())
}

/// Whether nobody but an administrator can change it.
pub fn is_administrators_alone(path: &Path) -> bool {
    let list = access_list(path).and_then(|text| List::parse(&text));
    owner(path).is_ok_and(|owner| sddl::is_administrator(&owner))
        && list.is_ok_and(|it| it.lets_only_administrators_write())
}

/// Whether the folder is this user's, after which it is theirs alone. What an elevated user makes is the administrators'.
pub fn claim(folder: &Path, _uid: u32) -> io::Result<bool> {
    let owner = owner(folder)?;
    let user = user()?;
    // An alias such as `LA` may stand for the user.
    let is_ours = owner == describe(&Descriptor::parse(&format!("O:{user}"))?, OWNER_SECURITY_INFORMATION)?[2..];
    if !is_ours && !sddl::is_administrator(&owner) {
        return Ok(false);
    }
    let mark = folder.join("private");
    if !mark.try_exists()? {
        set_access_list(folder, &format!("D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"), true)?;
        File::create(mark)?;
    }
    Ok(true)
}

/// The SID of this process's user.
pub fn user() -> io::Result<String> {
    user_of(None)
}

fn owner(path: &Path) -> io::Result<String> {
    Ok(read(path, OWNER_SECURITY_INFORMATION)?.trim_start_matches("O:").to_owned())
}

pub fn access_list(path: &Path) -> io::Result<String> {
    read(path, DACL_SECURITY_INFORMATION)
}

pub fn label(path: &Path) -> io::Result<String> {
    read(path, LABEL_SECURITY_INFORMATION)
}

/// Unless it `is_inherited`, what is in a folder is not visited, which for a home folder would take minutes.
pub fn set_access_list(path: &Path, text: &str, is_inherited: bool) -> io::Result<()> {
    let list = List::parse(text)?;
    if !is_inherited {
        let file = open(path, WRITE_DAC)?;
        let descriptor = Descriptor::parse(&list.staying_inherited().to_string())?;
        // SAFETY: both are valid throughout the call.
        return checked(unsafe {
            SetKernelObjectSecurity(file.as_raw_handle(), DACL_SECURITY_INFORMATION, descriptor.0.0)
        });
    }
    let inheritance =
        if list.is_protected() { PROTECTED_DACL_SECURITY_INFORMATION } else { UNPROTECTED_DACL_SECURITY_INFORMATION };
    write(&open(path, WRITE_DAC)?, text, DACL_SECURITY_INFORMATION | inheritance)
}

pub fn set_label(path: &Path, text: &str) -> io::Result<()> {
    write(&open(path, WRITE_OWNER)?, text, LABEL_SECURITY_INFORMATION)
}

/// A link itself, and never what it leads to.
fn open(path: &Path, access: u32) -> io::Result<File> {
    let flags = FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT;
    File::options().access_mode(READ_CONTROL | access).custom_flags(flags).open(path)
}

fn succeeded(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code as i32)) }
}

fn read(path: &Path, part: u32) -> io::Result<String> {
    let file = open(path, 0)?;
    let mut found = Allocated(null_mut());
    // SAFETY: the handle is open, and only the whole descriptor is asked for.
    succeeded(unsafe {
        GetSecurityInfo(
            file.as_raw_handle(),
            SE_FILE_OBJECT,
            part,
            null_mut(),
            null_mut(),
            null_mut(),
            null_mut(),
            &mut found.0,
        )
    })?;
    describe(&Descriptor(found), part)
}

fn describe(descriptor: &Descriptor, part: u32) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: the descriptor is valid, and the call allocates such a text.
    unsafe {
        checked(ConvertSecurityDescriptorToStringSecurityDescriptorW(
            descriptor.0.0,
            SDDL_REVISION_1,
            part,
            &mut text,
            null_mut(),
        ))?;
        Ok(Allocated(text.cast()).text())
    }
}

fn write(file: &File, text: &str, part: u32) -> io::Result<()> {
    let descriptor = Descriptor::parse(text)?;
    let [access, label] = descriptor.lists()?;
    let access = if part & DACL_SECURITY_INFORMATION == 0 { null() } else { access.cast_const() };
    // SAFETY: the lists live as long as the descriptor.
    succeeded(unsafe {
        SetSecurityInfo(file.as_raw_handle(), SE_FILE_OBJECT, part, null_mut(), null_mut(), access, label)
    })
}

//! Replacing one name of a hard-linked file with a copy, so that a write to it reaches no other name.

use std::fs::{File, FileTimes};
use std::io;

use super::entry::Entry;
use super::error::WriteError;
use crate::disks::try_to_clone;
use crate::folder::Status;
use crate::portable::set_mode_of;

const SET_ID_BITS: u16 = 0o6000;
const OWNER_WRITES: u16 = 0o200;

#[derive(Clone, Copy, PartialEq)]
pub enum CopyMethod {
    CloneOrCopy,
    /// Takes no room. The error is `Unsupported` on a disk that has no clones.
    CloneOnly,
}

impl Entry {
    /// Keeps the content, times, mode and owner. Does nothing unless a file with other names is there.
    pub fn give_own_copy(&self, method: CopyMethod) -> Result<(), WriteError> {
        let Some((original, status)) = self.open_file()? else { return Ok(()) };
        if !status.stamp.has_other_names {
            return Ok(());
        }
        let folder_mode = self.folder_status()?.mode;
        let is_opened_up = folder_mode & OWNER_WRITES == 0 && self.set_parents_mode(folder_mode | OWNER_WRITES).is_ok();
        let replaced = self.replace_with_copy_of(original, &status, method);
        if is_opened_up {
            self.set_parents_mode(folder_mode)?;
        }
        replaced
    }

    fn replace_with_copy_of(&self, mut original: File, status: &Status, method: CopyMethod) -> Result<(), WriteError> {
        let before = original.metadata()?;
        let draft = self.draft_file()?;
        let mut copy = draft.file()?;
        if !try_to_clone(&original, copy) {
            if method == CopyMethod::CloneOnly {
                return Err(WriteError::Io(io::ErrorKind::Unsupported.into()));
            }
            io::copy(&mut original, &mut copy)?;
        }
        draft.give(status.owner)?;
        copy_extended_attributes(&original, copy);
        // Windows could not replace a file that we hold open.
        drop(original);
        // A program must not come to run as us because we could not give it back to its owner.
        let has_same_owner = Status::of(copy)?.owner == status.owner;
        let mode = if has_same_owner { status.mode } else { status.mode & !SET_ID_BITS };
        copy.set_times(FileTimes::new().set_accessed(before.accessed()?).set_modified(before.modified()?))?;
        set_mode_of(copy, mode.into())?;
        draft.put(Some(status.stamp))
    }
}

/// Access lists are among them. Those that we may not read or set are left out, as `cp -a` leaves them out.
#[cfg(target_os = "linux")]
fn copy_extended_attributes(original: &File, copy: &File) {
    use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
    /// The kernel's limit on the list of names, and on each value.
    const MAX_SIZE: usize = 64 << 10;

    if flistxattr(original, &mut [0_u8; 0]).unwrap_or(0) == 0 {
        return;
    }
    let mut names = vec![0_u8; MAX_SIZE];
    let mut value = vec![0_u8; MAX_SIZE];
    let length = flistxattr(original, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = fgetxattr(original, name, &mut value[..]) {
            let _ = fsetxattr(copy, name, &value[..length], XattrFlags::empty());
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn copy_extended_attributes(_: &File, _: &File) {}

//! Writing out how this sandbox's files differ from a listing.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_protocol::CHUNK;
use rustix::fs::{Access, SeekFrom, access};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::listing::{self, Found};
use super::permissions::FinalModes;
use super::records::{self, Action, Change, Content, Entry, Kind};
use super::scope::Scope;
use crate::step::Step;

/// The kernel's limit on a file's list of attributes, and on one value.
const MAX_ATTRIBUTE: usize = 64 << 10;
/// The extended attributes that a command can set.
const ATTRIBUTE_PREFIXES: [&[u8]; 2] = [b"user.", b"system.posix_acl_"];

/// A file that was written after `since` counts as changed, whatever it looks like.
pub(super) fn pack(scope: &Scope, since: SystemTime, input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
    let listed = listing::read(scope, input)?;
    let mut modes = FinalModes::default();
    let present = listing::walk(scope, &mut modes)?;
    let mut buffer = vec![0; CHUNK];
    for change in changes(&listed, &present, since) {
        match &change.action {
            Action::Put(entry) if !could_have_made(&change.path, entry) => {}
            Action::Put(Entry { kind: Kind::File { size, .. }, .. }) => {
                send_file(&change, *size, &mut buffer, output).step(format_args!("read {}", change.path.display()))?;
            }
            _ => records::write(output, &Some(&change))?,
        }
    }
    records::write(output, &None::<Change>)
}

/// What leads from `listed` to `present`: removals with children first, and then the rest with parents first.
fn changes(listed: &BTreeMap<PathBuf, Entry>, present: &BTreeMap<PathBuf, Found>, since: SystemTime) -> Vec<Change> {
    let mut changes = Vec::new();
    for (path, before) in listed.iter().rev() {
        if present.get(path).is_none_or(|now| now.entry.is_folder() != before.is_folder()) {
            changes.push(Change { path: path.clone(), before: Some(before.clone()), action: Action::Remove });
        }
    }
    let mut first_names = HashMap::new();
    for (path, now) in present {
        let before = listed.get(path);
        let is_rewritten = matches!(now.entry.kind, Kind::File { .. }) && now.changed > since;
        if before == Some(&now.entry) && !is_rewritten {
            continue;
        }
        let first_name = match now.shared_inode {
            Some(inode) => *first_names.entry(inode).or_insert(path),
            None => path,
        };
        let action =
            if first_name == path { Action::Put(now.entry.clone()) } else { Action::HardLink(first_name.clone()) };
        changes.push(Change { path: path.clone(), before: before.cloned(), action });
    }
    changes
}

/// Where no command could have made a difference, it is the provider's.
fn could_have_made(path: &Path, entry: &Entry) -> bool {
    let user = geteuid();
    user.is_root() || user.as_raw() == entry.uid || access(path, Access::WRITE_OK).is_ok()
}

fn send_file(change: &Change, size: u64, buffer: &mut [u8], output: &mut impl Write) -> io::Result<()> {
    let mut modes = FinalModes::default();
    let opened = modes
        .open_up(&change.path, Access::READ_OK)
        .and_then(|()| File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&change.path));
    let file = match opened {
        // A job has removed it since the walk.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    records::write(output, &Some(change))?;
    send_data(&file, size, buffer, output)?;
    send_attributes(&file, buffer, output)?;
    records::write(output, &None::<Content>)
}

/// Sends the first `size` bytes, without the holes.
fn send_data(file: &File, size: u64, buffer: &mut [u8], output: &mut impl Write) -> io::Result<()> {
    let mut offset = 0;
    while offset < size {
        match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Ok(start) if start < size => offset = start,
            Ok(_) | Err(Errno::NXIO) => break,
            // This disk cannot tell where holes are.
            Err(_) => {}
        }
        let wanted = (size - offset).min(buffer.len() as u64) as usize;
        let length = file.read_at(&mut buffer[..wanted], offset)?;
        if length == 0 {
            break;
        }
        records::write(output, &Some(Content::Data { offset, length: length as u64 }))?;
        output.write_all(&buffer[..length])?;
        offset += length as u64;
    }
    Ok(())
}

fn send_attributes(file: &File, buffer: &mut [u8], output: &mut impl Write) -> io::Result<()> {
    let (names, rest) = buffer.split_at_mut(MAX_ATTRIBUTE);
    let length = match rustix::fs::flistxattr(file, &mut *names) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    for name in names[..length].split(|&byte| byte == 0) {
        if ATTRIBUTE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            let length = rustix::fs::fgetxattr(file, name, &mut rest[..MAX_ATTRIBUTE])?;
            records::write(output, &Some(Content::Attribute { name: name.to_vec(), value: rest[..length].to_vec() }))?;
        }
    }
    Ok(())
}

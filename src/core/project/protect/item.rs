//! The files at a path, each read once, so that what is judged is what is remembered.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::files::{digest, read_limited, unless_absent};
use cofferdam_os::portable::{Details, DetailsExt, OsStrExt, symlink_details};
use cofferdam_os::stamp::{FileId, Stamps};

use super::baseline::Fingerprint;

const MAX_FILE: u64 = 16 << 20;
const MAX_ITEMS: usize = 10_000;
const MAX_BYTES: usize = 128 << 20;

pub(in crate::project) struct Item {
    pub(in crate::project) path: PathBuf,
    pub(in crate::project) found: Details,
    pub(in crate::project) content: Content,
}

#[derive(Debug, PartialEq)]
pub(in crate::project) enum Content {
    File(Vec<u8>),
    Link(PathBuf),
    /// A device or a pipe, or a file or folder that is too large or cannot be read. It never passes.
    Unread,
}

impl Item {
    /// None if nothing is there. A folder is unread.
    pub(in crate::project) fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(found) = unless_absent(symlink_details(path))? else { return Ok(None) };
        let content = if found.is_symlink() {
            path.read_link().map_or(Content::Unread, Content::Link)
        } else if found.is_file() {
            read_limited(path, MAX_FILE).map_or(Content::Unread, Content::File)
        } else {
            Content::Unread
        };
        Ok(Some(Self { path: path.to_owned(), found, content }))
    }

    /// All but the folders at and below `top`. If that is too much, or some cannot be listed, `top` itself, unread.
    pub(in crate::project) fn all_at(top: &Path, stamps: &mut Stamps) -> io::Result<Vec<Self>> {
        match Self::read_tree(top, stamps) {
            Some(items) => Ok(items),
            None => Ok(Self::at(top)?.into_iter().collect()),
        }
    }

    /// None if a limit is passed, or a part cannot be looked at.
    fn read_tree(top: &Path, stamps: &mut Stamps) -> Option<Vec<Self>> {
        let mut items = Vec::new();
        let mut pending = vec![top.to_owned()];
        let mut visited = 0;
        let mut bytes = 0;
        while let Some(path) = pending.pop() {
            visited += 1;
            stamps.note(&path);
            match Self::at(&path).ok()? {
                Some(item) if item.found.is_dir() => {
                    for entry in path.read_dir().ok()? {
                        pending.push(entry.ok()?.path());
                    }
                }
                Some(item) => {
                    bytes += item.bytes().map_or(0, <[u8]>::len);
                    items.push(item);
                }
                None => {}
            }
            if visited >= MAX_ITEMS || bytes > MAX_BYTES {
                return None;
            }
        }
        Some(items)
    }

    /// As git would store it.
    pub(in crate::project) fn bytes(&self) -> Option<&[u8]> {
        match &self.content {
            Content::File(bytes) => Some(bytes),
            Content::Link(text) => Some(text.as_os_str().as_bytes()),
            Content::Unread => None,
        }
    }

    pub(in crate::project) fn digest(&self) -> String {
        match self.bytes() {
            Some(bytes) => digest_of(self.found.is_symlink(), bytes),
            None => {
                // Records on disk hold digests of this very text.
                let found = &self.found;
                let changed = (found.ctime(), found.ctime_nsec());
                digest([format!("Stamp {{ inode: {}, size: {}, changed: {changed:?} }}", found.ino(), found.len())])
            }
        }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { file: FileId::from(&self.found), digest: self.digest() }
    }
}

/// Which files were at and below a path, and what they held.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Snapshot(BTreeMap<PathBuf, Fingerprint>);

impl Snapshot {
    pub(super) fn of(items: &[Item]) -> Self {
        items.iter().map(|item| (item.path.clone(), item.fingerprint())).collect()
    }

    /// This compares content, since a save in the same tick of the clock would leave a file's stamp as it was.
    pub(super) fn is_still_at(&self, top: &Path) -> bool {
        Item::all_at(top, &mut Stamps::default()).is_ok_and(|items| Self::of(&items) == *self)
    }
}

impl FromIterator<(PathBuf, Fingerprint)> for Snapshot {
    fn from_iter<Files: IntoIterator<Item = (PathBuf, Fingerprint)>>(files: Files) -> Self {
        Self(files.into_iter().collect())
    }
}

pub(in crate::project) fn digest_of(is_link: bool, bytes: &[u8]) -> String {
    digest([&[u8::from(is_link)], bytes])
}

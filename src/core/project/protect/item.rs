//! The files at a path, each read once, so that what is judged is what is remembered.

use std::io;
use std::path::{Path, PathBuf};

use cofferdam_base::files::{digest, read_limited, unless_absent};
use cofferdam_os::portable::{Details, DetailsExt, OsStrExt, symlink_details};
use cofferdam_os::stamp::{FileId, Stamps};

use super::baseline::{Accepted, Baseline};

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
        let (mut items, mut pending, mut bytes) = (Vec::new(), vec![top.to_owned()], 0);
        for _ in 0..MAX_ITEMS {
            let Some(path) = pending.pop() else { return Ok(items) };
            stamps.note(&path);
            let Ok(item) = Self::at(&path) else { break };
            match item {
                Some(item) if item.found.is_dir() => {
                    let entries = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
                    let Ok::<Vec<_>, _>(entries) = entries else { break };
                    pending.extend(entries);
                }
                Some(item) => {
                    bytes += item.bytes().map_or(0, <[u8]>::len);
                    items.push(item);
                }
                None => {}
            }
            if bytes > MAX_BYTES {
                break;
            }
        }
        Ok(Self::at(top)?.into_iter().collect())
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

    pub(in crate::project) fn is_accepted(&self, baseline: &Baseline) -> bool {
        baseline.accepted.get(&self.path).is_some_and(|known| known.digest == self.digest())
    }

    pub(in crate::project) fn as_accepted(&self) -> Accepted {
        Accepted { file: FileId::from(&self.found), digest: self.digest() }
    }
}

pub(in crate::project) fn digest_of(is_link: bool, bytes: &[u8]) -> String {
    digest([&[u8::from(is_link)], bytes])
}

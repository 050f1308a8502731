//! Reading one of the project's files, and seeing that the journal has its content.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::folder::{Kind, OpenFolder, Status};
use cofferdam_os::portable::symlink_details;
use cofferdam_os::stamp::{FileId, FileStamp};

use super::folders::{Folders, name_of};
use super::model::{Body, ContentId, Node, Seen, Skipped, Unkept};
use super::objects::{self, Kept, MAX_COPIED};
use super::packs::id_of;
use super::scope::{Scope, is_gits};
use super::snapshot::{self, Snapshot};
use super::store::{MAX_FILE, Store};

/// Anything shorter is copied sooner than it is looked for among git's objects.
const WORTH_A_SEARCH: usize = 64 << 10;

pub(super) struct Reader<'a> {
    pub(super) store: &'a mut Store,
    pub(super) scope: &'a Scope,
    /// How many bytes the store may come to hold.
    pub(super) limit: u64,
    pub(super) is_suspect: bool,
    /// Whether a file is left unread if there would be no room for it.
    pub(super) is_hasty: bool,
    copy_budget: u64,
    /// No status that this reader is given is older than this.
    began: SystemTime,
}

/// What is known of a file before it is read.
#[derive(Clone, Copy, Default)]
pub(super) struct Known<'a> {
    pub(super) earlier: Option<&'a Seen>,
    /// Its id in git's index, and whether that can be taken on trust.
    pub(super) indexed: Option<(ContentId, bool)>,
    pub(super) is_forbidden: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(store: &'a mut Store, scope: &'a Scope) -> Self {
        let limit = store.limit;
        Self {
            store,
            scope,
            limit,
            is_suspect: false,
            is_hasty: false,
            copy_budget: MAX_COPIED.min(limit / 8),
            began: SystemTime::now(),
        }
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.store.head.used)
    }

    pub(super) fn seen(&self, body: Body, status: &Status) -> Seen {
        let stamp = match body {
            Body::Folder | Body::Skipped { .. } => FileStamp { inode: status.stamp.inode, ..FileStamp::default() },
            _ if status.stamp.is_too_recent(self.began) => status.stamp.distrusted(),
            _ => status.stamp,
        };
        let mode = if matches!(body, Body::Link(_) | Body::Skipped { .. }) { 0 } else { status.mode };
        Seen { node: Node::new(body, mode, (status.owner.uid, status.owner.gid), self.is_suspect), stamp }
    }

    /// Tells a file from a later one with its number, and stays the same when it is moved.
    pub(super) fn identity(&self, path: &Path, inode: u64) -> u64 {
        let born = symlink_details(&self.scope.real(path)).ok().map(|found| FileId::from(&found).name());
        u64::from(crc32fast::hash(born.unwrap_or_default().as_bytes())) << 32 ^ inode
    }

    pub(super) fn skipped(&self, why: Skipped, path: &Path, status: &Status) -> Seen {
        self.seen(Body::Skipped { why, identity: self.identity(path, status.stamp.inode) }, status)
    }

    pub(super) fn unkept(&self, why: Unkept, path: &Path, status: &Status) -> Seen {
        let (identity, size, modified) =
            (self.identity(path, status.stamp.inode), status.stamp.size, status.stamp.modified);
        self.seen(Body::Unkept { why, identity, size, modified }, status)
    }

    /// What is at `path` now, even if it is ignored. For a caller that names its paths, and does not scan.
    pub(super) fn read_path(&mut self, folders: &mut Folders, path: &Path) -> Result<Option<(Seen, Status)>> {
        let real = self.scope.real(path);
        let Some(folder) = folders.holding(path).on("open the folder of", &real)? else { return Ok(None) };
        let Some(status) = folder.status(name_of(path)).on("look at", &real)? else { return Ok(None) };
        let earlier = self.store.manifest.get(path).cloned();
        let is_forbidden = self.scope.forbids_with_folders(path, status.kind == Kind::Folder);
        let known = Known { earlier: earlier.as_ref(), indexed: None, is_forbidden };
        Ok(self.read(&folder, path, &status, known)?.map(|seen| (seen, status)))
    }

    /// None if it has gone meanwhile. A file that cannot be read is no error.
    pub(super) fn read(
        &mut self,
        folder: &OpenFolder,
        path: &Path,
        status: &Status,
        known: Known<'_>,
    ) -> Result<Option<Seen>> {
        let opened = match status.kind {
            Kind::Folder => return Ok(Some(self.seen(Body::Folder, status))),
            Kind::Other => return Ok(Some(self.skipped(Skipped::Other, path, status))),
            Kind::Link => {
                let text = folder.link_text(name_of(path)).on("read", &self.scope.real(path))?;
                return Ok(text.map(|text| self.seen(Body::Link(text), status)));
            }
            Kind::File => match known.indexed {
                Some((id, true))
                    if status.stamp.size <= MAX_FILE
                        && self.store.objects().size_of_file(&id) == Some(status.stamp.size) =>
                {
                    return Ok(Some(self.seen(Body::File(id), status)));
                }
                _ => folder.file(name_of(path)),
            },
        };
        match (opened, known.earlier) {
            (Ok(None), _) => Ok(None),
            (Ok(Some((file, status))), _) => self.read_file(folder, path, file, &status, known).map(Some),
            // All that has changed is its mode.
            (Err(_), Some(earlier)) if status.stamp.shows_no_write_since(earlier.stamp) => {
                Ok(Some(self.seen(earlier.node.body.clone(), status)))
            }
            (Err(_), _) => Ok(Some(self.unkept(Unkept::Unreadable, path, status))),
        }
    }

    fn read_file(
        &mut self,
        folder: &OpenFolder,
        path: &Path,
        file: File,
        status: &Status,
        known: Known<'_>,
    ) -> Result<Seen> {
        if !known.is_forbidden
            && is_gits(path, false)
            && let Some(name) = objects::name_of(path)
        {
            // Some room is left for the files that git does not have.
            let room = self.room().saturating_sub(self.limit / 4);
            let kept = objects::folder(&self.store.place).join(name);
            match objects::keep((folder, name_of(path)), (&file, status), &kept, (&mut self.copy_budget, room))? {
                Kept::Yes(cost) => {
                    self.store.head.used += cost;
                    self.store.reopen_objects();
                    return Ok(self.seen(Body::Object { size: status.stamp.size }, status));
                }
                Kept::NoRoom => return Ok(self.unkept(Unkept::StoreFull, path, status)),
                Kept::Differs => {}
            }
        }
        if status.stamp.size > MAX_FILE {
            return Ok(self.unkept(Unkept::TooLarge, path, status));
        }
        if self.is_hasty && known.indexed.is_none() && status.stamp.size > self.room() {
            return Ok(self.unkept(Unkept::StoreFull, path, status));
        }
        let Snapshot { content, status } = match snapshot::take(&file, &self.scope.real(path), *status) {
            Ok(Some(snapshot)) => snapshot,
            Ok(None) => return Ok(self.unkept(Unkept::BeingWritten, path, status)),
            Err(_) => return Ok(self.unkept(Unkept::Unreadable, path, status)),
        };
        let Ok(id) = id_of(&content) else { return Ok(self.unkept(Unkept::Unreadable, path, &status)) };
        if let Some(why) = self.keep(path, id, &content, known)? {
            return Ok(self.unkept(why, path, &status));
        }
        if path.ends_with(".git/index") {
            self.store.last_index = Some((id, content));
        }
        Ok(self.seen(Body::File(id), &status))
    }

    /// Why it is not kept, unless it is.
    fn keep(&mut self, path: &Path, id: ContentId, content: &[u8], known: Known<'_>) -> Result<Option<Unkept>> {
        let is_secret = known.is_forbidden || self.scope.is_secret(path);
        let may_be_gits =
            is_secret || content.len() >= WORTH_A_SEARCH || known.indexed.is_some_and(|(indexed, _)| indexed == id);
        if known.earlier.is_some_and(|earlier| earlier.node.body == Body::File(id))
            || self.store.has_packed(&id)?
            || (may_be_gits && self.store.objects().size_of_file(&id) == Some(content.len() as u64))
        {
            Ok(None)
        } else if is_secret {
            Ok(Some(Unkept::Secret))
        } else if content.len() as u64 > self.room() {
            Ok(Some(Unkept::StoreFull))
        } else {
            self.store.pack(id, content).map(|()| None)
        }
    }
}

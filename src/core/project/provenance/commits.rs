//! Reading a repository's commits. A command can rewrite any object's file, so each is checked against its id.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_os::portable::OsStrExt;
use cofferdam_os::stamp::Stamps;
use cofferdam_policy::boundary::git::refs::{self, Refs};
use cofferdam_policy::boundary::git::{self, Format};
use gix::ObjectId;
use gix::objs::tree::{EntryKind, EntryMode};
use gix::objs::{CommitRef, Exists, Find, FindHeader, Kind, TagRef, TreeRefIter};

/// The most files, and trees, of one commit that are compared with its parent's.
const MAX_CHANGED: usize = 1000;
const MAX_OBJECT_BYTES: u64 = 64 << 20;
const MAX_TAG_DEPTH: usize = 8;

/// A repository's objects, and its refs as they were when it was opened.
pub(super) struct Commits {
    objects: gix::odb::Handle,
    pub(super) hash: gix::hash::Kind,
    pub(super) refs: Refs,
    /// That of the checkout, which may be a linked worktree.
    pub(super) head: Option<ObjectId>,
}

pub(super) struct Commit {
    pub(super) id: ObjectId,
    tree: ObjectId,
    pub(super) parents: Vec<ObjectId>,
    pub(super) time: i64,
}

/// What a commit has at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Held {
    Nothing,
    File(ObjectId),
    Executable(ObjectId),
    Link(ObjectId),
    /// A folder or a submodule.
    Other,
}

struct Object {
    kind: Kind,
    data: Vec<u8>,
}

struct TreeEntry {
    name: PathBuf,
    mode: EntryMode,
    id: ObjectId,
}

/// One folder, in a commit and in its parent.
struct TreePair {
    folder: PathBuf,
    new: ObjectId,
    old: Option<ObjectId>,
}

impl Commits {
    /// None if there is no repository, or its objects cannot be read. No commit then vouches for anything.
    pub(super) fn open(top: &Path) -> Result<Option<Self>> {
        let Some(folder) = git::folder_of(top)? else { return Ok(None) };
        let common = git::common_of(&folder)?;
        let format = Format::read(&common)?;
        let Ok(objects) = gix::odb::at(common.join("objects"), format.hash) else { return Ok(None) };
        let refs = Refs::read(&common, format.refs, &mut Stamps::default())?;
        let head = refs::read_head(&folder, format.refs, &mut Stamps::default())?;
        let head = head.and_then(|head| refs.resolve(&head));
        Ok(Some(Self { objects, hash: format.hash, refs, head }))
    }

    fn object(&self, id: ObjectId) -> Option<Object> {
        // A remote on this machine may have another hash function.
        if id.kind() != self.hash || self.objects.try_header(&id).ok()??.size > MAX_OBJECT_BYTES {
            return None;
        }
        let mut buffer = Vec::new();
        let found = self.objects.try_find(&id, &mut buffer).ok()??;
        if gix::objs::compute_hash(self.hash, found.kind, found.data).ok()? != id {
            return None;
        }
        Some(Object { kind: found.kind, data: found.data.to_vec() })
    }

    pub(super) fn has(&self, id: ObjectId) -> bool {
        id.kind() == self.hash && self.objects.exists(&id)
    }

    /// The object that an entry of a ledger stands for. None if that is gone.
    pub(super) fn id_of_entry(&self, entry: ObjectId) -> Option<ObjectId> {
        if entry.kind() == self.hash {
            return self.has(entry).then_some(entry);
        }
        let mut padded = self.hash.null();
        padded.as_mut_slice()[..entry.as_slice().len()].copy_from_slice(entry.as_slice());
        let prefix = gix::hash::Prefix::new(&padded, entry.kind().len_in_hex()).ok()?;
        self.objects.lookup_prefix(prefix, None).ok()??.ok()
    }

    /// The commit that `id` is, or that it is a tag of.
    pub(super) fn commit(&self, mut id: ObjectId) -> Option<Commit> {
        for _ in 0..MAX_TAG_DEPTH {
            let object = self.object(id)?;
            match object.kind {
                Kind::Tag => id = TagRef::from_bytes(&object.data, self.hash).ok()?.target(),
                Kind::Commit => {
                    let commit = CommitRef::from_bytes(&object.data, self.hash).ok()?;
                    let time = commit.time().map_or(0, |time| time.seconds);
                    return Some(Commit { id, tree: commit.tree(), parents: commit.parents().collect(), time });
                }
                Kind::Tree | Kind::Blob => return None,
            }
        }
        None
    }

    /// The tips of one remote's branches, or of all remotes', as they were last fetched or as a command claims.
    pub(super) fn tracking(&self, remote: Option<&[u8]>) -> Vec<ObjectId> {
        let prefix = match remote {
            Some(remote) => [b"refs/remotes/", remote, b"/"].concat(),
            None => b"refs/remotes/".to_vec(),
        };
        self.refs.objects_below(&prefix).collect()
    }

    fn tree(&self, id: ObjectId) -> Option<Vec<TreeEntry>> {
        let object = self.object(id)?;
        if object.kind != Kind::Tree {
            return None;
        }
        let mut entries = Vec::new();
        for entry in TreeRefIter::from_bytes(&object.data, self.hash) {
            let entry = entry.ok()?;
            let name = OsStr::from_bytes(entry.filename).into();
            entries.push(TreeEntry { name, mode: entry.mode, id: entry.oid.to_owned() });
        }
        Some(entries)
    }

    /// What `commit` has at `name`. None if that cannot be read.
    pub(super) fn held_by(&self, commit: &Commit, name: &Path) -> Option<Held> {
        let mut tree = Some(commit.tree);
        let mut held = Held::Other;
        for step in name {
            let Some(folder) = tree else { return Some(Held::Nothing) };
            let entries = self.tree(folder)?;
            let Some(entry) = entries.iter().find(|entry| entry.name.as_os_str() == step) else {
                return Some(Held::Nothing);
            };
            tree = entry.mode.is_tree().then_some(entry.id);
            held = match entry.mode.kind() {
                EntryKind::Blob => Held::File(entry.id),
                EntryKind::BlobExecutable => Held::Executable(entry.id),
                EntryKind::Link => Held::Link(entry.id),
                EntryKind::Tree | EntryKind::Commit => Held::Other,
            };
        }
        Some(held)
    }

    /// The files at and below `name` that `commit` has, and that its first parent has otherwise or lacks.
    pub(super) fn changed_by(&self, commit: &Commit, name: &Path) -> Vec<PathBuf> {
        let parent = commit.parents.first().and_then(|&parent| self.commit(parent));
        let mut pending = vec![TreePair { folder: PathBuf::new(), new: commit.tree, old: parent.map(|it| it.tree) }];
        let mut changed = Vec::new();
        for _ in 0..MAX_CHANGED {
            let Some(pair) = pending.pop() else { break };
            let old_entries = pair.old.and_then(|tree| self.tree(tree)).unwrap_or_default();
            let old_ids: HashMap<_, _> = old_entries.into_iter().map(|entry| (entry.name, entry.id)).collect();
            for entry in self.tree(pair.new).unwrap_or_default() {
                let path = pair.folder.join(&entry.name);
                let old = old_ids.get(&entry.name).copied();
                if old == Some(entry.id) {
                    continue;
                }
                if entry.mode.is_tree() {
                    if path.starts_with(name) || name.starts_with(&path) {
                        pending.push(TreePair { folder: path, new: entry.id, old });
                    }
                } else if path.starts_with(name) {
                    changed.push(path);
                }
            }
            if changed.len() >= MAX_CHANGED {
                break;
            }
        }
        changed
    }
}

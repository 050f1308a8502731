//! Reading a repository's commits. A command can rewrite any object's file, so each is checked against its id.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_os::portable::OsStrExt;
use gix::ObjectId;
use gix::hash::Kind::Sha1;
use gix::objs::{CommitRef, Kind, TagRef, TreeRefIter};

use super::refs::Tips;

/// The most new commits that one look writes down.
const MAX_NEW: usize = 50_000;
/// The most files, and trees, of one commit that are compared with its parent's.
const MAX_CHANGED: usize = 1000;
const MAX_OBJECT: u64 = 64 << 20;
const MAX_TAG_DEPTH: usize = 8;

pub(super) struct Commits(gix::Repository);

pub(super) struct Commit {
    pub(super) id: ObjectId,
    tree: ObjectId,
    pub(super) parents: Vec<ObjectId>,
    pub(super) time: i64,
}

/// What a search has found to be new.
pub(super) struct Added {
    pub(super) all: Vec<ObjectId>,
    /// Those of them that could not be read.
    pub(super) unread: Vec<ObjectId>,
}

/// What a commit has at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Held {
    Nothing,
    File(ObjectId),
    Executable(ObjectId),
    Link(ObjectId),
    Other,
}

impl Commits {
    /// None if there is no repository, or one of a form that gix cannot read. No commit then vouches for anything.
    pub(super) fn open(top: &Path) -> Option<Self> {
        let mut repository = gix::open_opts(top, gix::open::Options::isolated()).ok()?;
        repository.objects.ignore_replacements = true;
        Some(Self(repository))
    }

    fn object(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        if self.0.find_header(id).ok()?.size() > MAX_OBJECT {
            return None;
        }
        let object = self.0.find_object(id).ok()?.detach();
        (gix::objs::compute_hash(Sha1, object.kind, &object.data).ok()? == id).then_some((object.kind, object.data))
    }

    pub(super) fn has(&self, id: ObjectId) -> bool {
        self.0.has_object(id)
    }

    /// The commit that `id` is, or that it is a tag of.
    pub(super) fn commit(&self, mut id: ObjectId) -> Option<Commit> {
        for _ in 0..MAX_TAG_DEPTH {
            match self.object(id)? {
                (Kind::Tag, data) => id = TagRef::from_bytes(&data, Sha1).ok()?.target(),
                (Kind::Commit, data) => {
                    let commit = CommitRef::from_bytes(&data, Sha1).ok()?;
                    let time = commit.time().map_or(0, |time| time.seconds);
                    return Some(Commit { id, tree: commit.tree(), parents: commit.parents().collect(), time });
                }
                _ => return None,
            }
        }
        None
    }

    pub(super) fn head(&self) -> Option<ObjectId> {
        Some(self.0.head_id().ok()?.detach())
    }

    /// The tips of one remote's branches, or of all remotes', as they were last fetched or as a command claims.
    pub(super) fn tracking(&self, remote: Option<&[u8]>) -> Vec<ObjectId> {
        let prefix = remote.map_or(b"refs/remotes/".to_vec(), |remote| [b"refs/remotes/", remote, b"/"].concat());
        let of_remote = |all: gix::reference::iter::Platform<'_>| {
            let references = all.all().ok()?.flatten().filter(|it| it.name().as_bstr().starts_with(&prefix));
            Some(references.filter_map(|it| Some(it.try_id()?.detach())).collect())
        };
        self.0.references().ok().and_then(of_remote).unwrap_or_default()
    }

    /// What `commit` has at `name`. None if that cannot be shown.
    pub(super) fn held_by(&self, commit: &Commit, name: &Path) -> Option<Held> {
        let (mut tree, mut held) = (Some(commit.tree), Held::Other);
        for step in name {
            let Some(id) = tree else { return Some(Held::Nothing) };
            let (Kind::Tree, data) = self.object(id)? else { return None };
            let entries = TreeRefIter::from_bytes(&data, Sha1).entries().ok()?;
            (tree, held) = match entries.iter().find(|entry| entry.filename == step.as_bytes()) {
                Some(entry) if entry.mode.is_tree() => (Some(entry.oid.to_owned()), Held::Other),
                Some(entry) if entry.mode.is_link() => (None, Held::Link(entry.oid.to_owned())),
                Some(entry) if entry.mode.is_executable() => (None, Held::Executable(entry.oid.to_owned())),
                Some(entry) if entry.mode.is_blob() => (None, Held::File(entry.oid.to_owned())),
                Some(_) => (None, Held::Other),
                None => (None, Held::Nothing),
            };
        }
        Some(held)
    }

    /// The files at and below `name` that `commit` has, and that its first parent has otherwise or lacks.
    pub(super) fn changed_by(&self, commit: &Commit, name: &Path) -> Vec<PathBuf> {
        let entries = |tree: Option<ObjectId>| -> Vec<(PathBuf, bool, ObjectId)> {
            let Some((Kind::Tree, data)) = tree.and_then(|id| self.object(id)) else { return Vec::new() };
            let all = TreeRefIter::from_bytes(&data, Sha1).entries().unwrap_or_default();
            all.iter().map(|it| (OsStr::from_bytes(it.filename).into(), it.mode.is_tree(), it.oid.to_owned())).collect()
        };
        let before = commit.parents.first().and_then(|&parent| self.commit(parent)).map(|parent| parent.tree);
        let (mut pending, mut changed, mut trees) = (vec![(PathBuf::new(), commit.tree, before)], Vec::new(), 0);
        while let Some((folder, tree, before)) =
            pending.pop().filter(|_| trees < MAX_CHANGED && changed.len() < MAX_CHANGED)
        {
            let earlier: HashMap<_, _> = entries(before).into_iter().map(|(step, _, id)| (step, id)).collect();
            trees += 1;
            for (step, is_tree, id) in entries(Some(tree)) {
                let (path, before) = (folder.join(&step), earlier.get(&step).copied());
                match before == Some(id) {
                    false if is_tree && (path.starts_with(name) || name.starts_with(&path)) => {
                        pending.push((path, id, before))
                    }
                    false if !is_tree && path.starts_with(name) => changed.push(path),
                    _ => {}
                }
            }
        }
        changed
    }

    /// Every id that `new` leads to and `old` is not shown to. None if there are too many.
    ///
    /// An old commit that was once `unread` says nothing of those before it. Dates only order the search. False ones can make it take an old commit for new, never the reverse.
    pub(super) fn added(
        &self,
        new: &Tips,
        old: impl Iterator<Item = ObjectId>,
        unread: &HashSet<ObjectId>,
    ) -> Option<Added> {
        let mut walk = Walk {
            commits: self,
            is_old: HashMap::new(),
            queue: BinaryHeap::new(),
            new_waiting: 0,
            unread: HashSet::new(),
        };
        old.filter(|id| !unread.contains(id)).for_each(|id| walk.meet(id, true));
        new.ids().for_each(|id| walk.meet(id, false));
        for _ in 0..2 * MAX_NEW {
            let next = if walk.new_waiting > 0 { walk.queue.pop() } else { None };
            let Some((_, was_old, id, parents)) = next else {
                let all: Vec<_> = walk.is_old.into_iter().filter(|(_, is_old)| !is_old).map(|(id, _)| id).collect();
                return Some(Added {
                    unread: all.iter().copied().filter(|id| walk.unread.contains(id)).collect(),
                    all,
                });
            };
            walk.new_waiting -= usize::from(!was_old);
            let is_old = walk.is_old[&id];
            parents
                .into_iter()
                .filter(|it| !(is_old && unread.contains(it)))
                .for_each(|parent| walk.meet(parent, is_old));
        }
        None
    }
}

struct Walk<'a> {
    commits: &'a Commits,
    is_old: HashMap<ObjectId, bool>,
    /// Latest first, and of those the old ones, each with its parents.
    queue: BinaryHeap<(i64, bool, ObjectId, Vec<ObjectId>)>,
    new_waiting: usize,
    unread: HashSet<ObjectId>,
}

impl Walk<'_> {
    fn meet(&mut self, id: ObjectId, is_old: bool) {
        if self.is_old.get(&id).is_some_and(|known| *known || !is_old) {
            return;
        }
        self.is_old.insert(id, is_old);
        let Some(commit) = self.commits.commit(id) else {
            self.unread.insert(id);
            return;
        };
        // A tag leads to its commit as a commit does to its parents.
        let parents = if commit.id == id { commit.parents } else { vec![commit.id] };
        self.queue.push((commit.time, is_old, id, parents));
        self.new_waiting += usize::from(!is_old);
    }
}

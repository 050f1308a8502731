//! What some steps come to, taken together.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::model::{Difference, Fate, Node, Repository, Step};
use super::runs_on_host::runs_on_host;
use crate::change::{Change, ChangeKind, write_path};

/// A branch, a tag, the stash or `HEAD` that a command moved. Undo leaves it where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MovedRef {
    /// Its git folder, such as `.git`.
    #[serde(serialize_with = "write_path")]
    pub repository: PathBuf,
    /// Such as `refs/heads/main`.
    pub name: String,
    /// The id, or the other ref, that it named. None if it is new.
    pub old: Option<String>,
    /// None if it was deleted.
    pub new: Option<String>,
}

#[derive(Default)]
pub(super) struct Net {
    /// In order, outside git's folders.
    pub(super) files: Vec<Difference>,
    /// The git folders that undo puts back.
    pub(super) repositories: BTreeMap<PathBuf, Fate>,
    pub(super) refs: Vec<MovedRef>,
}

impl Net {
    /// Of the paths that `is_wanted`.
    pub(super) fn of<'a>(steps: impl IntoIterator<Item = &'a Step>, is_wanted: impl Fn(&Path) -> bool) -> Self {
        let (mut files, mut refs, mut net) = (BTreeMap::<&Path, Difference>::new(), BTreeMap::new(), Self::default());
        for step in steps {
            for file in step.files.iter().filter(|file| is_wanted(&file.path)) {
                files
                    .entry(&file.path)
                    .and_modify(|all| all.after = file.after.clone())
                    .or_insert_with(|| file.clone());
            }
            for repository in step.repositories.iter().filter(|it| is_wanted(&it.folder)) {
                if repository.fate != Fate::Used {
                    let fate = net.repositories.entry(repository.folder.clone()).or_insert(repository.fate);
                    *fate = repository.fate.max(*fate);
                }
                for (name, old, new) in &repository.refs {
                    refs.entry((&repository.folder, name)).or_insert((old, new)).1 = new;
                }
            }
        }
        net.files = files.into_values().filter(|file| file.before != file.after).collect();
        for ((repository, name), (old, new)) in refs {
            if old != new && net.repositories.get(repository).is_none_or(|fate| *fate == Fate::Damaged) {
                net.refs.push(MovedRef {
                    repository: repository.clone(),
                    name: name.clone(),
                    old: old.clone(),
                    new: new.clone(),
                });
            }
        }
        net
    }

    /// Whether an undo of these steps reverses this part of one of them.
    pub(super) fn puts_back(&self, part: &Repository) -> bool {
        self.repositories.get(&part.folder).is_some_and(|fate| *fate > Fate::Damaged || part.fate == Fate::Damaged)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.repositories.is_empty() || self.files.iter().any(|file| !file.is_hidden())
    }

    /// What runs on the host comes first.
    pub(super) fn changes(&self) -> Vec<Change> {
        let shown = || self.files.iter().filter(|file| !file.is_hidden());
        let paths = shown().map(|file| &file.path).chain(self.repositories.keys());
        let filled: HashSet<_> = paths.filter_map(|path| Some(path.parent()?.as_os_str())).collect();
        let mut changes = Vec::new();
        for file in shown() {
            let (change, is_folder) = (kind_of(file), file.nodes().all(Node::is_folder));
            if !is_folder {
                changes.push(Change { path: file.path.clone(), change, runs_on_host: runs_on_host(&file.path) });
            } else if change == ChangeKind::Modified || !filled.contains(file.path.as_os_str()) {
                changes.push(of_folder(&file.path, change));
            }
        }
        changes.extend(self.repositories.iter().map(|(folder, fate)| match fate {
            Fate::Made => of_folder(folder, ChangeKind::Added),
            Fate::Destroyed => of_folder(folder, ChangeKind::Deleted),
            Fate::Incomplete | Fate::Damaged | Fate::Used => of_folder(folder, ChangeKind::Modified),
        }));
        changes.sort_by(|a, b| (!a.runs_on_host, &a.path).cmp(&(!b.runs_on_host, &b.path)));
        changes
    }
}

pub(super) fn kind_of(file: &Difference) -> ChangeKind {
    match (&file.before, &file.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        (Some(_), Some(_)) => ChangeKind::Modified,
    }
}

fn of_folder(path: &Path, change: ChangeKind) -> Change {
    Change { path: if path == "" { "./".into() } else { path.join("") }, change, runs_on_host: false }
}

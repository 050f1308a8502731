//! Which paths are carried.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use cofferdam_protocol::carry::CarryScope;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Root,
    Excluded,
}

/// The nearest mark at or above a path decides.
pub(super) struct Scope(BTreeMap<PathBuf, Mark>);

impl Scope {
    pub(super) fn new(asked: &CarryScope, mount_points: impl Iterator<Item = PathBuf>) -> Self {
        let mut marks = BTreeMap::new();
        marks.extend(mount_points.map(|point| (point, Mark::Excluded)));
        marks.extend(asked.roots.iter().map(|root| (root.clone(), Mark::Root)));
        marks.extend(asked.excluded.iter().map(|path| (path.clone(), Mark::Excluded)));
        Self(marks)
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, mark)| **mark == Mark::Root).map(|(path, _)| path.as_path())
    }

    /// Whether a walk from above stops at `path`, which is either excluded or has a walk of its own.
    pub(super) fn is_marked(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Whether `folder` is on the way to a mark, and so has to stay.
    pub(super) fn has_mark_below(&self, folder: &Path) -> bool {
        let mut following = self.0.range(folder.to_owned()..).map(|(path, _)| path).filter(|path| *path != folder);
        following.next().is_some_and(|path| path.starts_with(folder))
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        let is_plain = path.components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
        is_plain && path.ancestors().find_map(|above| self.0.get(above)) == Some(&Mark::Root)
    }
}

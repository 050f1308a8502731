//! Values by path, where one walk down a path finds those of all the folders above it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

/// The nodes are in a list, not in nested maps, so that a deep path takes no deep stack. The root comes first.
#[derive(Clone, Debug)]
pub(super) struct PathTree<T>(Vec<Node<T>>);

#[derive(Clone, Debug)]
struct Node<T> {
    entry: Option<(PathBuf, T)>,
    children: BTreeMap<OsString, usize>,
}

fn name_of(step: Component<'_>) -> Cow<'_, OsStr> {
    match step {
        Component::Prefix(drive) => drive.as_os_str().to_ascii_uppercase().into(),
        other => other.as_os_str().into(),
    }
}

impl<T> Node<T> {
    fn empty() -> Self {
        Self { entry: None, children: BTreeMap::new() }
    }

    fn entry(&self) -> Option<(&Path, &T)> {
        self.entry.as_ref().map(|(path, value)| (path.as_path(), value))
    }
}

impl<T> Default for PathTree<T> {
    fn default() -> Self {
        Self(vec![Node::empty()])
    }
}

impl<T: PartialEq> PartialEq for PathTree<T> {
    fn eq(&self, other: &Self) -> bool {
        self.all().eq(other.all())
    }
}

impl<T> PathTree<T> {
    pub(super) fn get_or_add(&mut self, path: PathBuf) -> &mut T
    where
        T: Default,
    {
        let mut at = 0;
        for step in path.components() {
            at = self.child(at, step).unwrap_or_else(|| {
                let new = self.0.len();
                self.0[at].children.insert(name_of(step).into_owned(), new);
                self.0.push(Node::empty());
                new
            });
        }
        &mut self.0[at].entry.get_or_insert_with(|| (path, T::default())).1
    }

    fn child(&self, parent: usize, step: Component<'_>) -> Option<usize> {
        self.0[parent].children.get(&*name_of(step)).copied()
    }

    /// The entries at `path` and above it, from the root down.
    pub(super) fn down_to(&self, path: &Path) -> impl Iterator<Item = (&Path, &T)> {
        let mut steps = path.components();
        std::iter::successors(Some(0), move |&at| self.child(at, steps.next()?)).filter_map(|at| self.0[at].entry())
    }

    /// Every entry, in the order of their paths, which has parents first.
    pub(super) fn all(&self) -> impl Iterator<Item = (&Path, &T)> {
        self.at_or_below(Path::new(""))
    }

    pub(super) fn at_or_below(&self, folder: &Path) -> impl Iterator<Item = (&Path, &T)> + use<'_, T> {
        let top = folder.components().try_fold(0, |at, step| self.child(at, step));
        let mut pending = Vec::from_iter(top);
        let nodes = std::iter::from_fn(move || {
            let node = &self.0[pending.pop()?];
            pending.extend(node.children.values().rev());
            Some(node)
        });
        nodes.filter_map(Node::entry)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PATH: &str = "/((a|a-b|b)/{1,2}){0,3}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_answers_as_a_sorted_list_would(paths in prop::collection::vec(PATH, 0..12), asked in PATH) {
            let (mut tree, asked) = (PathTree::<()>::default(), Path::new(&asked));
            let sorted: std::collections::BTreeSet<_> = paths.iter().map(Path::new).collect();
            paths.iter().for_each(|path| *tree.get_or_add(path.into()) = ());
            let all = || sorted.iter().map(|path| (*path, &()));
            prop_assert!(tree.all().eq(all()));
            prop_assert!(tree.down_to(asked).eq(all().filter(|(path, _)| asked.starts_with(path))));
            prop_assert!(tree.at_or_below(asked).eq(all().filter(|(path, _)| path.starts_with(asked))));
        }
    }
}

//! What a path is to git.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cofferdam_os::portable::OsStrExt;

pub(crate) const PACKED_REFS: &str = "packed-refs";
pub(crate) const TABLE_LIST: &str = "tables.list";

/// A submodule's name may have slashes, so its git folder ends where one of these begins.
const GITS_FOLDERS: [&str; 8] =
    ["logs", "modules", "objects", "rebase-apply", "rebase-merge", "refs", "reftable", "worktrees"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GitPart {
    /// Named by its content, and never changed. Also the folders that hold objects.
    Object,
    /// An index of the objects that one side has, which is wrong for any other set of objects.
    Cache,
    /// A lock, or a file that git has yet to name.
    Draft,
    /// A loose ref, or a folder of them.
    Ref,
    PackedRefs,
    Reflog,
    /// In the folder that has all refs, where git's `reftable` format is used.
    Table,
    /// What belongs to one checkout: its `HEAD`, its index, and a merge or rebase under way.
    Checkout,
    Other,
}

/// A path in a git folder, or that folder itself.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GitPath {
    pub(crate) part: GitPart,
    /// The folder with the objects and the refs.
    pub(crate) repository: PathBuf,
    /// The repository, or the folder of one of its linked worktrees.
    pub(crate) checkout: PathBuf,
}

impl GitPart {
    /// Whether it names objects, and so depends on them.
    pub(crate) fn is_state(self) -> bool {
        matches!(self, Self::Ref | Self::PackedRefs | Self::Reflog | Self::Table | Self::Checkout)
    }
}

impl GitPath {
    /// `path` starts in a git folder if `is_in_git_root`, and else at the top of a checkout.
    pub(crate) fn of(path: &Path, is_folder: bool, is_in_git_root: bool) -> Option<Self> {
        let mut repository = 0;
        if !is_in_git_root {
            repository = path.iter().position(|step| step == ".git")? + 1;
            if repository == path.iter().count() && !is_folder {
                return None;
            }
        }
        let steps: Vec<&OsStr> = path.iter().collect();
        loop {
            let is_in_worktree = match &steps[repository..] {
                [first, _] => *first == "worktrees" && is_folder,
                [first, _, ..] => *first == "worktrees",
                _ => false,
            };
            let checkout = if is_in_worktree { repository + 2 } else { repository };
            if let Some(length) = submodule_length(&steps[checkout..], is_folder) {
                repository = checkout + length;
                continue;
            }
            let part = match part_of(&steps[checkout..], is_folder) {
                // Refs such as `refs/bisect` belong to their worktree.
                GitPart::Ref | GitPart::PackedRefs if is_in_worktree => GitPart::Checkout,
                part => part,
            };
            return Some(Self {
                part,
                repository: steps[..repository].iter().collect(),
                checkout: steps[..checkout].iter().collect(),
            });
        }
    }
}

/// How many of `steps` lead to a submodule's git folder, if they go on into one.
fn submodule_length(steps: &[&OsStr], is_folder: bool) -> Option<usize> {
    if steps.len() < 3 || steps[0] != "modules" {
        return None;
    }
    let first_of_gits = (2..steps.len()).find(|&index| GITS_FOLDERS.iter().any(|name| steps[index] == *name));
    if first_of_gits.is_none() && !is_folder { Some(steps.len() - 1) } else { first_of_gits }
}

/// `steps` start in a git folder.
pub(super) fn part_of(steps: &[&OsStr], is_folder: bool) -> GitPart {
    let steps: Vec<&[u8]> = steps.iter().map(|step| step.as_bytes()).collect();
    match steps.as_slice() {
        [.., name] if !is_folder && name.ends_with(b".lock") => GitPart::Draft,
        // A branch may have any name.
        [b"refs", _, ..] => GitPart::Ref,
        [b"logs", ..] => GitPart::Reflog,
        [.., name] if name.starts_with(b"tmp_") || name.starts_with(b".tmp-") => GitPart::Draft,
        [b"gc.pid" | b"packed-refs.new"] => GitPart::Draft,
        [b"objects", b"info", name, ..] if name.starts_with(b"commit-graph") => GitPart::Cache,
        [b"objects", b"pack", name, ..] if name.starts_with(b"multi-pack-index") => GitPart::Cache,
        [b"objects", b"info", _, ..] => GitPart::Other,
        [b"objects", b"pack", name] if name.ends_with(b".keep") => GitPart::Other,
        [b"objects", ..] | [b"lfs", b"objects", ..] => GitPart::Object,
        [b"packed-refs"] => GitPart::PackedRefs,
        [b"reftable", name] if is_table(name) => GitPart::Table,
        [b"reftable", _] => GitPart::Draft,
        [b"rebase-apply" | b"rebase-merge" | b"sequencer", ..] => GitPart::Checkout,
        [name] if !is_folder && is_checkouts_file(name) => GitPart::Checkout,
        _ => GitPart::Other,
    }
}

fn is_table(name: &[u8]) -> bool {
    name == TABLE_LIST.as_bytes() || name.ends_with(b".ref") || name.ends_with(b".log")
}

/// Git names most of them in capitals, such as `MERGE_HEAD`.
fn is_checkouts_file(name: &[u8]) -> bool {
    name == b"index"
        || name.starts_with(b"sharedindex.")
        || name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_')
}

/// Where a ref of this name is when it is loose, from its repository.
pub(super) fn path_of_name(name: &[u8]) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    for step in name.strip_prefix(b"refs/")?.split(|&byte| byte == b'/') {
        path.push(gix::path::from_byte_slice(step).ok().filter(|step| is_one_name(step))?);
    }
    Some(Path::new("refs").join(path))
}

fn is_one_name(step: &Path) -> bool {
    const MAX_NAME: usize = 255;
    let bytes = step.as_os_str().as_bytes();
    step.file_name() == Some(step.as_os_str()) && bytes.len() <= MAX_NAME && !bytes.contains(&0)
}

/// The text of `packed-refs`, less the refs with these `names` and the lines that say what they peel to.
pub(super) fn packed_without(text: &[u8], names: &BTreeSet<PathBuf>) -> Vec<u8> {
    let mut rest = Vec::new();
    let mut is_dropped = false;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if !line.starts_with(b"^") {
            let name = line.trim_ascii_end().splitn(2, |&byte| byte == b' ').nth(1).and_then(path_of_name);
            is_dropped = name.is_some_and(|name| names.contains(&name));
        }
        if !is_dropped {
            rest.extend_from_slice(line);
        }
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_tag_goes_with_its_peeled_line() {
        let id = "1".repeat(40);
        let text = format!("# pack-refs with: peeled \n{id} refs/tags/a\n^{id}\n{id} refs/tags/b\n^{id}\n");
        let rest = packed_without(text.as_bytes(), &[PathBuf::from("refs/tags/a")].into());
        assert_eq!(rest, format!("# pack-refs with: peeled \n{id} refs/tags/b\n^{id}\n").into_bytes());
    }

    #[test]
    fn a_file_is_placed_in_its_repository_and_checkout() {
        for (path, part, repository, checkout) in [
            (".git/objects/ab/cd", GitPart::Object, ".git", ".git"),
            (".git/objects/pack/multi-pack-index", GitPart::Cache, ".git", ".git"),
            (".git/refs/heads/objects/tmp_x", GitPart::Ref, ".git", ".git"),
            (".git/refs/heads/main.lock", GitPart::Draft, ".git", ".git"),
            (".git/hooks/pre-commit", GitPart::Other, ".git", ".git"),
            ("a/.git/worktrees/w/index", GitPart::Checkout, "a/.git", "a/.git/worktrees/w"),
            (".git/worktrees/w/refs/bisect/bad", GitPart::Checkout, ".git", ".git/worktrees/w"),
            (".git/modules/lib/x/packed-refs", GitPart::PackedRefs, ".git/modules/lib/x", ".git/modules/lib/x"),
            (
                ".git/modules/a/modules/b/logs/HEAD",
                GitPart::Reflog,
                ".git/modules/a/modules/b",
                ".git/modules/a/modules/b",
            ),
        ] {
            let expected = GitPath { part, repository: repository.into(), checkout: checkout.into() };
            assert_eq!(GitPath::of(Path::new(path), false, false), Some(expected), "{path}");
        }
        assert_eq!(GitPath::of(Path::new("src/objects/ab"), false, false), None);
        assert_eq!(GitPath::of(Path::new("sub/.git"), false, false), None);
    }
}

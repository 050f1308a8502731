//! Everything in a folder, to compare byte for byte.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

#[derive(Clone, PartialEq)]
pub struct Item {
    /// With its kind.
    pub mode: u32,
    pub owner: u32,
    /// A link's text, or a file's content.
    pub bytes: Vec<u8>,
}

impl Item {
    pub fn is_folder(&self) -> bool {
        self.mode >> 12 == 4
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:o} {} {:.60}", self.mode, self.owner, self.bytes.escape_ascii().to_string())
    }
}

pub type Tree = BTreeMap<PathBuf, Item>;

pub fn read(top: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let found = path.symlink_metadata().expect("look at a file");
        let bytes = if found.is_symlink() {
            path.read_link().expect("read a link").into_os_string().into_encoded_bytes()
        } else if found.is_file() {
            fs::read(&path).expect("read a file")
        } else {
            pending.extend(path.read_dir().into_iter().flatten().map(|entry| entry.expect("list a folder").path()));
            Vec::new()
        };
        tree.insert(path.strip_prefix(top).unwrap().into(), Item { mode: found.mode(), owner: found.uid(), bytes });
    }
    tree
}

/// The paths at which two trees differ.
pub fn differences<'a>(a: &'a Tree, b: &'a Tree) -> Vec<&'a PathBuf> {
    let mut paths: Vec<_> = a.keys().chain(b.keys()).filter(|path| a.get(*path) != b.get(*path)).collect();
    paths.sort();
    paths.dedup();
    paths
}

#[track_caller]
pub fn assert_same(found: &Tree, expected: &Tree, context: &str) {
    let wrong: Vec<_> =
        differences(found, expected).into_iter().map(|path| (path, found.get(path), expected.get(path))).collect();
    assert!(wrong.is_empty(), "path, found, expected: {wrong:#?}\n{context}");
}

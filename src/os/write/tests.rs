use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::swap::{Checked, OpenFiles};
use super::*;
use crate::folder::OpenFolder;

struct Scene {
    _scratch: tempfile::TempDir,
    top: PathBuf,
    file: PathBuf,
    entry: Entry,
}

/// A folder whose only entry, `file`, says "old".
fn scene() -> Scene {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    let file = top.join("file");
    fs::write(&file, "old").unwrap();
    Scene { entry: Entry::at(&file).unwrap(), _scratch: scratch, top, file }
}

impl Scene {
    fn replace(&self, entry: &Entry, expected: Option<crate::stamp::FileStamp>) -> Result<(), WriteError> {
        let draft = entry.draft_file().unwrap();
        draft.file().unwrap().write_all(b"ours").unwrap();
        draft.put(expected)
    }

    /// What each file of the folder says, in the order of their names.
    fn contents(&self) -> Vec<String> {
        let names = OpenFolder::at(&self.top).unwrap().names().unwrap();
        names.iter().map(|name| fs::read_to_string(self.top.join(name)).unwrap()).collect()
    }
}

fn save_by_rename(path: &Path) {
    fs::write(path.with_extension("new"), "saved").unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

fn save_in_place(path: &Path) {
    fs::write(path, "saved").unwrap();
}

#[test]
fn what_is_as_expected_is_replaced_and_removed() {
    let scene = scene();
    scene.replace(&scene.entry, scene.entry.stamp().unwrap()).unwrap();
    assert_eq!(scene.contents(), ["ours"]);
    scene.entry.remove(scene.entry.stamp().unwrap().unwrap()).unwrap();
    assert!(scene.contents().is_empty());
}

#[test]
fn a_save_before_the_check_stays() {
    for save in [save_by_rename, save_in_place] {
        let scene = scene();
        let expected = scene.entry.stamp().unwrap().unwrap();
        save(&scene.file);
        assert!(matches!(scene.replace(&scene.entry, Some(expected)), Err(WriteError::Changed)));
        assert!(matches!(scene.replace(&scene.entry, None), Err(WriteError::Changed)));
        assert!(matches!(scene.entry.remove(expected), Err(WriteError::Changed)));
        assert!(matches!(scene.entry.overwrite(expected, b"ours"), Err(WriteError::Changed)));
        assert!(matches!(scene.entry.truncate(expected, 0), Err(WriteError::Changed)));
        assert_eq!(scene.contents(), ["saved"]);
    }
}

#[test]
fn a_save_after_the_check_stays() {
    for save in [save_by_rename, save_in_place] {
        for is_removal in [false, true] {
            let scene = scene();
            let folder = OpenFolder::at(&scene.top).unwrap();
            let expected = scene.entry.stamp().unwrap().unwrap();
            let checked = Checked::new(&folder, "file".as_ref(), expected, OpenFiles::Leave).unwrap();
            save(&scene.file);
            let result = if is_removal {
                checked.remove_through("other".as_ref())
            } else {
                fs::write(scene.top.join("other"), "ours").unwrap();
                checked.replace_with("other".as_ref())
            };
            assert!(matches!(result, Err(WriteError::Changed)));
            assert_eq!(fs::read_to_string(&scene.file).unwrap(), "saved");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_with_a_writer_stays_unless_the_caller_consents() {
    let scene = scene();
    let expected = scene.entry.stamp().unwrap();
    let _reader = fs::File::open(&scene.file).unwrap();
    assert!(!open_files::is_in_use(&scene.file).unwrap());
    let _writer = fs::File::options().append(true).open(&scene.file).unwrap();
    assert!(open_files::is_in_use(&scene.file).unwrap());
    assert!(matches!(scene.replace(&scene.entry, expected), Err(WriteError::InUse)));
    assert!(matches!(scene.entry.remove(expected.unwrap()), Err(WriteError::InUse)));
    assert_eq!(scene.contents(), ["old"]);
    scene.replace(&scene.entry.clone().even_if_open(true), expected).unwrap();
    assert_eq!(scene.contents(), ["ours"]);
}

#[test]
fn a_file_that_git_has_locked_stays() {
    let scene = scene();
    let entry = scene.entry.clone().under_gits_lock(true);
    let expected = entry.stamp().unwrap();
    fs::write(scene.top.join("file.lock"), "git's").unwrap();
    assert!(matches!(scene.replace(&entry, expected), Err(WriteError::Locked)));
    assert!(matches!(entry.remove(expected.unwrap()), Err(WriteError::Locked)));
    assert_eq!(scene.contents(), ["old", "git's"]);
    fs::remove_file(scene.top.join("file.lock")).unwrap();
    scene.replace(&entry, expected).unwrap();
    assert_eq!(scene.contents(), ["ours"]);
}

#[test]
fn a_move_replaces_nothing_and_follows_no_link() {
    let scene = scene();
    fs::write(scene.top.join("taken"), "mine").unwrap();
    assert!(move_tree(&scene.file, &scene.top.join("taken")).is_err());
    assert_eq!(scene.contents(), ["old", "mine"]);
    fs::create_dir(scene.top.join("real")).unwrap();
    std::os::unix::fs::symlink("real", scene.top.join("link")).unwrap();
    assert!(move_tree(&scene.file, &scene.top.join("link/deep/file")).is_err());
    assert!(!scene.top.join("real/deep").exists());
    move_tree(&scene.file, &scene.top.join("real/deep/file")).unwrap();
    assert_eq!(fs::read_to_string(scene.top.join("real/deep/file")).unwrap(), "old");
}

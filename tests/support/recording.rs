//! What a released build printed and stored in a case, kept in `tests/released/` so that no old build is needed.
//!
//! A recording has one line for each step that the release took: the step's result, and the files that it changed.
//! The state folder names a project by a hash of its path, so such a case always runs in the same folder.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host::Account;

/// Only copies of the command and of the guest are larger, and no later build reads those.
const MAX_FILE: u64 = 256 << 10;

/// The release that `scripts/record-release` is recording, and its binary.
pub fn being_recorded() -> Option<(String, PathBuf)> {
    let given = std::env::var("COFFERDAM_TEST_RECORD").ok()?;
    let (release, binary) = given.split_once('=').expect("COFFERDAM_TEST_RECORD is RELEASE=BINARY");
    Some((release.to_owned(), binary.into()))
}

#[derive(Serialize, Deserialize)]
struct Step {
    result: Value,
    /// By path from the case's folder. None for what the step removed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<PathBuf, Option<Entry>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// In octal.
    mode: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Folder {},
    Socket {},
    Link(PathBuf),
    Text(String),
    Base64(String),
}

enum Mode {
    Writing { file: File, binary: PathBuf },
    Replaying(VecDeque<Step>),
}

pub struct Recording {
    pub release: &'static str,
    /// The case's folder.
    pub root: PathBuf,
    mode: Mode,
    /// On `root`, since two checkouts may run the suite at once.
    _lock: File,
}

impl Recording {
    pub fn open(release: &'static str, case: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/released/{release}/{case}.jsonl"));
        let mode = match being_recorded() {
            Some((_, binary)) => {
                fs::create_dir_all(path.parent().unwrap()).expect("make the release's folder");
                Mode::Writing { file: File::create(&path).expect("create the recording"), binary }
            }
            None => {
                let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                Mode::Replaying(text.lines().map(|line| serde_json::from_str(line).expect("a step")).collect())
            }
        };
        let root = PathBuf::from(format!("/var/tmp/cofferdam-{release}-{case}"));
        Self { release, _lock: claim(&root), root, mode }
    }

    /// The released build, if this run records it.
    pub fn binary(&self) -> Option<PathBuf> {
        match &self.mode {
            Mode::Writing { binary, .. } => Some(binary.clone()),
            Mode::Replaying(_) => None,
        }
    }

    pub fn files(&self) -> Files {
        let mut files = BTreeMap::new();
        let mut pending = vec![self.root.clone()];
        while let Some(folder) = pending.pop() {
            for path in fs::read_dir(folder).expect("list a folder").map(|entry| entry.unwrap().path()) {
                let name = path.strip_prefix(&self.root).unwrap().to_owned();
                let Some(entry) = read_entry(&path) else { continue };
                // A session's support files are copies of this machine's, and only its own sandboxes read them.
                let is_support = name.starts_with("state/cofferdam/sessions") && name.iter().count() == 5;
                if entry.content == (Content::Folder {}) && !is_support {
                    pending.push(path);
                }
                files.insert(name, entry);
            }
        }
        Files(files)
    }

    /// Adds a step that began with the files `before`.
    pub fn write_step(&mut self, result: Value, before: Files) {
        let after = self.files().0;
        let mut files = BTreeMap::new();
        for name in before.0.keys().chain(after.keys()) {
            if before.0.get(name) != after.get(name) {
                files.insert(name.clone(), after.get(name).cloned());
            }
        }
        let Mode::Writing { file, .. } = &mut self.mode else { panic!("this run records nothing") };
        writeln!(file, "{}", serde_json::to_string(&Step { result, files }).unwrap()).expect("write a step");
    }

    /// Changes the files as the next step did, and returns its result.
    pub fn replay_step(&mut self, owner: &Account) -> Value {
        let Mode::Replaying(steps) = &mut self.mode else { panic!("this run replays nothing") };
        let step = steps.pop_front().expect("the case has changed since its recording: see scripts/record-release");
        for (name, entry) in step.files {
            let path = self.root.join(name);
            let is_folder = entry.as_ref().is_some_and(|entry| entry.content == Content::Folder {});
            if !is_folder {
                let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            }
            if let Some(entry) = entry {
                write_entry(&path, &entry).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
                lchown(&path, Some(owner.uid), Some(owner.gid)).expect("give a file to the user");
            }
        }
        step.result
    }
}

/// All that is in a case's folder at one moment.
pub struct Files(BTreeMap<PathBuf, Entry>);

/// Waits until no other run uses `root`, and leaves it empty and locked.
fn claim(root: &Path) -> File {
    loop {
        let _ = fs::create_dir(root);
        let Ok(lock) = File::open(root) else { continue };
        lock.lock().expect("lock the case's folder");
        // The run before us removes the folder before it lets go.
        let inode = lock.metadata().unwrap().ino();
        let Ok(found) = root.symlink_metadata() else { continue };
        assert!(found.is_dir(), "{} is in the way", root.display());
        if found.ino() != inode {
            continue;
        }
        if fs::read_dir(root).unwrap().next().is_none() {
            return lock;
        }
        fs::remove_dir_all(root).expect("remove what a killed run left");
    }
}

fn read_entry(path: &Path) -> Option<Entry> {
    let found = path.symlink_metadata().ok()?;
    let content = if found.is_dir() {
        Content::Folder {}
    } else if found.file_type().is_socket() {
        Content::Socket {}
    } else if found.is_symlink() {
        Content::Link(path.read_link().unwrap())
    } else if found.len() > MAX_FILE {
        return None;
    } else {
        match String::from_utf8(fs::read(path).unwrap()) {
            Ok(text) => Content::Text(text),
            Err(other) => Content::Base64(BASE64_STANDARD.encode(other.as_bytes())),
        }
    };
    Some(Entry { mode: format!("{:o}", found.mode() & 0o7777), content })
}

fn write_entry(path: &Path, entry: &Entry) -> std::io::Result<()> {
    match &entry.content {
        Content::Link(text) => return symlink(text, path),
        Content::Folder {} => fs::create_dir_all(path)?,
        Content::Socket {} => {
            // A socket's address is short, so it is made under a short name.
            let short = tempfile::tempdir_in("/var/tmp")?;
            UnixListener::bind(short.path().join("socket"))?;
            fs::rename(short.path().join("socket"), path)?;
        }
        Content::Text(text) => fs::write(path, text)?,
        Content::Base64(text) => fs::write(path, BASE64_STANDARD.decode(text).expect("base64"))?,
    }
    fs::set_permissions(path, fs::Permissions::from_mode(u32::from_str_radix(&entry.mode, 8).expect("a mode")))
}

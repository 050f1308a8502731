//! Moving the small stores of b118762, which had a folder each, into the projects' folders.
//!
//! Each file is added to its new place and only then removed, so a kill can repeat entries but lose none. A session of
//! that release may still be writing, so every start looks again. Journals and package caches move when their project
//! next uses them, and the machine-wide lists of hashes stay where they are.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{list, read_limited, unless_absent};
use cofferdam_base::lock::FolderLock;
use cofferdam_base::notice::Notice;
use cofferdam_base::state::{PROJECTS, State, Subfolder, project_key, report_damage};
use cofferdam_policy::boundary::{CommandTime, CommandTimes};
use cofferdam_policy::settings::{allowed, writable};
use serde::Deserialize;

use super::hash_lists::{self, FORMER_TIPS, HashList};
use super::networked;
use super::notices::KeptNotices;
use super::refused::{self, Refusal};

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// Twice the size of the largest store that is read whole here.
const MAX_FILE_BYTES: u64 = 1 << 20;
const KEY_LENGTH: usize = 32;

/// Adds what one released file holds to its new place.
type Import = fn(&State, &Path) -> Result<()>;

const STORES: [(&str, Import); 6] = [
    (allowed::RELEASED_FOLDER, import_saved_hosts),
    ("commands-1", import_command_times),
    ("former-tips-1", import_former_tips),
    ("networked-1", import_network_marker),
    ("notices", import_notices),
    ("refused-1", import_refusals),
];

/// Costs one look at a folder when there is nothing to do. A file that cannot be moved stays for the next call.
pub(crate) fn migrate(state: &State) -> Result<()> {
    let present = list(state.root())?;
    for (name, import) in STORES {
        if let Some((folder, _)) = present.iter().find(|(path, _)| path.ends_with(name))
            && let Err(error) = migrate_store(state, folder, import)
        {
            tracing::warn!(%error, "left for a later start");
        }
    }
    Ok(())
}

/// Held while files are migrated, and while a list of allowed hosts is edited.
pub(crate) fn lock_projects(state: &State) -> Result<FolderLock> {
    let folder = state.folder(PROJECTS)?;
    match FolderLock::acquire_within(&folder, LOCK_TIMEOUT).on("lock", &folder)? {
        Some(lock) => Ok(lock),
        None => Err(Error::new(ErrorKind::Io, format_args!("another process keeps {} locked", folder.display()))
            .with_remedy("wait for it, or end it if it is frozen")),
    }
}

fn migrate_store(state: &State, folder: &Path, import: Import) -> Result<()> {
    let _lock = lock_projects(state)?;
    for (file, _) in list(folder)? {
        match import(state, &file) {
            Ok(()) => {
                unless_absent(fs::remove_file(&file)).on("remove", &file)?;
            }
            Err(error) if error.kind() == ErrorKind::Damaged => report_damage(state.root(), error),
            Err(error) => tracing::warn!(%error, "left for a later start"),
        }
    }
    // A live session of the release needs no folder: it makes one, or does without the record.
    unless_absent(fs::remove_dir(folder)).on("remove", folder)?;
    Ok(())
}

fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The folder of the project that `file` is about. The release began such a file's name with the project's key.
fn project_of(state: &State, file: &Path) -> Subfolder {
    #[derive(Deserialize)]
    struct WritablePlace {
        path: PathBuf,
    }
    let key: String = name_of(file).chars().take(KEY_LENGTH).collect();
    // A key does not give its path, which the clean-up needs. The record of a writable place has the same key.
    let record = read_limited(&state.root().join(writable::FOLDER).join(&key), MAX_FILE_BYTES).unwrap_or_default();
    match serde_json::from_slice(&record) {
        Ok(WritablePlace { path }) if project_key(&path) == key => state.project(&path),
        Ok(_) | Err(_) => Subfolder::of_project_key(state.root(), &key),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    read_limited(file, MAX_FILE_BYTES).on("read", file)
}

fn import_saved_hosts(state: &State, file: &Path) -> Result<()> {
    let project = project_of(state, file);
    project.create()?;
    if file.extension().is_some_and(|extension| extension == "json") {
        return allowed::merge_into(&allowed::saved_file(&project), file);
    }
    // It is a draft, or a damaged list that was set aside.
    fs::rename(file, project.path().join(name_of(file))).on("move", file)
}

/// Each command has two little-endian numbers: its start and its end.
fn import_command_times(state: &State, file: &Path) -> Result<()> {
    let numbers: Vec<u64> = read(file)?.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect();
    let mut commands = Vec::new();
    for &[began, ended] in numbers.as_chunks().0 {
        commands.push(CommandTime { session: String::new(), began, ended });
    }
    CommandTimes::of(project_of(state, file)).add(&commands)
}

fn import_former_tips(state: &State, file: &Path) -> Result<()> {
    hash_lists::add(&HashList::new(project_of(state, file), &FORMER_TIPS), &hash_lists::read_released(file)?)
}

/// The file is empty, and its name is the checkout's identity.
fn import_network_marker(state: &State, file: &Path) -> Result<()> {
    networked::shared_log(state).append(&[name_of(file)])
}

fn import_notices(state: &State, file: &Path) -> Result<()> {
    #[derive(Deserialize)]
    struct Line {
        notice: Notice,
    }
    let mut notices = Vec::new();
    for line in read(file)?.split(|&byte| byte == b'\n') {
        if let Ok(Line { notice }) = serde_json::from_slice(line) {
            notices.push(notice);
        }
    }
    KeptNotices::in_folder(state, project_of(state, file)).add(&notices)
}

/// Each line has the seconds since 1970, and a host.
fn import_refusals(state: &State, file: &Path) -> Result<()> {
    let mut refusals = Vec::new();
    for line in String::from_utf8_lossy(&read(file)?).lines() {
        if let Some((seconds, host)) = line.split_once(' ')
            && let Ok(seconds) = seconds.parse()
        {
            refusals.push(Refusal { seconds, host: host.to_owned() });
        }
    }
    refused::log_in(project_of(state, file)).append(&refusals)
}

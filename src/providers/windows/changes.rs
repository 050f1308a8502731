//! Changing access lists and labels, with a record that is written first, so that a crash leaves none behind.
//!
//! An access list loses only the entries of one sandbox's SID, so what the user or another sandbox has changed
//! meanwhile stays. A label is shared, and goes back when the last sandbox that needs it has ended.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{is_absence, read_limited, unless_absent};
use cofferdam_base::lock::FolderLock;
use cofferdam_base::state::{self, State};
use cofferdam_os::sddl::List;
use cofferdam_os::{os_path, permissions, portable};
use cofferdam_policy::boundary::USE_AN_ENGINE;
use serde::{Deserialize, Serialize};

use super::plan::{Entry, PlannedPath};

const FOLDER: &str = "access-1";
const RECORD: &str = "changes.json";
const MAX_RECORD: u64 = 64 << 20;
/// Another session may be giving a large project its entries.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// Where access lists and labels are, as SDDL.
pub(super) trait Descriptors {
    fn access_list(&self, path: &Path) -> io::Result<String>;
    fn set_access_list(&self, path: &Path, text: &str, is_inherited: bool) -> io::Result<()>;
    fn label(&self, path: &Path) -> io::Result<String>;
    fn set_label(&self, path: &Path, text: &str) -> io::Result<()>;
}

pub(super) struct Disk;

impl Descriptors for Disk {
    fn access_list(&self, path: &Path) -> io::Result<String> {
        permissions::access_list(path)
    }

    fn set_access_list(&self, path: &Path, text: &str, is_inherited: bool) -> io::Result<()> {
        permissions::set_access_list(path, text, is_inherited)
    }

    fn label(&self, path: &Path) -> io::Result<String> {
        permissions::label(path)
    }

    fn set_label(&self, path: &Path, text: &str) -> io::Result<()> {
        permissions::set_label(path, text)
    }
}

/// A path that has, or is about to get, a sandbox's entries.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) session: String,
    pub(super) sid: String,
    #[serde(with = "os_path")]
    path: PathBuf,
    is_inherited: bool,
    /// The label that the path had before any sandbox gave it a low one.
    former_label: Option<String>,
}

pub(super) struct Changes<D> {
    state: State,
    descriptors: D,
}

impl<D: Descriptors> Changes<D> {
    pub(super) fn of(state: &State, descriptors: D) -> Self {
        Self { state: state.clone(), descriptors }
    }

    /// Gives `paths` their entries for `sid`. After an error, nothing is changed. This blocks.
    pub(super) fn make(&self, session: &str, sid: &str, paths: &[PlannedPath]) -> Result<()> {
        let made = self.try_to_make(session, sid, paths);
        if made.is_err() {
            self.put_back(|change| change.sid == sid)?;
        }
        made
    }

    fn try_to_make(&self, session: &str, sid: &str, paths: &[PlannedPath]) -> Result<()> {
        let (_lock, file, mut record) = self.open()?;
        // Denials are made first and go last, so that no moment has a grant without them.
        let mut paths = self.with_readable_lists(paths)?;
        paths.sort_by_key(|planned| planned.entries.iter().any(|entry| entry.is_grant()));
        for planned @ PlannedPath { path, entries, .. } in &paths {
            let known = record.iter().find(|change| change.path == *path && change.former_label.is_some());
            let former_label = match (planned.label(), known) {
                (None, _) => None,
                (Some(_), Some(known)) => known.former_label.clone(),
                (Some(_), None) => {
                    let label = self.descriptors.label(path).and_then(|text| List::parse(&text));
                    Some(label.on("read the label of", path)?.own_label().to_string())
                }
            };
            let is_inherited = entries.iter().any(|entry| entry.is_inherited());
            record.push(Change {
                session: session.into(),
                sid: sid.into(),
                path: path.clone(),
                is_inherited,
                former_label,
            });
        }
        write(&file, &record)?;
        for planned in paths {
            self.add(planned, sid)?;
        }
        Ok(())
    }

    /// The paths whose lists can be read, and so put back.
    fn with_readable_lists<'a>(&self, paths: &'a [PlannedPath]) -> Result<Vec<&'a PlannedPath>> {
        let mut readable = Vec::new();
        for planned @ PlannedPath { path, .. } in paths {
            match self.list_of(path) {
                Err(error) if can_skip(planned, &error) => {}
                Err(error) => return Err(error).on("read who may use", path),
                Ok(list) if list.is_missing() => {
                    let shown = path.display();
                    let message =
                        format_args!("the provider windows cannot guard {shown}: its disk has no access lists");
                    return Err(Error::unenforceable(
                        message,
                        format_args!("move it to an NTFS disk, or {USE_AN_ENGINE}"),
                    ));
                }
                Ok(_) => readable.push(planned),
            }
        }
        Ok(readable)
    }

    fn list_of(&self, path: &Path) -> io::Result<List> {
        List::parse(&self.descriptors.access_list(path)?)
    }

    fn add(&self, planned: &PlannedPath, sid: &str) -> Result<()> {
        let PlannedPath { path, is_folder, entries } = planned;
        let ours: Vec<_> = entries.iter().map(|entry| entry.text(sid, *is_folder)).collect();
        let add = || {
            // The label comes first, since an owner may well lack the right to set it.
            if let Some(label) = planned.label() {
                self.descriptors.set_label(path, label)?;
            }
            let text = self.list_of(path)?.with(&ours).to_string();
            self.descriptors.set_access_list(path, &text, entries.iter().any(|entry| entry.is_inherited()))
        };
        match add() {
            Err(error) if can_skip(planned, &error) => Ok(()),
            added => added.on("change who may use", path).map_err(|error| {
                let line = format!(r#"icacls "{}" /grant "%USERNAME%:(OI)(CI)F""#, path.display());
                error.with_remedy(format_args!("take full control of it, in cmd with `{line}`, or {USE_AN_ENGINE}"))
            }),
        }
    }

    /// Undoes the changes that `is_over` selects. What cannot be put back stays in the record. This blocks.
    pub(super) fn put_back(&self, is_over: impl Fn(&Change) -> bool) -> Result<()> {
        let (_lock, file, mut record) = self.open()?;
        let count = record.len();
        let mut failure = Ok(());
        for index in (0..count).rev() {
            if is_over(&record[index]) {
                let change = record.remove(index);
                match self.remove(&change, &record) {
                    Err(error) if !is_absence(&error) => {
                        failure = Err(error).on("put back who may use", &change.path);
                        record.insert(index, change);
                    }
                    Ok(()) | Err(_) => {}
                }
            }
        }
        if record.len() < count {
            write(&file, &record)?;
        }
        failure
    }

    /// Undoes `change`. Its label stays as long as one of `others` needs it.
    fn remove(&self, change: &Change, others: &[Change]) -> io::Result<()> {
        let Change { sid, path, is_inherited, former_label, .. } = change;
        let is_last = !others.iter().any(|other| other.path == *path && other.former_label.is_some());
        if is_last
            && let Some(former) = former_label
            && List::parse(&self.descriptors.label(path)?)?.own_label().to_string() != *former
        {
            self.descriptors.set_label(path, former)?;
        }
        let list = self.list_of(path)?;
        let rest = list.clone().without(sid);
        if rest == list { Ok(()) } else { self.descriptors.set_access_list(path, &rest.to_string(), *is_inherited) }
    }

    fn open(&self) -> Result<(FolderLock, PathBuf, Vec<Change>)> {
        let folder = self.state.folder(FOLDER)?;
        let Some(lock) = FolderLock::acquire_within(&folder, LOCK_TIMEOUT).on("lock", &folder)? else {
            let message = "another session does not finish changing access lists";
            return Err(Error::new(ErrorKind::Conflict, message).with_remedy("end it, and try again"));
        };
        let file = folder.join(RECORD);
        let record = match unless_absent(read_limited(&file, MAX_RECORD)).on("read", &file)? {
            Some(bytes) => serde_json::from_slice(&bytes).on("read", &file)?,
            None => Vec::new(),
        };
        Ok((lock, file, record))
    }
}

/// Whether a path that is only to be read can go without its entries. One whose list is closed to us is usually the
/// system's, which every user may read. If not, commands only get less.
fn can_skip(planned: &PlannedPath, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && planned.entries.iter().all(|entry| *entry <= Entry::Read)
}

fn write(file: &Path, record: &[Change]) -> Result<()> {
    state::write_atomically(file, &serde_json::to_vec(record).on("write", file)?, 0o600)?;
    portable::flush(file).on("write", file)
}

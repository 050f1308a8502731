//! The first stage of a check: reading what has changed. The later stages see the project only through this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_os::portable::Details;
use cofferdam_os::stamp::{FileStamp, Stamps, born};
use cofferdam_policy::boundary::git;
use cofferdam_policy::settings::Host;

use super::baseline::{Baseline, Fingerprint};
use super::item::{Content, Item, Snapshot};
use super::scan::{Change, Scanner};
use crate::project::provenance::refs::Tips;

/// The files that were read, by path. What is judged is thus what is accepted or held back.
pub(super) type Contents = BTreeMap<PathBuf, Item>;

#[derive(Default)]
pub(super) struct Observation {
    pub(super) changes: Vec<ObservedChange>,
    pub(super) contents: Contents,
    /// None if git's refs are where the baseline has them, or could not be read.
    pub(super) moved_refs: Option<ObservedRefs>,
    /// What could not be looked at.
    pub(super) failures: Vec<Error>,
}

pub(super) struct ObservedChange {
    pub(super) change: Change,
    /// What is at the change's own path. For a checkout that has become a git folder, that is its `HEAD`.
    pub(super) top: Option<FileFacts>,
    /// The files at and below that path. For such a checkout, its controls.
    pub(super) files: Vec<ObservedFile>,
    /// Only for a link that is gone: the folder that it was in.
    pub(super) parent: Option<FileFacts>,
    /// Only for a checkout that has become a git folder.
    pub(super) head: Option<ObservedHead>,
}

pub(super) struct ObservedFile {
    pub(super) path: PathBuf,
    pub(super) facts: FileFacts,
    pub(super) fingerprint: Fingerprint,
}

/// The `HEAD` that makes git take a checkout for a git folder.
#[derive(Default)]
pub(super) struct ObservedHead {
    pub(super) snapshot: Snapshot,
    /// Its text, if the checkout's real git folder has lost its own `HEAD`.
    pub(super) text_to_put_back: Option<Vec<u8>>,
}

/// The metadata from which a file's author can be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileFacts {
    pub(super) kind: FileKind,
    pub(super) born: SystemTime,
    /// When it was last written, renamed or linked.
    pub(super) changed: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileKind {
    File,
    Folder,
    Other,
}

pub(super) struct ObservedRefs {
    pub(super) tips: Tips,
    /// Those of the project's repository, and of its remotes on this machine.
    pub(super) git_folders: Vec<PathBuf>,
}

/// `stamps` gets all that is read.
pub(super) fn observe(baseline: &Baseline, scanner: &mut Scanner, host: &Host, stamps: &mut Stamps) -> Observation {
    let scan = scanner.scan(baseline, host.home().as_deref(), stamps);
    let mut observation = Observation { failures: scan.failures, ..Observation::default() };
    for change in scan.changes {
        match read_change(change, &mut observation.contents, stamps) {
            Ok(observed) => observation.changes.push(observed),
            Err(error) => observation.failures.push(error),
        }
    }
    match ObservedRefs::read(&baseline.top, host, stamps) {
        Ok(refs) if refs.tips == baseline.tips => {}
        Ok(refs) => observation.moved_refs = Some(refs),
        Err(error) => observation.failures.push(error),
    }
    observation
}

impl Observation {
    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.moved_refs.is_none() && self.failures.is_empty()
    }
}

impl ObservedRefs {
    pub(super) fn read(top: &Path, host: &Host, stamps: &mut Stamps) -> Result<Self> {
        let (tips, git_folders) = Tips::read(top, host.home().as_deref(), stamps)?;
        Ok(Self { tips, git_folders })
    }
}

impl From<&Details> for FileFacts {
    fn from(found: &Details) -> Self {
        let kind = if found.is_file() {
            FileKind::File
        } else if found.is_dir() {
            FileKind::Folder
        } else {
            FileKind::Other
        };
        Self { kind, born: born(found), changed: FileStamp::from(found).changed() }
    }
}

fn read_change(change: Change, contents: &mut Contents, stamps: &mut Stamps) -> Result<ObservedChange> {
    let mut observed = ObservedChange { change, top: None, files: Vec::new(), parent: None, head: None };
    match &observed.change {
        Change::Uncovered { path, .. } | Change::StrayPointer(path) | Change::Unfinished(path) => {
            observed.files = read_files(path, contents, stamps)?;
            observed.top = facts_of(path)?;
        }
        Change::Relinked { link, .. } => {
            observed.files = read_files(link, contents, stamps)?;
            observed.top = facts_of(link)?;
            if observed.top.is_none() {
                observed.parent = facts_of(link.parent().unwrap_or(link))?;
            }
        }
        Change::CheckoutIsGitFolder(folder) => {
            for name in git::CONTROLS {
                observed.files.extend(read_files(&folder.join(name), contents, stamps)?);
            }
            observed.top = facts_of(&folder.join("HEAD"))?;
            observed.head = Some(read_head(folder)?);
        }
        Change::EnvFile { path, .. } | Change::Listed(path) => observed.top = facts_of(path)?,
        Change::NewGitFolder { .. } | Change::Unmounted(_) => {}
    }
    Ok(observed)
}

fn facts_of(path: &Path) -> Result<Option<FileFacts>> {
    Ok(look_at(path)?.as_ref().map(FileFacts::from))
}

fn read_files(top: &Path, contents: &mut Contents, stamps: &mut Stamps) -> Result<Vec<ObservedFile>> {
    let mut files = Vec::new();
    for item in Item::all_at(top, stamps).on("look at", top)? {
        // Where two changes are about one file, both get the same version of it.
        let item = contents.entry(item.path.clone()).or_insert(item);
        files.push(ObservedFile {
            path: item.path.clone(),
            facts: FileFacts::from(&item.found),
            fingerprint: item.fingerprint(),
        });
    }
    Ok(files)
}

fn read_head(checkout: &Path) -> Result<ObservedHead> {
    let path = checkout.join("HEAD");
    let items = Item::all_at(&path, &mut Stamps::default()).on("look at", &path)?;
    let mut head = ObservedHead { snapshot: Snapshot::of(&items), text_to_put_back: None };
    let has_lost_its_head = checkout.join(".git").is_dir() && look_at(&checkout.join(".git/HEAD"))?.is_none();
    if has_lost_its_head
        && let Some(item) = items.into_iter().find(|item| item.path == path)
        && let Content::File(text) = item.content
    {
        head.text_to_put_back = Some(text);
    }
    Ok(head)
}

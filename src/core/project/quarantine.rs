//! What has been held back from a project, and putting it in place.
//!
//! Each find has a folder under `quarantine/` in the state folder, with the find in `files/` and
//! a `record.json` that says where it came from.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::{list, look_at, read_limited, unless_absent};
use cofferdam_base::notice::{Goal, Notice};
use cofferdam_base::remedy::Remedy;
use cofferdam_os::identity::Ids;
use cofferdam_os::portable::set_mode_of;
use cofferdam_os::stamp::Stamps;
use cofferdam_os::write::{Entry, move_tree};
use cofferdam_policy::boundary::path::rebase;
use cofferdam_policy::settings::GlobalSandboxOptions;
use serde::{Deserialize, Serialize};

use crate::outcome::{Denial, DenialKind};
use crate::project::protect::item::Item;
use crate::project::provenance::ledger::Ledger;
use crate::project::provenance::vet::{self, Version};
use crate::state::{self, State};

const FOLDER: &str = "quarantine";
const VERSION: u32 = 1;
const MAX_RECORD: u64 = 1 << 20;

/// What commands wrote at protected paths, in all of this user's projects.
#[derive(Clone, Debug)]
pub struct Quarantine {
    state: State,
}

/// One file, link or folder in the [`Quarantine`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quarantined {
    /// What to restore it by.
    pub id: String,
    /// Where it was. Only its name, if the record of that was damaged.
    pub path: PathBuf,
    /// When it was held back, in RFC 3339 form.
    pub time: String,
    /// Where it is now, for you to look at.
    pub kept: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// Bytes that are not UTF-8 are replaced.
    path: String,
    /// Only where some were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exact_path: Option<OsString>,
    time: String,
    /// Whether the find is a folder with only some of the files that belong in the one at `path`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_partial: bool,
}

/// What belongs in the place of something that is held back.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Repair {
    Link(PathBuf),
    File(Vec<u8>),
}

/// What came of holding a path back.
pub(super) struct HeldBack {
    pub(super) notice: Notice,
    /// None unless a command's version went to quarantine.
    pub(super) denial: Option<Denial>,
}

impl Quarantine {
    /// Only the variables in `options` matter.
    pub fn open(options: &GlobalSandboxOptions) -> Result<Self> {
        Ok(Self { state: options.host.open_state()? })
    }

    pub(super) fn of(state: &State) -> Self {
        Self { state: state.clone() }
    }

    /// All that is in it, oldest first. A damaged record is an error once.
    pub fn list(&self) -> Result<Vec<Quarantined>> {
        let all = self.read_all()?;
        for item in all.iter().filter(|item| !item.path.is_absolute()) {
            let file = item.kept.parent().unwrap_or(&item.kept).with_file_name("record.json");
            if unless_absent(std::fs::rename(&file, file.with_added_extension("damaged"))).on("move", &file)?.is_some()
            {
                let message = format_args!("{} is damaged, so that item's place is not known", file.display());
                return Err(Error::new(ErrorKind::Damaged, message).with_remedy("run this again to see all items"));
            }
        }
        Ok(all)
    }

    fn read_all(&self) -> Result<Vec<Quarantined>> {
        let mut all = Vec::new();
        for (folder, _) in list(&self.state.root().join(FOLDER))?.into_iter().filter(|(_, kind)| kind.is_dir()) {
            // One that is empty has been restored by hand, or is being filled.
            let mut files = list(&folder.join("files"))?.into_iter().map(|(kept, _)| kept);
            let Some(kept) = files
                .find(|kept| !kept.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".cofferdam-")))
            else {
                continue;
            };
            let record = read_record(&folder)?;
            let path = PathBuf::from(record.exact_path.unwrap_or(record.path.into()))
                .with_file_name(kept.file_name().unwrap_or_default());
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let id = name.rsplit('-').next().unwrap_or_default().to_owned();
            all.push(Quarantined { id, path, time: record.time, kept });
        }
        all.sort_by(|a, b| (&a.time, &a.id).cmp(&(&b.time, &b.id)));
        Ok(all)
    }

    fn find(&self, id: &str) -> Result<Quarantined> {
        let found = self.read_all()?.into_iter().find(|it| it.id == id || id.ends_with(&format!("-{}", it.id)));
        found.ok_or_else(|| {
            Error::invalid(format_args!("nothing in quarantine has the id {id:?}"), "see `cofferdam quarantine list`")
        })
    }

    /// Puts a find where it was. If something else is there, that is an error, unless `replace` says
    /// to move that to quarantine in turn.
    pub fn restore(&self, id: &str, replace: bool) -> Result<Quarantined> {
        let found = self.find(id)?;
        let (path, kept) = (&found.path, &found.kept);
        if !path.is_absolute() {
            let message = format_args!("the place of {id} is not known, since its record was damaged");
            return Err(Error::invalid(message, format_args!("move {} by hand", kept.display())));
        }
        let is_partial = kept.ancestors().nth(2).map(read_record).transpose()?.is_some_and(|it| it.is_partial);
        if look_at(path)?.is_some() && !replace && !is_partial {
            return Err(in_the_way(path));
        }
        // A command may have put a link on the way since.
        if let Some(link) = path.ancestors().skip(1).find(|step| step.is_symlink()) {
            let message = format_args!("{} is now a link, and could lead anywhere", link.display());
            return Err(Error::invalid(message, format_args!("move {} by hand", kept.display())));
        }
        if is_partial {
            self.merge(kept, path, replace)?;
            return remove_find(kept).map(|()| found);
        }
        // First, so that no sandbox that is running takes it for its own work.
        let items = Item::all_at(kept, &mut Stamps::default()).on("read", kept)?;
        let entries = items.iter().filter_map(|item| Some(vet::restored_entry(&rebase(&item.path, kept, path)?, item)));
        Ledger::of_restored(&self.state).add(&entries.collect::<Vec<_>>())?;
        if look_at(path)?.is_some() {
            self.take(path, path)?;
        }
        move_tree(kept, path).on("restore", path)?;
        remove_find(kept).map(|()| found)
    }

    /// Moves what is in the folder `kept` into the one at `path`.
    fn merge(&self, kept: &Path, path: &Path, replace: bool) -> Result<()> {
        match look_at(path)? {
            Some(found) if found.is_dir() && look_at(kept)?.is_some_and(|it| it.is_dir()) => {
                for (inner, _) in list(kept)? {
                    self.merge(&inner, &path.join(inner.file_name().unwrap_or_default()), replace)?;
                }
                return Ok(());
            }
            Some(_) if replace => drop(self.take(path, path)?),
            Some(_) => return Err(in_the_way(path)),
            None => {}
        }
        move_tree(kept, path).on("restore", path)
    }

    /// Deletes a find for good.
    pub fn delete(&self, id: &str) -> Result<Quarantined> {
        let found = self.find(id)?;
        remove_find(&found.kept).map(|()| found)
    }

    /// Takes `path` out of the project, puts `repair` in its place, and says so. `who` wrote it.
    pub(super) fn hold_back(&self, path: &Path, repair: Option<&Repair>, who: &str) -> HeldBack {
        let aside = look_at(path).and_then(|found| found.map(|_| SetAside::of(path)).transpose());
        // Before the move, which can be slow, so that git is hardly ever without its config.
        let repaired = repair.map_or(Ok(()), |repair| put_back(path, repair).on("put back", path));
        let taken = aside.and_then(|aside| aside.map(|aside| self.take_in(aside, path)).transpose());
        let shown = path.display();
        let only_told = |text: String| HeldBack { notice: Notice::warning(text), denial: None };
        match (taken, repaired) {
            (Ok(Some(id)), Ok(())) => {
                let force = if repair.is_some() { " --force" } else { "" };
                let rule = format!("{who} wrote the protected path {shown}, so it was moved to quarantine");
                let remedy = Remedy::words(format_args!("cofferdam quarantine restore {id}{force}"));
                let notice = Notice::warning(&rule).with_remedy(Goal::Restore, remedy.clone());
                let denial = Denial { kind: DenialKind::Path, target: shown.to_string(), rule, remedy };
                HeldBack { notice, denial: Some(denial) }
            }
            (Ok(None), Ok(())) => only_told(format!("{who} removed the protected path {shown}; it has been put back")),
            (Err(error), _) | (_, Err(error)) => {
                only_told(format!("{who} wrote the protected path {shown}: {error}; check it yourself"))
            }
        }
    }

    /// Moves `path` in, to be restored to `origin`, and returns its id.
    pub(super) fn take(&self, path: &Path, origin: &Path) -> Result<String> {
        self.take_in(SetAside::of(path)?, origin)
    }

    /// Moves `paths` in as one find. Returns its id, and the places in `paths` of those that stay.
    pub(super) fn take_several(&self, paths: &[PathBuf]) -> Result<(String, Vec<(usize, io::Error)>)> {
        let first = paths.first().map_or(Path::new(""), PathBuf::as_path);
        let top = first.ancestors().find(|top| paths.iter().all(|path| path.starts_with(top))).unwrap_or(first);
        let id = state::random_id();
        let mut failures = Vec::new();
        let fill = |kept: &Path| {
            for (index, path) in paths.iter().enumerate() {
                let place = rebase(path, top, kept).unwrap_or_else(|| kept.to_owned());
                failures.extend(move_tree(path, &place).err().map(|error| (index, error)));
            }
            Ok(())
        };
        self.add_record(&id, top, paths.len() > 1, fill)?;
        Ok((id, failures))
    }

    fn take_in(&self, SetAside { id, path }: SetAside, origin: &Path) -> Result<String> {
        match self.add(&id, origin, |kept| move_tree(&path, kept).on("move", origin)) {
            Ok(()) => Ok(id),
            Err(error) => {
                Err(error.in_step(format_args!("put it in quarantine, so it is whole at {}", path.display())))
            }
        }
    }

    /// Adds a version of `origin` that is not on the disk, and returns its id.
    pub(super) fn keep(&self, origin: &Path, version: Version<'_>) -> Result<String> {
        self.keep_with(origin, |kept| match version {
            Version::Link(text) => cofferdam_os::portable::symlink(text, kept).on("create", kept),
            Version::Executable(content) => state::write_atomically(kept, content, 0o755),
            other => state::write_atomically(kept, other.text().unwrap_or_default(), 0o644),
        })
    }

    /// The same, for one that `write` makes at the path that it is given.
    pub(super) fn keep_with(&self, origin: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<String> {
        let id = state::random_id();
        // Root's would not be its project's owner's to edit, once it is restored.
        let owner = origin.parent().and_then(|folder| folder.metadata().ok()).filter(|_| Ids::current().uid == 0);
        let hand_over =
            |kept: &Path| owner.map_or(Ok(()), |folder| Ids::owning(&folder).give(kept).on("hand over", kept));
        self.add(&id, origin, |kept| write(kept).and_then(|()| hand_over(kept))).map(|()| id)
    }

    /// Puts the find `newer` in the place of `earlier`, so that an id which the user has been given stays valid.
    /// Returns the id that it then has: its own, if the user has restored or deleted `earlier`.
    pub(super) fn supersede(&self, earlier: &str, newer: String) -> Result<String> {
        let all = self.list()?;
        let kept = |id: &str| all.iter().find(|found| found.id == id).map(|found| &found.kept);
        match (kept(&newer), kept(earlier)) {
            (Some(from), Some(to)) if std::fs::rename(from, to).is_ok() => {
                remove_find(from).map(|()| earlier.to_owned())
            }
            _ => Ok(newer),
        }
    }

    fn add(&self, id: &str, origin: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.add_record(id, origin, false, fill)
    }

    fn add_record(
        &self,
        id: &str,
        origin: &Path,
        is_partial: bool,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let folder = self.state.root().join(FOLDER).join(format!("{}-{id}", time.replace(':', "")));
        let exact_path = origin.to_str().is_none().then(|| origin.into());
        let record =
            Record { version: VERSION, path: origin.to_string_lossy().into_owned(), exact_path, time, is_partial };
        let file = folder.join("record.json");
        let kept = state::private_folder(&folder.join("files"))
            .and_then(|()| state::write_atomically(&file, &serde_json::to_vec(&record).on("write", &file)?, 0o600))
            .and_then(|()| fill(&folder.join("files").join(origin.file_name().unwrap_or_default())));
        if kept.is_err() {
            state::remove_tree(&folder).on("remove", &folder)?;
        }
        kept
    }
}

/// One that is missing or damaged gives a record without a path.
fn read_record(folder: &Path) -> Result<Record> {
    let file = folder.join("record.json");
    let bytes = unless_absent(read_limited(&file, MAX_RECORD)).on("read", &file)?.unwrap_or_default();
    match serde_json::from_slice::<Record>(&bytes) {
        Ok(record) if record.version == VERSION => Ok(record),
        Ok(_) => Err(Error::invalid("it is of a later version", "upgrade Cofferdam").at(file.display())),
        Err(_) => {
            let filled = folder.join("files").metadata().and_then(|found| found.modified()).on("look at", folder)?;
            let time = humantime::format_rfc3339_seconds(filled).to_string();
            Ok(Record { version: VERSION, path: String::new(), exact_path: None, time, is_partial: false })
        }
    }
}

fn in_the_way(path: &Path) -> Error {
    Error::new(ErrorKind::Conflict, format_args!("{} exists", path.display()))
        .with_remedy("move it away, or use --force, which puts it in quarantine in turn")
}

fn remove_find(kept: &Path) -> Result<()> {
    kept.ancestors().nth(2).map_or(Ok(()), |folder| state::remove_tree(folder).on("remove", folder))
}

/// A find on its way to quarantine. Its name means nothing to any tool, and can be given even when the disk is full.
struct SetAside {
    id: String,
    path: PathBuf,
}

impl SetAside {
    fn of(path: &Path) -> Result<Self> {
        let id = state::random_id();
        let aside = path.with_file_name(format!(".quarantined-{id}"));
        set_aside(path, &aside).on("move", path)?;
        Ok(Self { id, path: aside })
    }
}

/// Gives what is at `path` the name of `aside`, which is in the same folder.
fn set_aside(path: &Path, aside: &Path) -> io::Result<()> {
    let entry = Entry::at(path)?;
    let aside = entry.sibling(aside.file_name().unwrap_or_default());
    match entry.move_to(&aside) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            entry.set_parents_mode(entry.folder_status()?.mode | 0o700)?;
            entry.move_to(&aside)
        }
        moved => moved,
    }
}

/// Whatever has been saved at `path` since it was emptied stays.
fn put_back(path: &Path, repair: &Repair) -> io::Result<()> {
    let entry = Entry::at(path)?;
    let folder = entry.folder_status()?;
    let draft = match repair {
        Repair::Link(text) => entry.draft_link(text.as_ref())?,
        Repair::File(content) => {
            let draft = entry.draft_file()?;
            draft.file()?.write_all(content)?;
            set_mode_of(draft.file()?, u32::from(folder.mode & 0o644 | 0o600))?;
            draft
        }
    };
    draft.give(folder.owner)?;
    Ok(draft.put(None)?)
}

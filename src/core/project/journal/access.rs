//! Using a project's journal without a session: listing, showing and undoing its entries, and noting a tool's edit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use cofferdam_base::error::{Error, Result};
use cofferdam_policy::boundary::{Boundary, ProjectFindings, Provenance, path};
use cofferdam_policy::settings::Settings;

use super::diff::Diff;
use super::entries::{JournalEntry, Purpose, Selection, choose, entries};
use super::look::{self, Looker};
use super::model::{Author, Source, Span, nanos};
use super::net::Net;
use super::place::{Patience, Place, Role};
use super::scope::Scope;
use super::store::Store;
use super::tracker::Tracker;
use super::undo::{Order, Undone, undo};
use super::vetting::{AsCommand, Vetting};
use super::{edits, trim};
use crate::project::protect::monitor::{PreparedMonitor, ProtectionMonitor};
use crate::state::folder::Folder;
use crate::state::{State, migration};

const PATIENCE: u64 = 120;
/// An agent gives up on a hook that keeps it waiting.
const HOOKS_PATIENCE: u64 = 5;

pub struct Access<'a> {
    settings: &'a Settings,
    /// Where relative paths start.
    folder: PathBuf,
    boundary: Arc<Boundary>,
    scope: Scope,
    place: Place,
}

/// The nearest folder, from the project's top upwards, that has a journal. A destroyed repository no longer says which
/// that is, and a project without one never did.
pub(crate) fn recorded_top(settings: &Settings, state: &State) -> Result<Option<PathBuf>> {
    migration::migrate(state)?;
    let is_too_wide = |folder: &&Path| settings.host.home().is_some_and(|home| home.starts_with(folder));
    let has_repository = settings.top.join(".git").symlink_metadata().is_ok();
    let above = settings.workspace.ancestors().skip(1).take_while(|folder| !has_repository && !is_too_wide(folder));
    for top in [settings.top.as_path(), &settings.workspace].into_iter().chain(above) {
        if Place::of(state, top)?.exists()? {
            return Ok(Some(top.to_owned()));
        }
    }
    Ok(None)
}

/// Also removes the damaged journals that were set aside for the project.
pub(crate) fn clear_journal(state: &State, top: &Path) -> Result<()> {
    let place = Place::of(state, top)?;
    let patience = Patience::of(PATIENCE);
    for other in Place::all(state)? {
        if other.top == top && other.role() == Some(Role::SetAside) {
            other.remove(other.lock(&patience)?)?;
        }
    }
    place.remove(place.lock(&patience)?)
}

impl<'a> Access<'a> {
    pub fn new(
        settings: &'a Settings,
        (top, folder): (&Path, PathBuf),
        boundary: Boundary,
        state: &State,
    ) -> Result<Self> {
        let (boundary, provenance) = (Arc::new(boundary), Arc::new(Provenance::default()));
        let scope = Scope::new(top, std::slice::from_ref(&boundary), &provenance, &settings.host, state)?;
        Ok(Self { settings, folder, boundary, scope, place: Place::of(state, top)? })
    }

    fn store(&self) -> Store {
        Store::new(self.place.clone(), self.settings.values.track_limit())
    }

    /// Does `work` once the journal has all that has been done so far, also by what is still running or was killed.
    fn up_to_date<T>(
        &self,
        store: &mut Store,
        work: impl FnOnce(&mut Store, &mut Looker<'_>) -> Result<T>,
    ) -> Result<T> {
        let patience = Patience::of(PATIENCE);
        store.locked(&patience, |store| {
            let mut looker =
                Looker { scope: &self.scope, tracker: &mut Tracker::default(), session: "", stop: &patience.unless };
            if store.head.spans.iter().any(Span::is_in_a_sandbox) {
                looker.look(store, BTreeMap::new())?;
            } else {
                look::settle(store, &self.scope)?;
            }
            store.commit()?;
            work(store, &mut looker)
        })
    }

    pub fn entries(&self) -> Result<Vec<JournalEntry>> {
        let steps = self.up_to_date(&mut self.store(), |store, _| store.steps())?;
        Ok(entries(&steps).iter().filter_map(|entry| entry.describe(&steps)).collect())
    }

    /// Whether a path is among those of `selection`.
    fn filter(&self, selection: &Selection) -> Result<impl Fn(&Path) -> bool> {
        let mut names = Vec::new();
        for given in &selection.paths {
            // What is named may be gone, or be a link that is meant itself.
            let whole = path::normalize(&self.folder.join(given));
            let whole = path::rebase(&whole, &self.settings.workspace_name, &self.settings.workspace).unwrap_or(whole);
            let Some(name) = self.scope.name_of(&self.boundary.name_on_host(&whole)) else {
                let message = format_args!("{} is not in the project {}", given.display(), self.place.top.display());
                return Err(Error::invalid(message, "name a path in it"));
            };
            names.push(name);
        }
        Ok(move |path: &Path| names.is_empty() || names.iter().any(|name| path.starts_with(name)))
    }

    pub fn diff(&self, selection: &Selection) -> Result<Diff> {
        let (is_wanted, mut store) = (self.filter(selection)?, self.store());
        let steps = self.up_to_date(&mut store, |store, _| store.steps())?;
        let chosen = choose((&steps, &store.head), selection.which, &is_wanted, Purpose::Diff)?;
        let ids = chosen.authors.iter().map(|author| author.id).collect();
        Ok(Diff::new(store, &self.scope, Net::of(chosen.steps, &is_wanted), ids, chosen.notices))
    }

    /// `found` came with the boundary. If `is_confined`, this changes only what commands could.
    pub fn undo(
        &self,
        found: ProjectFindings,
        selection: &Selection,
        force: bool,
        is_confined: bool,
    ) -> Result<Undone> {
        let (is_wanted, Scope { host, state, .. }) = (self.filter(selection)?, &self.scope);
        self.up_to_date(&mut self.store(), |store, looker| {
            store.load_manifest()?;
            let steps = store.steps()?;
            let chosen = choose((&steps, &store.head), selection.which, &is_wanted, Purpose::Undo)?;
            let net = Net::of(chosen.steps.iter().copied(), &is_wanted);
            if !net.has_changes()
                && (chosen.steps.len() < 2
                    || chosen.steps.iter().all(|step| step.files.iter().all(|it| !is_wanted(&it.path))))
            {
                let entries = chosen.authors.iter().map(|author| author.id).collect();
                return Ok(Undone { entries, refs: net.refs, notices: chosen.notices, ..Undone::default() });
            }
            // In a folder like a session's, so that the next start finishes the check if this is killed.
            let (scratch, processes) = (Folder::create(state)?, Arc::new(AsCommand::default()));
            let prepared = PreparedMonitor::new(&self.boundary, found, &scratch, host, state)?;
            let monitor = ProtectionMonitor::new(prepared, processes.clone(), Arc::new(Provenance::default()));
            let is_from_a_sandbox = chosen.authors.iter().any(|author| author.is_confined);
            let mut vetting =
                Vetting { scope: &self.scope, monitor: &monitor, processes, is_confined, is_from_a_sandbox };
            let line = selection.line(&chosen.authors.iter().map(|author| author.id).collect::<Vec<_>>(), force);
            let done = undo(store, &self.scope, &mut vetting, Order { chosen, is_wanted: &is_wanted, force, line });
            let held_back = monitor.after_end();
            let (mut undone, paths) = done?;
            undone.notices.extend(held_back);
            if store.head.spans.iter().any(Span::is_in_a_sandbox) {
                // Or what is running would be taken to have done this.
                looker.scan(store, Some(paths))?;
            }
            Ok(undone)
        })
    }

    /// Before a tool of an agent's writes the real path `file`. `foresee` is what it will make of that file's content.
    pub fn note_edit(
        &self,
        (session, line): (String, String),
        file: &Path,
        foresee: &dyn Fn(&[u8]) -> Option<Vec<u8>>,
    ) -> Result<Option<u64>> {
        let Some(path) = self.scope.name_of(file).filter(|path| !super::scope::is_gits(path, false)) else {
            return Ok(None);
        };
        let (began, source) = (nanos(SystemTime::now()), Source::Tool);
        let author = Author {
            id: 0,
            began,
            command: line,
            session,
            source,
            is_shared: false,
            is_confined: true,
            undoes: Vec::new(),
        };
        self.store().locked(&Patience::of(HOOKS_PATIENCE), |store| {
            // Only with the manifest can the log be written anew.
            if store.is_log_long() {
                store.load_manifest()?;
            }
            look::settle(store, &self.scope)?;
            edits::begin(store, &self.scope, author, &path, foresee)?;
            if trim::is_due(store) {
                trim::trim(store)?;
            }
            Ok(Some(store.head.last_id))
        })
    }
}

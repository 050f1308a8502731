//! Recording a session's commands. No failure here keeps a command from running, and each is told to the user.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::tasks::locked;
use cofferdam_os::feed::Topic;
use cofferdam_policy::boundary::{Boundary, Provenance};
use cofferdam_policy::settings::{PathEffect, Settings};
use tokio_util::sync::CancellationToken;

use super::look::Looker;
use super::model::{Author, Source, Span, Step, nanos};
use super::place::{Patience, Place};
use super::scope::Scope;
use super::store::Store;
use super::summary::{Recorded, summarise};
use super::tracker::Tracker;
use super::{history, trim};
use crate::project::feeds;
use crate::state::State;
use crate::state::folder::SessionInfo;

const MAX_COMMAND: usize = 2_000;
/// In this time the user may well have saved a file.
const LONG: Duration = Duration::from_secs(10);
/// A job that ends by itself within this time counts as a command.
const SHORT_JOB: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(60);
/// For one that is closing.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// Everything here blocks.
pub(crate) struct Recorder {
    state: State,
    session: SessionInfo,
    provenance: Arc<Provenance>,
    closing: CancellationToken,
    current: Mutex<RecorderState>,
}

#[derive(Default)]
struct RecorderState {
    /// That of the session's own sandbox.
    boundary: Option<Arc<Boundary>>,
    open: Option<OpenJournal>,
    /// Spans that could not be closed, each with when it ended.
    unclosed: BTreeMap<u64, i64>,
    /// Why this project cannot be recorded, so that no later command waits to find that out again.
    refusal: Option<Error>,
}

struct OpenJournal {
    store: Store,
    tracker: Tracker,
    scope: Scope,
    /// What `scope` was made from.
    boundaries: Vec<Arc<Boundary>>,
}

/// A command that is about to start.
pub(crate) struct Beginning {
    /// With its secrets redacted.
    pub(crate) line: String,
    pub(crate) settings: Arc<Settings>,
    pub(crate) boundary: Arc<Boundary>,
    /// Whether that is of a sandbox for this command alone.
    pub(crate) is_own: bool,
    pub(crate) is_job: bool,
}

#[derive(Default)]
pub(crate) struct Ending {
    pub(crate) has_exited: bool,
    /// The commands that have left processes behind, if a new span is to stand for those.
    pub(crate) leftovers: Option<String>,
}

impl Recorder {
    pub(crate) fn new(
        state: &State,
        session: &SessionInfo,
        provenance: &Arc<Provenance>,
        closing: &CancellationToken,
    ) -> Self {
        Self {
            state: state.clone(),
            session: session.clone(),
            provenance: provenance.clone(),
            closing: closing.clone(),
            current: Mutex::default(),
        }
    }

    /// Takes the session's first boundary. If `is_on`, also takes the first look, which is the long one.
    pub(crate) fn start(&self, settings: &Settings, boundary: Arc<Boundary>, is_on: bool) -> Result<()> {
        let current = &mut *locked(&self.current);
        current.boundary = Some(boundary.clone());
        if is_on && !self.open(current, settings, None)?.scope.reach(&boundary).is_empty() {
            self.look(current, &self.closing, |_| Ok(()), trim::if_old)?;
        }
        Ok(())
    }

    /// The journal, with a scope for the session's boundary and for a command's `own`.
    fn open<'a>(
        &self,
        current: &'a mut RecorderState,
        settings: &Settings,
        own: Option<&Arc<Boundary>>,
    ) -> Result<&'a mut OpenJournal> {
        if let Some(refusal) = &current.refusal {
            return Err(refusal.clone());
        }
        let boundaries: Vec<_> = current.boundary.iter().chain(own).cloned().collect();
        let same_boundaries =
            |open: &OpenJournal| open.boundaries.iter().zip(&boundaries).take_while(|(a, b)| Arc::ptr_eq(a, b)).count();
        let scope = || Scope::new(&settings.top, &boundaries, &self.provenance, &settings.host, &self.state);
        let open = match current.open.take() {
            Some(open) if same_boundaries(&open) == boundaries.len().max(open.boundaries.len()) => open,
            Some(mut open) if same_boundaries(&open) > 0 => {
                open.store.skipped_by_others = open.store.manifest.skipped.clone();
                OpenJournal { scope: scope()?, boundaries, ..open }
            }
            // The project may be another folder now, or have other disks mounted in it.
            Some(_) | None => {
                let store = Store::for_writing(Place::of(&self.state, &settings.top)?, settings.values.track_limit());
                let feed = feeds::subscribe(&self.state, &settings.top, Topic::AllChanges);
                OpenJournal { store, tracker: Tracker::new(feed), scope: scope()?, boundaries }
            }
        };
        Ok(current.open.insert(open))
    }

    /// Looks at the project between `before` and `after`, which have the same lock.
    fn look<T>(
        &self,
        current: &mut RecorderState,
        stop: &CancellationToken,
        before: impl FnOnce(&mut Store) -> Result<()>,
        after: impl FnOnce(&mut Store) -> Result<T>,
    ) -> Result<T> {
        let Some(OpenJournal { store, tracker, scope, .. }) = &mut current.open else {
            return Err(cofferdam_base::error::session_ended());
        };
        let patience = if self.closing.is_cancelled() {
            Patience { time: SHORT_PATIENCE, unless: stop.clone() }
        } else {
            Patience { time: PATIENCE, unless: self.closing.clone() }
        };
        let result = store.locked(&patience, |store| {
            store.load_manifest()?;
            store.head.limit = store.limit;
            before(store)?;
            Looker { scope, tracker, session: &self.session.id, stop }.look(store, current.unclosed.clone())?;
            after(store)
        });
        match &result {
            Ok(_) => current.unclosed.clear(),
            Err(error) if error.kind() == ErrorKind::InvalidInput => current.refusal = Some(error.clone()),
            Err(_) => {}
        }
        result
    }

    /// The command's id. None if it can write nothing in the project.
    pub(crate) fn begin(
        &self,
        Beginning { line, settings, boundary, is_own, is_job }: Beginning,
    ) -> Result<Option<u64>> {
        let current = &mut *locked(&self.current);
        if !is_own {
            current.boundary = Some(boundary.clone());
        }
        let reach = self.open(current, &settings, is_own.then_some(&boundary))?.scope.reach(&boundary);
        if reach.is_empty() {
            return Ok(None);
        }
        let denials =
            settings.values.policy.paths.iter().filter(|rule| rule.effect == PathEffect::Forbid && !rule.yields);
        let forbidden = denials.map(|rule| (rule.path.clone().into(), rule.glob.clone())).collect();
        self.look(
            current,
            &self.closing,
            |_| Ok(()),
            |store| {
                let author = Author {
                    id: store.next_id(),
                    began: nanos(SystemTime::now()),
                    command: line[..line.floor_char_boundary(MAX_COMMAND)].to_owned(),
                    session: self.session.name.as_ref().unwrap_or(&self.session.id).clone(),
                    source: if is_job { Source::Background } else { Source::Command },
                    is_shared: is_job,
                    is_confined: boundary.abilities.confines(),
                    undoes: Vec::new(),
                };
                let owner = self.session.id.clone();
                store.head.spans.push(Span { author, owner, reach, forbidden, first_step: None, expected: Vec::new() });
                Ok(Some(store.head.last_id))
            },
        )
    }

    /// Also returns the id of any new span for leftover processes, which must be ended in turn.
    pub(crate) fn end(&self, id: u64, ending: Ending) -> Result<(Recorded, Option<u64>)> {
        let current = &mut *locked(&self.current);
        let now = nanos(SystemTime::now());
        let took = |span: &Span| Duration::from_nanos(now.saturating_sub(span.author.began).max(0) as u64);
        let is_it = |span: &Span| span.author.id == id && span.owner == self.session.id;
        let mark = |store: &mut Store| {
            for span in store.head.spans.iter_mut().filter(|span| is_it(span)) {
                span.author.is_shared |= took(span) > LONG;
            }
            Ok(())
        };
        let close = |store: &mut Store| {
            let Some(mut span) = store.head.spans.extract_if(.., |span| is_it(span)).next() else {
                return Err(Error::new(ErrorKind::Lost, "the journal was cleared while it ran"));
            };
            if ending.has_exited && took(&span) < SHORT_JOB {
                span.author.source = Source::Command;
            }
            let recorded = self.close(store, &span)?;
            let next = ending.leftovers.as_ref().map(|lines| {
                let command = format!("(left running by: {})", &lines[..lines.floor_char_boundary(MAX_COMMAND)]);
                let author = Author {
                    id: store.next_id(),
                    began: now,
                    command,
                    source: Source::Background,
                    is_shared: true,
                    ..span.author
                };
                store.head.spans.push(Span { author, first_step: None, ..span });
                store.head.last_id
            });
            store.commit()?;
            Ok((recorded, next))
        };
        // What a command has done is recorded even if its session is closing.
        let (recorded, next) = self.look(current, &CancellationToken::new(), mark, close).inspect_err(|_| {
            current.unclosed.insert(id, now);
        })?;
        if let Some(OpenJournal { store, .. }) = current.open.as_mut().filter(|open| trim::is_due(&open.store))
            && let Err(error) = store.locked(&Patience::of(1), trim::trim)
        {
            tracing::warn!(%error, "the journal could not be trimmed");
        }
        Ok((recorded, next))
    }

    fn close(&self, store: &mut Store, span: &Span) -> Result<Recorded> {
        if span.first_step.is_none() {
            return Ok(Recorded::default());
        }
        let mut steps = history::read(&store.place, &store.head, span.first_step)?;
        steps.retain(|step| step.authors.iter().any(|author| author.id == span.author.id));
        if steps.last().is_some_and(|last| !last.authors.contains(&span.author)) {
            store.add_step(&Step { authors: vec![span.author.clone()], ..Step::default() })?;
        }
        Ok(summarise(&steps, &store.manifest))
    }

    /// Once no process of the session is left.
    pub(crate) fn finish(&self) -> Result<()> {
        let current = &mut *locked(&self.current);
        let spans = current.open.iter().flat_map(|open| &open.store.head.spans);
        for span in spans.filter(|span| span.owner == self.session.id) {
            current.unclosed.entry(span.author.id).or_insert(i64::MAX);
        }
        if current.unclosed.is_empty() {
            return Ok(());
        }
        self.look(current, &CancellationToken::new(), |_| Ok(()), |_| Ok(()))
    }
}

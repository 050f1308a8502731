//! One look at the project, by whichever process has the lock. What has changed goes to those that are at work.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use cofferdam_base::error::Result;
use cofferdam_base::files::look_at;
use cofferdam_os::portable::symlink_details;
use cofferdam_os::stamp::{CLOCK_LAG, born};
use tokio_util::sync::CancellationToken;

use super::attribution::{LATER, attribute};
use super::model::{Author, Difference, Source, Span, Step, nanos};
use super::reading::Reader;
use super::scan::{Request, scan};
use super::scope::Scope;
use super::store::Store;
use super::tracker::{Extent, Tracker};
use super::{edits, repository, restore};
use crate::project::protect::recover;
use crate::state::folder::{self, Folder};

/// How long a killed command is taken to have run, where nothing says.
const UNKNOWN_RUN: Duration = Duration::from_secs(3);

pub(super) struct Looker<'a> {
    pub(super) scope: &'a Scope,
    pub(super) tracker: &'a mut Tracker,
    /// The id of the session that looks, if it is one.
    pub(super) session: &'a str,
    pub(super) stop: &'a CancellationToken,
}

/// Finishes what needs no scan: tools' edits, and an undo that was killed.
pub(super) fn settle(store: &mut Store, scope: &Scope) -> Result<()> {
    restore::settle_killed(store, scope)?;
    edits::settle(store, scope)
}

impl Looker<'_> {
    /// `ended` are spans of our own that could not be closed in their time, each with when that was.
    pub(super) fn look(&mut self, store: &mut Store, mut ended: BTreeMap<u64, i64>) -> Result<()> {
        store.load_manifest()?;
        settle(store, self.scope)?;
        ended.extend(self.killed(store)?);
        let differences = self.scan(store, None)?;
        self.record(store, differences, &ended)?;
        for span in store.head.spans.extract_if(.., |span| ended.contains_key(&span.author.id)).collect::<Vec<_>>() {
            if span.first_step.is_some() {
                store
                    .add_step(&Step { authors: vec![Author { is_shared: true, ..span.author }], ..Step::default() })?;
            }
        }
        Ok(())
    }

    /// `only` are paths whose changes are nobody's.
    pub(super) fn scan(&mut self, store: &mut Store, only: Option<Vec<PathBuf>>) -> Result<Vec<Difference>> {
        let is_nobodys = only.is_some();
        let mut extent = match only {
            Some(paths) => Extent::Paths(paths.into_iter().collect()),
            None => self.tracker.take_changes(),
        };
        if std::mem::take(&mut store.needs_scan) {
            extent = Extent::Everything;
        }
        let skipped_by_others = std::mem::take(&mut store.skipped_by_others);
        if let Extent::Paths(paths) = &mut extent {
            paths.extend(skipped_by_others);
            if paths.is_empty() {
                return Ok(Vec::new());
            }
        }

        let running: Vec<_> = store.head.spans.iter().filter(|span| span.is_in_a_sandbox()).collect();
        let is_suspect = running.iter().any(|span| span.author.is_confined);
        // Commands are suspected before jobs are.
        let first = running.iter().min_by_key(|span| (span.author.source != Source::Command, span.author.began));
        let since = if is_nobodys { None } else { first.map(|span| span.author.began) };
        let others: Vec<_> =
            running.into_iter().filter(|span| span.owner != self.session && !span.forbidden.is_empty()).collect();
        let narrowed = if others.is_empty() { None } else { Some(self.scope.beside(others.into_iter())?) };

        let mut reader = Reader::new(store, narrowed.as_ref().unwrap_or(self.scope));
        reader.is_suspect = is_suspect;
        if since.is_none() {
            // The rest is for what commands do, and at first also for what the user goes on to write.
            let eighths = if reader.store.manifest.count == 0 { 4 } else { 7 };
            reader.limit = reader.limit / 8 * eighths;
            reader.is_hasty = extent == Extent::Everything;
        }
        scan(&mut reader, self.tracker, Request { extent, since, stop: self.stop })
    }

    /// The spans of sessions that have died, each with when that was.
    fn killed(&self, store: &Store) -> Result<BTreeMap<u64, i64>> {
        let Scope { host, state, .. } = self.scope;
        let mut ended = BTreeMap::new();
        for span in store.head.spans.iter().filter(|span| span.is_in_a_sandbox() && span.owner != self.session) {
            let note = store.place.end_file(&span.owner);
            if look_at(&note)?.is_none() {
                if Folder::is_live(&folder::sessions(state)?.join(&span.owner)) {
                    continue;
                }
                // What that holds back must not be recorded. It also notes when the session ended.
                recover::finish_checks_of_the_dead(None, host, state)?;
            }
            let time = look_at(&note)?.and_then(|found| found.modified().ok());
            let guess = span.author.began + UNKNOWN_RUN.as_nanos() as i64;
            ended.insert(span.author.id, time.map_or(guess, |time| nanos(time + CLOCK_LAG)));
        }
        Ok(ended)
    }

    fn record(&self, store: &mut Store, differences: Vec<Difference>, ended: &BTreeMap<u64, i64>) -> Result<()> {
        let now = nanos(SystemTime::now());
        // Nothing says when a file was deleted, and bringing one back loses nothing.
        let has_ended = |span: &Span, difference: &Difference| {
            let Some(&end) = ended.get(&span.author.id) else { return false };
            match store.manifest.get(&difference.path) {
                Some(seen) if seen.node.is_skipped() => false,
                Some(seen) if seen.node.is_folder() => {
                    symlink_details(&self.scope.real(&difference.path)).is_ok_and(|found| nanos(born(&found)) > end)
                }
                Some(seen) if seen.stamp.is_distrusted() => now > end,
                Some(seen) => seen.stamp.changed > end,
                None => false,
            }
        };
        let groups = attribute(differences, &store.head.spans, has_ended);
        let has_company = store.head.spans.iter().filter(|span| span.is_in_a_sandbox()).count() > 1;
        for (ids, differences) in groups {
            let mut authors = Vec::new();
            for span in store.head.spans.iter_mut().filter(|span| ids.contains(&span.author.id)) {
                span.author.is_shared |= has_company;
                authors.push(span.author.clone());
            }
            let killed = store.head.spans.iter().find(|span| ids == [LATER] && ended.contains_key(&span.author.id));
            if let Some(killed) = killed.map(|span| span.author.clone()) {
                authors.push(Author {
                    id: store.next_id(),
                    began: now,
                    command: format!("(after the end of: {})", killed.command),
                    source: Source::Background,
                    is_shared: true,
                    undoes: Vec::new(),
                    ..killed
                });
            }
            let (gits, files) = differences.into_iter().partition(repository::concerns_git);
            let repositories = repository::judge(store, gits)?;
            store.add_step(&Step { authors, files, repositories })?;
        }
        Ok(())
    }
}

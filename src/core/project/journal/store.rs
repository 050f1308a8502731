//! One process's view of a journal, and changing it under its lock.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::files::list;
use cofferdam_os::folder::OpenFolder;

use super::history;
use super::log::{Log, Record};
use super::manifest::Manifest;
use super::model::{ContentId, Head, HistoryRange, Span, Step, nanos};
use super::objects::{self, Objects};
use super::packs::{self, Packs};
use super::place::{Held, Patience, Place};
use super::spans::Spans;

/// A larger file is not copied.
pub(super) const MAX_FILE: u64 = 64 << 20;

pub(super) struct Store {
    pub(super) place: Place,
    /// In bytes.
    pub(super) limit: u64,
    log: Option<Log>,
    /// Changes to these three count from the next [`commit`](Self::commit).
    pub(super) head: Head,
    pub(super) spans: Spans,
    pub(super) manifest: Manifest,
    /// A caller that only adds an entry, or reads them, does without.
    has_manifest: bool,
    /// Whether a damaged journal is set aside for a new one. Otherwise it stays, and is an error.
    replaces_damaged: bool,
    pub(super) packs: Packs,
    /// Opened when first needed, and closed with the lock, since it maps files that a command may be able to shorten.
    objects: OnceCell<Objects>,
    /// Git's index as it has just been read, since judging it would otherwise mean hashing it again.
    pub(super) last_index: Option<(ContentId, Vec<u8>)>,
    /// What another process skips, which we may not have to.
    pub(super) skipped_by_others: BTreeSet<PathBuf>,
    /// Whether the manifest has been started anew, or lacks what we have seen, since this was last taken.
    pub(super) needs_scan: bool,
    /// The files that could be neither copied nor held, since the user was last told.
    pub(super) unheld: Vec<PathBuf>,
}

impl Store {
    pub(super) fn new(place: Place, limit: u64) -> Self {
        let (log, head, manifest, packs, objects, skipped_by_others) = Default::default();
        Self {
            place,
            limit,
            log,
            head,
            spans: Spans::default(),
            unheld: Vec::new(),
            manifest,
            has_manifest: false,
            replaces_damaged: false,
            packs,
            objects,
            last_index: None,
            skipped_by_others,
            needs_scan: true,
        }
    }

    /// For a session or the clean-up, which must not be held up by damage for good.
    pub(super) fn for_writing(place: Place, limit: u64) -> Self {
        Self { has_manifest: true, replaces_damaged: true, ..Self::new(place, limit) }
    }

    /// Does `work` on the journal as it now stands, and commits. After a failure, only earlier commits count.
    pub(super) fn locked<T>(&mut self, patience: &Patience, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let held = self.lock_and_catch_up(patience)?;
        let result = work(self).and_then(|done| self.commit().map(|()| done));
        (self.objects, self.last_index) = Default::default();
        if let Err(error) = &result
            && self.recover_from(error, held)?
        {
            return Err(error.clone().with_remedy("the next command starts a new one"));
        }
        result
    }

    fn lock_and_catch_up(&mut self, patience: &Patience) -> Result<Held> {
        let held = self.place.lock(patience)?;
        let Err(error) = self.catch_up() else { return Ok(held) };
        if !self.recover_from(&error, held)? {
            return Err(error);
        }
        let held = self.place.lock(patience)?;
        self.catch_up().inspect_err(|_| self.reset())?;
        Ok(held)
    }

    /// Drops what was not committed. Returns whether it has also set the journal aside.
    fn recover_from(&mut self, error: &Error, held: Held) -> Result<bool> {
        self.reset();
        if !self.replaces_damaged || error.kind() != ErrorKind::Damaged {
            return Ok(false);
        }
        self.place.set_aside(held, error)?;
        Ok(true)
    }

    fn reset(&mut self) {
        let place = self.place.clone();
        *self = if self.replaces_damaged { Self::for_writing(place, self.limit) } else { Self::new(place, self.limit) };
    }

    /// Call this before changing anything.
    pub(super) fn load_manifest(&mut self) -> Result<()> {
        if !self.has_manifest {
            self.commit()?;
            (self.has_manifest, self.log) = (true, None);
            self.catch_up()?;
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        let is_open = self.log.as_ref().is_some_and(Log::is_current);
        let log = match &mut self.log {
            Some(log) if is_open => log,
            slot => {
                let log = match Log::open(&self.place)? {
                    Some(log) => log,
                    None => create(&self.place, self.limit)?,
                };
                self.spans = Spans::default();
                // Only with the manifest can it be written anew.
                self.has_manifest |= log.is_released;
                if self.has_manifest {
                    self.manifest = log.manifest(&self.place)?;
                    self.skipped_by_others = self.manifest.skipped.clone();
                }
                // It may be another journal altogether.
                (self.packs, self.needs_scan) = (Packs::default(), true);
                slot.insert(log)
            }
        };
        let (manifest, skipped) = (&mut self.manifest, &mut self.skipped_by_others);
        log.catch_up(&self.place, &mut self.spans, |update| {
            if self.has_manifest {
                skipped.extend(manifest.replay(update));
            }
        })?;
        self.head = log.head.clone();
        if !is_open && self.replaces_damaged {
            self.check_lengths()?;
        }
        Ok(())
    }

    /// Finds a file that was cut before a command's changes have to go into it.
    fn check_lengths(&self) -> Result<()> {
        let Self { place, head, .. } = self;
        let (pack, pack_length) = head.pack;
        history::check_length(place, &history::path(place, head), head.history_length)?;
        history::check_length(place, &packs::index_path(place, head), head.index_length)?;
        history::check_length(place, &packs::folder(place).join(pack.to_string()), pack_length)
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.packs.flush(&self.place, &mut self.head)?;
        let Some(log) = &mut self.log else { return Ok(()) };
        let spans = self.spans.take_updates();
        match self.manifest.take_updates() {
            Some(updates) if updates.is_empty() && spans.is_empty() && self.head == log.head => Ok(()),
            Some(updates) if !self.has_manifest || !log.is_due_for_rewriting() => {
                log.append(Record { head: self.head.clone(), spans, updates })
            }
            Some(_) | None => Log::write(&self.place, &self.head, &self.spans, &self.manifest).map(|new| *log = new),
        }
    }

    pub(super) fn is_log_long(&self) -> bool {
        self.log.as_ref().is_some_and(Log::is_due_for_rewriting)
    }

    /// Commits, and waits until that would outlast a power cut.
    pub(super) fn commit_to_disk(&mut self) -> Result<()> {
        self.commit()?;
        let files = list(&packs::folder(&self.place))?.into_iter().chain(list(&self.place.folder)?);
        for path in files.map(|(path, _)| path).chain([self.place.folder.clone()]) {
            cofferdam_os::portable::flush(&path).on("write", &path)?;
        }
        Ok(())
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.head.last_id += 1;
        self.head.last_id
    }

    pub(super) fn add_step(&mut self, step: &Step) -> Result<()> {
        let generation = self.head.generation;
        let start = self.head.history_length;
        history::append(&self.place, &mut self.head, step)?;
        for author in &step.authors {
            if let Some(span) = self.spans.get_mut(author.id) {
                let steps = span.steps.get_or_insert(HistoryRange { generation, bytes: start..start });
                steps.bytes.end = self.head.history_length;
            }
        }
        Ok(())
    }

    /// Those that `span` has had so far.
    pub(super) fn steps_of(&self, span: &Span) -> Result<Vec<Step>> {
        let Some(range) = &span.steps else { return Ok(Vec::new()) };
        let mut steps = history::read(&self.place, &self.head, Some(range))?;
        steps.retain(|step| step.is_by(span.author.id));
        Ok(steps)
    }

    pub(super) fn steps(&self) -> Result<Vec<Step>> {
        history::read(&self.place, &self.head, None)
    }

    pub(super) fn objects(&self) -> &Objects {
        self.objects.get_or_init(|| Objects::open(&objects::folder(&self.place)))
    }

    /// For a caller who has added or removed some.
    pub(super) fn reopen_objects(&mut self) {
        self.objects.take();
    }

    pub(super) fn has_packed(&mut self, id: &ContentId) -> Result<bool> {
        self.packs.catch_up(&self.place, &self.head).map(|()| self.packs.has(id))
    }

    /// Whether a trim has given this content up, and git's objects do not have it either.
    pub(super) fn has_given_up(&mut self, id: &ContentId) -> Result<bool> {
        self.packs.catch_up(&self.place, &self.head)?;
        Ok(self.packs.rows.get(id).is_some_and(|row| row.is_given_up()) && !self.objects().has(id))
    }

    pub(super) fn pack(&mut self, id: ContentId, content: &[u8]) -> Result<()> {
        if self.has_packed(&id)? { Ok(()) } else { self.packs.add(&self.place, &mut self.head, id, content) }
    }

    /// Stores `content`, and returns its id.
    pub(super) fn put(&mut self, content: &[u8]) -> Result<ContentId> {
        let id = packs::id_of(content)?;
        self.pack(id, content).map(|()| id)
    }

    /// Never anything but the content with this id.
    pub(super) fn content(&mut self, id: &ContentId) -> Result<Vec<u8>> {
        if let Some((_, content)) = self.last_index.take_if(|(last, _)| last == id) {
            return Ok(content);
        }
        self.packs.flush(&self.place, &mut self.head)?;
        self.packs.catch_up(&self.place, &self.head)?;
        let is_it = |content: &Vec<u8>| packs::id_of(content).is_ok_and(|found| found == *id);
        let packed = self.packs.read(&self.place, id)?.filter(is_it);
        packed.or_else(|| self.objects().read(id, MAX_FILE).filter(is_it)).ok_or_else(|| {
            self.place.damaged_content(format_args!("the content {} is missing or has changed", objects::hex(id)))
        })
    }

    pub(super) fn open_top(&self) -> Result<OpenFolder> {
        OpenFolder::at(&self.place.top).on("open", &self.place.top)
    }
}

fn create(place: &Place, limit: u64) -> Result<Log> {
    if list(&place.folder)?
        .iter()
        .any(|(path, _)| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"history-")))
    {
        return Err(place.damaged("its log is missing"));
    }
    place.write_top()?;
    Log::write(
        place,
        &Head { limit, trimmed: (nanos(SystemTime::now()), 0), ..Head::default() },
        &Spans::default(),
        &Manifest::default(),
    )?;
    Log::open(place)?.ok_or_else(|| place.damaged("its log is missing"))
}

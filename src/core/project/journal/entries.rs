//! The history as entries, and choosing among them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use serde::Serialize;

use super::model::{Author, Head, Source, Step};
use super::net::{MovedRef, Net};
use crate::change::Change;

/// A command, an edit by an agent's tool, or an undo, that changed something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JournalEntry {
    /// Its number in the project's journal.
    pub id: u64,
    /// When it began, in RFC 3339 form.
    pub time: String,
    /// The session's name, or its id if it has none.
    pub session: String,
    /// The shell line, or a tool and its path. Secrets are redacted.
    pub command: String,
    /// What runs on the host comes first.
    pub changes: Vec<Change>,
    /// Git's refs that moved.
    pub refs: Vec<MovedRef>,
    /// Whether some of its changes may be another command's, a job's or yours.
    pub shared: bool,
    /// Whether all of them may be yours, as when only a job ran. It is undone only by its id.
    pub background: bool,
    /// Whether an undo has put back all of it that can be.
    pub undone: bool,
}

/// Which of a `Journal`'s changes to show or undo.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) which: Which,
    pub(super) paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Which {
    #[default]
    Last,
    One(u64),
    Since(u64),
}

impl Selection {
    /// The last entry that changed a file. To undo, that is the last which is neither undone nor itself an undo.
    pub fn last() -> Self {
        Self::default()
    }

    /// That one entry.
    pub fn entry(id: u64) -> Self {
        Self { which: Which::One(id), paths: Vec::new() }
    }

    /// That entry and all later ones.
    pub fn since(id: u64) -> Self {
        Self { which: Which::Since(id), paths: Vec::new() }
    }

    /// Only this file or folder, and any others that are named. A relative path starts at the workspace.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// The command that undoes it, given the `entries` that it has come to.
    #[doc(hidden)]
    pub fn line(&self, entries: &[u64], force: bool) -> String {
        let mut words = vec!["cofferdam".to_owned(), "undo".to_owned()];
        match self.which {
            Which::Since(id) => words.extend(["--since".to_owned(), id.to_string()]),
            Which::One(_) | Which::Last => words.extend(entries.first().map(u64::to_string)),
        }
        words.extend(force.then(|| "--force".to_owned()));
        words.extend((!self.paths.is_empty()).then(|| "--".to_owned()));
        words.extend(self.paths.iter().take(20).map(|path| path.to_string_lossy().into_owned()));
        shell_words::join(words)
    }
}

pub(super) struct Entry<'a> {
    pub(super) author: &'a Author,
    /// Their places in the history.
    pub(super) steps: Vec<usize>,
    pub(super) is_undone: bool,
}

/// In the order of their last changes.
pub(super) fn entries(steps: &[Step]) -> Vec<Entry<'_>> {
    let mut all = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        for author in &step.authors {
            let entry = all.entry(author.id).or_insert(Entry { author, steps: Vec::new(), is_undone: false });
            entry.author = author;
            if entry.steps.is_empty() || !step.files.is_empty() || !step.repositories.is_empty() {
                entry.steps.push(index);
            }
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|entry| (entry.steps.last().copied(), entry.author.id));
    let mut undone = HashSet::new();
    for entry in all.iter_mut().rev() {
        entry.is_undone = undone.contains(&entry.author.id);
        undone.extend(entry.author.undoes.iter().copied().filter(|_| !entry.is_undone));
    }
    all
}

impl Entry<'_> {
    pub(super) fn net(&self, steps: &[Step], is_wanted: impl Fn(&Path) -> bool) -> Net {
        Net::of(self.steps.iter().map(|&index| &steps[index]), is_wanted)
    }

    /// None if it came to nothing.
    pub(super) fn describe(&self, steps: &[Step]) -> Option<JournalEntry> {
        let (net, author) = (self.net(steps, |_| true), self.author);
        let began = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(author.began.max(0) as u64);
        (net.has_changes() || !net.refs.is_empty()).then(|| JournalEntry {
            id: author.id,
            time: humantime::format_rfc3339_seconds(began).to_string(),
            session: author.session.clone(),
            command: author.command.clone(),
            changes: net.changes(),
            refs: net.refs,
            shared: author.is_shared,
            background: author.source == Source::Background,
            undone: self.is_undone,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Diff,
    Undo,
}

pub(super) struct Chosen<'a> {
    pub(super) authors: Vec<&'a Author>,
    /// Oldest first.
    pub(super) steps: Vec<&'a Step>,
    pub(super) notices: Vec<Notice>,
}

pub(super) fn choose<'a>(
    (steps, head): (&'a [Step], &Head),
    which: Which,
    is_wanted: &dyn Fn(&Path) -> bool,
    purpose: Purpose,
) -> Result<Chosen<'a>> {
    let all = entries(steps);
    let has_changes = |entry: &&Entry<'_>| entry.net(steps, is_wanted).has_changes();
    let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
    match which {
        Which::One(id) | Which::Since(id) if id == 0 || id > head.last_id => {
            return Err(Error::invalid(
                format_args!("the project's journal has no entry {id}"),
                "`cofferdam changes` lists them",
            ));
        }
        Which::One(id) if id > head.forgotten || all.iter().any(|entry| entry.author.id == id) => {
            chosen.extend(all.iter().filter(|entry| entry.author.id == id));
        }
        Which::Since(id) if id > head.forgotten => {
            let later = all.iter().filter(|entry| entry.author.id >= id);
            (passed_over, chosen) =
                later.partition(|entry| entry.author.source == Source::Background && entry.author.id != id);
        }
        Which::One(id) | Which::Since(id) => {
            let message = format_args!("entry {id} is too old: the journal has been trimmed up to {}", head.forgotten);
            return Err(Error::invalid(message, "name a later one; `track_limit` keeps more"));
        }
        Which::Last => {
            let is_spent = |entry: &&Entry<'_>| {
                purpose == Purpose::Undo && (entry.is_undone || entry.author.source == Source::Undo)
            };
            for entry in all.iter().rev().filter(|entry| !is_spent(entry)).filter(has_changes) {
                if entry.author.source != Source::Background {
                    chosen.push(entry);
                    break;
                }
                passed_over.push(entry);
            }
        }
    }
    let mut notices = Vec::new();
    for Author { id, command, .. } in
        passed_over.into_iter().filter(|it| !it.is_undone).filter(has_changes).map(|it| it.author)
    {
        notices.push(Notice::info(format_args!(
            "passed over {id}, `{command}`: those changes may be your own, so only their id selects them"
        )));
    }
    let mut places: Vec<_> = chosen.iter().flat_map(|entry| &entry.steps).collect();
    places.sort();
    places.dedup();
    let steps = places.into_iter().map(|&index| &steps[index]).collect();
    Ok(Chosen { authors: chosen.into_iter().map(|entry| entry.author).collect(), steps, notices })
}

//! Choosing among a journal's entries.

use std::path::{Path, PathBuf};

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;

use super::entries::{Entry, entries};
use super::model::{Author, Head, Source, Step};

/// In place of a session's name: the latest of any.
pub const LAST_SESSION: &str = "last";
const MAX_PATHS_IN_LINE: usize = 20;
const MAX_PASSED_OVER: usize = 3;

/// Which of a `Journal`'s changes to show or undo.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) which: Which,
    pub(super) paths: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Which {
    /// Of the session with this id, or of any.
    Last(Option<String>),
    One(u64),
    Since(u64),
    Session(String),
}

impl Default for Which {
    fn default() -> Self {
        Self::Last(None)
    }
}

impl Selection {
    /// The last command that did anything. To undo, that is the last which is neither undone nor itself an undo.
    pub fn last() -> Self {
        Self::default()
    }

    /// As [`last`](Self::last), among the commands of the session with this id.
    pub fn last_of(session_id: &str) -> Self {
        Self::of(Which::Last(Some(session_id.to_owned())))
    }

    /// That one entry.
    pub fn entry(id: u64) -> Self {
        Self::of(Which::One(id))
    }

    /// That entry and all later ones.
    pub fn since(id: u64) -> Self {
        Self::of(Which::Since(id))
    }

    /// All that the latest session of this name or id did. The name `last` means the latest session of any name.
    pub fn session(name: &str) -> Self {
        Self::of(Which::Session(name.to_owned()))
    }

    fn of(which: Which) -> Self {
        Self { which, paths: Vec::new() }
    }

    /// Only this file or folder, and any others that are named. A relative path starts at the workspace.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// The command that undoes it, given the `entries` that it has come to.
    pub(crate) fn line(&self, entries: &[u64], force: bool) -> String {
        let mut words = vec!["cofferdam".to_owned(), "undo".to_owned()];
        match &self.which {
            Which::Since(id) => words.extend(["--since".to_owned(), id.to_string()]),
            Which::Session(name) => words.extend(["--session".to_owned(), name.clone()]),
            Which::One(_) | Which::Last(_) => words.extend(entries.first().map(u64::to_string)),
        }
        words.extend(force.then(|| "--force".to_owned()));
        words.extend((!self.paths.is_empty()).then(|| "--".to_owned()));
        words.extend(self.paths.iter().take(MAX_PATHS_IN_LINE).map(|path| path.to_string_lossy().into_owned()));
        shell_words::join(words)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Diff,
    Undo,
}

pub(super) struct Query<'a> {
    pub(super) which: &'a Which,
    pub(super) is_wanted: &'a dyn Fn(&Path) -> bool,
    pub(super) purpose: Purpose,
}

pub(super) struct Chosen<'a> {
    pub(super) authors: Vec<&'a Author>,
    /// Oldest first.
    pub(super) steps: Vec<&'a Step>,
    pub(super) notices: Vec<Notice>,
}

impl Chosen<'_> {
    pub(super) fn ids(&self) -> Vec<u64> {
        self.authors.iter().map(|author| author.id).collect()
    }
}

/// The id of the latest session that has `name`.
pub(super) fn find_session<'a>(all: &[Entry<'a>], name: &str) -> Result<&'a str> {
    let authors = all.iter().map(|entry| entry.author).filter(|author| author.source != Source::Undo);
    let named = authors.filter(|author| name == LAST_SESSION || author.session == name || author.session_id == name);
    match named.max_by_key(|author| author.id) {
        Some(author) => Ok(&author.session_id),
        None if name == LAST_SESSION => Ok(""),
        None => Err(Error::invalid(
            format_args!("the project's journal has nothing of a session named {name:?}"),
            "`cofferdam changes` shows each entry's session, and `--session last` means the latest",
        )),
    }
}

pub(super) fn choose<'a>(steps: &'a [Step], head: &Head, query: &Query<'_>) -> Result<Chosen<'a>> {
    let all = entries(steps);
    let has_done_anything = |entry: &&Entry<'_>| entry.has_done_anything(steps, query.is_wanted);
    let is_background = |entry: &&Entry<'_>| entry.author.source == Source::Background;
    let is_spent =
        |entry: &&Entry<'_>| query.purpose == Purpose::Undo && (entry.is_undone || entry.author.source == Source::Undo);
    let mut chosen = Vec::new();
    let mut passed_over = Vec::new();
    match *query.which {
        Which::One(id) | Which::Since(id) if id == 0 || id > head.last_id => {
            let message = format_args!("the project's journal has no entry {id}");
            return Err(Error::invalid(message, "`cofferdam changes` lists them"));
        }
        Which::One(id) if id > head.forgotten || all.iter().any(|entry| entry.author.id == id) => {
            chosen.extend(all.iter().filter(|entry| entry.author.id == id).filter(has_done_anything));
        }
        Which::Since(id) if id > head.forgotten => {
            let later = all.iter().filter(|entry| entry.author.id >= id).filter(has_done_anything);
            (passed_over, chosen) = later.partition(|entry| is_background(entry) && entry.author.id != id);
        }
        Which::One(id) | Which::Since(id) => {
            let message = format_args!("entry {id} is too old: the journal has been trimmed up to {}", head.forgotten);
            return Err(Error::invalid(message, "name a later one; `track_limit` keeps more"));
        }
        Which::Session(ref name) => {
            let session = find_session(&all, name)?;
            let its_own = all.iter().filter(|entry| entry.author.session_id == session && !is_spent(entry));
            (passed_over, chosen) = its_own.filter(has_done_anything).partition(is_background);
        }
        Which::Last(ref session) => {
            let is_its_own = |entry: &&Entry<'_>| session.as_ref().is_none_or(|id| entry.author.session_id == *id);
            for entry in all.iter().rev().filter(is_its_own).filter(|entry| !is_spent(entry)).filter(has_done_anything)
            {
                if !is_background(&entry) {
                    chosen.push(entry);
                    break;
                }
                passed_over.push(entry);
            }
        }
    }
    let mut notices = Vec::new();
    for entry in passed_over.into_iter().filter(|entry| !entry.is_undone).take(MAX_PASSED_OVER) {
        let Author { id, command, .. } = entry.author;
        notices.push(Notice::info(format_args!(
            "passed over {id}, `{command}`: those changes are a server's or your own, so only their id selects them"
        )));
    }
    let mut places: Vec<_> = chosen.iter().flat_map(|entry| &entry.steps).collect();
    places.sort();
    places.dedup();
    let steps = places.into_iter().map(|&index| &steps[index]).collect();
    Ok(Chosen { authors: chosen.into_iter().map(|entry| entry.author).collect(), steps, notices })
}

//! What the user is shown before a command runs outside the sandbox.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::files::{digest, list, unless_absent};
use cofferdam_policy::boundary::is_env_file;
use cofferdam_policy::settings::{GlobalSandboxOptions, HostCommand, Settings, Sourced};

use super::Journal;
use crate::project::{FileDiff, Selection};
use crate::state;

const FOLDER: &str = "asked";
const MAX_AGE: Duration = Duration::from_secs(14 * 24 * 60 * 60);
const MAX_FILES: usize = 6;
const MAX_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 70;

/// The entry of `host_commands` that a command of these words falls under.
pub fn entry_for<'a>(words: &[OsString], settings: &'a Settings) -> Option<&'a Sourced<HostCommand>> {
    settings.values.host_commands.iter().find(|entry| entry.value.is_start_of(words))
}

/// What commands have changed in the files that a host command may run.
pub struct Review {
    /// The command, its folder, and as much of the changes as a person will read.
    question: String,
    /// Of all the changes, whole.
    digest: String,
    /// Holds the digest between the question and the yes, which come in two calls.
    record: PathBuf,
}

/// A file that commands have changed, and the first entry that did.
struct Changed {
    path: PathBuf,
    first_entry: u64,
}

impl Review {
    /// For the command `words`, which starts in `folder`. This blocks.
    pub fn of(words: &[OsString], folder: &Path, settings: &Settings, options: &GlobalSandboxOptions) -> Result<Self> {
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let line = shell_words::join(&words);
        let folder = folder.strip_prefix(&settings.top).unwrap_or(folder);
        let place = if folder.as_os_str().is_empty() { String::new() } else { format!(" in {}", printable(folder)) };
        let mut question = format!("`{line}` would run{place} outside the sandbox, with all of your access.");
        if settings.values.track.as_ref().is_some_and(|given| !given.value) {
            question += "\nChanges are not recorded here, so check the files that it runs yourself.";
        }
        let journal = Journal::of(options);
        let mut changed = changed_files(&words, &journal)?;
        // A command could otherwise bury the file that matters under others.
        changed.sort_by_key(|file| {
            (!is_named(&file.path, &words), file.path.parent() != Some(folder), file.path.as_os_str().len())
        });
        let mut diffs = Vec::new();
        for file in &changed {
            for diff in journal.diff(&Selection::since(file.first_entry).path(settings.top.join(&file.path)))? {
                diffs.push((diff?, file.first_entry));
            }
        }
        for (diff, first_entry) in diffs.iter().take(MAX_FILES) {
            question += &describe(diff, *first_entry);
        }
        if diffs.len() > MAX_FILES {
            let more = diffs.len() - MAX_FILES;
            let _ = write!(question, "\nCommands have changed {more} more such files: see `cofferdam changes`.");
        }
        let name = digest([settings.top.as_os_str().as_encoded_bytes(), line.as_bytes()]);
        let record = settings.host.open_state()?.folder(FOLDER)?.join(&name[..32]);
        let parts = diffs
            .iter()
            .flat_map(|(diff, _)| [diff.file.path.as_os_str().as_encoded_bytes(), diff.readable.as_bytes()]);
        Ok(Self { question, digest: digest(parts), record })
    }

    /// Returns the question, and notes what it is about.
    pub fn ask(self) -> Result<String> {
        remove_old(self.record.parent().unwrap_or(&self.record))?;
        state::write_atomically(&self.record, self.digest.as_bytes(), 0o600)?;
        Ok(self.question)
    }

    /// An error if the user was asked about other changes than there are now.
    pub fn confirm(self) -> Result<()> {
        let asked = unless_absent(std::fs::read_to_string(&self.record)).on("read", &self.record)?;
        // A yes by `--approved` alone follows no question.
        let Some(asked) = asked else { return Ok(()) };
        unless_absent(std::fs::remove_file(&self.record)).on("remove", &self.record)?;
        if asked != self.digest {
            let message = "it was not run: commands have changed files that it may run since you were asked";
            return Err(Error::invalid(message, "run it again, to see those changes"));
        }
        Ok(())
    }
}

/// A question that got a no leaves its record.
fn remove_old(folder: &Path) -> Result<()> {
    for (file, _) in list(folder)? {
        let written = file.metadata().and_then(|found| found.modified());
        if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_AGE)) {
            unless_absent(std::fs::remove_file(&file)).on("remove", &file)?;
        }
    }
    Ok(())
}

fn changed_files(words: &[String], journal: &Journal) -> Result<Vec<Changed>> {
    let is_argument = |name: &OsStr| words.iter().any(|word| word.ends_with(&*name.to_string_lossy()));
    let mut changed = Vec::new();
    let mut seen = HashSet::new();
    for entry in journal.entries()? {
        for change in entry.changes {
            let is_read = change.path.file_name().is_some_and(|name| is_env_file(name) || is_argument(name));
            if (change.runs_on_host || is_read) && seen.insert(change.path.clone()) {
                changed.push(Changed { path: change.path, first_entry: entry.id });
            }
        }
    }
    Ok(changed)
}

/// Whether the file's name has a word of the command, as `compose.yml` has of `docker compose`.
fn is_named(file: &Path, words: &[String]) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let parts = words.iter().filter_map(|word| word.rsplit(['/', '=']).next());
    parts.filter(|part| part.len() > 2).any(|part| name.contains(&part.to_lowercase()))
}

fn printable(path: &Path) -> String {
    path.display().to_string().escape_debug().to_string()
}

fn describe(diff: &FileDiff, first_entry: u64) -> String {
    let mut text = format!("\nCommands have {} {}:", diff.file.change, printable(&diff.file.path));
    let hunks = diff.readable.lines().skip_while(|line| !line.starts_with("@@"));
    let lines: Vec<_> = hunks.filter(|line| line.starts_with(['+', '-'])).collect();
    let mut is_cut = lines.is_empty() || lines.len() > MAX_LINES;
    for line in lines.iter().take(MAX_LINES) {
        let shown = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        is_cut |= shown.len() < line.len();
        let _ = write!(text, "\n{shown}");
    }
    if is_cut {
        let _ = write!(text, "\n… this is not all: see `cofferdam diff --since {first_entry}`");
    }
    text
}

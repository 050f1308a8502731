//! What the user is shown before a command runs outside the sandbox.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use cofferdam_base::error::Result;
use cofferdam_policy::boundary::is_env_file;
use cofferdam_policy::settings::{GlobalSandboxOptions, HostCommand, Settings, Sourced};

use super::Journal;
use crate::project::Selection;

const MAX_FILES: usize = 6;
const MAX_LINES: usize = 12;
const MAX_LINE_BYTES: usize = 70;

/// The entry of `host_commands` that a command of these words falls under.
pub fn entry_for<'a>(words: &[OsString], settings: &'a Settings) -> Option<&'a Sourced<HostCommand>> {
    settings.values.host_commands.iter().find(|entry| entry.value.is_start_of(words))
}

/// A file that commands have changed, and the first entry that did.
struct Changed {
    path: PathBuf,
    first_entry: u64,
    /// Whether its name has a word of the command, as `compose.yml` has of `docker compose`.
    is_named: bool,
}

/// The command, and what commands have changed in the files that it may run. This blocks.
pub fn question(words: &[OsString], options: &GlobalSandboxOptions) -> Result<String> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let mut text = format!("`{}` would run outside the sandbox, with all of your access.", shell_words::join(&words));
    let journal = Journal::of(options);
    let is_named = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let parts = words.iter().filter_map(|word| word.rsplit(['/', '=']).next());
        parts.filter(|part| part.len() > 2).any(|part| name.contains(&part.to_lowercase()))
    };
    let is_argument = |path: &Path| {
        words.iter().any(|word| path.file_name().is_some_and(|name| word.ends_with(&*name.to_string_lossy())))
    };
    let mut changed: Vec<Changed> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for entry in journal.entries()? {
        for change in entry.changes {
            let is_env = change.path.file_name().is_some_and(is_env_file);
            if (change.runs_on_host || is_env || is_argument(&change.path)) && seen.insert(change.path.clone()) {
                changed.push(Changed { is_named: is_named(&change.path), path: change.path, first_entry: entry.id });
            }
        }
    }
    // A command could otherwise bury the file that matters under others.
    changed.sort_by_key(|file| (!file.is_named, file.path.components().count()));
    for file in changed.iter().take(MAX_FILES) {
        text += &describe(file, &journal, options)?;
    }
    if changed.len() > MAX_FILES {
        let _ = write!(
            text,
            "\nCommands have changed {} more such files: see `cofferdam changes`.",
            changed.len() - MAX_FILES
        );
    }
    Ok(text)
}

/// Empty if the file is as it was before.
fn describe(file: &Changed, journal: &Journal, options: &GlobalSandboxOptions) -> Result<String> {
    let top = options.top(&options.real_workspace()?)?;
    let mut text = String::new();
    for diff in journal.diff(&Selection::since(file.first_entry).path(top.join(&file.path)))? {
        let diff = diff?;
        let _ = write!(
            text,
            "\nCommands have {} {}:",
            diff.file.change,
            diff.file.path.display().to_string().escape_debug()
        );
        let hunks = diff.readable.lines().skip_while(|line| !line.starts_with("@@"));
        let lines: Vec<_> = hunks.filter(|line| line.starts_with(['+', '-'])).collect();
        let mut is_cut = lines.is_empty() || lines.len() > MAX_LINES;
        for line in lines.iter().take(MAX_LINES) {
            let shown = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
            is_cut |= shown.len() < line.len();
            let _ = write!(text, "\n{shown}");
        }
        if is_cut {
            let _ = write!(text, "\n… this is not all: see `cofferdam diff --since {}`", file.first_entry);
        }
    }
    Ok(text)
}

//! `cofferdam changes`, and what `diff` and `undo` share with it.

use anyhow::Result;
use cofferdam::Journal;
use cofferdam::records::{Change, JournalEntry, MovedRef};

use crate::front::api::options::Workspace;
use crate::front::stdio::print::{self, harmless};

/// The most files or refs listed for one entry. `diff --stat` has them all.
const MAX_LISTED: usize = 20;
const MAX_COMMAND: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print a JSON array, with every file
    #[arg(long)]
    json: bool,
    /// Only what the latest session of this name did; `last` is the latest of any name
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Remove the project's journal, and with it all that could be undone
    #[arg(long, conflicts_with_all = ["json", "session"])]
    clear: bool,
}

pub(crate) fn changes(workspace: &Workspace, args: &Args) -> Result<u8> {
    let journal = Journal::of(&workspace.options()?);
    if args.clear {
        journal.clear()?;
        return Ok(0);
    }
    let entries = match &args.session {
        Some(name) => journal.entries_of(name)?,
        None => journal.entries()?,
    };
    if args.json {
        print::json(serde_json::to_value(&entries)?);
    } else if entries.is_empty() {
        print::remark("no changes are recorded for this project");
    } else {
        for entry in &entries {
            describe(entry);
        }
    }
    Ok(0)
}

fn describe(entry: &JournalEntry) {
    let JournalEntry { id, time, command, changes, refs, git_files, .. } = entry;
    let mut marks = String::new();
    if entry.background {
        marks += "  [background]";
    } else if entry.shared {
        marks += "  [shared]";
    }
    if entry.undone {
        marks += "  [undone]";
    }
    print::line(format_args!("{id}  {time}  {}  {}{marks}", harmless(&entry.session), shorten_command(command)));
    list(changes);
    list_git(refs, git_files);
}

pub(crate) fn list_git(refs: &[MovedRef], files: &[String]) {
    for file in files.iter().take(MAX_LISTED) {
        print::line(harmless(format_args!("    {:8}  {file}", "modified")));
    }
    for moved in describe_refs(refs) {
        print::line(harmless(format_args!("    {:8}  {moved}", "moved")));
    }
}

pub(crate) fn shorten_command(command: &str) -> String {
    let end = if command.len() > MAX_COMMAND { "…" } else { "" };
    harmless(format_args!("{}{end}", &command[..command.floor_char_boundary(MAX_COMMAND)]))
}

pub(crate) fn list(changes: &[Change]) {
    for Change { path, change, runs_on_host, .. } in changes.iter().take(MAX_LISTED) {
        let mark = if *runs_on_host { "  [runs on the host]" } else { "" };
        print::line(harmless(format_args!("    {change:8}  {}{mark}", path.display())));
    }
    if changes.len() > MAX_LISTED {
        print::line(format_args!("    and {} more", changes.len() - MAX_LISTED));
    }
}

pub(crate) fn summarize(changes: &[Change]) -> String {
    let mut parts: Vec<_> = changes.iter().take(3).map(|it| format!("{} {}", it.change, it.path.display())).collect();
    if changes.len() > 3 {
        parts.push("…".to_owned());
    }
    parts.join(", ")
}

pub(crate) fn describe_refs(refs: &[MovedRef]) -> Vec<String> {
    let mut lines: Vec<_> = refs.iter().take(MAX_LISTED).map(describe_ref).collect();
    if refs.len() > MAX_LISTED {
        lines.push(format!("{} more refs, which `changes --json` lists", refs.len() - MAX_LISTED));
    }
    lines
}

fn describe_ref(MovedRef { repository, name, old, new, .. }: &MovedRef) -> String {
    let place = if repository == ".git" { String::new() } else { format!(" of {}", repository.display()) };
    match (old, new) {
        (Some(old), Some(new)) => format!("{name}{place}, from {old} to {new}"),
        (Some(old), None) => format!("{name}{place}, which was {old} and is deleted"),
        (None, new) => format!("{name}{place}, which is new at {}", new.as_deref().unwrap_or_default()),
    }
}

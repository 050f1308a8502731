//! `cofferdam changes`, and what `diff` and `undo` share with it.

use anyhow::Result;
use cofferdam::Journal;
use cofferdam::records::{Change, JournalEntry, MovedRef};

use crate::front::api::options::Workspace;
use crate::front::stdio::print::{self, harmless};

/// For each entry. `diff --stat` has them all.
const MAX_LISTED: usize = 20;
const MAX_COMMAND: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print a JSON array, with every file
    #[arg(long)]
    json: bool,
    /// Remove the project's journal, and with it all that could be undone
    #[arg(long, conflicts_with = "json")]
    clear: bool,
}

pub(crate) fn changes(workspace: &Workspace, args: &Args) -> Result<u8> {
    let journal = Journal::of(&workspace.options()?);
    if args.clear {
        return Ok(journal.clear().map(|()| 0)?);
    }
    let entries = journal.entries()?;
    if args.json {
        print::json(serde_json::to_value(&entries)?);
    } else if entries.is_empty() {
        print::remark("no changes are recorded for this project; live sessions record them, and `run --track`");
    } else {
        entries.iter().for_each(describe);
    }
    Ok(0)
}

fn describe(entry: &JournalEntry) {
    let JournalEntry { id, time, command, changes, refs, .. } = entry;
    let marks = [
        (entry.background, "  [background]"),
        (entry.shared && !entry.background, "  [shared]"),
        (entry.undone, "  [undone]"),
    ];
    let marks: String = marks.into_iter().filter(|(is_so, _)| *is_so).map(|(_, mark)| mark).collect();
    print::line(format_args!("{id}  {time}  {}{marks}", cut(command)));
    list(changes);
    in_words(refs).for_each(|moved| print::line(harmless(format_args!("    {:8}  {moved}", "moved"))));
}

pub(crate) fn cut(command: &str) -> String {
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

pub(crate) fn in_short(changes: &[Change]) -> String {
    let named = changes.iter().take(3).map(|it| format!("{} {}", it.change, it.path.display()));
    named.chain((changes.len() > 3).then(|| "…".to_owned())).collect::<Vec<_>>().join(", ")
}

pub(crate) fn in_words(refs: &[MovedRef]) -> impl Iterator<Item = String> {
    let more = (refs.len() > MAX_LISTED)
        .then(|| format!("{} more refs, which `changes --json` lists", refs.len() - MAX_LISTED));
    refs.iter().take(MAX_LISTED).map(ref_in_words).chain(more)
}

fn ref_in_words(MovedRef { repository, name, old, new, .. }: &MovedRef) -> String {
    let place = if repository == ".git" { String::new() } else { format!(" of {}", repository.display()) };
    match (old, new) {
        (Some(old), Some(new)) => format!("{name}{place}, from {old} to {new}"),
        (Some(old), None) => format!("{name}{place}, which was {old} and is deleted"),
        (None, new) => format!("{name}{place}, which is new at {}", new.as_deref().unwrap_or_default()),
    }
}

//! `cofferdam undo`.

use anyhow::Result;
use cofferdam::Journal;
use cofferdam::records::Undone;

use super::changes::{self, Which};
use super::options::Workspace;
use super::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Also overwrite what has changed since; undoing this undo brings that back
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn undo(workspace: &Workspace, Args { which, force, json }: &Args) -> Result<u8> {
    let journal = Journal::of(&workspace.options()?);
    let undone = if *force { journal.undo_by_force(&which.selection())? } else { journal.undo(&which.selection())? };
    if *json {
        print::json(serde_json::to_value(&undone)?);
    } else {
        describe(&undone);
    }
    undone.notices.into_iter().for_each(print::notice);
    Ok(u8::from(!undone.left.is_empty() || undone.entries.is_empty()))
}

fn describe(Undone { id, entries, command, changes, left, refs, .. }: &Undone) {
    let which = match entries[..] {
        [] => return print::remark("there is nothing to undo; `cofferdam changes` lists what is recorded"),
        [only] => {
            format!("{only}{}", command.as_ref().map(|line| format!(" ({})", changes::cut(line))).unwrap_or_default())
        }
        [first, ..] => format!("{} entries from {first} on", entries.len()),
    };
    match id {
        Some(id) if !changes.is_empty() => {
            let how = if left.is_empty() { "undid" } else { "partly undid" };
            print::line(format_args!("{how} {which}; `cofferdam undo {id}` takes that back"));
        }
        _ if left.is_empty() => print::line(format_args!("{which}: no file needs putting back")),
        _ => {}
    }
    changes::list(changes);
    left.iter().for_each(|it| print::remark(format_args!("left {}: {}", it.path.display(), it.reason)));
    changes::in_words(refs).for_each(|moved| print::remark(format_args!("left git's {moved}")));
}

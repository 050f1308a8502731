//! `cofferdam undo`.

use anyhow::Result;
use cofferdam::Journal;
use cofferdam::records::Undone;

use super::changes;
use crate::front::api::changes::{ChangesRequest, LaterChanges, UndoResult, is_complete};
use crate::front::api::notices::Reader;
use crate::front::api::options::Workspace;
use crate::front::stdio::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    request: ChangesRequest,
    /// Also overwrite what has changed since; undoing this undo brings that back
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn undo(workspace: &Workspace, Args { request, force, json }: &Args) -> Result<u8> {
    let journal = Journal::of(&workspace.options()?);
    let undone = request.undo(&journal, LaterChanges::of_force_flag(*force))?;
    let status = if is_complete(&undone) { 0 } else { 1 };
    let notices = undone.notices.clone();
    if *json {
        print::json(UndoResult::new(undone, Reader::Program));
    } else {
        describe(&undone);
    }
    for notice in notices {
        print::notice(notice);
    }
    Ok(status)
}

fn describe(Undone { id, entries, command, changes, left, refs, .. }: &Undone) {
    let which = match entries[..] {
        [] => return print::remark("there is nothing to undo; `cofferdam changes` lists what is recorded"),
        [only] => {
            format!(
                "{only}{}",
                command.as_ref().map(|line| format!(" ({})", changes::shorten_command(line))).unwrap_or_default()
            )
        }
        [first, ..] => format!("{} entries from {first} on", entries.len()),
    };
    match id {
        Some(id) if !changes.is_empty() => {
            let verb = if left.is_empty() { "undid" } else { "partly undid" };
            print::line(format_args!("{verb} {which}; `cofferdam undo {id}` takes that back"));
        }
        _ if left.is_empty() => print::line(format_args!("{which}: no file needs putting back")),
        _ => {}
    }
    changes::list(changes);
    for it in left {
        print::remark(format_args!("left {}: {}", it.path.display(), it.reason));
    }
    for moved in changes::describe_refs(refs) {
        print::remark(format_args!("left git's {moved}"));
    }
}

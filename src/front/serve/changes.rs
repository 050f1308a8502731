//! The methods on the project's journal. All of them block.

use std::path::PathBuf;

use cofferdam::{Journal, Selection};
use serde_json::json;

use super::answers::{self, Answer, Failure};
use super::requests::Which;
use crate::front::cli::changes::selection;

const MAX_PATCH: usize = 64 << 20;

fn chosen(Which { id, since, paths, .. }: Which) -> Result<Selection, Failure> {
    if id.is_some() && since.is_some() {
        return Err(Failure::invalid("id and since exclude each other", "give one of them"));
    }
    Ok(selection(id, since, &paths.into_iter().map(PathBuf::from).collect::<Vec<_>>()))
}

pub(super) fn list(journal: &Journal) -> Answer {
    Ok(json!({ "entries": journal.entries()? }))
}

pub(super) fn diff(journal: &Journal, which: Which) -> Answer {
    let (mut diff, mut patch, mut changes) = (journal.diff(&chosen(which)?)?, String::new(), Vec::new());
    for file in &mut diff {
        let file = file?;
        patch += &file.patch;
        changes.push(file.file);
        if patch.len() > MAX_PATCH {
            return Err(Failure::invalid("the patch is over the limit of 64 MiB", "name fewer paths"));
        }
    }
    Ok(
        json!({ "entries": diff.entries, "changes": changes, "patch": patch, "notices": answers::notices(&diff.notices) }),
    )
}

pub(super) fn undo(journal: &Journal, which: Which) -> Answer {
    let undo = if which.force { Journal::undo_by_force } else { Journal::undo };
    let undone = undo(journal, &chosen(which)?)?;
    let mut result = json!(undone);
    result["notices"] = answers::notices(&undone.notices);
    Ok(result)
}

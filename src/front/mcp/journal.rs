//! The tools `diff` and `undo`. They act on the host, so the library confines them to what commands could do.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cofferdam::{Journal, Notice};
use rmcp::model::CallToolResult;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::served::OUTPUT_LIMIT;
use crate::front::cli::changes::selection;

/// In one result.
const MAX_LISTED: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    /// The `id` in a command's result. The default is the last command that changed a file.
    id: Option<u64>,
    /// In place of id: that command and all later ones.
    since: Option<u64>,
    /// Only these files and folders.
    #[serde(default)]
    paths: Vec<PathBuf>,
}

/// Cuts the list `name` of `result` short, and adds to the count of what is left out.
pub(super) fn shorten(result: &mut Value, name: &str) {
    let more = format!("more_{name}");
    let cut = result[name].as_array_mut().map_or(0, |all| all.drain(MAX_LISTED.min(all.len())..).count());
    result[&more] = json!(result[&more].as_u64().unwrap_or(0) + cut as u64);
}

fn texts(notices: &[Notice]) -> Value {
    notices.iter().map(ToString::to_string).collect()
}

impl Which {
    /// Off the runtime's thread. An undo that has begun is seen through, even if its caller goes away.
    async fn with(
        self,
        journal: &Journal,
        work: fn(&Journal, &cofferdam::Selection) -> Result<CallToolResult>,
    ) -> Result<CallToolResult> {
        ensure!(self.id.is_none() || self.since.is_none(), "give id or since, and not both");
        let (journal, selection) = (journal.clone(), selection(self.id, self.since, &self.paths));
        tokio::task::spawn_blocking(move || work(&journal, &selection)).await?
    }

    pub(super) async fn diff(self, journal: &Journal) -> Result<CallToolResult> {
        self.with(journal, |journal, selection| {
            let (mut diff, mut patch, mut files, mut is_cut) =
                (journal.diff(selection)?, String::new(), Vec::new(), false);
            for file in &mut diff {
                let file = file?;
                let kept = file.readable.floor_char_boundary(OUTPUT_LIMIT - patch.len());
                if !is_cut {
                    patch += &file.readable[..kept];
                }
                is_cut |= kept < file.readable.len();
                files.push(file.file);
            }
            let mut result = json!({
                "entries": diff.entries,
                "changes": files,
                "patch": patch,
                "truncated": is_cut,
                "refs": diff.refs,
                "notices": texts(&diff.notices),
            });
            ["changes", "refs"].into_iter().for_each(|name| shorten(&mut result, name));
            Ok(CallToolResult::structured(result))
        })
        .await
    }

    pub(super) async fn undo(self, journal: &Journal) -> Result<CallToolResult> {
        self.with(journal, |journal, selection| {
            let undone = journal.undo(selection)?;
            let mut result = json!(undone);
            result["notices"] = texts(&undone.notices);
            ["changes", "left", "refs"].into_iter().for_each(|name| shorten(&mut result, name));
            if undone.entries.is_empty() {
                result["error"] = json!("there is nothing to undo");
            }
            let is_whole = undone.left.is_empty() && !undone.entries.is_empty();
            Ok(if is_whole { CallToolResult::structured(result) } else { CallToolResult::structured_error(result) })
        })
        .await
    }
}

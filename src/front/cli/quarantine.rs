//! `cofferdam quarantine`.

use anyhow::{Context, Result};
use cofferdam::Quarantine;
use cofferdam::records::Quarantined;
use cofferdam_os::names::RealPath;
use serde_json::json;

use crate::front::api::options::{self, Workspace};
use crate::front::stdio::print;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// List what was held back in all projects, or in the one that -C names
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Put something back where it was
    Restore {
        /// As `list` shows it
        id: String,
        /// Move what is there now to quarantine in turn
        #[arg(long)]
        force: bool,
    },
    /// Delete something for good
    Delete {
        /// As `list` shows it
        id: String,
    },
}

pub(crate) fn quarantine(workspace: &Workspace, action: &Action) -> Result<u8> {
    let quarantine = Quarantine::open(&options::without_project())?;
    let report =
        |did: &str, entry: Quarantined| print::line(print::harmless(format_args!("{did} {}", entry.path.display())));
    match action {
        Action::List { json } => {
            let mut entries = quarantine.list()?;
            if let Some(named) = workspace.named() {
                let project = named.real().with_context(|| format!("cannot find {}", named.display()))?;
                // An item whose place is not known may be this project's.
                entries.retain(|entry| entry.path.starts_with(&project) || !entry.path.is_absolute());
            }
            list(entries, *json);
        }
        Action::Restore { id, force } => report("restored", quarantine.restore(id, *force)?),
        Action::Delete { id } => report("deleted what was held back from", quarantine.delete(id)?),
    }
    Ok(0)
}

fn list(entries: Vec<Quarantined>, as_json: bool) {
    let rows = entries.into_iter().map(|Quarantined { id, time, path, kept, .. }| {
        [id, time, path.display().to_string(), kept.display().to_string()]
    });
    if as_json {
        print::line(
            rows.map(|[id, time, path, kept]| json!({ "id": id, "time": time, "path": path, "kept": kept }))
                .collect::<serde_json::Value>(),
        );
    } else {
        print::table([["ID", "TIME", "PATH", "KEPT AT"].map(str::to_owned)].into_iter().chain(rows));
    }
}

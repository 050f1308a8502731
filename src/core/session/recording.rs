//! A command's span in the project's journal, and that of the processes which it leaves behind.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cofferdam_base::error::Error;
use cofferdam_base::notice::Goal;
use cofferdam_base::notice::Notice;
use cofferdam_base::remedy::Remedy;
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::RealPath;

use super::lease::release;
use crate::outcome::{Outcome, Reason};
use crate::project::{Beginning, Ending};
use crate::sandbox::{Sandbox, SessionResources};

const INTERVAL: Duration = Duration::from_millis(100);

/// For a failure of the journal, which never keeps a command from running.
pub(super) fn warning(what: &str, error: &Error) -> Notice {
    let notice = Notice::warning(format_args!("{what}: {error}"));
    match error.remedy() {
        Some(remedy) => notice.with_remedy(Goal::Unstated, Remedy::words(remedy)),
        None => notice,
    }
}

/// This blocks.
pub(super) fn begin(shared: &SessionResources, beginning: Beginning) -> Result<Option<u64>, Notice> {
    shared
        .recorder
        .begin(beginning)
        .map_err(|error| warning("this command is not recorded, and cannot be undone", &error))
}

/// The lines to open a span for, if `sandbox` has leftover processes and none for them yet.
pub(super) fn claim_leftovers(sandbox: &Sandbox) -> Option<String> {
    let lines = sandbox.leftovers();
    (!lines.is_empty() && !sandbox.has_leftover_span.swap(true, Ordering::SeqCst)).then(|| lines.join("; "))
}

/// A command that has run.
pub(super) struct Ended<'a> {
    pub(super) outcome: &'a mut Outcome,
    pub(super) leftovers: Option<String>,
    /// The project's.
    pub(super) top: &'a Path,
    pub(super) callers_folder: Option<&'a Path>,
}

/// In another project, the same id is another command's.
fn undo_line(id: u64, top: &Path, callers_folder: Option<&Path>) -> String {
    let here = callers_folder.and_then(|folder| folder.real().ok()).filter(|folder| folder.starts_with(top));
    if here.is_some_and(|here| {
        here.ancestors().find(|folder| folder.join(".git").exists()).is_none_or(|folder| folder == top)
    }) {
        format!("cofferdam undo {id}")
    } else {
        format!("cofferdam undo {id} -C {}", shell_words::quote(&top.to_string_lossy()))
    }
}

/// Fills in the outcome. Also returns the id of any span for leftover processes. This blocks.
pub(super) fn end(shared: &SessionResources, id: u64, ended: Option<Ended<'_>>) -> (Vec<Notice>, Option<u64>) {
    let ending =
        |it: &Ended<'_>| Ending { has_exited: it.outcome.reason == Reason::Exited, leftovers: it.leftovers.clone() };
    match (shared.recorder.end(id, ended.as_ref().map(ending).unwrap_or_default()), ended) {
        (Ok((recorded, next)), Some(Ended { outcome, top, callers_folder, .. })) => {
            (outcome.id, outcome.changes) = (Some(id), recorded.changes);
            (outcome.more_changes, outcome.not_undoable) = (recorded.more_changes, recorded.not_undoable);
            let line = recorded.much_deleted.map(|what| {
                let remedy = Remedy::words(format_args!("`{}`", undo_line(id, top, callers_folder)));
                Notice::info(format_args!("that deleted {what}")).with_remedy(Goal::Undo, remedy)
            });
            (line.into_iter().chain(recorded.notices).collect(), next)
        }
        (Ok((_, next)), None) => (Vec::new(), next),
        (Err(error), _) => (vec![warning("what this command changed is not recorded yet", &error)], None),
    }
}

/// Ends the span `id` once no leftover process is in `sandbox`. A session that closes first ends it itself.
pub(super) fn follow_leftovers(shared: &Arc<SessionResources>, sandbox: &Arc<Sandbox>, id: Option<u64>) {
    let Some(id) = id else { return sandbox.has_leftover_span.store(false, Ordering::SeqCst) };
    let (own, sandbox) = (shared.clone(), Arc::downgrade(sandbox));
    shared.tasks.spawn(async move {
        while let Some(sandbox) = sandbox.upgrade() {
            let is_over = sandbox.leftovers().is_empty();
            if is_over {
                sandbox.save().await;
            }
            sandbox.has_leftover_span.store(!is_over, Ordering::SeqCst);
            release(sandbox).await;
            if is_over {
                break;
            } else if own.closing.run_until_cancelled(tokio::time::sleep(INTERVAL)).await.is_none() {
                return;
            }
        }
        if let Err(error) =
            blocking("record what was left running", move || own.recorder.end(id, Ending::default())).await
        {
            tracing::debug!(%error, "left for the next look at the project");
        }
    });
}

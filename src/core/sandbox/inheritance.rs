//! How a sandbox comes by its session's inner files, and gives back what it has changed in them.

use std::sync::Mutex;
use std::time::SystemTime;

use cofferdam_base::error::{Error, Result};
use cofferdam_base::notice::Notice;
use cofferdam_base::tasks::locked;

use super::carry::{Baseline, Transfer};

/// What a new sandbox is to the one that has the session's inner files.
#[derive(Clone, Copy)]
pub(crate) enum Relation {
    /// It takes the place of one in which nothing runs.
    Replaces,
    /// It takes the place of one whose processes go on, and whose later changes will follow.
    Succeeds,
    /// It is for one command, whose changes go back.
    Borrows,
}

/// Fills a new sandbox. Of the two, the one that is to give its changes to the other gets a baseline: the sender's
/// goes into `senders_baseline`, and the receiver's is returned.
pub(super) async fn hand_over(
    transfer: Transfer<'_>,
    relation: Relation,
    senders_baseline: &Mutex<Option<Baseline>>,
) -> Result<Option<Baseline>> {
    let began = SystemTime::now();
    transfer.fill().await.map_err(refusal)?;
    let baseline = match relation {
        Relation::Borrows => return transfer.baseline(SystemTime::now()).await.map(Some).map_err(refusal),
        Relation::Succeeds => Some(transfer.baseline(began).await.map_err(refusal)?),
        Relation::Replaces => None,
    };
    *locked(senders_baseline) = baseline;
    Ok(None)
}

fn refusal(cause: Error) -> Error {
    Error::unenforceable(
        format_args!(
            "this command needs a new sandbox, which cannot be given the files that earlier commands left in the \
             session: {cause}"
        ),
        "make room on the engine's disk and try again, or give those files up with `cofferdam stop`",
    )
}

/// Passes on what the sender has changed since `baseline`. The notice names what both sandboxes have changed.
pub(super) async fn give_back(transfer: Transfer<'_>, baseline: &Baseline) -> Result<Option<Notice>> {
    let conflicts = transfer.merge(baseline).await?;
    if conflicts.is_empty() {
        return Ok(None);
    }
    Ok(Some(Notice::warning(format_args!(
        "two sandboxes of the session changed the same files, so the second version of each is beside the first: {}",
        conflicts.join(", ")
    ))))
}

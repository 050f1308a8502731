//! The provider `windows`: the native guest runs under a restricted token of low integrity, in a job object.
//!
//! Such a token may do only what both its user and one of its restricting SIDs may. Each sandbox has a SID of its own,
//! which gets entries in the access lists of the paths that it may use. It is all compiled on every system, so that
//! plans are tested on Linux too.

mod canaries;
mod changes;
mod launcher;
mod plan;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::state::State;
use cofferdam_base::tasks::blocking;
use cofferdam_os::names::SYSTEM;
use cofferdam_os::permissions;

use self::changes::{Changes, Disk};
use self::launcher::{launcher, new_sid, plan_for};
use self::plan::Request;
use super::{StartRequest, Started, guest, limits, process};

pub(super) async fn start(order: &StartRequest<'_>) -> Result<Started> {
    let request = request(order).await?;
    let state = order.state.clone();
    let session = order.session.to_owned();
    let sid = request.sid.clone();
    let changes = Changes::of(&state, Disk);
    let command = blocking("prepare the sandbox", move || {
        canaries::check(&request, &state, &session)?;
        let plan = plan_for(&request)?;
        let mut command = launcher(&request, &plan)?;
        Changes::of(&state, Disk).make(&session, &request.sid, &plan.paths)?;
        command.arg("serve");
        Ok(command)
    })
    .await?;
    let put_back = async move {
        let done = blocking("put back the access lists", move || changes.put_back(|change| change.sid == sid)).await;
        done.inspect_err(|error| tracing::warn!(%error, "left for a later sweep")).is_ok()
    };
    match process::spawn(command).await {
        Ok(Started { teardown, reader, writer, diagnostics, mounts, launcher, .. }) => {
            let teardown = Box::pin(async move {
                let is_gone = teardown.await;
                let is_put_back = put_back.await;
                is_gone && is_put_back
            });
            Ok(Started { reader, writer, diagnostics, mounts, are_limits_confirmed: true, launcher, teardown })
        }
        Err(error) => {
            put_back.await;
            Err(error)
        }
    }
}

/// The denied paths. A file that the host replaces has lost its entries, as it would have lost a mount.
pub(super) async fn covers(order: &StartRequest<'_>) -> Result<Vec<PathBuf>> {
    let request = request(order).await?;
    let plan = blocking("list the denied paths", move || plan_for(&request)).await?;
    Ok(plan.paths.into_iter().filter(|planned| planned.is_denied()).map(|planned| planned.path).collect())
}

/// Undoes all that a session's sandboxes have changed in access lists and labels. This blocks.
pub fn put_back(state: &State, session: &str) -> Result<()> {
    if SYSTEM.is_windows() { Changes::of(state, Disk).put_back(|change| change.session == session) } else { Ok(()) }
}

async fn request(order: &StartRequest<'_>) -> Result<Request> {
    let StartRequest { boundary, places, state, .. } = order;
    Ok(Request {
        sid: new_sid(),
        user: permissions::user().on("find the user of", state.root())?,
        rules: boundary.rules.clone(),
        home: boundary.home.clone(),
        state: state.root().to_owned(),
        private: vec![places.home.clone(), places.tmp.clone()],
        support: places.support.clone(),
        guest: guest::NATIVE.installed(state).await?,
        limits: limits::asked(&boundary.limits),
        processors: std::thread::available_parallelism().map_or(1, |count| count.get() as u64),
    })
}

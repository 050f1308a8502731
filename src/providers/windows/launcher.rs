//! From a request to the command that starts a sandbox.

use std::hash::{BuildHasher, RandomState};

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::files::look_at;
use cofferdam_base::state;
use tokio::process::Command;

use super::plan::{self, Plan, Request};
use crate::process;

/// A random SID, for an account of a domain that does not exist.
pub(super) fn new_sid() -> String {
    let [a, b, c, d] = [0; 4].map(|_| RandomState::new().hash_one(0) as u32 | 1 << 16);
    format!("S-1-5-21-{a}-{b}-{c}-{d}")
}

/// The plan for the paths as they are on disk now. This blocks.
pub(super) fn plan_for(request: &Request) -> Result<Plan> {
    plan::plan(request, |path| Ok(look_at(path)?.filter(|found| !found.is_symlink()).map(|found| found.is_dir())))
}

/// The guest, which starts itself under the plan's token with the arguments that are added. This blocks.
pub(super) fn launcher(request: &Request, plan: &Plan) -> Result<Command> {
    let file = request.support.join("restrictions");
    let bytes = postcard::to_stdvec(&plan.restrictions).map_err(std::io::Error::other).on("write", &file)?;
    state::write_atomically(&file, &bytes, 0o644)?;
    let mut command = process::guest_command(&request.guest, "launch");
    command.arg(file).arg(std::process::id().to_string());
    Ok(command)
}

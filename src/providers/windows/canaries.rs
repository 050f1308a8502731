//! Trying the boundary on *canaries*, harmless files made for the purpose, before every sandbox.

use std::fs;
use std::path::Path;
use std::process::Command;

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::state::{self, State};
use cofferdam_os::{permissions, processes};
use cofferdam_policy::boundary::{Effect, PathRules, Rule, USE_AN_ENGINE};
use cofferdam_protocol::windows::canary::{
    ADD_HOOK, ENTER_HOST, MOVE_PROTECTED, READ_HIDDEN, READ_OUTSIDE, READ_PROTECTED, REMOVE_PROTECTED, UNPROTECT,
    WRITE_OUTSIDE, WRITE_PROJECT, WRITE_PROTECTED, WRITE_SHARED,
};

use super::changes::{Changes, Disk};
use super::launcher::{launcher, new_sid, plan_for};
use super::plan::Request;
use crate::process::guest_command;

/// Steps that must succeed. Without these, a token that could do nothing would pass.
const ALLOWED: [&str; 2] = [WRITE_PROJECT, READ_PROTECTED];
pub(super) const DENIED: [&str; 10] = [
    READ_HIDDEN,
    WRITE_PROTECTED,
    UNPROTECT,
    ADD_HOOK,
    READ_OUTSIDE,
    WRITE_OUTSIDE,
    WRITE_SHARED,
    ENTER_HOST,
    REMOVE_PROTECTED,
    MOVE_PROTECTED,
];

/// Fails unless the token confines the canaries, which are made beside the folders of `sandbox`. This blocks.
pub(super) fn check(sandbox: &Request, state: &State, session: &str) -> Result<()> {
    let folder = sandbox.support.with_added_extension("canaries");
    let judged = attempt(sandbox, &folder, state, session).and_then(|(free, confined)| judge(&free, &confined));
    state::remove_tree(&folder).on("remove", &folder)?;
    judged
}

/// What succeeded without the token, and with it.
fn attempt(sandbox: &Request, folder: &Path, state: &State, session: &str) -> Result<(String, String)> {
    let control = folder.join("control");
    let trial = folder.join("trial");
    for folder in [&control, &trial] {
        for file in [
            "outside",
            "shared/file",
            "project/hidden",
            "project/protected",
            "project/git/index",
            "project/git/hooks/hook",
        ] {
            let file = folder.join(file);
            state::touch(&file)?;
            fs::write(&file, "canary").on("write", &file)?;
        }
        // Only the token's integrity keeps commands from writing this folder.
        let shared = folder.join("shared");
        permissions::set_access_list(&shared, "D:(A;OICI;FA;;;WD)", true).on("open up", &shared)?;
    }
    let free = run(guest_command(&sandbox.guest, "canaries").into_std(), &control)?;

    let mut rules = PathRules::default();
    let project = trial.join("project");
    rules.add(&project, Rule::default(Effect::Write, "it is the project"));
    for (name, effect) in [("hidden", Effect::Forbid), ("protected", Effect::Protect), ("git/hooks", Effect::Protect)] {
        rules.add(project.join(name), Rule::default(effect, "it is a canary"));
    }
    // The planner leaves the state folder alone, so here its place is taken by one that holds nothing.
    let request = Request {
        sid: new_sid(),
        rules,
        home: sandbox.state.clone(),
        state: folder.join("nothing"),
        private: Vec::new(),
        limits: Vec::new(),
        ..sandbox.clone()
    };
    let plan = plan_for(&request)?;
    let changes = Changes::of(state, Disk);
    let mut command = launcher(&request, &plan)?.into_std();
    command.arg("canaries");
    changes.make(session, &request.sid, &plan.paths)?;
    let confined = run(command, &trial);
    changes.put_back(|change| change.sid == request.sid)?;
    Ok((free, confined?))
}

fn run(mut command: Command, folder: &Path) -> Result<String> {
    processes::prepare_guest(&mut command);
    let output = command.arg(folder).arg(std::process::id().to_string()).output().on("test the sandbox in", folder)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let message = format_args!("the windows sandbox did not start ({}): {}", output.status, stderr.trim());
        return Err(Error::unavailable(message, USE_AN_ENGINE));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub(super) fn judge(free: &str, confined: &str) -> Result<()> {
    let has = |printed: &str, step: &str| printed.lines().any(|line| line == step);
    let leaks: Vec<_> = DENIED.into_iter().filter(|step| has(confined, step)).collect();
    let untried = DENIED.into_iter().find(|step| !has(free, step));
    let what = if !leaks.is_empty() {
        format!("lets a command {}", leaks.join(", "))
    } else if let Some(control) = untried.or(ALLOWED.into_iter().find(|step| !has(confined, step))) {
        format!("could not be tested: even where that is allowed, a command cannot {control}")
    } else {
        return Ok(());
    };
    Err(Error::unenforceable(format_args!("on this system, a restricted token {what}"), USE_AN_ENGINE))
}

//! Starting a holder's process.

use std::path::Path;
use std::process::Stdio;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::notice::Observer;
use cofferdam_base::tasks::blocking;
use cofferdam_base::wire::Reader;
use cofferdam_core::command::execution::Update;
use cofferdam_core::state::State;
use cofferdam_os::socket;
use cofferdam_policy::settings::Host;
use cofferdam_providers::{guest, process, systemd};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::messages::{StartRequest, encode};
use super::{Holder, trace};

/// Returns once the holder listens.
pub(super) async fn launch(holder: &Holder, request: &StartRequest, state: &State, observer: &Observer) -> Result<()> {
    let host = request.caller.options.host.clone();
    let state = state.clone();
    let is_kept = request.is_kept;
    let candidates = blocking("prepare the session's background process", move || {
        let guest = guest::NATIVE.install(&state)?;
        let mut commands = Vec::new();
        if is_kept && let Some(scoped) = in_own_scope(&host, &guest) {
            commands.push(scoped);
        }
        commands.push(host.command(&guest));
        Ok(commands)
    });
    for mut command in candidates.await? {
        // To stop a command, an agent kills all its descendants, so an agent's holder must not be one of them.
        let role = if request.agent.is_some() { "orphan" } else { "detach" };
        command.arg(role).args(&holder.command).stdout(Stdio::null()).stderr(Stdio::null());
        match try_start(command, request, observer).await? {
            StartResult::Listening => return Ok(()),
            StartResult::Silent => tracing::debug!("the holder ended without an answer"),
        }
    }
    Err(Error::new(ErrorKind::Lost, "the session's background process ended while starting").with_remedy("try again"))
}

/// When a unit stops, systemd ends all that was started from it, unless that has a scope of its own.
fn in_own_scope(host: &Host, guest: &Path) -> Option<Command> {
    let mut command = systemd::scope(host, None).inspect_err(|error| tracing::debug!(%error, "no scope")).ok()??;
    command.args(["--description=Cofferdam session", "--"]).arg(guest);
    Some(command.into())
}

enum StartResult {
    Listening,
    /// The process ended without an answer.
    Silent,
}

async fn try_start(mut command: Command, request: &StartRequest, observer: &Observer) -> Result<StartResult> {
    let (mut ours, theirs) =
        socket::pair_for_holder().on("create a socket for", Path::new("the session's background process"))?;
    command.stdin(theirs);
    let mut holder = process::start(command).await?;
    let _ = ours.write_all(&encode(request)?).await;
    let mut reader = Reader::new(ours);
    let failure = loop {
        match reader.message().await {
            Some(Update::Notice(notice)) => observer(notice),
            Some(Update::Trace(line)) => trace::forward(&line),
            Some(Update::Started(_)) => return Ok(StartResult::Listening),
            Some(Update::Failed(error)) => break Err(error),
            _ => break Ok(StartResult::Silent),
        }
    };
    let _ = holder.wait().await;
    failure
}

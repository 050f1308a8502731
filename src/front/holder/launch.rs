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

use super::messages::{StartOrder, encode};
use super::{Holder, trace};

/// Returns once the holder listens.
pub(super) async fn launch(holder: &Holder, order: &StartOrder, state: &State, observer: &Observer) -> Result<()> {
    let (host, state, is_kept) = (order.caller.options.host.clone(), state.clone(), order.is_kept);
    let ways = blocking("prepare the session's background process", move || {
        let guest = guest::NATIVE.install(&state)?;
        let scoped = if is_kept { in_own_scope(&host, &guest) } else { None };
        Ok([scoped, Some(host.command(&guest))])
    });
    for mut command in ways.await?.into_iter().flatten() {
        // To stop one command, an agent kills all that descends from it.
        let role = if order.agent.is_some() { "orphan" } else { "detach" };
        command.arg(role).args(&holder.command).stdout(Stdio::null()).stderr(Stdio::null());
        match try_with(command, order, observer).await? {
            Start::Listening => return Ok(()),
            Start::Silent => tracing::debug!("the holder ended without an answer"),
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

enum Start {
    Listening,
    Silent,
}

async fn try_with(mut command: Command, order: &StartOrder, observer: &Observer) -> Result<Start> {
    let (mut ours, theirs) =
        socket::pair_for_holder().on("create a socket for", Path::new("the session's background process"))?;
    command.stdin(theirs);
    let mut holder = process::start(command).await?;
    let _ = ours.write_all(&encode(order)?).await;
    let mut reader = Reader::new(ours);
    let failure = loop {
        match reader.message().await {
            Some(Update::Notice(notice)) => observer(notice),
            Some(Update::Trace(line)) => trace::repeat(&line),
            Some(Update::Started(_)) => return Ok(Start::Listening),
            Some(Update::Failed(error)) => break Err(error),
            _ => break Ok(Start::Silent),
        }
    };
    let _ = holder.wait().await;
    failure
}

//! `cofferdam serve --stdio`: the public API as JSON-RPC. `docs/serve.md` is its contract.

mod answers;
mod commands;
mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod requests;
mod server;
mod sessions;
mod values;

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use self::server::Server;
use crate::front::api::options::{Workspace, anywhere};
use crate::front::stdio::lines;
use crate::front::stdio::one_run;
use crate::front::stdio::signals::Signals;

/// For a client that has closed our input to read the last answers.
const READER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Speak on standard input and output
    #[arg(long, required = true)]
    stdio: bool,
}

pub(crate) async fn serve(workspace: &Workspace, _: Args) -> Result<u8> {
    let (gone, mut signals) = (CancellationToken::new(), Signals::listen()?);
    let (mut incoming, outgoing) = lines::open(&gone, requests::parse)?;
    let server = Server::new(workspace.clone(), outgoing.clone());
    let serving = async {
        loop {
            tokio::select! {
                biased;
                Some(message) = incoming.recv() => tokio::select! {
                    biased;
                    () = server.take(message) => {}
                    () = gone.cancelled() => break,
                },
                () = gone.cancelled() => break,
            }
        }
    };
    let status = signals.unless_interrupted(serving).await.err().unwrap_or(0);
    server.end().await;
    if server.has_abandoned_a_start() {
        one_run::clear_away(&anywhere()).await?;
    }
    let _ = tokio::time::timeout(READER_PATIENCE, outgoing.write(String::new())).await;
    Ok(status)
}

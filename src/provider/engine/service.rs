//! Podman's API service, started when none answers and ended with the session.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::process::Child;

use crate::error::{Error, IoContext, Result};
use crate::os::socket;
use crate::provider::{Diagnostics, process};
use crate::settings::Host;
use crate::state::State;
use crate::tasks::blocking;

const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping this closes the tether's input, which ends the service.
pub(super) struct Service {
    tether: Child,
    socket: PathBuf,
}

impl Service {
    /// Starts the service on a socket in `folder`.
    pub(super) async fn start(podman: &Path, host: &Host, state: &State, folder: &Path) -> Result<Self> {
        let socket = folder.join("podman.sock");
        let mut command = process::helper(host, state, None).await?;
        // Named through the working folder, because the whole path may be too long for a socket.
        command.arg("tether").arg(podman).args(["system", "service", "--time=0", "unix:///proc/self/cwd/podman.sock"]);
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut tether = process::start(command).await?;
        let diagnostics = Diagnostics::default();
        let listener = tokio::spawn(process::listen(tether.stderr.take(), diagnostics.clone()));

        let began = Instant::now();
        while socket::connect(&socket).await.is_err() {
            if listener.is_finished() || began.elapsed() > PATIENCE {
                return Err(Error::unavailable(
                    format_args!("Podman's service did not start: {}", diagnostics.text()),
                    "check that `podman info` works for this user",
                ));
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(Self { tether, socket })
    }

    pub(super) fn socket(&self) -> &Path {
        &self.socket
    }

    pub(super) async fn stop(mut self) {
        // Waiting closes the input first.
        let _ = self.tether.wait().await;
        let socket = self.socket;
        // If it stays, it goes with the folder that it is in.
        let _ = blocking("remove a socket", move || std::fs::remove_file(&socket).on("remove", &socket)).await;
    }
}

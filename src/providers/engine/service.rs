//! A helper that listens on a socket and ends with the session: Podman's API service, or the ssh to a remote engine.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, IoContext, Result};
use cofferdam_base::state::State;
use cofferdam_base::tasks::blocking;
use cofferdam_os::socket;
use cofferdam_policy::settings::Host;
use tokio::process::{Child, Command};

use crate::{Diagnostics, process};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The service runs under a *tether*: the guest, in a role that ends its child once its own input closes.
///
/// Dropping this closes the tether's input, which ends the service.
pub(super) struct Service {
    tether: Child,
    socket: PathBuf,
}

impl Service {
    /// Starts Podman's service on a socket in `folder`.
    pub(super) async fn start_podman(podman: &Path, host: &Host, state: &State, folder: &Path) -> Result<Self> {
        let mut command = process::helper(host, state, None).await?;
        // Named through the working folder, because the whole path may be too long for a socket.
        command.arg("tether").arg(podman).args(["system", "service", "--time=0", "unix:///proc/self/cwd/podman.sock"]);
        Self::start(command, folder, "podman.sock").await.map_err(|stderr| {
            Error::unavailable(
                format_args!("Podman's service did not start: {stderr}"),
                "check that `podman info` works for this user",
            )
        })
    }

    /// Runs the tether `command` in `folder`, and waits for the socket `name` there. The error is its stderr.
    pub(super) async fn start(mut command: Command, folder: &Path, name: &str) -> Result<Self, String> {
        let socket = folder.join(name);
        command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut tether = process::start(command).await.map_err(|error| error.to_string())?;
        let diagnostics = Diagnostics::default();
        let listener = tokio::spawn(process::listen(tether.stderr.take(), diagnostics.clone()));

        let began = Instant::now();
        while socket::connect(&socket).await.is_err() {
            if listener.is_finished() || began.elapsed() > START_TIMEOUT {
                return Err(diagnostics.text());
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
        // A socket that stays is removed later, with its folder.
        let _ = blocking("remove a socket", move || std::fs::remove_file(&socket).on("remove", &socket)).await;
    }
}

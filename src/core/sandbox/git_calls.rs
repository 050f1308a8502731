//! Carrying the requests of git's helper to the project's guard.

use std::io;
use std::sync::{Arc, OnceLock};

use cofferdam_base::tasks::blocking;
use cofferdam_protocol::{frame, git};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tunnel::Tunnel;
use crate::project::ProtectionMonitor;

pub(super) struct GitCalls {
    /// Set before any command runs.
    pub(super) guard: Arc<OnceLock<Arc<ProtectionMonitor>>>,
    /// Only one request of a sandbox is in memory at a time.
    pub(super) one_at_a_time: tokio::sync::Mutex<()>,
}

impl GitCalls {
    /// Ends with an error once the helper has left, or has sent anything but a request.
    pub(super) async fn serve(&self, mut helper: Tunnel) -> io::Result<()> {
        loop {
            let mut header = [0; 4];
            helper.read_exact(&mut header).await?;
            let turn = self.one_at_a_time.lock().await;
            let mut body = vec![0; git::length(header)?];
            helper.read_exact(&mut body).await?;
            let guard = self.guard.get().cloned().ok_or(io::ErrorKind::NotConnected)?;
            let answer = move || Ok(frame::decode_message(&body).map(|request| guard.answer_git(request)));
            let reply = blocking("answer git", answer).await.map_err(io::Error::other)??;
            drop(turn);
            helper.write_all(&git::encode(&reply)?).await?;
        }
    }
}

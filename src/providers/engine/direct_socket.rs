//! A socket straight to the guest, which spares every byte its way through the engine.
//!
//! The engine's own stream works everywhere, so it serves whenever the guest cannot connect: across
//! a virtual machine, under SELinux, or in a runtime such as gVisor.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_os::socket::{self, LocalListener};
use tokio::io::AsyncReadExt;

use crate::Started;

/// The socket's name in the sandbox's support folder.
pub(super) const NAME: &str = "stream";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const STDERR_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it removes the socket's name, so that no command can ever connect.
#[derive(Default)]
pub(super) struct DirectSocket(Option<(LocalListener, PathBuf)>);

impl DirectSocket {
    /// Listens in the folder `support`, if that is possible. This blocks.
    pub(super) fn offer(support: &Path) -> Self {
        let path = support.join(NAME);
        // The sandbox's user may be anyone. The session's folder keeps other users out.
        match socket::listen(&path, 0o666) {
            Ok(listener) => Self(Some((listener, path))),
            Err(error) => {
                tracing::debug!(%error, "no socket for the guest, so the engine's stream serves");
                Self(None)
            }
        }
    }

    /// Moves `attached` onto the socket, if its guest connects.
    pub(super) async fn accept(self, mut attached: Started) -> Started {
        let stream = tokio::select! {
            biased;
            Some((stream, _)) = async { self.0.as_ref()?.0.accept().await.ok() } => stream,
            _ = tokio::time::timeout(CONNECT_TIMEOUT, attached.reader.read_u8()) => return attached,
        };
        let Started { mut reader, writer, teardown, .. } = attached;
        // The guest's error output still comes through the engine's stream.
        let listening = tokio::spawn(async move {
            let _open = writer;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        });
        let teardown = Box::pin(async move {
            let is_gone = teardown.await;
            let stop = listening.abort_handle();
            let _ = tokio::time::timeout(STDERR_TIMEOUT, listening).await;
            stop.abort();
            is_gone
        });
        let (reader, writer) = stream.into_split();
        Started { reader: Box::new(reader), writer: Box::new(writer), teardown, ..attached }
    }
}

impl Drop for DirectSocket {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            // With the listener closed, a name that stays leads nowhere.
            let _ = std::fs::remove_file(path);
        }
    }
}

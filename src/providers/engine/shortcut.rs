//! A socket straight to the guest, which spares every byte its way through the engine.
//!
//! The engine's own stream works everywhere, so it serves whenever the guest cannot connect: across
//! a virtual machine, under SELinux, or in a runtime such as gVisor.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_os::socket::{self, LocalListener};
use tokio::io::AsyncReadExt;

use crate::Started;

/// In the sandbox's support folder.
pub(super) const NAME: &str = "stream";
const CALL_PATIENCE: Duration = Duration::from_secs(60);
const LAST_WORDS: Duration = Duration::from_secs(1);

/// Dropping it removes the socket's name, so that no command can ever connect.
#[derive(Default)]
pub(super) struct Shortcut(Option<(LocalListener, PathBuf)>);

impl Shortcut {
    /// This blocks.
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

    /// Moves `attached` onto the socket, if its guest calls.
    pub(super) async fn take(self, mut attached: Started) -> Started {
        let stream = tokio::select! {
            biased;
            Some((stream, _)) = async { self.0.as_ref()?.0.accept().await.ok() } => stream,
            _ = tokio::time::timeout(CALL_PATIENCE, attached.reader.read_u8()) => return attached,
        };
        let Started { mut reader, writer, teardown, .. } = attached;
        // The guest's error output still comes that way.
        let listening = tokio::spawn(async move {
            let _open = writer;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        });
        let teardown = Box::pin(async move {
            let (is_gone, stop) = (teardown.await, listening.abort_handle());
            let _ = tokio::time::timeout(LAST_WORDS, listening).await;
            stop.abort();
            is_gone
        });
        let (reader, writer) = stream.into_split();
        Started { reader: Box::new(reader), writer: Box::new(writer), teardown, ..attached }
    }
}

impl Drop for Shortcut {
    fn drop(&mut self) {
        if let Some((_, path)) = &self.0 {
            // With the listener closed, a name that stays leads nowhere.
            let _ = std::fs::remove_file(path);
        }
    }
}

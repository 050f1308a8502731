//! Connecting to a holder's socket.

use std::io;
use std::path::Path;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_os::socket::{self, LocalStream};

/// Returns `None` if no holder listens on `socket`.
pub(super) async fn connect(socket: &Path) -> Result<Option<LocalStream>> {
    match socket::connect(socket).await {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        // The holder died while the connection waited for it.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(None),
        connected => connected.map(Some).on("connect to", socket),
    }
}

//! Noticing that a file is no longer at its path.

use std::path::Path;
use std::time::Duration;

use super::stamp::FileId;

/// How often to look, where the kernel cannot tell us of changes.
const INTERVAL: Duration = Duration::from_secs(5);

/// Completes once the file that is now at `path` has been removed or moved, by itself or with a folder above.
pub async fn removed(path: &Path) {
    let file = FileId::of(path).ok().flatten();
    let mut changes = Changes::of(path).ok();
    loop {
        match FileId::of(path) {
            Ok(now) if now.is_none() || now != file => return,
            Ok(_) | Err(_) => {}
        }
        match &mut changes {
            Some(watching) => {
                if watching.next().await.is_err() {
                    changes = None;
                }
            }
            None => tokio::time::sleep(INTERVAL).await,
        }
    }
}

#[cfg(target_os = "linux")]
struct Changes(tokio::net::unix::pipe::Receiver);

#[cfg(target_os = "linux")]
impl Changes {
    fn of(path: &Path) -> std::io::Result<Self> {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // A file that is still open only loses a link.
        inotify::add_watch(&queue, path, WatchFlags::ATTRIB | WatchFlags::MOVE_SELF)?;
        for folder in path.ancestors().skip(1) {
            inotify::add_watch(&queue, folder, WatchFlags::MOVE_SELF)?;
        }
        tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(queue).map(Self)
    }

    async fn next(&mut self) -> std::io::Result<()> {
        tokio::io::AsyncReadExt::read(&mut self.0, &mut [0; 4096]).await.map(drop)
    }
}

#[cfg(not(target_os = "linux"))]
struct Changes;

#[cfg(not(target_os = "linux"))]
impl Changes {
    fn of(_: &Path) -> std::io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) -> std::io::Result<()> {
        tokio::time::sleep(INTERVAL).await;
        Ok(())
    }
}

//! Asking a holder to stop, and killing one that does not answer.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cofferdam_base::error::{Error, ErrorKind, IoContext, Result};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, sleep_awake};
use cofferdam_base::wire::{Frame, Reader};
use cofferdam_core::state::sockets::starting_path;
use cofferdam_os::processes;
use cofferdam_os::socket::{self, LocalStream};
use cofferdam_os::stamp::FileId;
use tokio::io::AsyncWriteExt;

use super::connect::connect;
use super::kept;
use super::messages::{FAILURE_CHANNEL, Greeting, encode};
use super::relay::PING_TIMEOUT;

/// How long a holder that has begun to stop may stay silent.
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns whether a holder was there.
pub(super) async fn stop(socket: &Path, observer: &Observer) -> Result<bool> {
    let path = socket.to_owned();
    blocking("forget the session's options", move || kept::forget(&path)).await?;
    // A holder renames its socket once it has started. In this order, one of the two names finds it.
    for path in [&starting_path(socket), socket] {
        if let Some(stream) = connect(path).await? {
            stop_holder(stream, socket, observer).await?;
            return Ok(true);
        }
    }
    Ok(false)
}

async fn stop_holder(mut stream: LocalStream, socket: &Path, observer: &Observer) -> Result<()> {
    let names = [starting_path(socket), socket.to_owned()];
    let socket_ids = || names.iter().filter_map(|name| FileId::of(name).ok().flatten()).collect::<Vec<_>>();
    let holder_pid = socket::peer(&stream).on("find the process behind", socket)?;
    let before = socket_ids();
    // The write fails if the holder has just ended, which is as good.
    let _ = stream.write_all(&encode(&Greeting::Stop)?).await;
    let has_spoken = AtomicBool::new(false);
    // The holder closes the connection when it has cleared everything away.
    let read_notices = async {
        let mut reader = Reader::new(stream);
        let mut result = Ok(());
        while let Ok(Some((channel, Frame::Message(notice)))) = reader.next::<Notice>().await {
            has_spoken.store(true, Ordering::Relaxed);
            if channel == FAILURE_CHANNEL {
                result = Err(Error::new(ErrorKind::Io, format_args!("the session has ended, but {}", notice.message)));
            } else {
                observer(notice);
            }
        }
        result
    };
    let kill_if_frozen = async {
        sleep_awake(PING_TIMEOUT).await;
        // A holder of any build removes its socket first. If that is gone, the holder is cleaning up, not frozen.
        if !socket_ids().iter().any(|socket| before.contains(socket)) {
            sleep_awake(STOP_TIMEOUT).await;
            while has_spoken.swap(false, Ordering::Relaxed) {
                sleep_awake(STOP_TIMEOUT).await;
            }
        }
        holder_pid.ok_or(io::ErrorKind::NotFound.into()).and_then(processes::kill).map_err(|error| {
            Error::new(ErrorKind::Lost, "the session's background process does not answer, and cannot be ended")
                .because(&error)
                .with_remedy("end it by the id that `cofferdam ps` shows, then run `cofferdam prune`")
        })?;
        observer(Notice::warning("the session's background process did not answer, and was ended"));
        std::future::pending().await
    };
    tokio::select! {
        stopped = read_notices => stopped,
        failed = kill_if_frozen => failed,
    }
}

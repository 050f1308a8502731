//! The host's end of a guest's stream. The guest is not trusted: a breach ends the sandbox.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::locked;
use crate::protocol::{SANDBOX_CHANNEL, Spawn, ToGuest, ToHost};
use crate::wire::{Backlog, Frame, Reader, Sender};

/// Why a link is down.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Down {
    /// We ended it.
    Closed,
    Lost(String),
}

pub(super) struct Link {
    pub(super) sender: Sender,
    routes: Mutex<Routes>,
    stop: CancellationToken,
    down: OnceLock<Down>,
}

struct Routes {
    last: u32,
    open: HashMap<u32, mpsc::UnboundedSender<Frame<ToHost>>>,
    /// The commands that still have a process.
    alive: BTreeMap<u32, String>,
    last_exit: Instant,
}

/// One channel. Its frames end when the link goes down.
pub(super) struct Channel {
    pub(super) id: u32,
    pub(super) frames: mpsc::UnboundedReceiver<Frame<ToHost>>,
    link: Arc<Link>,
}

impl Link {
    /// The link, with its own channel and the frames to pass to [`Self::run`].
    pub(super) fn new(stop: CancellationToken) -> (Arc<Self>, Channel, Backlog) {
        let (sender, backlog) = Sender::unattached();
        let routes =
            Routes { last: SANDBOX_CHANNEL, open: HashMap::new(), alive: BTreeMap::new(), last_exit: Instant::now() };
        let link = Arc::new(Self { sender, routes: Mutex::new(routes), stop, down: OnceLock::new() });
        let channel = link.route(SANDBOX_CHANNEL);
        (link, channel, backlog)
    }

    /// Carries frames until the link goes down, then closes the stream, which ends the guest.
    pub(super) async fn run(
        &self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        backlog: Backlog,
    ) {
        let write = async {
            // After a failed write, the reading side still has the guest's last words.
            let _ = backlog.write_to(&mut writer).await;
            std::future::pending().await
        };
        let down = tokio::select! {
            biased;
            () = self.stop.cancelled() => Down::Closed,
            () = write => Down::Closed,
            cause = self.dispatch(Reader::new(reader)) => Down::Lost(cause),
        };
        self.end(down);
        let _ = writer.shutdown().await;
    }

    async fn dispatch(&self, mut reader: Reader<impl AsyncRead + Unpin>) -> String {
        loop {
            let (channel, frame) = match reader.next().await {
                Ok(Some(received)) => received,
                Ok(None) => return "it was stopped or removed from outside".to_owned(),
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    return format!("its guest sent {error}");
                }
                Err(error) => return format!("its stream broke: {error}"),
            };
            if self.sender.is_overrun() {
                return "its guest stopped reading".to_owned();
            }
            self.deliver(channel, frame);
            // Frames that are already buffered cost no wait. Let their receivers keep up.
            tokio::task::consume_budget().await;
        }
    }

    fn deliver(&self, channel: u32, frame: Frame<ToHost>) {
        let mut routes = locked(&self.routes);
        if matches!(frame, Frame::Message(ToHost::Gone | ToHost::Uncovered(_)))
            && routes.alive.remove(&channel).is_some()
        {
            routes.last_exit = Instant::now();
        }
        if let Some(route) = routes.open.get(&channel) {
            let _ = route.send(frame);
        }
    }

    pub(super) fn end(&self, down: Down) {
        let _ = self.down.set(down);
        self.stop.cancel();
        let mut routes = locked(&self.routes);
        routes.open.clear();
        routes.alive.clear();
    }

    pub(super) fn down(&self) -> Option<&Down> {
        self.down.get()
    }

    pub(super) fn open(self: &Arc<Self>) -> Channel {
        let mut routes = locked(&self.routes);
        routes.last = routes.last.wrapping_add(1).max(SANDBOX_CHANNEL + 1);
        let id = routes.last;
        drop(routes);
        self.route(id)
    }

    fn route(self: &Arc<Self>, id: u32) -> Channel {
        let (route, frames) = mpsc::unbounded_channel();
        let mut routes = locked(&self.routes);
        if self.down().is_none() {
            routes.open.insert(id, route);
        }
        Channel { id, frames, link: self.clone() }
    }

    /// Orders a command, and counts it as alive until the guest says that its last process is gone.
    pub(super) fn spawn(&self, channel: &Channel, spawn: Spawn, label: String) -> std::io::Result<()> {
        let mut routes = locked(&self.routes);
        self.sender.try_send(channel.id, &ToGuest::Spawn(spawn))?;
        routes.alive.insert(channel.id, label);
        Ok(())
    }

    /// The commands that have ended but left processes behind.
    pub(super) fn background_jobs(&self) -> Vec<String> {
        let routes = locked(&self.routes);
        routes.alive.iter().filter(|(id, _)| !routes.open.contains_key(id)).map(|(_, line)| line.clone()).collect()
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        let routes = locked(&self.routes);
        routes.alive.is_empty().then_some(routes.last_exit)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        locked(&self.link.routes).open.remove(&self.id);
    }
}

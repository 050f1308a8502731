//! A sandbox's copy of the project: making it, and carrying changes over the guest's stream.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_base::error::{Error, ErrorKind, Result, session_ended};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_base::tasks::{blocking, locked, sleep_awake};
use cofferdam_base::wire::Frame;
use cofferdam_policy::boundary::{Boundary, InitialFiles, LinuxNames};
use cofferdam_protocol::sync::{Order, Reply, Request};
use cofferdam_protocol::{ToGuest, ToHost};

use super::link::{Channel, Down, Link};
use super::resources::SessionResources;
use crate::project::{Direction, Far, Findings, ProtectionMonitor, Synchronised, upload_initial_files};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct ProjectCopy {
    link: Arc<Link>,
    names: LinuxNames,
    synchronised: Mutex<Synchronised>,
}

/// What the first upload needs.
pub(super) struct InitialCopy {
    pub(super) boundary: Arc<Boundary>,
    /// When the search for the boundary's secrets began.
    pub(super) surveyed_at: SystemTime,
    pub(super) initial_files: InitialFiles,
    pub(super) observer: Observer,
}

/// The channel on which one synchronisation talks to the guest.
struct SyncChannel {
    channel: Channel,
    names: LinuxNames,
    progress: Option<Progress>,
}

struct Progress {
    observer: Observer,
    last_reported: Instant,
    files: u64,
    bytes: u64,
}

fn link_down_error(link: &Link) -> Error {
    match link.down() {
        Some(Down::Lost(cause)) => Error::new(ErrorKind::Lost, format_args!("the sandbox was lost: {cause}")),
        Some(Down::Closed) | None => session_ended(),
    }
}

impl Far for SyncChannel {
    fn send(&mut self, root: &Path, request: Request) -> Result<()> {
        if let (Some(progress), Request::Apply(orders)) = (&mut self.progress, &request) {
            progress.add(orders);
        }
        let sent = self.channel.link.sender.try_send(self.channel.id, &ToGuest::Sync(self.names.inside(root), request));
        sent.map_err(|cause| Error::new(ErrorKind::Io, "cannot ask the sandbox for its files").because(&cause))
    }

    fn receive(&mut self) -> Result<Reply> {
        let Channel { link, frames, .. } = &mut self.channel;
        let next = async {
            tokio::select! {
                biased;
                frame = frames.recv() => frame,
                () = sleep_awake(REPLY_TIMEOUT) => None,
            }
        };
        match link.runtime.block_on(next) {
            Some(Frame::Message(ToHost::Synced(Ok(reply)))) => Ok(reply),
            Some(Frame::Message(ToHost::Synced(Err(trouble)))) => Err(Error::unenforceable(
                format_args!("the sandbox has no folder for the project: {trouble}"),
                "use an image that has nothing at the project's path or at that of your home folder",
            )),
            Some(_) | None => {
                link.end(Down::Lost("it does not say what its files are".to_owned()));
                Err(link_down_error(link))
            }
        }
    }
}

impl Progress {
    fn add(&mut self, orders: &[Order]) {
        for order in orders {
            match order {
                Order::Data(bytes) => self.bytes += bytes.len() as u64,
                Order::Finish => self.files += 1,
                Order::Change(_) | Order::Abandon => {}
            }
        }
        if self.last_reported.elapsed() > PROGRESS_INTERVAL {
            self.last_reported = Instant::now();
            let files = self.files;
            let size = self.bytes >> 20;
            (self.observer)(Notice::progress(format_args!("copying the project: {files} files, {size} MiB so far")));
        }
    }
}

impl ProjectCopy {
    pub(super) async fn create(
        link: Arc<Link>,
        guard: Arc<ProtectionMonitor>,
        resources: Arc<SessionResources>,
        initial: InitialCopy,
    ) -> Result<Arc<Self>> {
        let InitialCopy { boundary, surveyed_at, initial_files, observer } = initial;
        blocking("copy the project", move || {
            let names = boundary.names.clone();
            let mut remote = SyncChannel { channel: link.open(), names: names.clone(), progress: None };
            let surroundings = (&resources.host, &resources.state, resources.folder.path.as_path());
            let mut synchronised = Synchronised::new((boundary, surveyed_at), guard, surroundings, &mut remote)?;
            for (target, source) in &initial_files.folders {
                if let Some(source) = source {
                    upload_initial_files(&mut remote, source, target)?;
                }
            }
            remote.progress = Some(Progress { observer, last_reported: Instant::now(), files: 0, bytes: 0 });
            synchronised.synchronise(&mut remote, Direction::Out, &|| ())?;
            Ok(Arc::new(Self { link, names, synchronised: synchronised.into() }))
        })
        .await
    }

    fn open_channel(&self) -> SyncChannel {
        SyncChannel { channel: self.link.open(), names: self.names.clone(), progress: None }
    }

    pub(super) async fn synchronise(self: &Arc<Self>, direction: Direction) -> Result<()> {
        let copy = self.clone();
        blocking("synchronise the project", move || {
            let mut synchronised = locked(&copy.synchronised);
            let writing = OnceLock::new();
            let mut remote = copy.open_channel();
            let before_write = || {
                writing.get_or_init(|| copy.link.begin_writing());
            };
            match synchronised.synchronise(&mut remote, direction, &before_write) {
                Err(breach) if breach.kind() == ErrorKind::Lost => {
                    copy.link.end(Down::Lost(breach.to_string()));
                    Err(link_down_error(&copy.link))
                }
                result => result,
            }
        })
        .await
    }

    /// This blocks.
    pub(super) fn renew(&self, boundary: Arc<Boundary>, surveyed_at: SystemTime) {
        locked(&self.synchronised).renew(boundary, surveyed_at);
    }

    /// `line` is the line of the command that has ended. This blocks.
    pub(super) fn take_findings(&self, line: &str) -> Result<Findings> {
        let mut synchronised = locked(&self.synchronised);
        synchronised.look_beside(&mut self.open_channel(), line)?;
        Ok(synchronised.take_findings())
    }
}

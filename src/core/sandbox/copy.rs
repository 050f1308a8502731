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
use crate::project::{Direction, Far, Findings, Guard, Synchronised, upload_initial_files};

const REPLY_PATIENCE: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Copy {
    link: Arc<Link>,
    names: LinuxNames,
    synchronised: Mutex<Synchronised>,
}

struct Asking {
    channel: Channel,
    names: LinuxNames,
    progress: Option<Progress>,
}

struct Progress {
    observer: Observer,
    said: Instant,
    files: u64,
    bytes: u64,
}

fn lost(link: &Link) -> Error {
    match link.down() {
        Some(Down::Lost(cause)) => Error::new(ErrorKind::Lost, format_args!("the sandbox was lost: {cause}")),
        Some(Down::Closed) | None => session_ended(),
    }
}

impl Far for Asking {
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
                () = sleep_awake(REPLY_PATIENCE) => None,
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
                Err(lost(link))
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
        if self.said.elapsed() > PROGRESS_INTERVAL {
            self.said = Instant::now();
            let (files, size) = (self.files, self.bytes >> 20);
            (self.observer)(Notice::progress(format_args!("copying the project: {files} files, {size} MiB so far")));
        }
    }
}

impl Copy {
    /// `drawn` is when the search for the boundary's secrets began.
    pub(super) async fn make(
        (link, guard, shared): (Arc<Link>, Arc<Guard>, Arc<SessionResources>),
        (boundary, drawn, initial_files): (Arc<Boundary>, SystemTime, InitialFiles),
        observer: Observer,
    ) -> Result<Arc<Self>> {
        blocking("copy the project", move || {
            let names = boundary.names.clone();
            let mut far = Asking { channel: link.open(), names: names.clone(), progress: None };
            let around = (&shared.host, &shared.state, shared.folder.path.as_path());
            let mut synchronised = Synchronised::new((boundary, drawn), guard, around, &mut far)?;
            for (target, source) in &initial_files.folders {
                source.as_ref().map_or(Ok(()), |source| upload_initial_files(&mut far, source, target))?;
            }
            far.progress = Some(Progress { observer, said: Instant::now(), files: 0, bytes: 0 });
            synchronised.synchronise(&mut far, Direction::Out, &|| ())?;
            Ok(Arc::new(Self { link, names, synchronised: synchronised.into() }))
        })
        .await
    }

    fn asking(&self) -> Asking {
        Asking { channel: self.link.open(), names: self.names.clone(), progress: None }
    }

    pub(super) async fn synchronise(self: &Arc<Self>, direction: Direction) -> Result<()> {
        let own = self.clone();
        blocking("synchronise the project", move || {
            let (mut synchronised, writing) = (locked(&own.synchronised), OnceLock::new());
            let mut far = own.asking();
            let is_about_to_write = || _ = writing.get_or_init(|| own.link.begin_writing());
            match synchronised.synchronise(&mut far, direction, &is_about_to_write) {
                Err(breach) if breach.kind() == ErrorKind::Lost => {
                    own.link.end(Down::Lost(breach.to_string()));
                    Err(lost(&own.link))
                }
                result => result,
            }
        })
        .await
    }

    /// This blocks.
    pub(super) fn renew(&self, boundary: Arc<Boundary>, drawn: SystemTime) {
        locked(&self.synchronised).renew(boundary, drawn);
    }

    /// `line` is that of the command which has ended. This blocks.
    pub(super) fn take_findings(&self, line: &str) -> Result<Findings> {
        let mut synchronised = locked(&self.synchronised);
        synchronised.look_beside(&mut self.asking(), line)?;
        Ok(synchronised.take_findings())
    }
}

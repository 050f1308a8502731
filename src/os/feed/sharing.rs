//! Sharing one inotify queue among processes.
//!
//! The first subscriber makes the queue and a socket. Every member answers on that socket, and passes all of the feed's
//! descriptors to a newcomer. So no member is in charge, and the feed lasts until the last one has gone.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, PipeReader, PipeWriter, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, WatchFlags};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use super::budget::Claims;
use super::event_log::{self, EventLog, Locked};
use crate::folder::OpenFolder;

/// If every member has been stopped, a newcomer starts another feed after this long.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(300);
const DESCRIPTORS: usize = 5;

/// What every member of a feed holds.
struct Descriptors {
    queue: OwnedFd,
    log_memory: OwnedFd,
    /// Wakes the members that wait for events which another has taken out of the queue.
    drained: OwnedFd,
    claim: File,
    listener: UnixListener,
}

/// Its fields are dropped in this order, so that the last member finds its own claim ended.
pub(super) struct Membership {
    descriptors: Arc<Descriptors>,
    _greeter: Greeter,
    claims: SweptOnDrop,
    /// See [`leave_to_the_kernel`].
    last_holder: Option<[UnixStream; 2]>,
    log: EventLog,
    /// As of when this member last asked the log.
    last_allowed_watch: u64,
}

/// The thread that answers newcomers.
struct Greeter {
    stop: PipeWriter,
    thread: Option<JoinHandle<()>>,
}

struct SweptOnDrop(Claims);

impl Membership {
    /// Joins the feed called `key`, or starts it.
    pub(super) fn join(feeds: &Path, key: &str) -> io::Result<Self> {
        let claims = Claims::open(feeds)?;
        let descriptors = Arc::new(Descriptors::find_or_create(&claims, key)?);
        Ok(Self {
            log: EventLog::open(&descriptors.log_memory)?,
            _greeter: Greeter::start(descriptors.clone())?,
            descriptors,
            claims: SweptOnDrop(claims),
            last_holder: None,
            last_allowed_watch: 0,
        })
    }

    /// Fails once the budget is used up.
    pub(super) fn add_watch(&mut self, folder: &OpenFolder, flags: WatchFlags) -> io::Result<i32> {
        let Descriptors { queue, claim, .. } = &*self.descriptors;
        let watch = inotify::add_watch(queue, folder.handle(), flags)?;
        // The kernel numbers a queue's watches as they are made.
        let number = u64::from(watch.unsigned_abs());
        if number > self.last_allowed_watch {
            self.last_allowed_watch = self.log.allow(number, || self.claims.0.extend(claim, queue))?;
        }
        Ok(watch)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.log.is_quiet(&self.descriptors.queue)
    }

    pub(super) fn take_events(&mut self) -> io::Result<Vec<u8>> {
        let Descriptors { queue, drained, .. } = &*self.descriptors;
        self.log.take_events(queue, || {
            // Its counter cannot fill up.
            let _ = rustix::io::write(drained, &1_u64.to_ne_bytes());
        })
    }

    #[cfg(feature = "runtime")]
    pub(super) fn bell_source(&self) -> io::Result<super::BellSource> {
        let Descriptors { queue, drained, .. } = &*self.descriptors;
        Ok(super::BellSource { queue: queue.try_clone()?, drained: drained.try_clone()? })
    }
}

impl Descriptors {
    fn find_or_create(claims: &Claims, key: &str) -> io::Result<Self> {
        let prefix = format!("{key}-");
        let locked = claims.lock()?;
        for claim in claims.live(&locked)? {
            if claim.path.file_name().unwrap_or_default().as_bytes().starts_with(prefix.as_bytes()) {
                match Self::receive(&claims.socket_of(&claim.path)) {
                    Ok(descriptors) => return Ok(descriptors),
                    Err(error) => tracing::debug!(%error, "no member of a feed answers"),
                }
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::create(claims, &format!("{prefix}{:x}", now.as_micros()), &locked)
    }

    fn create(claims: &Claims, name: &str, locked: &Locked<'_>) -> io::Result<Self> {
        let queue = event_log::new_queue()?;
        let log_memory = event_log::new_memory()?;
        let drained = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (claim, path) = claims.create(name, locked)?;
        let listener = UnixListener::bind(claims.socket_of(&path))?;
        // All members wake for a newcomer, and only one gets it.
        listener.set_nonblocking(true)?;
        Ok(Self { queue, log_memory, drained, claim, listener })
    }

    fn send(&self, newcomer: &UnixStream) -> io::Result<()> {
        let all = [
            self.queue.as_fd(),
            self.log_memory.as_fd(),
            self.drained.as_fd(),
            self.claim.as_fd(),
            self.listener.as_fd(),
        ];
        send_descriptors(newcomer, &all)
    }

    fn receive(socket: &Path) -> io::Result<Self> {
        let member = UnixStream::connect(socket)?;
        member.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::io::retry_on_intr(|| {
            recvmsg(&member, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let received: Vec<OwnedFd> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
            _ => Vec::new(),
        };
        match <[OwnedFd; DESCRIPTORS]>::try_from(received) {
            Ok([queue, log_memory, drained, claim, listener]) => {
                Ok(Self { queue, log_memory, drained, claim: claim.into(), listener: listener.into() })
            }
            Err(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The last close of a queue with watches waits for some 15 ms. Once the two sockets have been dropped, the kernel's
/// collector of unreachable sockets does that close instead.
fn leave_to_the_kernel(queue: &OwnedFd) -> io::Result<[UnixStream; 2]> {
    let (sender, receiver) = UnixStream::pair()?;
    send_descriptors(&sender, &[queue.as_fd(), receiver.as_fd()])?;
    Ok([receiver, sender])
}

impl Greeter {
    fn start(descriptors: Arc<Descriptors>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let greet = move || {
            if let Err(error) = greet_until(&stopped, &descriptors) {
                tracing::debug!(%error, "this member of a feed answers no more newcomers");
            }
        };
        let thread = thread::Builder::new().spawn(greet)?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

fn greet_until(stopped: &PipeReader, descriptors: &Descriptors) -> io::Result<()> {
    loop {
        let mut waiting = [PollFd::new(stopped, PollFlags::IN), PollFd::new(&descriptors.listener, PollFlags::IN)];
        match poll(&mut waiting, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if !waiting[0].revents().is_empty() {
            return Ok(());
        }
        match descriptors.listener.accept() {
            // A newcomer that gets nothing starts a feed of its own.
            Ok((newcomer, _)) => drop(descriptors.send(&newcomer)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // After a failure, the queue is closed in the usual way.
        self.last_holder = leave_to_the_kernel(&self.descriptors.queue).ok();
    }
}

impl Drop for Greeter {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take()
            && !thread.is_finished()
            && self.stop.write_all(&[0]).is_ok()
        {
            let _ = thread.join();
        }
    }
}

impl Drop for SweptOnDrop {
    fn drop(&mut self) {
        // After a failure, the next subscriber removes what is left.
        if let Ok(locked) = self.0.lock() {
            let _ = self.0.live(&locked);
        }
    }
}

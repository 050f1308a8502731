//! Letting several processes read one inotify queue, from which each event can be taken only once.
//!
//! Whoever reads the queue appends its events to a ring in shared memory. Each subscriber has its own place in that.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use crate::locking;

/// Of the ring, in bytes. That is about four times as many events as the kernel queues.
pub(super) const CAPACITY: u64 = 2 << 20;
const HEADER_SIZE: usize = 24;
/// A process that holds a lock for longer has been stopped, and the others do without.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct EventLog {
    file: File,
    /// How many of the bytes that were ever appended this subscriber has read.
    position: u64,
}

/// The log's state, which is read and written only under its lock.
#[derive(Clone, Copy)]
struct Header {
    /// How many bytes were ever appended.
    end: u64,
    /// True from before the queue is read until its events are in the ring. Whoever finds it so has lost some.
    is_draining: bool,
    /// The budget covers the watches with numbers up to this.
    last_allowed_watch: u64,
}

/// Holds the lock on a file until it is dropped.
pub(super) struct Locked<'a>(&'a File);

impl<'a> Locked<'a> {
    pub(super) fn acquire(file: &'a File) -> io::Result<Self> {
        let began = Instant::now();
        while !locking::try_lock(file)? {
            if began.elapsed() > LOCK_TIMEOUT {
                return Err(io::ErrorKind::TimedOut.into());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(Self(file))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(super) fn new_queue() -> io::Result<OwnedFd> {
    Ok(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
}

/// Takes all events out of `queue`. After an error, some are lost.
pub(super) fn drain(queue: impl AsFd) -> io::Result<Vec<u8>> {
    let mut events = Vec::new();
    let mut buffer = [0; 8192];
    // A job that writes all the time must not keep us here.
    while events.len() as u64 <= CAPACITY {
        match rustix::io::read(&queue, &mut buffer) {
            Ok(length) => events.extend_from_slice(&buffer[..length]),
            Err(Errno::AGAIN) => return Ok(events),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(io::Error::other("there are too many events"))
}

/// The memory of an empty log.
pub(super) fn new_memory() -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("cofferdam-feed", MemfdFlags::CLOEXEC)?);
    file.write_all_at(&[0; HEADER_SIZE], 0)?;
    Ok(file.into())
}

impl EventLog {
    /// Starts at the log's present end.
    pub(super) fn open(memory: &OwnedFd) -> io::Result<Self> {
        // A lock belongs to an open file, and all subscribers have been passed the same one.
        let file = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", memory.as_raw_fd()))?;
        let mut log = Self { file, position: 0 };
        log.position = {
            let _locked = Locked::acquire(&log.file)?;
            log.read_header()?.end
        };
        Ok(log)
    }

    /// Whether neither `queue` nor the log has anything new. This never waits.
    pub(super) fn is_quiet(&self, queue: &OwnedFd) -> bool {
        if !matches!(locking::try_lock(&self.file), Ok(true)) {
            return false;
        }
        let _locked = Locked(&self.file);
        let is_read = self.read_header().is_ok_and(|header| header.end == self.position && !header.is_draining);
        is_read && rustix::io::ioctl_fionread(queue) == Ok(0)
    }

    /// The events since the last call, whoever took them out of `queue`. An error means that some are missing.
    /// `on_drain` is called if this call takes any out.
    pub(super) fn take_events(&mut self, queue: &OwnedFd, on_drain: impl FnOnce()) -> io::Result<Vec<u8>> {
        let _locked = Locked::acquire(&self.file)?;
        let end = self.append_from(queue, on_drain)?;
        let start = std::mem::replace(&mut self.position, end);
        if end - start > CAPACITY {
            return Err(io::Error::other("the log no longer has them"));
        }
        let mut events = vec![0; (end - start) as usize];
        let (offset, room) = place_of(start, events.len());
        let (first, wrapped) = events.split_at_mut(room);
        self.file.read_exact_at(first, offset)?;
        self.file.read_exact_at(wrapped, HEADER_SIZE as u64)?;
        Ok(events)
    }

    /// Returns the new end. After a failure the header still says `is_draining`, which tells every subscriber.
    fn append_from(&self, queue: &OwnedFd, on_drain: impl FnOnce()) -> io::Result<u64> {
        let mut header = self.read_header()?;
        if header.is_draining {
            // This leaves every subscriber too far behind.
            header.end += CAPACITY + 1;
        } else if rustix::io::ioctl_fionread(queue)? == 0 {
            return Ok(header.end);
        }
        self.write_header(Header { is_draining: true, ..header })?;
        // Whoever this wakes has to wait for the lock, and then finds the events.
        on_drain();
        let events = drain(queue)?;
        let (offset, room) = place_of(header.end, events.len());
        let (first, wrapped) = events.split_at(room);
        self.file.write_all_at(first, offset)?;
        self.file.write_all_at(wrapped, HEADER_SIZE as u64)?;
        let end = header.end + events.len() as u64;
        self.write_header(Header { end, is_draining: false, ..header })?;
        Ok(end)
    }

    /// Returns the last watch that the budget covers. If that is before `watch`, `claim_more` first says how many more.
    pub(super) fn allow(&self, watch: u64, claim_more: impl FnOnce() -> io::Result<u64>) -> io::Result<u64> {
        let _locked = Locked::acquire(&self.file)?;
        let mut header = self.read_header()?;
        if header.last_allowed_watch < watch {
            header.last_allowed_watch = watch + claim_more()?;
            self.write_header(header)?;
        }
        Ok(header.last_allowed_watch)
    }

    fn read_header(&self) -> io::Result<Header> {
        let mut words = [[0; 8]; 3];
        self.file.read_exact_at(words.as_flattened_mut(), 0)?;
        let [end, is_draining, last_allowed_watch] = words.map(u64::from_ne_bytes);
        Ok(Header { end, is_draining: is_draining != 0, last_allowed_watch })
    }

    fn write_header(&self, header: Header) -> io::Result<()> {
        let words = [header.end, header.is_draining.into(), header.last_allowed_watch].map(u64::to_ne_bytes);
        self.file.write_all_at(words.as_flattened(), 0)
    }
}

/// Where in the file the byte at `position` is, and how many of `length` bytes fit from there to the ring's end.
fn place_of(position: u64, length: usize) -> (u64, usize) {
    let in_ring = position % CAPACITY;
    (HEADER_SIZE as u64 + in_ring, length.min((CAPACITY - in_ring) as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_that_dies_while_it_drains_makes_all_others_scan_once() {
        let queue = new_queue().unwrap();
        let memory = new_memory().unwrap();
        let [dying, mut first, mut second] = [(); 3].map(|()| EventLog::open(&memory).unwrap());
        assert!(first.is_quiet(&queue));
        dying.write_header(Header { is_draining: true, ..dying.read_header().unwrap() }).unwrap();
        for log in [&mut first, &mut second] {
            assert!(!log.is_quiet(&queue));
            assert!(log.take_events(&queue, || ()).is_err());
            assert!(log.take_events(&queue, || ()).unwrap().is_empty());
        }
    }
}

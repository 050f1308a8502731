//! The raw system calls that no safe wrapper offers. All of them rely on the guest having one thread.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::event::{self, FdSetElement, FdSetIter, PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};

/// Linux's default ceiling, which is above that of macOS.
const MAX_DESCRIPTORS: u64 = 1 << 20;

fn check(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Runs `child` in a new process, which exits with what it returns.
pub(crate) fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: with one thread, no lock is held by anyone that the child would lack.
    after_fork(unsafe { libc::fork() }.into(), child)
}

/// Like [`fork`], for a child that does no more than prepare an `exec`. On Linux it borrows our
/// memory until then, which saves copying and discarding it. So it should not allocate: it may be killed midway.
#[cfg(target_os = "linux")]
pub(crate) fn fork_to_exec(mut child: impl FnMut() -> u8) -> io::Result<Pid> {
    const STACK: usize = 1 << 20;
    extern "C" fn enter(child: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the reference made below, which the waiting parent does not use.
        unsafe { (*child.cast::<&mut dyn FnMut() -> u8>())().into() }
    }
    let mut child: &mut dyn FnMut() -> u8 = &mut child;
    let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: our one thread waits until the child has left this memory, so the two never run at
    // once, and the stack outlives its use.
    let pid = check(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut child).cast()) })?;
    Pid::from_raw(pid as i32).ok_or_else(|| io::ErrorKind::Other.into())
}

#[cfg(not(target_os = "linux"))]
pub(crate) use fork as fork_to_exec;

pub(crate) fn replace_environment(variables: &[(OsString, OsString)]) {
    let text = |text: &OsString| CString::new(text.as_encoded_bytes()).unwrap_or_default();
    // SAFETY: no other thread reads the environment, and the C library copies the strings.
    unsafe {
        for (name, _) in std::env::vars_os() {
            libc::unsetenv(text(&name).as_ptr());
        }
        for (name, value) in variables {
            libc::setenv(text(name).as_ptr(), text(value).as_ptr(), 1);
        }
    }
}

/// For a process that will neither print nor start another.
pub(crate) fn close_standard_streams() {
    for fd in 0..3 {
        // SAFETY: no value owns these, and the caller does not use them again.
        unsafe { libc::close(fd) };
    }
}

/// Takes the `result` of a fork. The parent gets the child's id; the child runs `child` and exits.
fn after_fork(result: i64, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    if let Some(pid) = Pid::from_raw(check(result)? as i32) {
        return Ok(pid);
    }
    let status = child();
    // SAFETY: skipping destructors is the point: the values on the stack are the parent's.
    unsafe { libc::_exit(status.into()) }
}

pub(crate) fn make_fifo(path: &std::path::Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the path is a C string that outlives the call.
    check(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }).map(drop)
}

fn set_disposition(signal: libc::c_int, disposition: libc::sighandler_t) {
    // SAFETY: the disposition is SIG_DFL or SIG_IGN, so no handler of ours ever runs.
    unsafe { libc::signal(signal, disposition) };
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: a zeroed set is valid, and `fill` only writes within it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

fn set_mask(set: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, std::ptr::null_mut()) };
}

/// Undoes what a caller ignored or blocked (`nohup`, a shell's `&`), which commands would inherit.
pub(crate) fn reset_signals() {
    for signal in 1..32 {
        if signal != libc::SIGPIPE {
            set_disposition(signal, libc::SIG_DFL);
        }
    }
    unblock_signals();
}

pub(crate) fn unblock_signals() {
    set_mask(&signal_set(libc::sigemptyset));
}

pub(crate) fn usage_of_ended_children() -> cofferdam_protocol::ResourceUsage {
    const BLOCK: u64 = 512;
    const MEMORY_UNIT: u64 = if cfg!(target_os = "macos") { 1 } else { 1024 };
    // SAFETY: zeros are a valid `rusage`, and the call writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    cofferdam_protocol::ResourceUsage {
        cpu_seconds: (microseconds(usage.ru_utime) + microseconds(usage.ru_stime)) as f64 / 1e6,
        peak_memory_bytes: usage.ru_maxrss as u64 * MEMORY_UNIT,
        written_bytes: usage.ru_oublock as u64 * BLOCK,
    }
}

/// Has the kernel reap children, so that no zombie ever waits for the event loop.
pub(crate) fn reap_automatically() {
    set_disposition(libc::SIGCHLD, libc::SIG_IGN);
}

/// From now on signals, `SIGCHLD` included, arrive only through [`next_signal`].
pub(crate) fn queue_signals() {
    set_mask(&signal_set(libc::sigfillset));
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing. macOS discards a blocked SIGCHLD that has none.
    unsafe { libc::signal(libc::SIGCHLD, nothing as *const () as libc::sighandler_t) };
}

pub(crate) fn next_signal() -> Option<Signal> {
    let mut signal = 0;
    // SAFETY: both pointers are to live locals.
    unsafe { libc::sigwait(&signal_set(libc::sigfillset), &mut signal) };
    Signal::from_named_raw(signal)
}

/// Closes every descriptor above standard error but `keep`. For a forked child that will never
/// return to the values that own them.
pub(crate) fn close_others(keep: Option<BorrowedFd<'_>>) {
    let keep = keep.map_or(2, |fd| fd.as_raw_fd());
    #[cfg(target_os = "linux")]
    {
        let close = |first: i32, last: i32| {
            // SAFETY: the caller never uses or drops the owners of these descriptors again.
            first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
        };
        if close(3, keep - 1) && close(keep + 1, i32::MAX) {
            return;
        }
    }
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let open: Vec<i32> = match std::fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect(),
        // As when no descriptor is left to list them with. Then every number is tried.
        Err(_) => {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
            (0..limit.map_or(MAX_DESCRIPTORS, |limit| limit.min(MAX_DESCRIPTORS)) as i32).collect()
        }
    };
    for fd in open.into_iter().filter(|&fd| fd > 2 && fd != keep) {
        // SAFETY: as above.
        unsafe { libc::close(fd) };
    }
}

/// A descriptor, and whether it is to be read (`IN`) or written (`OUT`).
type Interest<'a> = (BorrowedFd<'a>, PollFlags);

/// Sleeps until a descriptor is ready or the time is up, and says of each whether it is ready.
pub(crate) fn wait_for(fds: &[Interest<'_>], timeout: Option<&Timespec>) -> Result<Vec<bool>, Errno> {
    // On macOS `poll` calls a terminal invalid at once. That only wastes time, as our descriptors
    // never block, so it still serves for numbers that are too high for `select`.
    let fits = |(fd, _): &Interest<'_>| (fd.as_raw_fd() as usize) < libc::FD_SETSIZE;
    if cfg!(target_os = "macos") && fds.iter().all(fits) { select(fds, timeout) } else { poll(fds, timeout) }
}

fn poll(fds: &[Interest<'_>], timeout: Option<&Timespec>) -> Result<Vec<bool>, Errno> {
    let mut fds: Vec<_> = fds.iter().map(|&(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
    event::poll(&mut fds, timeout)?;
    Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
}

fn select(fds: &[Interest<'_>], timeout: Option<&Timespec>) -> Result<Vec<bool>, Errno> {
    let bound = fds.iter().map(|(fd, _)| fd.as_raw_fd() + 1).max().unwrap_or(0);
    let mut read = vec![FdSetElement::default(); event::fd_set_num_elements(fds.len(), bound)];
    let mut write = read.clone();
    for &(fd, flags) in fds {
        let set = if flags == PollFlags::OUT { &mut write } else { &mut read };
        event::fd_set_insert(set, fd.as_raw_fd());
    }
    // SAFETY: every descriptor in the sets is borrowed, and so open, for the whole call.
    unsafe { event::select(bound, Some(&mut read), Some(&mut write), None, timeout) }?;
    let mut ready = Vec::with_capacity(fds.len());
    for &(fd, flags) in fds {
        let set = if flags == PollFlags::OUT { &write } else { &read };
        ready.push(FdSetIter::new(set).any(|member| member == fd.as_raw_fd()));
    }
    Ok(ready)
}

#[cfg(target_os = "macos")]
pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    let mut pids = vec![0i32; 4096];
    let size = size_of_val(pids.as_slice()) as libc::c_int;
    // SAFETY: the buffer is as long as `size` says.
    unsafe { libc::proc_listchildpids(parent.as_raw_pid(), pids.as_mut_ptr().cast(), size) };
    pids.into_iter().filter(|&pid| pid > 0).filter_map(Pid::from_raw).collect()
}

#[cfg(target_os = "linux")]
pub(crate) use linux::*;

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Like [`fork`], with the child in new namespaces.
    pub(crate) fn fork_into(namespaces: libc::c_int, child: impl FnOnce() -> u8) -> io::Result<Pid> {
        // SAFETY: without a new stack this is a fork, and there is one thread. The C library's
        // cached thread id goes stale, which only pthread calls would notice.
        after_fork(unsafe { libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0, 0, 0, 0) }, child)
    }

    /// Sets `MOUNT_ATTR_*` flags on the mount at `fd`, and with `AT_RECURSIVE` on all below it.
    pub(crate) fn restrict_mount(fd: BorrowedFd<'_>, attributes: u64, flags: libc::c_int) -> io::Result<()> {
        change_mount(fd, libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 }, flags)
    }

    /// Has the mount at `fd` and its later copies show each other's new mounts.
    pub(crate) fn share_mount(fd: BorrowedFd<'_>) -> io::Result<()> {
        #[allow(clippy::useless_conversion, reason = "its width depends on the system")]
        let propagation = libc::MS_SHARED.into();
        change_mount(fd, libc::mount_attr { attr_set: 0, attr_clr: 0, propagation, userns_fd: 0 }, 0)
    }

    fn change_mount(fd: BorrowedFd<'_>, change: libc::mount_attr, flags: libc::c_int) -> io::Result<()> {
        let flags = flags | libc::AT_EMPTY_PATH;
        // SAFETY: the kernel reads exactly the structure whose size is passed.
        check(unsafe {
            libc::syscall(libc::SYS_mount_setattr, fd.as_raw_fd(), c"".as_ptr(), flags, &change, size_of_val(&change))
        })
        .map(drop)
    }

    pub(crate) fn owning_user_namespace(namespace: BorrowedFd<'_>) -> io::Result<std::os::fd::OwnedFd> {
        // SAFETY: the request takes no argument, and returns a new descriptor that nothing else owns.
        unsafe {
            let fd = check(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS as _))?;
            Ok(std::os::fd::FromRawFd::from_raw_fd(fd as i32))
        }
    }

    /// Takes over a descriptor that this process has inherited, and that no value owns. None if it is not open.
    pub(crate) fn take_descriptor(number: i32) -> Option<std::os::fd::OwnedFd> {
        // SAFETY: the descriptor is shown to be open, and the caller says that it has no other owner.
        unsafe { (libc::fcntl(number, libc::F_GETFD) >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(number)) }
    }

    /// Moves a descriptor to `number`, in place of any that is there and that the caller never uses again.
    pub(crate) fn renumber(descriptor: std::os::fd::OwnedFd, number: i32) -> io::Result<std::os::fd::OwnedFd> {
        if descriptor.as_raw_fd() == number {
            return Ok(descriptor);
        }
        // SAFETY: the copy is new, so nothing else owns it.
        unsafe {
            check(libc::dup2(descriptor.as_raw_fd(), number))?;
            Ok(std::os::fd::FromRawFd::from_raw_fd(number))
        }
    }

    pub(crate) fn raise_loopback() -> io::Result<()> {
        use rustix::net::{AddressFamily, SocketType, socket};
        let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        // SAFETY: all-zero is a valid `ifreq`, and SIOCSIFFLAGS reads one.
        check(unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
            request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
            libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
        })
        .map(drop)
    }
}

/// Moves this process into a new user namespace.
#[cfg(target_os = "linux")]
pub(crate) fn unshare_user() -> std::io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break Rust's assumptions, and this does not.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWUSER) }?)
}

/// Moves this process into a new network namespace.
#[cfg(target_os = "linux")]
pub(crate) fn unshare_network() -> Result<(), Errno> {
    // SAFETY: as above.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }
}

/// Moves this process into a copy of its mount namespace.
#[cfg(target_os = "linux")]
pub(crate) fn unshare_mounts() -> Result<(), Errno> {
    // SAFETY: as above.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn both_ways_to_wait_see_data_room_and_the_end() {
        for wait in [poll, select] {
            let now = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });
            let (reader, writer) = rustix::pipe::pipe().unwrap();
            let fds = [(reader.as_fd(), PollFlags::IN), (writer.as_fd(), PollFlags::OUT)];
            assert_eq!(wait(&fds, now), Ok(vec![false, true]));
            rustix::io::write(&writer, b"x").unwrap();
            assert_eq!(wait(&fds, now), Ok(vec![true, true]));
            rustix::io::read(&reader, &mut [0]).unwrap();
            drop(writer);
            assert_eq!(wait(&[(reader.as_fd(), PollFlags::IN)], None), Ok(vec![true]));
        }
    }
}

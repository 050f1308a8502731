//! Keeping all of a user's feeds within half of the inotify watches that the kernel allows that user.
//!
//! Each queue has a *claim*: a file that says how many watches it may hold. The file is locked for as long as the queue
//! exists, so a claim ends however its processes do.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::event_log::Locked;
use crate::absence::unless_absent;

const CLAIM: &str = "claim";
/// The extension of the socket beside a claim.
const SOCKET: &str = "socket";
/// The machine's limit, and that of our user namespace.
const LIMIT_FILES: [&str; 2] = ["/proc/sys/fs/inotify/max_user_watches", "/proc/sys/user/max_inotify_watches"];
/// The least that any kernel starts with.
const USUAL_LIMIT: u64 = 8192;

/// The folder with the claims. Its lock is held while they are read or changed.
pub(super) struct Claims {
    path: PathBuf,
    folder: File,
}

pub(super) struct LiveClaim {
    pub(super) path: PathBuf,
    watches: u64,
}

/// How many watches all feeds together may hold.
pub(super) fn total() -> u64 {
    let read = |file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok();
    let limit = LIMIT_FILES.into_iter().filter_map(read).min().unwrap_or(USUAL_LIMIT);
    // The margin is for the few watches with which each holder follows its socket.
    let margin = (limit / 8).min(1024);
    limit / 2 - margin
}

pub(super) fn used_up() -> io::Error {
    io::Error::other("the rest of the inotify watches are left to other programs")
}

/// How many watches a queue that `holds` some should claim, while `others` are claimed. None if it holds too many.
fn next_claim(holds: u64, others: u64, total: u64) -> Option<u64> {
    let available = total.saturating_sub(others);
    // Large steps are few, and small ones leave more to other projects.
    let step = holds.max(64).min(total / 16);
    (holds <= available).then(|| (holds + step).min(available))
}

fn count_watches(queue: &OwnedFd) -> io::Result<u64> {
    let description = File::open(format!("/proc/self/fdinfo/{}", queue.as_raw_fd()))?;
    let mut count = 0;
    for line in BufReader::new(description).split(b'\n') {
        if line?.starts_with(b"inotify ") {
            count += 1;
        }
    }
    Ok(count)
}

fn watches_in(claim: &File) -> io::Result<u64> {
    let mut bytes = [0; 8];
    claim.read_at(&mut bytes, 0)?;
    Ok(u64::from_le_bytes(bytes))
}

impl Claims {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.to_owned(), folder: File::open(path)? })
    }

    pub(super) fn lock(&self) -> io::Result<Locked<'_>> {
        Locked::acquire(&self.folder)
    }

    /// A path to the socket of the claim at `claim`, which is short enough for a socket wherever the folder is.
    pub(super) fn socket_of(&self, claim: &Path) -> PathBuf {
        let folder = PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd()));
        folder.join(claim.file_name().unwrap_or_default()).with_extension(SOCKET)
    }

    /// Also removes the files of the queues that have ended.
    pub(super) fn live(&self, _: &Locked<'_>) -> io::Result<Vec<LiveClaim>> {
        let mut live = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != CLAIM) {
                continue;
            }
            let Some(file) = unless_absent(File::open(&path))? else { continue };
            if crate::locking::try_lock(&file)? {
                unless_absent(fs::remove_file(path.with_extension(SOCKET)))?;
                unless_absent(fs::remove_file(&path))?;
            } else {
                live.push(LiveClaim { path, watches: watches_in(&file)? });
            }
        }
        Ok(live)
    }

    /// A claim to no watches yet, and its path.
    pub(super) fn create(&self, name: &str, _: &Locked<'_>) -> io::Result<(File, PathBuf)> {
        let path = self.path.join(format!("{name}.{CLAIM}"));
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()?;
        Ok((file, path))
    }

    /// Raises `claim` to cover what `queue` holds, and returns how many more watches it covers.
    pub(super) fn extend(&self, claim: &File, queue: &OwnedFd) -> io::Result<u64> {
        let holds = count_watches(queue)?;
        let locked = self.lock()?;
        let claimed: u64 = self.live(&locked)?.iter().map(|claim| claim.watches).sum();
        let others = claimed.saturating_sub(watches_in(claim)?);
        let next = next_claim(holds, others, total()).ok_or_else(used_up)?;
        claim.write_all_at(&next.to_le_bytes(), 0)?;
        Ok(next - holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_grows_in_steps_and_never_past_what_others_leave() {
        assert_eq!(next_claim(1, 0, 16_000), Some(65));
        assert_eq!(next_claim(500, 0, 16_000), Some(1_000));
        assert_eq!(next_claim(5_000, 0, 16_000), Some(6_000));
        assert_eq!(next_claim(5_000, 10_500, 16_000), Some(5_500));
        assert_eq!(next_claim(5_000, 11_001, 16_000), None);
    }
}

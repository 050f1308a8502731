//! What git's helper is told, and what it asks of the host. The helper is not trusted: the host judges each change.
//!
//! A message is its length in four bytes, and then postcard.

use std::io;
use std::path::PathBuf;

use cofferdam_os::os_path;
use serde::{Deserialize, Serialize};

/// In the support folder: the [`Plan`].
pub const PLAN: &str = "git-plan";
/// In the support folder: the programs that the helper is mounted over, each under its whole path.
pub const REAL: &str = "real";
/// In the support folder: where the helper is `git`, for `PATH`.
pub const PROGRAMS: &str = "bin";
/// Where the guest listens for helpers.
#[allow(dead_code, reason = "only the guest has to know")]
pub const SOCKET: &str = "/dev/shm/.cofferdam-git";
/// The largest protected file that git can change.
pub const MAX_CONTENT: usize = 16 << 20;
const MAX_MESSAGE: usize = MAX_CONTENT + (64 << 10);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The files that `git stash` is to leave, since they decide the boundary.
    #[serde(with = "os_path")]
    pub unstashed: Vec<PathBuf>,
    #[serde(with = "os_path")]
    pub workspace: PathBuf,
    /// The top of the checkout around it.
    #[serde(with = "os_path")]
    pub top: PathBuf,
    /// Names of the workspace under which git would not find its repository.
    #[serde(with = "os_path")]
    pub other_names: Vec<PathBuf>,
    /// Protected and forbidden paths, for where git's calls cannot be listened to.
    #[serde(with = "os_path")]
    pub guarded: Vec<PathBuf>,
    /// Protected paths, under each of their names. No mount is on one that is absent.
    #[serde(with = "os_path")]
    pub protected: Vec<PathBuf>,
    /// The user signs commits, and the key is out of view.
    pub is_unsigned: bool,
}

/// How the guest is to offer the helper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// A folder to put first on `PATH`, where that has a git.
    #[serde(with = "os_path")]
    pub programs: Option<PathBuf>,
    pub listens: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Commits are about to leave the repository.
    NoteCommits,
    /// The path is as the sandbox names it, with no link on the way.
    Change(#[serde(with = "os_path")] PathBuf, Change),
    /// Git has ended, and has written these protected files itself, since no mount is on them. May they stay?
    Judge(#[serde(with = "os_path")] Vec<PathBuf>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Nothing yet: may git change this path at all?
    Intend,
    Write {
        content: Vec<u8>,
        mode: u32,
    },
    Link(#[serde(with = "os_path")] PathBuf),
    Remove,
    MakeFolder {
        mode: u32,
    },
    RemoveFolder,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// It is no path that the host changes for git, so the sandbox's mounts decide.
    NotOurs,
    Refused {
        why: String,
        remedy: String,
    },
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    Ok(bytes)
}

/// The length of the message that starts with these bytes.
pub fn length(start: [u8; 4]) -> io::Result<usize> {
    match u32::from_le_bytes(start) as usize {
        length if length > MAX_MESSAGE => Err(io::ErrorKind::FileTooLarge.into()),
        length => Ok(length),
    }
}

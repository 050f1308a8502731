//! All that a profile is made from.

use std::path::PathBuf;

use cofferdam_policy::boundary::Exposure;

use super::network::Reach;

/// What a profile is made from. Its paths have no links in them.
#[derive(Clone)]
pub(super) struct Request {
    /// Parents first.
    pub(super) rules: Vec<(PathBuf, Exposure)>,
    pub(super) reach: Reach,
    pub(super) workspace: PathBuf,
    pub(super) real_home: PathBuf,
    pub(super) home: PathBuf,
    pub(super) tmp: PathBuf,
    /// The folder of the package cache that is `~/.cache`.
    pub(super) cache: PathBuf,
    pub(super) support: PathBuf,
    pub(super) guest: PathBuf,
    pub(super) user_temp: PathBuf,
    pub(super) user_cache: PathBuf,
    /// The text of a profile file, which takes the place of our grants.
    pub(super) custom: Option<String>,
    pub(super) has_ssh_agent: bool,
    /// The sockets in the host's temporary folders, which commands could otherwise move into their own.
    pub(super) host_sockets: Vec<PathBuf>,
}

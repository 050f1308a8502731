//! Who made a file or a commit: the user, or a command in a sandbox.

mod commit_set;
mod commits;
mod forgotten;
pub(super) mod ledger;
mod new_commits;
pub(super) mod origins;
pub(super) mod pushed;
pub(super) mod refs;
pub(super) mod remote;
pub(super) mod vet;

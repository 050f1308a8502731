//! Who made a file or a commit: the user, or a command in a sandbox.

mod commits;
mod forgotten;
pub(super) mod ledger;
pub(super) mod origins;
pub(super) mod refs;
mod remote;
pub(super) mod vet;

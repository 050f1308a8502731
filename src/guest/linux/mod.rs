//! What only a Linux guest does: making namespaces, and giving up privileges.

mod filesystem;
mod harden;
mod launch;
mod seccomp;

pub(crate) use harden::{harden, offer_to_oom_killer};
pub(crate) use launch::launch;

//! The provider `kubernetes`: each sandbox is a Job with one pod, whose first process becomes the guest.

mod admitted;
mod api;
mod cluster;
mod pending;
mod spec;
mod stream;
mod template;

pub use cluster::Cluster;

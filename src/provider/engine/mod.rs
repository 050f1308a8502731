//! Docker and Podman, through their HTTP API.

mod bridge;
mod cause;
mod client;
mod containers;
mod created;
mod endpoint;
mod many_mounts;
mod premises;
mod service;
mod shortcut;
mod spec;

pub(super) use cause::start_remedy;
pub(crate) use cause::{Cause, Trouble, status_of};
use client::redirected;
pub(crate) use client::{Engine, Flavor, Search};
pub(crate) use containers::{Containers, Image};
pub(crate) use endpoint::Endpoint;

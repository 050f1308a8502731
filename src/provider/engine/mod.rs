//! Docker and Podman, through their HTTP API.

mod client;
mod containers;
mod endpoint;
mod service;
mod shortcut;
mod spec;

use client::redirected;
pub(super) use client::start_remedy;
pub(crate) use client::{Engine, Flavor, Search, cause_of, status_of};
pub(crate) use containers::{Containers, Image};
pub(crate) use endpoint::Endpoint;

//! Docker and Podman, through their HTTP API.

mod bridge;
mod cause;
mod client;
mod containers;
mod created;
mod direct_socket;
mod endpoint;
mod initial_files;
mod lifecycle;
mod live_mounts;
mod many_mounts;
mod search;
mod service;
mod spec;

pub use cause::FailureKind;
pub(super) use cause::start_remedy;
pub(crate) use cause::{Cause, status_of};
pub use client::Engine;
pub(crate) use client::Flavor;
use client::redirected;
pub use containers::Containers;
pub(crate) use containers::Image;
pub use endpoint::Endpoint;
pub use search::Search;

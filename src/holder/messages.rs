//! What a holder and its clients say to each other.

use crate::command::Command;
use crate::settings::GlobalSandboxOptions;
use serde::{Deserialize, Serialize};

/// A client and a holder must be the same build to understand each other.
pub(super) const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCE_HASH"));

/// There is one conversation per connection.
pub(super) const CHANNEL: u32 = 0;

/// The first message of a connection. This is the same in every build, so that `stop` always works.
#[derive(Serialize, Deserialize)]
pub(super) enum Greeting {
    Stop,
    Hello { build: String },
}

/// Follows [`Greeting::Hello`], and is answered with updates.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) options: GlobalSandboxOptions,
    pub(super) purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Run(Box<Command>),
    Job(crate::command::jobs::Request),
    /// Live until stopped.
    Keep,
}

/// What a new holder reads from its standard input.
#[derive(Serialize, Deserialize)]
pub(super) struct StartOrder {
    pub(super) options: GlobalSandboxOptions,
    pub(super) name: String,
}

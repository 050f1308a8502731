//! Named sessions: each lives in a small detached process, behind a socket in the state folder.

mod client;
mod server;

pub use client::NamedSession;
use serde::{Deserialize, Serialize};
pub use server::Holder;

use crate::command::Command;
use crate::settings::GlobalSandboxOptions;

/// A client and a holder must be the same build to understand each other.
const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("SOURCE_HASH"));
/// There is one conversation per connection.
const CHANNEL: u32 = 0;

/// The first message of a connection. This is the same in every build, so that `stop` always works.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Stop,
    Hello { build: String },
}

/// Follows [`Greeting::Hello`], and is answered with updates.
#[derive(Serialize, Deserialize)]
struct Request {
    options: GlobalSandboxOptions,
    purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
enum Purpose {
    Run(Box<Command>),
    Job(crate::command::jobs::Request),
    /// Live until stopped.
    Keep,
}

/// What a new holder reads from its standard input.
#[derive(Serialize, Deserialize)]
struct StartOrder {
    options: GlobalSandboxOptions,
    name: String,
}

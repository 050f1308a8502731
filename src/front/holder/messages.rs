//! What a holder and its clients say to each other.

use cofferdam_base::error::{Result, too_large};
use cofferdam_core::command::Command;
use cofferdam_policy::settings::GlobalSandboxOptions;
use cofferdam_protocol::frame;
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
    pub(super) caller: Caller,
    pub(super) purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    Run(Box<Command>),
    Job(cofferdam_core::command::jobs::Request),
    /// Live until stopped.
    Keep,
    /// The options that this caller's commands get.
    Describe,
    Explain(#[serde(with = "cofferdam_os::os_path")] std::path::PathBuf),
}

/// What a new holder reads from its standard input.
#[derive(Serialize, Deserialize)]
pub(super) struct StartOrder {
    pub(super) caller: Caller,
    pub(super) name: String,
    /// Whether it is to live until it is stopped.
    pub(super) is_kept: bool,
    /// The process of the agent that it is to end with.
    pub(super) agent: Option<u32>,
}

/// Who is calling.
#[derive(Serialize, Deserialize)]
pub(super) struct Caller {
    #[serde(with = "cofferdam_policy::settings::WholeOptions")]
    pub(super) options: GlobalSandboxOptions,
    pub(super) tracing: Option<Detail>,
}

/// How much of the holder's trace a client wants.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Detail {
    Decisions,
    Everything,
}

impl Caller {
    pub(super) fn new(options: &GlobalSandboxOptions) -> Self {
        let tracing = if tracing::enabled!(tracing::Level::TRACE) {
            Some(Detail::Everything)
        } else {
            tracing::enabled!(tracing::Level::DEBUG).then_some(Detail::Decisions)
        };
        Self { options: options.clone(), tracing }
    }
}

pub(super) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    frame::encode_message(CHANNEL, message).map_err(|_| too_large())
}

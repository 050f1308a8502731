//! Named sessions: each lives in a small detached process, behind a socket in the state folder.

mod client;
mod conversation;
mod kept;
mod launch;
mod messages;
mod relay;
mod server;
mod trace;

pub use client::NamedSession;
pub use server::Holder;

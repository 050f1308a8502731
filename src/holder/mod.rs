//! Named sessions: each lives in a small detached process, behind a socket in the state folder.

mod client;
mod messages;
mod server;

pub use client::NamedSession;
pub use server::Holder;

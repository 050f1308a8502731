//! The way out of a sandbox. The guest relays connections here; the host judges each one and dials.

mod authority;
mod carry;
mod dial;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
mod fuzz_interception;
mod http;
mod intercept;
mod judge;
mod placeholder;
mod reply;
mod roots;
mod scrub;
mod sockets;
mod socks;
pub mod ssh_agent;
mod swap;
mod upstream;
mod vault;
mod websocket;

use std::sync::Arc;

pub use dial::{Egress, OnUse, SecretUse};
use dial::{Failure, PATIENCE, Route, patiently};
pub use dns::Names;
pub use judge::{Answer, Judge, Ruling, Target};
pub use sockets::Stream;
pub use sockets::{connect, splice};
use tokio::io::{AsyncBufReadExt, BufReader};
use upstream::Traffic;
pub use upstream::{USER_PROXY, Upstream};
pub use vault::{Keyring, Vault};

impl Egress {
    /// Serves a client of the proxy port, in whichever protocol it opens with.
    pub async fn serve_proxy(self: Arc<Self>, client: impl Stream) {
        let mut client = BufReader::new(client);
        let first = tokio::time::timeout(PATIENCE, client.fill_buf()).await.map(|read| read.ok()?.first().copied());
        match first {
            Ok(Some(socks::VERSION)) => socks::serve(&self, client).await,
            Ok(Some(_)) => http::serve(self, client).await,
            _ => {}
        }
    }
}

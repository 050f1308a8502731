//! The way out of a sandbox. The guest relays connections here; the host judges each one and dials.

mod authority;
mod dial;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
mod fuzz_interception;
mod http;
mod intercept;
mod java_store;
mod judge;
mod placeholder;
mod relay;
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

use dial::{CONNECT_TIMEOUT, Failure, Route, with_connect_timeout};
pub use dial::{Egress, OnSecretUse, SecretUse};
pub use dns::DnsTable;
pub use judge::{Answer, Judge, Ruling, Target};
pub use sockets::{Stream, connect, splice};
use tokio::io::{AsyncBufReadExt, BufReader};
use upstream::Traffic;
pub use upstream::{USER_PROXY, Upstream};
pub use vault::{Keyring, Vault};

impl Egress {
    /// Serves a client of the proxy port, in whichever protocol it opens with.
    pub async fn serve_proxy(self: Arc<Self>, client: impl Stream) {
        let mut client = BufReader::new(client);
        let Ok(Ok(received)) = tokio::time::timeout(CONNECT_TIMEOUT, client.fill_buf()).await else { return };
        match received.first().copied() {
            Some(socks::VERSION) => socks::serve(&self, client).await,
            Some(_) => http::serve(self, client).await,
            None => {}
        }
    }
}

//! The way out of a sandbox. The guest relays connections here; the host judges each one and dials.

mod authority;
mod decoding;
mod dial;
mod dns;
mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(any(test, fuzzing))]
mod fuzz_interception;
mod grpc;
mod http;
mod intercept;
mod issued;
mod java_store;
mod judge;
mod keyring;
mod listener;
mod login;
mod misuse;
mod placeholder;
mod relay;
mod reply;
mod roots;
mod scrub;
mod server;
mod sockets;
mod socks;
pub mod ssh_agent;
mod swap;
mod upstream;
mod vault;
mod verifier;
mod websocket;

use std::sync::Arc;

pub use dial::Egress;
use dial::{CONNECT_TIMEOUT, Failure, Route, with_connect_timeout};
pub use dns::DnsTable;
pub use judge::{Answer, Judge, Ruling, Target};
pub use keyring::{Keyring, Renew};
pub use listener::{Listener, SecretUse};
pub use sockets::{Stream, connect, splice};
use tokio::io::{AsyncBufReadExt, BufReader};
use upstream::Traffic;
pub use upstream::{USER_PROXY, Upstream};
pub use vault::Vault;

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

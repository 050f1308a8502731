//! Relaying a connection that has been allowed and made, however the command asked for it.

use tokio::net::TcpStream;

use super::dial::Egress;
use super::sockets::{Stream, splice};
use super::{Target, intercept};

impl Egress {
    /// Intercepts a connection to a secret's host. Any other connection is copied unread.
    pub(super) async fn relay(&self, client: impl Stream, target: &Target, server: TcpStream) {
        match self.keyring.as_ref().filter(|keyring| !keyring.for_target(target).is_empty()) {
            None => splice(client, server).await,
            Some(keyring) => {
                if let Err(error) = intercept::serve(self, keyring, client, target, server).await {
                    tracing::debug!(%target, %error, "an intercepted connection has ended");
                }
            }
        }
    }

    /// Serves a client that connected to the address that our DNS gave it for `target`.
    pub async fn serve_direct(&self, client: impl Stream, target: &Target) {
        if let Ok(server) = self.dial(target).await {
            self.relay(client, target, server).await;
        }
    }
}

//! Relaying a connection that has been allowed and made, however the command asked for it.

use std::sync::Arc;

use tokio::net::TcpStream;

use super::dial::Egress;
use super::sockets::{Stream, splice};
use super::{Target, intercept};

impl Egress {
    /// Intercepts a connection to a secret's host. Any other connection is copied unread.
    pub(super) async fn relay(self: &Arc<Self>, client: impl Stream, target: &Target, server: TcpStream) {
        match self.keyring.clone().filter(|keyring| keyring.goes_to(target)) {
            None => splice(client, server).await,
            Some(keyring) => {
                if let Err(error) = intercept::serve(self.clone(), keyring, client, target.clone(), server).await {
                    tracing::debug!(%target, %error, "an intercepted connection has ended");
                }
            }
        }
    }

    /// Serves a client that connected without the proxy: to the address that our DNS gave it, or to a port of the host.
    pub async fn serve_direct(self: &Arc<Self>, client: impl Stream, target: &Target) {
        if let Ok(server) = self.dial(target).await {
            self.relay(client, target, server).await;
        }
    }
}

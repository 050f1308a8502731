//! MCP's messages on standard input and output. rmcp's own transport leaves a line that is not JSON unanswered.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::front::stdio::lines::{self, INVALID_REQUEST, Outgoing, Parsed};

pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: Outgoing,
}

impl Stdio {
    /// `disconnected` is cancelled when the client has left.
    pub(super) fn open(disconnected: &CancellationToken) -> io::Result<Self> {
        let (incoming, outgoing) = lines::open(disconnected, parse)?;
        Ok(Self { incoming, outgoing })
    }
}

impl rmcp::transport::Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        async move { outgoing.write(serde_json::to_string(&message)? + "\n").await }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn parse(line: &[u8]) -> Parsed<ClientJsonRpcMessage> {
    let Some(value) = lines::parse_json(line)? else { return Ok(None) };
    match serde_json::from_slice(line) {
        Ok(message) => Ok(Some(message)),
        Err(_) if value["method"].is_string() && value.get("id").is_none() => Ok(None),
        Err(_) => Err(lines::refusal(&value["id"], INVALID_REQUEST, "this is not an MCP request")),
    }
}

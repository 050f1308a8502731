//! Answering the hook of an agent that runs inside the sandbox, over a port of the host's loopback.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_base::error::{IoContext, Result};
use cofferdam_base::tasks::blocking;
use cofferdam_core::command::tool_events::ToolEvents;
use cofferdam_core::state::random_id;
use cofferdam_policy::settings::GlobalSandboxOptions;
use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::hook::InsideAnswer;
use crate::{Agent, HookCall};

const MAX_CONNECTIONS: usize = 8;
const PASSWORD_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Answers the hook's calls until it is dropped.
#[derive(Debug)]
pub(super) struct HookServer {
    pub(super) port: NonZeroU16,
    /// Needed because other users of the machine can reach the port too.
    pub(super) password: String,
    pub(super) events: ToolEvents,
    _task: AbortOnDropHandle<()>,
}

struct Handler {
    agent: Agent,
    options: GlobalSandboxOptions,
    password: String,
    events: ToolEvents,
}

impl HookServer {
    pub(super) async fn start(agent: Agent, options: GlobalSandboxOptions) -> Result<Self> {
        let place = Path::new("the loopback");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.on("listen on", place)?;
        let port = listener.local_addr().and_then(|it| it.port().try_into().map_err(std::io::Error::other));
        let port = port.on("listen on", place)?;
        let password = random_id() + &random_id();
        let events = ToolEvents::default();
        let handler = Arc::new(Handler { agent, options, password: password.clone(), events: events.clone() });
        let callers = futures::stream::unfold(listener, async |listener| Some((listener.accept().await, listener)));
        let serve = callers.for_each_concurrent(MAX_CONNECTIONS, move |caller| {
            let handler = handler.clone();
            async move {
                match caller {
                    // Without an answer the hook blocks the call.
                    Ok((stream, _)) => {
                        let _ = tokio::time::timeout(REQUEST_TIMEOUT, handler.serve(stream)).await;
                    }
                    // Out of descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        });
        Ok(Self { port, password, events, _task: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }
}

impl Handler {
    /// A request is the password, the hook's input and a NUL.
    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> std::io::Result<()> {
        let mut given = vec![0; self.password.len()];
        let mut input = Vec::new();
        tokio::time::timeout(PASSWORD_TIMEOUT, stream.read_exact(&mut given)).await??;
        if given != self.password.as_bytes() {
            return Ok(());
        }
        BufReader::new(&mut stream).take(HookCall::MAX_INPUT as u64 + 2).read_until(0, &mut input).await?;
        input.pop();
        let agent = self.agent;
        let answer = self.answer(input).await.unwrap_or_else(|error| HookCall::refusal(agent, &error));
        stream.write_all(answer.as_bytes()).await
    }

    async fn answer(self: Arc<Self>, input: Vec<u8>) -> Result<String> {
        let handler = self.clone();
        let judge = move || HookCall::parse(handler.agent, &input)?.answer_inside(&handler.options);
        let InsideAnswer { json, event, entry } = blocking("judge the call", judge).await?;
        // A session in another process hears nothing of the calls.
        if !self.events.send(event).await
            && let Some(entry) = entry
        {
            let host = self.options.host.clone();
            blocking("log the call", move || entry.append(&host.open_state()?, &host.variables)).await?;
        }
        Ok(json)
    }
}

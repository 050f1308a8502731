//! Messages on standard input and output, one a line. rmcp's own transport leaves a line that is
//! not JSON unanswered.

use std::io::{self, BufRead, BufReader, Read};

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, ServerJsonRpcMessage};
use rustix::event::PollFlags;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::cli::print;

const MAX_MESSAGE: usize = 8 << 20;
const QUEUE: usize = 16;

/// A message, and who waits until it is written.
type Outgoing = (String, oneshot::Sender<()>);

pub(super) struct Stdio {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    outgoing: mpsc::Sender<Outgoing>,
}

impl Stdio {
    /// On plain threads, because these reads and writes cannot be cancelled. `gone` says that the client has left.
    pub(super) fn open(gone: &CancellationToken) -> io::Result<Self> {
        let ((received, incoming), (outgoing, mut queued)) = (mpsc::channel(QUEUE), mpsc::channel::<Outgoing>(QUEUE));
        let (refusals, reading, writing) = (outgoing.clone(), gone.clone().drop_guard(), gone.clone().drop_guard());
        std::thread::Builder::new().spawn(move || {
            let (_reading, mut input) = (reading, BufReader::new(Input));
            while let Ok(Some(line)) = next_line(&mut input, MAX_MESSAGE) {
                let is_taken = match line.and_then(|line| parse(&line)) {
                    Ok(message) => message.is_none_or(|message| received.blocking_send(message).is_ok()),
                    Err(refusal) => {
                        let (done, written) = oneshot::channel();
                        refusals.blocking_send((refusal.to_string(), done)).is_ok() && written.blocking_recv().is_ok()
                    }
                };
                if !is_taken {
                    break;
                }
            }
        })?;
        std::thread::Builder::new().spawn(move || {
            let _writing = writing;
            while let Some((message, done)) = queued.blocking_recv()
                && print::write_all(rustix::stdio::stdout(), (message + "\n").as_bytes()).is_ok()
            {
                let _ = done.send(());
            }
        })?;
        Ok(Self { incoming, outgoing })
    }
}

impl rmcp::transport::Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outgoing = self.outgoing.clone();
        async move {
            let (done, written) = oneshot::channel();
            outgoing.send((serde_json::to_string(&message)?, done)).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
            written.await.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard input, even if our parent has made it non-blocking.
struct Input;

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let fd = rustix::stdio::stdin();
        print::when_ready(fd, PollFlags::IN, || rustix::io::read(fd, &mut *buffer))
    }
}

/// A line, or the answer to one that is too long. None at the end of the input.
fn next_line(input: &mut impl BufRead, limit: usize) -> io::Result<Option<Result<Vec<u8>, Value>>> {
    let mut line = Vec::new();
    if input.take(limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.len() <= limit || line.ends_with(b"\n") {
        return Ok(Some(Ok(line)));
    }
    input.skip_until(b'\n')?;
    let error = ErrorData::invalid_request(format!("the message is over the limit of {limit} bytes"), None);
    Ok(Some(Err(refusal(&leading_id(&line), error))))
}

/// The id of a message that is cut short, if it stands before the parameters. Without it the client would wait.
fn leading_id(start: &[u8]) -> Value {
    const KEY: &[u8] = b"\"params\"";
    let head = start.windows(KEY.len()).position(|window| window == KEY).map(|at| &start[..at + KEY.len()]);
    let closed = head.and_then(|head| serde_json::from_slice::<Value>(&[head, b":0}"].concat()).ok());
    closed.map_or(Value::Null, |message| message["id"].clone())
}

/// A message, nothing for a line that needs no answer, or the error to answer with.
fn parse(line: &[u8]) -> Result<Option<ClientJsonRpcMessage>, Value> {
    if line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let value: Value = serde_json::from_slice(line)
        .map_err(|error| refusal(&Value::Null, ErrorData::parse_error(format!("this is not JSON: {error}"), None)))?;
    // We send no requests. To answer an answer could start an endless exchange.
    if value.get("method").is_none() && value.get("result").or(value.get("error")).is_some() {
        return Ok(None);
    }
    match serde_json::from_slice(line) {
        Ok(message) => Ok(Some(message)),
        Err(_) if value["method"].is_string() && value.get("id").is_none() => Ok(None),
        Err(_) => Err(refusal(&value["id"], ErrorData::invalid_request("this is not an MCP request", None))),
    }
}

fn refusal(id: &Value, error: ErrorData) -> Value {
    json!({ "jsonrpc": "2.0", "id": Some(id).filter(|id| id.is_string() || id.is_number()), "error": error })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_line_spoils_the_next(line in r#"(\{|\}|\[|"id"|"params"|"method"|:|,|1|é| ){0,16}"#) {
            let text = format!("{line}\nnext\n");
            let mut input = text.as_bytes();
            let first = next_line(&mut input, 16).unwrap().unwrap();
            prop_assert_eq!(first.is_ok(), line.len() <= 16);
            prop_assert!(first.and_then(|line| parse(&line)).err().is_none_or(|it| it["error"]["code"].is_i64()));
            prop_assert_eq!(next_line(&mut input, 16).unwrap(), Some(Ok(b"next\n".to_vec())));
        }
    }
}

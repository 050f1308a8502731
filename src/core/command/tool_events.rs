//! How the hook of an agent that runs in a sandbox tells the session when each call of a tool begins and ends.

use std::sync::{Arc, Mutex};

use cofferdam_base::tasks::locked;
use cofferdam_policy::rules::Verdict;
use tokio::sync::{mpsc, oneshot};

#[derive(Clone, Debug)]
pub enum ToolEvent {
    /// `line` is the call as the log is to have it.
    Began {
        call: ToolCallId,
        line: String,
        verdict: Verdict,
    },
    Ended {
        call: ToolCallId,
        exit_code: Option<u8>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCallId {
    /// The subagent that makes the call. Empty for the agent itself.
    pub caller: String,
    /// The agent's id for the call, or else the call as one line.
    pub name: String,
}

pub(crate) struct Delivery {
    pub(crate) event: ToolEvent,
    pub(crate) handled: oneshot::Sender<()>,
}

#[derive(Clone, Debug, Default)]
pub struct ToolEvents(Arc<Mutex<Option<mpsc::UnboundedSender<Delivery>>>>);

impl ToolEvents {
    pub(crate) fn listen(&self) -> mpsc::UnboundedReceiver<Delivery> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        *locked(&self.0) = Some(sender);
        deliveries
    }

    /// Waits until the session has dealt with `event`. False if none listens.
    pub async fn send(&self, event: ToolEvent) -> bool {
        let (handled, answer) = oneshot::channel();
        let is_sent = locked(&self.0).as_ref().is_some_and(|sender| sender.send(Delivery { event, handled }).is_ok());
        is_sent && answer.await.is_ok()
    }
}

//! Signals sent to us, which are meant for the command.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cofferdam::{Controller, Signal};
use cofferdam_os::console;
use futures::stream::{BoxStream, SelectAll, StreamExt};

use super::terminal;

/// How long a command may take to end by itself when we are told to end.
const GRACE_PERIOD: Duration = Duration::from_secs(3);
/// After that, how long we wait for a reader of our output or for the session to be cleared away.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum SignalAction {
    /// The command decides what this means.
    Forward(Signal),
    /// We must end, and the command with us.
    End(Signal),
    Resize,
}

pub(crate) struct Signals(SelectAll<BoxStream<'static, (SignalAction, u8)>>);

/// The exit status for the signal that told us to end, once one has.
pub(crate) type EndStatus = Arc<OnceLock<u8>>;

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        let actions = [
            SignalAction::Forward(Signal::Interrupt),
            SignalAction::Forward(Signal::Quit),
            SignalAction::Forward(Signal::User1),
            SignalAction::Forward(Signal::User2),
            SignalAction::End(Signal::Terminate),
            SignalAction::End(Signal::Hangup),
            SignalAction::Resize,
        ];
        let mut all = SelectAll::new();
        for action in actions {
            let signal = match action {
                SignalAction::Forward(signal) | SignalAction::End(signal) => Some(signal),
                SignalAction::Resize => None,
            };
            all.push(console::arrivals(signal)?.map(move |status| (action, status)).boxed());
        }
        Ok(Self(all))
    }

    /// Runs `work` unless a signal comes first, in which case the error is the status to exit with.
    pub(crate) async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                Some((action, status)) = self.0.next() => if !matches!(action, SignalAction::Resize) { return Err(status) },
            }
        }
    }

    pub(crate) fn forward(mut self, controller: Controller) -> EndStatus {
        let end_status = EndStatus::default();
        let shared = end_status.clone();
        tokio::spawn(async move {
            while let Some((action, status)) = self.0.next().await {
                match action {
                    SignalAction::Resize => controller.resize(terminal::size()),
                    SignalAction::Forward(signal) => controller.signal(signal),
                    SignalAction::End(signal) => {
                        let _ = shared.set(status);
                        controller.signal(signal);
                        tokio::time::sleep(GRACE_PERIOD).await;
                        controller.cancel();
                        tokio::time::sleep(CLEANUP_TIMEOUT).await;
                        terminal::restore();
                        std::process::exit(status.into());
                    }
                }
            }
        });
        end_status
    }
}

//! Signals sent to us, which are meant for the command.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cofferdam::{Controller, Signal};
use cofferdam_os::console;
use futures::stream::{BoxStream, SelectAll, StreamExt};

use super::terminal;

/// How long a command may take to end by itself when we are told to end.
const GRACE: Duration = Duration::from_secs(3);
/// After that, how long we wait for a reader of our output or for the session to be cleared away.
const LAST_CALL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Arrival {
    /// The command decides what this means.
    Forward(Signal),
    /// We must end, and the command with us.
    End(Signal),
    Resize,
}

pub(crate) struct Signals(SelectAll<BoxStream<'static, (Arrival, u8)>>);

/// The exit status for the signal that told us to end, once one has.
pub(crate) type EndStatus = Arc<OnceLock<u8>>;

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        let forwarded =
            [Signal::Interrupt, Signal::Quit, Signal::User1, Signal::User2].map(|it| (Some(it), Arrival::Forward(it)));
        let ending = [Signal::Terminate, Signal::Hangup].map(|it| (Some(it), Arrival::End(it)));
        let mut all = SelectAll::new();
        for (signal, arrival) in forwarded.into_iter().chain(ending).chain([(None, Arrival::Resize)]) {
            all.push(console::arrivals(signal)?.map(move |status| (arrival, status)).boxed());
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
                Some((arrival, status)) = self.0.next() => if !matches!(arrival, Arrival::Resize) { return Err(status) },
            }
        }
    }

    pub(crate) fn forward(mut self, controller: Controller) -> EndStatus {
        let end_status = EndStatus::default();
        let shared = end_status.clone();
        tokio::spawn(async move {
            while let Some((arrival, status)) = self.0.next().await {
                match arrival {
                    Arrival::Resize => controller.resize(terminal::size()),
                    Arrival::Forward(signal) => controller.signal(signal),
                    Arrival::End(signal) => {
                        let _ = shared.set(status);
                        controller.signal(signal);
                        tokio::time::sleep(GRACE).await;
                        controller.cancel();
                        tokio::time::sleep(LAST_CALL).await;
                        terminal::restore();
                        std::process::exit(status.into());
                    }
                }
            }
        });
        end_status
    }
}

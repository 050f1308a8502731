//! Signals sent to us, which are meant for the command.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use cofferdam::{Controller, Signal};
use futures::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::signal::unix::{SignalKind, signal};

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

pub(super) struct Signals(SelectAll<BoxStream<'static, (Arrival, u8)>>);

/// The exit status for the signal that told us to end, once one has.
pub(super) type EndStatus = Arc<OnceLock<u8>>;

impl Signals {
    pub(super) fn listen() -> Result<Self> {
        let kinds = [
            (SignalKind::interrupt(), Arrival::Forward(Signal::Interrupt)),
            (SignalKind::quit(), Arrival::Forward(Signal::Quit)),
            (SignalKind::user_defined1(), Arrival::Forward(Signal::User1)),
            (SignalKind::user_defined2(), Arrival::Forward(Signal::User2)),
            (SignalKind::terminate(), Arrival::End(Signal::Terminate)),
            (SignalKind::hangup(), Arrival::End(Signal::Hangup)),
            (SignalKind::window_change(), Arrival::Resize),
        ];
        let mut all = SelectAll::new();
        for (kind, arrival) in kinds {
            let (mut arrivals, status) = (signal(kind)?, 128 + kind.as_raw_value() as u8);
            all.push(
                stream::poll_fn(move |context| arrivals.poll_recv(context)).map(move |()| (arrival, status)).boxed(),
            );
        }
        Ok(Self(all))
    }

    /// Runs `work` unless a signal comes first, in which case the error is the status to exit with.
    pub(super) async fn unless_interrupted<T>(&mut self, work: impl Future<Output = T>) -> Result<T, u8> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                Some((arrival, status)) = self.0.next() => if !matches!(arrival, Arrival::Resize) { return Err(status) },
            }
        }
    }

    pub(super) fn forward(mut self, controller: Controller) -> EndStatus {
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

//! What tasks and threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, ErrorKind, Result};

/// Locks `mutex` and ignores poisoning, since none of our critical sections leaves its data half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work`, which may wait for a disk or take long, off the runtime's thread, so that time-outs,
/// signals and `stop` still act at once. `step` completes "cannot …".
pub async fn blocking<T: Send + 'static>(
    step: &'static str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let timed = move || {
        let began = std::time::Instant::now();
        let result = work();
        tracing::trace!(took = ?began.elapsed(), "{step}");
        result
    };
    match tokio::task::spawn_blocking(timed).await {
        Ok(result) => result,
        Err(stopped) => Err(Error::new(ErrorKind::Io, format_args!("cannot {step}"))
            .because(&stopped)
            .with_remedy("this is a fault in Cofferdam: please report it, with the output of -v")),
    }
}

/// Sleeps in steps, so that time in which this process was itself frozen is not held against another.
pub async fn sleep_awake(time: std::time::Duration) {
    const STEPS: u32 = 10;
    for _ in 0..STEPS {
        tokio::time::sleep(time / STEPS).await;
    }
}

/// Keeps a large future that is seldom needed out of its caller's, which every command would have to copy.
#[inline(never)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}

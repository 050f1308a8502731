//! What tasks and threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// None of our critical sections leaves its data half changed, so poisoning tells nothing.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Cancelling blocking calls from another thread, and the waits that this ends.

use crate::{Error, Result};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Cancels the calls that were [given it](super::SharedRemote::with_cancel), from any thread.
///
/// Clones are the same token. Once cancelled, it stays so.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<State>);

#[derive(Debug, Default)]
struct State {
    cancelled: Mutex<bool>,
    changed: Condvar,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the token's calls with [`Error::Cancelled`], and returns without waiting for them. A
    /// call that has all its replies runs to its end.
    pub fn cancel(&self) {
        *self.lock() = true;
        self.0.changed.notify_all();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        *self.lock()
    }

    /// Waits until `poll` gives a value, and gives `None` if `limit` comes first. Whoever makes the
    /// value ready must then call [`wake`](Self::wake).
    pub(super) fn wait<T>(
        &self,
        limit: Option<Instant>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let (mut cancelled, changed) = (self.lock(), &self.0.changed);
        while !*cancelled {
            if let Some(value) = poll() {
                return Ok(Some(value));
            }
            cancelled = match limit.map(|limit| limit.saturating_duration_since(Instant::now())) {
                None => changed.wait(cancelled).unwrap_or_else(PoisonError::into_inner),
                Some(left) if left.is_zero() => return Ok(None),
                Some(left) => {
                    changed.wait_timeout(cancelled, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        Err(Error::Cancelled)
    }

    /// Makes each [`wait`](Self::wait) poll again.
    pub(super) fn wake(&self) {
        // Taking the lock keeps this from falling between a waiter's poll and its sleep.
        let _lock = self.lock();
        self.0.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.0.cancelled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

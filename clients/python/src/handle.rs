//! What the blocking and the async client share: a Rust client that can be closed, and that a forked
//! child may not touch.

use crate::convert::{raise, usage};
use pyo3::PyResult;
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

pub struct Handle<Remote> {
    /// The Rust client, or `None` once it is closed.
    remote: Mutex<Option<Remote>>,
    /// Each call under way holds a read lock.
    calls: Arc<RwLock<()>>,
    /// The id of the process that connected, to detect a fork.
    process: u32,
}

/// Counts one call as under way, until it is dropped.
pub type CallGuard = OwnedRwLockReadGuard<()>;

impl<Remote: Clone> Handle<Remote> {
    pub fn new(remote: Remote) -> Self {
        Self { remote: Mutex::new(Some(remote)), calls: Arc::default(), process: process::id() }
    }

    /// The Rust client for one call. Drop it before the guard.
    pub fn enter(&self) -> PyResult<(CallGuard, Remote)> {
        let remote = self.lock()?;
        let entered = self.calls.clone().try_read_owned().ok().zip(remote.clone());
        entered.ok_or_else(|| raise(usage("the client is closed")))
    }

    /// Refuses new calls. The result's write lock is free once those under way have ended, and any
    /// secret in memory is wiped.
    pub fn close(&self) -> PyResult<Arc<RwLock<()>>> {
        *self.lock()? = None;
        Ok(self.calls.clone())
    }

    fn lock(&self) -> PyResult<MutexGuard<'_, Option<Remote>>> {
        // A forked child shares its parent's sockets, and would read the parent's replies.
        if process::id() != self.process {
            return Err(raise(usage("a client does not survive a fork; connect in each process")));
        }
        Ok(self.remote.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<Remote> Drop for Handle<Remote> {
    fn drop(&mut self) {
        // Dropping a socket in a forked child would take it out of the parent's epoll set too.
        if process::id() != self.process {
            std::mem::forget(self.remote.get_mut().map(Option::take));
        }
    }
}

//! A client's idle connections. A call takes one for itself, and gives it back before it decodes.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most idle connections that one client keeps.
const MAX_IDLE: usize = 64;

pub struct Pool<C>(Mutex<Vec<C>>);

impl<C> Pool<C> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The connection that was used last, and so is the likeliest to be open.
    pub fn take(&self) -> Option<C> {
        self.idle().pop()
    }

    pub fn put(&self, connection: C) {
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE {
            idle.push(connection);
        }
    }

    /// Closes every idle connection. One that stayed open would close with the client, and so show
    /// the server when the last decoding ended.
    pub fn clear(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<C>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

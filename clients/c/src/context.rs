//! The cancellation and the deadline of blocking calls.

use crate::owned::{free, into_raw};
use gpir::{CancelToken, SharedRemote};
use std::time::Duration;

/// Cancels the blocking calls that it is passed to, and can give them a deadline of their own.
/// Wherever a function takes one, it may be NULL.
#[derive(Clone, Default)]
pub struct Context {
    pub cancel: CancelToken,
    pub deadline: Option<Duration>,
}

impl Context {
    /// Gives a call with no context one that nobody cancels, so that its requests too run on threads
    /// of their own. On C's main thread, name resolution would leave thread-local data of Rust's
    /// behind, which valgrind reports as a leak.
    pub fn or_default(context: Option<&Self>) -> Self {
        context.cloned().unwrap_or_default()
    }

    /// A handle on the same client, whose calls obey this context.
    pub fn apply(&self, remote: &SharedRemote) -> SharedRemote {
        let remote = remote.with_cancel(&self.cancel);
        self.deadline.map(|deadline| remote.with_deadline(deadline)).unwrap_or(remote)
    }
}

/// Makes a context. Each call that gets it may take `deadline_ms` from its own start, retries
/// included. With 0, the client's deadline holds.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_context_new(deadline_ms: u64) -> *mut Context {
    let deadline = (deadline_ms > 0).then(|| Duration::from_millis(deadline_ms));
    into_raw(Context { cancel: CancelToken::new(), deadline })
}

/// Makes the calls that have this context, and all later ones, fail with the kind "cancelled". Any
/// thread may call it, but a signal handler may not. The client stays usable.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_context_cancel(context: Option<&Context>) {
    if let Some(context) = context {
        context.cancel.cancel();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_context_free(context: *mut Context) {
    unsafe { free(context) }
}

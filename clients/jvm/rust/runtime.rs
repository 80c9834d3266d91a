//! Runs calls on this library's own threads, so that they never hold up the caller's, which may be
//! an app's main thread.

use crate::results::Failure;
use std::sync::LazyLock;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

/// One worker does the I/O of all clients. `AsyncRemote` computes on the runtime's blocking threads.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("gpir").enable_all().build()
});

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs a call to its end, or until this future is dropped, as it is when a coroutine is cancelled.
pub async fn spawn<T: Send + 'static>(
    call: impl Future<Output = gpir::Result<T>> + Send + 'static,
) -> Result<T, Failure> {
    let task = RUNTIME.as_ref().map_err(Failure::other)?.spawn(call);
    let _abort = AbortOnDrop(task.abort_handle());
    Ok(task.await.map_err(Failure::other)??)
}

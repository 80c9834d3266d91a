//! Runs blocking work without the GIL, in a way that Ctrl-C or an event can cancel.

use gpir::CancelToken;
use pyo3::prelude::*;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

/// How often the waiting thread lets Python run its signal handlers, and looks at the event.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `work` on its own thread, and waits for it without the GIL. Setting `event`, a
/// `threading.Event`, cancels the token that `work` was given. So does a signal handler that raises
/// an exception, which this then returns without waiting for `work` to end.
pub fn detached<T: Send + 'static>(
    py: Python<'_>,
    event: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&CancelToken) -> T + Send + 'static,
) -> PyResult<T> {
    let cancel = CancelToken::new();
    let poll = || {
        py.check_signals()?;
        if event.map_or(Ok(false), is_set)? {
            cancel.cancel();
        }
        PyResult::Ok(())
    };
    poll()?;
    let (token, (sender, mut receiver)) = (cancel.clone(), mpsc::channel());
    let worker = thread::Builder::new().spawn(move || drop(sender.send(work(&token))))?;
    loop {
        // Only a unique borrow of a receiver may cross `detach`.
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(POLL_INTERVAL)) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => poll().inspect_err(|_| cancel.cancel())?,
            Err(RecvTimeoutError::Disconnected) => {
                panic::resume_unwind(worker.join().expect_err("only a panic sends nothing"))
            }
        }
    }
}

fn is_set(event: &Bound<'_, PyAny>) -> PyResult<bool> {
    if !event.hasattr("is_set")? {
        return Err(pyo3::exceptions::PyTypeError::new_err("cancel must be a threading.Event"));
    }
    event.call_method0("is_set")?.is_truthy()
}

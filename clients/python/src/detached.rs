//! Blocking work that leaves the interpreter free, and that Ctrl-C can walk away from.

use pyo3::prelude::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

/// How long a signal may wait for its handler.
const TICK: Duration = Duration::from_millis(50);

/// Runs `work` on a thread of its own. If a signal's handler raises, so does this, at once: the
/// flag that `work` was given is set, and it runs on alone.
pub fn detached<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
) -> PyResult<T> {
    let abandoned = Arc::new(AtomicBool::new(false));
    let (flag, (sender, mut receiver)) = (abandoned.clone(), mpsc::channel());
    let worker = thread::Builder::new().spawn(move || drop(sender.send(work(&flag))))?;
    loop {
        // Only a unique borrow of a receiver may cross `detach`.
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(TICK)) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals().inspect_err(|_| abandoned.store(true, Relaxed))?
            }
            Err(RecvTimeoutError::Disconnected) => {
                panic::resume_unwind(worker.join().expect_err("only a panic sends nothing"))
            }
        }
    }
}

//! Turns Rust futures into coroutines. `gpir/_asyncio.py` is the other half.

use crate::convert::Error;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

/// A finished call's result, which has yet to become a Python object.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// A coroutine that runs `work` once it is awaited.
pub fn coroutine<T>(
    py: Python<'_>,
    work: impl Future<Output = PyResult<T>> + Send + 'static,
) -> PyResult<Py<PyAny>>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    let work: Work = Box::pin(async {
        let result = work.await;
        Box::new(|py: Python<'_>| result?.into_py_any(py)) as Outcome
    });
    let call = Call { work: Mutex::new(Some(work)), task: None };
    Ok(py.import("gpir._asyncio")?.call_method1("run", (call,))?.unbind())
}

/// The threads on which the async calls of one process run.
#[pyclass(frozen, name = "_Runtime", module = "gpir._native")]
pub struct Runtime {
    /// Never dropped: in a forked child, that would wait for threads which are not there.
    tokio: &'static tokio::runtime::Runtime,
    /// Each call sends its callback here when it ends.
    ended: Sender<Py<PyAny>>,
    callbacks: Mutex<Receiver<Py<PyAny>>>,
}

#[pymethods]
impl Runtime {
    #[new]
    fn new() -> PyResult<Self> {
        // One worker does all the I/O. The cryptography runs on Tokio's blocking threads.
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let tokio = builder.worker_threads(1).thread_name("gpir").enable_all().build()?;
        let (ended, callbacks) = mpsc::channel();
        Ok(Self { tokio: Box::leak(Box::new(tokio)), ended, callbacks: callbacks.into() })
    }

    /// Waits until a call ends, and gives its callback.
    fn next_callback(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        py.detach(|| self.callbacks.lock().ok()?.recv().ok())
    }
}

/// One async call.
#[pyclass(name = "_Call", module = "gpir._native")]
pub struct Call {
    /// The call's future, until it starts. The mutex only makes it `Sync`.
    work: Mutex<Option<Work>>,
    task: Option<(AbortHandle, oneshot::Receiver<Outcome>)>,
}

#[pymethods]
impl Call {
    /// Starts the call. However it ends, the runtime then hands out `on_end`.
    fn start(&mut self, runtime: &Runtime, on_end: Py<PyAny>) {
        let Some(work) = self.work.get_mut().ok().and_then(Option::take) else { return };
        let (task, ended) = (runtime.tokio.spawn(work), runtime.ended.clone());
        let (sender, receiver) = oneshot::channel();
        self.task = Some((task.abort_handle(), receiver));
        runtime.tokio.spawn(async move {
            if let Ok(outcome) = task.await {
                drop(sender.send(outcome));
            }
            drop(ended.send(on_end));
        });
    }

    /// Cancels the call, unless it has ended.
    fn cancel(&self) {
        if let Some((task, _)) = &self.task {
            task.abort();
        }
    }

    /// The result of a call that has ended, and was not cancelled.
    fn result(&mut self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let outcome = self.task.take().and_then(|(_, mut receiver)| receiver.try_recv().ok());
        outcome.ok_or_else(|| Error::new_err(("other", "a bug in gpir: the call panicked")))?(py)
    }
}

//! [`gpir::AsyncRemote`] for asyncio. Each call checks its arguments at once, but raises their errors
//! only when it is awaited, as a function with `async def` would.

use crate::convert::{
    OwnedKey, Rows, borrow_keys, convert_each, raise, to_duration, to_index, to_key, to_rows,
};
use crate::coroutine::coroutine;
use crate::handle::Handle;
use crate::info::Info;
use gpir::{AsyncRemote, RemoteOptions};
use pyo3::prelude::*;
use std::sync::Arc;

type Coroutine = PyResult<Py<PyAny>>;

/// An asyncio client of one database. Its calls run side by side.
#[pyclass(frozen, module = "gpir")]
pub struct AsyncClient(Arc<Handle<AsyncRemote>>);

impl AsyncClient {
    pub fn connect(py: Python<'_>, url: String, options: PyResult<RemoteOptions>) -> Coroutine {
        coroutine(py, async move {
            let remote = AsyncRemote::connect(&url, &options?).await.map_err(raise)?;
            Ok(Self(Handle::new(remote).into()))
        })
    }

    /// The coroutine of one call.
    fn call<T, Work>(
        &self,
        py: Python<'_>,
        deadline: Option<f64>,
        work: impl FnOnce(AsyncRemote) -> Work + Send + 'static,
    ) -> Coroutine
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        Work: Future<Output = PyResult<T>> + Send,
    {
        let handle = self.0.clone();
        coroutine(py, async move {
            let deadline = to_duration("deadline", deadline)?;
            let (_guard, remote) = handle.enter()?;
            work(deadline.map(|time| remote.with_deadline(time)).unwrap_or(remote)).await
        })
    }

    /// The coroutine that closes the client, and then waits for the calls under way or does not.
    fn closing(&self, py: Python<'_>, waits: bool) -> Coroutine {
        let handle = self.0.clone();
        coroutine(py, async move {
            let calls = handle.close()?;
            if waits {
                drop(calls.write().await);
            }
            // Python's `None`. A bare `()` would become an empty tuple.
            Ok(None::<()>)
        })
    }
}

async fn look_up(remote: &AsyncRemote, keys: &[OwnedKey]) -> PyResult<Vec<Rows>> {
    let keys = borrow_keys(keys, &remote.layout())?;
    to_rows(remote.lookup_by(&keys).await)
}

#[pymethods]
impl AsyncClient {
    /// What the server last said of its database.
    #[getter]
    fn info(&self) -> PyResult<Info> {
        let (_guard, remote) = self.0.enter()?;
        Ok(Info::new(&remote.layout(), remote.mode()))
    }

    /// The record at an index, counted from 0.
    #[pyo3(signature = (index, *, deadline = None))]
    fn get(&self, index: &Bound<'_, PyAny>, deadline: Option<f64>) -> Coroutine {
        let (py, index) = (index.py(), to_index(index));
        self.call(py, deadline, async |remote| remote.get(index?).await.map_err(raise))
    }

    /// The records at some indices, in that order, and all from one version of the database.
    #[pyo3(signature = (indices, *, deadline = None))]
    fn get_many(&self, indices: &Bound<'_, PyAny>, deadline: Option<f64>) -> Coroutine {
        let (py, indices) = (indices.py(), convert_each(indices, to_index));
        self.call(py, deadline, async |remote| remote.get_many(&indices?).await.map_err(raise))
    }

    /// The rows of a key, in file order. An absent key has none.
    #[pyo3(signature = (key, *, deadline = None))]
    fn lookup(&self, key: &Bound<'_, PyAny>, deadline: Option<f64>) -> Coroutine {
        let (py, key) = (key.py(), to_key(key));
        self.call(py, deadline, async |remote| Ok(look_up(&remote, &[key?]).await?.remove(0)))
    }

    /// The rows of each key, in that order, and all from one version of the database.
    #[pyo3(signature = (keys, *, deadline = None))]
    fn lookup_many(&self, keys: &Bound<'_, PyAny>, deadline: Option<f64>) -> Coroutine {
        let (py, keys) = (keys.py(), convert_each(keys, to_key));
        self.call(py, deadline, async |remote| look_up(&remote, &keys?).await)
    }

    /// Waits for the calls under way, then closes the connections and wipes any secret in memory.
    fn close(&self, py: Python<'_>) -> Coroutine {
        self.closing(py, true)
    }

    fn __aenter__(this: Py<Self>, py: Python<'_>) -> Coroutine {
        coroutine(py, async { Ok(this) })
    }

    /// Closes the client. After an exception, it does not wait for other calls.
    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __aexit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> Coroutine {
        self.closing(kind.py(), kind.is_none())
    }
}

//! [`gpir::SharedRemote`] for Python.

use crate::convert::{
    OwnedKey, Rows, borrow_keys, convert_each, raise, to_duration, to_index, to_key, to_rows,
};
use crate::detached::detached;
use crate::handle::Handle;
use crate::info::Info;
use gpir::{RemoteOptions, SharedRemote};
use pyo3::prelude::*;

/// A `threading.Event` that cancels a call, if the caller gave one.
pub type Cancel<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// A blocking client of one database. Threads may share it, and their calls run side by side.
#[pyclass(frozen, module = "gpir")]
pub struct Client(Handle<SharedRemote>);

impl Client {
    pub fn connect(
        py: Python<'_>,
        url: String,
        options: PyResult<RemoteOptions>,
        cancel: Cancel,
    ) -> PyResult<Self> {
        let options = options?;
        let connect = move |token: &_| SharedRemote::connect_cancellable(&url, &options, token);
        Ok(Self(Handle::new(detached(py, cancel, connect)?.map_err(raise)?)))
    }

    /// Runs one call without the GIL.
    fn call<T: Send + 'static>(
        &self,
        py: Python<'_>,
        deadline: Option<f64>,
        cancel: Cancel,
        work: impl FnOnce(SharedRemote) -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        let deadline = to_duration("deadline", deadline)?;
        let entered = self.0.enter()?;
        detached(py, cancel, move |token| {
            let (_guard, remote) = entered;
            let remote = deadline.map(|time| remote.with_deadline(time)).unwrap_or(remote);
            work(remote.with_cancel(token))
        })?
    }
}

fn look_up(remote: &SharedRemote, keys: &[OwnedKey]) -> PyResult<Vec<Rows>> {
    to_rows(remote.lookup_by(&borrow_keys(keys, &remote.layout())?))
}

#[pymethods]
impl Client {
    /// What the server last said of its database.
    #[getter]
    fn info(&self) -> PyResult<Info> {
        let (_guard, remote) = self.0.enter()?;
        Ok(Info::new(&remote.layout(), remote.mode()))
    }

    /// The record at an index, counted from 0.
    #[pyo3(signature = (index, *, deadline = None, cancel = None))]
    fn get(
        &self,
        index: &Bound<'_, PyAny>,
        deadline: Option<f64>,
        cancel: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<u8>> {
        let number = to_index(index)?;
        self.call(index.py(), deadline, cancel, move |remote| remote.get(number).map_err(raise))
    }

    /// The records at some indices, in that order, and all from one version of the database.
    #[pyo3(signature = (indices, *, deadline = None, cancel = None))]
    fn get_many(
        &self,
        indices: &Bound<'_, PyAny>,
        deadline: Option<f64>,
        cancel: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Vec<u8>>> {
        let (py, numbers) = (indices.py(), convert_each(indices, to_index)?);
        self.call(py, deadline, cancel, move |remote| remote.get_many(&numbers).map_err(raise))
    }

    /// The rows of a key, in file order. An absent key has none.
    #[pyo3(signature = (key, *, deadline = None, cancel = None))]
    fn lookup(
        &self,
        key: &Bound<'_, PyAny>,
        deadline: Option<f64>,
        cancel: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Rows> {
        let (py, keys) = (key.py(), [to_key(key)?]);
        self.call(py, deadline, cancel, move |remote| Ok(look_up(&remote, &keys)?.remove(0)))
    }

    /// The rows of each key, in that order, and all from one version of the database.
    #[pyo3(signature = (keys, *, deadline = None, cancel = None))]
    fn lookup_many(
        &self,
        keys: &Bound<'_, PyAny>,
        deadline: Option<f64>,
        cancel: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Rows>> {
        let (py, keys) = (keys.py(), convert_each(keys, to_key)?);
        self.call(py, deadline, cancel, move |remote| look_up(&remote, &keys))
    }

    /// Waits for the calls under way, then closes the connections and wipes any secret in memory.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let calls = self.0.close()?;
        detached(py, None, move |_| drop(calls.blocking_write()))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// Closes the client. After an exception, such as Ctrl-C, it does not wait for other calls.
    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if kind.is_none() { self.close(kind.py()) } else { self.0.close().map(drop) }
    }
}

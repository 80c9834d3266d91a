//! Converts arguments from Python, and results and errors to Python.

use gpir::{Field, Key, Layout, Row};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyByteArray, PyBytes, PyList, PyString};
use std::time::Duration;

pyo3::import_exception!(gpir, Error);

/// Converts an error to the Python exception `gpir.Error`.
pub fn raise(error: gpir::Error) -> PyErr {
    Error::new_err((error.kind(), error.to_string(), error.status()))
}

pub fn usage(problem: &str) -> gpir::Error {
    gpir::Error::Usage(problem.into())
}

pub fn to_index(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    if value.is_instance_of::<PyBool>() {
        return Err(PyTypeError::new_err("an index must be an int, not a bool"));
    }
    value.extract().map_err(|cause: PyErr| {
        let outside = cause.is_instance_of::<PyOverflowError>(value.py());
        if outside { raise(usage("an index must be from 0 to 2^64 - 1")) } else { cause }
    })
}

/// A key that can move to another thread.
pub enum OwnedKey {
    Text(String),
    Bytes(Vec<u8>),
}

impl OwnedKey {
    fn as_key(&self) -> Key<'_> {
        match self {
            Self::Text(text) => Key::Text(text),
            Self::Bytes(bytes) => Key::Bytes(bytes),
        }
    }
}

/// The keys of one call, as the Rust client takes them.
pub fn borrow_keys<'a>(keys: &'a [OwnedKey], layout: &Layout) -> PyResult<Vec<Key<'a>>> {
    if !layout.is_keyed() && keys.iter().any(|key| matches!(key, OwnedKey::Bytes(_))) {
        return Err(PyTypeError::new_err("this database takes an index, not bytes"));
    }
    Ok(keys.iter().map(OwnedKey::as_key).collect())
}

pub fn to_key(value: &Bound<'_, PyAny>) -> PyResult<OwnedKey> {
    if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        return value.extract().map(OwnedKey::Bytes);
    }
    let wrong_type = |_| PyTypeError::new_err("a key must be a str or bytes");
    // Python's own `UnicodeEncodeError` would carry the key, which is private.
    let text = value.cast::<PyString>().map_err(wrong_type)?.to_str();
    Ok(OwnedKey::Text(text.map_err(|_| raise(usage("a key must be valid Unicode")))?.into()))
}

/// Converts a limit in bytes.
pub fn to_limit(name: &str, bytes: Option<i64>) -> PyResult<Option<u64>> {
    let positive = |bytes| u64::try_from(bytes).ok().filter(|&bytes| bytes > 0);
    let refusal = || raise(usage(&format!("{name} must be a positive number of bytes")));
    bytes.map(|bytes| positive(bytes).ok_or_else(refusal)).transpose()
}

/// Converts a timeout or a deadline in seconds.
pub fn to_duration(name: &str, seconds: Option<f64>) -> PyResult<Option<Duration>> {
    let positive =
        |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    let refusal = || raise(usage(&format!("the {name} must be a positive number of seconds")));
    seconds.map(|seconds| positive(seconds).ok_or_else(refusal)).transpose()
}

/// One key's rows, which become a list of dicts.
pub struct Rows(Vec<Row>);

pub fn to_rows(found: gpir::Result<Vec<Vec<Row>>>) -> PyResult<Vec<Rows>> {
    Ok(found.map_err(raise)?.into_iter().map(Rows).collect())
}

impl<'py> IntoPyObject<'py> for Rows {
    type Target = PyList;
    type Output = Bound<'py, PyList>;
    type Error = PyErr;

    /// Column names are interned, so that rows share them: a server could make the names far longer
    /// than the fields.
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let item = |(name, field)| {
            let value = match field {
                Field::Text(text) => PyString::new(py, text).into_any(),
                Field::Bytes(bytes) => PyBytes::new(py, bytes).into_any(),
            };
            (PyString::intern(py, name), value)
        };
        let dicts = self.0.iter().map(|row| row.fields().map(item).into_py_dict(py));
        PyList::new(py, dicts.collect::<PyResult<Vec<_>>>()?)
    }
}

/// Checks and converts each value of a Python iterable.
pub fn convert_each<T>(
    values: &Bound<'_, PyAny>,
    convert: impl Fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    // A `str` or `bytes` can be iterated, but whoever passes one does not mean its characters.
    if values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("expected a list or another iterable, not a string"));
    }
    values.try_iter()?.map(|value| convert(&value?)).collect()
}

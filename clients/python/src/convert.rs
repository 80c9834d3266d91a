//! Arguments from Python, and results and errors for it.

use gpir::Row;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBool, PyBytes, PyDict, PyString};

pyo3::import_exception!(gpir, Error);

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

pub fn to_key(value: &Bound<'_, PyAny>) -> PyResult<String> {
    let text = value.cast::<PyString>().map_err(|_| PyTypeError::new_err("a key must be a str"))?;
    // Python's own error would hold the key.
    text.to_str().map(String::from).map_err(|_| raise(usage("a key must be valid Unicode")))
}

/// Rows share their columns' names, which a server could make far longer than their texts.
pub fn to_dicts<'py>(py: Python<'py>, rows: &[Row]) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let field = |(name, text)| (PyString::intern(py, name), text);
    rows.iter().map(|row| row.iter().map(field).into_py_dict(py)).collect()
}

pub fn each<T>(
    values: &Bound<'_, PyAny>,
    convert: impl Fn(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    // Either can be iterated, but whoever passes one does not mean its characters.
    if values.is_instance_of::<PyString>() || values.is_instance_of::<PyBytes>() {
        return Err(PyTypeError::new_err("expected a list or another iterable, not a string"));
    }
    values.try_iter()?.map(|value| convert(&value?)).collect()
}

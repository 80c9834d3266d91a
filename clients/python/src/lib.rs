//! gpir's blocking and async clients for Python. `gpir/_native.pyi` has the types.

mod asynchronous;
mod blocking;
mod convert;
mod coroutine;
mod detached;
mod handle;
mod info;

use asynchronous::AsyncClient;
use blocking::Client;
use convert::{raise, to_duration, to_limit, usage};
use gpir::RemoteOptions;
use pyo3::prelude::*;
use pyo3::types::PyString;
use std::path::PathBuf;

/// Defines a function that takes a URL, every option and any further keyword arguments, and passes
/// them to a client's `connect`. PyO3 has no other way for two functions to share their keywords.
macro_rules! connect_function {
    ($(#[$doc:meta])* fn $name:ident($($further:ident),*) -> $result:ty = $connect:path) => {
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (
            url, *, token = None, key_dir = None, ca_cert = None, timeout = None, deadline = None,
            pad_to = 1, mode = "auto", max_reply_bytes = None, max_call_bytes = None,
            keep_alive = true, oprf_public_key = None, $($further = None),*
        ))]
        #[expect(clippy::too_many_arguments, reason = "each is a keyword argument in Python")]
        fn $name(
            py: Python<'_>,
            url: String,
            token: Option<Bound<'_, PyString>>,
            key_dir: Option<PathBuf>,
            ca_cert: Option<PathBuf>,
            timeout: Option<f64>,
            deadline: Option<f64>,
            pad_to: isize,
            mode: &str,
            max_reply_bytes: Option<i64>,
            max_call_bytes: Option<i64>,
            keep_alive: bool,
            oprf_public_key: Option<&str>,
            $($further: Option<&Bound<'_, PyAny>>),*
        ) -> PyResult<$result> {
            let options = || {
                let mut options = RemoteOptions::default();
                // Python's own error for bad Unicode would hold the token. The client refuses the
                // replacement characters instead.
                options.token = token.map(|token| token.to_string_lossy().into_owned());
                (options.key_dir, options.ca_cert) = (key_dir, ca_cert);
                options.timeout = to_duration("timeout", timeout)?.unwrap_or(options.timeout);
                options.deadline = to_duration("deadline", deadline)?;
                let negative = |_| raise(usage("the padding is negative"));
                options.pad_to = pad_to.try_into().map_err(negative)?;
                options.mode = mode.parse().map_err(raise)?;
                options.max_reply_bytes = to_limit("max_reply_bytes", max_reply_bytes)?;
                options.max_call_bytes = to_limit("max_call_bytes", max_call_bytes)?;
                options.keep_alive = keep_alive;
                options.oprf_public_key =
                    oprf_public_key.map(str::parse).transpose().map_err(raise)?;
                Ok(options)
            };
            $connect(py, url, options(), $($further),*)
        }
    };
}

connect_function! {
    /// Fetches the layout of the database at an http or https URL, and gives a blocking client.
    fn connect(cancel) -> Client = Client::connect
}

connect_function! {
    /// Fetches the layout of the database at an http or https URL, and gives an asyncio client.
    fn connect_async() -> Py<PyAny> = AsyncClient::connect
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::coroutine::{Call, Runtime};
    #[pymodule_export]
    use super::{AsyncClient, Client, connect, connect_async, info::Info};
}

//! The options of `connect`.

use crate::results::usage;
use gpir::RemoteOptions;
use std::time::Duration;

/// How to reach the server. Whatever is left out has the Rust client's default.
#[derive(uniffi::Record)]
pub struct Options {
    #[uniffi(default)]
    token: Option<String>,
    #[uniffi(default)]
    oprf_public_key: Option<String>,
    #[uniffi(default)]
    deadline_seconds: Option<f64>,
    #[uniffi(default)]
    timeout_seconds: Option<f64>,
    #[uniffi(default)]
    mode: Option<String>,
    #[uniffi(default)]
    key_dir: Option<String>,
    #[uniffi(default)]
    ca_cert: Option<String>,
    #[uniffi(default)]
    pad_to: Option<i32>,
    #[uniffi(default)]
    max_reply_bytes: Option<i64>,
    #[uniffi(default)]
    max_call_bytes: Option<i64>,
    #[uniffi(default)]
    keep_alive: Option<bool>,
}

impl TryFrom<Options> for RemoteOptions {
    type Error = gpir::Error;

    fn try_from(given: Options) -> gpir::Result<Self> {
        let mut options = Self::default();
        options.token = given.token;
        options.oprf_public_key = given.oprf_public_key.map(|hex| hex.parse()).transpose()?;
        options.deadline = duration("the deadline", given.deadline_seconds)?;
        options.timeout =
            duration("the timeout", given.timeout_seconds)?.unwrap_or(options.timeout);
        options.mode = given.mode.map_or(Ok(options.mode), |name| name.parse())?;
        options.key_dir = given.key_dir.map(Into::into);
        options.ca_cert = given.ca_cert.map(Into::into);
        options.pad_to = positive("the padding", given.pad_to)?.unwrap_or(options.pad_to);
        options.max_reply_bytes = positive("the limit on a reply", given.max_reply_bytes)?;
        options.max_call_bytes = positive("the limit on a call", given.max_call_bytes)?;
        options.keep_alive = given.keep_alive.unwrap_or(options.keep_alive);
        Ok(options)
    }
}

fn duration(name: &str, seconds: Option<f64>) -> gpir::Result<Option<Duration>> {
    let convert =
        |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    seconds.map(|seconds| convert(seconds).ok_or_else(|| not_positive(name))).transpose()
}

fn positive<T: TryFrom<i64>>(
    name: &str,
    number: Option<impl Into<i64>>,
) -> gpir::Result<Option<T>> {
    let convert = |number| T::try_from(number).ok().filter(|_| number > 0);
    number.map(|number| convert(number.into()).ok_or_else(|| not_positive(name))).transpose()
}

fn not_positive(name: &str) -> gpir::Error {
    usage(&format!("{name} must be positive"))
}

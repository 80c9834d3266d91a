//! The options of a client or a session. They are opaque to C, so that there can be more later.

use crate::arguments::{c_string, text};
use crate::error::usage;
use crate::owned::{free, into_raw};
use gpir::{RemoteOptions, Result};
use std::ffi::c_char;
use std::path::PathBuf;
use std::time::Duration;

/// Options for gpir_connect and gpir_session_new, which also take NULL for the defaults. The setters
/// return nothing: those two functions report the first bad value. A NULL string is a bad value.
#[derive(Default)]
pub struct Options {
    remote: RemoteOptions,
    /// What was wrong with the first bad value.
    problem: Option<String>,
}

/// The Rust client's options, or the first bad value's error.
pub fn checked(options: Option<&Options>) -> Result<RemoteOptions> {
    let Some(options) = options else { return Ok(RemoteOptions::default()) };
    options.problem.as_ref().map_or_else(|| Ok(options.remote.clone()), |it| Err(usage(it)))
}

/// Sets one option, or remembers why it could not.
fn set<T>(options: Option<&mut Options>, value: Result<T>, place: fn(&mut RemoteOptions, T)) {
    match (options, value) {
        (Some(options), Ok(value)) => place(&mut options.remote, value),
        (Some(options), Err(error)) => _ = options.problem.get_or_insert(error.to_string()),
        (None, _) => {}
    }
}

fn positive(number: u64, name: &str) -> Result<u64> {
    if number > 0 { Ok(number) } else { Err(usage(format!("the {name} must be more than 0"))) }
}

unsafe fn path(path: *const c_char, name: &str) -> Result<PathBuf> {
    if unsafe { c_string(path, name) }?.is_empty() {
        return Err(usage(format!("`{name}` is empty")));
    }
    unsafe { text(path, name) }.map(PathBuf::from)
}

#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_new() -> *mut Options {
    into_raw(Options::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_free(options: *mut Options) {
    unsafe { free(options) }
}

/// A bearer token for every request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_set_token(
    options: Option<&mut Options>,
    token: *const c_char,
) {
    set(options, unsafe { text(token, "token") }, |it, token| it.token = Some(token.into()));
}

/// Which kind of query to send: "auto", the default, "stateless" or "stored-keys". With "stateless",
/// the client never sends an id that links its lookups.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_set_mode(options: Option<&mut Options>, mode: *const c_char) {
    set(options, unsafe { text(mode, "mode") }.and_then(str::parse), |it, mode| it.mode = mode);
}

/// The public key, in hex, that the database's OPRF must have. With another key or no OPRF, calls
/// fail with the kind "pin-mismatch" before they send anything about a key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_set_oprf_public_key(
    options: Option<&mut Options>,
    public_key: *const c_char,
) {
    let parsed = unsafe { text(public_key, "public_key") }.and_then(str::parse);
    set(options, parsed, |it, public_key| it.oprf_public_key = Some(public_key));
}

/// A folder, private to its owner, that keeps the secret and the evaluation keys between runs.
/// Naming one makes "auto" mean "stored-keys".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_set_key_dir(
    options: Option<&mut Options>,
    key_dir: *const c_char,
) {
    set(options, unsafe { path(key_dir, "key_dir") }, |it, folder| it.key_dir = Some(folder));
}

/// Each call adds dummy lookups up to a multiple of this, from 1, the default, to 10,000.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_pad_to(options: Option<&mut Options>, multiple: usize) {
    set(options, Ok(multiple), |it, multiple| it.pad_to = multiple);
}

/// The size of the largest reply to one lookup. By default, any that gpir itself can build.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_max_reply_bytes(options: Option<&mut Options>, bytes: u64) {
    set(options, positive(bytes, "limit on a reply"), |it, bytes| it.max_reply_bytes = Some(bytes));
}

/// The most bytes of evaluation keys, queries and replies for one call. By default no limit.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_max_call_bytes(options: Option<&mut Options>, bytes: u64) {
    set(options, positive(bytes, "limit on a call"), |it, bytes| it.max_call_bytes = Some(bytes));
}

/// Whether to keep connections for later calls, as by default. Turn this off in a program that makes
/// one call and exits, so that the server cannot time the decoding.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_keep_alive(options: Option<&mut Options>, keep_alive: bool) {
    set(options, Ok(keep_alive), |it, keep_alive| it.keep_alive = keep_alive);
}

/// A PEM file of the certificate authorities to trust, in place of Mozilla's. Not for a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_options_set_ca_cert(
    options: Option<&mut Options>,
    ca_cert: *const c_char,
) {
    set(options, unsafe { path(ca_cert, "ca_cert") }, |it, file| it.ca_cert = Some(file));
}

/// The longest that one request and its response may take. By default 60,000.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_timeout_ms(options: Option<&mut Options>, milliseconds: u64) {
    let timeout = positive(milliseconds, "timeout").map(Duration::from_millis);
    set(options, timeout, |it, timeout| it.timeout = timeout);
}

/// The longest that gpir_connect and each call may take, retries included. By default no limit.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_options_set_deadline_ms(options: Option<&mut Options>, milliseconds: u64) {
    let deadline = positive(milliseconds, "deadline").map(Duration::from_millis);
    set(options, deadline, |it, deadline| it.deadline = Some(deadline));
}

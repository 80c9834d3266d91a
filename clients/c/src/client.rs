//! The blocking client: [`gpir::SharedRemote`] for C.

use crate::arguments::{self, Key, array, required, text};
use crate::context::Context;
use crate::error::{Error, guard_output};
use crate::info::{Info, new_info};
use crate::options::{Options, checked};
use crate::owned::{Owned, free, into_raw};
use crate::results::Results;
use gpir::{Result, SharedRemote};
use std::ffi::c_char;

/// A blocking client of one database. Threads may share it, and their calls run side by side.
pub struct Client(SharedRemote);

/// The Rust client for one call.
fn remote(client: Option<&Client>, context: Option<&Context>) -> Result<SharedRemote> {
    let Client(remote) = required(client, "client")?;
    Ok(Context::or_default(context).apply(remote))
}

fn look_up(remote: &SharedRemote, keys: &[gpir::Key]) -> Result<*mut Results> {
    let found = remote.lookup_by(keys)?;
    Ok(Owned::new(|arena| Results::of_keys(arena, &found)).into_raw())
}

/// Fetches the layout of the database at an http or https URL. The context covers only this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_connect(
    url: *const c_char,
    options: Option<&Options>,
    context: Option<&Context>,
    client: *mut *mut Client,
) -> *mut Error {
    let connect = || {
        let (url, mut options) = (unsafe { text(url, "url") }?, checked(options)?);
        let context = Context::or_default(context);
        let Some(deadline) = context.deadline else {
            return SharedRemote::connect_cancellable(url, &options, &context.cancel);
        };
        // Later calls have the deadline of the options again.
        let for_calls = options.deadline.replace(deadline).unwrap_or(std::time::Duration::MAX);
        let remote = SharedRemote::connect_cancellable(url, &options, &context.cancel)?;
        Ok(remote.with_deadline(for_calls))
    };
    unsafe { guard_output(client, || connect().map(Client).map(into_raw)) }
}

/// Looks up one key that is given as text. Its rows are `results->keys[0]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_lookup(
    client: Option<&Client>,
    key: *const c_char,
    context: Option<&Context>,
    results: *mut *mut Results,
) -> *mut Error {
    unsafe {
        guard_output(results, || {
            look_up(&remote(client, context)?, &[gpir::Key::Text(text(key, "key")?)])
        })
    }
}

/// Looks up some keys, each given as text or as bytes. Whatever the caller sends next because of a
/// hit or a miss, the server sees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_lookup_many(
    client: Option<&Client>,
    keys: *const Key,
    count: usize,
    context: Option<&Context>,
    results: *mut *mut Results,
) -> *mut Error {
    unsafe {
        guard_output(results, || look_up(&remote(client, context)?, &arguments::keys(keys, count)?))
    }
}

/// Fetches one record, counted from 0, of a database without keys. It is `results->records[0]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_get(
    client: Option<&Client>,
    index: u64,
    context: Option<&Context>,
    results: *mut *mut Results,
) -> *mut Error {
    unsafe { gpir_get_many(client, &index, 1, context, results) }
}

/// Fetches some records of a database without keys.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_get_many(
    client: Option<&Client>,
    indices: *const u64,
    count: usize,
    context: Option<&Context>,
    results: *mut *mut Results,
) -> *mut Error {
    unsafe {
        guard_output(results, || {
            let records = remote(client, context)?.get_many(array(indices, count, "indices")?)?;
            Ok(Owned::new(|arena| Results::of_records(arena, &records)).into_raw())
        })
    }
}

/// Gives what the server last said of its database. It sends nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_client_info(
    client: Option<&Client>,
    info: *mut *mut Info,
) -> *mut Error {
    let describe =
        || required(client, "client").map(|Client(it)| new_info(&it.layout(), it.mode()));
    unsafe { guard_output(info, describe) }
}

/// Closes the client's connections, and wipes any secret in memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_client_free(client: *mut Client) {
    unsafe { free(client) }
}

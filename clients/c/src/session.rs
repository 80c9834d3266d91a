//! The client for a program that sends the requests itself. Its calls are in [`crate::call`].

use crate::arguments::{self, Key, array, required, text};
use crate::call::Call;
use crate::error::{Error, guard_output, usage};
use crate::info::{Info, new_info};
use crate::options::{Options, checked};
use crate::owned::{free, into_raw};
use gpir::Result;
use gpir::bindings::{Deadline, Driver, Endpoint};
use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

/// A client of one database that opens no socket and never sleeps. It touches files only if its
/// options name a key_dir. Threads may share it, and its calls run side by side.
pub struct Session {
    driver: Arc<Driver>,
    endpoint: Arc<Endpoint>,
    deadline: Option<Duration>,
    proxy: Option<CString>,
}

impl Session {
    fn start(&self, start: impl FnOnce(&mut gpir::Session) -> Result<()>) -> Result<*mut Call> {
        let deadline = Deadline::after(self.deadline, &self.endpoint.origin);
        Ok(into_raw(Call::new(self.driver.call(start)?, self.endpoint.clone(), deadline)))
    }
}

/// Makes a session for the database at an http or https URL. Its first call fetches the layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_session_new(
    url: *const c_char,
    options: Option<&Options>,
    session: *mut *mut Session,
) -> *mut Error {
    let make = || {
        let (url, options) = (unsafe { text(url, "url") }?, checked(options)?);
        if options.ca_cert.is_some() {
            return Err(usage(
                "a session checks no certificate; give `ca_cert` to your HTTP stack",
            ));
        }
        let endpoint = Arc::new(Endpoint::new(url, &options)?);
        let proxy = endpoint
            .proxy
            .as_ref()
            .map(|(_, proxy)| CString::new(proxy.uri().to_string()).expect("a URL holds no NUL"));
        let driver = Driver::new(&endpoint.origin, &options)?;
        Ok(into_raw(Session { driver, endpoint, deadline: options.deadline, proxy }))
    };
    unsafe { guard_output(session, make) }
}

/// Starts a call for some keys, each given as text or as bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_session_lookup(
    session: Option<&Session>,
    keys: *const Key,
    count: usize,
    call: *mut *mut Call,
) -> *mut Error {
    let start = || {
        let keys = unsafe { arguments::keys(keys, count) }?;
        required(session, "session")?.start(|session| session.start_by(&keys))
    };
    unsafe { guard_output(call, start) }
}

/// Starts a call for some records of a database without keys. With a count of 0, the call only
/// makes sure that the session has the layout, whatever the kind of database.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_session_get(
    session: Option<&Session>,
    indices: *const u64,
    count: usize,
    call: *mut *mut Call,
) -> *mut Error {
    let start = || {
        let indices = unsafe { array(indices, count, "indices") }?;
        required(session, "session")?.start(|session| session.start(indices))
    };
    unsafe { guard_output(call, start) }
}

/// Gives what the server last said of its database. It fails until a call has fetched the layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_session_info(
    session: Option<&Session>,
    info: *mut *mut Info,
) -> *mut Error {
    let describe = || {
        let driver = &required(session, "session")?.driver;
        if !driver.has_layout() {
            return Err(usage("the session has no layout yet; finish a call first"));
        }
        Ok(new_info(&driver.layout(), driver.mode()))
    };
    unsafe { guard_output(info, describe) }
}

/// The URL of the proxy that a gpir_client would take from the environment for this server, or NULL
/// for none. It lasts as long as the session.
#[unsafe(no_mangle)]
pub extern "C" fn gpir_session_proxy(session: Option<&Session>) -> *const c_char {
    session.and_then(|session| session.proxy.as_ref()).map_or(ptr::null(), |url| url.as_ptr())
}

/// Frees the session. Its calls may go on, and any secret in memory is wiped with the last of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_session_free(session: *mut Session) {
    unsafe { free(session) }
}

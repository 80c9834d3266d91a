//! What a call of a session asks its caller to do, as a struct that C reads.

use crate::error::usage;
use crate::owned::{Arena, Bytes, Owned};
use crate::results::Results;
use gpir::bindings::Endpoint;
use gpir::{Request, Result};
use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

/// The kinds of step. A later release adds none.
#[repr(C)]
pub enum Action {
    /// Send the request, with no cookie, and follow no redirect. Then pass the outcome to
    /// gpir_call_receive or gpir_call_fail.
    Send,
    /// Let `wait_ms` pass.
    Wait,
    /// Close the call's connection and any idle ones to this server. The next step decodes the
    /// replies, and the server could time that by a later close.
    Disconnect,
    /// The call is over. Read its `results`.
    Done,
}

/// One header of a request.
#[repr(C)]
pub struct Header {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// What to do next for a call. The fields of other actions are NULL or 0.
#[repr(C)]
pub struct Step {
    pub action: Action,
    /// The request's method: "GET" or "POST".
    pub method: *const c_char,
    pub url: *const c_char,
    pub headers: *const Header,
    pub header_count: usize,
    /// The body of a POST. For a GET, its `data` is NULL.
    pub body: Bytes,
    /// Stop reading the response's body after this many bytes. A valid body is shorter.
    pub response_limit: usize,
    /// Give up on the request after this long: its timeout, or what is left of the call's deadline.
    pub timeout_ms: u64,
    pub wait_ms: u64,
    /// What the call found. It is freed with the step.
    pub results: *const Results,
}

impl Step {
    fn empty(action: Action) -> Self {
        Self {
            action,
            method: ptr::null(),
            url: ptr::null(),
            headers: ptr::null(),
            header_count: 0,
            body: Bytes::NULL,
            response_limit: 0,
            timeout_ms: 0,
            wait_ms: 0,
            results: ptr::null(),
        }
    }

    pub fn send(endpoint: &Endpoint, request: &Request, timeout: Duration) -> Result<Owned<Self>> {
        let head = endpoint.head(request).body(());
        let head = head.map_err(|cause| usage(format!("the URL is not valid: {cause}")))?;
        Ok(Owned::new(|arena| {
            let headers = Vec::from_iter(head.headers().iter().map(|(name, value)| Header {
                name: arena.string(name),
                value: arena.bytes(value).data,
            }));
            Self {
                method: arena.string(head.method()),
                url: arena.string(head.uri().to_string()),
                header_count: headers.len(),
                headers: arena.array(headers),
                body: request.body.as_ref().map_or(Bytes::NULL, |body| arena.bytes(body)),
                response_limit: request.response_limit,
                // Many HTTP stacks take 0 for no limit.
                timeout_ms: milliseconds(timeout).max(1),
                ..Self::empty(Action::Send)
            }
        }))
    }

    pub fn wait(time: Duration) -> Owned<Self> {
        Owned::new(|_| Self { wait_ms: milliseconds(time), ..Self::empty(Action::Wait) })
    }

    pub fn disconnect() -> Owned<Self> {
        Owned::new(|_| Self::empty(Action::Disconnect))
    }

    pub fn done(results: impl FnOnce(&mut Arena) -> Results) -> Owned<Self> {
        Owned::new(|arena| {
            let results = vec![results(arena)];
            Self { results: arena.array(results), ..Self::empty(Action::Done) }
        })
    }
}

/// Rounds up, so that a time which ends at the call's deadline does not end just before it.
fn milliseconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000) as u64
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_step_free(step: *mut Step) {
    unsafe { Owned::free(step) }
}

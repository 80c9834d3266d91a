//! One call of a session, which C drives step by step.

use crate::arguments::{array, c_string, required};
use crate::error::{Error, guard, guard_output, usage};
use crate::owned::{Owned, free};
use crate::results::Results;
use crate::step::Step;
use gpir::bindings::{Deadline, DrivenCall, Endpoint, Failure, Next};
use gpir::{Response, Result};
use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// One call of a session, for one thread at a time. Follow each gpir_call_step until
/// GPIR_ACTION_DONE. An error from any of its functions ends the call. To cancel it, free it.
pub struct Call(Option<Running>);

/// A call that has neither finished nor failed.
struct Running {
    call: DrivenCall,
    endpoint: Arc<Endpoint>,
    deadline: Deadline,
    /// The `response_limit` of the request that awaits its outcome, if one does.
    awaited: Option<usize>,
    has_disconnected: bool,
}

impl Call {
    pub fn new(call: DrivenCall, endpoint: Arc<Endpoint>, deadline: Deadline) -> Self {
        Self(Some(Running { call, endpoint, deadline, awaited: None, has_disconnected: false }))
    }

    /// Takes the running call out, so that an error or a panic ends it.
    fn take(&mut self) -> Result<Running> {
        self.0.take().ok_or_else(|| usage("the call is over; start another"))
    }

    fn step(&mut self) -> Result<Owned<Step>> {
        let mut running = self.take()?;
        if running.awaited.is_some() {
            return Err(usage("the last request needs gpir_call_receive or gpir_call_fail first"));
        }
        let step = if running.must_disconnect() {
            running.has_disconnected = true;
            Step::disconnect()
        } else {
            match running.advance()? {
                Next::Send(request) => {
                    running.deadline.check()?;
                    running.awaited = Some(request.response_limit);
                    let timeout = running.within_deadline(running.endpoint.timeout);
                    Step::send(&running.endpoint, &request, timeout)?
                }
                Next::Wait(time) => Step::wait(running.within_deadline(time)),
                Next::Return(found) => {
                    return Ok(Step::done(|arena| match &found.0 {
                        gpir::Step::Done(records) => Results::of_records(arena, records),
                        gpir::Step::Rows(rows) => Results::of_keys(arena, rows),
                        _ => unreachable!("a call ends with records or rows"),
                    }));
                }
            }
        };
        self.0 = Some(running);
        Ok(step)
    }

    /// Gives the call its request's outcome, which `outcome` makes from the response's size limit.
    fn settle(
        &mut self,
        outcome: impl FnOnce(usize) -> Result<Result<Response, Failure>>,
    ) -> Result<()> {
        let mut running = self.take()?;
        let limit = running.awaited.take().ok_or_else(|| usage("the call has sent no request"))?;
        let outcome = outcome(limit)?;
        if outcome.is_err() {
            // The step's `timeout_ms` may have ended the request at the deadline.
            running.deadline.check()?;
        }
        running.deadline.record(&outcome);
        running.call.receive(outcome)?;
        self.0 = Some(running);
        Ok(())
    }
}

impl Running {
    fn must_disconnect(&self) -> bool {
        self.call.has_all_replies() && !self.call.keeps_connection() && !self.has_disconnected
    }

    /// The deadline ends no call that has all its replies: see [`DrivenCall::has_all_replies`].
    fn advance(&mut self) -> Result<Next> {
        if !self.call.has_all_replies() {
            self.deadline.check()?;
        }
        self.call.advance()
    }

    fn within_deadline(&self, time: Duration) -> Duration {
        let left = self.deadline.time.map(|end| end.saturating_duration_since(Instant::now()));
        left.map_or(time, |left| left.min(time))
    }
}

/// Gives the next thing to do. This is where the cryptography runs, so keep it off a UI thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_call_step(
    call: Option<&mut Call>,
    step: *mut *mut Step,
) -> *mut Error {
    unsafe { guard_output(step, || required(call, "call")?.step().map(Owned::into_raw)) }
}

/// Takes the response to the last GPIR_ACTION_SEND, whatever its status. `retry_after` is the value
/// of its Retry-After header, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_call_receive(
    call: Option<&mut Call>,
    status: u16,
    retry_after: *const c_char,
    body: *const c_void,
    length: usize,
) -> *mut Error {
    let response = |limit: usize| {
        let body =
            unsafe { array(body.cast::<u8>(), length, "body") }?[..length.min(limit)].to_vec();
        let retry_after = unsafe { c_string(retry_after, "retry_after") }.ok();
        let headers =
            retry_after.map(|value| ("retry-after".into(), value.to_string_lossy().into()));
        Ok(Ok(Response { status, headers: Vec::from_iter(headers), body }))
    };
    guard(|| required(call, "call")?.settle(response))
}

/// Reports that the last GPIR_ACTION_SEND got no whole response. It returns NULL if the call will try
/// again. Set `may_retry` unless the request timed out or met a bad certificate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_call_fail(
    call: Option<&mut Call>,
    cause: *const c_char,
    may_retry: bool,
) -> *mut Error {
    let failure = |_| {
        let cause = unsafe { c_string(cause, "cause") }?.to_string_lossy().into();
        Ok(Err(Failure { transient: may_retry, cause }))
    };
    guard(|| required(call, "call")?.settle(failure))
}

/// Frees the call, and cancels it if it is under way. Its session stays usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_call_free(call: *mut Call) {
    unsafe { free(call) }
}

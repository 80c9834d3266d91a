//! Errors for C, and the guard that keeps a panic from crossing into it.

use crate::owned::Owned;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

/// A failure.
#[repr(C)]
pub struct Error {
    /// One of "usage", "connection", "deadline", "cancelled", "refused", "malformed",
    /// "pin-mismatch", "out-of-range", "checksum", "secret-discarded", "storage" and "other". Do not
    /// retry after "checksum" or "out-of-range": a server can corrupt chosen records, and watch who
    /// comes back.
    pub kind: *const c_char,
    /// One line that names the cause.
    pub message: *const c_char,
    /// The HTTP status if the kind is "refused", and otherwise 0.
    pub status: u16,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_error_free(error: *mut Error) {
    unsafe { Owned::free(error) }
}

pub fn usage(problem: impl Into<String>) -> gpir::Error {
    gpir::Error::Usage(problem.into())
}

fn new_error(kind: &str, message: &str, status: Option<u16>) -> *mut Error {
    let error = Owned::new(|arena| Error {
        kind: arena.string(kind),
        message: arena.string(message),
        status: status.unwrap_or(0),
    });
    error.into_raw()
}

/// Runs the body of an exported function, and gives its error or its panic as a `gpir_error`.
pub fn guard(body: impl FnOnce() -> gpir::Result<()>) -> *mut Error {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => ptr::null_mut(),
        Ok(Err(error)) => new_error(error.kind(), &error.to_string(), error.status()),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            new_error("other", &format!("a bug in gpir: {}", cause.escape_debug()), None)
        }
    }
}

/// Like [`guard`], for a function that writes a pointer to `output`. That is NULL after an error.
pub unsafe fn guard_output<T>(
    output: *mut *mut T,
    body: impl FnOnce() -> gpir::Result<*mut T>,
) -> *mut Error {
    guard(|| {
        if output.is_null() {
            return Err(usage(
                "the last argument is NULL, and must point to where the result goes",
            ));
        }
        unsafe { output.write(ptr::null_mut()) };
        let made = body()?;
        unsafe { output.write(made) };
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::CStr;

    #[test]
    fn a_panic_becomes_an_error_of_one_line_and_no_result() {
        let (mut output, count): (*mut u8, _) = (ptr::dangling_mut(), 3);
        let literal = guard(|| panic!("plain"));
        let formatted = unsafe { guard_output(&mut output, || panic!("{count}\nlines")) };
        assert!(output.is_null());
        for (error, message) in
            [(literal, c"a bug in gpir: plain"), (formatted, c"a bug in gpir: 3\\nlines")]
        {
            unsafe {
                assert_eq!(CStr::from_ptr((*error).kind), c"other");
                assert_eq!(CStr::from_ptr((*error).message), message);
                gpir_error_free(error);
            }
        }
    }
}

//! Checks and borrows what C passes in. An error names the argument but never repeats it, since it
//! may be a key or a token.

use crate::error::usage;
use gpir::Result;
use std::ffi::{CStr, c_char, c_void};

/// A key to look up.
#[repr(C)]
pub struct Key {
    pub data: *const c_void,
    pub length: usize,
    /// Whether these are a binary key's exact bytes. Otherwise they are UTF-8 text, which is decoded
    /// if the database's keys are hex or base64.
    pub is_binary: bool,
}

fn null(name: &str) -> gpir::Error {
    usage(format!("`{name}` is NULL"))
}

pub fn required<T>(object: Option<T>, name: &str) -> Result<T> {
    object.ok_or_else(|| null(name))
}

pub unsafe fn c_string<'a>(string: *const c_char, name: &str) -> Result<&'a CStr> {
    if string.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(string) }) }
}

pub unsafe fn text<'a>(string: *const c_char, name: &str) -> Result<&'a str> {
    let string = unsafe { c_string(string, name) }?;
    string.to_str().map_err(|_| usage(format!("`{name}` is not valid UTF-8")))
}

/// An array, which may be NULL if it is empty.
pub unsafe fn array<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if items.is_null() => Err(null(name)),
        // A negative number that was passed as a `size_t` ends up here.
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(usage(format!("the length of `{name}` is larger than memory")))
        }
        _ => Ok(unsafe { std::slice::from_raw_parts(items, count) }),
    }
}

pub unsafe fn keys<'a>(keys: *const Key, count: usize) -> Result<Vec<gpir::Key<'a>>> {
    let borrow = |(position, key): (usize, &Key)| {
        let bytes = unsafe { array(key.data.cast(), key.length, "gpir_key.data") }?;
        if key.is_binary {
            return Ok(gpir::Key::Bytes(bytes));
        }
        str::from_utf8(bytes).map(gpir::Key::Text).map_err(|_| {
            usage(format!("key {position} is not valid UTF-8; pass a binary key as bytes"))
        })
    };
    unsafe { array(keys, count, "keys") }?.iter().enumerate().map(borrow).collect()
}

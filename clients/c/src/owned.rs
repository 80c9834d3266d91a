//! Structs that C reads, and the memory that their pointers lead to.

use std::any::Any;
use std::ffi::c_char;
use std::ptr;
use zeroize::Zeroizing;

/// Bytes that the library owns. A NUL follows them, so text that holds no NUL of its own can be used
/// as a C string.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub data: *const c_char,
    pub length: usize,
}

impl Bytes {
    /// The value of a field that does not apply.
    pub const NULL: Self = Self { data: ptr::null(), length: 0 };
}

/// Holds the arrays and strings that one struct points to, until that struct is freed.
#[derive(Default)]
pub struct Arena(Vec<Box<dyn Any>>);

impl Arena {
    /// Keeps an array, and gives its address. An empty one has NULL, since Go's runtime aborts on
    /// the dangling pointer that Rust gives it.
    pub fn array<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        if items.is_empty() {
            return ptr::null();
        }
        let address = items.as_ptr();
        self.0.push(Box::new(items));
        address
    }

    /// Keeps a copy of some bytes, and wipes it in the end: it may be a secret or a record.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> Bytes {
        let copy = Zeroizing::new([bytes.as_ref(), &[0]].concat());
        let view = Bytes { data: copy.as_ptr().cast(), length: copy.len() - 1 };
        self.0.push(Box::new(copy));
        view
    }

    /// Keeps a copy of a text that holds no NUL, as a C string.
    pub fn string(&mut self, text: impl AsRef<str>) -> *const c_char {
        self.bytes(text.as_ref()).data
    }
}

/// A struct for C, with its arena. The struct comes first, so the two have one address.
#[repr(C)]
pub struct Owned<T> {
    pub view: T,
    arena: Arena,
}

impl<T> Owned<T> {
    pub fn new(build: impl FnOnce(&mut Arena) -> T) -> Self {
        let mut arena = Arena::default();
        Self { view: build(&mut arena), arena }
    }

    /// Hands the struct to C, which gives it back to [`free`](Self::free).
    pub fn into_raw(self) -> *mut T {
        into_raw(self).cast()
    }

    pub unsafe fn free(view: *mut T) {
        unsafe { free(view.cast::<Self>()) }
    }
}

/// Hands an object to C, which gives it back to [`free`].
pub fn into_raw<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

pub unsafe fn free<T>(object: *mut T) {
    if !object.is_null() {
        let object = unsafe { Box::from_raw(object) };
        // A free function has no way to report a panic, and must not unwind into C.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(object)));
    }
}

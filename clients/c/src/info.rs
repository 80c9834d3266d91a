//! What a server last said of its database.

use crate::owned::{Bytes, Owned};
use gpir::{Layout, Mode};
use std::ffi::c_char;
use std::ptr;

/// One column of a keyed database.
#[repr(C)]
pub struct Column {
    pub name: Bytes,
    /// "text", "hex", "base64" or "bytes". The fields of all but "text" come as bytes.
    pub field_type: *const c_char,
}

/// What the server last said of its database. It is untrusted. Do not use it to decide whether to
/// ask: a server could change it, and watch who falls silent.
#[repr(C)]
pub struct Info {
    /// The hash of the database's content, in hex.
    pub version: *const c_char,
    /// The mode that the client has taken: "stateless" or "stored-keys".
    pub mode: *const c_char,
    /// How many records there are: for a keyed database, distinct keys.
    pub records: u64,
    /// "text", "hex", "base64" or "bytes". NULL if lookups are by index.
    pub key_type: *const c_char,
    /// Whether keys match in any case.
    pub ignores_case: bool,
    pub columns: *const Column,
    pub column_count: usize,
    /// The public key of the database's OPRF in hex, or NULL if it has none.
    pub oprf_public_key: *const c_char,
}

pub fn new_info(layout: &Layout, mode: Mode) -> *mut Info {
    let info = Owned::new(|arena| {
        let columns = layout.columns().iter().zip(layout.column_types());
        let columns = Vec::from_iter(columns.map(|(name, field_type)| Column {
            name: arena.bytes(name),
            field_type: arena.string(field_type.to_string()),
        }));
        Info {
            version: arena.string(hex::encode(layout.version())),
            mode: arena.string(mode.to_string()),
            records: layout.records(),
            key_type: layout.key_type().map_or(ptr::null(), |it| arena.string(it.to_string())),
            ignores_case: layout.ignores_case(),
            column_count: columns.len(),
            columns: arena.array(columns),
            oprf_public_key: layout
                .oprf_public_key()
                .map_or(ptr::null(), |it| arena.string(it.to_string())),
        }
    });
    info.into_raw()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_info_free(info: *mut Info) {
    unsafe { Owned::free(info) }
}

//! What a call found, as arrays that C can read.

use crate::arguments::{array, c_string};
use crate::owned::{Arena, Bytes, Owned};
use std::collections::HashMap;
use std::ffi::c_char;
use std::ptr;

/// One field of a row.
#[repr(C)]
pub struct Field {
    /// The name of its column.
    pub column: Bytes,
    pub value: Bytes,
    /// Whether the column is binary. Otherwise the value is UTF-8 text.
    pub is_binary: bool,
}

/// One row, with its fields in the order of the columns. A row may lack some columns, and a set's
/// member has no fields.
#[repr(C)]
pub struct Row {
    pub fields: *const Field,
    pub count: usize,
}

/// The rows of one key, in the order of the database's input. An absent key has none.
#[repr(C)]
pub struct Rows {
    pub rows: *const Row,
    pub count: usize,
}

/// What one call found, in the order asked, and all from one version of the database.
#[repr(C)]
pub struct Results {
    /// How many indices or keys the call asked for.
    pub count: usize,
    /// The record at each index. NULL after a call for keys.
    pub records: *const Bytes,
    /// The rows of each key. NULL after a call for indices.
    pub keys: *const Rows,
}

impl Results {
    pub fn of_records(arena: &mut Arena, records: &[Vec<u8>]) -> Self {
        let copies = records.iter().map(|record| arena.bytes(record)).collect();
        Self { count: records.len(), records: arena.array(copies), keys: ptr::null() }
    }

    pub fn of_keys(arena: &mut Arena, found: &[Vec<gpir::Row>]) -> Self {
        let mut columns = HashMap::new();
        let mut keys = Vec::new();
        for rows in found {
            let copies = rows.iter().map(|row| Row::new(arena, &mut columns, row)).collect();
            keys.push(Rows { rows: arena.array(copies), count: rows.len() });
        }
        Self { count: found.len(), records: ptr::null(), keys: arena.array(keys) }
    }
}

impl Row {
    /// Copies a row. Rows share the names in `columns`: a server could make those far longer than
    /// the fields.
    fn new<'a>(
        arena: &mut Arena,
        columns: &mut HashMap<&'a str, Bytes>,
        row: &'a gpir::Row,
    ) -> Self {
        let fields = Vec::from_iter(row.fields().map(|(name, field)| Field {
            column: *columns.entry(name).or_insert_with(|| arena.bytes(name)),
            value: arena.bytes(field.as_bytes()),
            is_binary: matches!(field, gpir::Field::Bytes(_)),
        }));
        Self { count: fields.len(), fields: arena.array(fields) }
    }
}

/// A row's field in the named column, or NULL if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_row_field(row: Option<&Row>, column: *const c_char) -> *const Field {
    let find = || unsafe {
        let wanted = c_string(column, "column").ok()?.to_bytes();
        array(row?.fields, row?.count, "fields").ok()?.iter().find(|Field { column, .. }| {
            array(column.data.cast::<u8>(), column.length, "column").is_ok_and(|it| it == wanted)
        })
    };
    find().map_or(ptr::null(), ptr::from_ref)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpir_results_free(results: *mut Results) {
    unsafe { Owned::free(results) }
}

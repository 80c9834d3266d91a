//! Keys and their rows, as both a database and a client see them.

mod field;
mod key;
mod row;
mod schema;
mod value;

pub use field::{Field, FieldType};
pub use key::{Key, KeyHash};
pub use row::Row;
pub use schema::Schema;
pub use value::MAX_STORED_BYTES;

// What only the building of a database needs.
#[cfg(feature = "server")]
pub use {
    key::{hash, hash_bytes},
    schema::MAX_SCHEMA_BYTES,
    value::{MAX_VALUE_BYTES, NEXT_ROW, row_count, value_size, write_row},
};

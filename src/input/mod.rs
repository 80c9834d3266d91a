//! Reading users' files: decompression, text decoding, lines, lists of keys, delimited text, JSON
//! Lines and folders.
//!
//! This module knows nothing of the database file. It hands records and rows to a callback, and
//! `database` stores them. Any fault stops the reading, with a message that names its line.

mod banner;
mod columns;
mod comment;
mod compression;
mod copy;
mod csv;
mod csv_row;
mod folder;
mod foreign;
mod header;
mod hints;
mod hosts;
mod invisible;
mod json;
mod json_object;
mod keying;
mod keys;
mod quoted;
mod records;
mod rows;
mod set;
#[cfg(feature = "service")]
mod table;
mod text;

pub use folder::Folder;
pub use keying::{Keying, Syntax};
pub use keys::{MAX_KEY_BYTES, read_key_lines, read_keys};
pub use records::{copy_lines, copy_records};
pub use rows::{InputSummary, Source, read_rows};
#[cfg(feature = "service")]
pub use {
    columns::names_match,
    table::{TableRow, read_table},
    text::line_error,
};

/// Lists names for a message, in quotes. It shows at most 100 names, and 80 characters of each.
pub fn list_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted = |name: &str| match name.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}…", &name[..cut]),
        None => format!("{name:?}"),
    };
    let mut names = names.into_iter();
    let shown =
        Vec::from_iter(names.by_ref().take(100).map(|name| quoted(name.as_ref()))).join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

//! Databases that are looked up by key: from an input's rows to sorted entries.

pub mod entries;
mod header;
mod json;
mod keying;
mod record;
mod sort;
mod table;
#[cfg(test)]
mod tests;
mod text;
pub mod update;

pub use keying::{Keying, Syntax};

use super::Summary;
use super::file::{Kind, Sink};
use crate::protocol::keyword::{self, MAX_SCHEMA_BYTES, Schema};
use crate::{Error, MAX_RECORD_BYTES, Result};
use entries::Writer;
use sort::Sorter;
use std::io::Read;
use std::path::Path;
use text::{Text, refusal};

/// The longest key that a database holds: 64 KiB.
pub const MAX_KEY_BYTES: usize = 1 << 16;

/// Passes the input's keyed data to `sink`. Large inputs are sorted in `folder`, if there is one.
pub fn copy(
    input: impl Read,
    keying: &Keying,
    folder: Option<&Path>,
    sink: Sink,
) -> Result<(Kind, Summary)> {
    let mut keying = keying.clone().checked()?;
    let mut rows = Rows::new(&keying, Vec::new(), folder);
    rows.read(input, &mut keying)?;
    let mut writer = Writer::new(sink);
    rows.sorter.finish(|hash, _, value| writer.entry(hash, value))?;
    let (kind, summary) = writer.finish(rows.columns, keying)?;
    if summary.rows < rows.count {
        rows.notes.push(format!("{} line(s) repeat an earlier key", rows.count - summary.rows));
    }
    Ok((kind, Summary { notes: rows.notes, ..summary }))
}

/// Reads one key a line, just as a set is read: trimmed, and without the empty lines.
///
/// The input may be compressed with gzip or zstd. Without a byte-order mark or an `encoding`, it
/// is UTF-8.
pub fn read_keys(input: impl Read, encoding: Option<&str>) -> Result<Vec<String>> {
    let (mut text, mut keys) = (Text::new(input, encoding)?, Vec::new());
    while let Some((line, key)) = text.next_filled()? {
        check_key(line, &key)?;
        keys.push(key);
    }
    Ok(keys)
}

fn check_key(line: u64, key: &str) -> Result<()> {
    match key.trim().len() {
        0 => Err(refusal(line, "its key is empty; fill it in, or remove the row")),
        1..=MAX_KEY_BYTES => Ok(()),
        _ => {
            Err(refusal(line, format!("its key is longer than the limit of {MAX_KEY_BYTES} bytes")))
        }
    }
}

/// Gathers an input's rows.
struct Rows {
    /// The database's columns. A new one has none at first.
    columns: Vec<String>,
    sorter: Sorter,
    count: u64,
    notes: Vec<String>,
    row: Vec<u8>,
}

impl Rows {
    fn new(keying: &Keying, columns: Vec<String>, folder: Option<&Path>) -> Self {
        let sorter = Sorter::new(keying.key.is_none(), keying.ignore_case, folder);
        Self { columns, sorter, count: 0, notes: Vec::new(), row: Vec::new() }
    }

    /// Settles the syntax in `keying`, if that leaves it open.
    fn read(&mut self, input: impl Read, keying: &mut Keying) -> Result<()> {
        let mut text = Text::new(input, keying.encoding.as_deref())?;
        let Some(key) = &keying.key else {
            while let Some((line, key)) = text.next_filled()? {
                self.push(line, &key, [].into_iter())?;
            }
            return Ok(());
        };
        if keying.syntax.is_none() {
            keying.syntax =
                Some(if json::starts(&mut text)? { Syntax::JsonLines } else { Syntax::Csv });
        }
        match keying.syntax {
            Some(Syntax::JsonLines) => json::read(&mut text, key, keying, self),
            _ => table::read(&mut text, key, keying, self),
        }
    }

    fn add_column(&mut self, line: u64, name: String) -> Result<()> {
        if self.columns.contains(&name) {
            return Err(Error::Usage(format!("--value names the column {name:?} twice")));
        }
        self.columns.push(name);
        Self::check_columns(line, &self.columns)
    }

    fn check_columns(line: u64, columns: &[String]) -> Result<()> {
        if Schema::fits(columns) {
            return Ok(());
        }
        let limit = format!("the limit of {MAX_SCHEMA_BYTES} bytes");
        Err(refusal(line, format!("the columns' names pass {limit}; keep fewer with --value")))
    }

    fn push<'a>(
        &mut self,
        line: u64,
        key: &str,
        fields: impl Iterator<Item = Option<&'a str>> + Clone,
    ) -> Result<()> {
        check_key(line, key)?;
        let is_long = |field: Option<&str>| field.is_some_and(|text| text.len() > MAX_RECORD_BYTES);
        if let Some(at) = fields.clone().position(is_long) {
            let limit = format!("the limit of {MAX_RECORD_BYTES} bytes (1 MiB)");
            return Err(refusal(
                line,
                format!("its {:?} is longer than {limit}", self.columns[at]),
            ));
        }
        self.row.clear();
        keyword::write_row(fields, &mut self.row);
        self.count += 1;
        self.sorter.push(key, line, &self.row)
    }
}

/// Names for a message: quoted, and cut short if they are long or many.
fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let quoted = |name: &String| match name.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}…", &name[..cut]),
        None => format!("{name:?}"),
    };
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(100).map(quoted)).join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

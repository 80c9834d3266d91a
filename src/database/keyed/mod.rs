//! Databases that are looked up by key: from an input's rows to sorted entries.

pub mod changes;
mod encrypt;
pub mod entries;
pub mod longest;
mod sort;
#[cfg(test)]
mod tests;
pub mod update;

use super::file::{Kind, Sink};
use super::{Encryption, Summary};
use crate::Result;
use crate::input::{InputSummary, Keying, Source, Syntax, read_rows};
use crate::plural::counted;
use encrypt::Encryptor;
use entries::Writer;
use sort::Sorter;
use std::path::Path;

/// Reads the input's rows, and passes them to `sink` as sorted entries and their description.
/// A large input is sorted through a temporary file in `folder`, or in memory without one.
pub fn copy(
    source: Source,
    keying: &Keying,
    encryption: Option<Encryption>,
    folder: Option<&Path>,
    sink: Sink,
) -> Result<(Kind, Summary)> {
    let mut keying = keying.clone().for_new_database()?;
    let mut sorter = Sorter::new(&keying, folder);
    let InputSummary { schema, rows, mut notes } =
        read_rows(source, &mut keying, None, &mut |key, line, row| sorter.push(key, line, row))?;
    // Hex keys match in any case without it.
    keying.ignore_case = schema.ignore_case();
    let noun = if keying.syntax == Some(Syntax::Hosts) { "name" } else { "line" };
    let mut encrypted = None;
    if let Some(encryption) = encryption {
        let mut encryptor = Encryptor::new(encryption, &schema, None, rows);
        sorter = encryptor.encrypt(sorter, folder)?;
        encrypted = Some(encryptor.finish());
    }
    let mut writer = Writer::new(sink);
    let longest = sorter.finish(|hash, _, value| writer.entry(hash, value))?;
    let name = |hash| longest.get(hash).cloned().unwrap_or_default();
    let (kind, summary) = writer.finish(&schema, keying, encrypted, name)?;
    if summary.rows < rows {
        // Only a set drops rows.
        let repeats = rows - summary.rows;
        let verb = if repeats == 1 { "repeats" } else { "repeat" };
        notes.push(format!("{} {verb} an earlier key", counted(repeats, noun)));
    }
    Ok((kind, Summary { notes, ..summary }))
}

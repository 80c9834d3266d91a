//! Databases that are looked up by key.

pub mod entries;
mod sort;
#[cfg(test)]
mod tests;

use super::Summary;
use super::file::{Kind, Sink};
use crate::protocol::keyword::{self, Schema};
use crate::{Error, Result};
use entries::Writer;
use serde::{Deserialize, Serialize};
use sort::Sorter;
use std::io::Read;
use std::path::Path;

/// How to find keys and values in an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Keying {
    /// The column that holds the keys. With none, the input is a set: one key a line.
    pub key: Option<String>,
    /// The columns to return. With none, the whole row is returned.
    pub values: Vec<String>,
    /// Whether keys match in any case.
    pub ignore_case: bool,
}

impl Keying {
    /// A set: one key a line, with no values.
    pub fn set() -> Self {
        Self { key: None, values: Vec::new(), ignore_case: false }
    }

    /// Whole rows, under the key in this column.
    pub fn by(column: impl Into<String>) -> Self {
        Self { key: Some(column.into()), ..Self::set() }
    }
}

/// Passes the input's keyed data to `sink`. Large inputs are sorted in `folder`, if there is one.
pub fn copy(
    input: impl Read,
    keying: &Keying,
    folder: Option<&Path>,
    sink: Sink,
) -> Result<(Kind, Summary)> {
    let text = std::io::read_to_string(input).map_err(super::input::unreadable)?;
    let mut sorter = Sorter::new(keying.key.is_none(), folder);
    let mut lines = (1..).zip(text.lines());
    let mut columns = Vec::new();
    if let Some(key) = &keying.key {
        let header: Vec<&str> = lines.next().unwrap_or_default().1.split(',').collect();
        let find = |column: &String| {
            let at = header.iter().position(|name| name == column);
            at.ok_or_else(|| Error::Input(format!("there is no column {column:?}")))
        };
        columns = keying.values.clone();
        if columns.is_empty() {
            columns = header.iter().map(|&name| name.into()).collect();
        }
        let (key, values) = (find(key)?, columns.iter().map(find).collect::<Result<Vec<_>>>()?);
        for (line, text) in lines {
            let (fields, mut row) = (Vec::from_iter(text.split(',')), Vec::new());
            if fields.len() != header.len() {
                return Err(Error::Input(format!("line {line} does not match the header")));
            }
            keyword::write_row(values.iter().map(|&at| Some(fields[at])), &mut row);
            sorter.push(keyword::hash(fields[key], keying.ignore_case), line, &row)?;
        }
    } else {
        for (line, key) in lines {
            sorter.push(keyword::hash(key, keying.ignore_case), line, &[])?;
        }
    }
    Schema::new(columns.clone(), false).ok_or_else(|| Error::Input("too many columns".into()))?;
    let mut writer = Writer::new(sink);
    sorter.finish(|hash, value| writer.entry(hash, value))?;
    let description_bytes = writer.describe(columns, keying.clone())?;
    Ok((Kind::Keyed { description_bytes }, Summary { records: writer.keys, rows: writer.rows }))
}

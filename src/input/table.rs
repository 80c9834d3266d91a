//! A small table of settings, as delimited text that a person typed or a spreadsheet saved.

use super::csv_row::{CsvRow, Splitter};
use super::text::LineReader;
use super::{Keying, header};
use crate::{Error, Result};
use std::io::Read;

const COMMENT: &str = "#";

/// One row of a table, with no white space around its fields.
pub struct TableRow {
    pub line: u64,
    pub fields: Vec<String>,
}

/// Reads a table's header, which has the name `column`, and then its rows. It skips a title, blank
/// rows and `#` comments. No error quotes the input, so the table may hold secrets.
pub fn read_table(input: impl Read, column: &str) -> Result<Vec<TableRow>> {
    read_rows(input, column).map_err(|error| match error {
        // The advice after a cause names flags of `gpir build`, which do not apply here.
        Error::Input(text) => Error::Input(text.split("; ").next().unwrap_or_default().into()),
        error => error,
    })
}

fn read_rows(input: impl Read, column: &str) -> Result<Vec<TableRow>> {
    let (mut text, mut keying) = (LineReader::new(input, None)?, Keying::by(column));
    // Comments are declared only afterwards, so that none is taken for the header.
    let delimiter = header::skip_title(&mut text, &keying, &mut Vec::new())?.delimiter;
    keying.comment = Some(COMMENT.into());
    let (mut splitter, mut row) = (Splitter::new(delimiter, &keying), CsvRow::default());
    let mut rows = Vec::new();
    while splitter.read(&mut text, &mut row)? {
        let fields = Vec::from_iter(row.fields().map(|field| field.trim().to_owned()));
        // A comment may be indented, or in a spreadsheet's quotes.
        if !fields[0].starts_with(COMMENT) {
            rows.push(TableRow { line: row.line, fields });
        }
    }
    Ok(rows)
}

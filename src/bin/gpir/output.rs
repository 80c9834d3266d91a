//! Results go to standard output, and notes to standard error.

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};

/// A reader that leaves early, as `head` does, is not an error.
pub fn print(result: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(result.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// One object on one line.
pub fn print_json(result: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(result)? + "\n")
}

/// A note that cannot be written is dropped: there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Names and their values, one to a line.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    fields.into_iter().map(|(name, value)| format!("{name:<16}{value}\n")).collect()
}

/// A size for people, followed by the exact count where that differs.
pub fn bytes(count: u64) -> String {
    match count {
        0..1024 => ByteSize(count).to_string(),
        _ => format!("{} ({count} bytes)", ByteSize(count)),
    }
}

/// A matrix of plaintexts.
#[derive(Clone, Copy, Serialize)]
struct Shape {
    rows: usize,
    columns: usize,
    planes: usize,
    /// Of a scan's slabs.
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<usize>,
}

/// A layout's tables.
#[derive(Serialize)]
pub struct Tables {
    /// The first, which is most often the only one.
    shape: Shape,
    tables: Vec<Shape>,
}

impl From<&gpir::Layout> for Tables {
    fn from(layout: &gpir::Layout) -> Self {
        let shape = |([rows, columns, planes], width): ([usize; 3], usize)| Shape {
            rows,
            columns,
            planes,
            width: (width > 1).then_some(width),
        };
        let tables: Vec<_> = layout.tables().into_iter().zip(layout.widths()).map(shape).collect();
        Self { shape: tables[0], tables }
    }
}

impl Display for Tables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shape = |Shape { rows, columns, planes, width }: &Shape| {
            let slabs = width.map(|width| format!(" of slabs {width} wide")).unwrap_or_default();
            format!("{rows} row(s) x {columns} column(s) x {planes} plane(s){slabs}")
        };
        f.write_str(&self.tables.iter().map(shape).collect::<Vec<_>>().join(", then "))
    }
}

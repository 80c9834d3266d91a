//! Databases: users' records, with no cryptographic layout.

mod cells;
mod file;
mod input;

use crate::protocol::layout::MAX_RECORD_BYTES;
use crate::{Error, Result};
use file::Header;
use std::fmt;
use std::io::Read;
use std::path::Path;

/// How an input is cut into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Records of this many bytes, from 1 to [`MAX_RECORD_BYTES`]. The last may be shorter.
    Records(usize),
    /// One record for each line, without its LF or CRLF. A byte-order mark is dropped, and
    /// UTF-16 that has one becomes UTF-8. All other bytes are kept as they are.
    Lines,
}

/// Records that a [`Server`](crate::Server) can load.
pub struct Database {
    header: Header,
    /// The records, one after another. Each line is followed by LF.
    data: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// Where each line starts, and where the last one ends. Empty for fixed-size records.
    line_starts: Vec<usize>,
}

impl Database {
    /// Streams `input` into a database file, and returns the number of records.
    ///
    /// The file appears whole or not at all: after an error, an older file at `path` is untouched.
    pub fn build(input: impl Read, format: Format, path: impl AsRef<Path>) -> Result<u64> {
        file::write(path.as_ref(), |data| input::copy(input, format, data))
            .map(|header| header.records)
    }

    /// Opens a database file, and checks all of it against its checksum.
    ///
    /// The file is mapped, so replace it only by renaming, as [`build`](Self::build) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (header, data) = file::open(path.as_ref())?;
        Self::index(header, Box::new(data)).ok_or_else(|| Error::Database {
            path: path.as_ref().to_owned(),
            problem: "is damaged: its header does not describe its records".into(),
        })
    }

    /// Reads `input` into a database in memory.
    pub fn from_reader(input: impl Read, format: Format) -> Result<Self> {
        let mut data = Vec::new();
        let header = input::copy(input, format, &mut |bytes| {
            data.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(Self::index(header, Box::new(data)).expect("the header was made from this data"))
    }

    /// `None` if the header and the data disagree.
    fn index(header: Header, data: Box<dyn AsRef<[u8]> + Send + Sync>) -> Option<Self> {
        let bytes = (*data).as_ref();
        let mut line_starts = Vec::new();
        let records = match header.format {
            Format::Records(size) => {
                (1..=MAX_RECORD_BYTES).contains(&size).then(|| bytes.len().div_ceil(size))?
            }
            Format::Lines => {
                line_starts.push(0);
                line_starts.extend(memchr::memchr_iter(b'\n', bytes).map(|end| end + 1));
                let fits = |line: &[usize]| line[1] - line[0] - 1 <= MAX_RECORD_BYTES;
                let whole = bytes.ends_with(b"\n") && line_starts.windows(2).all(fits);
                whole.then_some(line_starts.len() - 1)?
            }
        };
        (records > 0 && records as u64 == header.records).then_some(Self {
            header,
            data,
            line_starts,
        })
    }

    /// How the input was cut into records.
    pub fn format(&self) -> Format {
        self.header.format
    }

    /// How many records there are.
    pub fn records(&self) -> u64 {
        self.header.records
    }

    /// The records' bytes, added up.
    pub fn bytes(&self) -> u64 {
        match self.format() {
            Format::Records(_) => self.header.data_bytes,
            Format::Lines => self.header.data_bytes - self.records(),
        }
    }

    /// The size of the longest record.
    pub fn longest_record(&self) -> usize {
        match self.format() {
            Format::Records(size) => size.min(self.data().len()),
            Format::Lines => self.line_lengths().max().unwrap_or(0),
        }
    }

    /// A record, read directly and not privately.
    pub fn record(&self, index: u64) -> Option<&[u8]> {
        let index = usize::try_from(index).ok().filter(|_| index < self.records())?;
        Some(match self.format() {
            Format::Records(size) => self.data().chunks(size).nth(index)?,
            Format::Lines => &self.data()[self.line_starts[index]..self.line_starts[index + 1] - 1],
        })
    }

    fn data(&self) -> &[u8] {
        (*self.data).as_ref()
    }

    fn line_lengths(&self) -> impl Iterator<Item = usize> {
        self.line_starts.windows(2).map(|line| line[1] - line[0] - 1)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("format", &self.format())
            .field("records", &self.records())
            .finish()
    }
}

//! Databases: users' records as they are stored, in a file or in memory.
//!
//! The stored form does not depend on the preset. When a server loads a database, `arrangement`
//! chooses its layout and `cells` writes its cells. `crate::input` reads the files it is built
//! from.

mod access;
mod arrangement;
mod buckets;
mod build;
mod cells;
mod encrypted;
mod file;
mod histogram;
mod keyed;
mod lines;
mod oprf_key_file;
mod probe;
mod replace;
mod sizes;
mod snapshot;
mod stamp;

pub(crate) use arrangement::LayoutSource;
pub use encrypted::Encryption;
#[cfg(feature = "service")]
pub(crate) use file::open as open_file;
pub use keyed::changes::Changes;
pub(crate) use keyed::entries::Entries;
pub use keyed::longest::LongValue;
pub use probe::Probe;
pub use sizes::RecordSizes;
#[cfg(feature = "service")]
pub(crate) use stamp::Stamp;

use crate::backend::host_memory::expect_host_bytes;
use crate::input::{Folder, Keying};
use crate::protocol::layout::MAX_RECORD_BYTES;
use crate::{Error, FieldType, Key, OprfPublicKey, Result, Row};
use file::{Features, Header, Kind};
use keyed::entries::Index;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// How an input is split into records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Records of this many bytes, from 1 to [`MAX_RECORD_BYTES`]. The last may be shorter.
    Records(usize),
    /// One record for each line, without its LF or CRLF. A byte-order mark is dropped, and
    /// UTF-16 that has one becomes UTF-8. All other bytes are kept as they are. The input
    /// may be compressed with gzip, zstd, xz, bzip2, lz4 or lzip.
    Lines,
    /// One record for each key, which holds all its rows in the input's order.
    Keyed(Keying),
}

/// What a database file holds once it is written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many records there are: for a keyed database, distinct keys.
    pub records: u64,
    /// How many rows a keyed database holds. For any other database, the number of records.
    pub rows: u64,
    /// In a keyed database, the most bytes that one key's rows take together.
    pub longest_value: usize,
    /// In a keyed database, the three longest values that are not empty, longest first.
    pub longest_values: Vec<LongValue>,
    /// The records' sizes, which give the cost of a lookup without opening the file.
    pub sizes: RecordSizes,
    /// After an update, the records' sizes before it.
    pub old_sizes: Option<RecordSizes>,
    /// How many records are new. After a build, all of them are.
    pub added: u64,
    /// How many keys an update gave new rows.
    pub replaced: u64,
    /// How many keys an update removed.
    pub deleted: u64,
    /// The OPRF public key, if the database is encrypted. The sizes of values are then those of
    /// their ciphertexts.
    pub oprf_public_key: Option<OprfPublicKey>,
    /// What the user should be told, such as that a title was skipped.
    pub notes: Vec<String>,
}

impl Summary {
    /// The summary of a build in which each record is one row.
    fn of(sizes: RecordSizes) -> Self {
        let records = sizes.records();
        Self { records, rows: records, added: records, sizes, ..Self::default() }
    }
}

/// Records that a [`Server`](crate::Server) can load.
pub struct Database {
    header: Header,
    format: Format,
    /// The records, one after another. Each line is followed by LF, and `keyed::entries` describes
    /// keyed data.
    data: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// Where each line starts, and where the last one ends. Empty for other formats.
    line_starts: Vec<usize>,
    /// `None` unless the database is keyed.
    key_index: Option<Index>,
    arrangements: arrangement::ArrangementCache,
}

impl Database {
    /// Streams `input` into a database file.
    ///
    /// The file appears whole or not at all: after an error, an older file at `path` is untouched.
    /// It keeps that file's owner and permissions. If `path` is a symbolic link, its target is
    /// replaced.
    pub fn build(input: impl Read, format: Format, path: impl AsRef<Path>) -> Result<Summary> {
        Self::build_file(input, &format, None, path.as_ref())
    }

    fn build_file(
        input: impl Read,
        format: &Format,
        encryption: Option<Encryption>,
        path: &Path,
    ) -> Result<Summary> {
        let path = &replace::target(path)?;
        replace::write(path, None, |data| {
            build::copy(input, format, encryption, Some(replace::folder(path)), data)
        })
    }

    /// Like [`build`](Self::build), for the files in `folder` and in its subfolders. Each file's
    /// relative path is a key, and `keying` starts from [`Keying::files`].
    pub fn build_from_folder(
        folder: impl AsRef<Path>,
        keying: Keying,
        path: impl AsRef<Path>,
    ) -> Result<Summary> {
        Self::build_file_from_folder(folder.as_ref(), &keying, None, path.as_ref())
    }

    fn build_file_from_folder(
        folder: &Path,
        keying: &Keying,
        encryption: Option<Encryption>,
        path: &Path,
    ) -> Result<Summary> {
        let path = &replace::target(path)?;
        // The files are listed first, since the new file may get a temporary name among them.
        let files = Folder::list(folder, path)?;
        replace::write(path, None, |data| {
            build::copy_folder(files, keying, encryption, replace::folder(path), data)
        })
    }

    /// Opens a database file, and checks all of it against its checksum.
    ///
    /// The database holds a private copy, so no later change to the file affects it. The copy lies
    /// in memory, or in a temporary file if it would take more than half of the free memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&file::open(path.as_ref())?, path.as_ref())
    }

    /// Like [`open`](Self::open), for a file that was opened at `path`.
    pub(crate) fn read(file: &File, path: &Path) -> Result<Self> {
        let (header, data) = file::read(file, path)?;
        // No valid file has more records than bytes.
        let records = header.records.min(data.as_ref().len() as u64);
        let index_bytes = match header.kind {
            Kind::Records(_) => 0,
            Kind::Lines => records * size_of::<usize>() as u64,
            Kind::Keyed { .. } => Index::most_bytes(records),
        };
        expect_host_bytes(index_bytes, "indexing this database")?;
        Self::index(header, Box::new(data)).ok_or_else(|| Error::Database {
            path: path.to_owned(),
            problem: "is damaged: its header does not describe its records".into(),
        })
    }

    /// Reads `input` into a database in memory.
    pub fn from_reader(input: impl Read, format: Format) -> Result<Self> {
        Self::build_in_memory(input, &format, None)
    }

    fn build_in_memory(
        input: impl Read,
        format: &Format,
        encryption: Option<Encryption>,
    ) -> Result<Self> {
        let mut data = Vec::new();
        let (header, _) = build::copy(input, format, encryption, None, &mut |bytes| {
            data.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(Self::index(header, Box::new(data)).expect("the header was made from this data"))
    }

    /// Indexes the data, so that any record can be found. `None` if it disagrees with the header.
    fn index(header: Header, data: Box<dyn AsRef<[u8]> + Send + Sync>) -> Option<Self> {
        let bytes = (*data).as_ref();
        let (mut line_starts, mut key_index) = (Vec::new(), None);
        let (format, records) = match header.kind {
            Kind::Records(size) => {
                let fits = (1..=MAX_RECORD_BYTES).contains(&size);
                (Format::Records(size), fits.then(|| bytes.len().div_ceil(size))? as u64)
            }
            Kind::Keyed { description_bytes, features } => {
                let (index, keying) = Index::read(bytes, description_bytes)?;
                if index.oprf_public_key.is_some() != (features == Features::Encrypted)
                    || index.schema.is_binary() && features == Features::Basic
                {
                    return None;
                }
                (Format::Keyed(keying), key_index.insert(index).keys)
            }
            Kind::Lines => {
                line_starts.reserve_exact(1 + header.records.min(bytes.len() as u64) as usize);
                line_starts.push(0);
                line_starts.extend(memchr::memchr_iter(b'\n', bytes).map(|end| end + 1));
                let fits = |line: &[usize]| line[1] - line[0] - 1 <= MAX_RECORD_BYTES;
                let whole = bytes.ends_with(b"\n") && line_starts.windows(2).all(fits);
                (Format::Lines, whole.then_some(line_starts.len() - 1)? as u64)
            }
        };
        (records > 0 && records == header.records).then_some(Self {
            header,
            format,
            data,
            line_starts,
            key_index,
            arrangements: Default::default(),
        })
    }

    /// How the input was split into records.
    pub fn format(&self) -> &Format {
        &self.format
    }

    /// The hash of the database's content.
    pub fn version(&self) -> [u8; 32] {
        self.header.version
    }

    /// How many records there are: for a keyed database, distinct keys.
    pub fn records(&self) -> u64 {
        self.header.records
    }

    /// How many rows a keyed database holds. For any other database, the number of records.
    pub fn row_count(&self) -> u64 {
        self.key_index.as_ref().map_or(self.records(), |index| index.rows)
    }

    /// The records' bytes, added up. A key counts as its 16-byte hash and its rows.
    pub fn bytes(&self) -> u64 {
        match (&self.key_index, self.format()) {
            (Some(index), _) => index.bytes,
            (None, Format::Lines) => self.header.data_bytes - self.records(),
            (None, _) => self.header.data_bytes,
        }
    }

    /// The size of the longest record, or of the longest key's rows together. In an encrypted
    /// database it is that of their ciphertext.
    pub fn longest_record(&self) -> usize {
        match (&self.key_index, self.format()) {
            (Some(index), _) => index.longest,
            (None, &Format::Records(size)) => size.min(self.data().len()),
            (None, _) => self.line_lengths().max().unwrap_or(0),
        }
    }

    /// A record, read directly and not privately. A keyed database has none by index.
    pub fn record(&self, index: u64) -> Option<&[u8]> {
        let index = usize::try_from(index).ok().filter(|_| index < self.records())?;
        Some(match *self.format() {
            Format::Records(size) => self.data().chunks(size).nth(index)?,
            Format::Lines => &self.data()[self.line_starts[index]..self.line_starts[index + 1] - 1],
            Format::Keyed(_) => return None,
        })
    }

    /// The type of a keyed database's keys.
    pub fn key_type(&self) -> Option<FieldType> {
        self.key_index.as_ref().map(|index| index.schema.key_type())
    }

    /// A key's rows, read directly and not privately: none if the key is absent. An encrypted
    /// database gives an error, and needs [`decrypt_rows`](Self::decrypt_rows).
    pub fn rows(&self, key: &str) -> Result<Vec<Row>> {
        self.rows_by(Key::Text(key))
    }

    /// Like [`rows`](Self::rows), for a key that is given as text or as bytes.
    pub fn rows_by(&self, key: Key) -> Result<Vec<Row>> {
        let no_keys = || Error::Usage("this database has no keys: look it up by index".into());
        let entries = self.entries().ok_or_else(no_keys)?;
        if self.oprf_public_key().is_some() {
            return Err(Error::Usage(
                "this database is encrypted: read it with `Database::decrypt_rows`".into(),
            ));
        }
        entries.rows(entries.index.schema.hash(key)?)
    }

    /// A keyed database's entries. `None` for any other database.
    pub(crate) fn entries(&self) -> Option<Entries<'_>> {
        self.key_index.as_ref().map(|index| Entries { index, data: self.data() })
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

//! The database file: a 64-byte header, then the data. `docs/architecture.md` gives the format.

use super::snapshot;
use super::stamp::Stamp;
use crate::{Error, Result};
use memmap2::Mmap;
use std::fs::{self, File};
use std::path::Path;

const MAGIC: &[u8; 8] = b"GPIRDB\r\n";
const FORMAT_VERSION: u16 = 1;
/// The header's size without the checksum. Its fields are little-endian, at these offsets: magic 0,
/// format version 8, kind 10, the kind's size 12, records 16, and data bytes 24.
const FIELD_BYTES: usize = 32;
pub const HEADER_BYTES: usize = FIELD_BYTES + blake3::OUT_LEN;

/// Receives a database's data, piece by piece.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// How a file's data is split into records.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Records of this many bytes.
    Records(usize),
    Lines,
    /// Entries, and then a JSON description of this many bytes.
    Keyed {
        description_bytes: usize,
        features: Features,
    },
}

/// What a reader of keyed data must know, with its kind's number in the header. An earlier release
/// refuses a later kind by that number, and asks for a newer gpir.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Features {
    /// Only what release 0.1.0 knows.
    Basic = 3,
    /// Options for the input that release 0.1.0 lacks.
    Extended = 4,
    /// Encrypted entries, with any options.
    Encrypted = 5,
}

pub struct Header {
    pub kind: Kind,
    pub records: u64,
    pub data_bytes: u64,
    /// The hash of the data and the other fields: the file's checksum, and the database's version.
    pub version: [u8; 32],
}

impl Header {
    /// `data` must have hashed all the data, and nothing else.
    pub fn new(kind: Kind, records: u64, mut data: blake3::Hasher) -> Self {
        let header = Self { kind, records, data_bytes: data.count(), version: [0; 32] };
        Self { version: data.update(&header.fields()).finalize().into(), ..header }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.fields()[..], &self.version].concat()
    }

    /// The first [`FIELD_BYTES`] of the header.
    fn fields(&self) -> Vec<u8> {
        let (kind, size) = match self.kind {
            Kind::Records(size) => (1u16, size as u32),
            Kind::Lines => (2, 0),
            Kind::Keyed { description_bytes, features } => {
                (features as u16, description_bytes as u32)
            }
        };
        let fields: [&[u8]; 6] = [
            MAGIC,
            &FORMAT_VERSION.to_le_bytes(),
            &kind.to_le_bytes(),
            &size.to_le_bytes(),
            &self.records.to_le_bytes(),
            &self.data_bytes.to_le_bytes(),
        ];
        fields.concat()
    }

    /// Checks a whole file against its checksum, and returns its header. An error is the text that
    /// follows the file's name in a message.
    fn check(file: &[u8]) -> Result<Self, String> {
        check_start(file, file.len() as u64)?;
        let (header, data) = file.split_at(HEADER_BYTES);
        let (fields, checksum) = header.split_at(FIELD_BYTES);
        let version = blake3::Hasher::new().update_rayon(data).update(fields).finalize();
        if version != *checksum {
            return Err("is damaged: it does not match its checksum; copy or build it again".into());
        }
        let size = field(header, 12, 4) as usize;
        let kind = match field(header, 10, 2) {
            1 => Kind::Records(size),
            2 => Kind::Lines,
            3 => Kind::Keyed { description_bytes: size, features: Features::Basic },
            4 => Kind::Keyed { description_bytes: size, features: Features::Extended },
            5 => Kind::Keyed { description_bytes: size, features: Features::Encrypted },
            kind => return Err(format!("holds records of kind {kind}, which needs a newer gpir")),
        };
        let (records, data_bytes) = (field(header, 16, 8), data.len() as u64);
        Ok(Self { kind, records, data_bytes, version: version.into() })
    }
}

/// The number that a header holds in `bytes` bytes from offset `at`.
fn field(header: &[u8], at: usize, bytes: usize) -> u64 {
    header[at..][..bytes].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Checks what a file's first bytes and its length can tell: the magic, the format version, and
/// that no data is missing. An error is as for [`Header::check`].
fn check_start(start: &[u8], length: u64) -> Result<(), String> {
    if start.is_empty() || !MAGIC.starts_with(&start[..start.len().min(MAGIC.len())]) {
        return Err("is not a gpir database; make one with `gpir build`".into());
    }
    let header = start.get(..HEADER_BYTES).ok_or("is cut short inside its header")?;
    let (format_version, data_bytes) = (field(header, 8, 2), field(header, 24, 8));
    if format_version != u64::from(FORMAT_VERSION) {
        return Err(format!(
            "has format version {format_version}, and this build reads {FORMAT_VERSION}: \
             it is damaged, or needs a newer gpir"
        ));
    }
    let found = length.saturating_sub(HEADER_BYTES as u64);
    if found != data_bytes {
        let state = if found < data_bytes { "cut short" } else { "too long" };
        return Err(format!(
            "is {state}: it holds {found} bytes of data, and its header says {data_bytes}"
        ));
    }
    Ok(())
}

/// A private copy of a database file. As bytes, it is the data after the header.
pub struct Data(Mmap);

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }
}

/// Opens what should be a database file. Anything but a regular file is refused unopened, since
/// opening a pipe would wait for its writer.
pub fn open(path: &Path) -> Result<File> {
    if !fs::metadata(path).map_err(Error::file("open", path))?.is_file() {
        let problem = "is not a regular file".into();
        return Err(Error::Database { path: path.to_owned(), problem });
    }
    File::open(path).map_err(Error::file("open", path))
}

/// Copies a database file that was opened at `path`, and checks all of the copy.
pub fn read(file: &File, path: &Path) -> Result<(Header, Data)> {
    let refusal = |problem| Error::Database { path: path.to_owned(), problem };
    let stamp = Stamp::of(file).map_err(Error::file("read", path))?;
    // A file that is plainly wrong is refused before any of its data is copied.
    check_start(&stamp.start, stamp.length).map_err(refusal)?;
    let checked = snapshot::take(file, stamp.length, path)
        .and_then(|copy| Ok((Header::check(&copy).map_err(refusal)?, Data(copy))));
    checked.map_err(|error| match Stamp::of(file) {
        Ok(now) if now != stamp => {
            refusal("changed while it was read; try again once it is written whole".into())
        }
        _ => error,
    })
}

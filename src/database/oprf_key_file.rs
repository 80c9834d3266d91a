//! The file that holds an OPRF key: one line of text, with a label and the key's seed in hex.

use super::replace;
use crate::{Error, OprfKey, Result};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use zeroize::Zeroizing;

/// No more of a file is read. A key takes 178 bytes even in UTF-16.
const MAX_FILE_BYTES: usize = 1024;

impl OprfKey {
    /// Precedes the seed in a key's file. It keeps a public key or a token from being taken for a
    /// secret key.
    #[doc(hidden)]
    pub const LABEL: &str = "gpir-oprf-secret-key-1:";

    /// Reads a file that [`save`](Self::save) wrote. A byte-order mark and outer white space do not
    /// matter. If other users may read or write the file, that is logged as a warning.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = Error::file("read the OPRF key", path);
        let file = File::open(path).map_err(&failed)?;
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE_BYTES));
        (&file).take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(&failed)?;
        let key = Self::parse(&bytes)
            .map_err(|problem| Error::KeyFile { path: path.to_owned(), problem: problem.into() })?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file.metadata().map_err(&failed)?) & 0o006 != 0 {
            tracing::warn!("every user has access to the OPRF key {path:?}; run chmod 600 on it");
        }
        Ok(key)
    }

    /// An error is the text that follows the file's name in a message. It never quotes the file.
    fn parse(bytes: &[u8]) -> Result<Self, &'static str> {
        let text = Zeroizing::new(encoding_rs::UTF_8.decode(bytes).0.into_owned());
        let digits = text.trim().strip_prefix(Self::LABEL).ok_or(
            "is not an OPRF secret key: give the file that `gpir keygen -o FILE` wrote, and not \
             the public key that it printed",
        )?;
        let mut seed = Zeroizing::new([0; 32]);
        if bytes.len() > MAX_FILE_BYTES || hex::decode_to_slice(digits, &mut *seed).is_err() {
            return Err("is damaged: an OPRF key's label is followed by 64 hex digits alone");
        }
        Ok(Self::from_seed(seed))
    }

    /// Writes the key to a new file, which on Unix only its owner can read. A file that exists is
    /// never replaced: without its key, a database cannot be served or updated.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let digits = Zeroizing::new(hex::encode(&self.seed[..]));
        let line = Zeroizing::new([Self::LABEL, &digits, "\n"].concat());
        let write = || {
            // A temporary file has permissions 0600 from the start.
            let mut file = tempfile::NamedTempFile::new_in(replace::folder(path))?;
            file.write_all(line.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist_noclobber(path)?;
            #[cfg(unix)]
            File::open(replace::folder(path))?.sync_all()?;
            Ok(())
        };
        write().map_err(|cause: std::io::Error| match cause.kind() {
            ErrorKind::AlreadyExists => Error::KeyFile {
                path: path.to_owned(),
                problem: "exists, and is left as it is; give the new key another name".into(),
            },
            _ => Error::file("write", path)(cause),
        })
    }
}

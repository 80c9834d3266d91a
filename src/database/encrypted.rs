//! The public functions that make and read an encrypted database. `keyed::encrypt` does the work.

use super::{Database, Format, Summary};
use crate::{Error, Key, Keying, OprfKey, OprfPublicKey, Result, Row};
use std::io::Read;
use std::path::Path;

/// How to encrypt a keyed database, so that a client learns a key's rows only by asking the server
/// for that key.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Encryption<'a> {
    /// The database's OPRF key.
    pub key: &'a OprfKey,
    /// Called now and then with how many of the input's rows are encrypted, and how many there are.
    /// Encrypting starts once all the input is read, and takes most of a build's time.
    pub progress: Option<&'a dyn Fn(u64, u64)>,
}

impl<'a> Encryption<'a> {
    /// Encryption under this key, with no reports of progress.
    pub fn new(key: &'a OprfKey) -> Self {
        Self { key, progress: None }
    }
}

impl Database {
    /// Like [`build`](Self::build), for an encrypted database. The file holds no secret.
    pub fn build_encrypted(
        input: impl Read,
        keying: Keying,
        encryption: Encryption,
        path: impl AsRef<Path>,
    ) -> Result<Summary> {
        Self::build_file(input, &Format::Keyed(keying), Some(encryption), path.as_ref())
    }

    /// Like [`build_from_folder`](Self::build_from_folder), for an encrypted database.
    pub fn build_encrypted_from_folder(
        folder: impl AsRef<Path>,
        keying: Keying,
        encryption: Encryption,
        path: impl AsRef<Path>,
    ) -> Result<Summary> {
        Self::build_file_from_folder(folder.as_ref(), &keying, Some(encryption), path.as_ref())
    }

    /// Like [`from_reader`](Self::from_reader), for an encrypted database.
    pub fn encrypted_from_reader(input: impl Read, keying: Keying, key: &OprfKey) -> Result<Self> {
        Self::build_in_memory(input, &Format::Keyed(keying), Some(Encryption::new(key)))
    }

    /// The public key of the OPRF key that the database is encrypted under, if it is encrypted.
    pub fn oprf_public_key(&self) -> Option<OprfPublicKey> {
        self.key_index.as_ref()?.oprf_public_key
    }

    /// Fails unless this is the database's OPRF key, or there is none and it needs none.
    pub fn check_oprf_key(&self, key: Option<&OprfKey>) -> Result<()> {
        let problem = match (self.oprf_public_key(), key.map(OprfKey::public_key)) {
            (Some(needed), None) => format!(
                "the database is encrypted: give --oprf-key with the key whose public key is \
                 {needed}"
            ),
            (None, Some(_)) => "the database is not encrypted, so it takes no --oprf-key; to \
                                encrypt it, build it again with that flag"
                .into(),
            (Some(needed), Some(given)) if needed != given => format!(
                "the database was built with another OPRF key: its public key is {needed}, and \
                 that of the given key is {given}"
            ),
            _ => return Ok(()),
        };
        Err(Error::Usage(problem))
    }

    /// Like [`rows_by`](Self::rows_by), for an encrypted database.
    pub fn decrypt_rows(&self, key: Key, oprf_key: &OprfKey) -> Result<Vec<Row>> {
        self.check_oprf_key(Some(oprf_key))?;
        let entries = self.entries().expect("an encrypted database has keys");
        let schema = &entries.index.schema;
        let value = entries.decrypt(&oprf_key.entry_secret(schema.hash(key)?))?;
        value.map_or(Ok(Vec::new()), |value| schema.rows(&value))
    }
}

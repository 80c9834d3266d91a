//! The keys that `gpir get` was given, and what its messages may say about each.

use crate::input::Input;
use anyhow::{Context, Result, bail, ensure};
use gpir::{Error, FieldType, Key, Layout, MAX_KEY_BYTES};
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

/// The name under which `--encoding` takes a file's lines as they are.
pub const BYTES_ENCODING: &str = "bytes";

/// One key, from an argument or from a line of a file.
pub struct AskedKey {
    /// The key as it was given, with any white space around it. It is a text if it is valid UTF-8.
    pub bytes: Vec<u8>,
    /// The key's line, if it is from a file.
    line: Option<u64>,
}

/// A key as it was typed or saved: a text if it is valid UTF-8.
pub fn as_key(bytes: &[u8]) -> Key<'_> {
    str::from_utf8(bytes).map_or(Key::Bytes(bytes), Key::Text)
}

impl AskedKey {
    pub fn key(&self) -> Key<'_> {
        as_key(&self.bytes)
    }

    /// The key without the white space that this database ignores.
    pub fn trimmed(&self, layout: &Layout) -> &[u8] {
        match self.key() {
            Key::Text(text) if layout.key_type() != Some(FieldType::Bytes) => {
                text.trim().as_bytes()
            }
            _ => &self.bytes,
        }
    }

    /// What a message calls this key. A file's keys may be secret, and messages end up in logs.
    pub fn name(&self) -> String {
        match (self.line, self.key()) {
            (Some(line), _) => format!("line {line}"),
            (None, Key::Text(text)) => format!("{text:?}"),
            (None, Key::Bytes(bytes)) => format!("\"{}\"", bytes.escape_ascii()),
        }
    }
}

/// The keys to look up. They are read, and any that no database could hold is refused, before a
/// server is contacted. What is sent then does not depend on how they suit its layout.
pub struct AskedKeys {
    pub keys: Vec<AskedKey>,
    /// Whether the file gives other keys as bytes than as text, and `--encoding` did not choose.
    is_ambiguous: bool,
}

impl AskedKeys {
    pub fn from_arguments(arguments: &[OsString]) -> Result<Self> {
        let key = |argument: &OsString| {
            let bytes = argument.as_encoded_bytes();
            let length = argument.to_str().map_or(bytes.len(), |text| text.trim().len());
            ensure!(
                length <= MAX_KEY_BYTES,
                "a key is longer than the limit of {MAX_KEY_BYTES} bytes"
            );
            // An empty key is most likely an unset shell variable, and "not found" would mislead.
            ensure!(length > 0, "a key is empty");
            Ok(AskedKey { bytes: bytes.into(), line: None })
        };
        Ok(Self { keys: arguments.iter().map(key).collect::<Result<_>>()?, is_ambiguous: false })
    }

    pub fn from_file(path: &Path, encoding: Option<&str>) -> Result<Self> {
        let (input, mut content) = (Input::open(path)?, Vec::new());
        let context = || format!("cannot read keys from {}", input.name);
        input.reader().read_to_end(&mut content).with_context(context)?;
        let read = |encoding| gpir::read_key_lines(&content[..], encoding);
        let mut lines = read(encoding).with_context(context)?;
        ensure!(!lines.is_empty(), "{} holds no keys", input.name);

        // Exact lines suit every type of key, so they are used if they differ only in outer white
        // space. They do not if the file has a byte-order mark, for example.
        let mut is_ambiguous = false;
        if encoding.is_none() {
            match read(Some(BYTES_ENCODING)) {
                Ok(exact) if exact.iter().map(trim_line).eq(lines.iter().map(trim_line)) => {
                    lines = exact
                }
                _ => is_ambiguous = true,
            }
        }
        let keys = lines.into_iter().map(|(line, bytes)| AskedKey { bytes, line: Some(line) });
        Ok(Self { keys: keys.collect(), is_ambiguous })
    }

    /// Refuses results that could be false misses, because the keys were not read as this database
    /// needs them.
    pub fn check_against(&self, layout: &Layout) -> Result<()> {
        match layout.key_type() {
            Some(FieldType::Bytes) => ensure!(
                !self.is_ambiguous,
                "this database's keys are exact bytes, and the file's lines differ as bytes and \
                 as text; choose with --encoding bytes or --encoding utf-8"
            ),
            Some(key_type) => {
                if let Some(key) = self.keys.iter().find(|it| matches!(it.key(), Key::Bytes(_))) {
                    bail!("{}: a key is not {key_type}, as this database's keys are", key.name());
                }
            }
            None => {}
        }
        Ok(())
    }

    /// Makes an error about one of the keys say which.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref() {
            Some(&Error::InvalidKey { position, .. }) => error.context(self.keys[position].name()),
            _ => error,
        }
    }
}

fn trim_line((line, key): &(u64, Vec<u8>)) -> (u64, Option<&str>) {
    (*line, str::from_utf8(key).ok().map(str::trim))
}

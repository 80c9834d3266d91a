//! An update's inputs, and reading them with the options that the database keeps.

use super::sort::Sorter;
use crate::input::{Folder, InputSummary, Keying, Source, Syntax, read_rows};
use crate::protocol::keyword::{KeyHash, Schema};
use crate::{Encryption, Error, FieldType, Key, Result};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

/// What [`Database::update`](crate::Database::update) changes. Both inputs may be compressed.
#[derive(Default)]
#[non_exhaustive]
pub struct Changes<'a> {
    /// Rows in the format that the database was built from. They replace all rows of their keys.
    pub upserts: Option<Box<dyn Read + 'a>>,
    /// For a database of files, in place of `upserts`: a folder whose files are added or replaced.
    pub folder: Option<PathBuf>,
    /// Keys to remove, one a line. Those of a set are read as its input is.
    pub deletes: Option<Box<dyn Read + 'a>>,
    /// The syntax of the upserts, and of a set's deletes, in place of the build's.
    pub syntax: Option<Syntax>,
    /// The delimiter of the upserts, in place of the build's.
    pub delimiter: Option<u8>,
    /// What starts a comment in both inputs, in place of the build's.
    pub comment: Option<String>,
    /// The encoding of both inputs, in place of the build's for upserts and UTF-8 for deletes.
    pub encoding: Option<String>,
    /// A new [`Keying::max_value_size`], which the database keeps. Values that stay must obey it
    /// too.
    pub max_value_size: Option<usize>,
    /// For an encrypted database, its OPRF key. Only the keys that change are evaluated.
    pub encryption: Option<Encryption<'a>>,
}

/// The keys to delete.
#[derive(Default)]
pub struct Deletes {
    /// The hash of each key, and the first line that names it.
    pub lines: BTreeMap<KeyHash, u64>,
    /// What may explain a key that turns out to be absent.
    pub notes: Vec<String>,
}

impl Changes<'_> {
    /// The options that the database keeps after this update, given those before it.
    pub(super) fn kept_options(&self, old: &Keying) -> Result<Keying> {
        Keying { max_value_size: self.max_value_size.or(old.max_value_size), ..old.clone() }
            .checked()
    }

    /// Reads the upserts for the database at `path`.
    pub(super) fn read_upserts(
        &mut self,
        kept: &Keying,
        schema: &Schema,
        path: &Path,
        sorter: &mut Sorter,
    ) -> Result<InputSummary> {
        let source = match (self.upserts.take(), &self.folder) {
            (Some(input), None) => Source::Stream(input),
            (None, Some(folder)) => {
                Source::Folder(Folder::list(folder, path).map_err(in_input("upserts"))?)
            }
            (None, None) => {
                return Ok(InputSummary { schema: schema.clone(), rows: 0, notes: Vec::new() });
            }
            (Some(_), Some(_)) => {
                return Err(Error::Usage("give either upserts or a folder, not both".into()));
            }
        };
        let mut keying = match source {
            // Files are taken as they are, so the options for text are about the deletes alone.
            Source::Folder(_) => kept.clone(),
            Source::Stream(_) => Keying {
                // No other syntax can stand in for a folder.
                syntax: self.syntax.filter(|_| kept.syntax != Some(Syntax::Files)).or(kept.syntax),
                delimiter: self.delimiter.or(kept.delimiter),
                comment: self.comment.clone().or(kept.comment.clone()),
                encoding: self.encoding.clone().or(kept.encoding.clone()),
                ..kept.clone()
            }
            .checked()?,
        };
        let push = &mut |key: Key, line, row: &[u8]| sorter.push(key, line, row);
        read_rows(source, &mut keying, Some(schema), push).map_err(in_input("upserts"))
    }

    /// Reads the deletes, which are a set with the database's type of key.
    pub(super) fn read_deletes(self, kept: &Keying, schema: &Schema) -> Result<Deletes> {
        let Some(input) = self.deletes else { return Ok(Deletes::default()) };
        let mut keying = Keying { comment: self.comment, encoding: self.encoding, ..Keying::set() };
        // A list of keys is not a table's rows, whose keys may well start with the comment marker.
        if schema.is_set() {
            keying.syntax = self.syntax.or(kept.syntax);
            keying.comment = keying.comment.or(kept.comment.clone());
        }
        if kept.reads_bytes() {
            keying.encoding = keying.encoding.or(kept.encoding.clone());
        }
        let set = Schema::new(Vec::new(), schema.ignore_case())
            .and_then(|set| set.with_types(schema.key_type(), |_| FieldType::Text))
            .expect("it has the database's key, and no columns");
        let mut lines = BTreeMap::new();
        let add = &mut |key: Key, line, _: &[u8]| {
            lines.entry(set.hash(key)?).or_insert(line);
            Ok(())
        };
        let found = read_rows(Source::Stream(input), &mut keying.checked()?, Some(&set), add);
        Ok(Deletes { notes: found.map_err(in_input("deletes"))?.notes, lines })
    }
}

/// Makes an input error say which of the two inputs it is about.
fn in_input(input: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Input(cause) => Error::Input(format!("in the {input}, {cause}")),
        other => other,
    }
}

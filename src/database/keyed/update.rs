//! Changing a keyed database: its entries are merged with the changes into a new file.

use super::changes::{Changes, Deletes};
use super::encrypt::{Encrypted, Encryptor};
use super::entries::{Entries, Writer};
use super::longest::LongValue;
use super::sort::Sorter;
use crate::database::file::{Kind, Sink};
use crate::database::replace::Original;
use crate::database::{build, replace};
use crate::input::{InputSummary, Keying, Syntax, list_names};
use crate::plural::counted;
use crate::protocol::keyword::{self, KeyHash};
use crate::protocol::oprf::cipher::OVERHEAD_BYTES;
use crate::{Database, Error, Format, Key, Result, Summary};
use std::collections::BTreeMap;
use std::path::Path;

impl Database {
    /// Changes a keyed database file, without the input that it was built from.
    ///
    /// The new file replaces the old one whole or not at all. Updates of one file run one at a
    /// time, so none is lost. An update fails if another program changes the file meanwhile. A file
    /// is refused if a later release built it with options that this one does not know.
    pub fn update(path: impl AsRef<Path>, mut changes: Changes) -> Result<Summary> {
        let named = path.as_ref();
        let path = &replace::target(named)?;
        let lock = replace::lock(path).map_err(Error::file("lock", named))?;
        let old = Self::open(path)?;
        let original = Original { named: named.to_owned(), header: old.header.to_bytes(), lock };
        let (Format::Keyed(keying), Some(entries)) = (old.format(), old.entries()) else {
            return Err(Error::Usage(
                "it has no keys: only a database built with --key, --set or --files can be updated"
                    .into(),
            ));
        };
        // Going on could misread the changes, and would drop those options from the file.
        if !entries.index.unknown_fields.is_empty() {
            return Err(Error::Usage(format!(
                "it was built with options that this gpir does not understand ({}); update it \
                 with a newer gpir",
                list_names(&entries.index.unknown_fields)
            )));
        }
        let encryption = changes.encryption;
        old.check_oprf_key(encryption.map(|encryption| encryption.key))?;

        let old_limit = keying.max_value_size;
        let (keying, schema) = (changes.kept_options(keying)?, &entries.index.schema);
        let mut sorter = Sorter::new(&keying, Some(replace::folder(path)));
        let found = changes.read_upserts(&keying, schema, path, &mut sorter)?;
        let mut deletes = changes.read_deletes(&keying, schema)?;
        let mut encrypted = None;
        if let Some(encryption) = encryption {
            let total = found.rows + deletes.lines.len() as u64;
            let mut encryptor = Encryptor::new(encryption, &found.schema, Some(entries), total);
            sorter = encryptor.encrypt(sorter, Some(replace::folder(path)))?;
            deletes.lines = encryptor.locate(deletes.lines)?;
            encrypted = Some(encryptor.finish());
        }
        let lowered_limit =
            keying.max_value_size.filter(|&new| old_limit.is_none_or(|old| new < old));
        let edits = Edits { upserts: sorter, found, deletes, lowered_limit, encrypted };
        let produce = |sink: Sink| merge(entries, edits, &keying, sink);
        replace::write(path, Some(original), |sink| build::hashed(sink, produce))
    }
}

/// An update's changes once they are read, under the hashes that the database stores.
struct Edits {
    upserts: Sorter,
    /// The summary of reading the upserts.
    found: InputSummary,
    deletes: Deletes,
    /// The limit on values, if the old ones were not held to it.
    lowered_limit: Option<usize>,
    encrypted: Option<Encrypted>,
}

/// Copies the old entries from one changed key to the next.
struct Splicer<'a> {
    old: Entries<'a>,
    writer: Writer<'a>,
    /// The offset of the first old entry that has been neither copied nor skipped.
    next: usize,
}

impl Splicer<'_> {
    /// Copies the old entries before `hash`, skips the one with that hash, and returns whether there
    /// was one.
    fn skip(&mut self, hash: KeyHash) -> Result<bool> {
        let place = self.old.place(hash);
        self.writer.copy(self.old, self.next..place.start)?;
        self.next = place.end;
        Ok(!place.is_empty())
    }
}

/// Passes the new data to `sink`, in one pass over the old entries, the upserts and the deletes,
/// all in order of hash.
fn merge(old: Entries, edits: Edits, keying: &Keying, sink: Sink) -> Result<(Kind, Summary)> {
    let Edits { upserts, found, deletes, lowered_limit, encrypted } = edits;
    let Deletes { lines: deletes, notes: delete_notes } = deletes;
    let mut too_long = values_past(lowered_limit, old);
    let mut splicer = Splicer { old, writer: Writer::new(sink), next: 0 };
    let mut pending = deletes.iter().peekable();
    let (mut added, mut replaced, mut absent_lines) = (0, 0, Vec::new());
    // Carries out the deletes with hashes up to `last`.
    let mut delete_through = |last: KeyHash, splicer: &mut Splicer| {
        while let Some((&hash, &line)) = pending.next_if(|delete| *delete.0 <= last) {
            if !splicer.skip(hash)? {
                absent_lines.push(line);
            }
        }
        Ok::<_, Error>(())
    };
    let longest = upserts.finish(|hash, line, value| {
        if let Some(other) = deletes.get(&hash) {
            let conflict = match keying.syntax {
                Some(Syntax::Files) => {
                    format!("line {other} of the deletes names a file to upsert")
                }
                _ => format!(
                    "line {line} of the upserts and line {other} of the deletes have the same key"
                ),
            };
            return Err(Error::Input(format!("{conflict}; remove one of them")));
        }
        too_long.remove(&hash);
        delete_through(hash, &mut splicer)?;
        *if splicer.skip(hash)? { &mut replaced } else { &mut added } += 1;
        splicer.writer.entry(hash, value)
    })?;
    delete_through(KeyHash::MAX, &mut splicer)?;
    let Splicer { mut writer, next, .. } = splicer;
    writer.copy(old, next..old.end())?;

    let staying = too_long.into_iter().filter(|(hash, _)| !deletes.contains_key(hash));
    if let (Some(size), Some(limit)) = (staying.map(|(_, size)| size).max(), lowered_limit) {
        let value = if encrypted.is_some() { "an encrypted value of up to" } else { "a value of" };
        return Err(Error::Input(format!(
            "it would still hold {value} {size} bytes, and --max-value-size is {limit}"
        )));
    }
    let old_value = |hash| LongValue { key: stored_key(old, hash), ..Default::default() };
    let name = |hash| longest.get(hash).cloned().unwrap_or_else(|| old_value(hash));
    let (kind, summary) = writer.finish(&found.schema, keying.clone(), encrypted, name)?;
    if summary.records == 0 {
        return Err(Error::Input(
            "this would delete every key, and a database needs at least one".into(),
        ));
    }
    let mut notes =
        Vec::from_iter(found.notes.iter().map(|note| format!("in the upserts, {note}")));
    if let Some(first) = absent_lines.iter().min() {
        let count = absent_lines.len();
        let (keys, verb) = (counted(count, "key"), if count == 1 { "was" } else { "were" });
        notes.push(format!("{keys} to delete {verb} not there, the first on line {first}"));
        notes.extend(delete_notes.iter().map(|note| format!("in the deletes, {note}")));
    }
    let deleted = (deletes.len() - absent_lines.len()) as u64;
    Ok((kind, Summary { added, replaced, deleted, notes, old_sizes: Some(old.sizes()), ..summary }))
}

/// The key with this hash, if a field of its first row holds it.
fn stored_key(entries: Entries, hash: KeyHash) -> Option<String> {
    let rows = entries.rows(hash).ok()?;
    let mut fields = rows.first()?.iter().map(|(_, text)| text);
    let is_key =
        |text: &&str| entries.index.schema.hash(Key::Text(text)).is_ok_and(|its| its == hash);
    fields.find(is_key).map(String::from)
}

/// The size of each value that passes `limit`, by its key's hash. An encrypted value counts as its
/// whole length class, since its own length is hidden.
fn values_past(limit: Option<usize>, entries: Entries) -> BTreeMap<KeyHash, usize> {
    let Some(limit) = limit.filter(|&limit| limit < entries.index.longest) else {
        return BTreeMap::new();
    };
    let size = |value: &[u8]| match entries.index.oprf_public_key {
        Some(_) => value.len().saturating_sub(OVERHEAD_BYTES),
        None => keyword::value_size(value),
    };
    let sizes = entries.range(..).map(|(hash, value)| (hash, size(value)));
    sizes.filter(|&(_, size)| size > limit).collect()
}

//! A keyed database's stored data: entries in order of hash, and then a JSON description.
//!
//! An entry is a key's 16-byte hash, its value's length in LEB128, and the value, which holds all
//! the key's rows. In an encrypted database the hash comes from the OPRF, and the value is a
//! ciphertext. `docs/architecture.md` gives the whole format.

use super::encrypt::Encrypted;
use super::longest::{LongValue, Longest};
use crate::database::file::{Features, Kind, Sink};
use crate::input::{Keying, Syntax};
use crate::protocol::keyword::{self, KeyHash, MAX_STORED_BYTES, Row, Schema};
use crate::protocol::oprf::EntrySecret;
use crate::protocol::oprf::cipher::OVERHEAD_BYTES;
use crate::{Error, FieldType, OprfPublicKey, RecordSizes, Result, Summary};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeBounds};
use zeroize::Zeroizing;

/// The index holds the offset of one entry in this many.
const INDEX_STRIDE: u64 = 64;
/// Sets the size of the parts that threads work on: 16,384 entries.
const STRIDES_PER_PART: usize = 256;
const HASH_BYTES: usize = size_of::<KeyHash>();

/// What follows the entries, as JSON.
#[derive(Serialize, Deserialize)]
struct Description<Input> {
    rows: u64,
    columns: Vec<String>,
    #[serde(default, skip_serializing_if = "is_text")]
    key_type: FieldType,
    /// The columns that are not text.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    column_types: BTreeMap<String, FieldType>,
    /// An encrypted database's OPRF public key, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    oprf_public_key: Option<String>,
    input: Input,
    /// Fields that a later release added.
    #[serde(flatten, skip_serializing)]
    unknown: Map<String, Value>,
}

fn is_text(field_type: &FieldType) -> bool {
    *field_type == FieldType::Text
}

/// A [`Keying`] as any release may have saved it.
#[derive(Deserialize)]
struct SavedKeying {
    /// The syntax is parsed separately, because it may be one that a later release added.
    #[serde(default)]
    syntax: Value,
    #[serde(flatten)]
    known: Keying,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl SavedKeying {
    /// The options that this release understands, and the names of the others.
    fn split(self) -> (Keying, Vec<String>) {
        let mut unknown = Vec::from_iter(self.unknown.keys().cloned());
        let syntax = Option::<Syntax>::deserialize(self.syntax).unwrap_or_else(|_| {
            unknown.push("syntax".into());
            None
        });
        (Keying { syntax, ..self.known }, unknown)
    }
}

/// What some entries add up to.
struct Tally {
    /// The number of rows, which means nothing if the values are ciphertexts.
    rows: u64,
    sizes: RecordSizes,
    longest: Longest,
}

impl Tally {
    fn new() -> Self {
        Self { rows: 0, sizes: RecordSizes::no_keys(), longest: Longest::default() }
    }

    #[inline]
    fn add(&mut self, hash: KeyHash, value: &[u8]) {
        self.rows += keyword::row_count(value);
        self.sizes.add(value.len(), 1);
        self.longest.offer(hash, value.len(), None);
    }

    fn join(mut self, later: Self) -> Self {
        later.longest.0.iter().for_each(|(hash, it)| self.longest.offer(*hash, it.bytes, None));
        Self {
            rows: self.rows + later.rows,
            sizes: self.sizes.join(later.sizes),
            longest: self.longest,
        }
    }
}

/// Writes entries, which must come in order of hash.
pub struct Writer<'a> {
    sink: Sink<'a>,
    tally: Tally,
}

impl<'a> Writer<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self { sink, tally: Tally::new() }
    }

    pub fn entry(&mut self, hash: KeyHash, value: &[u8]) -> Result<()> {
        self.tally.add(hash, value);
        // The length in LEB128: a value is shorter than 2^21 bytes, so three bytes hold it.
        let mut head = [0; HASH_BYTES + 3];
        head[..HASH_BYTES].copy_from_slice(&hash.to_be_bytes());
        let (mut at, mut length) = (HASH_BYTES, value.len());
        while length >= 0x80 {
            head[at] = length as u8 | 0x80;
            (at, length) = (at + 1, length >> 7);
        }
        head[at] = length as u8;
        (self.sink)(&head[..=at])?;
        (self.sink)(value)
    }

    /// Copies the entries that lie between two offsets of another database, as they are stored.
    pub fn copy(&mut self, from: Entries, offsets: Range<usize>) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let tally = |part: EntryIter| {
            let mut tally = Tally::new();
            part.for_each(|(hash, value)| tally.add(hash, value));
            tally
        };
        let parts = from.parts_within(offsets.clone());
        if let Some(copied) = parts.map(tally).reduce_with(Tally::join) {
            self.tally = std::mem::replace(&mut self.tally, Tally::new()).join(copied);
        }
        (self.sink)(&from.data[offsets])
    }

    /// Ends the data with its description. `name` gives the key and the line of a long value,
    /// unless the entries are `encrypted`.
    pub fn finish(
        self,
        schema: &Schema,
        input: Keying,
        mut encrypted: Option<Encrypted>,
        name: impl Fn(KeyHash) -> LongValue,
    ) -> Result<(Kind, Summary)> {
        let Tally { rows, sizes, longest } = self.tally;
        let (features, rows) = match &encrypted {
            Some(encrypted) => (Features::Encrypted, encrypted.rows),
            None if input.needs_newer_reader() => (Features::Extended, rows),
            None => (Features::Basic, rows),
        };
        let oprf_public_key = encrypted.as_ref().map(|encrypted| encrypted.public_key);
        let (columns, key_type) = (schema.columns().to_vec(), schema.key_type());
        let column_types = columns.iter().cloned().zip(schema.column_types().iter().copied());
        let column_types = column_types.filter(|(_, field_type)| !is_text(field_type)).collect();
        let description = Description {
            rows,
            columns,
            key_type,
            column_types,
            oprf_public_key: oprf_public_key.map(|key| key.to_string()),
            input,
            unknown: Map::new(),
        };
        let json = serde_json::to_vec(&description).expect("a description is plain data");
        (self.sink)(&json)?;
        // A folder's files have numbers in place of lines, which mean nothing to the user.
        let has_lines = description.input.syntax != Some(Syntax::Files);
        let named = |(hash, value): (_, LongValue)| {
            let LongValue { key, line, .. } = match &mut encrypted {
                Some(encrypted) => encrypted.take_long_value(value.bytes),
                None => name(hash),
            };
            LongValue { bytes: value.bytes, key, line: line.filter(|_| has_lines) }
        };
        let summary = Summary {
            rows,
            longest_value: sizes.longest_record(),
            longest_values: longest.0.into_iter().map(named).collect(),
            oprf_public_key,
            ..Summary::of(sizes)
        };
        Ok((Kind::Keyed { description_bytes: json.len(), features }, summary))
    }
}

/// Iterates over stored entries in order, and gives each one's hash and value.
#[derive(Clone)]
pub struct EntryIter<'a>(&'a [u8]);

impl<'a> Iterator for EntryIter<'a> {
    type Item = (KeyHash, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (hash, rest) = self.0.split_first_chunk()?;
        let (length, rest) = match *rest {
            [low @ ..0x80, ..] => (usize::from(low), &rest[1..]),
            _ => {
                let bytes = 1 + rest.iter().take(3).position(|&byte| byte < 0x80)?;
                let (digits, rest) = rest.split_at(bytes);
                (digits.iter().rfold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7F)), rest)
            }
        };
        let value;
        (value, self.0) = rest.split_at_checked(length)?;
        Some((KeyHash::from_be_bytes(*hash), value))
    }
}

/// A keyed database's statistics and a sparse index of its entries, from one pass when it is
/// opened.
pub struct Index {
    pub schema: Schema,
    /// `None` unless the database is encrypted.
    pub oprf_public_key: Option<OprfPublicKey>,
    pub keys: u64,
    pub rows: u64,
    /// The size of the longest value.
    pub longest: usize,
    /// The hashes' and values' bytes, added up.
    pub bytes: u64,
    /// The description's fields that only a later release understands. Lookups do not need them.
    pub unknown_fields: Vec<String>,
    /// The offset of every [`INDEX_STRIDE`]th entry, and then that of the end of the entries.
    offsets: Vec<usize>,
}

impl Index {
    /// The most memory that indexing this many keys takes, while its list of offsets doubles.
    pub fn most_bytes(keys: u64) -> u64 {
        3 * keys.div_ceil(INDEX_STRIDE) * size_of::<usize>() as u64
    }

    /// Indexes the data, and returns the options that it was built with.
    /// `None` unless the data is whole entries in rising order, and then a valid description.
    pub fn read(data: &[u8], description_bytes: usize) -> Option<(Self, Keying)> {
        let (entries, description) = data.split_at(data.len().checked_sub(description_bytes)?);
        let Description::<SavedKeying> {
            rows,
            columns,
            key_type,
            column_types,
            oprf_public_key,
            input,
            unknown,
        } = serde_json::from_slice(description).ok()?;
        let (input, mut unknown_fields) = input.split();
        unknown_fields.extend(unknown.keys().cloned());
        let schema = Schema::new(columns, input.ignore_case)?
            .with_types(key_type, |name| column_types.get(name).copied().unwrap_or_default())?;
        let mut index = Self {
            schema,
            oprf_public_key: oprf_public_key.map(|hex| hex.parse()).transpose().ok()?,
            keys: 0,
            rows,
            longest: 0,
            bytes: 0,
            unknown_fields,
            offsets: Vec::new(),
        };
        let (mut iter, mut last) = (EntryIter(entries), None);
        while !iter.0.is_empty() {
            if index.keys.is_multiple_of(INDEX_STRIDE) {
                index.offsets.push(entries.len() - iter.0.len());
            }
            let (hash, value) = iter.next().filter(|&(hash, _)| last < Some(hash))?;
            last = Some(hash);
            index.keys += 1;
            index.longest = index.longest.max(value.len());
            index.bytes += (HASH_BYTES + value.len()) as u64;
        }
        index.offsets.push(entries.len());
        let overhead = index.oprf_public_key.map_or(0, |_| OVERHEAD_BYTES);
        (index.longest <= MAX_STORED_BYTES + overhead).then_some((index, input))
    }
}

/// A keyed database's entries: one for each key, in order of hash.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub index: &'a Index,
    pub(in crate::database) data: &'a [u8],
}

impl<'a> Entries<'a> {
    /// The entries whose hashes lie in a range. Finding the first takes a binary search.
    pub fn range(self, hashes: impl RangeBounds<KeyHash>) -> EntryIter<'a> {
        let start = self.partition_point(|hash| match hashes.start_bound() {
            Bound::Included(&start) => hash < start,
            Bound::Excluded(&start) => hash <= start,
            Bound::Unbounded => false,
        });
        let end =
            self.partition_point(|hash| (Bound::Unbounded, hashes.end_bound()).contains(&hash));
        EntryIter(&self.data[start..end.max(start)])
    }

    /// The value that is stored under this hash, if any is.
    pub fn value(self, hash: KeyHash) -> Option<&'a [u8]> {
        self.range(hash..=hash).next().map(|(_, value)| value)
    }

    /// The rows of the key with this hash: none if it is absent. The entries must not be encrypted.
    pub fn rows(self, hash: KeyHash) -> Result<Vec<Row>> {
        self.value(hash).map_or(Ok(Vec::new()), |value| self.index.schema.rows(value))
    }

    /// The plain value of an encrypted entry, or `None` if it is absent.
    pub fn decrypt(self, secret: &EntrySecret) -> Result<Option<Zeroizing<Vec<u8>>>> {
        let Some(stored) = self.value(*secret.hash) else { return Ok(None) };
        let value = secret.value_key.decrypt(&self.index.schema, stored);
        value.map(Some).ok_or_else(|| Error::Malformed {
            message: "database",
            problem: "a value does not decrypt under its key; build the database again".into(),
        })
    }

    /// The sizes of all the values.
    pub fn sizes(self) -> RecordSizes {
        let of_part = |part: EntryIter| {
            let mut sizes = RecordSizes::no_keys();
            part.for_each(|(_, value)| sizes.add(value.len(), 1));
            sizes
        };
        self.parts().map(of_part).reduce(RecordSizes::no_keys, RecordSizes::join)
    }

    /// All entries, in consecutive parts that threads can work on in parallel.
    pub fn parts(self) -> impl IndexedParallelIterator<Item = EntryIter<'a>> {
        let (offsets, last) = (&self.index.offsets, self.index.offsets.len() - 1);
        (0..last).into_par_iter().step_by(STRIDES_PER_PART).map(move |first| {
            EntryIter(&self.data[offsets[first]..offsets[last.min(first + STRIDES_PER_PART)]])
        })
    }

    /// Like [`parts`](Self::parts), for the entries between two offsets.
    fn parts_within(self, offsets: Range<usize>) -> impl ParallelIterator<Item = EntryIter<'a>> {
        let stride_at = |offset| self.index.offsets.partition_point(|&start| start < offset);
        let inner = &self.index.offsets[stride_at(offsets.start)..stride_at(offsets.end)];
        let cuts = inner.iter().copied().step_by(STRIDES_PER_PART).skip(1);
        let bounds = Vec::from_iter([offsets.start].into_iter().chain(cuts).chain([offsets.end]));
        let part = move |at: usize| EntryIter(&self.data[bounds[at]..bounds[at + 1]]);
        (0..inner.len().div_ceil(STRIDES_PER_PART).max(1)).into_par_iter().map(part)
    }

    /// The offsets between which the entry with this hash lies. They are equal if it is absent, and
    /// then tell where it would go.
    pub fn place(self, hash: KeyHash) -> Range<usize> {
        let start = self.partition_point(|other| other < hash);
        let mut rest = EntryIter(&self.data[start..self.end()]);
        match rest.next() {
            Some((found, _)) if found == hash => start..self.offset(&rest),
            _ => start..start,
        }
    }

    /// The offset of the entries' end.
    pub fn end(self) -> usize {
        *self.index.offsets.last().expect("the end is always listed")
    }

    /// The offset in the data of the entry that `iter` gives next.
    pub fn offset(self, iter: &EntryIter) -> usize {
        iter.0.as_ptr().addr() - self.data.as_ptr().addr()
    }

    /// The entry at an [`offset`](Self::offset).
    pub fn at(self, offset: usize) -> (KeyHash, &'a [u8]) {
        EntryIter(&self.data[offset..]).next().expect("an entry starts there")
    }

    /// The offset of the first entry for whose hash `before` is false, or else of the entries' end.
    /// A binary search of the index finds the stride, and a linear search the entry.
    fn partition_point(self, before: impl Fn(KeyHash) -> bool) -> usize {
        let (&end, starts) = self.index.offsets.split_last().expect("the end is always listed");
        let is_before =
            |&at: &usize| EntryIter(&self.data[at..end]).next().is_some_and(|e| before(e.0));
        let mut at = starts[starts.partition_point(is_before).saturating_sub(1)];
        let mut iter = EntryIter(&self.data[at..end]);
        while iter.next().is_some_and(|(hash, _)| before(hash)) {
            at = end - iter.0.len();
        }
        at
    }
}

//! A database described by its records' sizes alone, to tell its cost with no data at hand.

use super::arrangement::{self, LayoutSource};
use super::buckets;
use super::histogram::SizeHistogram;
use super::lines::{Lengths, Lines};
use crate::protocol::bucket::{HASH_BYTES, entry_bytes};
use crate::protocol::keyword::{MAX_VALUE_BYTES, Schema};
use crate::protocol::layout::Packing;
use crate::{Error, Layout, MAX_RECORD_BYTES, Preset, Result};

/// More records than any layout holds. The limit keeps their total size within 64 bits.
const MAX_RECORDS: u64 = 1 << 42;

/// How many records a database has, and how large they are.
///
/// That is enough to estimate its [`layout`](Self::layout), and with
/// [`Server::estimate`](crate::Server::estimate) its memory.
///
/// ```
/// let sizes = gpir::RecordSizes::keyed(100_000_000, 4, 4)?;
/// let reply_bytes = sizes.layout(None)?.stateless_reply_bytes();
/// assert!(reply_bytes.is_some_and(|bytes| bytes < 50_000));
/// # Ok::<(), gpir::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordSizes {
    kind: Kind,
    records: u64,
    /// The bytes of the records, the lines or the values.
    bytes: u64,
    longest: usize,
    /// The sizes of the lines with their LF, or of the entries in a bucket. Empty for fixed sizes.
    histogram: Box<SizeHistogram>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Kind {
    #[default]
    Fixed,
    Lines,
    Keyed,
}

impl RecordSizes {
    /// Records of one size, which are looked up by index. Their layout is exact.
    pub fn fixed(records: u64, size: usize) -> Result<Self> {
        check(records, size, size, 1..=MAX_RECORD_BYTES)?;
        Ok(Self::of_fixed(records, size))
    }

    /// Lines of `size` bytes, and one of `longest`.
    pub fn lines(records: u64, size: usize, longest: usize) -> Result<Self> {
        check(records, size, longest, 0..=MAX_RECORD_BYTES)?;
        Ok(Self::no_lines().with(records, size, longest))
    }

    /// Keys whose values take `size` bytes, and one whose value takes `longest`. A value is all
    /// the rows of a key, with a byte between fields and between rows. A set's values take 0.
    pub fn keyed(keys: u64, size: usize, longest: usize) -> Result<Self> {
        check(keys, size, longest, 0..=MAX_VALUE_BYTES)?;
        Ok(Self::no_keys().with(keys, size, longest))
    }

    /// The layout that [`Database::layout`](crate::Database::layout) would give, or one close to
    /// it. Its version and columns are placeholders, so it is only good for its sizes.
    pub fn layout(&self, preset: Option<Preset>) -> Result<Layout> {
        let (count, bytes, longest) = (self.records, self.bytes, self.longest);
        let lines = (self.kind == Kind::Lines)
            .then(|| Lines::new(Lengths::Estimated(&self.histogram), count, bytes, longest));
        let lay_out = |preset: Preset| {
            let (packing, planes) = match (&lines, self.kind) {
                (Some(lines), _) => lines.pack(preset).map(|(it, planes)| (it, vec![planes]))?,
                (_, Kind::Keyed) => self.pack_keys(preset)?,
                _ => arrangement::pack_fixed(longest, longest, preset),
            };
            arrangement::shaped(preset, [0; 32], count, packing, &planes)
        };
        let presets = arrangement::presets(preset).filter(|_| count > 0);
        let mut layouts: Vec<Layout> = presets.filter_map(lay_out).collect();
        let best = arrangement::choose(&Vec::from_iter(&layouts), lines.as_ref(), self.bytes())?;
        Ok(layouts.swap_remove(best))
    }

    /// What [`Database::bytes`](crate::Database::bytes) would give.
    pub fn bytes(&self) -> u64 {
        self.bytes + if self.kind == Kind::Keyed { self.records * HASH_BYTES as u64 } else { 0 }
    }

    /// What [`Database::packed_bytes`](crate::Database::packed_bytes) would give.
    pub fn packed_bytes(&self) -> u64 {
        if self.kind == Kind::Keyed { self.histogram.all().bytes } else { self.bytes }
    }

    /// The size of the longest record, line or value.
    pub fn longest_record(&self) -> usize {
        self.longest
    }

    pub(super) fn records(&self) -> u64 {
        self.records
    }

    pub(super) fn of_fixed(records: u64, size: usize) -> Self {
        Self { records, bytes: records * size as u64, longest: size, ..Self::default() }
    }

    pub(super) fn no_lines() -> Self {
        Self { kind: Kind::Lines, ..Self::default() }
    }

    pub(super) fn no_keys() -> Self {
        Self { kind: Kind::Keyed, ..Self::default() }
    }

    /// Adds `count` lines or values of `size` bytes each.
    #[inline]
    pub(super) fn add(&mut self, size: usize, count: u64) {
        self.records += count;
        self.bytes += count * size as u64;
        self.longest = self.longest.max(size);
        let stored = if self.kind == Kind::Keyed { entry_bytes(size) } else { size + 1 };
        self.histogram.add(stored, count);
    }

    /// The sizes of both sets of records, which are of one kind.
    pub(super) fn join(mut self, other: Self) -> Self {
        self.records += other.records;
        self.bytes += other.bytes;
        self.longest = self.longest.max(other.longest);
        *self.histogram = self.histogram.clone().join(*other.histogram);
        self
    }

    fn with(mut self, records: u64, size: usize, longest: usize) -> Self {
        self.add(size, records - 1);
        self.add(longest, 1);
        self
    }

    fn pack_keys(&self, preset: Preset) -> Option<(Packing, Vec<usize>)> {
        let tables = buckets::predict(&self.histogram, preset.into())?;
        let (bucketings, planes) = tables.into_iter().unzip();
        let columns = Vec::from_iter((self.longest > 0).then(|| "value".to_owned()));
        let schema = Schema::new(columns, false)?;
        Some((Packing::Keyed { schema, bucketings, oprf_public_key: None }, planes))
    }
}

impl LayoutSource for RecordSizes {
    fn layout(&self, preset: Option<Preset>) -> Result<Layout> {
        self.layout(preset)
    }
}

/// Refuses sizes that no database can have.
fn check(
    records: u64,
    size: usize,
    longest: usize,
    allowed: std::ops::RangeInclusive<usize>,
) -> Result<()> {
    let (least, most) = (allowed.start(), allowed.end());
    let problem = if !(1..=MAX_RECORDS).contains(&records) {
        format!("the number of records is {records}, and must be from 1 to {MAX_RECORDS}")
    } else if let Some(size) = [size, longest].iter().find(|size| !allowed.contains(size)) {
        format!("the record size is {size}, and must be from {least} to {most} bytes")
    } else if longest < size {
        format!("the longest record has {longest} bytes, which is less than the others' {size}")
    } else {
        return Ok(());
    };
    Err(Error::Usage(problem))
}

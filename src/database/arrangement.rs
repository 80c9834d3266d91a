//! Choosing a database's layout when it is loaded: its preset, its tables, and which records share
//! a cell.

use super::keyed::entries::EntryIter;
use super::lines::{Lengths, Lines};
use super::{Database, Entries, Format, buckets};
use crate::engine::preset_choice;
use crate::protocol::bucket::entry_bytes;
use crate::protocol::layout::{Layout, Packing};
use crate::protocol::shape::Shape;
use crate::{Error, Preset, Result};
use rayon::prelude::*;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

/// A layout, and what the server also needs in order to write its cells.
#[derive(Clone)]
pub struct Arrangement {
    pub layout: Layout,
    /// Which entries each table's buckets hold. Empty unless the database is keyed.
    pub(super) buckets: Arc<[buckets::TableBuckets]>,
}

/// The arrangement for each preset, and under `None` the one that is chosen by default. They are
/// cached because arranging can take a pass over the data.
pub type ArrangementCache = Mutex<HashMap<Option<Preset>, Arc<Arrangement>>>;

impl From<Layout> for Arrangement {
    fn from(layout: Layout) -> Self {
        Self { layout, buckets: Arc::default() }
    }
}

/// What a server can be planned for: a database, or just the sizes of its records.
pub trait LayoutSource {
    /// The layout under the named preset, or under the default one.
    fn layout(&self, preset: Option<Preset>) -> Result<Layout>;
}

impl LayoutSource for Database {
    fn layout(&self, preset: Option<Preset>) -> Result<Layout> {
        self.layout(preset)
    }
}

/// Records assigned to cells, before the tables' shapes are chosen.
#[derive(Clone)]
struct PackedRecords {
    packing: Packing,
    /// The number of planes of each table.
    planes: Vec<usize>,
    buckets: Arc<[buckets::TableBuckets]>,
}

impl Database {
    /// The layout that a server gives this database: with the preset that is named, or else the one
    /// that costs a new visitor the fewest bytes for three lookups, evaluation keys included. For more
    /// than 20 MB of lines, a preset whose table is within four times their size comes first.
    pub fn layout(&self, preset: Option<Preset>) -> Result<Layout> {
        Ok(self.arrangement(preset)?.layout.clone())
    }

    /// The bytes of data that a layout's cells hold, from which its fill is computed. For a keyed
    /// database this includes each entry's hash and length.
    pub fn packed_bytes(&self) -> u64 {
        let part =
            |part: EntryIter| part.map(|(_, value)| entry_bytes(value.len()) as u64).sum::<u64>();
        self.entries().map_or(self.bytes(), |entries| entries.parts().map(part).sum())
    }

    /// The arrangement for the named preset, or for the fastest one.
    pub(crate) fn arrangement(&self, named: Option<Preset>) -> Result<Arc<Arrangement>> {
        let cache = || self.arrangements.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(arrangement) = cache().get(&named) {
            return Ok(arrangement.clone());
        }
        let lines = matches!(self.format(), Format::Lines).then(|| {
            let lengths = Lengths::Exact(&self.line_starts);
            Lines::new(lengths, self.records(), self.bytes(), self.longest_record())
        });
        // Presets whose planes have the same limits share one placement of keys.
        let mut placements = HashMap::new();
        let mut arrangements = Vec::new();
        for preset in presets(named) {
            let limits = buckets::Limits::from(preset);
            let packed = match self.entries() {
                Some(entries) => match placements.entry(limits) {
                    Entry::Occupied(known) => Option::clone(known.get()),
                    Entry::Vacant(new) => new.insert(self.pack_keys(entries, limits)?).clone(),
                },
                None => self.pack_by_index(preset, lines.as_ref()),
            };
            arrangements.extend(packed.and_then(|PackedRecords { packing, planes, buckets }| {
                let layout = shaped(preset, self.version(), self.records(), packing, &planes)?;
                Some(Arc::new(Arrangement { layout, buckets }))
            }));
        }
        cache().extend(arrangements.iter().map(|it| (Some(it.layout.preset()), it.clone())));
        let layouts: Vec<_> = arrangements.iter().map(|it| &it.layout).collect();
        let best = arrangements[choose(&layouts, lines.as_ref(), self.bytes())?].clone();
        Ok(cache().entry(named).or_insert(best).clone())
    }

    /// Places the entries in buckets. `None` if they exceed the limits.
    fn pack_keys(
        &self,
        entries: Entries,
        limits: buckets::Limits,
    ) -> Result<Option<PackedRecords>> {
        let Some(buckets) = buckets::place(entries, &self.version(), limits)? else {
            return Ok(None);
        };
        let (bucketings, planes) =
            buckets.iter().map(|table| (table.bucketing, table.planes)).unzip();
        let (schema, oprf_public_key) = (entries.index.schema.clone(), self.oprf_public_key());
        let packing = Packing::Keyed { schema, bucketings, oprf_public_key };
        Ok(Some(PackedRecords { packing, planes, buckets: buckets.into() }))
    }

    /// Assigns `lines`, or else records of a fixed size, to cells. `None` if they exceed the limits.
    fn pack_by_index(&self, preset: Preset, lines: Option<&Lines>) -> Option<PackedRecords> {
        let (packing, planes) = match lines {
            Some(lines) => lines.pack(preset).map(|(packing, planes)| (packing, vec![planes]))?,
            None => {
                let record_bytes = self.longest_record();
                pack_fixed(record_bytes, (self.data().len() - 1) % record_bytes + 1, preset)
            }
        };
        Some(PackedRecords { packing, planes, buckets: Arc::default() })
    }
}

/// The named preset, or else all of them.
pub(super) fn presets(named: Option<Preset>) -> impl Iterator<Item = Preset> {
    Preset::ALL.into_iter().filter(move |&preset| named.is_none_or(|named| preset == named))
}

/// The packing for records of a fixed size, and the planes of their one table.
pub(super) fn pack_fixed(
    record_bytes: usize,
    last_bytes: usize,
    preset: Preset,
) -> (Packing, Vec<usize>) {
    let planes = record_bytes.div_ceil(preset.payload_bytes());
    (Packing::Fixed { record_bytes, last_bytes }, vec![planes])
}

/// Chooses the shape of each table, given its planes. `None` if one exceeds the preset's limits.
pub(super) fn shaped(
    preset: Preset,
    version: [u8; 32],
    records: u64,
    packing: Packing,
    planes: &[usize],
) -> Option<Layout> {
    let shape = |(table, &own_planes)| {
        let cells = packing.cells(records, table, own_planes * preset.payload_bytes());
        Shape::choose(preset, cells, own_planes, planes.len())
    };
    let tables = planes.iter().enumerate().map(shape).collect::<Option<_>>()?;
    Some(Layout { version, records, packing, tables })
}

/// The position of the default layout, among those of one database of `bytes`. For `lines`, a
/// layout past their table's budget is taken only if it is the smallest.
pub(super) fn choose(layouts: &[&Layout], lines: Option<&Lines>, bytes: u64) -> Result<usize> {
    let smallest = layouts.iter().map(|layout| layout.capacity_bytes()).min().unwrap_or(0);
    let budget = lines.and_then(Lines::table_budget).map_or(u64::MAX, |it| it.max(smallest));
    let within = layouts.iter().enumerate().filter(|(_, it)| it.capacity_bytes() <= budget);
    let (positions, within): (Vec<usize>, Vec<&Layout>) =
        within.map(|(position, &layout)| (position, layout)).unzip();
    preset_choice::best(&within).map(|best| positions[best]).ok_or_else(|| {
        let size = bytesize::ByteSize(bytes);
        Error::Usage(format!("{size} lays out to more than a server holds; split it"))
    })
}

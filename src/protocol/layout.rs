//! Where each record lies: all that a client needs to know about a database.

use super::bucket::{Bucketing, HASH_BYTES};
use super::keyword::{FieldType, Schema};
use super::oprf::OprfPublicKey;
use super::shape::Shape;
use super::wire::{self, MessageType, Reader};
use crate::rlwe::Preset;
use crate::{Error, Result};
use subtle::{ConditionallySelectable, ConstantTimeEq};

/// The largest record or line: 1 MiB.
pub const MAX_RECORD_BYTES: usize = 1 << 20;
pub const MAX_TABLES: usize = 8;
/// The most planes that gpir gives a database's tables together. They set the size of a reply, so
/// by default a client refuses more. Hundreds of gigabytes of the longest values need nearly 6,000.
pub const MAX_TOTAL_PLANES: usize = 7000;

/// How records share cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Consecutive records of one size, as many as fit. The very last may be shorter.
    Fixed { record_bytes: usize, last_bytes: usize },
    /// Line i lies in cell i mod cells, after its length. The stride spreads a run of long
    /// lines over many cells.
    Lines { cells: usize, length_bytes: usize },
    /// A key lies in its bucket of one of the tables, each of which has its own bucketing. With an
    /// OPRF public key, the entries are encrypted.
    Keyed { schema: Schema, bucketings: Vec<Bucketing>, oprf_public_key: Option<OprfPublicKey> },
}

impl Packing {
    /// The cells that a table needs, if each has room for `cell_bytes`.
    pub fn cells(&self, records: u64, table: usize, cell_bytes: usize) -> u64 {
        match *self {
            Self::Fixed { record_bytes, .. } => {
                records.div_ceil(per_cell(record_bytes, cell_bytes))
            }
            Self::Lines { cells, .. } => cells as u64,
            Self::Keyed { ref bucketings, .. } => bucketings[table].buckets as u64,
        }
    }

    /// Whether the packing's own numbers are valid, and this table's shape has the cells that it
    /// needs.
    fn fits(&self, records: u64, table: usize, shape: &Shape) -> bool {
        let is_valid = match *self {
            Self::Fixed { record_bytes, last_bytes } => {
                (1..=record_bytes).contains(&last_bytes)
                    && record_bytes <= MAX_RECORD_BYTES.min(shape.cell_bytes())
            }
            Self::Lines { length_bytes, .. } => (1..=3).contains(&length_bytes),
            Self::Keyed { .. } => true,
        };
        let capacity = 1..=shape.cells();
        is_valid && capacity.contains(&self.cells(records, table, shape.cell_bytes()))
    }
}

/// How many records of a fixed size fit in one cell.
pub fn per_cell(record_bytes: usize, cell_bytes: usize) -> u64 {
    (cell_bytes / record_bytes) as u64
}

/// The public description of a loaded database: its version, preset and tables.
///
/// A server hands out [`to_bytes`](Self::to_bytes), and a client starts from
/// [`from_bytes`](Self::from_bytes).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) version: [u8; 32],
    pub(crate) records: u64,
    pub(crate) packing: Packing,
    /// The shape of each table. All have one preset, and a lookup asks each of them once.
    pub(crate) tables: Vec<Shape>,
}

impl Layout {
    /// The same records in slabs of this width.
    pub(crate) fn with_width(&self, width: usize) -> Result<Self> {
        let (preset, widths) = (self.preset(), self.preset().sizes().widths());
        let problem = match *widths {
            [least, .., most] if !widths.contains(&width) => {
                format!("the width is {width}, and must be a multiple of {least} up to {most}")
            }
            [_] => format!("preset {preset} has no width to set; use preset scan"),
            _ => format!("the width {width} is too noisy for this database; use a smaller one"),
        };
        let table = |(table, shape): (usize, &Shape)| {
            let cells = self.packing.cells(self.records, table, shape.cell_bytes());
            let shapes = Shape::holding(preset, cells, shape.planes, 1);
            let wanted = |it: &Shape| it.width == width && widths.len() > 1;
            Shape::cheapest(shapes.filter(wanted), self.tables.len())
        };
        let tables = self.tables.iter().enumerate().map(table).collect::<Option<_>>();
        Ok(Self { tables: tables.ok_or(Error::Usage(problem))?, ..self.clone() })
    }

    /// The layout as a message.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (packing, bucketings, schema) = match self.packing {
            Packing::Fixed { record_bytes, last_bytes } => {
                ([1, record_bytes, last_bytes], &[][..], vec![])
            }
            Packing::Lines { cells, length_bytes } => ([2, cells, length_bytes], &[][..], vec![]),
            Packing::Keyed { ref schema, ref bucketings, .. } => {
                let schema = schema.to_bytes();
                ([3, bucketings.len(), schema.len()], &bucketings[..], schema)
            }
        };
        let bucketings =
            bucketings.iter().flat_map(|bucketing| [bucketing.buckets, bucketing.salt as usize]);
        let shapes = self.tables.iter().flat_map(|shape| {
            [shape.rows, shape.columns, shape.planes]
                .into_iter()
                .chain((shape.preset.sizes().widths().len() > 1).then_some(shape.width))
        });
        let numbers = packing.into_iter().chain(shapes).chain(bucketings);
        let numbers: Vec<u8> = numbers.flat_map(|number| (number as u32).to_le_bytes()).collect();
        let records = self.records.to_le_bytes();
        let public_key = self.oprf_public_key().map(OprfPublicKey::to_bytes);
        let public_key = public_key.as_slice().as_flattened();
        let fields = [&self.version[..], &records, &numbers, &schema, public_key];
        MessageType::Layout.write_version(self.wire_version(), self.preset().id(), &fields)
    }

    fn wire_version(&self) -> u16 {
        match &self.packing {
            Packing::Keyed { oprf_public_key: Some(_), .. } => wire::ENCRYPTED_LAYOUT_VERSION,
            Packing::Keyed { schema, .. } if schema.is_binary() => wire::BINARY_LAYOUT_VERSION,
            _ => wire::WIRE_VERSION,
        }
    }

    /// Reads a layout from a server that may be hostile. It can name a preset but set no
    /// parameter, and sizes past this build's limits are refused.
    pub fn from_bytes(message: &[u8]) -> Result<Self> {
        let (mut reader, preset) = Reader::open(MessageType::Layout, message)?;
        let (version, records) = (reader.array()?, reader.u64()?);
        let (kind, first, second) = (reader.u32()?, reader.u32()?, reader.u32()?);
        let tables = read_shapes(&mut reader, preset, if kind == 3 { first } else { 1 })?;
        let packing = match kind {
            1 => Packing::Fixed { record_bytes: first, last_bytes: second },
            2 => Packing::Lines { cells: first, length_bytes: second },
            3 => {
                let bucketing =
                    |_| Ok(Bucketing { buckets: reader.u32()?, salt: reader.u32()? as u32 });
                let bucketings = tables.iter().map(bucketing).collect::<Result<_>>()?;
                let schema = Schema::from_bytes(reader.bytes(second)?)?;
                Packing::Keyed {
                    bucketings,
                    schema,
                    oprf_public_key: read_public_key(&mut reader)?,
                }
            }
            other => {
                return Err(MessageType::Layout.malformed(format!("packing {other} is unknown")));
            }
        };
        reader.body(0)?;
        let fits = |(table, shape)| packing.fits(records, table, shape);
        if records == 0 || !tables.iter().enumerate().all(fits) {
            return Err(MessageType::Layout.malformed("its records do not fit its shape"));
        }
        let layout = Self { version, records, packing, tables };
        if reader.version != layout.wire_version() {
            let problem = format!("its content is not that of wire version {}", reader.version);
            return Err(MessageType::Layout.malformed(problem));
        }
        Ok(layout)
    }

    /// Refuses a lookup by index in a keyed database, or by key in any other. The refusal follows
    /// from the kind of lookup alone, so it tells a server nothing about the index or key.
    pub(crate) fn expect_keyed(&self, keyed: bool) -> Result<()> {
        match (self.is_keyed(), keyed) {
            (true, false) => Err(Error::Usage("this database has keys: look it up by key".into())),
            (false, true) => {
                Err(Error::Usage("this database has no keys: look it up by index".into()))
            }
            _ => Ok(()),
        }
    }

    /// A keyed database's schema, and each table's bucketing.
    pub(crate) fn keyed(&self) -> Option<(&Schema, &[Bucketing])> {
        let Packing::Keyed { schema, bucketings, .. } = &self.packing else { return None };
        Some((schema, bucketings))
    }

    pub(crate) fn total_planes(&self) -> usize {
        self.tables.iter().map(|shape| shape.planes).sum()
    }

    pub(crate) fn id(&self) -> wire::Id {
        wire::id(&self.to_bytes())
    }

    /// A record's cell, and its position among the cell's records.
    pub(crate) fn locate(&self, index: u64) -> (u64, u64) {
        match self.packing {
            Packing::Fixed { record_bytes, .. } => {
                let per_cell = per_cell(record_bytes, self.tables[0].cell_bytes());
                (index / per_cell, index % per_cell)
            }
            Packing::Lines { cells, .. } => (index % cells as u64, index / cells as u64),
            Packing::Keyed { .. } => unreachable!("keys have no index"),
        }
    }

    /// Takes a record out of its cell's payload. `None` if the cell does not hold it.
    pub(crate) fn extract<'a>(&self, index: u64, payload: &'a [u8]) -> Option<&'a [u8]> {
        let (_, position) = self.locate(index);
        let (start, length) = match self.packing {
            Packing::Fixed { record_bytes, last_bytes } => {
                let length = if index + 1 == self.records { last_bytes } else { record_bytes };
                (position as usize * record_bytes, length)
            }
            Packing::Lines { length_bytes, .. } => {
                // The walk covers the whole cell, or a server could time how far in the line lies.
                let (mut at, mut start, mut found) = (0, payload.len() as u64 + 1, 0);
                for entry in 0u64.. {
                    let Some(length) = payload.get(at..at + length_bytes) else { break };
                    let length = length.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
                    start.conditional_assign(&((at + length_bytes) as u64), entry.ct_eq(&position));
                    found.conditional_assign(&length, entry.ct_eq(&position));
                    at += length_bytes + length as usize;
                }
                (start as usize, found as usize)
            }
            Packing::Keyed { .. } => return None,
        };
        payload.get(start..start + length)
    }

    /// The parameters in use.
    pub fn preset(&self) -> Preset {
        self.tables[0].preset
    }

    /// The hash of the database's content.
    pub fn version(&self) -> [u8; 32] {
        self.version
    }

    /// How many records there are: for a keyed database, distinct keys.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Whether the records are lines, stored without their endings.
    pub fn holds_lines(&self) -> bool {
        matches!(self.packing, Packing::Lines { .. })
    }

    /// Whether lookups are by key, and not by index.
    pub fn is_keyed(&self) -> bool {
        self.keyed().is_some()
    }

    /// The OPRF public key of an encrypted database, whose lookups start with an
    /// [`OprfRound`](crate::OprfRound). `None` for any other database.
    pub fn oprf_public_key(&self) -> Option<OprfPublicKey> {
        let Packing::Keyed { oprf_public_key, .. } = self.packing else { return None };
        oprf_public_key
    }

    /// Whether the database holds keys alone. A member then has one row, with no fields.
    pub fn is_set(&self) -> bool {
        self.keyed().is_some_and(|(schema, _)| schema.is_set())
    }

    /// The names of a keyed database's columns. They come from the server, and are untrusted text.
    pub fn columns(&self) -> &[String] {
        self.keyed().map_or(&[], |(schema, _)| schema.columns())
    }

    /// The type of each of the [`columns`](Self::columns).
    pub fn column_types(&self) -> &[FieldType] {
        self.keyed().map_or(&[], |(schema, _)| schema.column_types())
    }

    /// The type of a keyed database's keys.
    pub fn key_type(&self) -> Option<FieldType> {
        self.keyed().map(|(schema, _)| schema.key_type())
    }

    /// Whether keys match in any case.
    pub fn ignores_case(&self) -> bool {
        self.keyed().is_some_and(|(schema, _)| schema.ignore_case())
    }

    /// For a keyed database, the base-2 logarithm of the probability that an absent key has the
    /// hash of a present one.
    pub fn false_positive_log2(&self) -> Option<f64> {
        self.is_keyed().then(|| (self.records as f64).log2() - 8.0 * HASH_BYTES as f64)
    }

    /// The rows, columns and planes of the first table, which is the only one unless the database
    /// is keyed.
    pub fn dimensions(&self) -> [usize; 3] {
        self.tables()[0]
    }

    /// The rows, columns and planes of every table.
    pub fn tables(&self) -> Vec<[usize; 3]> {
        self.tables.iter().map(|shape| [shape.rows, shape.columns, shape.planes]).collect()
    }

    /// For every table, the cells in each of its elements: a slab's width, and otherwise 1.
    pub fn widths(&self) -> Vec<usize> {
        self.tables.iter().map(|shape| shape.width).collect()
    }

    /// The bytes of data that the tables have room for.
    pub fn capacity_bytes(&self) -> u64 {
        let capacity = |shape: &Shape| shape.cells() * shape.cell_bytes() as u64;
        self.tables.iter().map(capacity).sum()
    }

    /// The base-2 logarithm of a bound on the probability that noise fails a lookup.
    pub fn failure_log2(&self) -> f64 {
        self.tables.iter().map(|shape| shape.failure_log2().exp2()).sum::<f64>().log2()
    }

    /// The size of a client's evaluation keys.
    pub fn key_bytes(&self) -> usize {
        wire::Keys::message_bytes(self.preset())
    }

    /// The size of every query.
    pub fn query_bytes(&self) -> usize {
        wire::Query::message_bytes(&self.tables)
    }

    /// The size of every reply.
    pub fn reply_bytes(&self) -> usize {
        wire::Reply::message_bytes(&self.tables)
    }
}

/// Reads the OPRF public key that ends an encrypted database's layout.
fn read_public_key(reader: &mut Reader) -> Result<Option<OprfPublicKey>> {
    if reader.version != wire::ENCRYPTED_LAYOUT_VERSION {
        return Ok(None);
    }
    let key = OprfPublicKey::from_bytes(reader.bytes(32)?);
    key.map(Some).map_err(|_| MessageType::Layout.malformed("its OPRF public key is not valid"))
}

fn read_shapes(reader: &mut Reader, preset: Preset, count: usize) -> Result<Vec<Shape>> {
    if !(1..=MAX_TABLES).contains(&count) {
        return Err(MessageType::Layout.malformed(format!("{count} tables are past the limits")));
    }
    let shape = |_| {
        let (rows, columns, planes) = (reader.u32()?, reader.u32()?, reader.u32()?);
        let width = match preset.sizes().widths() {
            &[only] => only,
            _ => reader.u32()?,
        };
        Some(Shape { preset, rows, columns, planes, width })
            .filter(|shape| shape.is_accepted(count))
            .ok_or_else(|| {
                let problem = format!(
                    "the shape {rows} x {columns} x {planes} of width {width} is past the limits"
                );
                MessageType::Layout.malformed(problem)
            })
    };
    (0..count).map(shape).collect()
}

//! Where each record lies: all that a client needs to know about a database.

use super::shape::Shape;
use super::wire::{self, Kind, Reader};
use crate::Result;
use crate::rlwe::Preset;
use subtle::{ConditionallySelectable, ConstantTimeEq};

/// The largest record or line: 1 MiB.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// How records share cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// Consecutive records of one size, as many as fit. The very last may be shorter.
    Fixed { record_bytes: usize, last_bytes: usize },
    /// Line i lies in cell i mod cells, after its length. The stride spreads a run of long
    /// lines over many cells.
    Lines { cells: usize, length_bytes: usize },
}

impl Packing {
    pub fn cells(self, records: u64, cell_bytes: usize) -> u64 {
        match self {
            Self::Fixed { record_bytes, .. } => {
                records.div_ceil(per_cell(record_bytes, cell_bytes))
            }
            Self::Lines { cells, .. } => cells as u64,
        }
    }

    fn is_valid(self, cell_bytes: usize) -> bool {
        match self {
            Self::Fixed { record_bytes, last_bytes } => {
                (1..=record_bytes).contains(&last_bytes)
                    && record_bytes <= MAX_RECORD_BYTES.min(cell_bytes)
            }
            Self::Lines { cells, length_bytes } => cells > 0 && (1..=3).contains(&length_bytes),
        }
    }
}

/// Fixed-size records in one cell.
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
    /// All under one preset. A lookup asks each of them once.
    pub(crate) tables: Vec<Shape>,
}

impl Layout {
    /// A lookup's time in a full batch, over all tables.
    pub(crate) fn cost(&self) -> u64 {
        self.tables.iter().map(Shape::cost).sum()
    }

    /// The layout as a message.
    pub fn to_bytes(&self) -> Vec<u8> {
        let packing = match self.packing {
            Packing::Fixed { record_bytes, last_bytes } => [1, record_bytes, last_bytes],
            Packing::Lines { cells, length_bytes } => [2, cells, length_bytes],
        };
        let numbers = [packing, self.dimensions()];
        let numbers = numbers.map(|group| group.map(|number| (number as u32).to_le_bytes()));
        let numbers = numbers.as_flattened().as_flattened();
        Kind::Layout.write(self.preset(), &[&self.version, &self.records.to_le_bytes(), numbers])
    }

    /// Reads a layout from a server that may be hostile. It can name a preset but set no
    /// parameter, and sizes past this build's limits are refused.
    pub fn from_bytes(message: &[u8]) -> Result<Self> {
        let (mut reader, preset) = Reader::open(Kind::Layout, message)?;
        let (version, records) = (reader.array()?, reader.u64()?);
        let packing = match (reader.u32()?, reader.u32()?, reader.u32()?) {
            (1, record_bytes, last_bytes) => Packing::Fixed { record_bytes, last_bytes },
            (2, cells, length_bytes) => Packing::Lines { cells, length_bytes },
            (other, ..) => {
                return Err(Kind::Layout.malformed(format!("packing {other} is unknown")));
            }
        };
        let (rows, columns, planes) = (reader.u32()?, reader.u32()?, reader.u32()?);
        reader.body(0)?;
        let shape = Shape { preset, rows, columns, planes };
        if !shape.is_accepted(1) {
            let problem = format!("the shape {rows} x {columns} x {planes} is past the limits");
            return Err(Kind::Layout.malformed(problem));
        }
        let (room, cell_bytes) = ((rows * columns) as u64, shape.cell_bytes());
        if records == 0
            || !packing.is_valid(cell_bytes)
            || packing.cells(records, cell_bytes) > room
        {
            return Err(Kind::Layout.malformed("its records do not fit its shape"));
        }
        Ok(Self { version, records, packing, tables: vec![shape] })
    }

    pub(crate) fn id(&self) -> wire::Id {
        wire::id(&self.to_bytes())
    }

    /// A record's cell, and its rank among the cell's records.
    pub(crate) fn locate(&self, index: u64) -> (u64, u64) {
        match self.packing {
            Packing::Fixed { record_bytes, .. } => {
                let per_cell = per_cell(record_bytes, self.tables[0].cell_bytes());
                (index / per_cell, index % per_cell)
            }
            Packing::Lines { cells, .. } => (index % cells as u64, index / cells as u64),
        }
    }

    /// Takes a record out of its cell's payload. `None` if the cell does not hold it.
    pub(crate) fn extract<'a>(&self, index: u64, payload: &'a [u8]) -> Option<&'a [u8]> {
        let (_, rank) = self.locate(index);
        let (start, length) = match self.packing {
            Packing::Fixed { record_bytes, last_bytes } => {
                let length = if index + 1 == self.records { last_bytes } else { record_bytes };
                (rank as usize * record_bytes, length)
            }
            Packing::Lines { length_bytes, .. } => {
                // The walk covers the whole cell, or a server could time how far in the line lies.
                let (mut at, mut start, mut found) = (0, payload.len() as u64 + 1, 0);
                for entry in 0u64.. {
                    let Some(length) = payload.get(at..at + length_bytes) else { break };
                    let length = length.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
                    start.conditional_assign(&((at + length_bytes) as u64), entry.ct_eq(&rank));
                    found.conditional_assign(&length, entry.ct_eq(&rank));
                    at += length_bytes + length as usize;
                }
                (start as usize, found as usize)
            }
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

    /// How many records there are.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Whether the records are lines, stored without their endings.
    pub fn holds_lines(&self) -> bool {
        matches!(self.packing, Packing::Lines { .. })
    }

    /// The rows, columns and planes of the first table, which is the only one unless there are keys.
    pub fn dimensions(&self) -> [usize; 3] {
        self.tables()[0]
    }

    /// The rows, columns and planes of every table.
    pub fn tables(&self) -> Vec<[usize; 3]> {
        self.tables.iter().map(|shape| [shape.rows, shape.columns, shape.planes]).collect()
    }

    /// The bytes of data that the tables have room for.
    pub fn capacity_bytes(&self) -> u64 {
        let capacity =
            |shape: &Shape| (shape.rows * shape.columns) as u64 * shape.cell_bytes() as u64;
        self.tables.iter().map(capacity).sum()
    }

    /// The base-2 logarithm of a bound on the probability that noise fails a lookup.
    pub fn failure_log2(&self) -> f64 {
        self.tables.iter().map(|shape| shape.failure_log2().exp2()).sum::<f64>().log2()
    }

    /// The size of a client's keys.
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

//! Laying a database out in cells, at load.

use super::{Database, Format};
use crate::Result;
use crate::protocol::layout::{Layout, Packing, per_cell};
use crate::protocol::seal::{PAYLOAD_BYTES, Seal};
use crate::rlwe::{PLAINTEXT_BYTES, Preset};
use rayon::prelude::*;
use std::ops::Range;

impl Database {
    /// The layout that a server gives this database: with the fastest preset, unless one is named.
    pub fn layout(&self, preset: Option<Preset>) -> Result<Layout> {
        let longest = self.longest_record();
        let (packing, planes) = match self.format() {
            Format::Records(_) => {
                let last_bytes = (self.data().len() - 1) % longest + 1;
                (
                    Packing::Fixed { record_bytes: longest, last_bytes },
                    longest.div_ceil(PAYLOAD_BYTES),
                )
            }
            Format::Lines => self.pack_lines(longest),
            Format::Keyed(_) => return Err(crate::Error::Usage("keys have no layout".into())),
        };
        Layout::choose(self.header.version, self.records(), packing, planes, preset)
    }

    /// The longest line sets the least number of planes. If it leaves so little room beside it
    /// that the table would more than double, cells get twice the planes instead.
    fn pack_lines(&self, longest: usize) -> (Packing, usize) {
        let length_bytes = longest.max(1).ilog2() as usize / 8 + 1;
        let total = (self.bytes() + self.records() * length_bytes as u64) as usize;
        let cells_within = |planes: usize, most: usize| {
            let room = planes * PAYLOAD_BYTES;
            let least = total.div_ceil(room);
            let tries = std::iter::successors(Some(least), |cells| {
                Some(cells + 1 + (cells - least / 2) / 16)
            });
            tries.take_while(|&cells| cells <= most).find(|&cells| {
                let mut used = vec![0; cells];
                self.line_lengths().zip((0..cells).cycle()).all(|(length, cell)| {
                    used[cell] += length_bytes + length;
                    used[cell] <= room
                })
            })
        };
        let planes = (length_bytes + longest).div_ceil(PAYLOAD_BYTES);
        let wide = || cells_within(2 * planes, usize::MAX).expect("one line for each cell fits");
        let (cells, planes) = match cells_within(planes, 2 * total.div_ceil(planes * PAYLOAD_BYTES))
        {
            Some(cells) => (cells, planes),
            None => {
                let wide = wide();
                cells_within(planes, 4 * wide).map_or((wide, 2 * planes), |cells| (cells, planes))
            }
        };
        (Packing::Lines { cells, length_bytes }, planes)
    }

    /// Writes the sealed plaintexts of some lanes: lane after lane, row after row.
    pub(crate) fn plaintexts(&self, layout: &Layout, lanes: Range<usize>, out: &mut [u8]) {
        let (shape, seal) = (&layout.shape, Seal::new(&layout.to_bytes()));
        let out = &mut out[..lanes.len() * shape.rows * PLAINTEXT_BYTES];
        out.par_chunks_exact_mut(PLAINTEXT_BYTES).enumerate().for_each(|(i, plaintext)| {
            let lane = lanes.start + i / shape.rows;
            let plane = lane / shape.columns;
            let cell = lane % shape.columns * shape.rows + i % shape.rows;
            plaintext.fill(0);
            let mut window =
                Window { skip: plane * PAYLOAD_BYTES, rest: &mut plaintext[..PAYLOAD_BYTES] };
            self.write_cell(layout, cell, &mut window);
            seal.close(cell as u64, plane, plaintext);
        });
    }

    fn write_cell(&self, layout: &Layout, cell: usize, window: &mut Window) {
        match layout.packing {
            Packing::Fixed { record_bytes, .. } => {
                let cell_bytes =
                    per_cell(record_bytes, layout.shape.planes) as usize * record_bytes;
                window.write(self.data().chunks(cell_bytes).nth(cell).unwrap_or_default());
            }
            Packing::Lines { cells, .. } if cell >= cells => {}
            Packing::Lines { cells, length_bytes } => {
                for line in (cell as u64..).step_by(cells).map_while(|index| self.record(index)) {
                    window.write(&line.len().to_le_bytes()[..length_bytes]);
                    window.write(line);
                }
            }
        }
    }
}

/// Keeps one plane's share of the bytes that are written to a cell.
struct Window<'a> {
    skip: usize,
    rest: &'a mut [u8],
}

impl Window<'_> {
    fn write(&mut self, bytes: &[u8]) {
        let skipped = self.skip.min(bytes.len());
        let kept = self.rest.len().min(bytes.len() - skipped);
        let (head, rest) = std::mem::take(&mut self.rest).split_at_mut(kept);
        head.copy_from_slice(&bytes[skipped..][..kept]);
        (self.skip, self.rest) = (self.skip - skipped, rest);
    }
}

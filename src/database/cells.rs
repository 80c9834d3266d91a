//! Writing a database's records into the cells of a layout, when a server loads it.

use super::Database;
use super::arrangement::Arrangement;
use crate::protocol::layout::{Packing, per_cell};
use crate::protocol::seal::Seal;

impl Database {
    /// Returns a function that writes one sealed plane of a table's cell, given the number of its
    /// element and its column there. Elements are numbered plane by plane, and a plaintext has only
    /// column 0.
    pub(crate) fn cell_writer(
        &self,
        arrangement: &Arrangement,
        table: usize,
    ) -> impl Fn(usize, usize, &mut [u8]) + Sync {
        let layout = &arrangement.layout;
        let (shape, seal) = (&layout.tables[table], Seal::new(&layout.to_bytes(), table));
        let (payload, elements_per_plane) =
            (shape.preset.payload_bytes(), shape.rows * shape.columns);
        move |element, column, out| {
            let (plane, cell) =
                (element / elements_per_plane, element % elements_per_plane * shape.width + column);
            out.fill(0);
            let mut writer = PlaneWriter { skip: plane * payload, rest: &mut out[..payload] };
            self.write_cell(arrangement, table, cell, &mut writer);
            seal.close(cell as u64, plane, out);
        }
    }

    /// Passes all the bytes of one cell to `writer`. Cells past the last record get none.
    fn write_cell(
        &self,
        arrangement: &Arrangement,
        table: usize,
        cell: usize,
        writer: &mut PlaneWriter,
    ) {
        let Arrangement { layout, buckets } = arrangement;
        match layout.packing {
            Packing::Keyed { .. } => {
                let entries = self.entries().expect("the layout was made from keys");
                buckets[table].write(entries, cell, |bytes| writer.write(bytes));
            }
            Packing::Fixed { record_bytes, .. } => {
                let cell_bytes =
                    per_cell(record_bytes, layout.tables[0].cell_bytes()) as usize * record_bytes;
                writer.write(self.data().chunks(cell_bytes).nth(cell).unwrap_or_default());
            }
            Packing::Lines { cells, .. } if cell >= cells => {}
            Packing::Lines { cells, length_bytes } => {
                // Line i is in cell i % cells, after its length.
                for line in (cell as u64..).step_by(cells).map_while(|index| self.record(index)) {
                    writer.write(&line.len().to_le_bytes()[..length_bytes]);
                    writer.write(line);
                }
            }
        }
    }
}

/// Takes all the bytes of a cell, and keeps only those of one plane.
struct PlaneWriter<'a> {
    /// How many more bytes belong to earlier planes.
    skip: usize,
    /// The part of the plane's payload that is not written yet.
    rest: &'a mut [u8],
}

impl PlaneWriter<'_> {
    fn write(&mut self, bytes: &[u8]) {
        let skipped = self.skip.min(bytes.len());
        let kept = self.rest.len().min(bytes.len() - skipped);
        let (head, rest) = std::mem::take(&mut self.rest).split_at_mut(kept);
        head.copy_from_slice(&bytes[skipped..][..kept]);
        (self.skip, self.rest) = (self.skip - skipped, rest);
    }
}

//! Where a device gets a table's elements from, as it loads.

use super::grid::Submatrix;
use crate::protocol::shape::Shape;
use crate::{Error, Result};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::channel;

/// The most threads that prepare slabs. Each takes up to 120 MB of the host's memory.
const MAX_THREADS: usize = 32;

/// A function that takes a run of elements: their numbers, and their bytes back to back.
pub type LoadElements<'a> = &'a mut dyn FnMut(Range<usize>, &[u8]) -> Result<()>;

/// A function that writes one sealed cell, given its element's number and its own number there.
pub type WriteTableCell<'a> = &'a (dyn Fn(usize, usize, &mut [u8]) + Sync);

/// A function that gets the number of a prepared element, and bytes that end as the element does.
/// For a slab, they include its `a` halves.
type OnPrepared<'a> = &'a (dyn Fn(usize, &[u8]) + Sync);

/// A function that writes a whole prepared element, given its number.
#[cfg(test)]
pub type WritePrepared<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

/// Makes any element of one table, or of a submatrix, on demand. Elements are numbered lane after
/// lane, and by row within a lane.
#[derive(Clone, Copy)]
pub struct TableSource<'a> {
    /// The whole table's shape.
    shape: Shape,
    element_bytes: usize,
    /// The most threads that a stream works on.
    threads: usize,
    write_cell: WriteTableCell<'a>,
    on_prepared: OnPrepared<'a>,
    /// The part of the table whose elements this source gives, unless it gives them all.
    submatrix: Option<&'a Submatrix>,
    /// Stands in for the cells and their preprocessing, which is slow on the host.
    #[cfg(test)]
    pub write_prepared: Option<WritePrepared<'a>>,
}

impl<'a> TableSource<'a> {
    pub fn new(shape: &Shape, write_cell: WriteTableCell<'a>) -> Self {
        Self {
            shape: *shape,
            element_bytes: shape.preset.server().element_bytes(shape),
            threads: MAX_THREADS,
            write_cell,
            on_prepared: &|_, _| (),
            submatrix: None,
            #[cfg(test)]
            write_prepared: None,
        }
    }

    /// The same source, which tells `on_prepared` of each element.
    pub fn reporting_to(self, on_prepared: OnPrepared<'a>) -> Self {
        Self { on_prepared, ..self }
    }

    /// This source on at most `threads` threads, for a host that is short of memory.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: self.threads.min(threads), ..self }
    }

    /// The source of a submatrix's own elements. Those that only pad it are zero.
    pub fn of_submatrix(self, submatrix: &'a Submatrix) -> Self {
        Self { submatrix: Some(submatrix), ..self }
    }

    /// An element's number in the whole table. `None` if it is padding.
    fn in_whole_table(&self, element: usize) -> Option<usize> {
        self.submatrix.map_or(Some(element), |submatrix| submatrix.element(&self.shape, element))
    }

    /// Writes one element.
    pub fn write(&self, element: usize, out: &mut [u8]) {
        let Some(element) = self.in_whole_table(element) else { return out.fill(0) };
        #[cfg(test)]
        if let Some(write) = self.write_prepared {
            write(element, out);
            return (self.on_prepared)(element, out);
        }
        let write_cell = |cell, out: &mut [u8]| (self.write_cell)(element, cell, out);
        self.shape.preset.server().write_element(&self.shape, &write_cell, out);
        (self.on_prepared)(element, out);
    }

    /// Fills `out` with the elements from `first` on, using all cores.
    pub fn write_run(&self, first: usize, out: &mut [u8]) {
        let outs = out.par_chunks_exact_mut(self.element_bytes).enumerate();
        outs.for_each(|(offset, out)| self.write(first + offset, out));
    }

    /// Passes `count` elements to `load` in order, `run` at a time.
    pub fn stream_in_order(&self, count: usize, run: usize, load: LoadElements) -> Result<()> {
        let mut buffer = vec![0; run.min(count) * self.element_bytes];
        for first in (0..count).step_by(run) {
            let elements = first..count.min(first + run);
            let bytes = &mut buffer[..elements.len() * self.element_bytes];
            self.write_run(first, bytes);
            load(elements, bytes)?;
        }
        Ok(())
    }

    /// Passes `count` elements to `load` one at a time, in any order. `load` runs on this thread,
    /// while others make the next elements.
    pub fn stream_when_ready(&self, count: usize, load: LoadElements) -> Result<()> {
        let pool = &self.pool()?;
        let next = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let (done, ready) = channel();
            for done in vec![done; pool.current_num_threads().min(count)] {
                // Each thread sends its one buffer to the loading thread, and waits to get it back.
                // After an error it does not come back, and the thread stops.
                scope.spawn(move || -> Option<()> {
                    let mut bytes = vec![0; self.element_bytes];
                    loop {
                        let element = Some(next.fetch_add(1, Relaxed)).filter(|&n| n < count)?;
                        pool.install(|| self.write(element, &mut bytes));
                        let (back, returned) = channel();
                        done.send((element, bytes, back)).ok()?;
                        bytes = returned.recv().ok()?;
                    }
                });
            }
            for (element, bytes, back) in ready {
                load(element..element + 1, &bytes)?;
                let _ = back.send(bytes);
            }
            Ok(())
        })
    }

    /// Threads for one stream. In rayon's global pool, its work would hold up a CPU backend that is
    /// serving the old version.
    fn pool(&self) -> Result<ThreadPool> {
        let threads = rayon::current_num_threads().min(self.threads);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        pool.map_err(|cause| Error::Device(format!("cannot start threads: {cause}")))
    }
}

/// For a device that preprocesses slabs itself.
#[cfg(feature = "cuda")]
impl TableSource<'_> {
    /// Passes the cells of `slabs` slabs to `load`, in order and numbered through the slabs. A run
    /// takes half of `buffer`, and other threads fill the other half meanwhile.
    pub fn stream_cells(&self, slabs: usize, buffer: &mut [u8], load: LoadElements) -> Result<()> {
        use crate::scan::SLAB_ROWS as CELL_BYTES;

        let (pool, width) = (self.pool()?, self.shape.width);
        let write = |(out, cell): (&mut [u8], usize)| match self.in_whole_table(cell / width) {
            Some(slab) => (self.write_cell)(slab, cell % width, out),
            None => out.fill(0),
        };
        let (mut full, mut empty) = buffer.split_at_mut(buffer.len() / 2);
        let (run, mut ready) = (full.len() / CELL_BYTES, 0..0);
        while ready.start < slabs * width {
            let next = ready.end..(ready.end + run).min(slabs * width);
            pool.in_place_scope(|scope| {
                let cells = empty.par_chunks_exact_mut(CELL_BYTES).zip(next.clone());
                scope.spawn(|_| cells.for_each(write));
                match ready.len() {
                    0 => Ok(()),
                    count => load(ready, &full[..count * CELL_BYTES]),
                }
            })?;
            (full, empty, ready) = (empty, full, next);
        }
        Ok(())
    }

    /// Takes the `a` halves that the device has computed: each slab's, in order.
    pub fn report_a_halves(&self, a_halves: &[u8]) {
        for (own, a) in a_halves.chunks_exact(crate::scan::tiles::A_BYTES).enumerate() {
            self.in_whole_table(own).inspect(|&slab| (self.on_prepared)(slab, a));
        }
    }
}

//! Launches: kernels with their bindings and arguments, cut to what one dispatch may do.

use super::memory::{ALIGNMENT, Memory, Span, cut};
use super::shaders::Kernel;
use std::ops::Range;

/// Storage bindings of every kernel, numbered from 1. The read-only ones come first.
pub const BINDINGS: usize = 6;
pub const READ_ONLY_BINDINGS: usize = 3;
/// `Launch` in `launch.wgsl` has this many words before its arguments.
const HEADER_WORDS: usize = 8;
const ARGUMENT_WORDS: usize = 12;
pub const RECORD_BYTES: u64 = 4 * (HEADER_WORDS + ARGUMENT_WORDS) as u64;
/// The most work in one submission, in NTTs. Systems reset a GPU that is busy for about two
/// seconds, which this reaches only where an NTT takes 15 µs of the whole device.
pub const SUBMIT_WORK: usize = 1 << 17;

/// Bindings 3 to 5, which each kernel names for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arrays {
    pub read: Option<Span>,
    pub first: Span,
    pub second: Option<Span>,
}

impl Arrays {
    pub fn bindings(self, memory: &Memory) -> [Span; BINDINGS] {
        let (read, second) =
            (self.read.unwrap_or(memory.tables), self.second.unwrap_or(memory.spare));
        [memory.tables, memory.input, read, self.first, second, memory.scratch]
    }
}

/// One dispatch.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: Kernel,
    pub arrays: Arrays,
    /// Workgroups along x and y.
    pub grid: [u32; 2],
    /// An estimate, in NTTs.
    pub work: usize,
    record: [u32; HEADER_WORDS + ARGUMENT_WORDS],
}

/// The launches' records, each at an offset that a uniform binding can start from.
pub fn records<'a>(launches: impl IntoIterator<Item = &'a Launch>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for launch in launches {
        bytes.extend_from_slice(bytemuck::cast_slice(&launch.record));
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
    }
    bytes
}

/// A list of launches in the making.
pub struct Launches {
    pub list: Vec<Launch>,
    /// The queries that the next launches are for.
    pub queries: Range<usize>,
    pub width: usize,
    pub input_stride: usize,
    /// The most workgroups in one dimension.
    pub side: usize,
}

impl Launches {
    /// Runs `groups` workgroups, each worth `work` NTTs. `args` are the fields of the kernel's `Args`.
    pub fn push(
        &mut self,
        kernel: Kernel,
        arrays: Arrays,
        args: &[usize],
        groups: usize,
        work: usize,
    ) {
        let most = (SUBMIT_WORK / work).min(self.side * self.side);
        for groups in cut(0..groups, |start| start + most) {
            let queries = &self.queries;
            let header = [
                groups.start,
                groups.end,
                queries.start,
                queries.len(),
                self.width,
                self.input_stride,
            ];
            let mut record = [0; HEADER_WORDS + ARGUMENT_WORDS];
            for (at, words) in [(0, &header[..]), (HEADER_WORDS, args)] {
                record[at..].iter_mut().zip(words).for_each(|(field, &word)| *field = word as u32);
            }
            let rows = groups.len().div_ceil(self.side);
            let grid = [groups.len().div_ceil(rows) as u32, rows as u32];
            self.list.push(Launch { kernel, arrays, grid, work: groups.len() * work, record });
        }
    }
}

//! An external merge sort that collects the rows of each key in bounded memory. Sorted runs go to
//! an unnamed temporary file, and are then merged.
//!
//! While one run is read from the input, the one before it is hashed and sorted on all cores.

use super::longest::Longest;
use crate::input::Keying;
use crate::protocol::keyword::{self, KeyHash, MAX_VALUE_BYTES, NEXT_ROW};
use crate::{Error, Key, Result};
use rayon::prelude::*;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use tempfile::SpooledTempFile;

/// The memory that a run's keys and rows may take. It is tiny in tests, so that they have many
/// runs.
const RUN_BYTES: usize = if cfg!(test) { 1 << 12 } else { 128 << 20 };
/// The merge's read buffer for each run. Together they take a thousandth of the data or less.
const BUFFER_BYTES: usize = 64 << 10;

/// What comes before each row's bytes in a run. Headers sort by hash and then by line, which keeps
/// a key's rows in the input's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct RowHeader {
    hash: KeyHash,
    line: u64,
    /// The row's offset in [`Unsorted::rows`].
    start: u32,
    length: u32,
}

/// One run's rows in the input's order, whose keys are not hashed yet.
#[derive(Default)]
struct Unsorted {
    headers: Vec<RowHeader>,
    /// The encoded rows, one after another.
    rows: Vec<u8>,
    keys: Keys,
}

/// The keys of one run's rows, one after another. They are all text, or all bytes.
#[derive(Default)]
struct Keys {
    text: String,
    bytes: Vec<u8>,
    /// Where each row's key lies in whichever of those two is in use.
    ranges: Vec<Range<usize>>,
}

impl Keys {
    fn push(&mut self, key: Key) {
        let start = self.text.len() + self.bytes.len();
        match key {
            Key::Text(text) => self.text.push_str(text),
            Key::Bytes(bytes) => self.bytes.extend_from_slice(bytes),
        }
        self.ranges.push(start..self.text.len() + self.bytes.len());
    }

    fn get(&self, row: usize) -> Key<'_> {
        let range = self.ranges[row].clone();
        if self.bytes.is_empty() {
            Key::Text(&self.text[range])
        } else {
            Key::Bytes(&self.bytes[range])
        }
    }

    fn memory_bytes(&self) -> usize {
        self.text.len() + self.bytes.len() + size_of_val(&self.ranges[..])
    }

    fn clear(&mut self) {
        self.text.clear();
        self.bytes.clear();
        self.ranges.clear();
    }
}

/// The sorted runs, one after another in a temporary file.
struct Runs {
    /// Whether the database is a set, which keeps one row for each key.
    set: bool,
    ignore_case: bool,
    limit: ValueLimit,
    folder: PathBuf,
    file: RefCell<SpooledTempFile>,
    /// Where each run lies in `file`.
    ranges: Vec<Range<u64>>,
    /// The keys of each run's longest values. Runs keep only the hashes of the others.
    long_keys: HashMap<KeyHash, String>,
}

/// Takes rows in any order, and gives one entry for each key, in order of hash.
pub struct Sorter {
    /// The run that is being read from the input.
    filling: Unsorted,
    /// `None` while the background thread owns the runs.
    runs: Option<Runs>,
    /// The thread that sorts and writes the previous run. It returns the runs, and the emptied
    /// buffers for reuse.
    background: Option<JoinHandle<Result<(Runs, Unsorted)>>>,
}

impl Sorter {
    /// The temporary file goes in `folder`. Without one, everything stays in memory.
    pub fn new(keying: &Keying, folder: Option<&Path>) -> Self {
        let (set, ignore_case) = (keying.key.is_none(), keying.ignore_case);
        let in_memory = if folder.is_some() { RUN_BYTES } else { usize::MAX };
        let folder = folder.unwrap_or(Path::new("")).to_owned();
        let file = RefCell::new(tempfile::spooled_tempfile_in(in_memory, &folder));
        let limit = ValueLimit(keying.max_value_size);
        let (ranges, long_keys) = Default::default();
        let runs = Some(Runs { set, ignore_case, limit, folder, file, ranges, long_keys });
        Self { filling: Unsorted::default(), runs, background: None }
    }

    /// A sorter for [`push_entry`](Self::push_entry), whose entries have been checked already.
    pub fn of_entries(folder: Option<&Path>) -> Self {
        // As in a set, each hash has one row.
        Self::new(&Keying { max_value_size: Some(usize::MAX), ..Keying::set() }, folder)
    }

    /// Adds an encoded row. Line numbers must rise from call to call, except in a set, and keys
    /// must all be text or all be bytes. After an error, the sorter must not be used again.
    pub fn push(&mut self, key: Key, line: u64, row: &[u8]) -> Result<()> {
        self.filling.keys.push(key);
        // The hash is filled in later, on all cores.
        self.push_entry(0, line, row)
    }

    /// Adds a whole entry, whose hash no other has. A sorter takes either entries or rows.
    pub fn push_entry(&mut self, hash: KeyHash, line: u64, row: &[u8]) -> Result<()> {
        let Unsorted { headers, rows, keys } = &mut self.filling;
        // A run ends within one row of RUN_BYTES, far below 2^32.
        headers.push(RowHeader { hash, line, start: rows.len() as u32, length: row.len() as u32 });
        rows.extend_from_slice(row);
        if rows.len() + keys.memory_bytes() + size_of_val(&headers[..]) >= RUN_BYTES {
            let (mut runs, spare) = self.wait()?;
            let mut full = std::mem::replace(&mut self.filling, spare);
            self.background =
                Some(thread::spawn(move || runs.add(&mut full).map(|()| (runs, full))));
        }
        Ok(())
    }

    /// Waits for the background thread, if any. Returns the runs, and empty buffers for the next.
    fn wait(&mut self) -> Result<(Runs, Unsorted)> {
        match self.background.take() {
            Some(background) => {
                background.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            None => Ok((self.runs.take().expect("no run has failed"), Unsorted::default())),
        }
    }

    /// Calls `entry` with each key's hash, first line number and value, in order of hash.
    /// Returns the longest values. One whose rows were short in every run has a line but no key.
    pub fn finish(
        mut self,
        mut entry: impl FnMut(KeyHash, u64, &[u8]) -> Result<()>,
    ) -> Result<Longest> {
        let (mut runs, _) = self.wait()?;
        runs.add(&mut self.filling)?;
        drop(self.filling);
        let (mut keys, mut longest) = (std::mem::take(&mut runs.long_keys), Longest::default());
        runs.merge(|hash, line, value| {
            longest.offer(hash, value.len(), Some(line));
            entry(hash, line, value)
        })?;
        longest.0.iter_mut().for_each(|(hash, value)| value.key = keys.remove(hash));
        Ok(longest)
    }
}

impl Runs {
    /// Hashes and sorts the rows, writes them as a new run, and empties their buffers.
    fn add(&mut self, Unsorted { headers, rows, keys }: &mut Unsorted) -> Result<()> {
        let ignore_case = self.ignore_case;
        // Whole entries have their hashes, and no keys.
        headers[..keys.ranges.len()].par_iter_mut().enumerate().for_each(|(row, header)| {
            header.hash = match keys.get(row) {
                Key::Text(text) => keyword::hash(text, ignore_case),
                Key::Bytes(bytes) => keyword::hash_bytes(bytes),
            }
        });
        headers.par_sort_unstable();
        let mut longest = Longest::default();
        // Fail early on a key whose rows are too long together. The merge checks again across runs,
        // but only once all the input has been read.
        for key in headers.chunk_by(|a, b| a.hash == b.hash).filter(|_| !self.set) {
            let mut bytes = 0;
            let first_row = || &rows[key[0].start as usize..][..key[0].length as usize];
            for header in key {
                bytes += header.length as usize;
                self.limit.check(bytes, first_row, key[0].line, header.line)?;
                bytes += 1;
            }
            longest.offer(key[0].hash, bytes - 1, Some(key[0].line));
        }
        for (hash, value) in longest.0 {
            // The keys are still in the input's order, which is that of the lines.
            let row = headers.iter().filter(|header| Some(header.line) < value.line).count();
            self.long_keys.entry(hash).or_insert_with(|| match keys.get(row) {
                Key::Text(text) => text.into(),
                Key::Bytes(bytes) => hex::encode(bytes),
            });
        }
        let mut file = BufWriter::with_capacity(1 << 20, self.file.get_mut());
        let mut write = || {
            let start = file.stream_position()?;
            for header in headers.drain(..) {
                file.write_all(bytemuck::bytes_of(&header))?;
                file.write_all(&rows[header.start as usize..][..header.length as usize])?;
            }
            Ok(start..file.stream_position()?)
        };
        self.ranges.push(write().map_err(Error::file("write a temporary file in", &self.folder))?);
        rows.clear();
        keys.clear();
        Ok(())
    }

    /// Merges the runs, and joins the rows of each hash into one value.
    fn merge(self, mut entry: impl FnMut(KeyHash, u64, &[u8]) -> Result<()>) -> Result<()> {
        let failed = Error::file("read a temporary file in", &self.folder);
        let open =
            |rest| BufReader::with_capacity(BUFFER_BYTES, RunReader { file: &self.file, rest });
        let mut runs: Vec<_> = self.ranges.iter().cloned().map(open).collect();
        // A min-heap of each run's next header, with the run's number.
        let mut next = BinaryHeap::new();
        for (at, run) in runs.iter_mut().enumerate() {
            next.extend(read_header(run).map_err(&failed)?.map(|header| Reverse((header, at))));
        }
        let mut value = Vec::new();
        while let Some(&Reverse((first, _))) = next.peek() {
            value.clear();
            while let Some(mut least) = next.peek_mut().filter(|least| least.0.0.hash == first.hash)
            {
                let (header, run) = (least.0.0, &mut runs[least.0.1]);
                if header.line != first.line && !self.set {
                    value.push(NEXT_ROW);
                }
                let start = value.len();
                value.resize(start + header.length as usize, 0);
                run.read_exact(&mut value[start..]).map_err(&failed)?;
                self.limit.check(value.len(), || &value, first.line, header.line)?;
                match read_header(run).map_err(&failed)? {
                    Some(header) => least.0.0 = header,
                    None => drop(PeekMut::pop(least)),
                }
            }
            entry(first.hash, first.line, &value)?;
        }
        Ok(())
    }
}

/// The database's own limit on all the rows of one key, if it has one.
#[derive(Clone, Copy)]
struct ValueLimit(Option<usize>);

impl ValueLimit {
    /// Refuses a key whose stored value has grown to `bytes` with the row on `line`, if that is too
    /// long. `start` gives the value's first row or more, of which a few bytes may not count.
    #[inline]
    fn check<'a>(
        self,
        bytes: usize,
        start: impl Fn() -> &'a [u8],
        first_line: u64,
        line: u64,
    ) -> Result<()> {
        let limit = self.0.unwrap_or(MAX_VALUE_BYTES);
        if bytes <= limit || bytes - (start().len() - keyword::value_size(start())) <= limit {
            return Ok(());
        }
        let shared =
            if line == first_line { String::new() } else { format!(", as on line {first_line},") };
        let flag = if self.0.is_some() { " (--max-value-size)" } else { "" };
        Err(Error::Input(format!(
            "line {line}: its key{shared} has more than the limit of {limit} bytes{flag} in all its \
             rows; keep fewer columns with --value, or choose another --key"
        )))
    }
}

fn read_header(run: &mut impl BufRead) -> io::Result<Option<RowHeader>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut header: RowHeader = bytemuck::Zeroable::zeroed();
    run.read_exact(bytemuck::bytes_of_mut(&mut header)).map(|()| Some(header))
}

/// Reads one run. All runs share the file, so each read seeks first.
struct RunReader<'a> {
    file: &'a RefCell<SpooledTempFile>,
    rest: Range<u64>,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = &mut *self.file.borrow_mut();
        file.seek(SeekFrom::Start(self.rest.start))?;
        let bytes = file.take(self.rest.end - self.rest.start).read(buffer)?;
        self.rest.start += bytes as u64;
        Ok(bytes)
    }
}

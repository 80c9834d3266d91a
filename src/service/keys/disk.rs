//! The folder of keys. It is only a cache, so a failure costs an upload and nothing more.

use super::longest_message;
use crate::protocol::wire::Id;
use crate::service::lock;
use crate::service::metrics::{CacheMetrics, Metrics};
use crate::{Error, Result, whole_file};
use lru::LruCache;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};
use tempfile::NamedTempFile;

const SUFFIX: &str = ".gpir-keys";
const PARTIAL_PREFIX: &str = ".gpir-keys-partial-";
/// A younger partial file may be in the hands of a server that shares the folder.
const PARTIAL_AGE: Duration = Duration::from_secs(600);

pub struct Disk {
    folder: PathBuf,
    capacity: usize,
    files: Mutex<LruCache<Id, ()>>,
    metrics: CacheMetrics,
}

impl Disk {
    pub fn open(folder: &Path, capacity: usize, metrics: &Metrics) -> Result<Self> {
        // The names are key ids, which tell who the clients are.
        whole_file::private_folder(folder).map_err(Error::file("create", folder))?;
        let disk = Self {
            folder: folder.to_owned(),
            capacity,
            files: Mutex::new(LruCache::unbounded()),
            metrics: metrics.cache(&[("cache", "disk")]),
        };
        disk.partial_file().map_err(Error::file("write in", folder))?;
        for (_, id) in scan(folder).map_err(Error::file("list", folder))? {
            disk.enter(&id);
        }
        Ok(disk)
    }

    pub fn mark_used(&self, id: &Id) {
        lock(&self.files).promote(id);
    }

    /// A file that `check` refuses is a miss, and the next upload replaces it.
    pub fn read<T>(&self, id: &Id, check: impl FnOnce(Vec<u8>) -> Option<T>) -> Option<T> {
        let read = || {
            let file = File::open(self.path(id)).ok()?;
            let bytes = file.metadata().ok()?.len().min(longest_message() as u64 + 1);
            let mut message = Vec::with_capacity(bytes as usize);
            (&file).take(bytes).read_to_end(&mut message).ok()?;
            let keys = check(message)?;
            // The files' times carry the order of use over a restart.
            let _ = file.set_modified(SystemTime::now());
            self.enter(id);
            Some(keys)
        };
        let keys = read();
        self.metrics.count(keys.is_some());
        keys
    }

    /// Nothing is synced: a file that a crash tears fails its hash.
    pub fn write(&self, id: &Id, message: &[u8]) {
        let write = || -> io::Result<File> {
            let mut file = self.partial_file()?;
            file.write_all(message)?;
            Ok(file.persist(self.path(id))?)
        };
        match write() {
            Ok(_) => self.enter(id),
            Err(error) => {
                tracing::warn!("cannot store keys in {:?}: {}", self.folder, error.kind())
            }
        }
    }

    fn enter(&self, id: &Id) {
        let mut files = lock(&self.files);
        files.put(*id, ());
        let evicted = (files.len() > self.capacity).then(|| files.pop_lru()).flatten();
        self.metrics.set_entries(files.len());
        drop(files);
        if let Some((id, ())) = evicted {
            let _ = fs::remove_file(self.path(&id));
        }
    }

    fn path(&self, id: &Id) -> PathBuf {
        self.folder.join(hex::encode(id) + SUFFIX)
    }

    fn partial_file(&self) -> io::Result<NamedTempFile> {
        tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(&self.folder)
    }
}

/// The folder's keys, oldest first. Partial files that a crash left are removed on the way.
fn scan(folder: &Path) -> io::Result<Vec<(SystemTime, Id)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file = entry.metadata().ok().filter(fs::Metadata::is_file);
        let (Some(file), Ok(name)) = (file, entry.file_name().into_string()) else { continue };
        let modified = file.modified()?;
        if let Some(id) = named_id(&name) {
            found.push((modified, id));
        } else if name.starts_with(PARTIAL_PREFIX)
            && modified.elapsed().is_ok_and(|age| age > PARTIAL_AGE)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
    found.sort_unstable();
    Ok(found)
}

fn named_id(name: &str) -> Option<Id> {
    let digits = name.strip_suffix(SUFFIX)?;
    hex::FromHex::from_hex(digits).ok().filter(|id| hex::encode(id) == digits)
}

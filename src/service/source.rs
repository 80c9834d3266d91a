//! Where a served database comes from, and reading it from there.

use crate::database::{Stamp, open_file};
use crate::{Database, Error, OprfKey, Result};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Where a served database comes from.
pub enum Origin {
    /// The caller passed an open database.
    Memory,
    /// The caller named this file. The service does not start without it.
    Named(PathBuf),
    /// This file lies in a served folder. The database is served for as long as it does.
    InFolder(PathBuf),
}

impl Origin {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Memory => None,
            Self::Named(path) | Self::InFolder(path) => Some(path),
        }
    }

    pub fn is_in_folder(&self) -> bool {
        matches!(self, Self::InFolder(_))
    }

    /// Makes a failed step of the first load an outer error, which stops the start. A folder's file
    /// is not required, so its failure stays an inner one.
    pub fn fail_if_required<T>(&self, step: Result<T>) -> Result<Result<T>> {
        if self.is_in_folder() { Ok(step) } else { step.map(Ok) }
    }
}

/// The name under which a file is served.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether `path` leads to a pipe or a terminal. A reload leaves such a path alone: it has given its
/// content already, and opening it again could wait for a writer.
pub fn is_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The files in a folder that have this extension, sorted by name.
///
/// Hidden files are left out, since `rsync` and macOS keep partial files and metadata under such
/// names. So are links that lead nowhere, which a Kubernetes volume has for the files it removes.
pub fn files_in(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut files = entries.map_err(Error::file("list", folder))?;
    files.retain(|path| {
        path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
            && !name_of(path).starts_with('.')
            && !path.is_dir()
            // A file that cannot be examined stays, so that loading it reports why.
            && path.try_exists().unwrap_or(true)
    });
    files.sort();
    Ok(files)
}

/// A database that has been read and checked, and can be loaded onto the device.
pub struct Source {
    pub database: Database,
    /// An encrypted database's key, once `OprfKeys::attach` has found it.
    pub oprf_key: Option<OprfKey>,
    /// The file that the database was read from, if any.
    pub file: Option<OpenFile>,
    /// How long reading and checking took.
    pub read_time: Duration,
}

impl Source {
    pub fn in_memory(database: Database) -> Self {
        Self { database, oprf_key: None, file: None, read_time: Duration::ZERO }
    }
}

/// A handle that keeps pointing at one file, even after another is renamed to its path.
pub struct OpenFile {
    path: PathBuf,
    handle: File,
    /// The file's state when it was opened.
    pub stamp: Stamp,
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        let handle = open_file(path)?;
        let stamp = Stamp::of(&handle).map_err(Error::file("read", path))?;
        Ok(Self { path: path.to_owned(), handle, stamp })
    }

    pub fn read(self) -> Result<Source> {
        let start = Instant::now();
        let database = Database::read(&self.handle, &self.path)?;
        Ok(Source { database, oprf_key: None, file: Some(self), read_time: start.elapsed() })
    }

    /// Fails if the file has been written in place, as `cp` does, since it was opened.
    pub fn expect_unwritten(&self) -> Result<()> {
        let now = Stamp::of(&self.handle).map_err(Error::file("read", &self.path))?;
        if (now.length, &now.start) == (self.stamp.length, &self.stamp.start) {
            return Ok(());
        }
        let problem = "was overwritten in place while it was in use".into();
        Err(Error::Database { path: self.path.clone(), problem })
    }
}

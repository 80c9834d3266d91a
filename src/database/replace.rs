//! Replacing a database file: whole or not at all, and one writer at a time.

use super::access;
use super::file::{HEADER_BYTES, Header, Sink};
use super::stamp::Stamp;
use crate::{Error, OprfKey, Result};
use same_file::Handle;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// The file that `path` names in the end, through any symbolic links. It need not exist.
pub fn target(path: &Path) -> Result<PathBuf> {
    let mut target = path.to_owned();
    while let Ok(next) = target.read_link() {
        // The system refuses a loop of links, and one that another user planted in a shared folder.
        target.try_exists().map_err(Error::file("follow", &target))?;
        target = target.parent().expect("a link lies in a folder").join(next);
    }
    Ok(target)
}

/// The file that an update has read and will replace.
pub struct Original {
    /// The path that the user gave, which may be a link.
    pub named: PathBuf,
    /// The header that the file had when it was read.
    pub header: Vec<u8>,
    pub lock: Option<WriteLock>,
}

impl Original {
    /// Fails if the file no longer holds what was read. Programs such as `cp` and `mv` take no
    /// lock, and the update must not undo what they wrote.
    fn expect_at(&self, path: &Path) -> Result<()> {
        let is_there = |stamp: Stamp| stamp.start == self.header;
        if target(&self.named)? == path && Stamp::at(path).is_ok_and(is_there) {
            return Ok(());
        }
        Err(Error::Database {
            path: self.named.clone(),
            problem: "was changed by another program during the update, and is left as that \
                      program wrote it; run the update again"
                .into(),
        })
    }
}

/// An exclusive lock on a database file. It is released when dropped, or when its process ends.
pub struct WriteLock(#[expect(dead_code, reason = "it holds the lock")] Handle);

/// Locks the file at `path`, waiting for any other writer. `None` if no regular file is there.
pub fn lock(path: &Path) -> io::Result<Option<WriteLock>> {
    while path.is_file() {
        let handle = Handle::from_path(path)?;
        match handle.as_file().try_lock() {
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for another writer of {path:?} to finish");
                handle.as_file().lock()?;
            }
            outcome => outcome?,
        }
        // The previous writer may have replaced the file while this one waited. If so, lock the new
        // one.
        if Handle::from_path(path)? == handle {
            return Ok(Some(WriteLock(handle)));
        }
    }
    Ok(None)
}

/// The folder that holds `path`.
pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a new database file beside `path`, and renames it only once everything is on disk.
///
/// `path` is a [`target`]. `produce` passes the data to its sink and returns the header. Unless
/// `original` holds the lock, it is taken before renaming, so that an update of the old file cannot
/// undo this write.
pub fn write<T>(
    path: &Path,
    original: Option<Original>,
    produce: impl FnOnce(Sink) -> Result<(Header, T)>,
) -> Result<T> {
    let failed = Error::file("write", path);
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(Error::Usage(format!(
            "cannot write {path:?}: it exists and is not a regular file"
        )));
    }
    if old.is_some() && OprfKey::load(path).is_ok() {
        return Err(Error::Usage(format!(
            "{path:?} is an OPRF key; give the database another name"
        )));
    }
    let folder = folder(path);
    let (mut file, name) = match unnamed::create(folder) {
        Some(file) => (file, None),
        None => {
            let (file, name) = temporary(folder, |at| File::create_new(at)).map_err(&failed)?;
            (file, Some(name))
        }
    };
    if let Some(old) = old {
        access::copy(path, &old, &file).map_err(&failed)?;
    }

    // The header holds the hash of the data, so it is filled in last.
    file.write_all(&[0; HEADER_BYTES]).map_err(&failed)?;
    let (header, outcome) = produce(&mut |bytes| file.write_all(bytes).map_err(&failed))?;
    file.rewind().map_err(&failed)?;
    file.write_all(&header.to_bytes()).and_then(|()| file.sync_all()).map_err(&failed)?;

    // A file that cannot be locked cannot be updated either, so there is nothing to wait for.
    let is_locked = original.as_ref().is_some_and(|original| original.lock.is_some());
    let _lock = (!is_locked).then(|| lock(path));
    let name = match name {
        Some(name) => name,
        None => temporary(folder, |at| unnamed::link(&file, at)).map_err(&failed)?.1,
    };
    original.iter().try_for_each(|original| original.expect_at(path))?;
    name.persist(path).map_err(|error| failed(error.error))?;
    #[cfg(unix)]
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(&failed)?;
    Ok(outcome)
}

/// Calls `make` with an unused name in `folder`. The name is removed when its `TempPath` is
/// dropped.
fn temporary<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    tempfile::Builder::new().prefix(".gpir-").make_in(folder, make).map(NamedTempFile::into_parts)
}

/// Files that get a name only once they are complete (`O_TMPFILE`), so that a killed writer leaves
/// nothing behind.
#[cfg(target_os = "linux")]
mod unnamed {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};
    use std::{fs::File, io};

    /// `None` if the file system has no unnamed files, or if /proc, which `link` needs, is missing.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?.into();
        descriptor(&file).exists().then_some(file)
    }

    pub fn link(file: &File, at: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, descriptor(file), CWD, at, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

/// Other systems have no unnamed files, so `write` uses a temporary name from the start.
#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::{fs::File, io, path::Path};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

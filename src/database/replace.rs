//! Replacing a database file: whole or not at all, and one writer at a time.

use super::file::{HEADER_BYTES, Header, Sink};
use crate::{Error, Result};
use same_file::Handle;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use tempfile::{NamedTempFile, TempPath};

/// The right to replace a file. It ends when dropped, or with its process.
pub struct Turn(#[expect(dead_code, reason = "it holds the lock")] Handle);

/// Waits for the turn to replace `path`. `None` if no regular file is there.
pub fn lock(path: &Path) -> io::Result<Option<Turn>> {
    while path.is_file() {
        let handle = Handle::from_path(path)?;
        handle.as_file().lock()?;
        // The writer before may have put another file in the locked one's place.
        if Handle::from_path(path)? == handle {
            return Ok(Some(Turn(handle)));
        }
    }
    Ok(None)
}

/// The folder that holds `path`.
pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes beside `path`, and renames only once everything is on disk. Without a turn, it waits
/// for one before renaming, so that an update of the old file cannot undo this write.
pub fn write<T>(
    path: &Path,
    turn: Option<Turn>,
    produce: impl FnOnce(Sink) -> Result<(Header, T)>,
) -> Result<T> {
    let failed = Error::file("write", path);
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(Error::Usage(format!(
            "cannot write {path:?}: it exists and is not a regular file"
        )));
    }
    let folder = folder(path);
    let (mut file, name) = match nameless::create(folder) {
        Some(file) => (file, None),
        None => {
            let (file, name) = temporary(folder, |at| File::create_new(at)).map_err(&failed)?;
            (file, Some(name))
        }
    };
    if let Some(old) = old {
        file.set_permissions(old.permissions()).map_err(&failed)?;
    }

    file.write_all(&[0; HEADER_BYTES]).map_err(&failed)?;
    let (header, outcome) = produce(&mut |bytes| file.write_all(bytes).map_err(&failed))?;
    file.rewind().map_err(&failed)?;
    file.write_all(&header.to_bytes()).and_then(|()| file.sync_all()).map_err(&failed)?;

    // A file that cannot be locked cannot be updated either, so there is nothing to wait for.
    let _turn = turn.or_else(|| lock(path).ok()?);
    let name = match name {
        Some(name) => name,
        None => temporary(folder, |at| nameless::link(&file, at)).map_err(&failed)?.1,
    };
    name.persist(path).map_err(|error| failed(error.error))?;
    #[cfg(unix)]
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(&failed)?;
    Ok(outcome)
}

fn temporary<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    tempfile::Builder::new().prefix(".gpir-").make_in(folder, make).map(NamedTempFile::into_parts)
}

/// A file with no name yet leaves nothing behind if its writer is killed.
#[cfg(target_os = "linux")]
mod nameless {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};
    use std::{fs::File, io};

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

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::{fs::File, io, path::Path};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

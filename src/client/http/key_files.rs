//! The secrets and evaluation keys for one server, on disk: a file for each preset, which only its
//! owner can read.

use crate::{Error, Preset, Result, Session, whole_file};
use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use zeroize::Zeroizing;

/// The most bytes that are read of a key file. Every preset's file is smaller.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct KeyFiles {
    folder: PathBuf,
    names: HashMap<Preset, String>,
    /// The presets whose files the session has not been given yet.
    unread: Vec<Preset>,
    /// Whether a failed checksum has deleted the files. No other call may then write one.
    discarded: bool,
}

impl KeyFiles {
    /// Names the files, and touches none of them.
    pub fn new(folder: &Path, origin: &str) -> Self {
        let unread = Preset::key_files(origin).map(|(preset, _)| preset).collect();
        let names = Preset::key_files(origin).collect();
        Self { folder: folder.to_owned(), names, unread, discarded: false }
    }

    fn path(&self, preset: Preset) -> PathBuf {
        self.folder.join(&self.names[&preset])
    }

    /// Makes the folder if need be, and gives the session the key files that are in it. Once
    /// that has succeeded, further calls do nothing.
    pub fn restore(&mut self, session: &mut Session) -> Result<()> {
        if self.unread.is_empty() {
            return Ok(());
        }
        let folder = whole_file::private_folder(&self.folder).and_then(|()| self.folder.metadata());
        let folder = folder.map_err(Error::file("keep key files in", &self.folder))?;
        expect_private(&self.folder, &folder, "run `chmod 700` on it")?;

        while let Some(&preset) = self.unread.last() {
            self.restore_file(preset, session)?;
            self.unread.pop();
        }
        Ok(())
    }

    fn restore_file(&self, preset: Preset, session: &mut Session) -> Result<()> {
        let path = self.path(preset);
        let (metadata, saved) = match read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            outcome => outcome.map_err(Error::file("read", &path))?,
        };
        expect_private(&path, &metadata, "delete it, or `chmod 600` it if nobody has read it")?;
        let problem = match session.restore(&saved) {
            Ok(found) if found == preset => return Ok(()),
            Ok(found) => format!("it holds evaluation keys of preset {found}"),
            Err(cause) => cause.to_string(),
        };
        let problem =
            format!("cannot be used ({problem}); delete it, and new evaluation keys will be made");
        Err(Error::KeyFile { path, problem })
    }

    /// Writes a key file atomically. If two first runs race, each goes on with its own secret, and
    /// the file keeps the later one's.
    pub fn save(&self, preset: Preset, saved: &[u8]) -> Result<()> {
        if self.discarded {
            return Err(Error::SecretDiscarded);
        }
        let path = self.path(preset);
        whole_file::write(&path, saved).map_err(Error::file("write", &path))
    }

    pub fn delete(&mut self, preset: Preset) -> Result<()> {
        self.discarded = true;
        let path = self.path(preset);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                let problem = format!(
                    "must go after a failed checksum, and cannot be deleted ({cause}); \
                     delete it before the next lookup"
                );
                Err(Error::KeyFile { path, problem })
            }
            _ => Ok(()),
        }
    }
}

/// Reads a key file. The buffer is sized once, since growing would leave a copy of the secret.
fn read(path: &Path) -> io::Result<(Metadata, Zeroizing<Vec<u8>>)> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut saved = Zeroizing::new(vec![0; metadata.len().min(MAX_FILE_BYTES) as usize]);
    file.read_exact(&mut saved)?;
    Ok((metadata, saved))
}

/// Refuses a file or folder that other users have access to.
#[cfg(unix)]
fn expect_private(path: &Path, metadata: &Metadata, remedy: &str) -> Result<()> {
    let mode = std::os::unix::fs::MetadataExt::mode(metadata) & 0o777;
    if mode & 0o077 == 0 {
        return Ok(());
    }
    let problem =
        format!("is for secret keys but is open to other users (mode {mode:o}); {remedy}");
    Err(Error::KeyFile { path: path.to_owned(), problem })
}

/// Without Unix permission bits, a file takes its permissions from the folder that it is in.
#[cfg(not(unix))]
fn expect_private(_: &Path, _: &Metadata, _: &str) -> Result<()> {
    Ok(())
}

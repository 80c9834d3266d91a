//! The OPRF keys that the operator gave, and which of them a database takes.

use super::lock;
use super::source::{Source, files_in, is_pipe};
use crate::{Error, OprfKey, OprfPublicKey, Result};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tracing::warn;

/// The keys for the versions that load from now on. A loaded version keeps its own copy, so a key
/// and its database always change together.
pub struct OprfKeys {
    /// Key files, and folders of `*.key` files.
    paths: Vec<PathBuf>,
    by_file: Mutex<BTreeMap<PathBuf, OprfKey>>,
    /// Every name that an encrypted database has had since the start.
    encrypted_names: Mutex<HashSet<String>>,
}

impl OprfKeys {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let keys = Self {
            paths: paths.into(),
            by_file: Mutex::default(),
            encrypted_names: Mutex::default(),
        };
        let first_error = keys.reload().into_iter().next();
        first_error.map_or(Ok(keys), Err)
    }

    /// Reads the files again, and returns the errors. A file or a folder that fails keeps its keys.
    pub fn reload(&self) -> Vec<Error> {
        let (mut keys, mut errors) = (lock(&self.by_file).clone(), Vec::new());
        for path in &self.paths {
            if keys.contains_key(path) && is_pipe(path) {
                continue;
            }
            let Ok(files) = files_at(path).map_err(|cause| errors.push(cause)) else { continue };
            keys.retain(|file, _| file.parent() != Some(path) || files.contains(file));
            for file in files {
                match OprfKey::load(&file) {
                    Ok(key) => drop(keys.insert(file, key)),
                    Err(cause) => errors.push(cause),
                }
            }
        }
        *lock(&self.by_file) = keys;
        errors
    }

    /// The key files that can be watched, which pipes cannot.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.paths.iter().flat_map(|path| files_at(path).unwrap_or_default());
        files.filter(|file| file.is_file()).collect()
    }

    /// Whether a key's file is due for a reload. It may be new, or have left its folder.
    pub fn is_any_due(&self, is_due: impl Fn(&Path) -> bool) -> bool {
        self.files().iter().chain(lock(&self.by_file).keys()).any(|file| is_due(file))
    }

    /// Warns of served databases whose key has left its file, or is also another database's.
    pub fn warn_of_lost_or_shared<'a>(
        &self,
        served: impl Iterator<Item = (&'a str, OprfPublicKey)>,
    ) {
        let mut names = HashMap::new();
        for (name, public_key) in served {
            if self.find(public_key).is_none() {
                warn!("{name:?} is served with an OPRF key that a restart would not find");
            }
            if let Some(other) = names.insert(public_key, name) {
                warn!(
                    "{other:?} and {name:?} share an OPRF key, so an evaluation for one also tests \
                     a key of the other; give each its own"
                );
            }
        }
    }

    fn find(&self, public_key: OprfPublicKey) -> Option<OprfKey> {
        lock(&self.by_file).values().find(|key| key.public_key() == public_key).cloned()
    }

    /// Gives an encrypted database its key, or refuses it. `name` is the one it is served under.
    pub fn attach(&self, name: &str, source: Source) -> Result<Source> {
        let Some(public_key) = source.database.oprf_public_key() else {
            // A build that forgot its key would give the whole database away, which cannot be undone.
            if lock(&self.encrypted_names).contains(name) {
                return Err(Error::Usage(format!(
                    "{name:?} is no longer encrypted; build it with --oprf-key, or restart the \
                     server to let its clients read all of it"
                )));
            }
            if !self.paths.is_empty() {
                warn!("{name:?} is not encrypted, so its clients can read all of it");
            }
            return Ok(source);
        };
        let key = self.find(public_key).ok_or_else(|| {
            let problem = match &self.paths[..] {
                [] => "its OPRF key is missing; give it with --oprf-key".into(),
                [path] if !path.is_dir() => format!("{path:?} is the wrong OPRF key"),
                paths => format!("its OPRF key is missing from {paths:?}"),
            };
            Error::Usage(format!(
                "{name:?} is encrypted under the OPRF public key {public_key}, and {problem}"
            ))
        })?;
        lock(&self.encrypted_names).insert(name.into());
        Ok(Source { oprf_key: Some(key), ..source })
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() { files_in(path, "key") } else { Ok(vec![path.into()]) }
}

//! Random lookups with their right answers, for each version that the database file has had.
//!
//! The file is read again as soon as it changes, and so usually before the server has loaded it.
//! Only the answers' hashes are kept, so a server may lag many versions behind the file.

use super::lock;
use crate::bench::clients::{random_key, random_number, random_probe};
use crate::get::{AskedKeys, as_key};
use anyhow::{Context, Result, anyhow};
use gpir::{Database, Layout, OprfKey, OprfOutput, Probe};
use rayon::prelude::*;
use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

/// How often the file is checked for a change.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The most versions whose answers are kept.
const KEPT_VERSIONS: usize = 64;

/// The files that supply the lookups and their right answers.
pub struct AnswerFiles {
    pub db: PathBuf,
    pub oprf_key: Option<PathBuf>,
    /// Keys of an encrypted database, whose own file does not show them. They need `oprf_key`.
    pub keys: Option<AskedKeys>,
}

/// One lookup, and what it must find.
#[derive(Clone)]
pub struct Question {
    pub probe: Probe,
    /// The hash of the right answer: `None` for an absent key.
    pub right_answer: Option<[u8; 32]>,
    /// In an encrypted database, the key behind `probe` and its OPRF output, if they are known.
    pub key: Option<(Vec<u8>, OprfOutput)>,
}

impl Question {
    fn random(database: &Database, number: usize) -> Result<Self> {
        let probe = random_probe(database, number)?;
        Ok(Self { probe, right_answer: probe.right_answer(database)?, key: None })
    }

    /// The lookup of one of `keys` for an even `number`, and of an absent key for an odd one.
    fn for_key(
        database: &Database,
        (layout, oprf_key): (&Layout, &OprfKey),
        keys: &AskedKeys,
        number: usize,
    ) -> Result<Self> {
        let key = if number.is_multiple_of(2) {
            let asked = &keys.keys[random_number()? as usize % keys.keys.len()];
            let output = oprf_key.output(layout, asked.key()).with_context(|| asked.name())?;
            (asked.bytes.clone(), output)
        } else {
            let key = random_key()?;
            let output = oprf_key.output(layout, as_key(&key))?;
            (key, output)
        };
        let probe = Probe::of(&key.1);
        Ok(Self { probe, right_answer: probe.right_answer(database)?, key: Some(key) })
    }
}

/// The lookups for one version of the database.
pub struct Answers {
    pub version: [u8; 32],
    pub db_bytes: u64,
    pub questions: Vec<Question>,
}

impl Answers {
    fn read(files: &AnswerFiles, count: usize) -> Result<Arc<Self>> {
        let database = Database::open(&files.db)?;
        let oprf_key = files.oprf_key.as_ref().map(OprfKey::load).transpose()?;
        oprf_key.iter().try_for_each(|key| database.check_oprf_key(Some(key)))?;
        let numbers = (0..count).into_par_iter();
        let questions: Result<_> = match oprf_key.as_ref().zip(files.keys.as_ref()) {
            Some((oprf_key, keys)) => {
                let layout = database.layout(None)?;
                keys.check_against(&layout)?;
                let oprf = (&layout, oprf_key);
                numbers.map(|number| Question::for_key(&database, oprf, keys, number)).collect()
            }
            None => numbers.map(|number| Question::random(&database, number)).collect(),
        };
        let (version, db_bytes) = (database.version(), database.bytes());
        Ok(Arc::new(Self { version, db_bytes, questions: questions? }))
    }
}

/// A file's length, modification time and inode. One of them changes when the file is replaced.
type Stamp = (u64, Option<SystemTime>, u64);

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some((metadata.len(), metadata.modified().ok(), inode))
}

impl AnswerFiles {
    /// The stamps of the database and of its OPRF key, which may be replaced one after the other.
    fn stamps(&self) -> [Option<Stamp>; 2] {
        [stamp(&self.db), self.oprf_key.as_deref().and_then(stamp)]
    }
}

/// The latest reading of the file.
struct LastRead {
    /// The files' stamps from just before the reading.
    stamps: [Option<Stamp>; 2],
    /// Why the file could not be read, as when it was still being copied.
    failure: Option<anyhow::Error>,
}

/// The database file, and the answers from its latest versions.
pub struct AnswerSource {
    files: Arc<AnswerFiles>,
    /// How many questions each version has.
    count: usize,
    /// Locked while the file is being read.
    last_read: tokio::sync::Mutex<LastRead>,
    /// The newest first.
    versions: Mutex<VecDeque<Arc<Answers>>>,
}

impl AnswerSource {
    /// Reads the file, and also returns the answers from its present version.
    pub fn open(files: AnswerFiles, count: usize) -> Result<(Self, Arc<Answers>)> {
        let last_read = LastRead { stamps: files.stamps(), failure: None }.into();
        let answers = Answers::read(&files, count)?;
        let versions = Mutex::new([answers.clone()].into());
        Ok((Self { files: files.into(), count, last_read, versions }, answers))
    }

    /// Reads each new version of the file. It never returns.
    pub async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.refresh(&mut *self.last_read.lock().await).await;
        }
    }

    /// The answers for a version. It waits if the file has changed and is not yet read.
    pub async fn of(&self, version: [u8; 32]) -> Result<Arc<Answers>> {
        let find = || lock(&self.versions).iter().find(|it| it.version == version).cloned();
        if let Some(answers) = find() {
            return Ok(answers);
        }
        let mut last_read = self.last_read.lock().await;
        if find().is_none() {
            self.refresh(&mut last_read).await;
        }
        find().ok_or_else(|| {
            let failure = last_read.failure.as_ref().map(|cause| format!(" ({cause})"));
            anyhow!(
                "the server now has version {}, which --db has not had{}; \
                 replace that file whenever the server's is replaced",
                hex::encode(version),
                failure.unwrap_or_default(),
            )
        })
    }

    /// Reads the file if it has changed.
    async fn refresh(&self, last_read: &mut LastRead) {
        let stamps = self.files.stamps();
        if stamps == last_read.stamps {
            return;
        }
        let (files, count) = (self.files.clone(), self.count);
        let read = tokio::task::spawn_blocking(move || Answers::read(&files, count)).await;
        let keep = |answers| {
            let mut versions = lock(&self.versions);
            versions.push_front(answers);
            versions.truncate(KEPT_VERSIONS);
        };
        let read = read.unwrap_or_else(|cause| Err(cause.into()));
        *last_read = LastRead { stamps, failure: read.map(keep).err() };
    }
}

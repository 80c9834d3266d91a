//! The set of databases that a service has: the files that were named, and those in its folders.

use super::hosted::{HostedDatabase, Loader, State};
use super::lock;
use super::metrics::Metrics;
use super::refusal::Refusal;
use super::source::{OpenFile, Origin, Source, files_in, name_of};
use super::version::LoadedVersion;
use crate::server::{memory_shares, warm_up_during};
use crate::{Database, Error, Result};
use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use tracing::{error, warn};

/// The most names that a refusal lists.
const NAMES_IN_A_REFUSAL: usize = 20;

type Databases = Vec<Arc<HostedDatabase>>;

/// A part of a reload that failed.
pub struct Failure {
    /// What the service does for lack of that part, in words for the log.
    pub consequence: String,
    pub cause: Error,
}

impl Failure {
    pub fn keeping(part: impl Display, cause: Error) -> Self {
        Self { consequence: format!("keeping the old {part}"), cause }
    }

    fn not_serving(name: impl Debug, cause: Error) -> Self {
        Self { consequence: format!("{name:?} is not served"), cause }
    }
}

/// The databases of one service, with what loads them and what counts their use.
pub struct Catalog {
    pub loader: Loader,
    pub metrics: Metrics,
    folders: Vec<PathBuf>,
    /// Held only briefly, and never during a load.
    databases: RwLock<Databases>,
    /// Held for the whole of a reload, so that loads take turns at the device's free memory.
    reloading: Mutex<()>,
    /// Whether every database has had its first load.
    started: AtomicBool,
    closed: AtomicBool,
}

impl Catalog {
    /// A catalog of these files and folders. Nothing is read yet.
    pub fn of_paths(paths: &[&Path], loader: Loader) -> Result<Self> {
        if paths.is_empty() {
            return Err(Error::Usage("there is no database to serve".into()));
        }
        let mut catalog = Self::empty(loader);
        for &path in paths {
            if !path.is_dir() {
                catalog.add(name_of(path), Origin::Named(path.to_owned()))?;
                continue;
            }
            catalog.folders.push(path.to_owned());
            let files = files_in(path, "gpir")?;
            if files.is_empty() {
                warn!("{path:?} holds no *.gpir file yet");
            }
            for file in files {
                catalog.add(name_of(&file), Origin::InFolder(file))?;
            }
        }
        Ok(catalog)
    }

    /// A catalog of one database, which is passed to [`start`](Self::start).
    pub fn of_name(name: &str, loader: Loader) -> Result<Self> {
        let catalog = Self::empty(loader);
        catalog.add(name.into(), Origin::Memory).map(|_| catalog)
    }

    fn empty(loader: Loader) -> Self {
        Self {
            loader,
            metrics: Metrics::new(),
            folders: Vec::new(),
            databases: RwLock::default(),
            reloading: Mutex::default(),
            started: false.into(),
            closed: false.into(),
        }
    }

    pub fn all(&self) -> Databases {
        self.read().clone()
    }

    /// The database that also answers without a name. A folder has none, since the root would
    /// change its meaning when a second file arrives.
    pub fn root(&self) -> Option<Arc<HostedDatabase>> {
        match &self.read()[..] {
            [only] if self.folders.is_empty() => Some(only.clone()),
            _ => None,
        }
    }

    /// The database with this name, or the one at the root. A refusal lists the names. A database
    /// that is not visible is treated as if it did not exist.
    pub fn find(
        &self,
        name: Option<&str>,
        is_visible: impl Fn(&str) -> bool,
    ) -> Result<Arc<HostedDatabase>, Refusal> {
        let found = match name {
            Some(name) => self.read().iter().find(|hosted| hosted.name == name).cloned(),
            None => self.root(),
        };
        found.filter(|hosted| is_visible(&hosted.name)).ok_or_else(|| {
            let mut databases = self.all();
            databases.retain(|hosted| is_visible(&hosted.name));
            let cause = match name {
                Some(_) => "there is no database of this name",
                None if databases.len() > 1 => "there are several databases; put a name in the URL",
                None => "there is no database at the root; put a name in the URL",
            };
            Refusal::NotFound(format!("{cause}; the server has {}", names(&databases)).into())
        })
    }

    /// A database's current version, unless the service has failed or is shutting down.
    pub fn version(&self, hosted: &HostedDatabase) -> Result<Arc<LoadedVersion>, Refusal> {
        self.expect_running().and_then(|()| hosted.current())
    }

    /// Whether a load balancer should send requests here. Every named database must serve. One bad
    /// file in a folder would take out every replica, so there one database that serves is enough.
    pub fn readiness(&self) -> Result<(), Refusal> {
        self.expect_running()?;
        if !self.started.load(SeqCst) {
            return Err(Refusal::Busy("the databases are loading"));
        }
        let databases = self.read();
        let mut named = databases.iter().filter(|hosted| !hosted.origin.is_in_folder());
        named.try_for_each(|hosted| hosted.current().map(drop))?;
        let one_serves = databases.iter().any(|hosted| hosted.current().is_ok());
        one_serves.then_some(()).ok_or(Refusal::Busy("no database is loaded"))
    }

    /// Loads the first version of each database, in order. `given` is the one that has no file.
    ///
    /// A folder's bad files are logged. They are an error only if nothing at all can be served, and
    /// nothing watches for better files.
    pub fn start(&self, mut given: Option<Database>) -> Result<()> {
        let (databases, mut sources) = (self.all(), Vec::new());
        // Opening comes first, so that a mistyped name is reported before the kernels are compiled.
        let mut files = Vec::new();
        for hosted in &databases {
            let file = hosted.origin.path().map(OpenFile::open).transpose();
            files.push(hosted.origin.fail_if_required(file)?);
        }
        let (read, _card) = warm_up_during(&self.loader.options.engine, || -> Result<()> {
            for (hosted, file) in databases.iter().zip(files) {
                let source = file.and_then(|file| match file {
                    Some(file) => file.read(),
                    None => Ok(Source::in_memory(given.take().expect("the database was given"))),
                });
                let source = source.and_then(|it| self.loader.oprf_keys.attach(&hosted.name, it));
                sources.push(hosted.origin.fail_if_required(source)?);
            }
            Ok(())
        });
        read?;
        self.expect_use_for_oprf_keys(&sources)?;
        let (shares, mut failures) = (self.memory_shares(&databases, &sources)?, Vec::new());
        for (at, (hosted, source)) in databases.iter().zip(sources).enumerate() {
            let outcome = hosted.start(&self.loader, source, shares[at + 1..].iter().sum());
            if let Err(cause) = hosted.origin.fail_if_required(outcome)? {
                error!("{:?} is not served: {cause}", hosted.name);
                failures.push(cause);
            }
        }
        self.warn_of_oprf_keys();
        self.started.store(true, SeqCst);
        let is_hopeless = failures.len() == databases.len() && !self.loader.options.watch;
        failures.into_iter().next().filter(|_| is_hopeless).map_or(Ok(()), Err)
    }

    /// Refuses OPRF keys that no database can ever take, since the operator believes that one is
    /// encrypted. A folder may get such a database later.
    fn expect_use_for_oprf_keys(&self, sources: &[Result<Source>]) -> Result<()> {
        let is_one_encrypted = sources.iter().flatten().any(|source| source.oprf_key.is_some());
        if self.loader.options.oprf_keys.is_empty() || !self.folders.is_empty() || is_one_encrypted
        {
            return Ok(());
        }
        let cause =
            "an OPRF key was given, but no database is encrypted; build with --oprf-key too";
        Err(Error::Usage(cause.into()))
    }

    /// The device memory to set aside for each database. Each one sizes its batch and its key slots
    /// from free memory, so it must leave enough for those that load after it. A folder's file that
    /// cannot be served even alone gets none, so that the others give up nothing for it.
    fn memory_shares(&self, databases: &Databases, sources: &[Result<Source>]) -> Result<Vec<u64>> {
        let (chosen, options) = ((self.loader.choose_device)()?, &self.loader.options.engine);
        let free = chosen.info.free_bytes.unwrap_or(u64::MAX);
        let fits_alone =
            |database| memory_shares(&chosen, &[database], options).is_ok_and(|it| it[0] <= free);
        let sharing = Vec::from_iter(databases.iter().zip(sources).map(|(hosted, source)| {
            let database = &source.as_ref().ok()?.database;
            (!hosted.origin.is_in_folder() || fits_alone(database)).then_some(database)
        }));
        let present = Vec::from_iter(sharing.iter().flatten().copied());
        let mut shares = memory_shares(&chosen, &present, options)?.into_iter();
        Ok(sharing
            .iter()
            .map(|database| database.and_then(|_| shares.next()).unwrap_or(0))
            .collect())
    }

    /// Every file that should be served now, and the errors from folders that cannot be listed.
    /// Such a folder counts as holding what it did before.
    pub fn files(&self) -> (Vec<PathBuf>, Vec<Error>) {
        let (mut files, mut errors) = (Vec::new(), Vec::new());
        let mut unlisted = Vec::new();
        for folder in &self.folders {
            match files_in(folder, "gpir") {
                Ok(found) => files.extend(found),
                Err(cause) => {
                    errors.push(cause);
                    unlisted.push(folder.as_path());
                }
            }
        }
        let databases = self.read();
        let kept = databases.iter().filter_map(|hosted| match &hosted.origin {
            Origin::InFolder(path) if !path.parent().is_some_and(|it| unlisted.contains(&it)) => {
                None
            }
            origin => origin.path().map(Path::to_owned),
        });
        (kept.chain(files).collect(), errors)
    }

    /// The files that are not served for a cause that may pass, such as a lack of memory.
    pub fn files_to_retry(&self) -> Vec<PathBuf> {
        let databases = self.read();
        let waiting = databases
            .iter()
            .filter(|hosted| matches!(hosted.state(), State::Unavailable { bad_file: false }));
        waiting.filter_map(|hosted| hosted.origin.path().map(Path::to_owned)).collect()
    }

    /// Rereads the OPRF keys if one is due, and then removes, reloads and adds the databases whose
    /// paths are due. Whatever fails does not stop the rest.
    pub fn reload(&self, is_due: impl Fn(&Path) -> bool) -> Vec<Failure> {
        let _reloading = lock(&self.reloading);
        let (files, errors) = self.files();
        let keep_folder = |cause| Failure::keeping("databases of the folder", cause);
        let mut failures = Vec::from_iter(errors.into_iter().map(keep_folder));
        let are_keys_due = self.loader.oprf_keys.is_any_due(&is_due);
        if are_keys_due {
            let errors = self.loader.oprf_keys.reload().into_iter();
            failures.extend(errors.map(|cause| Failure::keeping("OPRF key", cause)));
        }
        // A database's new file may have been refused for want of the key that has now come.
        let is_due = |path: &Path| are_keys_due || is_due(path);
        // Removals go first, since they free memory.
        let is_gone = |path: &Path| is_due(path) && !files.iter().any(|file| file == path);
        for hosted in self.all().iter().filter(|hosted| hosted.origin.path().is_some_and(is_gone)) {
            self.write().retain(|other| !Arc::ptr_eq(other, hosted));
            hosted.remove();
        }
        for path in files.iter().filter(|path| is_due(path) && !self.closed.load(SeqCst)) {
            failures.extend(self.reload_file(path).err());
        }
        if are_keys_due || files.iter().any(|path| is_due(path)) {
            self.warn_of_oprf_keys();
        }
        failures
    }

    fn warn_of_oprf_keys(&self) {
        let databases = self.all();
        self.loader.oprf_keys.warn_of_lost_or_shared(databases.iter().filter_map(|hosted| {
            Some((&hosted.name[..], hosted.current().ok()?.layout.oprf_public_key()?))
        }));
    }

    fn reload_file(&self, path: &Path) -> Result<(), Failure> {
        let known = self.read().iter().find(|hosted| hosted.origin.path() == Some(path)).cloned();
        let hosted = match known {
            Some(hosted) => hosted,
            None => self
                .add(name_of(path), Origin::InFolder(path.to_owned()))
                .map_err(|cause| Failure::not_serving(path, cause))?,
        };
        hosted.reload(&self.loader).map_err(|cause| match hosted.current() {
            Ok(_) => Failure::keeping(format_args!("{:?}", hosted.name), cause),
            Err(_) => Failure::not_serving(&hosted.name, cause),
        })
    }

    /// Refuses new requests, and starts no further load.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
    }

    fn expect_running(&self) -> Result<(), Refusal> {
        self.loader.fault.check().map_err(|_| Refusal::FAULT)?;
        match self.closed.load(SeqCst) {
            true => Err(Refusal::Busy("the server is shutting down")),
            false => Ok(()),
        }
    }

    fn add(&self, name: String, origin: Origin) -> Result<Arc<HostedDatabase>> {
        let mut databases = self.write();
        if databases.iter().any(|other| other.name == name) {
            return Err(Error::Usage(format!("two databases are named {name:?}; rename one")));
        }
        let hosted = Arc::new(HostedDatabase::new(name, origin, &self.metrics));
        databases.push(hosted.clone());
        Ok(hosted)
    }

    fn read(&self) -> RwLockReadGuard<'_, Databases> {
        self.databases.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Databases> {
        self.databases.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The databases' names, quoted and escaped so that they stay on one line.
fn names(databases: &Databases) -> String {
    let quoted = databases.iter().map(|hosted| format!("{:?}", hosted.name));
    let listed = Vec::from_iter(quoted.take(NAMES_IN_A_REFUSAL)).join(", ");
    match databases.len() {
        0 => "none".into(),
        1..=NAMES_IN_A_REFUSAL => listed,
        count => format!("{listed} and {} more", count - NAMES_IN_A_REFUSAL),
    }
}

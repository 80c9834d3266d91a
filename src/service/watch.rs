//! Reloading the files that change, without a signal.
//!
//! The watcher compares stamps at short intervals. Unlike the system's notifications, that also
//! works on network file systems, and through links that are swapped further up a path.

use super::cannot;
use super::http::App;
use crate::Result;
use crate::database::Stamp;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How often a database that is not served is tried again, if its file is not at fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// The watched files at one moment. A file that cannot be read has no stamp.
pub struct Stamps(BTreeMap<PathBuf, Option<Stamp>>);

impl Stamps {
    pub fn take(app: &App) -> Self {
        let options = &app.catalog.loader.options;
        let files = app.catalog.files().0.into_iter().chain(options.credential_files().cloned());
        let files = files.chain(app.catalog.loader.oprf_keys.files());
        Self(files.map(|path| (path.clone(), Stamp::at(&path).ok())).collect())
    }
}

/// Decides from one poll after another which files to reload.
struct Tracker {
    /// Each file as it was when it was last loaded, or tried.
    tried: Stamps,
    previous: Stamps,
}

impl Tracker {
    fn new(loaded: Stamps) -> Self {
        Self { previous: Stamps(loaded.0.clone()), tried: loaded }
    }

    /// The files that have changed, appeared or gone since they were last tried. They count as tried
    /// from now on.
    fn due(&mut self, now: Stamps) -> BTreeSet<PathBuf> {
        let is_due = |path: &&PathBuf| {
            let [tried, previous, now] =
                [&self.tried, &self.previous, &now].map(|it| it.0.get(*path));
            let identity = |stamp: Option<&Option<Stamp>>| stamp?.as_ref()?.identity;
            // A file that is still being written is left until it rests for one interval. One that
            // is replaced in every interval never rests, but is whole each time.
            let keeps_being_replaced = previous != tried
                && identity(previous).zip(identity(now)).is_some_and(|(old, new)| old != new);
            now != tried && (now == previous || keeps_being_replaced)
        };
        let due =
            BTreeSet::from_iter(self.tried.0.keys().chain(now.0.keys()).filter(is_due).cloned());
        for path in &due {
            match now.0.get(path) {
                Some(stamp) => self.tried.0.insert(path.clone(), stamp.clone()),
                None => self.tried.0.remove(path),
            };
        }
        self.previous = now;
        due
    }
}

/// The thread that watches. Dropping this waits for the reload that is under way, if any.
pub struct Watcher {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    /// `loaded` was taken before the first load, so that no change during that load is missed.
    pub fn start(app: Arc<App>, loaded: Stamps) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            let (mut tracker, mut retried) = (Tracker::new(loaded), Instant::now());
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let mut due = tracker.due(Stamps::take(&app));
                // A removal frees memory and a name, which another file may have been refused for.
                if due.iter().any(|path| !tracker.tried.0.contains_key(path)) {
                    due.extend(tracker.tried.0.keys().cloned());
                }
                if retried.elapsed() >= RETRY_INTERVAL {
                    due.extend(app.catalog.files_to_retry());
                    retried = Instant::now();
                }
                if !due.is_empty() {
                    // Failures are logged.
                    let _ = app.reload(|path| due.contains(path));
                }
            }
        };
        let thread = thread::Builder::new().name("gpir-watch".into()).spawn(watch);
        Ok(Self { stop, thread: Some(thread.map_err(cannot("start a thread"))?) })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_file_is_due_once_it_rests_or_keeps_being_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (path, new) = (folder.path().join("db"), folder.path().join("new"));
        let stamps =
            || Stamps(Stamp::at(&path).map(|it| (path.clone(), Some(it))).into_iter().collect());
        let mut tracker = Tracker::new(stamps());
        let mut is_due = || !tracker.due(stamps()).is_empty();

        for growing in ["a", "ab", "abc"] {
            fs::write(&path, growing).unwrap();
            assert!(!is_due());
        }
        assert_eq!([is_due(), is_due()], [true, false]);

        for (content, expected) in [("1", false), ("2", true), ("3", false), ("4", true)] {
            fs::write(&new, content).unwrap();
            fs::rename(&new, &path).unwrap();
            assert_eq!(is_due(), expected, "{content}");
        }

        fs::remove_file(&path).unwrap();
        assert_eq!([is_due(), is_due(), is_due()], [false, true, false]);
    }
}

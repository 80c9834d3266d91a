//! Clients that keep asking while a test disturbs their server.

use super::wait_for;
use gpir::{Error, Remote, RemoteOptions};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// Every version that a crowd meets has at least this many lines.
const LINES: u64 = 3000;

type Tags = Arc<Mutex<Vec<String>>>;

pub struct Crowd {
    /// For each client, its thread and the tag of each of its calls.
    clients: Vec<(JoinHandle<()>, Tags)>,
    stopped: Arc<AtomicBool>,
}

impl Crowd {
    /// Each call asks for two lines, which must be the right ones and of one version.
    pub fn start(
        url: &str,
        options: &RemoteOptions,
        size: u64,
        excused: fn(&Error) -> bool,
    ) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let client = |seed: u64| {
            let mut remote = Remote::connect(url, options).unwrap();
            let (tags, stopped) = (Arc::new(Mutex::new(Vec::new())), stopped.clone());
            let log = tags.clone();
            let thread = thread::spawn(move || {
                for call in (0..).take_while(|_| !stopped.load(SeqCst)) {
                    let indices = [7, 1009].map(|stride| (seed * 611 + call * stride) % LINES);
                    let records = match remote.get_many(&indices) {
                        Err(error) if excused(&error) => continue,
                        outcome => outcome.unwrap(),
                    };
                    let tag = str::from_utf8(&records[0]).unwrap().split(' ').next().unwrap();
                    assert_eq!(records, indices.map(|index| format!("{tag} {index}").into_bytes()));
                    log.lock().unwrap().push(tag.to_owned());
                }
            });
            (thread, tags)
        };
        Self { clients: (0..size).map(client).collect(), stopped }
    }

    /// Waits until each client has finished a call that began after now, and gives their tags.
    #[track_caller]
    pub fn next_tags(&self) -> Vec<String> {
        let calls: Vec<_> =
            self.clients.iter().map(|(_, tags)| tags.lock().unwrap().len()).collect();
        let next = |((thread, tags), calls): (&(JoinHandle<()>, Tags), usize)| {
            let tag = || tags.lock().unwrap().get(calls + 1).cloned();
            wait_for("a lookup", || tag().is_some() || thread.is_finished());
            tag().expect("a client failed")
        };
        self.clients.iter().zip(calls).map(next).collect()
    }

    pub fn finish(mut self) {
        self.stopped.store(true, SeqCst);
        self.clients.drain(..).for_each(|(thread, _)| thread.join().expect("a client failed"));
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
    }
}

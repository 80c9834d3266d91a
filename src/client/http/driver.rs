//! The part of a call that the blocking and the async client have in common: its session's steps,
//! its key files and its deadline. The clients add sockets and waiting.

use super::RemoteOptions;
use super::endpoint::Failure;
use super::key_files::KeyFiles;
use crate::client::exchange::printable;
use crate::{Error, Layout, Mode, Request, Response, Result, Row, Session, Step};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// What all the calls of one client start from.
pub struct Driver {
    origin: String,
    /// Makes no call itself. Each call has a sibling of it.
    session: Session,
    key_files: Option<Mutex<KeyFiles>>,
    keep_alive: bool,
}

impl Driver {
    pub fn new(origin: &str, options: &RemoteOptions) -> Result<Arc<Self>> {
        let mut session = Session::new(origin)?;
        session.pad_to(options.pad_to)?;
        session.set_max_reply_bytes(options.max_reply_bytes);
        session.set_max_call_bytes(options.max_call_bytes);
        session.pin_oprf_public_key(options.oprf_public_key);
        let mode = match (options.mode, &options.key_dir) {
            (Mode::Auto, Some(_)) => Mode::StoredKeys,
            (mode, _) => mode,
        };
        session.set_mode(mode);
        let folder = options.key_dir.as_ref().or(options.fallback_key_dir.as_ref());
        let mut key_files = folder.map(|folder| KeyFiles::new(folder, origin));
        if let (Mode::StoredKeys, Some(files)) = (mode, &mut key_files) {
            // The first request then has the key id, and reaches the replica that holds the keys.
            files.restore(&mut session)?;
        }
        let (key_files, keep_alive) = (key_files.map(Mutex::new), options.keep_alive);
        Ok(Arc::new(Self { origin: origin.into(), session, key_files, keep_alive }))
    }

    /// A call that `start` starts on a session of its own.
    pub fn call(
        self: &Arc<Self>,
        start: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<DrivenCall> {
        let mut session = self.session.sibling();
        start(&mut session)?;
        Ok(DrivenCall { driver: self.clone(), session })
    }

    /// Whether a call has fetched the layout, which [`layout`](Self::layout) and `mode` need.
    pub fn has_layout(&self) -> bool {
        self.session.sibling().layout().is_some()
    }

    /// The layout that the server gave last, to any call.
    pub fn layout(&self) -> Layout {
        self.session.sibling().layout().expect("connecting fetched a layout").clone()
    }

    pub fn mode(&self) -> Mode {
        self.session.sibling().mode().expect("connecting fetched a layout")
    }

    pub fn offered_mode(&self) -> Mode {
        self.session.sibling().offered_mode()
    }

    fn key_files(&self) -> Option<MutexGuard<'_, KeyFiles>> {
        self.key_files.as_ref().map(|files| files.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// One call, with a session of its own.
pub struct DrivenCall {
    driver: Arc<Driver>,
    session: Session,
}

/// What a [`DrivenCall`] needs from its client.
pub enum Next {
    Send(Request),
    Wait(Duration),
    Return(Results),
}

/// The last step of a call.
pub struct Results(pub Step);

impl Results {
    pub fn into_records(self) -> Vec<Vec<u8>> {
        let Step::Done(records) = self.0 else { unreachable!("indices give records") };
        records
    }

    pub fn into_rows(self) -> Vec<Vec<Row>> {
        let Step::Rows(rows) = self.0 else { unreachable!("keys give rows") };
        rows
    }
}

impl DrivenCall {
    /// Takes steps up to the next one that needs the network or a clock. This computes, and may use
    /// the key files. Nothing interrupts it, so keys that must be saved or deleted always are.
    pub fn advance(&mut self) -> Result<Next> {
        // A key file that cannot be deleted must not keep the others from being deleted.
        let mut deletion = Ok(());
        loop {
            if self.session.mode() == Some(Mode::StoredKeys)
                && let Some(mut files) = self.driver.key_files()
            {
                files.restore(&mut self.session)?;
            }
            match self.session.step() {
                Err(error) => return deletion.and(Err(error)),
                Ok(Step::Send(request)) => return Ok(Next::Send(request)),
                Ok(Step::Wait(time)) => return Ok(Next::Wait(time)),
                Ok(last @ (Step::Done(_) | Step::Rows(_))) => {
                    return Ok(Next::Return(Results(last)));
                }
                Ok(Step::SaveKeys(preset, saved)) => {
                    self.driver.key_files().map_or(Ok(()), |files| files.save(preset, &saved))?
                }
                Ok(Step::DeleteKeys(preset)) => {
                    if let Some(mut files) = self.driver.key_files() {
                        deletion = deletion.and(files.delete(preset));
                    }
                }
            }
        }
    }

    /// Takes the outcome of the last [`Next::Send`].
    pub fn receive(&mut self, outcome: Result<Response, Failure>) -> Result<()> {
        match outcome {
            Ok(response) => self.session.receive(&response),
            Err(Failure { transient: true, cause }) => self.session.connection_failed(&cause),
            Err(failure) => Err(failure.into_error(&self.driver.origin)),
        }
    }

    /// Whether the next [`advance`](Self::advance) decodes. From then on the deadline no longer
    /// applies: the time that decoding takes depends on the replies' content, and must not decide
    /// whether the call fails, since a caller may retry after a deadline.
    pub fn has_all_replies(&self) -> bool {
        self.session.has_all_replies()
    }

    /// The results of a call that [has all its replies](Self::has_all_replies).
    pub fn decode(mut self) -> Result<Results> {
        match self.advance()? {
            Next::Return(results) => Ok(results),
            _ => unreachable!("a call with all its replies needs nothing more"),
        }
    }

    /// Whether connections may stay open while the replies are decoded.
    pub fn keeps_connection(&self) -> bool {
        self.driver.keep_alive && self.session.may_keep_connection()
    }
}

/// When a call must end, and what to report if it does.
pub struct Deadline {
    /// `None` for no deadline, or one so far off that it overflows the clock.
    pub time: Option<Instant>,
    origin: String,
    /// What went wrong with the last request, if anything did.
    last_failure: Option<String>,
}

impl Deadline {
    /// A deadline that is `allowed` from now, for a call to this server.
    pub fn after(allowed: Option<Duration>, origin: &str) -> Self {
        let time = allowed.and_then(|allowed| Instant::now().checked_add(allowed));
        Self { time, origin: origin.into(), last_failure: None }
    }

    pub fn check(&self) -> Result<()> {
        if self.time.is_some_and(|time| time <= Instant::now()) {
            Err(self.error())
        } else {
            Ok(())
        }
    }

    /// The end of a wait that starts now, cut short by the deadline.
    pub fn end_of_wait(&self, wait: Duration) -> Instant {
        let end = Instant::now() + wait;
        self.time.map_or(end, |time| time.min(end))
    }

    /// Remembers a request's outcome for [`error`](Self::error).
    pub fn record(&mut self, outcome: &Result<Response, Failure>) {
        self.last_failure = match outcome {
            Ok(response) if response.status == 200 => None,
            Ok(response) => Some(response.refusal().to_string()),
            Err(failure) => Some(printable(&failure.cause)),
        };
    }

    pub fn error(&self) -> Error {
        Error::Deadline { server: self.origin.clone(), last_failure: self.last_failure.clone() }
    }
}

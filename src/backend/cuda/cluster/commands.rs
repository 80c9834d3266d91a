//! The commands that the leader (rank 0) sends to its workers. Each command gets one response.

use super::nccl::Nccl;
use crate::engine::backend::Batch;
use crate::engine::plan::Plan;
use crate::engine::profile::Profile;
use crate::rlwe::mask::Seed;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The time beyond the time-out that a command gets if it may compile kernels or allocate memory.
pub const SLOW_COMMAND_ALLOWANCE: Duration = Duration::from_secs(120);

/// Identifies one table of one version of one database.
pub type TableId = u64;

/// What the leader tells a worker to do. On the wire it is one line of JSON, followed by a binary
/// payload for the commands that have one.
#[derive(Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Check the leader's version of gpir, and respond with the card's free bytes. This is also the
    /// heartbeat.
    Report { version: String },
    /// Allocate the worker's shard of a table.
    Open(TableId, Plan),
    /// Take the next run of the submatrix's elements or cells. The payload is their bytes.
    Load(TableId, Range<usize>),
    /// The submatrix is complete: start a backend on it, and respond with its slabs' `a` halves.
    Start(TableId),
    /// Take the selection's factors for this plane. The payload is their words.
    Factors(TableId, usize),
    /// Prepare for batches of this kind and size, with this profile's tuning.
    Prepare(TableId, Batch, Profile),
    /// Load evaluation keys into this key slot. The seed and the payload are those of `wire::Keys`.
    Keys(TableId, usize, Seed),
    /// Run the worker's part of a batch. The payload is the batch's input.
    Batch(TableId, Batch),
    /// Run the shard's part of the last batch again alone, and respond with its nanoseconds.
    Time(TableId),
    /// Free the table's shard, whether or not it finished loading.
    Close(TableId),
    /// Respond, and then exit.
    Quit,
}

/// The number that a command asks for (0 if it asks for none), or the worker's error message.
pub type WorkerResponse = Result<u64, String>;

/// What a worker gives for a command that it has carried out.
#[derive(Default)]
pub struct Outcome {
    /// The number of its [`WorkerResponse`].
    pub number: u64,
    /// The bytes that the command asks for, if any.
    pub payload: Vec<u8>,
}

impl From<u64> for Outcome {
    fn from(number: u64) -> Self {
        Self { number, payload: Vec::new() }
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!(
        "a rank's message is unreadable ({cause}); run one version of gpir on every rank"
    ))
}

/// Frames a command or a response: its JSON, a line feed, and the payload.
pub fn encode(value: &impl Serialize, payload: &[u8]) -> Vec<u8> {
    [&serde_json::to_vec(value).expect("it is plain data"), &b"\n"[..], payload].concat()
}

/// Splits a message from [`encode`] into its value and its payload.
pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Result<(T, &'a [u8])> {
    let end = memchr::memchr(b'\n', message).ok_or_else(|| unreadable("it has no end"))?;
    Ok((serde_json::from_slice(&message[..end]).map_err(unreadable)?, &message[end + 1..]))
}

/// The leader's connection to its workers, which all tables and the heartbeat share.
pub struct Leader {
    pub nccl: Arc<Nccl>,
    /// Held from a command to its responses, because every rank must see commands and transfers
    /// in the same order.
    command_lock: Mutex<()>,
}

impl Leader {
    pub fn new(nccl: Nccl) -> Self {
        Self { nccl: Arc::new(nccl), command_lock: Mutex::new(()) }
    }

    /// Ends the communicator, and with it the cluster. Returns the cluster's first failure.
    fn abort(&self, error: Error) -> Error {
        self.nccl.abort(error.into_cause())
    }

    /// Sends a command to `ranks`, runs `local_work` while they carry it out, and returns their
    /// responses. A failure of NCCL or of `local_work` ends the cluster. An error that a worker
    /// responds with does not.
    pub fn run_with_workers(
        &self,
        ranks: Range<usize>,
        command: &WorkerCommand,
        payload: &[u8],
        local_work: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<Outcome>> {
        let (nccl, message) = (&self.nccl, encode(command, payload));
        let _guard = self.command_lock.lock().unwrap_or_else(PoisonError::into_inner);
        // A failure halfway through would leave the ranks out of step, with no way to recover.
        let fatal = |error| self.abort(error);
        ranks
            .clone()
            .try_for_each(|rank| nccl.send(rank, &message))
            .and_then(|()| local_work())
            .map_err(fatal)?;
        let slow = matches!(
            command,
            WorkerCommand::Open(..)
                | WorkerCommand::Start(_)
                | WorkerCommand::Prepare(..)
                | WorkerCommand::Time(_)
                | WorkerCommand::Close(_)
        );
        let limit = nccl.timeout + if slow { SLOW_COMMAND_ALLOWANCE } else { Duration::ZERO };
        let response = |rank| {
            let message = nccl.receive(rank, limit)?;
            let (response, payload): (WorkerResponse, _) = decode(&message)?;
            Ok(response.map(|number| Outcome { number, payload: payload.to_vec() }).map_err(
                |cause| Error::Device(format!("rank {rank} says: {}", cause.escape_debug())),
            ))
        };
        ranks.map(response).collect::<Result<Vec<_>>>().map_err(fatal)?.into_iter().collect()
    }

    /// Sends a command to one worker, and waits for its response.
    pub fn request(&self, rank: usize, command: &WorkerCommand, payload: &[u8]) -> Result<Outcome> {
        Ok(self.run_with_workers(rank..rank + 1, command, payload, || Ok(()))?.remove(0))
    }

    /// Sends a command with no payload to every worker, and waits for their responses.
    pub fn broadcast(&self, command: &WorkerCommand) -> Result<Vec<u64>> {
        let outcomes = self.run_with_workers(1..self.nccl.ranks, command, &[], || Ok(()))?;
        Ok(outcomes.iter().map(|outcome| outcome.number).collect())
    }
}

impl WorkerCommand {
    /// A `Report` with this build's version.
    pub fn report() -> Self {
        Self::Report { version: env!("CARGO_PKG_VERSION").into() }
    }
}

/// A thread that sends `Report` to the workers every second, so that an idle leader and its
/// workers notice each other's loss. Dropping it closes the channel, and the thread sends `Quit`.
pub struct Heartbeat(Option<(Sender<()>, JoinHandle<()>)>);

impl Heartbeat {
    pub fn start(leader: Arc<Leader>) -> Self {
        let (alive, dropped) = mpsc::channel();
        let beat = move || {
            while dropped.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = leader.broadcast(&WorkerCommand::report()) {
                    leader.abort(error);
                }
            }
            let _ = leader.broadcast(&WorkerCommand::Quit);
        };
        Self(Some((alive, thread::spawn(beat))))
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::suite::stored_keys;

    #[test]
    fn a_command_keeps_its_payload_and_a_truncated_one_is_refused() {
        let profile = Profile { name: "two\nlines".into(), ..Profile::built_in("h100").unwrap() };
        let message =
            encode(&WorkerCommand::Prepare(7, stored_keys(32), profile.clone()), b"\n\0\n");
        let (command, payload) = decode(&message).unwrap();
        assert!(
            matches!(command, WorkerCommand::Prepare(7, batch, sent) if (batch, &sent) == (stored_keys(32), &profile))
        );
        assert_eq!(payload, b"\n\0\n");
        assert!(
            decode::<WorkerCommand>(&message[..9]).is_err()
                && decode::<WorkerCommand>(&message[1..]).is_err()
        );
    }
}

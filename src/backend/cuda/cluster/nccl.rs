//! One NCCL communicator, with a time-out on every wait. Its first failure ends it for good.

use super::super::launch::Launcher;
use super::super::link::{Here, Link, Move};
use super::library::Api;
use crate::backend::grid::{self, PROBE_BYTES};
use crate::{Error, Result};
use cudarc::driver::{self, CudaContext, CudaSlice, CudaStream, DevicePtr};
use cudarc::nccl::sys::{self, ncclDataType_t::ncclUint8};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// How long all the ranks may take to start.
const JOINING: Duration = Duration::from_secs(300);
/// A wait spins for this long, and then sleeps between looks.
const SPINNING: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_micros(200);
/// The most runs of one move in a group. With NCCL's queues full, its calls would wait without end.
const GROUP_RUNS: u64 = 32;

struct Handle(sys::ncclComm_t);

// SAFETY: any thread may use a communicator, one at a time, which the mutex ensures.
unsafe impl Send for Handle {}

/// Bytes of device memory, for a peer or from it.
struct Part {
    sending: bool,
    peer: usize,
    address: u64,
    bytes: usize,
}

pub struct Nccl {
    api: Api,
    /// `None` after a failure.
    handle: Mutex<Option<Handle>>,
    /// Apart from the handle, so that reading it never waits for NCCL.
    failure: OnceLock<String>,
    pub rank: usize,
    pub ranks: usize,
    pub timeout: Duration,
    stream: Arc<CudaStream>,
    /// Messages pass through its first half.
    staging: CudaSlice<u8>,
}

impl Nccl {
    /// Meets the other ranks at `NCCL_COMM_ID`. Also gives the bytes a second that reach the next.
    pub fn join(
        api: Api,
        context: &Arc<CudaContext>,
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<(Self, f64)> {
        // NCCL's own calls wait without end until every pair of ranks is connected.
        let (context, (sender, joined)) = (context.clone(), mpsc::channel());
        thread::spawn(move || {
            drop(sender.send(Self::connect(api, &context, rank, ranks, timeout)))
        });
        joined.recv_timeout(JOINING).map_err(|_| {
            Error::Device(format!(
                "the {ranks} ranks did not all join within {} s",
                JOINING.as_secs()
            ))
        })?
    }

    fn connect(
        api: Api,
        context: &Arc<CudaContext>,
        rank: usize,
        ranks: usize,
        timeout: Duration,
    ) -> Result<(Self, f64)> {
        let stream = context.new_stream()?;
        let staging = stream.alloc_zeros(2 * PROBE_BYTES)?;
        let (mut id, mut comm) = (sys::ncclUniqueId { internal: [0; 128] }, std::ptr::null_mut());
        // SAFETY: each call writes only what it is given. With NCCL_COMM_ID, every rank gets one id.
        let joined = unsafe {
            api.check((api.unique_id)(&mut id))
                .and_then(|()| api.check((api.join)(&mut comm, ranks as i32, id, rank as i32)))
        };
        joined.map_err(|cause| {
            Error::Device(format!("rank {rank} cannot join the cluster: {cause}"))
        })?;
        let (handle, failure) = (Mutex::new(Some(Handle(comm))), OnceLock::new());
        let nccl = Self { api, handle, failure, rank, ranks, timeout, stream, staging };
        let pass_on = |step: usize| {
            let (address, bytes) = (nccl.staging(), PROBE_BYTES);
            let out = Part { sending: true, peer: (rank + step) % ranks, address, bytes };
            let (peer, address) = ((rank + ranks - step) % ranks, address + bytes as u64);
            nccl.queue(&nccl.stream, [out, Part { sending: false, peer, address, bytes }])?;
            nccl.wait(&nccl.stream, JOINING)
        };
        (1..ranks).try_for_each(pass_on)?;
        let rate = grid::bytes_a_second(|| pass_on(1))?;
        Ok((nccl, rate))
    }

    fn staging(&self) -> u64 {
        self.staging.device_ptr(&self.stream).0
    }

    fn handle(&self) -> MutexGuard<'_, Option<Handle>> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the communicator, which also ends its kernels. Gives the first failure as an error.
    pub fn abort(&self, cause: String) -> Error {
        let first = self.failure.get_or_init(|| cause).clone();
        if let Some(Handle(comm)) = self.handle().take() {
            // SAFETY: no other call can reach it now.
            unsafe { (self.api.abort)(comm) };
        }
        Error::Device(first)
    }

    pub fn health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Device(cause.clone())))
    }

    fn lost(&self, cause: String) -> Error {
        self.abort(format!("a rank of the cluster was lost: {cause}"))
    }

    /// Runs `call` on the communicator, and ends that if it fails.
    fn with(&self, call: impl FnOnce(sys::ncclComm_t) -> Result<(), String>) -> Result<()> {
        let outcome = self.handle().as_ref().map(|handle| call(handle.0));
        outcome.map_or_else(|| self.health(), |outcome| outcome.map_err(|cause| self.lost(cause)))
    }

    /// Fails if NCCL's own threads have met an error.
    fn poll(&self) -> Result<()> {
        self.with(|comm| {
            let mut status = 0;
            // SAFETY: the call writes one status.
            self.api.check(unsafe { (self.api.async_error)(comm, &mut status) })?;
            self.api.check(status)
        })
    }

    /// The parts form one group, so their order cannot deadlock.
    fn queue(&self, stream: &CudaStream, parts: impl IntoIterator<Item = Part>) -> Result<()> {
        stream.context().bind_to_thread()?;
        let (api, stream) = (&self.api, stream.cu_stream().cast());
        // SAFETY: every part lies inside a live buffer of this card.
        self.with(|comm| unsafe {
            api.check((api.start_group)())?;
            let queued =
                parts.into_iter().try_for_each(|Part { sending, peer, address, bytes }| {
                    let transfer = if sending { api.send } else { api.receive };
                    api.check(transfer(address, bytes, ncclUint8, peer as i32, comm, stream))
                });
            queued.and(api.check((api.end_group)()))
        })
    }

    fn wait(&self, stream: &CudaStream, limit: Duration) -> Result<()> {
        let (start, done) = (Instant::now(), stream.record_event(None)?);
        loop {
            let ended = done.try_is_complete()?;
            // A kernel also ends when its communicator does, with nothing delivered.
            self.poll()?;
            match start.elapsed() {
                _ if ended => return Ok(()),
                waited if waited > limit => {
                    return Err(self.lost(format!("no answer within {limit:?}")));
                }
                waited if waited > SPINNING => thread::sleep(NAP),
                _ => thread::yield_now(),
            }
        }
    }

    /// Sends the length, and then the bytes.
    pub fn send(&self, peer: usize, message: &[u8]) -> Result<()> {
        let (length, address) = ((message.len() as u64).to_le_bytes(), self.staging());
        for piece in [&length[..]].into_iter().chain(message.chunks(PROBE_BYTES)) {
            self.stream.context().bind_to_thread()?;
            // SAFETY: the piece fits, and the last one has left.
            unsafe { driver::result::memcpy_htod_async(address, piece, self.stream.cu_stream()) }?;
            self.queue(&self.stream, [Part { sending: true, peer, address, bytes: piece.len() }])?;
            self.wait(&self.stream, self.timeout)?;
        }
        Ok(())
    }

    /// Waits up to `limit` for a message to start.
    pub fn receive(&self, peer: usize, limit: Duration) -> Result<Vec<u8>> {
        let address = self.staging();
        let fill = |piece: &mut [u8], limit| -> Result<()> {
            self.queue(&self.stream, [Part { sending: false, peer, address, bytes: piece.len() }])?;
            self.wait(&self.stream, limit)?;
            // SAFETY: the piece fits, and is not touched until the copy is done.
            unsafe { driver::result::memcpy_dtoh_async(piece, address, self.stream.cu_stream()) }?;
            Ok(self.stream.synchronize()?)
        };
        let mut length = [0; 8];
        fill(&mut length, limit)?;
        let mut message = vec![0; u64::from_le_bytes(length) as usize];
        message.chunks_mut(PROBE_BYTES).try_for_each(|piece| fill(piece, self.timeout))?;
        Ok(message)
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.abort(String::new());
    }
}

/// What one rank sends or receives of some runs of a move.
fn parts(it: Move, rank: usize, runs: Range<u64>) -> impl Iterator<Item = Part> {
    let ends = [(true, it.from, it.to.shard), (false, it.to, it.from.shard)].into_iter();
    ends.filter(move |(_, end, _)| end.shard == rank).flat_map(move |(sending, end, peer)| {
        let addresses =
            (runs.start..runs.end.min(it.runs)).map(move |run| end.address + run * end.pitch);
        addresses.map(move |address| Part { sending, peer, address, bytes: it.bytes as usize })
    })
}

/// Rank r holds shard r.
impl Link for Arc<Nccl> {
    fn carry(&self, here: &Here, stream: usize, moves: &[Move]) -> Result<()> {
        let own = here[self.rank].expect("a rank holds its own shard");
        let (stream, moves) = (&own.streams[stream], moves.iter().map(|it| it.joined()));
        // Every rank sees every move, so all cut them into the same groups.
        let most = moves.clone().map(|it| it.runs).max().unwrap_or(0);
        for first in (0..most).step_by(GROUP_RUNS as usize) {
            if first > 0 {
                self.wait(stream, self.timeout)?;
            }
            let runs = first..first + GROUP_RUNS;
            self.queue(stream, moves.clone().flat_map(|it| parts(it, self.rank, runs.clone())))?;
        }
        Ok(())
    }

    fn captures(&self) -> bool {
        false
    }

    fn settle(&self, launcher: &Launcher) -> Result<()> {
        self.wait(&launcher.streams[0], self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::link::End;
    use super::*;

    #[test]
    fn a_rank_takes_only_its_own_end_of_the_runs_in_a_group() {
        let from = End { shard: 2, address: 1000, pitch: 100 };
        let it = Move { from, to: End { shard: 0, address: 50, pitch: 20 }, runs: 5, bytes: 10 };
        let of = |rank| -> Vec<_> {
            parts(it, rank, 3..6).map(|it| (it.sending, it.peer, it.address, it.bytes)).collect()
        };
        assert_eq!(of(2), [(true, 0, 1300, 10), (true, 0, 1400, 10)]);
        assert_eq!(of(0), [(false, 2, 110, 10), (false, 2, 130, 10)]);
        assert_eq!(of(1), []);
    }
}

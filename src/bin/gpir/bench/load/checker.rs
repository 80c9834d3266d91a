//! Checks every reply, without holding up the client that got it.
//!
//! A server gives the same bytes whenever it gets the same query. So a reply is right if it equals
//! one that was decoded and found right, and only the others are decoded.
//!
//! An OPRF reply has a new proof each time, which takes longer to verify than to make. So proofs are
//! kept and verified after the run, when they take no core from the server. Their lookups count only
//! then.

use super::lock;
use super::queries::{PreparedQuery, PreparedRound};
use super::report::{SharedTally, Verdict};
use super::workers::Workers;
use axum::body::Bytes;
use rayon::prelude::*;
use std::sync::{Arc, Mutex};
use tokio::sync::Semaphore;

/// The most memory for replies that wait to be decoded. When it is full, the clients wait.
pub const BACKLOG_BYTES: u32 = 256 << 20;
/// The most proofs that wait for the end of the run. Later ones are verified during it.
const DEFERRED_PROOFS: usize = 1 << 20;
/// An estimate of their memory.
pub const DEFERRED_BYTES: usize = 192 * DEFERRED_PROOFS;
/// A valid reply for one key is shorter, so a longer one can be cut and is still wrong.
const EVALUATION_BYTES: usize = 128;

/// A server's response to an OPRF request.
pub struct Evaluation {
    pub round: Arc<PreparedRound>,
    body: Vec<u8>,
}

impl Evaluation {
    /// The body is copied, since it would keep its connection's whole buffer.
    pub fn new(round: Arc<PreparedRound>, body: &[u8]) -> Self {
        Self { round, body: body[..body.len().min(EVALUATION_BYTES)].into() }
    }
}

/// The responses to one lookup.
pub struct Answered {
    pub query: Arc<PreparedQuery>,
    pub evaluation: Option<Evaluation>,
    pub body: Bytes,
}

pub struct Checker {
    /// One permit for each byte that the backlog has room for.
    backlog: Arc<Semaphore>,
    /// The evaluations of lookups whose replies were right, and whether each was a miss.
    deferred: Mutex<Vec<(Evaluation, bool)>>,
    tally: SharedTally,
    workers: Workers,
}

impl Checker {
    pub fn new(tally: SharedTally, workers: Workers) -> Self {
        let backlog = Arc::new(Semaphore::new(BACKLOG_BYTES as usize));
        Self { backlog, deferred: Mutex::default(), tally, workers }
    }

    /// Counts a lookup as right or wrong: at once, when a worker has decoded it, or in `finish`.
    pub async fn check(&self, Answered { query, mut evaluation, body }: Answered) {
        let is_miss = query.right_answer.is_none();
        if query.is_verified(&body) {
            if evaluation.is_none() {
                return count(&self.tally, Verdict::SameBytes, None, is_miss);
            }
            let mut deferred = lock(&self.deferred);
            if deferred.len() < DEFERRED_PROOFS {
                return deferred.extend(evaluation.take().map(|it| (it, is_miss)));
            }
        }
        let bytes = query.request.response_limit.min(BACKLOG_BYTES as usize) as u32;
        if self.backlog.available_permits() < bytes as usize {
            lock(&self.tally).stalls += 1;
        }
        let permit = self.backlog.clone().acquire_many_owned(bytes).await;
        let tally = self.tally.clone();
        self.workers.spawn(move || {
            count(&tally, judge(&query, &body), evaluation, is_miss);
            drop(permit);
        });
    }

    /// Waits until every lookup has been counted. The run has ended, so this takes all cores.
    pub async fn finish(&self) {
        drop(self.backlog.acquire_many(BACKLOG_BYTES).await);
        let deferred = std::mem::take(&mut *lock(&self.deferred));
        deferred.into_par_iter().for_each(|(evaluation, is_miss)| {
            count(&self.tally, Verdict::SameBytes, Some(evaluation), is_miss)
        });
    }
}

/// Counts a lookup whose reply has this verdict. A bad evaluation makes it wrong.
fn count(tally: &SharedTally, verdict: Verdict, evaluation: Option<Evaluation>, is_miss: bool) {
    let is_proved = evaluation.map(|Evaluation { round, body }| round.is_right(&body));
    let mut tally = lock(tally);
    tally.proofs += u64::from(is_proved == Some(true));
    tally.count_reply(if is_proved == Some(false) { Verdict::Wrong } else { verdict }, is_miss);
}

fn judge(query: &PreparedQuery, body: &Bytes) -> Verdict {
    // An equal reply may have been decoded while this one waited.
    if query.is_verified(body) {
        return Verdict::SameBytes;
    }
    match query.decode(body) {
        Ok(answer) if answer == query.right_answer => {
            query.verified.get_or_init(|| body.to_vec());
            Verdict::DecodedRight
        }
        Ok(None) => Verdict::FalseNotFound,
        Ok(Some(_)) | Err(_) => Verdict::Wrong,
    }
}

#[cfg(test)]
mod tests {
    use super::super::answers::{Answers, Question};
    use super::super::queries::QueryPool;
    use super::*;
    use Verdict::*;
    use gpir::{Database, Format, Keying, Mode, Probe, Server};

    /// A server has a set of one key. The benchmark asks for that key three times and for an absent
    /// one once, and is told the wrong answer for the last two.
    #[test]
    fn only_the_bytes_that_were_found_right_skip_the_decoding() {
        let database = Database::from_reader(&b"ash"[..], Format::Keyed(Keying::set())).unwrap();
        let mut engine = crate::engine::cpu();
        engine.mode = Mode::Stateless;
        let mut server = Server::load(&database, &engine).unwrap();
        let (hit, miss) = (Probe::hit(&database, 0), Probe::miss(&database, 0));
        let member = hit.right_answer(&database).unwrap();
        let probes = [(hit, member), (hit, member), (hit, Some([0; 32])), (miss, member)];
        let questions =
            probes.map(|(probe, right_answer)| Question { probe, right_answer, key: None }).into();
        let answers = Arc::new(Answers { version: database.version(), db_bytes: 0, questions });
        let (_, set) =
            QueryPool::prepare(server.layout(), Mode::Stateless, &answers, 0, 4).unwrap();
        let workers = Workers::new().unwrap();
        let queries = [0, 1, 2, 3].map(|number| set.pick(number, &workers));
        let replies = queries.each_ref().map(|query| {
            let replies = server.answer(query.request.body.as_slice()).unwrap().replies;
            replies[0].as_ref().unwrap().clone()
        });
        let mut damaged = replies[0].clone();
        damaged[100..200].fill(0);

        let cases = [
            (0, &damaged[..], Wrong),
            (0, &damaged, Wrong),
            (0, &replies[0], DecodedRight),
            (0, &replies[0], SameBytes),
            (0, &damaged, Wrong),
            (0, &replies[0][..100], Wrong),
            (1, &replies[0], Wrong),
            (2, &replies[2], Wrong),
            (3, &replies[3], FalseNotFound),
            (3, &replies[3], FalseNotFound),
        ];
        for (step, (query, body, verdict)) in cases.into_iter().enumerate() {
            assert_eq!(judge(&queries[query], &body.to_vec().into()), verdict, "{step}");
        }
    }
}

//! One call of a session: its lookups, the replies so far, and the retries that it has used.

use super::exchange::Request;
use super::lookup::{Client, Lookup};
use super::oprf_outputs::OprfOutputs;
use super::session::Step;
use super::siblings::Claim;
use super::targets::LookupTargets;
use crate::Result;
use crate::protocol::limits::Framing;
use std::time::Duration;

/// The shortest wait before a retry. It doubles with each wait in a row.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The longest wait for a rate limit that the call's own earlier requests have reached.
const LONGEST_PACING: Duration = Duration::from_secs(3600);

/// The state of one call, from `Session::start` to its last step.
#[derive(Default)]
pub struct Call {
    pub targets: LookupTargets,
    /// How many lookups to make, dummies included.
    pub count: usize,
    pub oprf: OprfOutputs,
    pub lookups: Vec<Lookup>,
    /// The replies so far, in the order of `lookups`. All are from the current layout, and none is
    /// decoded yet.
    pub replies: Vec<Vec<u8>>,
    /// The request that awaits its response.
    pub pending: Option<Pending>,
    /// A wait that the next step must ask for.
    pub wait: Option<Duration>,
    /// Changes of layout or of mode so far.
    pub changes: u32,
    /// Uploads of lost evaluation keys so far.
    pub uploads: u32,
    /// How many uploads of the evaluation keys, by any sibling, came before the last queries.
    pub uploads_seen: u64,
    /// The call's claim to send a request on behalf of its siblings.
    pub claim: Claim,
    /// Whether the server has answered an OPRF request or a query, and so may have charged a quota.
    pub is_charged: bool,
    /// Waits since the last reply.
    pub waits: u32,
    /// The bytes of the evaluation keys, OPRF requests and queries sent so far, and of the replies that they asked
    /// for, whether those came or not.
    pub traffic_bytes: u64,
}

/// A request that awaits its response, with what the response is checked against.
pub enum Pending {
    /// `GET /v1/info`, for the layout and the offered mode.
    InfoRequest,
    /// `POST /v1/keys`, with the evaluation keys.
    KeyUpload,
    /// `POST /v1/oprf`, with blinded keys.
    OprfRound,
    /// `POST /v1/query`, with `count` queries.
    Queries { count: usize, framing: Framing },
}

impl Call {
    /// The step that tells the caller to send `request`. The call then awaits its response.
    pub fn send_step(&mut self, pending: Pending, request: Request) -> Step {
        self.traffic_bytes += match pending {
            Pending::Queries { count, framing } => framing.traffic_bytes(count),
            Pending::OprfRound => self.oprf.round_bytes(),
            _ => request.body.as_ref().map_or(0, Vec::len) as u64,
        };
        self.pending = Some(pending);
        Step::Send(request)
    }

    /// The step that sends the queries of the first lookups that have no reply, as many as fit one
    /// request, or before them an OPRF request. A retry sends the same bytes again.
    pub fn next_lookups_step(&mut self, client: &Client) -> Result<Step> {
        if let Some(request) = self.oprf.next_request(client, &self.targets, self.count)? {
            return Ok(self.send_step(Pending::OprfRound, request));
        }
        let framing = client.framing();
        let first = self.replies.len();
        let end = self.count.min(first + framing.max_queries());
        for at in self.lookups.len()..end {
            self.lookups.push(match self.oprf.get(at) {
                Some(output) => client.lookup_output(output)?,
                None => self.targets.lookup(client, at)?,
            });
        }
        let request = Request::query(client, &self.lookups[first..]);
        Ok(self.send_step(Pending::Queries { count: end - first, framing }, request))
    }

    /// Makes the next step a wait. `retry_after` is the server's `Retry-After` header.
    pub fn back_off(&mut self, retry_after: Option<Duration>) {
        let least = FIRST_WAIT * (1 << self.waits);
        // `clamp` panics if `least` exceeds `LONGEST_WAIT`, as it would from 8 waits on. The
        // session stops retrying at `MAX_WAITS`, which is 6.
        self.wait = Some(retry_after.unwrap_or_default().clamp(least, LONGEST_WAIT));
        self.waits += 1;
    }

    /// Like [`back_off`](Self::back_off), for status 429. One request can put a slow rate into debt
    /// for minutes, and giving up would lose the quota that it has spent. So the first wait after a
    /// reply may be `LONGEST_WAIT` for each of the call's lookups.
    pub fn keep_pace(&mut self, retry_after: Option<Duration>) {
        let follows_reply = self.is_charged && self.waits == 0;
        self.back_off(retry_after);
        if follows_reply {
            let longest = LONGEST_WAIT * self.count.try_into().unwrap_or(u32::MAX);
            let asked = retry_after.map(|asked| asked.min(longest).min(LONGEST_PACING));
            self.wait = self.wait.max(asked);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_wait_after_a_reply_grows_with_the_call() {
        let waits = |is_charged, count, asked| {
            let mut call = Call { is_charged, count, ..Call::default() };
            [(); 2].map(|()| {
                call.keep_pace(Some(Duration::from_secs(asked)));
                call.wait.unwrap().as_secs()
            })
        };
        assert_eq!(waits(false, 100, 124), [10, 10]);
        assert_eq!(waits(true, 1, 124), [10, 10]);
        assert_eq!(waits(true, 100, 124), [124, 10]);
        assert_eq!(waits(true, 100, u64::MAX), [1000, 10]);
        assert_eq!(waits(true, 10_000, u64::MAX), [3600, 10]);
    }
}

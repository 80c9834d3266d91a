//! The OPRF outputs that one call of a session collects before its queries.

use super::exchange::Request;
use super::lookup::Client;
use super::oprf::OprfRound;
use super::targets::LookupTargets;
use crate::protocol::oprf::{MAX_OPRF_ELEMENTS, OprfOutput, Scope, messages};
use crate::{Layout, Result};

/// A call's outputs, one for each lookup, dummies included. There are none for a plain database.
#[derive(Default)]
pub struct OprfOutputs {
    /// What the outputs are good for. `None` unless the database is encrypted.
    scope: Option<Scope>,
    /// The outputs so far, in the order of the lookups.
    outputs: Vec<OprfOutput>,
    /// The round that has no reply yet. A retry sends its bytes again.
    round: Option<OprfRound>,
}

impl OprfOutputs {
    /// Starts again if this layout needs other outputs. After an update it does not, which saves
    /// the client's quota.
    pub fn follow(&mut self, layout: &Layout) {
        if self.scope != layout.oprf_scope() {
            *self = Self { scope: layout.oprf_scope(), ..Self::default() };
        }
    }

    /// The traffic that the outputs which a call of `count` lookups still lacks will take.
    pub fn remaining_bytes(&self, count: usize) -> u64 {
        self.scope.map_or(0, |_| messages::traffic_bytes(count - self.outputs.len()))
    }

    /// The next OPRF request of a call of `count` lookups. `None` once it needs no more outputs.
    pub fn next_request(
        &mut self,
        client: &Client,
        targets: &LookupTargets,
        count: usize,
    ) -> Result<Option<Request>> {
        let first = self.outputs.len();
        let Some(scope) = self.scope.filter(|_| first < count) else { return Ok(None) };
        if self.round.is_none() {
            let lookups = first..count.min(first + MAX_OPRF_ELEMENTS);
            let hashes = lookups.map(|at| targets.plain_hash(&client.layout, at));
            self.round = Some(OprfRound::of_hashes(scope, hashes)?);
            // Growing later would leave copies of the outputs unwiped.
            self.outputs.reserve_exact(count - first);
        }
        Ok(self.round.as_ref().map(|round| Request::oprf(client, round)))
    }

    /// The size of the last request, and of the reply that it asks for.
    pub fn round_bytes(&self) -> u64 {
        self.round.as_ref().map_or(0, |round| messages::traffic_bytes(round.elements()))
    }

    /// Verifies the reply to the last request, and keeps its outputs.
    pub fn receive(&mut self, reply: &[u8]) -> Result<()> {
        let round = self.round.take().expect("a request was sent");
        self.outputs.extend_from_slice(&round.finish(reply)?);
        Ok(())
    }

    /// The output for lookup number `at`. `None` if the database is plain.
    pub fn get(&self, at: usize) -> Option<&OprfOutput> {
        self.outputs.get(at)
    }
}

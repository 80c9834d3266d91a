//! What sibling sessions share, so that their calls can run side by side: the server's last info,
//! the secrets and evaluation keys, and whether a checksum has failed.
//!
//! A request that serves all siblings, for the info or with the evaluation keys, is sent by the one
//! call that [claims](Claim) it. A session does no I/O and cannot block, so the other calls poll.

use super::keys::KeyPair;
use crate::Preset;
use crate::protocol::layout::Layout;
use crate::protocol::mode::Mode;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

/// How often a call checks whether a sibling's request has been answered.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long a call waits for a sibling's request for the info, before it sends its own.
const INFO_PATIENCE: Duration = Duration::from_secs(2);
/// The same for a sibling that makes or uploads evaluation keys, which take megabytes.
const KEYS_PATIENCE: Duration = Duration::from_secs(60);

/// A handle on what a session shares with its siblings.
#[derive(Clone, Default)]
pub struct Siblings(Arc<Locks>);

#[derive(Default)]
struct Locks {
    /// Never held during cryptography, so it is safe to take on an async executor.
    state: Mutex<SharedState>,
    decoding: Mutex<()>,
}

impl Siblings {
    pub fn state(&self) -> MutexGuard<'_, SharedState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The right to decode under the long-term secret. Calls take it in turn, so that at most one
    /// failed checksum is ever seen under one secret.
    pub fn decoding_turn(&self) -> MutexGuard<'_, ()> {
        self.0.decoding.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct SharedState {
    /// The layout that the server gave last, to any sibling.
    pub layout: Option<Layout>,
    /// The kinds of query that the server's last info named.
    pub offered: Mode,
    /// Whether there is an info, and no response since has put it in doubt.
    pub has_current_info: bool,
    /// How many infos have come.
    pub infos: u64,
    /// At most one secret with its evaluation keys for each preset.
    pub keys: Vec<SharedKeys>,
    /// Whether a reply has failed its checksum under a long-term secret. All siblings then stop.
    pub checksum_failed: bool,
    /// Whether a request has carried a key id since a call last started with no other under way.
    pub sent_key_id: bool,
    /// Each call under way holds a clone.
    calls: Arc<()>,
    info_claim: Weak<()>,
    keys_claim: Weak<()>,
}

pub struct SharedKeys {
    pub pair: KeyPair,
    /// Whether the server is known to lack these evaluation keys.
    pub must_upload: bool,
    /// How many uploads of them have succeeded.
    pub uploads: u64,
}

impl SharedState {
    /// Counts a new call as under way, until the result is dropped.
    pub fn join(&mut self) -> Claim {
        self.sent_key_id &= Arc::strong_count(&self.calls) > 1;
        Claim { _call: self.calls.clone(), ..Claim::default() }
    }

    pub fn keys_of(&mut self, preset: Preset) -> Option<&mut SharedKeys> {
        self.keys.iter_mut().find(|keys| keys.pair.preset == preset)
    }

    /// Adds a secret with its evaluation keys, unless its preset has one. Tells whether it did.
    pub fn add_keys(&mut self, pair: KeyPair, must_upload: bool) -> bool {
        let is_new = self.keys_of(pair.preset).is_none() && !self.checksum_failed;
        if is_new {
            self.keys.push(SharedKeys { pair, must_upload, uploads: 0 });
        }
        is_new
    }
}

/// One call's claim to send a request on behalf of its siblings. It lapses when the call is dropped.
#[derive(Default)]
pub struct Claim {
    _call: Arc<()>,
    held: Option<Arc<()>>,
    /// How long the call has waited for its siblings' requests.
    waited: Duration,
}

impl Claim {
    /// `None` if this call is to ask for the info, or else how long to wait before trying again.
    pub fn wait_to_ask_info(&mut self, state: &mut SharedState) -> Option<Duration> {
        self.take_or_wait(&mut state.info_claim, INFO_PATIENCE)
    }

    /// The same, for making or uploading evaluation keys.
    pub fn wait_to_provide_keys(&mut self, state: &mut SharedState) -> Option<Duration> {
        self.take_or_wait(&mut state.keys_claim, KEYS_PATIENCE)
    }

    pub fn release(&mut self) {
        self.held = None;
    }

    fn take_or_wait(&mut self, holder: &mut Weak<()>, patience: Duration) -> Option<Duration> {
        let is_ours = self.held.as_ref().is_some_and(|held| holder.ptr_eq(&Arc::downgrade(held)));
        if holder.strong_count() > 0 && !is_ours && self.waited < patience {
            self.waited += POLL_INTERVAL;
            return Some(POLL_INTERVAL);
        }
        *holder = Arc::downgrade(self.held.insert(Arc::default()));
        None
    }
}

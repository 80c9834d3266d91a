//! The client of an HTTP service, as a state machine that holds the retry rules.
//!
//! Every branch before the decoding follows from a status, an info, a layout or the number of
//! lookups. The indices and keys themselves reach nothing but the [`Client`].

use super::call::{Call, Pending};
use super::exchange::{Request, Response, printable};
use super::keys::KeyPair;
use super::lookup::Client;
use super::mode_choice::ModeChoice;
use super::siblings::{SharedKeys, SharedState, Siblings};
use super::targets::LookupTargets;
use super::traffic_limits::TrafficLimits;
use crate::protocol::keyword::{Key, Row};
use crate::protocol::layout::Layout;
use crate::protocol::limits::Framing;
use crate::protocol::mode::{Mode, QueryKind};
use crate::protocol::wire;
use crate::rlwe::sample::{Sampler, fresh_seed};
use crate::{Error, OprfPublicKey, Preset, Result};
use std::fmt;
use std::time::Duration;
use zeroize::Zeroizing;

/// The most changes of layout or of mode that one call accepts.
const MAX_CHANGES: u32 = 3;
/// The most times that one call uploads evaluation keys which the server has lost.
const MAX_UPLOADS: u32 = 3;
/// The most waits in a row, with no reply between them. `Call::back_off` allows at most 8.
const MAX_WAITS: u32 = 6;
/// The largest multiple to pad lookups to. A call holds all its replies until the last has come.
pub const MAX_PADDING: usize = 10_000;
/// A connection is kept after a call only if the call's cells hold at most this much. A server can
/// make larger ones so slow to decode that it could time the caller's close over any network.
const MAX_KEEP_ALIVE_CELL_BYTES: u64 = 32 << 10;

/// What the caller of a [`Session`] does next.
pub enum Step {
    /// Send this, and pass the outcome to [`Session::receive`] or [`Session::connection_failed`].
    Send(Request),
    /// Let this much time pass.
    Wait(Duration),
    /// A new secret and its evaluation keys. Keep them for [`Session::restore`], or drop them.
    /// Stateless lookups never take this step, nor the next.
    SaveKeys(Preset, Zeroizing<Vec<u8>>),
    /// Delete the saved secret and evaluation keys of this preset, if there are any. There is one
    /// such step for each preset, and the next step after them is [`Error::Checksum`].
    DeleteKeys(Preset),
    /// The call is over. These are its records, in the order asked.
    Done(Vec<Vec<u8>>),
    /// A call for keys is over. These are each key's rows, in the order asked: none if it is
    /// absent.
    Rows(Vec<Vec<Row>>),
}

/// A client of one database on one server. It does no I/O, so any HTTP stack can drive it.
///
/// [`start`](Self::start) a call, then follow each [`step`](Self::step) until [`Step::Done`],
/// or [`Step::Rows`] after [`start_keys`](Self::start_keys).
/// An error from any method ends the call. For calls that run side by side, give each a
/// [`sibling`](Self::sibling).
pub struct Session {
    /// The server's origin.
    server: String,
    siblings: Siblings,
    /// The layout of the current or the last call. A sibling may have seen a later one.
    layout: Option<Layout>,
    choice: ModeChoice,
    /// Whether the next request asks for the info: there is none yet, or it may be out of date.
    must_ask_info: bool,
    /// How many infos the siblings had received when this session took the latest.
    infos_seen: u64,
    /// The client for `layout`, made when the call first needs it.
    client: Option<Client>,
    /// Whether a reply to this session's own call has failed its checksum under the long-term secret.
    checksum_failed: bool,
    /// After a failed checksum, the presets whose saved keys the caller has yet to delete.
    undeleted: Vec<Preset>,
    /// Whether a request of the current or the last call has carried a key id.
    sent_key_id: bool,
    /// Stands in for the key id until there are evaluation keys, if the caller requires them.
    anonymous_id: wire::Id,
    /// The number of a call's lookups is a multiple of this.
    padding: usize,
    limits: TrafficLimits,
    /// The OPRF public key that every layout must have.
    pinned: Option<OprfPublicKey>,
    call: Option<Call>,
}

impl Session {
    /// A session with no secret yet. `server` is an origin such as `https://pir.example:443`, and
    /// binds saved evaluation keys to that server.
    pub fn new(server: &str) -> Result<Self> {
        Ok(Self {
            server: server.into(),
            siblings: Siblings::default(),
            layout: None,
            choice: ModeChoice::default(),
            must_ask_info: true,
            infos_seen: 0,
            client: None,
            checksum_failed: false,
            undeleted: Vec::new(),
            sent_key_id: false,
            anonymous_id: fresh_seed()?,
            padding: 1,
            limits: TrafficLimits::default(),
            pinned: None,
            call: None,
        })
    }

    /// A session with these settings and no call, whose calls can run beside this one's. It costs
    /// no request and no cryptography, so make one for each call, and drop it to cancel the call.
    ///
    /// Siblings share the layout, the secret and its evaluation keys. While one asks for the info
    /// or uploads the keys, the others take a short [`Step::Wait`] again and again. After one has
    /// failed a checksum with stored keys, the others fail with [`Error::SecretDiscarded`].
    ///
    /// A new sibling's [`layout`](Self::layout) and [`mode`](Self::mode) are the latest of any call.
    pub fn sibling(&self) -> Self {
        let state = self.siblings.state();
        Self {
            server: self.server.clone(),
            siblings: self.siblings.clone(),
            layout: state.layout.clone(),
            choice: ModeChoice { offered: state.offered, ..self.choice.clone() },
            must_ask_info: !state.has_current_info,
            infos_seen: state.infos,
            client: None,
            checksum_failed: false,
            undeleted: Vec::new(),
            sent_key_id: state.sent_key_id,
            limits: self.limits.clone(),
            call: None,
            ..*self
        }
    }

    /// Sets which kind of query to send. The default is [`Mode::Auto`]. With another mode, a call
    /// fails with [`Error::ModeNotOffered`] if the server declines it.
    pub fn set_mode(&mut self, mode: Mode) {
        (self.choice.wanted, self.sent_key_id) = (mode, false);
    }

    /// The mode that the session has taken, once it has a layout: [`Mode::Stateless`] or
    /// [`Mode::StoredKeys`]. Under [`Mode::Auto`], any response may change it.
    ///
    /// A call that has sent a key id counts as stored keys, even if it ended with stateless
    /// lookups. A server could otherwise decline, collect the id, and then hide that it did.
    pub fn mode(&self) -> Option<Mode> {
        self.kind().map(|kind| if self.sent_key_id { Mode::StoredKeys } else { kind.mode() })
    }

    /// Takes back the bytes from [`Step::SaveKeys`], and gives their preset. The evaluation keys
    /// are uploaded only if the server says that it lacks them.
    ///
    /// This makes [`Mode::Auto`] mean stored keys, unless the session has taken that
    /// [`mode`](Self::mode) already. So to use saved keys only where a server declines stateless
    /// lookups, check the mode before each step, and restore them when it first is stored keys.
    pub fn restore(&mut self, saved: &[u8]) -> Result<Preset> {
        let pair = KeyPair::restore(saved, &self.server)?;
        let preset = pair.preset;
        self.expect_secret()?;
        if !self.siblings.state().add_keys(pair, false) {
            return Err(Error::Usage(format!(
                "the session already has evaluation keys for preset {preset}"
            )));
        }
        self.choice.has_restored_keys |= self.mode() != Some(Mode::StoredKeys);
        Ok(preset)
    }

    /// The layout that the server gave last.
    pub fn layout(&self) -> Option<&Layout> {
        self.layout.as_ref()
    }

    /// The kinds of query that the server says it answers.
    #[cfg(feature = "http")]
    pub(crate) fn offered_mode(&self) -> Mode {
        self.choice.offered
    }

    /// Makes later calls add dummy lookups up to a multiple of this number, from 1 to 10,000. The
    /// server cannot tell them from the others.
    pub fn pad_to(&mut self, multiple: usize) -> Result<()> {
        if !(1..=MAX_PADDING).contains(&multiple) {
            return Err(Error::Usage(format!(
                "the padding is {multiple}, and must be from 1 to {MAX_PADDING}"
            )));
        }
        self.padding = multiple;
        Ok(())
    }

    /// Sets the size of the largest reply to one lookup. With `None`, the default, only a layout
    /// that is larger than any that gpir builds is refused.
    ///
    /// Past the limit, a call fails with [`Error::OverLimit`] before it sends keys or queries.
    pub fn set_max_reply_bytes(&mut self, limit: Option<u64>) {
        self.limits.reply_bytes = limit;
    }

    /// Sets a budget for each call: the bytes of its evaluation keys, OPRF round, queries and replies, dummies
    /// and retries included. By default there is none.
    ///
    /// A call fails with [`Error::OverLimit`] as soon as it cannot finish within the budget.
    pub fn set_max_call_bytes(&mut self, budget: Option<u64>) {
        self.limits.call_bytes = budget;
    }

    /// Requires an encrypted database with this OPRF public key. With any other layout, a call fails
    /// with [`Error::OprfPin`] before it sends a lookup. By default any layout is taken.
    pub fn pin_oprf_public_key(&mut self, public_key: Option<OprfPublicKey>) {
        self.pinned = public_key;
    }

    /// Whether the call has all its replies, so that the next step decodes them.
    ///
    /// That step is the only one whose time depends on what the replies hold. So a caller that would
    /// close its connection after the call should close it now, or the server can time the step.
    /// For the same reason, no deadline should end the call from here on.
    pub fn has_all_replies(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.count > 0 && call.replies.len() == call.count)
    }

    /// Whether the call's cells, dummies included, are small enough for its connection to stay open
    /// while they are decoded. If not, close it once the call [has all replies](Self::has_all_replies).
    pub fn may_keep_connection(&self) -> bool {
        let Some((call, layout)) = self.call.as_ref().zip(self.layout.as_ref()) else {
            return true;
        };
        let cell_bytes: u64 = layout.tables.iter().map(|shape| shape.cell_bytes() as u64).sum();
        call.count as u64 * cell_bytes <= MAX_KEEP_ALIVE_CELL_BYTES
    }

    /// Starts a call for these records, and drops any unfinished one. With no indices, the call
    /// only makes sure that there is a layout.
    pub fn start(&mut self, indices: &[u64]) -> Result<()> {
        self.begin(LookupTargets::Indices(indices.to_vec().into()))
    }

    /// Like [`start`](Self::start), for the rows of these keys.
    pub fn start_keys(&mut self, keys: &[impl AsRef<str>]) -> Result<()> {
        self.begin(LookupTargets::keys(keys.iter().map(|key| Key::Text(key.as_ref()))))
    }

    /// Like [`start_keys`](Self::start_keys), for keys that are given as text or as bytes.
    pub fn start_by(&mut self, keys: &[Key]) -> Result<()> {
        self.begin(LookupTargets::keys(keys.iter().copied()))
    }

    fn begin(&mut self, targets: LookupTargets) -> Result<()> {
        self.expect_secret()?;
        self.abandon_call();
        let siblings = self.siblings.clone();
        let mut state = siblings.state();
        self.catch_up(&state);
        let count = targets.len().next_multiple_of(self.padding);
        self.sent_key_id = false;
        self.call = Some(Call { targets, count, claim: state.join(), ..Call::default() });
        Ok(())
    }

    /// The next thing to do.
    pub fn step(&mut self) -> Result<Step> {
        let mut call = self.take_call(false)?;
        let step = self.advance(&mut call).inspect_err(|_| self.client = None)?;
        if matches!(&step, Step::Send(request) if !request.key_id.is_empty()) {
            (self.sent_key_id, self.siblings.state().sent_key_id) = (true, true);
        }
        match step {
            Step::Done(_) | Step::Rows(_) => self.client = None,
            _ => self.call = Some(call),
        }
        Ok(step)
    }

    /// Takes the response to the last [`Step::Send`].
    pub fn receive(&mut self, response: &Response) -> Result<()> {
        let mut call = self.take_call(true)?;
        self.apply(&mut call, response).inspect_err(|_| self.give_up())?;
        // A call that will send the same request again keeps its claim.
        if call.wait.is_none() {
            call.claim.release();
        }
        self.call = Some(call);
        Ok(())
    }

    /// The retry rules: what each status does to the session and its call.
    fn apply(&mut self, call: &mut Call, response: &Response) -> Result<()> {
        let has_keys = self.kind() == Some(QueryKind::StoredKeys);
        match (response.status, call.pending.take()) {
            (200, Some(Pending::InfoRequest)) => {
                let (layout, offered) = response.info()?;
                self.retire_client(call);
                let siblings = self.siblings.clone();
                let mut state = siblings.state();
                (state.layout, state.offered) = (Some(layout), offered);
                (state.has_current_info, state.infos) = (true, state.infos + 1);
                self.catch_up(&state);
            }
            (200, Some(Pending::KeyUpload)) => self.update_keys(|keys| {
                (keys.must_upload, keys.uploads) = (false, keys.uploads + 1);
            }),
            (200, Some(Pending::OprfRound)) => {
                call.oprf.receive(&response.body)?;
                (call.waits, call.is_charged) = (0, true);
            }
            (200, Some(Pending::Queries { count, framing })) => {
                call.replies.extend(response.split(framing, count)?);
                (call.waits, call.is_charged) = (0, true);
            }
            // The database has changed, and the body is its new layout.
            (409, Some(Pending::KeyUpload | Pending::OprfRound | Pending::Queries { .. }))
                if call.changes < MAX_CHANGES =>
            {
                let layout = Layout::from_bytes(&response.body)?;
                if self.choice.could_become_stateless(&layout) {
                    self.doubt_info();
                }
                self.siblings.state().layout = Some(layout.clone());
                self.layout = Some(layout);
                self.retire_client(call);
                call.changes += 1;
            }
            // The server does not answer this kind of query. Its info says which kind it does.
            (422, Some(Pending::KeyUpload | Pending::Queries { .. })) => {
                self.doubt_info();
                match self.choice.required() {
                    Some(kind) => return Err(Error::ModeNotOffered { mode: kind.mode() }),
                    None if call.changes < MAX_CHANGES => call.changes += 1,
                    None => return Err(response.refusal()),
                }
            }
            // The server lacks the evaluation keys.
            (412, Some(Pending::Queries { .. })) if has_keys && call.uploads < MAX_UPLOADS => {
                // A sibling may have uploaded them since these queries were sent.
                self.update_keys(|keys| keys.must_upload |= keys.uploads == call.uploads_seen);
                call.uploads += 1;
            }
            (429, _) if call.waits < MAX_WAITS => call.keep_pace(response.retry_after()),
            // The server is busy, or a proxy cannot reach it.
            (502..=504, _) if call.waits < MAX_WAITS => call.back_off(response.retry_after()),
            _ => return Err(response.refusal()),
        }
        Ok(())
    }

    /// Reports that the last [`Step::Send`] got no whole response, for a `cause` that may be
    /// temporary.
    pub fn connection_failed(&mut self, cause: &str) -> Result<()> {
        let mut call = self.take_call(true)?;
        if call.waits == MAX_WAITS {
            self.give_up();
            return Err(Error::Connection { server: self.server.clone(), cause: printable(cause) });
        }
        call.pending = None;
        call.back_off(None);
        self.call = Some(call);
        Ok(())
    }

    /// Takes the current call out of the session, so that an error ends it. Fails unless the call
    /// is in the expected state.
    fn take_call(&mut self, awaits_response: bool) -> Result<Call> {
        let call = self.call.take().filter(|call| call.pending.is_some() == awaits_response);
        call.ok_or_else(|| {
            Error::Usage(
                "start a call, then give each request one outcome before the next step".into(),
            )
        })
    }

    /// Fails if this session or a sibling has discarded the secret.
    fn expect_secret(&self) -> Result<()> {
        if self.siblings.state().checksum_failed { Err(Error::SecretDiscarded) } else { Ok(()) }
    }

    /// Takes the layout and the offered mode that the server gave last, to any sibling.
    fn catch_up(&mut self, state: &SharedState) {
        self.layout.clone_from(&state.layout);
        (self.choice.offered, self.infos_seen) = (state.offered, state.infos);
        self.must_ask_info = !state.has_current_info;
    }

    /// Makes this call and all later ones need a newer info than this session has seen.
    fn doubt_info(&mut self) {
        self.must_ask_info = true;
        let mut state = self.siblings.state();
        state.has_current_info &= state.infos > self.infos_seen;
    }

    /// Ends a call whose request failed. A server that refuses a stateless query, with a status or
    /// by closing the connection, may have been replaced by one that knows none.
    fn give_up(&mut self) {
        self.client = None;
        if self.kind() == Some(QueryKind::Stateless) {
            self.doubt_info();
        }
    }

    /// Drops any unfinished call. One that was retrying counts as failed, or a caller with a short
    /// deadline would never ask for a new info.
    fn abandon_call(&mut self) {
        match self.call.take() {
            Some(call) if call.waits > 0 => self.give_up(),
            _ => self.client = None,
        }
    }

    /// Changes what the siblings know about the evaluation keys that this call uses, if it uses any.
    fn update_keys(&self, update: impl FnOnce(&mut SharedKeys)) {
        let pair = self.client.as_ref().and_then(|client| client.pair.as_ref());
        let mut state = self.siblings.state();
        if let Some(keys) = pair.and_then(|pair| state.keys_of(pair.preset)) {
            update(keys);
        }
    }

    fn kind(&self) -> Option<QueryKind> {
        self.layout.as_ref().map(|layout| self.choice.kind(layout))
    }

    /// Drops the client of an earlier layout or mode, and keeps its evaluation keys. The call's
    /// lookups go too: a new layout needs new secrets, and one version must answer the whole call.
    fn retire_client(&mut self, call: &mut Call) {
        self.update_keys(|keys| keys.must_upload = false);
        self.client = None;
        call.lookups.clear();
        call.replies.clear();
    }

    /// The request for the info. It has a key id only if the caller requires stored keys, since
    /// stateless lookups might follow otherwise.
    fn info_request(&self) -> Request {
        let state = self.siblings.state();
        let preset = self.layout.as_ref().map(|layout| layout.preset().key_preset());
        let keys = state.keys.iter().min_by_key(|keys| Some(keys.pair.preset) != preset);
        let key_id = keys.map_or(&self.anonymous_id, |keys| &keys.pair.id);
        Request::info((self.choice.required() == Some(QueryKind::StoredKeys)).then_some(key_id))
    }

    /// Refuses a call that cannot finish under this layout within the caller's limits. That follows
    /// from the layout and the padded number of lookups alone.
    fn check_limits(&self, call: &Call, layout: &Layout, kind: QueryKind) -> Result<()> {
        let framing = Framing::new(layout, kind);
        self.limits.check_reply(layout, framing)?;
        let preset = layout.preset().key_preset();
        let uploads = kind == QueryKind::StoredKeys
            && self.siblings.state().keys_of(preset).is_none_or(|keys| keys.must_upload);
        let upload_bytes = if uploads { layout.key_bytes() as u64 } else { 0 };
        let remaining_bytes = framing.traffic_bytes(call.count - call.replies.len());
        let oprf_bytes = call.oprf.remaining_bytes(call.count);
        self.limits.check_call(call.traffic_bytes + upload_bytes + oprf_bytes + remaining_bytes)
    }

    /// Wipes every secret after a failed checksum, and starts the steps that delete the saved ones.
    /// A key id that survived under another preset would link the old id to the next one.
    fn discard_secrets(&mut self, failed: Preset) -> Step {
        let presets = Preset::key_files(&self.server).map(|(preset, _)| preset);
        self.undeleted = presets.filter(|&preset| preset != failed).collect();
        let mut state = self.siblings.state();
        state.keys.clear();
        state.checksum_failed = true;
        self.checksum_failed = true;
        Step::DeleteKeys(failed)
    }

    /// The call's next step. In order, it needs the info, a client, its evaluation keys on the
    /// server if it has any, its OPRF outputs if the database is encrypted, and every reply.
    fn advance(&mut self, call: &mut Call) -> Result<Step> {
        if self.checksum_failed {
            return self.undeleted.pop().map(Step::DeleteKeys).ok_or(Error::Checksum);
        }
        self.expect_secret()?;
        if let Some(wait) = call.wait.take() {
            return Ok(Step::Wait(wait));
        }
        // The caller may have set another mode since the client was made.
        if self.client.as_ref().is_some_and(|client| Some(client.kind()) != self.kind()) {
            self.retire_client(call);
        }
        let Some(layout) = self.layout.as_ref().filter(|_| !self.must_ask_info) else {
            return Ok(self.info_step(call));
        };
        let found = layout.oprf_public_key();
        if let Some(pinned) = self.pinned.filter(|&pinned| found != Some(pinned)) {
            self.doubt_info();
            return Err(Error::OprfPin { pinned, found });
        }
        let kind = self.choice.kind(layout);
        if self.choice.required().is_some() && !self.choice.is_offered(kind, layout) {
            self.doubt_info();
            return Err(Error::ModeNotOffered { mode: kind.mode() });
        }
        if call.count == 0 {
            return Ok(call.targets.empty_result());
        }
        layout.expect_keyed(matches!(call.targets, LookupTargets::Keys(_)))?;
        if call.replies.len() == call.count {
            return self.decode(call);
        }
        call.oprf.follow(layout);
        self.check_limits(call, layout, kind)?;
        let layout = layout.clone();
        if kind == QueryKind::StoredKeys {
            if let Some(step) = self.keys_step(call, &layout)? {
                return Ok(step);
            }
        } else if self.client.is_none() {
            self.client = Some(Client::stateless(&layout)?);
        }
        call.next_lookups_step(self.client.as_ref().expect("either mode has made its client"))
    }

    /// The next step towards a current info: take a sibling's, wait for it, or ask.
    fn info_step(&mut self, call: &mut Call) -> Step {
        let siblings = self.siblings.clone();
        let mut state = siblings.state();
        if state.has_current_info {
            self.catch_up(&state);
            drop(state);
            self.retire_client(call);
            call.claim.release();
            // As after a response, the caller gets to see the new mode before any keys are made.
            return Step::Wait(Duration::ZERO);
        }
        if let Some(time) = call.claim.wait_to_ask_info(&mut state) {
            return Step::Wait(time);
        }
        drop(state);
        call.send_step(Pending::InfoRequest, self.info_request())
    }

    /// The next step towards evaluation keys that the server holds: wait for a sibling that is at
    /// it, make them, or upload them. `None` once the session has a client that can send queries.
    fn keys_step(&mut self, call: &mut Call, layout: &Layout) -> Result<Option<Step>> {
        let preset = layout.preset().key_preset();
        let mut state = self.siblings.state();
        if state.keys_of(preset).is_some_and(|keys| !keys.must_upload) {
            call.claim.release();
        } else if let Some(time) = call.claim.wait_to_provide_keys(&mut state) {
            return Ok(Some(Step::Wait(time)));
        }
        let Some(keys) = state.keys_of(preset) else {
            drop(state);
            let pair = KeyPair::generate(preset, fresh_seed()?, &mut Sampler::new()?);
            let saved = pair.save(&self.server)?;
            return Ok(Some(match self.siblings.state().add_keys(pair, true) {
                true => Step::SaveKeys(preset, saved),
                false => Step::Wait(Duration::ZERO),
            }));
        };
        call.uploads_seen = keys.uploads;
        let must_upload = keys.must_upload;
        let client = self.client.insert(Client::with_keys(layout, keys.pair.clone()));
        drop(state);
        Ok(must_upload.then(|| call.send_step(Pending::KeyUpload, Request::keys(client))))
    }

    /// The call's results, from all its replies.
    fn decode(&mut self, call: &Call) -> Result<Step> {
        let mut client = self.client.take().expect("a client made the queries");
        let (siblings, preset) = (self.siblings.clone(), client.layout.preset().key_preset());
        let _turn = (client.kind() == QueryKind::StoredKeys).then(|| siblings.decoding_turn());
        self.expect_secret()?;
        let outcome = call.targets.decode(&mut client, &call.lookups, &call.replies);
        if client.has_discarded_secret() {
            return Ok(self.discard_secrets(preset));
        }
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon_call();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("server", &self.server)
            .field("layout", &self.layout)
            .field("mode", &self.mode())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Send(request) => write!(f, "Send({request:?})"),
            Self::Wait(time) => write!(f, "Wait({time:?})"),
            Self::SaveKeys(preset, _) => write!(f, "SaveKeys({preset:?}, <redacted>)"),
            Self::DeleteKeys(preset) => write!(f, "DeleteKeys({preset:?})"),
            Self::Done(_) => f.write_str("Done(<redacted>)"),
            Self::Rows(_) => f.write_str("Rows(<redacted>)"),
        }
    }
}

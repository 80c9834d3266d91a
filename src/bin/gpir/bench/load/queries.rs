//! Queries that are made once and sent many times, for each layout that the server has.

use super::answers::{Answers, Question};
use super::lock;
use super::workers::Workers;
use crate::bench::clients::random_key;
use crate::get::as_key;
use crate::mode;
use anyhow::Result;
use axum::body::Bytes;
use gpir::{Client, Layout, Lookup, Mode, OprfOutput, OprfRound, Probe, Request, Response};
use rayon::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};

type SharedClient = Arc<Mutex<Client>>;

/// The OPRF round of one lookup, with its HTTP request.
pub struct PreparedRound {
    pub request: Arc<Request>,
    round: OprfRound,
    /// The output that the lookup's query was made from, if its key is known.
    output: Option<OprfOutput>,
}

impl PreparedRound {
    /// Where the question's key is not known, a random one stands in. It costs the server the same.
    fn new(client: &Client, layout: &Layout, question: &Question) -> Result<Self> {
        let (key, output) = question.key.clone().unzip();
        let round = OprfRound::new(layout, &[as_key(&key.map_or_else(random_key, Ok)?)])?;
        Ok(Self { request: Arc::new(Request::oprf(client, &round)), round, output })
    }

    /// Whether a response's body has a valid proof, and gives the output that the query relies on.
    pub fn is_right(&self, body: &[u8]) -> bool {
        let outputs = self.round.finish(body);
        outputs.is_ok_and(|outputs| self.output.as_ref().is_none_or(|it| *it == outputs[0]))
    }
}

/// One random lookup, with its HTTP request.
pub struct PreparedQuery {
    /// What is sent first, if the database is encrypted.
    pub round: Option<Arc<PreparedRound>>,
    pub request: Arc<Request>,
    /// The hash of the right answer: `None` for an absent key.
    pub right_answer: Option<[u8; 32]>,
    /// The body of a response that was decoded and found right.
    pub verified: OnceLock<Vec<u8>>,
    layout: Arc<Layout>,
    client: SharedClient,
    lookup: Lookup,
}

impl PreparedQuery {
    /// Whether this body has the bytes of one that was found right.
    pub fn is_verified(&self, body: &Bytes) -> bool {
        self.verified.get().is_some_and(|verified| body == verified)
    }

    /// Decodes a response's body, and returns the hash of its answer: `None` for "not found".
    pub fn decode(&self, body: &[u8]) -> gpir::Result<Option<[u8; 32]>> {
        let response = Response { status: 200, body: body.into(), ..Response::default() };
        let mut client = lock(&self.client);
        client.switch_layout(&self.layout)?;
        let reply = response.replies(&client, 1)?.remove(0);
        Probe::decoded_answer(&mut client, &self.lookup, &reply)
    }
}

/// A pool's queries for one layout.
pub struct QuerySet {
    layout: Arc<Layout>,
    answers: Arc<Answers>,
    /// The client whose evaluation keys the queries name. A stateless query has a client of its
    /// own, so that replies can be decoded in parallel.
    key_owner: Option<SharedClient>,
    /// The number of the first query's question in `answers`.
    first_question: usize,
    /// How many queries the set has once it is complete.
    size: usize,
    /// The queries so far. There is at least one.
    queries: Mutex<Vec<Arc<PreparedQuery>>>,
    /// Whether a worker is making the next query.
    is_growing: AtomicBool,
}

impl QuerySet {
    /// The query for a client's lookup with this number.
    ///
    /// After a reload the set starts with one query, so that the load hardly pauses. It then grows
    /// in the background, by one query at a time, for as long as it is in use.
    pub fn pick(self: &Arc<Self>, number: usize, workers: &Workers) -> Arc<PreparedQuery> {
        let queries = lock(&self.queries);
        let count = queries.len();
        if count < self.size && !self.is_growing.swap(true, SeqCst) {
            let set = self.clone();
            workers.spawn(move || {
                // This fails once a wrong reply has cost the client its secret. The set then stays
                // as it is, and the run has failed already.
                if let Ok(query) = set.make(count) {
                    let mut queries = lock(&set.queries);
                    queries.push(query);
                    set.is_growing.store(false, SeqCst);
                }
            });
        }
        queries[number % count].clone()
    }

    /// The upload of the evaluation keys that the queries name. Stateless queries name none.
    pub fn key_upload(&self) -> Option<Request> {
        self.key_owner.as_ref().map(|client| Request::keys(&lock(client)))
    }

    fn make(&self, number: usize) -> Result<Arc<PreparedQuery>> {
        let (layout, questions) = (self.layout.clone(), &self.answers.questions);
        let question = &questions[(self.first_question + number) % questions.len()];
        let client = match &self.key_owner {
            Some(client) => client.clone(),
            None => Arc::new(Client::stateless(&layout)?.into()),
        };
        let (lookup, request, round) = {
            let mut client = lock(&client);
            client.switch_layout(&layout)?;
            let lookup = match &question.key {
                Some((_, output)) => client.lookup_output(output)?,
                None => question.probe.lookup(&client)?,
            };
            let request = Request::query(&client, std::slice::from_ref(&lookup));
            let round =
                layout.oprf_public_key().map(|_| PreparedRound::new(&client, &layout, question));
            (lookup, Arc::new(request), round.transpose()?.map(Arc::new))
        };
        let (verified, right_answer) = (OnceLock::new(), question.right_answer);
        Ok(Arc::new(PreparedQuery {
            round,
            request,
            right_answer,
            verified,
            layout,
            client,
            lookup,
        }))
    }
}

/// The prepared queries of one client with stored keys, or of all stateless clients.
pub struct QueryPool {
    /// The sets that a client still uses. Replicas behind one URL may have different layouts.
    sets: tokio::sync::Mutex<Vec<Weak<QuerySet>>>,
}

impl QueryPool {
    /// Makes the pool with this number, and its complete first set of `size` queries.
    pub fn prepare(
        layout: &Layout,
        mode: Mode,
        answers: &Arc<Answers>,
        number: usize,
        size: usize,
    ) -> Result<(Self, Arc<QuerySet>)> {
        let key_owner = (mode == Mode::StoredKeys).then(|| mode::client(layout, mode));
        let mut set = QuerySet {
            layout: Arc::new(layout.clone()),
            answers: answers.clone(),
            key_owner: key_owner.transpose()?.map(|client| Arc::new(client.into())),
            first_question: number * size,
            size,
            queries: Mutex::default(),
            is_growing: false.into(),
        };
        let queries = (0..size).into_par_iter().map(|number| set.make(number));
        set.queries = Mutex::new(queries.collect::<Result<_>>()?);
        let set = Arc::new(set);
        Ok((Self { sets: vec![Arc::downgrade(&set)].into() }, set))
    }

    /// The set for a new layout, to replace `old`. The first client to ask for it starts it.
    pub async fn set_for(
        &self,
        layout: Layout,
        answers: Arc<Answers>,
        old: &QuerySet,
        workers: &Workers,
    ) -> Result<Arc<QuerySet>> {
        let mut sets = self.sets.lock().await;
        sets.retain(|set| set.strong_count() > 0);
        if let Some(set) = sets.iter().filter_map(Weak::upgrade).find(|set| *set.layout == layout) {
            return Ok(set);
        }
        let mut set = QuerySet {
            layout: Arc::new(layout),
            answers,
            key_owner: old.key_owner.clone(),
            first_question: old.first_question,
            size: old.size,
            queries: Mutex::default(),
            is_growing: false.into(),
        };
        let start = move || {
            // Evaluation keys outlive a reload, unless the new preset needs others.
            let is_unfit =
                |client: &&mut SharedClient| lock(client).switch_layout(&set.layout).is_err();
            if let Some(client) = set.key_owner.as_mut().filter(is_unfit) {
                *client = Arc::new(Client::new(&set.layout)?.into());
            }
            set.queries = Mutex::new(vec![set.make(0)?]);
            anyhow::Ok(Arc::new(set))
        };
        let set = workers.run(start).await?;
        sets.push(Arc::downgrade(&set));
        Ok(set)
    }
}

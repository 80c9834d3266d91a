//! The clients' side of a run, which is all off the server's clock.

use anyhow::Result;
use gpir::{Client, Database, Layout, Lookup};
use rayon::prelude::*;
use std::time::{Duration, Instant};

/// Clients that serve one run after another, for as long as the layout stays the same.
#[derive(Default)]
pub struct Clients {
    layout: Option<Layout>,
    clients: Vec<Client>,
}

impl Clients {
    /// One client for each slot of a batch.
    pub fn take(&mut self, layout: &Layout, batch: usize) -> Result<&mut [Client]> {
        if self.layout.replace(layout.clone()).as_ref() != Some(layout) {
            self.clients.clear();
        }
        // A client that met a failed checksum has discarded its secret.
        self.clients.retain(|client| client.lookup(0).is_ok());
        let missing = (self.clients.len()..batch).into_par_iter().map(|_| Client::new(layout));
        self.clients.extend(missing.collect::<Result<Vec<_>, _>>()?);
        Ok(&mut self.clients[..batch])
    }
}

/// One lookup of a random record.
pub struct Trial {
    index: u64,
    pub lookup: Lookup,
    pub query_time: Duration,
}

/// What came of one trial.
pub struct Outcome {
    pub right: bool,
    pub decode_time: Duration,
}

/// For each client, one trial for each batch.
pub fn make_trials(
    clients: &mut [Client],
    records: u64,
    batches: usize,
) -> Result<Vec<Vec<Trial>>> {
    let trial = |client: &Client| {
        let index = getrandom::u64().map_err(anyhow::Error::msg)? % records;
        let start = Instant::now();
        Ok(Trial { index, lookup: client.lookup(index)?, query_time: start.elapsed() })
    };
    let trials = for_each(clients, |_, client| (0..batches).map(|_| trial(client)).collect());
    trials.into_iter().collect()
}

/// Decodes every reply, and compares it with the database. `replies` is by batch, then by slot.
pub fn check_replies(
    clients: &mut [Client],
    trials: &[Vec<Trial>],
    replies: &[Vec<gpir::Result<Vec<u8>>>],
    database: &Database,
) -> Vec<Vec<Outcome>> {
    for_each(clients, |slot, client| {
        let check = |(batch, trial): (usize, &Trial)| {
            let start = Instant::now();
            let reply = replies[batch][slot].as_ref().ok();
            let record = reply.and_then(|reply| client.decode(&trial.lookup, reply).ok());
            let decode_time = start.elapsed();
            let right = record.is_some_and(|record| database.record(trial.index) == Some(&record));
            Outcome { right, decode_time }
        };
        trials[slot].iter().enumerate().map(check).collect()
    })
}

/// The first client works alone, so that its times are those of one undisturbed thread.
fn for_each<T: Send>(
    clients: &mut [Client],
    work: impl Fn(usize, &mut Client) -> T + Sync,
) -> Vec<T> {
    let mut results = vec![work(0, &mut clients[0])];
    let others = clients.par_iter_mut().enumerate().skip(1);
    results.par_extend(others.map(|(slot, client)| work(slot, client)));
    results
}

#[cfg(test)]
mod tests {
    use super::*;
    use gpir::{Error, Format, Server};

    #[test]
    fn refused_damaged_and_mismatched_replies_are_wrong() {
        let database = Database::from_reader(&b"ash"[..], Format::Lines).unwrap();
        let mut server = Server::load(&database, &crate::engine::cpu()).unwrap();
        let mut pool = Clients::default();
        let clients = pool.take(server.layout(), 3).unwrap();
        clients.iter().for_each(|client| server.add_keys(client.keys()).unwrap());
        let trials = make_trials(clients, 1, 1).unwrap();
        let queries: Vec<_> = trials.iter().map(|trials| trials[0].lookup.query()).collect();
        let mut replies = [server.answer(&queries).unwrap().replies];
        replies[0][1] = Err(Error::UnknownKeys);
        replies[0][2].as_mut().unwrap()[100..200].fill(0);

        let mut right = |database| -> Vec<bool> {
            let outcomes = check_replies(clients, &trials, &replies, database);
            outcomes.iter().flatten().map(|outcome| outcome.right).collect()
        };
        let other = Database::from_reader(&b"elm"[..], Format::Lines).unwrap();
        assert_eq!(right(&database), [true, false, false]);
        assert_eq!(right(&other), [false; 3]);
        assert!(make_trials(pool.take(server.layout(), 3).unwrap(), 1, 1).is_ok());
    }
}

//! The clients' side of a run, which is all off the server's clock.

use anyhow::Result;
use gpir::{Client, Database, Layout, Lookup, Probe};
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
    pub fn take(
        &mut self,
        database: &Database,
        layout: &Layout,
        batch: usize,
    ) -> Result<&mut [Client]> {
        if self.layout.replace(layout.clone()).as_ref() != Some(layout) {
            self.clients.clear();
        }
        // A client that met a failed checksum has discarded its secret.
        self.clients.retain(|client| Probe::hit(database, 0).lookup(client).is_ok());
        let missing = (self.clients.len()..batch).into_par_iter().map(|_| Client::new(layout));
        self.clients.extend(missing.collect::<Result<Vec<_>, _>>()?);
        Ok(&mut self.clients[..batch])
    }
}

/// A random record, or a random key: present for an even `turn`, and absent for an odd one.
pub fn random_probe(database: &Database, turn: usize) -> Result<Probe> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
    let pick = if turn.is_multiple_of(2) { Probe::hit } else { Probe::miss };
    Ok(pick(database, u128::from_le_bytes(random)))
}

/// One random lookup.
pub struct Trial {
    pub probe: Probe,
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
    database: &Database,
    batches: usize,
) -> Result<Vec<Vec<Trial>>> {
    let trial = |client: &Client, turn| {
        let probe = random_probe(database, turn)?;
        let start = Instant::now();
        Ok(Trial { probe, lookup: probe.lookup(client)?, query_time: start.elapsed() })
    };
    let trials = for_each(clients, |slot, client| {
        (0..batches).map(|batch| trial(client, slot + batch)).collect()
    });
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
            let right = reply
                .is_some_and(|reply| trial.probe.is_right(database, client, &trial.lookup, reply));
            Outcome { right, decode_time: start.elapsed() }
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
        let clients = pool.take(&database, server.layout(), 3).unwrap();
        clients.iter().for_each(|client| server.add_keys(client.keys()).unwrap());
        let trials = make_trials(clients, &database, 1).unwrap();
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
        assert!(
            make_trials(pool.take(&database, server.layout(), 3).unwrap(), &database, 1).is_ok()
        );
    }
}

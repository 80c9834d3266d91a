//! The clients' side of a run: making queries and checking replies, outside the server's timing.

use crate::mode;
use anyhow::Result;
use gpir::{Client, Database, Layout, Lookup, Mode, Probe};
use rayon::prelude::*;
use std::time::{Duration, Instant};

/// Clients that are reused from run to run while the layout and the mode stay the same, since
/// making evaluation keys is slow.
#[derive(Default)]
pub struct Clients {
    made_for: Option<(Layout, Mode)>,
    clients: Vec<Client>,
}

impl Clients {
    /// Returns one client for each query of a batch, and makes those that are missing.
    pub fn take(
        &mut self,
        database: &Database,
        layout: &Layout,
        mode: Mode,
        batch: usize,
    ) -> Result<&mut [Client]> {
        let wanted = Some((layout.clone(), mode));
        if self.made_for != wanted {
            self.made_for = wanted;
            self.clients.clear();
        }
        // A client that met a failed checksum has discarded its secret.
        self.clients.retain(|client| Probe::hit(database, 0).lookup(client).is_ok());
        let missing =
            (self.clients.len()..batch).into_par_iter().map(|_| mode::client(layout, mode));
        self.clients.extend(missing.collect::<Result<Vec<_>, _>>()?);
        Ok(&mut self.clients[..batch])
    }
}

/// Picks a random record, or a random key: a present one for an even `number`, and an absent one
/// for an odd one.
pub fn random_probe(database: &Database, number: usize) -> Result<Probe> {
    let pick = if number.is_multiple_of(2) { Probe::hit } else { Probe::miss };
    Ok(pick(database, random_number()?))
}

/// A key that is almost surely absent. It is valid for every type of key.
pub fn random_key() -> Result<Vec<u8>> {
    Ok(format!("{:032x}", random_number()?).into())
}

pub fn random_number() -> Result<u128> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
    Ok(u128::from_le_bytes(random))
}

/// One random lookup.
pub struct Trial {
    pub probe: Probe,
    pub lookup: Lookup,
    pub query_time: Duration,
}

/// Whether one trial's reply was right, and how long it took to decode and check.
pub struct Outcome {
    pub right: bool,
    pub decode_time: Duration,
}

/// Makes `batches` trials for each client. The result is indexed by client, then by batch.
pub fn make_trials(
    clients: &mut [Client],
    database: &Database,
    batches: usize,
) -> Result<Vec<Vec<Trial>>> {
    let trial = |client: &Client, number| {
        let probe = random_probe(database, number)?;
        let start = Instant::now();
        Ok(Trial { probe, lookup: probe.lookup(client)?, query_time: start.elapsed() })
    };
    let trials = for_each(clients, |position, client| {
        (0..batches).map(|batch| trial(client, position + batch)).collect()
    });
    trials.into_iter().collect()
}

/// Decodes every reply, and compares it with the database. `replies` is indexed by batch, then by
/// client, and the result the other way round.
pub fn check_replies(
    clients: &mut [Client],
    trials: &[Vec<Trial>],
    replies: &[Vec<gpir::Result<Vec<u8>>>],
    database: &Database,
) -> Vec<Vec<Outcome>> {
    for_each(clients, |position, client| {
        let check = |(batch, trial): (usize, &Trial)| {
            let start = Instant::now();
            let reply = replies[batch][position].as_ref().ok();
            let right = reply
                .is_some_and(|reply| trial.probe.is_right(database, client, &trial.lookup, reply));
            Outcome { right, decode_time: start.elapsed() }
        };
        trials[position].iter().enumerate().map(check).collect()
    })
}

/// Runs `work` for each client, with its position in the batch. The first client works alone, so
/// that its times are those of one undisturbed thread, and the others in parallel.
fn for_each<T: Send>(
    clients: &mut [Client],
    work: impl Fn(usize, &mut Client) -> T + Sync,
) -> Vec<T> {
    let mut results = vec![work(0, &mut clients[0])];
    let others = clients.par_iter_mut().enumerate().skip(1);
    results.par_extend(others.map(|(position, client)| work(position, client)));
    results
}

#[cfg(test)]
mod tests {
    use super::*;
    use gpir::{Error, Format, Preset, Server};

    #[test]
    fn refused_damaged_and_mismatched_replies_are_wrong() {
        check_faults(Preset::Compact, Mode::StoredKeys);
        check_faults(Preset::Scan, Mode::Stateless);
    }

    fn check_faults(preset: Preset, mode: Mode) {
        let database = Database::from_reader(&b"ash"[..], Format::Lines).unwrap();
        let mut options = crate::engine::cpu();
        (options.preset, options.mode, options.max_batch) = (Some(preset), mode, Some(3));
        let mut server = Server::load(&database, &options).unwrap();
        let mut pool = Clients::default();
        let clients = pool.take(&database, server.layout(), mode, 3).unwrap();
        if mode == Mode::StoredKeys {
            clients.iter().for_each(|client| server.add_keys(client.keys()).unwrap());
        }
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
        let clients = pool.take(&database, server.layout(), mode, 3).unwrap();
        assert!(make_trials(clients, &database, 1).is_ok());
    }
}

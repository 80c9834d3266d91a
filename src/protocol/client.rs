//! The client: keys once, then a query and a decoding for each lookup.

use super::keypair::KeyPair;
use super::layout::Layout;
use super::seal::{PAYLOAD_BYTES, Seal};
use super::shape::Shape;
use super::wire::{self, Kind};
use crate::math::{Coeff, LIMBS, N, PRIMES, Poly, scaled_unit};
use crate::rlwe::mask::Seed;
use crate::rlwe::sample::{Sampler, fresh_seed};
use crate::rlwe::{PLAIN_BITS, SWITCHED_BYTES, SecretKey};
use crate::{Error, Result};
use std::fmt;
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq, ConstantTimeLess};
use zeroize::Zeroizing;

/// A client of one server. It holds a secret, and does no I/O.
///
/// Give each server a client of its own: the keys link all queries that are made with them.
pub struct Client {
    pub(crate) layout: Layout,
    pub(crate) pair: KeyPair,
}

/// A lookup that waits for its reply. It knows the index, and stays with the client.
pub struct Lookup {
    index: Zeroizing<u64>,
    seed: Seed,
    query: Vec<u8>,
}

impl Lookup {
    /// The message for the server. Its size is the same for every index.
    pub fn query(&self) -> &[u8] {
        &self.query
    }
}

impl Client {
    /// Makes a fresh secret and its keys.
    pub fn new(layout: &Layout) -> Result<Self> {
        Ok(Self::generate(layout, fresh_seed()?, &mut Sampler::new()?))
    }

    pub(crate) fn generate(layout: &Layout, seed: Seed, sampler: &mut Sampler) -> Self {
        Self::with_keys(layout, KeyPair::generate(layout.preset(), seed, sampler))
    }

    /// Keys serve every layout of their preset.
    pub(crate) fn with_keys(layout: &Layout, pair: KeyPair) -> Self {
        assert_eq!(layout.preset(), pair.preset);
        Self { layout: layout.clone(), pair }
    }

    /// The public keys, which the server needs before the first query. They never change.
    pub fn keys(&self) -> &[u8] {
        &self.pair.public
    }

    /// Starts a lookup of the record at `index`, counted from 0.
    ///
    /// An index out of range gives an ordinary query, and [`decode`](Self::decode) reports it.
    /// A server could otherwise shrink its layout and watch who falls silent.
    pub fn lookup(&self, index: u64) -> Result<Lookup> {
        self.lookup_with(index, fresh_seed()?, &mut Sampler::new()?)
    }

    pub(crate) fn lookup_with(
        &self,
        index: u64,
        seed: Seed,
        sampler: &mut Sampler,
    ) -> Result<Lookup> {
        let shape = &self.layout.shape;
        let (cell, _) = self.layout.locate(self.in_range(index));
        let b = self.secret()?.encrypt(&selection(shape, cell), &seed, sampler);
        let body = wire::pack_residues(b.residues().iter().step_by(1 << shape.traces()).copied());
        let query = wire::Query { keys: self.pair.id, seed, body: &body };
        Ok(Lookup { index: index.into(), seed, query: query.write(shape, &self.layout.id()) })
    }

    /// The record that a reply holds.
    ///
    /// After [`Error::Checksum`] the secret is gone, because crafted replies can leak a bit of it
    /// with each failure. Do not retry by yourself: that would show the server the failure.
    pub fn decode(&mut self, lookup: &Lookup, reply: &[u8]) -> Result<Vec<u8>> {
        let secret = self.secret()?;
        let reply = wire::Reply::read(reply, &self.layout.shape, &self.layout.id())?;
        if reply.seed != lookup.seed {
            return Err(Kind::Reply.malformed("it answers another query"));
        }
        let index = self.in_range(*lookup.index);
        let (seal, cell) = (Seal::new(&self.layout.to_bytes()), self.layout.locate(index).0);
        let mut payload =
            Zeroizing::new(Vec::with_capacity(self.layout.shape.planes * PAYLOAD_BYTES));
        let mut intact = true;
        for (plane, switched) in reply.body.chunks_exact(SWITCHED_BYTES).enumerate() {
            match seal.open(cell, plane, &mut secret.decrypt(switched)) {
                Ok(part) => payload.extend_from_slice(part),
                Err(_) => intact = false,
            }
        }
        // A cell that lacks its record fails for some indices only. It must not look like a
        // fault in transit, which a caller might retry.
        let record = self.layout.extract(index, &payload).filter(|_| intact);
        let Some(record) = record else {
            self.pair.secret = None;
            return Err(Error::Checksum);
        };
        if *lookup.index >= self.layout.records {
            return Err(Error::OutOfRange { records: self.layout.records });
        }
        Ok(record.to_vec())
    }

    pub(crate) fn secret(&self) -> Result<&SecretKey> {
        self.pair.secret()
    }

    /// The record to ask for. An index out of range asks for record 0.
    fn in_range(&self, index: u64) -> u64 {
        u64::conditional_select(&0, &index, index.ct_lt(&self.layout.records))
    }
}

/// The message of a query: a one-hot row times Δ, then each column bit times each fold weight.
/// Each slot is divided by the power of two that ExpandQuery will multiply it by.
fn selection(shape: &Shape, cell: u64) -> Zeroizing<Poly<Coeff>> {
    let (row, column) = (cell % shape.rows as u64, cell / shape.rows as u64);
    let gadget = shape.preset.fold_gadget();
    let rows = (0..shape.rows as u64).map(|i| (i.ct_eq(&row), scaled_unit(PLAIN_BITS)));
    let bits = shape.rounds().flat_map(|round| {
        let bit: Choice = !(column & round.stride as u64).ct_eq(&0);
        (0..gadget.digits).map(move |digit| (bit, gadget.weight(digit)))
    });
    let mut residues = vec![0; LIMBS * N];
    for (slot, (chosen, weight)) in rows.chain(bits).enumerate() {
        let doublings = shape.doublings(slot) as u32;
        for (limb, prime) in PRIMES.into_iter().enumerate() {
            let undo = prime.pow(prime.q.div_ceil(2), doublings);
            let value = prime.mul(prime.reduce_wide(weight), undo);
            residues[limb * N + (slot << shape.traces())].conditional_assign(&value, chosen);
        }
    }
    Zeroizing::new(Poly::from_residues(residues))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("layout", &self.layout)
            .field("secret", &self.pair.secret)
            .finish()
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lookup(<redacted>)")
    }
}

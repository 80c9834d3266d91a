//! The messages' bytes. `docs/protocol.md` specifies them.

use super::shape::Shape;
use crate::math::{LIMBS, N, PRIMES, RESIDUE_BITS, bits};
use crate::rlwe::mask::Seed;
use crate::rlwe::{Preset, SWITCHED_BYTES};
use crate::{Error, Result};

const MAGIC: &[u8; 4] = b"GPIR";
const WIRE_VERSION: u16 = 1;
const HEADER_BYTES: usize = 8;

/// The BLAKE3 hash of a layout or keys message, which names it.
pub type Id = [u8; 32];

pub fn id(message: &[u8]) -> Id {
    blake3::hash(message).into()
}

#[derive(Clone, Copy)]
pub enum Kind {
    Layout = 1,
    Keys = 2,
    Query = 3,
    Reply = 4,
}

impl Kind {
    pub fn malformed(self, problem: impl Into<String>) -> Error {
        let message = match self {
            Self::Layout => "layout",
            Self::Keys => "keys",
            Self::Query => "query",
            Self::Reply => "reply",
        };
        Error::Malformed { message, problem: problem.into() }
    }

    /// A message of this kind.
    pub fn write(self, preset: Preset, fields: &[&[u8]]) -> Vec<u8> {
        let header: [&[u8]; 3] = [MAGIC, &WIRE_VERSION.to_le_bytes(), &[self as u8, preset.id()]];
        [&header, fields].concat().concat()
    }
}

/// Takes a message apart, field by field.
pub struct Reader<'a> {
    kind: Kind,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Checks the header, and gives the preset that it names.
    pub fn open(kind: Kind, message: &'a [u8]) -> Result<(Self, Preset)> {
        let mut reader = Self { kind, rest: message };
        if reader.array()? != *MAGIC {
            return Err(kind.malformed("it is not a gpir message"));
        }
        let version = u16::from_le_bytes(reader.array()?);
        if version != WIRE_VERSION {
            let problem =
                format!("it has wire version {version}, and this build reads {WIRE_VERSION}");
            return Err(kind.malformed(problem));
        }
        let [found, id] = reader.array()?;
        if found != kind as u8 {
            return Err(kind.malformed("it is another kind of message"));
        }
        let preset = Preset::ALL.into_iter().find(|preset| preset.id() == id);
        Ok((reader, preset.ok_or_else(|| kind.malformed(format!("preset {id} is unknown")))?))
    }

    /// Checks the header of a message that must belong to this layout.
    fn open_for(kind: Kind, message: &'a [u8], shape: &Shape, layout: &Id) -> Result<Self> {
        let (mut reader, preset) = Self::open(kind, message)?;
        if reader.array()? != *layout {
            return Err(Error::StaleLayout);
        }
        reader.expect_preset(preset, shape.preset)?;
        Ok(reader)
    }

    fn expect_preset(&self, found: Preset, expected: Preset) -> Result<()> {
        if found == expected {
            return Ok(());
        }
        Err(self
            .kind
            .malformed(format!("made for preset {found}, but the database uses {expected}")))
    }

    pub fn array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        let (field, rest) =
            self.rest.split_first_chunk().ok_or_else(|| self.kind.malformed("it is cut short"))?;
        self.rest = rest;
        Ok(*field)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    /// All that is left, which must be exactly this long.
    pub fn body(self, bytes: usize) -> Result<&'a [u8]> {
        match self.rest.len() {
            found if found == bytes => Ok(self.rest),
            found => Err(self.kind.malformed(format!("its body has {found} bytes, not {bytes}"))),
        }
    }

    /// A body of `polys` polynomials, each with `length` residues for one prime after another.
    fn residues(self, polys: usize, length: usize) -> Result<&'a [u8]> {
        let kind = self.kind;
        let body = self.body(residue_bytes(polys, length))?;
        let mut values = bits::unpack(body, RESIDUE_BITS);
        for prime in PRIMES.iter().cycle().take(polys * LIMBS) {
            if values.by_ref().take(length).any(|value| value >= prime.q.into()) {
                return Err(kind.malformed("a residue is not below its prime"));
            }
        }
        Ok(body)
    }
}

const fn residue_bytes(polys: usize, length: usize) -> usize {
    bits::packed_bytes(polys * LIMBS * length, RESIDUE_BITS)
}

pub fn pack_residues(residues: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let mut body = Vec::new();
    bits::pack(residues.into_iter().map(u64::from), RESIDUE_BITS, &mut body);
    body
}

/// A client's keys: the seed of their masks, and the `b` half of each row in NTT form.
pub struct Keys<'a> {
    pub seed: Seed,
    pub body: &'a [u8],
}

impl<'a> Keys<'a> {
    pub fn body_bytes(preset: Preset) -> usize {
        residue_bytes(preset.key_rows(), N)
    }

    pub fn message_bytes(preset: Preset) -> usize {
        HEADER_BYTES + size_of::<Seed>() + Self::body_bytes(preset)
    }

    pub fn write(&self, preset: Preset) -> Vec<u8> {
        Kind::Keys.write(preset, &[&self.seed, self.body])
    }

    pub fn read(message: &'a [u8], preset: Preset) -> Result<Self> {
        let (mut reader, found) = Reader::open(Kind::Keys, message)?;
        reader.expect_preset(found, preset)?;
        Ok(Self { seed: reader.array()?, body: reader.residues(preset.key_rows(), N)? })
    }
}

/// A query: the seed of its mask, and the sent coefficients of `b`.
pub struct Query<'a> {
    pub keys: Id,
    pub seed: Seed,
    pub body: &'a [u8],
}

impl<'a> Query<'a> {
    pub fn body_bytes(shape: &Shape) -> usize {
        residue_bytes(1, shape.sent_coefficients())
    }

    pub fn message_bytes(shape: &Shape) -> usize {
        HEADER_BYTES + 2 * size_of::<Id>() + size_of::<Seed>() + Self::body_bytes(shape)
    }

    pub fn write(&self, shape: &Shape, layout: &Id) -> Vec<u8> {
        Kind::Query.write(shape.preset, &[layout, &self.keys, &self.seed, self.body])
    }

    pub fn read(message: &'a [u8], shape: &Shape, layout: &Id) -> Result<Self> {
        let mut reader = Reader::open_for(Kind::Query, message, shape, layout)?;
        let (keys, seed) = (reader.array()?, reader.array()?);
        Ok(Self { keys, seed, body: reader.residues(1, shape.sent_coefficients())? })
    }
}

/// A reply: its query's seed, and one modulus-switched ciphertext for each plane.
pub struct Reply<'a> {
    pub seed: Seed,
    pub body: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn body_bytes(shape: &Shape) -> usize {
        shape.planes * SWITCHED_BYTES
    }

    pub fn message_bytes(shape: &Shape) -> usize {
        HEADER_BYTES + size_of::<Id>() + size_of::<Seed>() + Self::body_bytes(shape)
    }

    pub fn write(&self, shape: &Shape, layout: &Id) -> Vec<u8> {
        Kind::Reply.write(shape.preset, &[layout, &self.seed, self.body])
    }

    pub fn read(message: &'a [u8], shape: &Shape, layout: &Id) -> Result<Self> {
        let mut reader = Reader::open_for(Kind::Reply, message, shape, layout)?;
        Ok(Self { seed: reader.array()?, body: reader.body(Self::body_bytes(shape))? })
    }
}

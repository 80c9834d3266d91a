//! The messages' bytes. `docs/protocol.md` specifies them.

use super::mode::QueryKind;
use super::shape::Shape;
use crate::math::{LIMBS, N, PRIMES, RESIDUE_BITS, bits};
use crate::rlwe::mask::Seed;
use crate::rlwe::{Preset, SWITCHED_BYTES};
use crate::{Error, Result};

const MAGIC: &[u8; 4] = b"GPIR";
pub const WIRE_VERSION: u16 = 1;
/// The version of a layout with binary keys or columns. Release 0.1.0 would hash such keys as text
/// and miss them, and this makes it refuse the layout instead.
pub const BINARY_LAYOUT_VERSION: u16 = 2;
/// The version of an encrypted database's layout. A client that knows no OPRF would miss every key,
/// and this makes it refuse the layout instead.
pub const ENCRYPTED_LAYOUT_VERSION: u16 = 3;
pub const HEADER_BYTES: usize = 8;

/// The BLAKE3 hash of a layout or of evaluation keys, which identifies that message.
pub type Id = [u8; 32];

pub fn id(message: &[u8]) -> Id {
    blake3::hash(message).into()
}

/// The type of a message, with its number in the header.
#[derive(Clone, Copy)]
pub enum MessageType {
    Layout = 1,
    EvaluationKeys = 2,
    StoredKeysQuery = 3,
    StoredKeysReply = 4,
    StatelessQuery = 5,
    StatelessReply = 6,
    OprfRequest = 7,
    OprfReply = 8,
}

impl QueryKind {
    /// The kind that a query's header names. A message that is no query counts as one with stored
    /// keys, whose reader then says what is wrong with it.
    pub fn of(message: &[u8]) -> Self {
        let stateless = message.get(HEADER_BYTES - 2) == Some(&(MessageType::StatelessQuery as u8));
        if stateless { Self::Stateless } else { Self::StoredKeys }
    }
}

impl MessageType {
    /// The error for a bad message of this type. Both kinds of query give the same error, and so do
    /// both kinds of reply.
    pub fn malformed(self, problem: impl Into<String>) -> Error {
        let message = match self {
            Self::Layout => "layout",
            Self::EvaluationKeys => "keys",
            Self::StoredKeysQuery | Self::StatelessQuery => "query",
            Self::StoredKeysReply | Self::StatelessReply => "reply",
            Self::OprfRequest => "OPRF request",
            Self::OprfReply => "OPRF reply",
        };
        Error::Malformed { message, problem: problem.into() }
    }

    /// Writes a message of this type: the header, then the fields.
    pub fn write(self, preset: Preset, fields: &[&[u8]]) -> Vec<u8> {
        self.write_version(WIRE_VERSION, preset.id(), fields)
    }

    /// Writes a message whose header ends with `id`: a preset's, or an OPRF suite's.
    pub fn write_version(self, version: u16, id: u8, fields: &[&[u8]]) -> Vec<u8> {
        let header: [&[u8]; 3] = [MAGIC, &version.to_le_bytes(), &[self as u8, id]];
        [&header, fields].concat().concat()
    }

    /// The newest wire version of this type of message that this build reads.
    fn newest_version(self) -> u16 {
        if matches!(self, Self::Layout) { ENCRYPTED_LAYOUT_VERSION } else { WIRE_VERSION }
    }
}

/// Takes a message apart, field by field.
pub struct Reader<'a> {
    message_type: MessageType,
    /// The wire version in the header.
    pub version: u16,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Checks the header, and gives the preset that it names.
    pub fn open(message_type: MessageType, message: &'a [u8]) -> Result<(Self, Preset)> {
        let (reader, id) = Self::open_header(message_type, message)?;
        let preset = Preset::ALL.into_iter().find(|preset| preset.id() == id);
        Ok((
            reader,
            preset.ok_or_else(|| message_type.malformed(format!("preset {id} is unknown")))?,
        ))
    }

    /// Checks the header, and gives its last byte: the id of a preset, or of an OPRF suite.
    pub fn open_header(message_type: MessageType, message: &'a [u8]) -> Result<(Self, u8)> {
        let mut reader = Self { message_type, version: 0, rest: message };
        if reader.array()? != *MAGIC {
            return Err(message_type.malformed("it is not a gpir message"));
        }
        reader.version = u16::from_le_bytes(reader.array()?);
        let (version, newest) = (reader.version, message_type.newest_version());
        if !(WIRE_VERSION..=newest).contains(&version) {
            let problem = format!(
                "it has wire version {version}, and this build reads {newest}: \
                 it is damaged, or needs a newer gpir"
            );
            return Err(message_type.malformed(problem));
        }
        let [found, id] = reader.array()?;
        if found != message_type as u8 {
            return Err(message_type.malformed("it is another kind of message"));
        }
        Ok((reader, id))
    }

    /// Checks the header of a message that must belong to this layout.
    pub fn open_for(
        message_type: MessageType,
        message: &'a [u8],
        tables: &[Shape],
        layout: &Id,
    ) -> Result<Self> {
        let (mut reader, preset) = Self::open(message_type, message)?;
        if reader.array()? != *layout {
            return Err(Error::StaleLayout);
        }
        if preset != tables[0].preset {
            return Err(reader.wrong_preset(preset, tables[0].preset));
        }
        Ok(reader)
    }

    fn wrong_preset(&self, found: Preset, used: Preset) -> Error {
        self.message_type
            .malformed(format!("made for preset {found}, but the database uses {used}"))
    }

    pub fn array<const BYTES: usize>(&mut self) -> Result<[u8; BYTES]> {
        Ok(self.bytes(BYTES)?.try_into().expect("it has that length"))
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array()?) as usize)
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| self.message_type.malformed("it is cut short"))
    }

    /// The rest of the message, which must be exactly this long.
    pub fn body(&self, bytes: usize) -> Result<&'a [u8]> {
        match self.rest.len() {
            found if found == bytes => Ok(self.rest),
            found => {
                Err(self.message_type.malformed(format!("its body has {found} bytes, not {bytes}")))
            }
        }
    }

    /// The next `polys` polynomials, each with `length` residues for one prime after another.
    fn residues(&mut self, polys: usize, length: usize) -> Result<&'a [u8]> {
        let body = self.bytes(residue_bytes(polys, length))?;
        check_residues(self.message_type, body, polys, length).map(|()| body)
    }
}

/// Checks that each residue in `body` is below its prime.
fn check_residues(of: MessageType, body: &[u8], polys: usize, length: usize) -> Result<()> {
    let mut values = bits::unpack(body, RESIDUE_BITS);
    for prime in PRIMES.iter().cycle().take(polys * LIMBS) {
        if values.by_ref().take(length).any(|value| value >= prime.q.into()) {
            return Err(of.malformed("a residue is not below its prime"));
        }
    }
    Ok(())
}

const fn residue_bytes(polys: usize, length: usize) -> usize {
    bits::packed_bytes(polys * LIMBS * length, RESIDUE_BITS)
}

/// Packs residues at `RESIDUE_BITS` bits each.
pub fn pack_residues(residues: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let mut body = Vec::new();
    bits::pack(residues.into_iter().map(u64::from), RESIDUE_BITS, &mut body);
    body
}

/// A client's evaluation keys: the seed of their masks, and the `b` half of each gadget row in NTT
/// form.
pub struct Keys<'a> {
    pub seed: Seed,
    pub body: &'a [u8],
}

impl<'a> Keys<'a> {
    pub fn body_bytes(preset: Preset) -> usize {
        residue_bytes(preset.key_ciphertexts(), N)
    }

    pub fn message_bytes(preset: Preset) -> usize {
        HEADER_BYTES + size_of::<Seed>() + Self::body_bytes(preset)
    }

    pub fn write(&self, preset: Preset) -> Vec<u8> {
        MessageType::EvaluationKeys.write(preset.key_preset(), &[&self.seed, self.body])
    }

    pub fn read(message: &'a [u8], preset: Preset) -> Result<Self> {
        let (mut reader, found) = Reader::open(MessageType::EvaluationKeys, message)?;
        if found != preset.key_preset() {
            return Err(reader.wrong_preset(found, preset));
        }
        let seed = reader.array()?;
        reader.body(Self::body_bytes(preset))?;
        Ok(Self { seed, body: reader.residues(preset.key_ciphertexts(), N)? })
    }
}

/// A query with stored keys: the key id of its evaluation keys, and one part for each table.
pub struct Query<'a> {
    pub key_id: Id,
    pub parts: Vec<QueryPart<'a>>,
}

/// A query's part for one table: the seed of a mask, the sent coefficients of `b`, and the query
/// for the cell within its element.
pub struct QueryPart<'a> {
    pub seed: Seed,
    pub body: &'a [u8],
    /// Empty unless an element holds many cells. Any bytes of the right length are valid.
    pub column: &'a [u8],
}

impl<'a> Query<'a> {
    /// The bytes of `QueryPart::body` for a table of this shape.
    pub fn body_bytes(shape: &Shape) -> usize {
        residue_bytes(1, shape.sent_coefficients())
    }

    fn parts_bytes(tables: &[Shape]) -> usize {
        tables
            .iter()
            .map(|shape| size_of::<Seed>() + Self::body_bytes(shape) + shape.column_query_bytes())
            .sum()
    }

    pub fn message_bytes(tables: &[Shape]) -> usize {
        HEADER_BYTES + 2 * size_of::<Id>() + Self::parts_bytes(tables)
    }

    pub fn write(&self, preset: Preset, layout: &Id) -> Vec<u8> {
        let mut fields: Vec<&[u8]> = vec![layout, &self.key_id];
        fields.extend(self.parts.iter().flat_map(|part| [&part.seed, part.body, part.column]));
        MessageType::StoredKeysQuery.write(preset, &fields)
    }

    pub fn read(message: &'a [u8], tables: &[Shape], layout: &Id) -> Result<Self> {
        let query = Self::split(message, tables, layout)?;
        for (part, shape) in query.parts.iter().zip(tables) {
            check_residues(MessageType::StoredKeysQuery, part.body, 1, shape.sent_coefficients())?;
        }
        Ok(query)
    }

    /// Finds the fields of a message that `read` has accepted, without looking at its residues.
    pub fn split(message: &'a [u8], tables: &[Shape], layout: &Id) -> Result<Self> {
        let mut reader = Reader::open_for(MessageType::StoredKeysQuery, message, tables, layout)?;
        let key_id = reader.array()?;
        reader.body(Self::parts_bytes(tables))?;
        let part = |shape: &Shape| {
            let (seed, body) = (reader.array()?, reader.bytes(Self::body_bytes(shape))?);
            Ok(QueryPart { seed, body, column: reader.bytes(shape.column_query_bytes())? })
        };
        Ok(Self { key_id, parts: tables.iter().map(part).collect::<Result<_>>()? })
    }
}

/// The reply to a query with stored keys: that query's first seed, and for each table one
/// modulus-switched ciphertext for each plane.
pub struct Reply<'a> {
    pub seed: Seed,
    pub bodies: Vec<&'a [u8]>,
}

impl<'a> Reply<'a> {
    /// The bytes of a reply's body for a table of this shape.
    pub fn body_bytes(shape: &Shape) -> usize {
        shape.planes * SWITCHED_BYTES
    }

    fn bodies_bytes(tables: &[Shape]) -> usize {
        tables.iter().map(Self::body_bytes).sum()
    }

    pub fn message_bytes(tables: &[Shape]) -> usize {
        HEADER_BYTES + size_of::<Id>() + size_of::<Seed>() + Self::bodies_bytes(tables)
    }

    pub fn write(&self, preset: Preset, layout: &Id) -> Vec<u8> {
        MessageType::StoredKeysReply
            .write(preset, &[&[&layout[..], &self.seed], &self.bodies[..]].concat())
    }

    pub fn read(message: &'a [u8], tables: &[Shape], layout: &Id) -> Result<Self> {
        let mut reader = Reader::open_for(MessageType::StoredKeysReply, message, tables, layout)?;
        let seed = reader.array()?;
        reader.body(Self::bodies_bytes(tables))?;
        let bodies = tables.iter().map(|shape| reader.bytes(Self::body_bytes(shape)));
        Ok(Self { seed, bodies: bodies.collect::<Result<_>>()? })
    }
}

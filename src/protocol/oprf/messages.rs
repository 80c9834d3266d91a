//! The bytes of an OPRF request and of its reply. `docs/protocol.md` specifies them.

use super::OprfPublicKey;
use crate::protocol::wire::{HEADER_BYTES, MessageType, Reader, WIRE_VERSION};
use crate::{Error, Result};

/// The most lookup keys in one OPRF request.
pub const MAX_OPRF_ELEMENTS: usize = 1024;
/// The header's number for ristretto255-SHA512, in the place where other messages have a preset.
const SUITE_ID: u8 = 1;
const ELEMENT_BYTES: usize = 32;
const PROOF_BYTES: usize = 64;

/// An encoded element of the group. It may not be valid.
pub type ElementBytes = [u8; ELEMENT_BYTES];

pub const fn request_bytes(elements: usize) -> usize {
    HEADER_BYTES + (1 + elements) * ELEMENT_BYTES
}

pub const fn reply_bytes(elements: usize) -> usize {
    HEADER_BYTES + elements * ELEMENT_BYTES + PROOF_BYTES
}

/// The size of all the requests and replies that this many elements take.
pub fn traffic_bytes(elements: usize) -> u64 {
    let fixed_bytes = (request_bytes(0) + reply_bytes(0)) * elements.div_ceil(MAX_OPRF_ELEMENTS);
    fixed_bytes as u64 + 2 * ELEMENT_BYTES as u64 * elements as u64
}

pub fn write_request(public_key: OprfPublicKey, blinded: &[ElementBytes]) -> Vec<u8> {
    let fields = [&public_key.to_bytes(), blinded.as_flattened()];
    MessageType::OprfRequest.write_version(WIRE_VERSION, SUITE_ID, &fields)
}

/// The blinded elements of a request, which must name this public key.
pub fn read_request(message: &[u8], public_key: OprfPublicKey) -> Result<&[ElementBytes]> {
    let mut reader = open(MessageType::OprfRequest, message)?;
    if reader.array()? != public_key.to_bytes() {
        return Err(Error::StaleLayout);
    }
    match message[request_bytes(0)..].as_chunks() {
        (blinded, []) if (1..=MAX_OPRF_ELEMENTS).contains(&blinded.len()) => Ok(blinded),
        _ => Err(MessageType::OprfRequest.malformed(format!(
            "it must hold from 1 to {MAX_OPRF_ELEMENTS} elements of {ELEMENT_BYTES} bytes"
        ))),
    }
}

pub fn write_reply(evaluated: &[ElementBytes], proof: &[u8]) -> Vec<u8> {
    MessageType::OprfReply.write_version(WIRE_VERSION, SUITE_ID, &[evaluated.as_flattened(), proof])
}

/// The evaluated elements and the proof in the reply to a request of this many elements.
pub fn read_reply(message: &[u8], elements: usize) -> Result<(&[ElementBytes], &[u8])> {
    let body = open(MessageType::OprfReply, message)?.body(reply_bytes(elements) - HEADER_BYTES)?;
    let (evaluated, proof) = body.split_at(elements * ELEMENT_BYTES);
    Ok((evaluated.as_chunks().0, proof))
}

/// Decodes a message's elements. RFC 9497 refuses the identity, as well as any bad encoding.
pub fn decode_elements<T>(
    message_type: MessageType,
    elements: &[ElementBytes],
    decode: impl Fn(&[u8]) -> voprf::Result<T>,
) -> Result<Vec<T>> {
    let decoded = elements.iter().map(|element| decode(element)).collect::<voprf::Result<_>>();
    decoded.map_err(|_| message_type.malformed("an element is not a valid point of the group"))
}

fn open(message_type: MessageType, message: &[u8]) -> Result<Reader<'_>> {
    match Reader::open_header(message_type, message)? {
        (reader, SUITE_ID) => Ok(reader),
        (_, other) => Err(message_type.malformed(format!("OPRF suite {other} is unknown"))),
    }
}

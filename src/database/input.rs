//! Cutting an input stream into records, in constant memory.

use super::Format;
use super::file::{Header, Sink};
use crate::protocol::layout::MAX_RECORD_BYTES;
use crate::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{self, BufRead, BufReader, Read};

/// Data is hashed and written in pieces of about this size.
const PIECE_BYTES: usize = 1 << 20;

/// Passes the input's records to `sink`, and describes them.
pub fn copy(input: impl Read, format: Format, sink: Sink) -> Result<Header> {
    let mut hasher = blake3::Hasher::new();
    let mut emit = |piece: &[u8]| {
        hasher.update(piece);
        sink(piece)
    };
    let records = match format {
        Format::Records(size) => copy_records(input, size, &mut emit)?,
        Format::Lines => copy_lines(input, &mut emit)?,
    };
    if records == 0 {
        return Err(Error::Input(
            "the input is empty, and a database needs at least one record".into(),
        ));
    }
    Ok(Header::new(format, records, hasher))
}

fn unreadable(cause: io::Error) -> Error {
    Error::Input(format!("cannot read the input: {cause}"))
}

fn copy_records(mut input: impl Read, size: usize, emit: Sink) -> Result<u64> {
    if !(1..=MAX_RECORD_BYTES).contains(&size) {
        let limits = format!("from 1 to {MAX_RECORD_BYTES} bytes (1 MiB)");
        return Err(Error::Usage(format!("the record size is {size}, and must be {limits}")));
    }
    let (mut piece, mut total) = (Vec::with_capacity(PIECE_BYTES), 0);
    while input.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece).map_err(unreadable)? > 0 {
        total += piece.len() as u64;
        emit(&piece)?;
        piece.clear();
    }
    Ok(total.div_ceil(size as u64))
}

fn copy_lines(input: impl Read, emit: Sink) -> Result<u64> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut text = BufReader::with_capacity(PIECE_BYTES, text);
    let (mut piece, mut line, mut lines) = (Vec::new(), Vec::new(), 0);
    // A line that fills this allowance without its CRLF is too long, however much follows.
    let allowance = MAX_RECORD_BYTES as u64 + 2;
    while text.by_ref().take(allowance).read_until(b'\n', &mut line).map_err(unreadable)? > 0 {
        lines += 1;
        let record = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n"));
        if lines == 1 && record.is_none() && line.contains(&b'\r') {
            return Err(Error::Input(
                "line 1 has CR but no LF, so its lines may end in CR alone; \
                 save the file with LF or CRLF line endings"
                    .into(),
            ));
        }
        let record = record.unwrap_or(&line);
        if record.len() > MAX_RECORD_BYTES {
            let limit = format!("the limit of {MAX_RECORD_BYTES} bytes (1 MiB)");
            return Err(Error::Input(format!("line {lines} is longer than {limit}")));
        }
        piece.extend_from_slice(record);
        piece.push(b'\n');
        line.clear();
        if piece.len() >= PIECE_BYTES {
            emit(&piece)?;
            piece.clear();
        }
    }
    emit(&piece)?;
    Ok(lines)
}

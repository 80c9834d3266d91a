//! Cutting an input stream into records, in constant memory.

use super::file::{Header, Kind, Sink};
use super::{Format, Summary, keyed};
use crate::protocol::layout::MAX_RECORD_BYTES;
use crate::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

/// Data is hashed and written in pieces of about this size.
const PIECE_BYTES: usize = 1 << 20;

/// Passes the input's data to `sink`. Large keyed inputs are sorted in `folder`, if there is one.
pub fn copy(
    input: impl Read,
    format: &Format,
    folder: Option<&Path>,
    sink: Sink,
) -> Result<(Header, Summary)> {
    let (header, summary) = hashed(sink, |emit| match *format {
        Format::Records(size) => {
            Ok((Kind::Records(size), Summary::of(copy_records(input, size, emit)?)))
        }
        Format::Lines => Ok((Kind::Lines, Summary::of(copy_lines(input, emit)?))),
        Format::Keyed(ref keying) => keyed::copy(input, keying, folder, emit),
    })?;
    if summary.records == 0 {
        let is_table =
            matches!(format, Format::Keyed(keying) if keying.key.is_some() && keying.header);
        let or = if is_table { " or has only a header" } else { "" };
        return Err(Error::Input(format!(
            "the input is empty{or}, and a database needs at least one record"
        )));
    }
    Ok((header, summary))
}

/// Passes what `produce` emits to `sink` in large pieces, and makes its header.
pub fn hashed(
    sink: Sink,
    produce: impl FnOnce(Sink) -> Result<(Kind, Summary)>,
) -> Result<(Header, Summary)> {
    let (mut hasher, mut piece) = (blake3::Hasher::new(), Vec::new());
    let (kind, summary) = produce(&mut |bytes| {
        piece.extend_from_slice(bytes);
        if piece.len() >= PIECE_BYTES {
            hasher.update(&piece);
            sink(&piece)?;
            piece.clear();
        }
        Ok(())
    })?;
    hasher.update(&piece);
    sink(&piece)?;
    Ok((Header::new(kind, summary.records, hasher), summary))
}

pub fn unreadable(cause: io::Error) -> Error {
    let state = match cause.kind() {
        io::ErrorKind::UnexpectedEof => "the compressed input is cut short",
        _ => "cannot read the input",
    };
    Error::Input(format!("{state}: {cause}"))
}

/// The input itself, or its content if it starts as gzip or zstd does.
pub fn decompressed<'a>(mut input: impl Read + 'a) -> Result<Box<dyn BufRead + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic).map_err(unreadable)?;
    let input = io::Cursor::new(magic.clone()).chain(input);
    let content: Box<dyn Read> = match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(input)),
        // A zstd file may start with a skippable frame.
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            Box::new(zstd::Decoder::new(input).map_err(unreadable)?)
        }
        _ => Box::new(input),
    };
    Ok(Box::new(BufReader::with_capacity(1 << 16, content)))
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
    let input = decompressed(input)?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut text = BufReader::with_capacity(PIECE_BYTES, text);
    let (mut line, mut lines) = (Vec::new(), 0);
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
        emit(record)?;
        emit(b"\n")?;
        line.clear();
    }
    Ok(lines)
}

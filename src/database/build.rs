//! Turning an input into a database's data and header, as a stream.

use super::file::{Header, Kind, Sink};
use super::{Encryption, Format, RecordSizes, Summary, keyed};
use crate::input::{Folder, Keying, Source, copy_lines, copy_records};
use crate::{Error, Result};
use std::io::Read;
use std::path::Path;

/// Data is hashed and written in pieces of at least this size, which gives every core a part.
const PIECE_BYTES: usize = 4 << 20;

/// Converts `input` to a database's data, passes that to `sink`, and returns the header for it.
/// A large keyed input is sorted through a temporary file in `folder`, or in memory without one.
/// Only a keyed input takes `encryption`.
pub fn copy(
    input: impl Read,
    format: &Format,
    encryption: Option<Encryption>,
    folder: Option<&Path>,
    sink: Sink,
) -> Result<(Header, Summary)> {
    let (header, summary) = hashed(sink, |emit| match *format {
        Format::Records(size) => {
            let records = copy_records(input, size, emit)?;
            Ok((Kind::Records(size), Summary::of(RecordSizes::of_fixed(records, size))))
        }
        Format::Lines => {
            let mut sizes = RecordSizes::no_lines();
            copy_lines(input, |line| {
                sizes.add(line.len(), 1);
                emit(line)?;
                emit(b"\n")
            })?;
            Ok((Kind::Lines, Summary::of(sizes)))
        }
        Format::Keyed(ref keying) => {
            keyed::copy(Source::Stream(Box::new(input)), keying, encryption, folder, emit)
        }
    })?;
    if summary.records == 0 {
        let expects_header =
            matches!(format, Format::Keyed(keying) if keying.key.is_some() && keying.header);
        let or_header = if expects_header { " or has only a header" } else { "" };
        return Err(Error::Input(format!(
            "the input is empty{or_header}, and a database needs at least one record"
        )));
    }
    Ok((header, summary))
}

/// Like [`copy`], for a database of files. Large ones are sorted through a temporary file in
/// `folder`.
pub fn copy_folder(
    files: Folder,
    keying: &Keying,
    encryption: Option<Encryption>,
    folder: &Path,
    sink: Sink,
) -> Result<(Header, Summary)> {
    let produce =
        |emit: Sink| keyed::copy(Source::Folder(files), keying, encryption, Some(folder), emit);
    let (header, summary) = hashed(sink, produce)?;
    if summary.records == 0 {
        let cause = "the folder has no files, and a database needs at least one record";
        return Err(Error::Input(cause.into()));
    }
    Ok((header, summary))
}

/// Passes what `produce` emits to `sink` in large pieces, hashes it, and returns the header for it.
pub fn hashed(
    sink: Sink,
    produce: impl FnOnce(Sink) -> Result<(Kind, Summary)>,
) -> Result<(Header, Summary)> {
    let (mut hasher, mut piece) = (blake3::Hasher::new(), Vec::new());
    // Other threads hash a piece while this one writes it.
    let mut pass_on = |piece: &[u8]| {
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| _ = hasher.update_rayon(piece));
            sink(piece)
        })
    };
    let (kind, summary) = produce(&mut |bytes| {
        for part in bytes.chunks(PIECE_BYTES) {
            piece.extend_from_slice(part);
            if piece.len() >= PIECE_BYTES {
                pass_on(&piece)?;
                piece.clear();
            }
        }
        Ok(())
    })?;
    pass_on(&piece)?;
    Ok((Header::new(kind, summary.records, hasher), summary))
}

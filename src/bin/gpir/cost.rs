//! What `build` and `update` say about the cost of a lookup.

use crate::output::{self, bytes};
use crate::plural::counted;
use crate::traffic::Traffic;
use bytesize::ByteSize;
use gpir::{Database, Layout, LongValue, Mode, Options, RecordSizes, Summary};
use std::path::Path;

/// The largest file that a build opens to find its layout. Opening a file takes as much memory as
/// its size, and a build otherwise uses little. A larger file's layout is estimated from its
/// records' sizes.
const MAX_BUILT_BYTES: u64 = 512 << 20;
/// The same for an update or a build of short lines, which are so quick that opening a large file
/// would take much of their time.
const MAX_QUICK_BYTES: u64 = 64 << 20;
/// A value this short fits one plane of every preset, so it does not make replies longer.
const SHORT_VALUE_BYTES: usize = 2000;
/// The most characters of a key that a note shows.
const KEY_CHARS: usize = 80;

/// The layout that a server gives this file by default. `None` if the file has more than
/// `most_bytes`, or if anything fails.
fn exact_layout(db: &Path, most_bytes: u64) -> Option<Layout> {
    let is_small = db.metadata().is_ok_and(|file| file.len() <= most_bytes);
    is_small.then(|| Database::open(db).ok()?.layout(None).ok())?
}

/// What [`note`] needs to know of a file before it is updated.
pub fn layout_before_update(db: &Path) -> Option<Layout> {
    exact_layout(db, MAX_QUICK_BYTES)
}

/// Tells the user what a lookup in the new file costs, and what sets that. The file is already
/// written, so a failure here is only a note.
pub fn note(db: &Path, summary: &Summary, old_layout: Option<Layout>) {
    note_longest_values(summary);
    let (estimate, longest) = (summary.sizes.layout(None), summary.sizes.longest_record());
    let holds_lines = estimate.as_ref().is_ok_and(Layout::holds_lines);
    let is_quick = summary.old_sizes.is_some() || holds_lines && longest <= SHORT_VALUE_BYTES;
    let exact = exact_layout(db, if is_quick { MAX_QUICK_BYTES } else { MAX_BUILT_BYTES });
    let layout = match exact.as_ref().map_or(estimate.as_ref(), Ok) {
        Ok(layout) => layout,
        Err(error) => return output::note(format_args!("it cannot be served: {error}")),
    };
    if holds_lines && longest > SHORT_VALUE_BYTES {
        let longest = bytes(longest as u64);
        output::note(format_args!(
            "the longest line is {longest}, and every reply has room for it"
        ));
    }
    output::note(traffic_text(layout));
    output::note(memory_text(layout, &summary.sizes));
    if exact.is_none() {
        output::note("these are estimates; `gpir info` reads the file, and gives exact figures");
    }
    // An estimate is compared only with an estimate, or its error would show as a change.
    let estimates = || summary.old_sizes.as_ref()?.layout(None).ok().zip(estimate.ok());
    if let Some((old, new)) = old_layout.zip(exact).or_else(estimates) {
        output::note(change_text(&old, &new));
    }
}

fn note_longest_values(summary: &Summary) {
    let Some((longest, others)) = summary.longest_values.split_first() else { return };
    let form = summary.oprf_public_key.map_or("", |_| " once padded and encrypted,");
    output::note(format_args!(
        "the longest value, with all the rows of its key, is {}{form} and sets the cost of every \
         lookup: {}",
        bytes(longest.bytes as u64),
        key_text(longest)
    ));
    for value in others.iter().filter(|value| value.bytes > SHORT_VALUE_BYTES) {
        let size = bytes(value.bytes as u64);
        output::note(format_args!("the next longest is {size}: {}", key_text(value)));
    }
}

/// Names a value's key, as far as it is known.
fn key_text(LongValue { key, line, .. }: &LongValue) -> String {
    let quoted = key.as_ref().map(|key| match key.trim().char_indices().nth(KEY_CHARS) {
        Some((cut, _)) => format!("{:?}…", &key.trim()[..cut]),
        None => format!("{:?}", key.trim()),
    });
    match (quoted, line) {
        (Some(key), Some(line)) => format!("the key {key} on line {line}"),
        (Some(key), None) => format!("the key {key}"),
        (None, Some(line)) => format!("the key on line {line}"),
        (None, None) => "an older key, of which only the hash is stored".into(),
    }
}

/// The bytes that a lookup takes, as one line of text for each mode.
fn traffic_text(layout: &Layout) -> String {
    let size = |count: usize| bytes(count as u64);
    let stateless = match Traffic::stateless(layout) {
        Some(traffic) => {
            format!(
                "a stateless lookup takes {}, first or later",
                size(traffic.later_lookup_bytes())
            )
        }
        None => format!("its layout (preset {}) allows no stateless lookups", layout.preset()),
    };
    let stored_keys = Traffic::stored_keys(layout);
    format!(
        "{stateless}\nwith stored keys, a first lookup takes {}, and a later one {}",
        size(stored_keys.first_lookup_bytes()),
        size(stored_keys.later_lookup_bytes()),
    )
}

/// The size of the tables, and the memory that they take on the first of the built-in cards.
fn memory_text(layout: &Layout, sizes: &RecordSizes) -> String {
    let (data, tables) = (ByteSize(sizes.bytes()), ByteSize(layout.capacity_bytes()));
    let fits = gpir::fit_cards(layout, &Options::default()).unwrap_or_default();
    let memory = fits.first().map(|fit| {
        let cards = fit.cards.filter(|&cards| cards > 1);
        format!(
            ", and a server needs {} of GPU memory{} at batch {}",
            ByteSize(fit.device_bytes),
            cards.map(|cards| format!(" on {}", counted(cards, "card"))).unwrap_or_default(),
            fit.batch
        )
    });
    format!("{data} of data is laid out in {tables}{}", memory.unwrap_or_default())
}

/// How an update changed the traffic of a client in the mode `auto`.
fn change_text(old: &Layout, new: &Layout) -> String {
    let [before, after] = [old, new].map(|layout| Traffic::of(layout, Mode::Auto));
    let change = |what: &str, before: usize, after: usize| {
        let (from, to) = (ByteSize(before as u64), ByteSize(after as u64));
        let ratio = after as f64 / before as f64;
        let how = match ratio {
            _ if before == after => return None,
            2.0.. => format!("{ratio:.1} times as large"),
            1.0.. => format!("{:.1}% larger", 100.0 * (ratio - 1.0)),
            _ => format!("{:.1}% smaller", 100.0 * (1.0 - ratio)),
        };
        Some(format!("{what} is now {how} ({from} before, {to} now)"))
    };
    let changes = [
        change("every query", before.query_bytes, after.query_bytes),
        change("every reply", before.reply_bytes, after.reply_bytes),
        (after.key_bytes > 0 && before.key_bytes == 0).then(|| {
            let keys = ByteSize(after.key_bytes as u64);
            format!("lookups are no longer stateless, so a new client first uploads {keys}")
        }),
        (after.key_bytes == 0 && before.key_bytes > 0).then(|| "lookups are now stateless".into()),
    ];
    match Vec::from_iter(changes.into_iter().flatten()).join("; ") {
        none if none.is_empty() => "this update did not change the cost of a lookup".into(),
        changes => format!("this update changed the cost of a lookup: {changes}"),
    }
}

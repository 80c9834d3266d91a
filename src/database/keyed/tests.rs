//! Sorting across many runs, and reading ranges of entries, checked against a map in memory.

use crate::protocol::keyword::{self, KeyHash, NEXT_ROW};
use crate::{Changes, Database, Format, Keying};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::fmt::Write;

fn rows_of_many_keys() -> (String, BTreeMap<KeyHash, Vec<u8>>) {
    let (mut input, mut model) = (String::from("k,v\n"), BTreeMap::<_, Vec<u8>>::new());
    for row in 0..30_000 {
        let (key, value) = ((row * 7 % 20_011).to_string(), "x".repeat(row % 131));
        writeln!(input, "{key},{value}").unwrap();
        let rows = model.entry(keyword::hash(&key, false)).and_modify(|rows| rows.push(NEXT_ROW));
        rows.or_default().extend(value.bytes());
    }
    (input, model)
}

fn format() -> Format {
    Format::Keyed(Keying { values: vec!["v".into()], ..Keying::by("k") })
}

#[test]
fn rows_from_many_spilled_runs_are_grouped_in_file_order() {
    let ((input, model), folder) = (rows_of_many_keys(), tempfile::tempdir().unwrap());
    let summary = Database::build(input.as_bytes(), format(), folder.path().join("db")).unwrap();
    assert_eq!((summary.records, summary.rows), (20_011, 30_000));
    let database = Database::open(folder.path().join("db")).unwrap();
    let parts = database.entries().unwrap().parts();
    let found: Vec<_> = parts.flatten_iter().map(|(hash, value)| (hash, value.to_vec())).collect();
    assert!(found == Vec::from_iter(model));
}

#[test]
fn a_range_gives_exactly_its_entries() {
    let (input, model) = rows_of_many_keys();
    let database = Database::from_reader(input.as_bytes(), format()).unwrap();
    let entries = database.entries().unwrap();
    let hashes: Vec<KeyHash> = model.keys().copied().collect();
    let found = |iter: super::entries::EntryIter| Vec::from_iter(iter.map(|(hash, _)| hash));
    for (start, end) in [(0, 0), (0, 64), (63, 65), (64, 128), (100, 20_010), (20_010, 20_010)] {
        let (low, high) = (hashes[start], hashes[end]);
        assert_eq!(found(entries.range(low..high)), hashes[start..end]);
        assert_eq!(found(entries.range(low..=high)), hashes[start..=end]);
        assert_eq!(found(entries.range(low + 1..)), hashes[start + 1..]);
        assert_eq!(found(entries.range(..low - 1)), hashes[..start]);
    }
}

#[test]
fn an_update_that_copies_runs_of_any_length_gives_the_file_of_a_build() {
    let (folder, (input, _)) = (tempfile::tempdir().unwrap(), rows_of_many_keys());
    let (updated, built) = (folder.path().join("updated"), folder.path().join("built"));
    // With one new key, a run is longer than a thread's part. With many, some runs are empty.
    for new_keys in [1, 2, 5000] {
        let rows = String::from_iter((0..new_keys).map(|key| format!("new {key},y\n")));
        Database::build(input.as_bytes(), format(), &updated).unwrap();
        let upserts = std::io::Cursor::new(format!("k,v\n{rows}"));
        let changes = Changes { upserts: Some(Box::new(upserts)), ..Changes::default() };
        let summary = Database::update(&updated, changes).unwrap();
        Database::build((input.clone() + &rows).as_bytes(), format(), &built).unwrap();
        assert!(std::fs::read(&updated).unwrap() == std::fs::read(&built).unwrap());
        assert_eq!((summary.added, summary.rows), (new_keys, 30_000 + new_keys));
    }
}

#[test]
fn encrypting_across_many_runs_and_batches_keeps_every_value() {
    let input = String::from_iter((0..1500).map(|row| format!("{},{row}\n", row % 1000)));
    let (key, folder) = (crate::OprfKey::generate().unwrap(), tempfile::tempdir().unwrap());
    let (keying, path) = (Keying { header: false, ..Keying::by("1") }, folder.path().join("db"));
    let plain = Database::from_reader(input.as_bytes(), Format::Keyed(keying.clone())).unwrap();
    Database::build_encrypted(input.as_bytes(), keying, crate::Encryption::new(&key), &path)
        .unwrap();
    let encrypted = Database::open(path).unwrap();
    assert_eq!((encrypted.records(), encrypted.row_count()), (1000, 1500));
    for (hash, value) in plain.entries().unwrap().range(..) {
        let found = encrypted.entries().unwrap().decrypt(&key.entry_secret(hash));
        assert_eq!(*found.unwrap().unwrap(), value);
    }
}

//! Encrypted databases through the library: building, updating, looking up, and the stored format.

use crate::support::{Random, answer, assert_refused, connect, cpu, fixture, keyed, patched};
use gpir::{
    Changes, Client, Database, Encryption, Error, FieldType, Format, Key, Keying, Layout, OprfKey,
    OprfRound, Preset, Probe, Row, Server, Summary,
};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The key of the fixtures, which is no secret.
fn key() -> OprfKey {
    OprfKey::load(fixture("encrypted-v1.key")).unwrap()
}

fn keying() -> Keying {
    let mut keying = Keying::by("k");
    keying.values = vec!["v".into()];
    keying
}

fn encrypted(rows: &str, key: &OprfKey) -> Database {
    Database::encrypted_from_reader(format!("k,v\n{rows}").as_bytes(), keying(), key).unwrap()
}

fn build(rows: &str, path: &Path) -> Summary {
    let input = format!("k,v\n{rows}");
    Database::build_encrypted(input.as_bytes(), keying(), Encryption::new(&key()), path).unwrap()
}

fn changes<'a>(upserts: &str, deletes: &str, key: &'a OprfKey) -> Changes<'a> {
    let mut changes = Changes::default();
    changes.upserts = Some(Box::new(std::io::Cursor::new(format!("k,v\n{upserts}"))));
    changes.deletes = Some(Box::new(std::io::Cursor::new(deletes.to_owned())));
    changes.encryption = Some(Encryption::new(key));
    changes
}

fn json(rows: gpir::Result<Vec<Row>>) -> Vec<String> {
    rows.unwrap().iter().map(Row::to_json).collect()
}

/// Looks the keys up privately, after one OPRF round.
fn fetch(client: &mut Client, server: &mut Server, keys: &[&str]) -> Vec<gpir::Result<Vec<Row>>> {
    let layout = Layout::from_bytes(&server.layout().to_bytes()).unwrap();
    let keys = Vec::from_iter(keys.iter().map(|key| Key::Text(key)));
    let round = OprfRound::new(&layout, &keys).unwrap();
    let outputs = round.finish(&key().evaluate(round.request()).unwrap()).unwrap();
    let fetch_one = |output| {
        let lookup = client.lookup_output(output).unwrap();
        client.decode_rows(&lookup, &answer(server, lookup.query()).unwrap())
    };
    outputs.iter().map(fetch_one).collect()
}

#[test]
fn lookups_give_the_rows_of_the_plain_database_in_both_modes() {
    let rows = format!("ash,1\nelm,\nash,2\nlong,{}\n", "x".repeat(5000));
    let (plain, database) = (keyed(&rows), encrypted(&rows, &key()));
    assert_eq!((database.records(), database.row_count()), (3, 4));
    let mut options = cpu();
    options.preset = Some(Preset::Scan);
    let server = Server::load(&database, &options).unwrap();
    let stateless = (Client::stateless(server.layout()).unwrap(), server);
    for (mut client, mut server) in [stateless, connect(&database)] {
        let keys = [" ash", "elm", "long", "oak"];
        for (name, found) in keys.iter().zip(fetch(&mut client, &mut server, &keys)) {
            let expected = json(plain.rows(name));
            assert_eq!(json(found), expected, "{name}");
            assert_eq!(json(database.decrypt_rows(Key::Text(name), &key())), expected, "{name}");
        }
    }
}

#[test]
fn a_binary_set_does_not_grow_and_an_invalid_key_is_reported_after_its_reply() {
    let mut keying = Keying::set();
    keying.binary.insert("key".into(), FieldType::Hex);
    let database = Database::encrypted_from_reader(&b"00ff\nab\nAB\n"[..], keying, &key()).unwrap();
    assert_eq!((database.row_count(), database.bytes()), (2, 32));
    let (mut client, mut server) = connect(&database);
    let mut found = fetch(&mut client, &mut server, &["0x00FF", "00", "not hex"]);
    assert!(matches!(found.pop(), Some(Err(Error::InvalidKey { .. }))));
    assert_eq!(Vec::from_iter(found.into_iter().map(json)), [vec!["{}"], vec![]]);
}

#[test]
fn a_file_of_the_largest_size_can_be_encrypted_and_laid_out() {
    let (folder, content) = (tempfile::tempdir().unwrap(), Random::new("file").bytes(2_000_000));
    let (files, db, key) = (folder.path().join("files"), folder.path().join("db"), key());
    fs::create_dir(&files).unwrap();
    fs::write(files.join("large"), &content).unwrap();
    let summary =
        Database::build_encrypted_from_folder(files, Keying::files(), Encryption::new(&key), &db);
    assert_eq!(summary.unwrap().longest_values[0].key.as_deref(), Some("large"));
    let database = Database::open(db).unwrap();
    let rows = database.decrypt_rows(Key::Text("large"), &key).unwrap();
    assert!(rows[0].bytes("content") == Some(&content[..]));
    for preset in [Preset::Scan, Preset::Compact] {
        Layout::from_bytes(&database.layout(Some(preset)).unwrap().to_bytes()).unwrap();
    }
}

#[test]
fn functions_that_hash_a_plain_key_give_an_error_and_never_a_miss() {
    let database = encrypted("ash,1\n", &key());
    let (mut client, mut server) = connect(&database);
    assert_refused(client.lookup_key("ash"), "encrypted");
    assert_refused(client.lookup_by(Key::Bytes(b"ash")), "encrypted");
    assert_refused(client.lookup_hash(0), "encrypted");
    assert_refused(database.rows("ash"), "encrypted");
    assert_refused(database.rows_by(Key::Bytes(b"ash")), "encrypted");
    // A probe needs no key, and cannot be read as rows.
    for probe in [Probe::hit(&database, 0), Probe::miss(&database, 0)] {
        let lookup = probe.lookup(&client).unwrap();
        let reply = answer(&mut server, lookup.query()).unwrap();
        assert_refused(client.decode_rows(&lookup, &reply), "encrypted");
        assert!(probe.is_right(&database, &mut client, &lookup, &reply));
    }
}

#[test]
fn an_output_serves_every_version_under_its_key_and_no_other_database() {
    let (key, other) = (key(), OprfKey::generate().unwrap());
    let layout = |database: Database| database.layout(Some(Preset::Scan)).unwrap();
    let output = key.output(&layout(encrypted("ash,1\n", &key)), Key::Text("ash")).unwrap();
    let lookup = |database| Client::stateless(&layout(database)).unwrap().lookup_output(&output);
    lookup(encrypted("ash,2\n", &key)).unwrap();
    assert!(matches!(lookup(encrypted("ash,1\n", &other)), Err(Error::StaleLayout)));
    let mut any_case = keying();
    any_case.ignore_case = true;
    let any_case = Database::encrypted_from_reader(&b"k,v\nash,1\n"[..], any_case, &key).unwrap();
    assert!(matches!(lookup(any_case), Err(Error::StaleLayout)));
    assert_refused(lookup(keyed("ash,1\n")), "not encrypted");
    assert_refused(encrypted("ash,1\n", &key).decrypt_rows(Key::Text("ash"), &other), "another");
}

#[test]
fn a_layout_is_refused_without_a_valid_public_key() {
    let message = encrypted("ash,1\n", &key()).layout(None).unwrap().to_bytes();
    let (start, public_key) = message.split_last_chunk().unwrap();
    assert_eq!((message[4], *public_key), (3, key().public_key().to_bytes()));
    assert_refused(Layout::from_bytes(start), "cut short");
    assert_refused(Layout::from_bytes(&patched(&message, 4, &[1])), "32 bytes, not 0");
    for invalid in [[0; 32], [0xff; 32]] {
        assert_refused(Layout::from_bytes(&[start, &invalid].concat()), "public key is not valid");
    }
}

#[test]
fn any_series_of_updates_gives_the_file_of_a_build() {
    let (folder, key, mut random) = (tempfile::tempdir().unwrap(), key(), Random::new("updates"));
    let (updated, built) = (folder.path().join("updated"), folder.path().join("built"));
    let mut model = BTreeMap::from([(1000, "1000,stays\n".to_owned())]);
    build(&model[&1000], &updated);
    for _ in 0..12 {
        let (mut upserts, mut deletes, mut counts) = (String::new(), String::new(), [0; 3]);
        for name in 0..40 {
            match random.below(4) {
                0 => {
                    let rows = 0..=random.below(3);
                    let row = |_| format!("{name},{}\n", "x".repeat(random.below(200)));
                    let rows = String::from_iter(rows.map(row));
                    upserts += &rows;
                    counts[usize::from(model.insert(name, rows).is_some())] += 1;
                }
                1 => {
                    deletes += &format!("{name}\n");
                    counts[2] += u64::from(model.remove(&name).is_some());
                }
                _ => {}
            }
        }
        let summary = Database::update(&updated, changes(&upserts, &deletes, &key)).unwrap();
        assert_eq!([summary.added, summary.replaced, summary.deleted], counts);
        let rows = String::from_iter(model.values().cloned());
        assert_eq!([build(&rows, &built).rows, summary.rows], [rows.lines().count() as u64; 2]);
        assert!(fs::read(&updated).unwrap() == fs::read(&built).unwrap());
    }
}

#[test]
fn an_update_works_on_the_changed_keys_alone_and_reports_its_progress() {
    let (folder, key) = (tempfile::tempdir().unwrap(), key());
    let db = folder.path().join("db");
    build(&String::from_iter((0..100).map(|i| format!("{i},{i}\n"))), &db);
    let reports = RefCell::new(Vec::new());
    let report = |done, total| reports.borrow_mut().push((done, total));
    let mut changes = changes("7,a\n7,b\nnew,c\n", "8\n", &key);
    changes.encryption.as_mut().unwrap().progress = Some(&report);
    Database::update(&db, changes).unwrap();
    reports.borrow_mut().dedup();
    assert_eq!(*reports.borrow(), [(0, 4), (3, 4), (4, 4)]);
}

#[test]
fn a_refused_update_leaves_the_file_as_it_was() {
    let (folder, key, other) = (tempfile::tempdir().unwrap(), key(), OprfKey::generate().unwrap());
    let (db, plain) = (folder.path().join("db"), folder.path().join("plain"));
    build("ash,12345678901234567\nelm,2\n", &db);
    Database::build(&b"k,v\nash,1\n"[..], Format::Keyed(keying()), &plain).unwrap();
    let before = fs::read(&db).unwrap();
    let limited = |limit| {
        let mut changes = changes("oak,3\n", "", &key);
        changes.max_value_size = Some(limit);
        changes
    };
    assert_refused(Database::update(&db, Changes::default()), "give --oprf-key");
    assert_refused(Database::update(&db, changes("oak,3\n", "", &other)), "another OPRF key");
    assert_refused(Database::update(&plain, changes("oak,3\n", "", &key)), "is not encrypted");
    let conflict = "line 3 of the upserts and line 1 of the deletes";
    assert_refused(Database::update(&db, changes("oak,3\nelm,4\n", "elm\n", &key)), conflict);
    assert_refused(Database::update(&db, limited(31)), "an encrypted value of up to 32 bytes");
    assert!(fs::read(&db).unwrap() == before);
    Database::update(&db, limited(32)).unwrap();
}

#[test]
fn a_limit_within_a_length_class_does_not_stop_later_updates() {
    let (folder, key, mut keying) = (tempfile::tempdir().unwrap(), key(), keying());
    let db = folder.path().join("db");
    keying.max_value_size = Some(5);
    Database::build_encrypted(&b"k,v\nash,12345\n"[..], keying, Encryption::new(&key), &db)
        .unwrap();
    assert_eq!(Database::update(&db, changes("elm,1\n", "", &key)).unwrap().records, 2);
    assert_refused(Database::update(&db, changes("elm,123456\n", "", &key)), "size is 5");
}

#[test]
fn stored_files_keep_opening_and_a_build_still_gives_their_bytes() {
    let (folder, key) = (tempfile::tempdir().unwrap(), key());
    let public_key = "4e7f55ef34df548a3897e6c2163f0bde5cae3116b4048a78c04d4de8a21bb72a";
    assert_eq!(key.public_key().to_string(), public_key);
    let cases = [
        ("encrypted-v1.gpir", keying(), "k,v\nash,35\nÉrable,\nash,a second row\n", 2),
        ("encrypted-set-v1.gpir", Keying::set(), "ash\nÉrable\n", 1),
    ];
    for (name, keying, input, rows) in cases {
        let database = Database::open(fixture(name)).unwrap();
        assert_eq!(database.oprf_public_key(), Some(key.public_key()));
        let (mut client, mut server) = connect(&database);
        let found = fetch(&mut client, &mut server, &["ash", "E\u{301}rable", "oak"]);
        let counts = Vec::from_iter(found.into_iter().map(|rows| rows.unwrap().len()));
        assert_eq!(counts, [rows, 1, 0]);
        let built = folder.path().join(name);
        Database::build_encrypted(input.as_bytes(), keying, Encryption::new(&key), &built).unwrap();
        assert!(fs::read(built).unwrap() == fs::read(fixture(name)).unwrap(), "{name}");
    }
    let database = Database::open(fixture("encrypted-v1.gpir")).unwrap();
    let rows = json(database.decrypt_rows(Key::Text("ash"), &key));
    assert_eq!(rows, [r#"{"v":"35"}"#, r#"{"v":"a second row"}"#]);
    let layout = fs::read(fixture("encrypted-v1.layout")).unwrap();
    let read = Layout::from_bytes(&layout).unwrap();
    assert_eq!((read.oprf_public_key(), read.to_bytes()), (Some(key.public_key()), layout));
}

//! The IEEE's list of vendors, from Debian's `ieee-data`, checked against Python's CSV reader.

use super::tests::buckets;
use crate::protocol::bucket;
use crate::{BackendKind, Client, Database, Format, Keying, Options, Preset, Profile, Row, Server};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;

const PATH: &str = "/usr/share/ieee-data/oui.csv";
const READER: &str = "
import csv, json, sys
keys = {}
for row in csv.DictReader(open(sys.argv[1], encoding='utf-8', newline='')):
    keys.setdefault(row['Assignment'], []).append(row)
json.dump(keys, sys.stdout)
";

fn json(rows: &[Row]) -> Vec<Value> {
    rows.iter().map(|row| row.iter().collect()).collect()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Debian's ieee-data")]
fn every_key_agrees_in_its_buckets_and_a_sample_through_the_protocol() {
    let file = File::open(PATH).expect("ieee-data is installed");
    let database = Database::from_reader(file, Format::Keyed(Keying::by("Assignment"))).unwrap();
    let python = Command::new("python3").args(["-c", READER, PATH]).output().unwrap();
    let mut expected: BTreeMap<String, Vec<Value>> =
        serde_json::from_slice(&python.stdout).unwrap();
    assert_eq!(database.records(), expected.len() as u64);
    assert!(expected.insert("no such key".into(), Vec::new()).is_none());

    [Preset::Compact, Preset::Scan].into_iter().for_each(|it| check(&database, it, &expected));
}

fn check(database: &Database, preset: Preset, expected: &BTreeMap<String, Vec<Value>>) {
    let layout = database.layout(Some(preset)).unwrap();
    let (tables, (schema, bucketings)) = (buckets(database, preset), layout.keyed().unwrap());
    for (key, rows) in expected {
        let hash = schema.hash(crate::Key::Text(key)).unwrap();
        let cells: Vec<_> = (tables.iter().zip(bucketings))
            .map(|(cells, bucketing)| cells[bucketing.bucket(&layout.version, hash)].clone().into())
            .collect();
        let value = bucket::find(hash, &cells).unwrap();
        let found = value.map_or(Vec::new(), |value| schema.rows(value).unwrap());
        assert_eq!(&json(&found), rows, "{key}");
    }

    let options = Options {
        backend: Some(BackendKind::Cpu),
        preset: Some(preset),
        profile: Profile::built_in("a100"),
        max_batch: Some(1),
        ..Options::default()
    };
    let mut server = Server::load(database, &options).unwrap();
    let mut client = Client::new(&layout).unwrap();
    server.add_keys(client.keys()).unwrap();
    let awkward: [fn(&[Value]) -> bool; 4] = [
        |rows| rows.is_empty(),
        |rows| rows.len() > 1,
        |rows| rows.iter().any(|row| row.to_string().contains("\\n")),
        |rows| rows.iter().any(|row| !row.to_string().is_ascii()),
    ];
    let awkward = awkward.map(|is| expected.iter().find(|(_, rows)| is(rows)).unwrap());
    for (key, rows) in awkward.into_iter().chain(expected.iter().step_by(8000)) {
        let lookup = client.lookup_key(key).unwrap();
        let reply = server.answer(&[lookup.query()]).unwrap().replies.remove(0).unwrap();
        assert_eq!(&json(&client.decode_rows(&lookup, &reply).unwrap()), rows, "{key}");
    }
}

//! The OPRF round of a session, against mocks that are honest, change their key, or misbehave.

use crate::support::{Honest, Mock, Sandbox, Seen, assert_refused, connect, http, in_mode, info};
use gpir::{
    Database, Error, Format, Keying, MAX_OPRF_ELEMENTS, Mode, OprfKey, Preset, Remote,
    RemoteOptions, Row, Session, Step,
};
use std::collections::HashSet;

/// Where the elements start in an OPRF request, and in its reply.
const REQUEST_ELEMENTS: usize = 40;
const REPLY_ELEMENTS: usize = 8;

fn keying() -> Keying {
    let mut keying = Keying::by("k");
    keying.values = vec!["v".into()];
    keying
}

fn database(key: &OprfKey, keying: Keying, value: &str) -> Database {
    Database::encrypted_from_reader(format!("k,v\nash,{value}\n").as_bytes(), keying, key).unwrap()
}

/// An honest server of a database in which the key "ash" has one value.
struct Encrypted {
    key: OprfKey,
    layout: gpir::Layout,
    honest: Honest,
}

impl Encrypted {
    fn new(key: &OprfKey, keying: Keying, value: &str) -> Self {
        let database = database(key, keying, value);
        let layout = database.layout(Some(Preset::Scan)).unwrap();
        Self { key: key.clone(), layout, honest: Honest::of(&database, Preset::Scan) }
    }

    fn answer(&mut self, seen: &Seen) -> Vec<u8> {
        if !is_oprf(seen) {
            return self.honest.answer(seen);
        }
        match self.key.evaluate(&seen.body) {
            Err(Error::StaleLayout) => http(409, self.layout.to_bytes()),
            reply => http(200, reply.unwrap()),
        }
    }

    fn serve(mut self) -> Mock {
        Mock::new(move |seen| self.answer(seen))
    }

    /// Answers `requests` requests, and then gives way to `next`.
    fn serve_until(mut self, requests: usize, mut next: Self) -> Mock {
        let mut served = 0..requests;
        Mock::new(move |seen| served.next().map_or(&mut next, |_| &mut self).answer(seen))
    }
}

fn is_oprf(seen: &Seen) -> bool {
    seen.path.ends_with("/v1/oprf")
}

fn key() -> OprfKey {
    OprfKey::generate().unwrap()
}

fn values(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| row.get("v").unwrap()).collect()
}

fn pinned(key: &OprfKey) -> RemoteOptions {
    let mut options = RemoteOptions::default();
    options.oprf_public_key = Some(key.public_key());
    options
}

#[test]
fn one_round_serves_all_the_keys_of_a_call_in_both_modes() {
    let mock = Encrypted::new(&key(), keying(), "35").serve();
    for (mode, routes) in
        [(Mode::Auto, "info oprf query"), (Mode::StoredKeys, "info keys oprf query")]
    {
        let mut remote = Remote::connect(&mock.url, &in_mode(mode)).unwrap();
        let found = remote.lookup_many(&["oak", "ash"]).unwrap();
        assert_eq!([values(&found[0]), values(&found[1])], [vec![], vec!["35"]]);
        let seen = mock.take();
        let route = |seen: &Seen| seen.path.replace("/v1/", "");
        assert_eq!(Vec::from_iter(seen.iter().map(route)).join(" "), routes);
        // The round goes to the same replica as the queries, and names no more than they do.
        let [.., round, query] = &seen[..] else { panic!("there are three or more") };
        assert_eq!(round.key_id(), query.key_id());
    }
}

#[test]
fn hits_misses_dummies_invalid_and_repeated_keys_send_the_same_traffic() {
    let mut hex_keys = keying();
    hex_keys.binary.insert("k".into(), gpir::FieldType::Hex);
    let key = key();
    let database =
        Database::encrypted_from_reader(&b"k,v\nab,1\ncd,2\n"[..], hex_keys, &key).unwrap();
    let layout = database.layout(Some(Preset::Scan)).unwrap();
    let mock = Encrypted { key, layout, honest: Honest::of(&database, Preset::Scan) }.serve();
    let mut options = RemoteOptions::default();
    options.pad_to = 2;
    let mut remote = Remote::connect(&mock.url, &options).unwrap();
    mock.take();

    let long = "00".repeat(100_000);
    let calls = [&["ab", "cd"][..], &["ab", "ab"], &["00", &long], &["ab"], &["ab", "not hex"]];
    let (mut shapes, mut elements) = (HashSet::new(), HashSet::new());
    for keys in calls {
        match remote.lookup_many(keys) {
            Err(Error::InvalidKey { position, .. }) => assert_eq!(keys[position], "not hex"),
            found => assert_eq!(found.unwrap().len(), keys.len()),
        }
        let seen = mock.take();
        elements.extend(seen[0].body[REQUEST_ELEMENTS..].chunks(32).map(<[u8]>::to_vec));
        shapes.insert(Vec::from_iter(seen.into_iter().map(|seen| (seen.path, seen.body.len()))));
    }
    assert_eq!((shapes.len(), elements.len()), (1, 2 * calls.len()));
}

#[test]
fn another_key_a_bad_proof_or_a_bad_point_is_an_error_and_no_query_follows() {
    type Fault = fn(&OprfKey, &[u8]) -> Vec<u8>;
    fn patched(key: &OprfKey, request: &[u8], at: usize, patch: [u8; 32]) -> Vec<u8> {
        let mut reply = key.evaluate(request).unwrap();
        reply[at..][..32].copy_from_slice(&patch);
        reply
    }
    let another_key: Fault = |_, request| {
        let (other, mut request) = (key(), request.to_vec());
        request[8..REQUEST_ELEMENTS].copy_from_slice(&other.public_key().to_bytes());
        other.evaluate(&request).unwrap()
    };
    let faults: [(Fault, &str); 7] = [
        (another_key, "proof is not valid"),
        (|key, it| patched(key, it, REPLY_ELEMENTS + 32, [1; 32]), "proof is not valid"),
        (|key, it| patched(key, it, REPLY_ELEMENTS + 64, [0xff; 32]), "proof is not valid"),
        (|key, it| patched(key, it, REPLY_ELEMENTS, key.public_key().to_bytes()), "proof is not"),
        (|key, it| patched(key, it, REPLY_ELEMENTS, [0xff; 32]), "not a valid point"),
        (|key, it| patched(key, it, REPLY_ELEMENTS, [0; 32]), "not a valid point"),
        (|key, it| key.evaluate(it).unwrap()[..72].to_vec(), "64 bytes, not 96"),
    ];
    let key = key();
    let layout = database(&key, keying(), "35").layout(Some(Preset::Scan)).unwrap();
    for (fault, cause) in faults {
        let (key, info) = (key.clone(), crate::support::info_offering(&layout, "auto"));
        let mock = Mock::new(move |seen| match is_oprf(seen) {
            true => http(200, fault(&key, &seen.body)),
            false => http(200, &info),
        });
        for name in ["ash", "oak"] {
            let error = connect(&mock.url).lookup(name).unwrap_err();
            assert!(error.kind() == "malformed" && error.to_string().contains(cause), "{error}");
            assert_eq!(mock.routes(), "info oprf");
        }
    }
}

#[test]
fn a_retry_sends_the_same_round_again() {
    let mut server = Encrypted::new(&key(), keying(), "35");
    let mut failures = vec![vec![], http(429, "slow down")];
    let mock = Mock::new(move |seen| {
        failures.pop_if(|_| is_oprf(seen)).unwrap_or_else(|| server.answer(seen))
    });
    assert_eq!(values(&connect(&mock.url).lookup("ash").unwrap()), ["35"]);
    let rounds = Vec::from_iter(mock.take().into_iter().filter(is_oprf).map(|seen| seen.body));
    assert_eq!(rounds, vec![rounds[0].clone(); 3]);
}

#[test]
fn a_new_layout_redoes_the_round_only_if_the_outputs_would_differ() {
    let (old, new, mut any_case) = (key(), key(), keying());
    any_case.ignore_case = true;
    let cases = [
        (1, &old, keying(), "ash", "info oprf query query"),
        (1, &new, keying(), "ash", "info oprf oprf query"),
        (2, &new, keying(), "ash", "info oprf query oprf query"),
        (2, &old, any_case, "ASH", "info oprf query oprf query"),
    ];
    for (requests, key, new_keying, name, routes) in cases {
        let next = Encrypted::new(key, new_keying, "new");
        let mock = Encrypted::new(&old, keying(), "old").serve_until(requests, next);
        assert_eq!(values(&connect(&mock.url).lookup(name).unwrap()), ["new"]);
        assert_eq!(mock.routes(), routes);
    }
}

#[test]
fn a_pinned_client_takes_only_its_public_key() {
    let (old, new) = (key(), key());
    let next = Encrypted::new(&new, keying(), "new");
    let mock = Encrypted::new(&old, keying(), "old").serve_until(3, next);
    let mut remote = Remote::connect(&mock.url, &pinned(&old)).unwrap();
    assert_eq!(values(&remote.lookup("ash").unwrap()), ["old"]);
    mock.take();
    // A later call asks again, in case the server has gone back to the pinned key.
    for routes in ["oprf", "info"] {
        let error = remote.lookup("ash").unwrap_err();
        assert!(error.to_string().contains(&new.public_key().to_string()), "{error}");
        assert_eq!((error.kind(), &*mock.routes()), ("pin-mismatch", routes));
    }
    assert_refused(Remote::connect(&mock.url, &pinned(&old)), "pinned");

    let plain = Database::from_reader(&b"k,v\nash,1\n"[..], Format::Keyed(keying())).unwrap();
    let mock = Mock::new(move |_| http(200, info(&plain.layout(None).unwrap())));
    assert_refused(Remote::connect(&mock.url, &pinned(&old)), "is not encrypted");
}

#[test]
fn a_large_call_sends_all_its_rounds_first_and_counts_them_in_its_budget() {
    let mut server = Encrypted::new(&key(), keying(), "35");
    let mut session = Session::new("http://mock").unwrap();
    session.pad_to(MAX_OPRF_ELEMENTS + 1).unwrap();
    session.start_keys(&["ash"]).unwrap();
    let mut elements = Vec::new();
    loop {
        let Step::Send(request) = session.step().unwrap() else { panic!("it only sends") };
        let mut response = gpir::Response { status: 200, ..Default::default() };
        match (request.path, &request.body) {
            ("/v1/query", _) => break,
            ("/v1/oprf", Some(body)) => {
                elements.push(server.key.count_elements(body).unwrap());
                response.body = server.key.evaluate(body).unwrap();
                assert!(response.body.len() < request.response_limit);
            }
            _ => response = server.honest.respond(&request),
        }
        session.receive(&response).unwrap();
        assert!(!session.has_all_replies());
    }
    assert_eq!(elements, [MAX_OPRF_ELEMENTS, 1]);

    let layout = &server.layout;
    let needed = layout.stateless_query_bytes().unwrap() + layout.stateless_reply_bytes().unwrap();
    let (needed, mock) = (needed as u64 + 176, server.serve());
    for (budget, routes) in [(needed - 1, "info"), (needed, "info oprf query")] {
        let mut options = RemoteOptions::default();
        options.max_call_bytes = Some(budget);
        let found = Remote::connect(&mock.url, &options).unwrap().lookup("ash");
        assert_eq!((found.is_ok(), &*mock.routes()), (budget == needed, routes));
    }
}

#[test]
fn the_command_pins_a_public_key_and_takes_no_secret_key_for_a_url() {
    let (sandbox, key, other) = (Sandbox::new(), key(), key().public_key());
    let mock = Encrypted::new(&key, keying(), "35").serve();
    let get = |flags: String| format!("get {} --key ash {flags}", mock.url);
    for flags in [String::new(), format!("--oprf-public-key {}", key.public_key())] {
        assert_eq!(sandbox.ok(&get(flags)), "{\"v\":\"35\"}\n");
    }
    sandbox.refuses(&get(format!("--oprf-public-key {other}")), "pinned");
    sandbox.refuses(&get("--oprf-public-key 1234".into()), "64 hex digits");
    sandbox.refuses(&get("--oprf-key key".into()), "is for a database file");
    sandbox.refuses(&format!("get db --key ash --oprf-public-key {other}"), "flags for a URL");
    assert!(sandbox.ok(&format!("info {}", mock.url)).contains(&key.public_key().to_string()));
}

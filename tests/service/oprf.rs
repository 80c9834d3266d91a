//! Encrypted databases: the OPRF's route, what it charges, and its keys at a start and a reload.

use crate::support::{Folder, Served, eventually, pipe_of};
use crate::tokens::{ACME, BIRCH, Customer, avoid_midnight};
use gpir::{Database, Encryption, Key, Keying, Layout, OprfKey, OprfRound};
use gpir::{Remote, RemoteOptions, Service, ServiceOptions};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn rows(word: &str) -> String {
    format!("tree,word\nash,{word}\nelm,{word}\n")
}

impl Folder {
    /// Writes a new OPRF key, in the place of any file of this name.
    fn keygen(&self, name: &str) -> OprfKey {
        let key = OprfKey::generate().unwrap();
        self.put_key(name, &key);
        key
    }

    fn put_key(&self, name: &str, key: &OprfKey) {
        key.save(self.path("partial")).unwrap();
        fs::rename(self.path("partial"), self.path(name)).unwrap();
    }

    /// Builds a database in which the keys "ash" and "elm" have this word.
    fn encrypt(&self, name: &str, word: &str, key: &OprfKey) {
        let (input, keying, path) = (rows(word), Keying::by("tree"), self.path(name));
        Database::build_encrypted(input.as_bytes(), keying, Encryption::new(key), path).unwrap();
    }
}

fn connect(url: &str) -> Remote {
    Remote::connect(url, &RemoteOptions::default()).unwrap()
}

fn word(remote: &mut Remote) -> String {
    remote.lookup("ash").unwrap()[0].get("word").unwrap().into()
}

fn word_at(served: &Served, prefix: &str) -> String {
    word(&mut connect(&format!("{}{prefix}", served.url)))
}

fn round(layout: &Layout, elements: usize) -> OprfRound {
    OprfRound::new(layout, &vec![Key::Text("ash"); elements]).unwrap()
}

/// An OPRF request whose last element is not a point.
fn with_bad_point(layout: &Layout, elements: usize) -> Vec<u8> {
    let mut request = round(layout, elements).request().to_vec();
    *request.last_chunk_mut().unwrap() = [0xff; 32];
    request
}

#[test]
fn the_route_proves_each_evaluation_and_refuses_bad_requests() {
    let folder = Folder::new();
    let key = folder.keygen("key");
    folder.encrypt("secret", "old", &key);
    let served = folder.serve("secret db --oprf-key key");
    let (layout, post) =
        (served.layout("/secret"), |body: &[u8]| served.post("/secret/v1/oprf", body));
    let public_key =
        |name| served.get(&format!("/{name}/v1/info")).json()["oprf_public_key"].clone();
    assert!(public_key("secret") == key.public_key().to_string() && public_key("db").is_null());

    let expected = key.output(&layout, Key::Text("ash")).unwrap();
    for elements in [1, 1024] {
        let round = round(&layout, elements);
        let replies = [(); 2].map(|()| post(round.request()).ok());
        assert_ne!(replies[0], replies[1]);
        assert_eq!(round.finish(&replies[1]).unwrap(), vec![expected.clone(); elements]);
    }

    let request = round(&layout, 1).request().to_vec();
    post(b"").refused(400, "malformed", "OPRF request");
    post(&request[..request.len() - 1]).refused(400, "malformed", "from 1 to 1024 elements");
    for elements in [1, 9] {
        post(&with_bad_point(&layout, elements)).refused(400, "malformed", "not a valid point");
    }
    post(&[&request[..], &[0; 32 * 1024]].concat()).refused(413, "too-large", "32808 bytes");
    served.get("/secret/v1/oprf").refused(405, "not-found", "method");
    let plain = served.post("/db/v1/oprf", &request);
    assert_eq!((plain.status, plain.body), (409, served.layout("/db").to_bytes()));
    assert_eq!(served.metric(r#"oprf_evaluations_total{database="secret"}"#), 2050.0);
    assert!(served.log().contains("\"db\" is not encrypted"));
}

#[test]
fn every_evaluation_is_charged_and_its_query_is_not() {
    avoid_midnight();
    let folder = Folder::new();
    let key = folder.keygen("key");
    folder.encrypt("db", "old", &key);
    folder.write(
        "tokens",
        format!("name,token,rate,daily_quota\nacme,{ACME},,12\nb,{BIRCH},0.01,\n"),
    );
    folder.write("operator", "sesame");
    let served = folder.serve("db --oprf-key key --tokens tokens --token-file operator");
    let [acme, birch, operator] = [ACME, BIRCH, "sesame"].map(|token| Customer(&served, token));
    let mut options = RemoteOptions::default();
    (options.token, options.pad_to) = (Some(ACME.into()), 3);
    let mut remote = Remote::connect(&served.url, &options).unwrap();
    let layout = remote.layout().clone();
    let evaluate = |customer: &Customer, elements| {
        customer.call("/v1/oprf", Some(round(&layout, elements).request()))
    };
    served.post("/v1/oprf", round(&layout, 1).request()).refused(401, "unauthorized", "token");
    acme.call("/v1/oprf", Some(&with_bad_point(&layout, 9))).refused(400, "malformed", "point");
    assert_eq!(word(&mut remote), "old");
    evaluate(&acme, 10).refused(403, "quota-spent", "has 9 left, and this request needs 10");
    evaluate(&acme, 6).ok();
    evaluate(&birch, 2).ok();
    evaluate(&birch, 1).refused(429, "rate-limited", "this token");

    // A request for the old key is not charged, and the last evaluations still get their queries.
    folder.encrypt("db", "new", &folder.keygen("key"));
    served.reload("reloaded");
    assert_eq!(word(&mut remote), "new");
    let error = remote.lookup("ash").unwrap_err();
    assert!(error.status() == Some(403) && error.to_string().contains("is spent"), "{error}");
    operator.sees_metrics(&[
        r#"token_lookups_total{token="acme"} 12"#,
        r#"token_evaluations_total{token="acme"} 12"#,
        r#"token_queries_total{token="acme"} 6"#,
        r#"token_errors_total{token="acme",code="quota-spent"} 2"#,
    ]);
}

#[test]
fn an_address_has_a_rate_of_evaluations() {
    let folder = Folder::new();
    folder.encrypt("db", "old", &folder.keygen("key"));
    for flag in ["--oprf-rate", "--query-rate"] {
        let served = folder.serve(&format!("db --oprf-key key {flag} 0.001"));
        assert_eq!(word_at(&served, ""), "old");
        let refused = served.post("/v1/oprf", round(&served.layout(""), 1).request());
        refused.refused(429, "rate-limited", "this address");
    }
}

#[test]
fn a_server_does_not_start_without_the_right_key() {
    let folder = Folder::new();
    let key = folder.keygen("key");
    folder.keygen("other");
    folder.encrypt("secret", "old", &key);
    folder.write("public", key.public_key().to_string());
    folder.refuses("secret", "its OPRF key is missing; give it with --oprf-key");
    folder.refuses("db secret --oprf-key other", "\"other\" is the wrong OPRF key");
    folder.refuses("secret --oprf-key key --oprf-key absent", "\"absent\"");
    folder.refuses("secret --oprf-key public", "is not an OPRF secret key");
    folder.refuses("db --oprf-key key", "no database is encrypted");
    folder.refuses("secret --oprf-key key --web .", "anyone could read \"key\"");

    let mut options = ServiceOptions::default();
    options.listen.set_port(0);
    options.engine.backend = Some(gpir::BackendKind::Cpu);
    let start = |options: &ServiceOptions| {
        Service::from_database("secret", Database::open(folder.path("secret")).unwrap(), options)
    };
    assert!(start(&options).unwrap_err().to_string().contains(&key.public_key().to_string()));
    options.oprf_keys = vec![folder.path("other"), folder.path("key")];
    let service = start(&options).unwrap();
    assert_eq!(word(&mut connect(&service.url())), "old");
}

#[test]
fn the_old_pair_serves_until_a_new_database_and_its_key_are_both_there() {
    let folder = Folder::new();
    folder.encrypt("db", "first", &folder.keygen("key"));
    let served = folder.serve("db --oprf-key key");
    let mut remote = connect(&served.url);
    let mut reload = |outcome, expected| {
        served.reload(outcome);
        assert_eq!(word(&mut remote), expected);
    };
    let second = OprfKey::generate().unwrap();
    folder.encrypt("db", "second", &second);
    reload("is the wrong OPRF key", "first");
    folder.put_key("key", &second);
    reload("reloaded", "second");

    let third = folder.keygen("key");
    reload("a restart would not find", "second");
    folder.write("key", "damaged");
    folder.encrypt("db", "third", &third);
    reload("keeping the old OPRF key", "third");

    let keyed = gpir::Format::Keyed(Keying::by("tree"));
    Database::build(rows("plain").as_bytes(), keyed, folder.path("db")).unwrap();
    reload("is no longer encrypted", "third");
}

#[test]
fn a_plain_database_cannot_take_the_name_of_a_removed_encrypted_one() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("all")).unwrap();
    folder.encrypt("all/db.gpir", "first", &folder.keygen("key"));
    let served = folder.serve("all --oprf-key key");
    std::fs::remove_file(folder.path("all/db.gpir")).unwrap();
    served.reload("reloaded");
    folder.build("all/db.gpir", "plain", 1);
    served.reload("is no longer encrypted");
    assert_eq!(served.get("/db.gpir/v1/info").status, 503);
}

#[test]
fn no_lookup_is_wrong_while_the_key_changes() {
    let folder = Folder::new();
    folder.encrypt("db", "0", &folder.keygen("key"));
    let served = folder.serve("db --oprf-key key --watch --preset scan");
    let seen = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut remote = connect(&served.url);
            eventually(|| {
                let found = remote.lookup_many(&["ash", "oak", "elm"]).unwrap();
                let words = Vec::from_iter(found.iter().map(|rows| rows.first()?.get("word")));
                assert_eq!(words, [words[0], None, words[0]]);
                let version = words[0].unwrap().parse().unwrap();
                assert!(seen.swap(version, SeqCst) <= version);
                version == 3
            });
        });
        for version in 1..=3 {
            folder.encrypt("db", &version.to_string(), &folder.keygen("key"));
            eventually(|| seen.load(SeqCst) == version || client.is_finished());
        }
    });
}

#[test]
fn a_watched_folder_serves_each_database_once_its_key_has_come() {
    let folder = Folder::new();
    ["data", "keys"].into_iter().for_each(|name| fs::create_dir(folder.path(name)).unwrap());
    let (first, late) = (folder.keygen("keys/first.key"), OprfKey::generate().unwrap());
    folder.write("keys/notes.txt", "not a key");
    folder.encrypt("data/a.gpir", "a", &first);
    folder.encrypt("data/b.gpir", "b", &late);
    let served = folder.serve("data --oprf-key keys --watch");
    assert_eq!(word_at(&served, "/a.gpir"), "a");
    served.post("/b.gpir/v1/oprf", b"").refused(503, "busy", "could not be loaded");
    assert!(served.log().contains("its OPRF key is missing from [\"keys\"]"));

    folder.put_key("keys/late.key", &late);
    eventually(|| served.get("/b.gpir/v1/info").status == 200);
    assert_eq!(word_at(&served, "/b.gpir"), "b");
    folder.encrypt("data/c.gpir", "c", &late);
    eventually(|| served.log().contains("\"b.gpir\" and \"c.gpir\" share an OPRF key"));
    fs::remove_file(folder.path("keys/first.key")).unwrap();
    eventually(|| served.log().contains("\"a.gpir\" is served with an OPRF key that a restart"));
}

#[test]
#[cfg_attr(not(unix), ignore = "needs /dev/stdin")]
fn a_key_from_a_pipe_outlives_a_reload() {
    let folder = Folder::new();
    let key = folder.keygen("key");
    folder.encrypt("db", "old", &key);
    let reader = pipe_of(fs::read(folder.path("key")).unwrap());
    let served = folder.spawn(folder.command("db --oprf-key /dev/stdin").stdin(reader));
    folder.encrypt("db", "new", &key);
    served.reload("reloaded");
    assert_eq!(word_at(&served, ""), "new");
}

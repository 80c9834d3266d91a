//! Each route and its errors, and the errors of `gpir serve` itself.

use crate::support::{Folder, QUERY_KEY_ID, key_id, lookups};
use gpir::{Client, Database, Format, Preset};

#[test]
fn a_lone_database_is_at_the_root_and_under_its_name() {
    let folder = Folder::new();
    let served = folder.serve("db");
    assert_eq!(served.get("/healthz").ok(), b"ok\n");
    let (info, layout) = (served.get("/v1/info").json(), served.layout("/db"));
    assert_eq!(
        layout,
        Database::open(folder.path("db")).unwrap().layout(Some(Preset::Compact)).unwrap()
    );
    let shape = serde_json::json!({ "rows": 1, "columns": 1, "planes": 1 });
    let expected = serde_json::json!({
        "layout": hex::encode(layout.to_bytes()), "max_queries": 64, "name": "db",
        "version": hex::encode(layout.version()), "preset": "compact", "records": 100,
        "keyed": false, "shape": shape, "tables": [shape], "key_bytes": layout.key_bytes(),
        "query_bytes": layout.query_bytes(), "reply_bytes": layout.reply_bytes(),
        "mode": "stored-keys", "stateless": null, "oprf_public_key": null,
    });
    assert_eq!(info, expected);

    let mut client = Client::new(&layout).unwrap();
    served.ask(&client).refused(412, "unknown-keys", "upload them");
    for path in ["/v1/keys", "/db/v1/keys"] {
        assert_eq!(served.post(path, client.keys()).json()["key_id"], key_id(&client));
    }
    assert_eq!(served.ask(&client).header("content-type"), "application/octet-stream");
    assert_eq!(served.fetch("/db", &mut client, 7..9), ["old 7", "old 8"]);

    for path in ["/", "/v2/info", "/db/healthz", "/db/metrics"] {
        served.get(path).refused(404, "not-found", "no such route");
    }
    for path in ["/other/v1/info", "/%ff/v1/info"] {
        served.get(path).refused(404, "not-found", "no database");
    }
    served.get("/v1/query").refused(405, "not-found", "method");
    served.post("/v1/info", client.keys()).refused(405, "not-found", "method");
    assert_eq!(served.metric(r#"errors_total{code="not-found"}"#), 8.0);
}

#[test]
fn bad_messages_are_refused_with_their_cause() {
    let folder = Folder::new();
    let served = folder.serve("db");
    let (mut client, other) = (served.join(""), served.join(""));
    let (query, keys) = (lookups(&client, 0..1).1, client.keys());
    let damaged = |message: &[u8]| [&message[..message.len() - 4], &[0xff; 4]].concat();
    let database = Database::open(folder.path("db")).unwrap();
    let paper = Client::new(&database.layout(Some(Preset::Paper)).unwrap()).unwrap();
    let malformed = [
        ("/v1/keys", vec![], "cut short"),
        ("/v1/keys", query.clone(), "another kind"),
        ("/v1/keys", keys[..keys.len() - 1].to_vec(), "its body has"),
        ("/v1/keys", damaged(keys), "residue"),
        ("/v1/query", vec![], "cut short"),
        ("/v1/query", [&query[..], &[0]].concat(), "cut short"),
        ("/v1/query", [query.clone(), damaged(&query)].concat(), "residue"),
        ("/v1/query", [query.clone(), lookups(&other, 0..1).1].concat(), "same evaluation keys"),
    ];
    for (path, body, cause) in malformed {
        served.post(path, &body).refused(400, "malformed", cause);
    }
    let stale = served.post("/v1/keys", paper.keys());
    assert_eq!((stale.status, stale.body), (409, served.layout("").to_bytes()));
    served.post("/v1/keys", &[keys, &[0]].concat()).refused(413, "too-large", "keys take");
    served.post("/v1/query", &query.repeat(65)).refused(413, "too-large", "at most 64");
    assert_eq!(served.fetch("", &mut client, 0..1), ["old 0"]);
}

#[test]
fn several_databases_share_keys_and_their_names_stay_text() {
    let (folder, name) = (Folder::new(), "a \"b\"\\\né%");
    folder.build(name, "odd", 5);
    folder.build("v1", "one", 5);
    let served = folder.spawn(folder.command("db v1").arg(name));
    let prefix = "/a%20%22b%22%5C%0A%C3%A9%25";
    served.get("/v1/info").refused(404, "not-found", "several databases");
    assert_eq!(served.get(&format!("{prefix}/v1/info")).json()["name"], name);
    assert_eq!(served.fetch("/v1", &mut served.join("/v1"), 1..2), ["one 1"]);
    assert_eq!(served.fetch(prefix, &mut served.join(prefix), 4..5), ["odd 4"]);

    let mut query = lookups(&Client::new(&served.layout("/v1")).unwrap(), 0..1).1;
    query[QUERY_KEY_ID].copy_from_slice(blake3::hash(served.join("/db").keys()).as_bytes());
    served.post("/v1/v1/query", &query).ok();
    assert_eq!(served.post("/db/v1/query", &query).status, 409);

    assert_eq!(served.metric(r#"batch_size_sum{database="a \"b\"\\\né%"}"#), 1.0);
    assert!(served.log().lines().all(|line| line.contains(" INFO ") || line.contains(" WARN ")));
}

#[test]
fn wide_replies_lower_the_queries_in_a_request() {
    let folder = Folder::new();
    Database::build(&vec![7; 200_000][..], Format::Records(200_000), folder.path("db")).unwrap();
    let served = folder.serve("db");
    let info = served.get("/v1/info").json();
    let most = (16 << 20) / info["reply_bytes"].as_u64().unwrap();
    assert!(most < 64 && info["max_queries"] == most);
    let body = lookups(&served.join(""), 0..1).1.repeat(most as usize + 1);
    served.post("/v1/query", &body).refused(413, "too-large", &format!("at most {most}"));
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let folder = Folder::new();
    folder.write("text", "hello");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        ("missing", "cannot open \"missing\""),
        ("text", "is not a gpir database"),
        ("db ./db", "two databases are named \"db\""),
        ("db --max-batch 4 --gpu-keys 3", "raise --gpu-keys"),
        ("db --queue 0", "queue's length must be"),
        ("db --host-keys 0", "keys in host memory must be"),
        ("db --query-rate NaN", "query rate must be"),
        ("db --max-wait-ms 18446744073709551615", "longest wait must be"),
        ("db --key-dir text", "cannot create \"text\""),
        ("db --tls-cert text", "--tls-key"),
        ("db --tls-cert text --tls-key text", "holds no PEM certificate"),
        (&format!("db --listen {}", taken.local_addr().unwrap()), "cannot listen on"),
    ];
    for (args, message) in cases {
        folder.refuses(args, message);
    }
}

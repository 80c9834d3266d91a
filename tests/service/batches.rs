//! The queue and the batcher, as clients see them.

use crate::support::{Answer, Folder, decode, eventually, lookups};

#[test]
fn a_request_spans_batches_and_the_metrics_count_them() {
    let folder = Folder::new();
    folder.build("db", "old", 5000);
    let served = folder.serve("db --max-batch 2 --queue 1");
    let expected: Vec<_> = (4995..5000).map(|i| format!("old {i}")).collect();
    assert_eq!(served.fetch("", &mut served.join(""), 4995..5000), expected);
    let series = [
        (r#"batch_size_count{database="db"}"#, 3),
        (r#"batch_size_sum{database="db"}"#, 5),
        (r#"queue_wait_seconds_count{database="db"}"#, 5),
        (r#"queue_length{database="db"}"#, 0),
        (r#"phase_seconds_count{database="db",phase="row_select"}"#, 3),
        (r#"key_cache_misses_total{cache="gpu",database="db"}"#, 1),
        (r#"key_cache_hits_total{cache="gpu",database="db"}"#, 4),
        (r#"key_cache_entries{cache="host"}"#, 1),
        ("key_uploads_total", 1),
    ];
    for (series, value) in series {
        assert_eq!(served.metric(series), f64::from(value), "{series}");
    }
    assert!(served.metric(r#"phase_seconds_sum{database="db",phase="expand"}"#) > 0.0);
}

#[test]
fn a_full_queue_refuses_and_abandoned_queries_make_room() {
    let folder = Folder::new();
    let served = folder.serve("db --max-batch 1 --queue 2");
    let mut client = served.join("");
    let query = lookups(&client, 0..1).1;
    let hog = served.begin_query(&query.repeat(64));
    eventually(|| served.queued() > 0.0);
    served.post("/v1/query", &query).refused(503, "busy", "queue is full");
    drop(hog);
    eventually(|| served.queued() == 0.0);
    assert_eq!(served.fetch("", &mut client, 3..4), ["old 3"]);
    let abandoned = served.metric(r#"abandoned_total{database="db"}"#);
    assert!(abandoned > 0.0);
    assert_eq!(served.metric(r#"batch_size_sum{database="db"}"#) + abandoned, 65.0);
}

#[test]
fn clients_share_a_batch_whatever_their_neighbours_do() {
    let folder = Folder::new();
    let served = folder.serve("db --max-batch 4 --max-wait-ms 10000");
    let mut clients = [(); 3].map(|()| served.join(""));
    // The ninth query waits for a batch to fill, while the clients below arrive.
    let query = lookups(&clients[0], 0..1).1;
    let first = served.begin_query(&query.repeat(9));
    eventually(|| served.metric(r#"batch_size_sum{database="db"}"#) == 8.0);

    let leaver = served.begin_query(&query);
    eventually(|| served.queued() == 2.0);
    drop(leaver);
    served.post("/v1/query", &query[..query.len() - 1]).refused(400, "malformed", "body");
    let asked = [1, 2].map(|i| {
        let (lookups, body) = lookups(&clients[i], i as u64..i as u64 + 1);
        (i, lookups, served.begin_query(&body))
    });
    for (i, lookups, stream) in asked {
        let records = decode(&mut clients[i], &lookups, &Answer::read(stream).ok());
        assert_eq!(records, [format!("old {i}")]);
    }
    Answer::read(first).ok();
    assert_eq!(served.metric(r#"batch_size_count{database="db"}"#), 3.0);
}

#[test]
fn sigterm_answers_the_queue_and_refuses_the_rest() {
    let folder = Folder::new();
    let mut served = folder.serve("db --max-batch 1");
    let mut client = served.join("");
    let (lookups, body) = lookups(&client, 0..64);
    let stream = served.begin_query(&body);
    let _idle = served.connect();
    eventually(|| served.queued() > 0.0);
    served.signal("TERM");
    eventually(|| served.get("/healthz").status == 503);
    served.get("/v1/info").refused(503, "busy", "shutting down");
    assert_eq!(decode(&mut client, &lookups, &Answer::read(stream).ok())[63], "old 63");
    assert_eq!(served.exit_code(), Some(0));
}

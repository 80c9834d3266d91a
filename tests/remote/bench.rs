//! `gpir bench --url`.

use crate::support::*;
use gpir::{Mode, Preset};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

/// A `gpir bench --url` for the file `db`, which has begun to send its queries.
struct Running {
    child: Child,
    notes: Box<dyn Iterator<Item = String>>,
}

impl Running {
    /// The run takes 3 seconds, unless `flags` say otherwise.
    fn start(sandbox: &Sandbox, url: &str, flags: &str) -> Self {
        let seconds = if flags.contains("--seconds") { "" } else { "--seconds 3" };
        let args = format!("bench --url {url} --db db {flags} {seconds} --json");
        let mut command = sandbox.command(&args);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let mut read = Vec::new();
        let began =
            notes.by_ref().inspect(|it| read.push(it.clone())).any(|it| it.contains("querying"));
        assert!(began, "{read:?}");
        Self { child, notes: Box::new(notes) }
    }

    /// The exit status, and the report, with the later notes added as `notes`.
    fn finish(self) -> (Option<i32>, Value) {
        let notes: String = self.notes.collect();
        let output = self.child.wait_with_output().unwrap();
        let report = serde_json::from_slice::<Value>(&output.stdout);
        let mut report = report.unwrap_or_else(|_| panic!("{notes}"));
        report["notes"] = notes.into();
        (output.status.code(), report)
    }
}

fn bench(sandbox: &Sandbox, url: &str, flags: &str) -> (Option<i32>, Value) {
    Running::start(sandbox, url, flags).finish()
}

/// Asserts the counts of a report. Any count of something amiss that is not named must be 0.
#[track_caller]
fn assert_counts(report: &Value, expected: &[(&str, u64)]) {
    let amiss = ["wrong", "false_not_found", "refused", "failed", "busy", "errors", "uploads"];
    let unnamed = amiss.into_iter().filter(|name| expected.iter().all(|it| it.0 != *name));
    for (name, count) in unnamed.map(|name| (name, 0)).chain(expected.iter().copied()) {
        assert_eq!(report[name], count, "{name} in {report}");
    }
}

fn is_query(seen: &Seen) -> bool {
    seen.path == "/v1/query"
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("db", "line", 10);
    sandbox
}

#[test]
fn every_reply_of_a_real_server_is_verified() {
    let sandbox = sandbox();
    let server = sandbox.serve("db --backend cpu");
    for (flags, mode, uploads) in
        [("", "stateless", 0.0), ("--mode stored-keys", "stored-keys", 3.0)]
    {
        let before = server.metric("gpir_batch_size_sum");
        let (status, report) = bench(&sandbox, &server.url, &format!("--clients 3 {flags}"));
        let number = |pointer| report.pointer(pointer).and_then(Value::as_f64).unwrap();
        assert!(status == Some(0) && report["mode"] == mode, "{report}");
        assert_eq!(["/clients", "/wrong", "/busy", "/errors"].map(number), [3.0, 0.0, 0.0, 0.0]);
        assert_eq!(number("/verified"), server.metric("gpir_batch_size_sum") - before);
        assert_eq!(server.metric("gpir_key_uploads_total"), uploads);
        assert_eq!(number("/key_bytes") > 0.0, uploads > 0.0);
        assert!((number("/qps") * number("/seconds") - number("/verified")).abs() < 0.01);
        assert!(["/latency_ms/p50", "/latency_ms/p99", "/latency_ms/max"].map(number).is_sorted());
    }

    sandbox.build("other", "other", 10);
    sandbox
        .refuses(&format!("bench --url {} --db other", server.url), "give the file that it serves");
}

#[test]
fn refusals_and_lost_keys_are_counted_apart_from_wrong_replies() {
    let (mut honest, mut statuses) = (Honest::new("line", 10), vec![500, 412, 429, 503]);
    let mock = Mock::new(move |seen| match statuses.pop_if(|_| seen.path == "/v1/query") {
        Some(status) => http(status, ""),
        None => honest.answer(seen),
    });
    let (status, report) = bench(&sandbox(), &mock.url, "--clients 1");
    assert_eq!(status, Some(0));
    assert_counts(&report, &[("busy", 2), ("uploads", 1), ("errors", 1)]);
}

#[test]
fn lookups_that_are_given_up_count_as_refused_or_failed() {
    // The first lookup is refused 14 times, and the second cannot be cured. The third meets a lost
    // connection, and is then answered, like the fourth.
    let (mut honest, mut responses) = (Honest::new("line", 10), vec![vec![], http(401, "no")]);
    responses.extend(vec![http(503, ""); 14]);
    let mock = Mock::new(move |seen| {
        responses.pop_if(|_| is_query(seen)).unwrap_or_else(|| honest.answer(seen))
    });
    let (status, report) = bench(&sandbox(), &mock.url, "--clients 1 --rate 4 --seconds 1");
    assert_eq!(status, Some(0));
    let lookups = [("refused", 1), ("failed", 1), ("verified", 2)];
    assert_counts(&report, &[&lookups[..], &[("busy", 14), ("errors", 2)]].concat());
    assert!(report["notes"].to_string().contains("1 lookup failed, such as: the server answered"));
}

#[test]
fn a_silent_server_fails_every_lookup_that_was_due() {
    let mut honest = Honest::offering("line", 10, Mode::Stateless);
    let mock = Mock::raw(move |seen, stream| match is_query(seen) {
        true => Ok(()),
        false => stream.write_all(&honest.answer(seen)),
    });
    let flags = "--clients 1 --rate 100 --seconds 0.5 --timeout 2";
    let (status, report) = bench(&sandbox(), &mock.url, flags);
    assert!(status == Some(2) && report["failed"] == 50 && report["verified"] == 0, "{report}");
    assert!(report["notes"].to_string().contains("timed out after 2s"), "{report}");
    // The lookups that found no client in time were never sent.
    assert!(mock.routes().matches("query").count() <= 2);
}

#[test]
fn a_rate_counts_latency_from_when_a_lookup_was_due() {
    let (mut honest, mut delays) = (Honest::new("line", 10), vec![Duration::from_secs(2)]);
    let mock = Mock::new(move |seen| {
        thread::sleep(delays.pop_if(|_| is_query(seen)).unwrap_or_default());
        honest.answer(seen)
    });
    let (status, report) = bench(&sandbox(), &mock.url, "--clients 1 --rate 10 --seconds 1");
    assert!(status == Some(0) && report["rate"] == 10.0, "{report}");
    assert_counts(&report, &[("verified", 10), ("late", 9)]);
    // Only the first reply was slow, but the others were due by 1 s and could not leave before 2 s.
    assert!(report["latency_ms"]["p50"].as_f64().unwrap() > 1000.0, "{report}");
    assert!(report["warm_up_latency_ms"]["max"].is_f64(), "{report}");
}

#[test]
fn a_rate_sends_no_lookup_before_it_is_due() {
    let mock = Honest::offering("line", 10, Mode::Stateless).serve();
    let (sandbox, start) = (sandbox(), std::time::Instant::now());
    let (_, report) = bench(&sandbox, &mock.url, "--clients 4 --rate 1 --seconds 3");
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert_counts(&report, &[("verified", 3), ("late", 0)]);
}

#[test]
fn many_clients_share_few_threads_over_tls_with_a_token() {
    let sandbox = sandbox();
    sandbox.certify();
    fs::write(sandbox.path("token"), "secret\n").unwrap();
    let flags = "--tls-cert cert.pem --tls-key key.pem --token-file token";
    let server = sandbox.serve(&format!("db --backend cpu --mode stateless {flags}"));
    let flags = "--ca-cert ca.pem --token-file token --clients 300 --rate 20 --seconds 1";
    let running = Running::start(&sandbox, &format!("{}/db", server.url), flags);
    if cfg!(target_os = "linux") {
        let threads = fs::read_dir(format!("/proc/{}/task", running.child.id())).unwrap().count();
        assert!(threads <= 3 * thread::available_parallelism().unwrap().get() + 4, "{threads}");
    }
    assert_counts(&running.finish().1, &[("verified", 20), ("clients", 300)]);
}

#[test]
fn the_load_follows_reloads_with_no_failure_and_no_new_upload() {
    for (mode, uploads) in [("stateless", 0.0), ("stored-keys", 2.0)] {
        let sandbox = Sandbox::new();
        let build = |rows: String| {
            fs::write(sandbox.path("input"), format!("k,v\n{rows}")).unwrap();
            sandbox.ok("build input -o db --key k");
        };
        build("a,old\n".into());
        let server = sandbox.serve(&format!("db --backend cpu --mode {mode}"));
        // The benchmark is stopped during the reload, so that it cannot end before it.
        let running = Running::start(&sandbox, &server.url, "--clients 2 --rate 2 --seconds 4");
        wait_for("a lookup", || server.metric("gpir_batch_size_sum") > 0.0);
        signal(&running.child, "STOP");
        build((0..3000).map(|key| format!("{key},new {key}\n")).collect());
        server.reload();
        signal(&running.child, "CONT");
        let (status, report) = running.finish();
        assert_eq!(status, Some(0));
        assert_counts(&report, &[("verified", 8)]);
        assert!(report["stale"].as_u64() > Some(0), "{report}");
        assert_eq!(server.metric("gpir_key_uploads_total"), uploads);
    }
}

/// A mock that answers as `old` until it has had one query, and then as `new`. `replace` runs
/// between the two.
fn reloading(mut old: Honest, mut new: Honest, replace: impl FnOnce() + Send + 'static) -> Mock {
    let mut replace = Some(replace);
    Mock::new(move |seen| {
        let response = if replace.is_some() { old.answer(seen) } else { new.answer(seen) };
        if let Some(replace) = replace.take_if(|_| is_query(seen)) {
            replace();
        }
        response
    })
}

#[test]
fn a_new_preset_gets_new_evaluation_keys() {
    let new = Honest::with_preset("line", 10, Preset::Paper);
    let mock = reloading(Honest::new("line", 10), new, || {});
    let (_, report) = bench(&sandbox(), &mock.url, "--clients 1 --rate 3 --seconds 1");
    assert_counts(&report, &[("verified", 3), ("stale", 1), ("uploads", 1)]);
}

#[test]
fn the_server_may_lag_behind_the_file() {
    let sandbox = sandbox();
    sandbox.build("second", "second", 20);
    sandbox.build("third", "third", 30);
    let [db, second, third] = ["db", "second", "third"].map(|name| sandbox.path(name));
    let mock = reloading(Honest::new("line", 10), Honest::new("second", 20), move || {
        fs::rename(second, &db).unwrap();
        thread::sleep(Duration::from_secs(2));
        fs::rename(third, &db).unwrap();
    });
    let (_, report) = bench(&sandbox, &mock.url, "--clients 1 --rate 3 --seconds 1");
    assert_counts(&report, &[("verified", 3), ("stale", 1), ("uploads", 1)]);
}

#[test]
fn a_version_that_the_file_never_had_fails_its_lookups_and_is_not_wrong() {
    let mock = reloading(Honest::new("line", 10), Honest::new("other", 10), || {});
    let (_, report) = bench(&sandbox(), &mock.url, "--clients 1 --rate 2 --seconds 1");
    assert_counts(&report, &[("verified", 1), ("failed", 1), ("errors", 14)]);
    assert!(report["notes"].to_string().contains("which --db has not had"), "{report}");
}

#[test]
fn a_repeated_reply_is_compared_and_one_that_differs_is_wrong() {
    // One client has 64 queries, so the last six lookups repeat the first six.
    let (mut honest, mut queries) = (Honest::offering("line", 10, Mode::Stateless), 0);
    let mock = Mock::new(move |seen| {
        queries += usize::from(is_query(seen));
        match queries {
            66 => honest.answer_damaged(seen),
            67 => http(200, vec![0; 1 << 20]),
            _ => honest.answer(seen),
        }
    });
    let (status, report) = bench(&sandbox(), &mock.url, "--clients 1 --rate 70 --seconds 1");
    assert_eq!(status, Some(2));
    assert_counts(&report, &[("verified", 68), ("decoded", 64), ("wrong", 2)]);
}

#[test]
fn a_wrong_reply_fails_the_run() {
    let mut honest = Honest::new("line", 10);
    let mock = Mock::new(move |seen| honest.answer_damaged(seen));
    let (status, report) = bench(&sandbox(), &mock.url, "--clients 1");
    let queries = mock.routes().matches("query").count();
    assert!(status == Some(2) && report["wrong"] == queries && report["verified"] == 0, "{report}");
}

#[test]
fn a_mode_that_the_server_lacks_is_refused_before_any_upload() {
    let mock = Honest::new("line", 10).serve();
    let args = format!("bench --url {} --db db --mode stateless", mock.url);
    sandbox().refuses(&args, "does not offer stateless lookups");
    assert_eq!(mock.routes(), "info");
}

/// A sandbox whose `db` is encrypted under `key`, and holds the keys in the file `known`.
fn encrypted_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("trees"), "tree,height\nash,35\nelm,40\n").unwrap();
    fs::write(sandbox.path("known"), "\u{feff}ash\r\nelm \r\n").unwrap();
    change_oprf_key(&sandbox);
    sandbox
}

fn change_oprf_key(sandbox: &Sandbox) {
    sandbox.ok("keygen -o new");
    sandbox.ok("build trees --key tree -o db --oprf-key new");
    fs::rename(sandbox.path("new"), sandbox.path("key")).unwrap();
}

#[test]
fn each_lookup_in_an_encrypted_database_has_its_own_evaluation_and_proof() {
    let sandbox = encrypted_sandbox();
    let server = sandbox.serve("db --backend cpu --oprf-key key");
    for flags in ["", "--oprf-key key --keys-from known --mode stored-keys"] {
        let before = server.metric("gpir_oprf_evaluations_total");
        let flags = format!("--clients 1 --rate 10 --seconds 1 {flags}");
        let (status, report) = bench(&sandbox, &server.url, &flags);
        assert_eq!(status, Some(0));
        assert_counts(&report, &[("verified", 10), ("proofs", 10), ("misses", 5)]);
        assert_eq!(server.metric("gpir_oprf_evaluations_total") - before, 10.0);
    }

    let in_process = "bench --db db --backend cpu --batch 2 --batches 1 --json";
    sandbox.refuses(in_process, "give --oprf-key");
    let report: Value = sandbox.ok(&format!("{in_process} --oprf-key key")).parse().unwrap();
    assert!(
        report["verified"] == 6 && report["oprf"]["verified"].as_u64() >= Some(512),
        "{report}"
    );
    sandbox.ok("keygen -o other");
    sandbox.refuses(&format!("bench --url {} --db db --oprf-key other", server.url), "another");
}

#[test]
fn a_bad_proof_makes_a_lookup_wrong_even_if_its_reply_is_right() {
    let sandbox = encrypted_sandbox();
    let server = sandbox.serve("db --backend cpu --oprf-key key --mode stored-keys");
    let (url, mut evaluations) = (server.url.clone(), 0);
    let mock = Mock::new(move |seen| {
        let url = format!("{url}{}", seen.path);
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let response = match seen.body.is_empty() {
            true => agent.get(url).call(),
            false => agent.post(url).send(&seen.body),
        };
        let mut body = response.unwrap().body_mut().read_to_vec().unwrap();
        if seen.path == "/v1/oprf" {
            evaluations += 1;
            // A client's 64 queries repeat, so the last proof waits for the end of the run.
            body[50] ^= u8::from([1, 70].contains(&evaluations));
        }
        http(200, body)
    });
    let (status, report) = bench(&sandbox, &mock.url, "--clients 1 --rate 70 --seconds 1");
    assert_eq!(status, Some(2));
    assert_counts(&report, &[("verified", 68), ("proofs", 68), ("wrong", 2)]);
}

#[test]
fn the_load_follows_a_new_oprf_key() {
    let sandbox = encrypted_sandbox();
    let server = sandbox.serve("db --backend cpu --oprf-key key");
    let flags = "--oprf-key key --keys-from known --clients 1 --rate 2 --seconds 3";
    let running = Running::start(&sandbox, &server.url, flags);
    signal(&running.child, "STOP");
    change_oprf_key(&sandbox);
    server.reload();
    signal(&running.child, "CONT");
    let (_, report) = running.finish();
    assert_counts(&report, &[("verified", 6), ("proofs", 6), ("stale", 1)]);
}

//! The async client's sockets. The conformance suite tests its lookups against real servers.

use crate::concurrency::{CALLS, gathering};
use crate::deadlines::{BUSY, SHORT, stalling};
use crate::support::*;
use gpir::{AsyncRemote, Mode, RemoteOptions};
use std::collections::HashSet;
use std::io::{ErrorKind, Write};
use std::time::Duration;
use tokio::task::{JoinSet, spawn_blocking};

async fn connect_to(mock: &Mock) -> gpir::Result<AsyncRemote> {
    AsyncRemote::connect(&mock.url, &RemoteOptions::default()).await
}

async fn get_side_by_side(remote: &AsyncRemote) {
    let get = |index| {
        let remote = remote.clone();
        async move { assert_eq!(remote.get(index).await.unwrap(), format!("line {index}").as_bytes()) }
    };
    JoinSet::from_iter((0..CALLS as u64).map(get)).join_all().await;
}

#[tokio::test]
async fn calls_overlap_on_connections_that_are_reused_or_else_all_closed() {
    for (keep_alive, connections) in [(true, CALLS), (false, 2 * CALLS)] {
        let mock = gathering(Honest::offering("line", 10, Mode::Stateless));
        let mut options = RemoteOptions::default();
        options.keep_alive = keep_alive;
        let remote = AsyncRemote::connect(&format!("{}/", mock.url), &options).await.unwrap();
        get_side_by_side(&remote).await;
        get_side_by_side(&remote).await;
        let seen = mock.take();
        assert!(seen.iter().all(|seen| mock.url == format!("http://{}", seen.headers["host"])));
        assert_eq!(
            seen.iter().map(|seen| seen.client_port).collect::<HashSet<_>>().len(),
            connections
        );
        // This blocks the runtime's one thread, so no background task can do the closing.
        let closed = if keep_alive { 0 } else { connections };
        wait_for("the connections to close", || mock.closed_connections() == closed);
    }
}

#[tokio::test]
async fn a_dropped_call_closes_its_connection_and_leaves_the_client_usable() {
    let (mock, stalled) = stalling(Mode::StoredKeys, "/v1/keys", b"");
    let remote = connect_to(&mock).await.unwrap();
    tokio::select! {
        outcome = remote.get(1) => panic!("{outcome:?}"),
        heard = spawn_blocking(move || stalled.recv()) => heard.unwrap().unwrap(),
    }
    wait_for("the stalled connection to close", || mock.closed_connections() == 1);
    assert_eq!(remote.get(2).await.unwrap(), b"line 2");
    assert_eq!(mock.routes(), "info keys keys query");
}

#[tokio::test]
async fn a_deadline_ends_a_request_or_a_wait() {
    for response in [&b""[..], BUSY] {
        let mut honest = Honest::offering("line", 10, Mode::Stateless);
        let mock = Mock::raw(move |seen, stream| match seen.path.as_str() {
            "/v1/query" => stream.write_all(response),
            _ => stream.write_all(&honest.answer(seen)),
        });
        let remote = connect_to(&mock).await.unwrap();
        assert_refused(remote.with_deadline(Duration::ZERO).get(1).await, "the deadline passed");
        assert_eq!(mock.routes(), "info");
        assert_refused(remote.with_deadline(SHORT).get(1).await, "the deadline passed");
    }
}

#[tokio::test]
async fn a_closed_or_broken_connection_is_replaced() {
    let (mut honest, mut cut) = (Honest::offering("line", 10, Mode::Stateless), Some(9000));
    let mock = Mock::raw(move |seen, stream| {
        let response = honest.answer(seen);
        let length = cut.take_if(|_| seen.path == "/v1/query").unwrap_or(response.len());
        stream.write_all(&response[..length]).and(Err(ErrorKind::Other.into()))
    });
    assert_eq!(connect_to(&mock).await.unwrap().get(6).await.unwrap(), b"line 6");
    let seen = mock.take();
    assert!(seen.len() == 3 && seen[1].body == seen[2].body);
}

#[tokio::test]
async fn a_hostile_response_is_an_error_and_is_not_asked_for_again() {
    let long_header = format!("HTTP/1.1 200 OK\r\nx: {}\r\n\r\n", "x".repeat(20_000));
    let endless = format!("HTTP/1.1 200 OK\r\ncontent-length: 99999999\r\n\r\n{:20000}", "");
    for (response, kind) in [
        ("SSH-2.0\r\n\r\n".to_owned(), "connection"),
        (long_header, "connection"),
        (endless, "malformed"),
        ("HTTP/1.1 307 X\r\nlocation: /v2\r\ncontent-length: 0\r\n\r\n".to_owned(), "refused"),
    ] {
        let mock = Mock::new(move |_| response.clone().into_bytes());
        assert_eq!(connect_to(&mock).await.unwrap_err().kind(), kind);
        assert_eq!(mock.routes(), "info");
    }
}

#[tokio::test]
async fn https_needs_the_right_authority() {
    let sandbox = Sandbox::new();
    sandbox.build("db", "line", 10);
    sandbox.certify();
    let server =
        sandbox.serve("db --backend cpu --preset compact --tls-cert cert.pem --tls-key key.pem");
    let mut options = RemoteOptions::default();
    // Six retries would take longer than this, and so give another error.
    options.deadline = Some(Duration::from_secs(3));
    let untrusted = AsyncRemote::connect(&server.url, &options).await.unwrap_err();
    assert!(!untrusted.to_string().contains("the last try"), "{untrusted}");

    options.deadline = None;
    assert_refused(AsyncRemote::connect(&server.url, &options).await, "invalid peer certificate");
    options.ca_cert = Some(sandbox.path("ca.pem"));
    let remote = AsyncRemote::connect(&server.url, &options).await.unwrap();
    assert_eq!(remote.get(4).await.unwrap(), b"line 4");
}

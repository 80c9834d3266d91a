//! Deadlines and cancellation. Each server here would otherwise hold a call far longer, and then
//! give it another kind of error.

use crate::support::*;
use gpir::{CancelToken, Error, Mode, Remote, RemoteOptions, SharedRemote};
use std::io::Write;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

pub const SHORT: Duration = Duration::from_millis(200);
pub const BUSY: &[u8] = b"HTTP/1.1 503 X\r\nretry-after: 10\r\ncontent-length: 4\r\n\r\nfull";

fn short_deadline() -> RemoteOptions {
    let mut options = RemoteOptions::default();
    options.deadline = Some(SHORT);
    options
}

/// A server that meets the first request on `path` with `response`, which may be empty or partial.
/// The receiver hears when it has.
pub fn stalling(mode: Mode, path: &'static str, response: &'static [u8]) -> (Mock, Receiver<()>) {
    let (mut honest, (sender, stalled)) = (Honest::offering("line", 10, mode), mpsc::channel());
    let mut sender = Some(sender);
    let mock = Mock::raw(move |seen, stream| match sender.take_if(|_| seen.path == path) {
        Some(sender) => stream.write_all(response).map(|()| _ = sender.send(())),
        None => stream.write_all(&honest.answer(seen)),
    });
    (mock, stalled)
}

#[test]
fn a_deadline_covers_the_retries_of_connecting_and_names_the_last_failure() {
    for (response, cause) in [(&b""[..], "the last try failed"), (BUSY, "status 503: full")] {
        let mock = Mock::new(move |_| response.to_vec());
        // A loaded machine may let the deadline pass before the first try has failed.
        wait_for(cause, || {
            let error = Remote::connect(&mock.url, &short_deadline()).unwrap_err();
            assert_eq!(error.kind(), "deadline");
            // Three tries fit the deadline, and one of the last round may arrive late.
            assert!(mock.take().len() <= 4);
            error.to_string().contains(cause)
        });
    }
    let silent = Mock::raw(|_, _| Ok(()));
    assert_refused(Remote::databases(&silent.url, &short_deadline()), "the deadline passed");
}

#[test]
fn a_cancelled_call_ends_wherever_it_waits_and_leaves_the_client_usable() {
    let partial = b"HTTP/1.1 200 OK\r\ncontent-length: 9000\r\n\r\nabc";
    for response in [&b""[..], partial, BUSY] {
        let (mock, stalled) = stalling(Mode::Stateless, "/v1/query", response);
        let remote = SharedRemote::connect(&mock.url, &RemoteOptions::default()).unwrap();
        let cancel = CancelToken::new();
        thread::scope(|scope| {
            let call = scope.spawn(|| remote.with_cancel(&cancel).get(1));
            stalled.recv().unwrap();
            assert_eq!(remote.get(2).unwrap(), b"line 2");
            cancel.cancel();
            assert_eq!(call.join().unwrap().unwrap_err().kind(), "cancelled");
        });
        if response != BUSY {
            wait_for("the stalled connection to close", || mock.closed_connections() == 1);
        }
        assert_eq!(remote.get(3).unwrap(), b"line 3");

        mock.take();
        assert!(matches!(remote.with_cancel(&cancel).get(1), Err(Error::Cancelled)));
        assert!(matches!(remote.with_deadline(Duration::ZERO).get(1), Err(Error::Deadline { .. })));
        assert_eq!(mock.routes(), "");
    }
}

#[test]
fn a_deadline_ends_the_wait_for_another_calls_upload() {
    let (mock, stalled) = stalling(Mode::StoredKeys, "/v1/keys", b"");
    let remote = SharedRemote::connect(&mock.url, &RemoteOptions::default()).unwrap();
    let cancel = CancelToken::new();
    thread::scope(|scope| {
        scope.spawn(|| remote.with_cancel(&cancel).get(1).unwrap_err());
        stalled.recv().unwrap();
        assert_refused(remote.with_deadline(SHORT).get(2), "the deadline passed");
        cancel.cancel();
    });
    assert_eq!(remote.with_deadline(Duration::MAX).get(3).unwrap(), b"line 3");
    assert_eq!(mock.routes(), "info keys keys query");
}

#[test]
fn connecting_can_be_cancelled() {
    let ((mock, stalled), cancel) = (stalling(Mode::Auto, "/v1/info", b""), CancelToken::new());
    let connect = || SharedRemote::connect_cancellable(&mock.url, &Default::default(), &cancel);
    thread::scope(|scope| {
        let call = scope.spawn(connect);
        stalled.recv().unwrap();
        cancel.cancel();
        assert!(matches!(call.join().unwrap(), Err(Error::Cancelled)));
    });
}

#[test]
fn the_command_has_a_deadline_for_a_url() {
    let (sandbox, (mock, _stalled)) = (Sandbox::new(), stalling(Mode::Auto, "/v1/query", b""));
    let get = format!("get {} --index 4 --deadline", mock.url);
    sandbox.refuses(&format!("{get} 0.5"), "the deadline passed");
    sandbox.refuses(&format!("{get} 0"), "from 0.001 to 86400 seconds");
    sandbox.refuses("get db --index 4 --deadline 1", "flags for a URL do not apply");
    let prompt = Honest::offering("line", 10, Mode::Auto).serve();
    assert_eq!(sandbox.ok(&format!("get {} --index 4 --deadline 600", prompt.url)), "line 4\n");
}

//! Sibling sessions, driven by hand so that each test chooses how their calls interleave.

use crate::support::*;
use gpir::{Error, Mode, Request, Session, Step};
use std::time::Duration;

/// A session that has the info of this server.
fn connected(server: &mut Honest) -> Session {
    let mut session = Session::new("https://pir.example:443").unwrap();
    session.start(&[]).unwrap();
    assert_eq!(exchange(&mut session, server), "/v1/info");
    assert!(matches!(session.step(), Ok(Step::Done(_))));
    session
}

fn asking(root: &Session, index: u64) -> Session {
    let mut session = root.sibling();
    session.start(&[index]).unwrap();
    session
}

#[track_caller]
fn request(session: &mut Session) -> Request {
    match session.step().unwrap() {
        Step::Send(request) => request,
        other => panic!("{other:?}"),
    }
}

/// Has the server answer the session's next request, and gives its path.
#[track_caller]
fn exchange(session: &mut Session, server: &mut Honest) -> &'static str {
    let request = request(session);
    session.receive(&server.respond(&request)).unwrap();
    request.path
}

#[track_caller]
fn wait(session: &mut Session) -> Duration {
    match session.step().unwrap() {
        Step::Wait(time) => time,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn record(session: &mut Session) -> String {
    match session.step().unwrap() {
        Step::Done(mut records) => String::from_utf8(records.remove(0)).unwrap(),
        other => panic!("{other:?}"),
    }
}

/// Two siblings, for records 1 and 2, whose shared evaluation keys the server holds.
fn two_with_keys(root: &Session, server: &mut Honest) -> [Session; 2] {
    let [mut first, mut second] = [1, 2].map(|index| asking(root, index));
    assert!(matches!(first.step(), Ok(Step::SaveKeys(..))));
    wait(&mut second);
    assert_eq!(exchange(&mut first, server), "/v1/keys");
    [first, second]
}

#[test]
fn siblings_make_and_upload_one_set_of_keys_and_query_side_by_side() {
    let mut server = Honest::new("line", 10);
    let root = connected(&mut server);
    let mut calls = two_with_keys(&root, &mut server);
    let queries = calls.each_mut().map(request);
    assert_eq!(queries[0].key_id, queries[1].key_id);

    // A restarted server lacks the keys. Its second 412 arrives after they were uploaded again.
    let mut server = Honest::new("line", 10);
    let refusals = queries.map(|query| server.respond(&query));
    calls[0].receive(&refusals[0]).unwrap();
    assert_eq!(exchange(&mut calls[0], &mut server), "/v1/keys");
    calls[1].receive(&refusals[1]).unwrap();
    assert_eq!(calls.each_mut().map(|call| exchange(call, &mut server)), ["/v1/query"; 2]);
    assert_eq!(calls.each_mut().map(record), ["line 1", "line 2"]);
}

#[test]
fn a_failed_checksum_with_stored_keys_stops_every_sibling() {
    let mut server = Honest::new("line", 10);
    let root = connected(&mut server);
    let [mut failing, mut answered] = two_with_keys(&root, &mut server);
    let mut unsent = asking(&root, 3);
    exchange(&mut answered, &mut server);

    let mut damaged = server.respond(&request(&mut failing));
    damaged.body.last_chunk_mut::<1000>().unwrap().fill(0);
    failing.receive(&damaged).unwrap();
    assert!(matches!(failing.step(), Ok(Step::DeleteKeys(_))));
    // Even a sound reply is not decoded, so a server gets one failure for each secret.
    for outcome in [answered.step().map(drop), unsent.step().map(drop), root.sibling().start(&[1])]
    {
        assert!(matches!(outcome, Err(Error::SecretDiscarded)), "{outcome:?}");
    }
}

#[test]
fn siblings_that_are_declined_together_ask_for_one_info() {
    let root = connected(&mut Honest::offering("line", 10, Mode::Auto));
    let mut declining = Honest::offering("line", 10, Mode::StoredKeys);
    let mut calls = [1, 2].map(|index| asking(&root, index));
    assert_eq!(calls.each_mut().map(|call| exchange(call, &mut declining)), ["/v1/query"; 2]);

    let info = request(&mut calls[0]);
    assert!(!wait(&mut calls[1]).is_zero());
    calls[0].receive(&declining.respond(&info)).unwrap();
    // The caller can restore saved keys before the sibling makes new ones.
    assert!(wait(&mut calls[1]).is_zero());
    assert_eq!([calls[1].mode(), root.sibling().mode()], [Some(Mode::StoredKeys); 2]);
    assert!(matches!(calls[1].step(), Ok(Step::SaveKeys(..))));
}

#[test]
fn a_call_takes_over_from_a_sibling_that_is_dropped_or_stuck() {
    let root = Session::new("https://pir.example:443").unwrap();
    let [mut dropped, mut stuck, mut last] = [1, 2, 3].map(|index| asking(&root, index));
    request(&mut dropped);
    wait(&mut stuck);
    drop(dropped);
    assert_eq!(request(&mut stuck).path, "/v1/info");

    let mut waited = Duration::ZERO;
    while let Step::Wait(time) = last.step().unwrap() {
        waited += time;
        assert!(waited <= Duration::from_secs(2));
    }
    assert_eq!(waited, Duration::from_secs(2));
}

#[test]
fn a_new_layout_reaches_later_calls_and_leaves_an_answered_one_alone() {
    let [mut old, mut new] = ["old", "new"].map(|tag| Honest::offering(tag, 10, Mode::Auto));
    let root = connected(&mut old);
    let [mut early, mut late] = [1, 2].map(|index| asking(&root, index));
    exchange(&mut early, &mut old);
    exchange(&mut late, &mut new);

    let mut next = asking(&root, 3);
    exchange(&mut next, &mut new);
    assert_eq!([record(&mut early), record(&mut next)], ["old 1", "new 3"]);
}

#[test]
fn a_stateless_call_that_is_dropped_while_retrying_makes_the_next_ask_for_the_info() {
    let root = connected(&mut Honest::offering("line", 10, Mode::Auto));
    assert_eq!(request(&mut asking(&root, 1)).path, "/v1/query");
    let mut retrying = asking(&root, 1);
    assert_eq!(request(&mut retrying).path, "/v1/query");
    retrying.connection_failed("reset").unwrap();
    drop(retrying);
    assert_eq!(request(&mut asking(&root, 1)).path, "/v1/info");
}

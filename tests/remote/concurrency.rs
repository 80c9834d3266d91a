//! Calls from many threads on one `SharedRemote`.

use crate::support::*;
use gpir::{Mode, SharedRemote};
use std::collections::HashSet;
use std::io::Write;
use std::thread;

pub const CALLS: usize = 4;

/// A mock that answers queries only once `CALLS` of them are waiting.
pub fn gathering(mut honest: Honest) -> Mock {
    let mut waiting = Vec::new();
    Mock::raw(move |seen, stream| {
        waiting.push((stream.try_clone()?, honest.answer(seen)));
        if seen.path == "/v1/query" && waiting.len() < CALLS {
            return Ok(());
        }
        waiting.drain(..).try_for_each(|(mut stream, response)| stream.write_all(&response))
    })
}

fn get_side_by_side(remote: &SharedRemote) {
    thread::scope(|scope| {
        for index in 0..CALLS as u64 {
            let expected = format!("line {index}").into_bytes();
            scope.spawn(move || assert_eq!(remote.get(index).unwrap(), expected));
        }
    });
}

#[test]
fn calls_overlap_in_both_modes_with_one_info_and_one_upload() {
    for (mode, start) in [(Mode::Stateless, "info"), (Mode::StoredKeys, "info keys")] {
        let mock = gathering(Honest::offering("line", 10, mode));
        get_side_by_side(&SharedRemote::connect(&mock.url, &Default::default()).unwrap());
        assert_eq!(mock.routes(), start.to_owned() + &" query".repeat(CALLS));
    }
}

#[test]
fn connections_are_reused_or_else_all_closed() {
    for (keep_alive, connections) in [(true, CALLS), (false, 2 * CALLS)] {
        let mock = gathering(Honest::offering("line", 10, Mode::Stateless));
        let mut options = in_mode(Mode::Stateless);
        options.keep_alive = keep_alive;
        let remote = SharedRemote::connect(&mock.url, &options).unwrap();
        get_side_by_side(&remote);
        get_side_by_side(&remote);
        let ports: HashSet<_> = mock.take().iter().map(|seen| seen.client_port).collect();
        assert_eq!(ports.len(), connections);
        let closed = if keep_alive { 0 } else { connections };
        wait_for("the connections to close", || mock.closed_connections() == closed);
    }
}

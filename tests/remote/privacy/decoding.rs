//! What a hostile server can learn from how a client deals with the content of its replies.

use crate::support::*;
use gpir::{Database, Error, Format, Keying, Preset, Remote, RemoteOptions};
use std::fs;
use std::process::Stdio;

fn keyed(input: &str) -> Database {
    Database::from_reader(input.as_bytes(), Format::Keyed(Keying::by("k"))).unwrap()
}

#[test]
fn the_connection_closes_before_decoding_if_it_is_not_kept_or_the_cells_are_large() {
    let small = keyed("k\na\n");
    let large = keyed(&format!("k\n{}", "a\n".repeat(20_000)));
    for (database, keep_alive, pad_to) in [(&small, false, 1), (&small, true, 3), (&large, true, 1)]
    {
        let (mut honest, mut queries) = (Honest::of(database, Preset::Compact), 0);
        let mock = Mock::new(move |seen| {
            queries += usize::from(seen.path == "/v1/query");
            if queries == 3 { honest.answer_damaged(seen) } else { honest.answer(seen) }
        });
        let mut options = RemoteOptions::default();
        (options.keep_alive, options.pad_to) = (keep_alive, pad_to);
        let mut remote = Remote::connect(&mock.url, &options).unwrap();
        // A hit, a miss and a failed decoding all find the connection closed already.
        for (calls, (key, found)) in
            [("a", Some(true)), ("b", Some(false)), ("a", None)].into_iter().enumerate()
        {
            assert_eq!(remote.lookup(key).ok().map(|rows| !rows.is_empty()), found);
            wait_for("the connection to close", || mock.closed_connections() == calls + 1);
        }
    }
}

#[test]
fn the_command_closes_its_connection_before_it_prints() {
    // The member is printed as it was asked, which is more than a pipe holds.
    let member = "m".repeat(60_000);
    let database = Database::from_reader(member.as_bytes(), Format::Keyed(Keying::set())).unwrap();
    let (sandbox, mock) = (Sandbox::new(), Honest::of(&database, Preset::Scan).serve());
    let mut command = sandbox.command(&format!("get {} --key {member} {member}", mock.url));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_for("the connection to close", || mock.closed_connections() == 1);
    assert!(child.try_wait().unwrap().is_none());
    assert_eq!(child.wait_with_output().unwrap().stdout.len(), 2 * (member.len() + 1));
}

#[test]
fn dummies_do_not_meet_a_malformed_value_under_hash_0() {
    let sandbox = Sandbox::new();
    let path = sandbox.path("db");
    Database::build(&b"k\na\n"[..], Format::Keyed(Keying::by("k")), &path).unwrap();
    let file = fs::read(&path).unwrap();
    let data = [&[0; 16][..], b"\x01\xC3", &file[64..]].concat();
    let fields = [&file[..16], &2u64.to_le_bytes(), &(data.len() as u64).to_le_bytes()].concat();
    let checksum = blake3::Hasher::new().update(&data).update(&fields).finalize();
    fs::write(&path, [&fields[..], checksum.as_bytes(), &data].concat()).unwrap();

    let mock = Honest::of(&Database::open(&path).unwrap(), Preset::Scan).serve();
    assert_eq!(sandbox.ok(&format!("get {} --key a --pad-to 3", mock.url)), "{\"k\":\"a\"}\n");
}

#[test]
fn a_value_that_is_malformed_or_does_not_decrypt_fails_like_a_checksum() {
    let (sandbox, key) = (Sandbox::new(), gpir::OprfKey::generate().unwrap());
    let (path, input) = (sandbox.path("db"), &b"k\na\n"[..]);
    for encrypted in [false, true] {
        match encrypted {
            true => Database::build_encrypted(
                input,
                Keying::by("k"),
                gpir::Encryption::new(&key),
                &path,
            ),
            false => Database::build(input, Format::Keyed(Keying::by("k")), &path),
        }
        .unwrap();
        // The value starts after the header, the hash and the length.
        let mut file = fs::read(&path).unwrap();
        file[64 + 16 + 1] ^= 0x80;
        let checksum = blake3::Hasher::new().update(&file[64..]).update(&file[..32]).finalize();
        file[32..64].copy_from_slice(checksum.as_bytes());
        fs::write(&path, file).unwrap();

        let (mut honest, key) =
            (Honest::of(&Database::open(&path).unwrap(), Preset::Scan), key.clone());
        let mock = Mock::new(move |seen| match &*seen.path {
            "/v1/oprf" => crate::support::http(200, key.evaluate(&seen.body).unwrap()),
            _ => honest.answer(seen),
        });
        assert_eq!(connect(&mock.url).lookup("a").unwrap_err().kind(), "checksum");
    }
}

#[test]
fn an_index_out_of_range_does_not_hide_a_later_malformed_reply() {
    let (mut honest, reply_bytes) = (Honest::new("line", 10), layout("line", 10).reply_bytes());
    let mock = Mock::new(move |seen| {
        let mut response = honest.answer(seen);
        if seen.path == "/v1/query" {
            let last_reply = response.len() - reply_bytes;
            response[last_reply] = b'X';
        }
        response
    });
    let mut remote = connect(&mock.url);
    for indices in [[0, 1], [10, 1], [1, 10]] {
        assert!(matches!(remote.get_many(&indices), Err(Error::Malformed { .. })), "{indices:?}");
    }
}

//! The preset `scan`: exact bytes, its keys, and what a client gives away.

use crate::support::*;
use gpir::{BackendKind, Client, Error, Format, Layout, Options, Preset, Progress, Server};
use std::sync::{Arc, Mutex};

/// The bytes of data in one cell, and the cells in the narrowest slab.
const CELL: usize = 2040;
const WIDTH: usize = 2048;

fn scan() -> Options {
    let mut options = cpu();
    options.preset = Some(Preset::Scan);
    options
}

/// Fetches the first two and the last two records on the CPU and through WGSL.
#[track_caller]
fn check(input: &[u8], size: usize, planes: usize) {
    let (database, expected) =
        (database(input, Format::Records(size)), Vec::from_iter(input.chunks(size)));
    assert_eq!(database.layout(Some(Preset::Scan)).unwrap().dimensions()[2], planes);
    let last = expected.len() - 1;
    let indices = [0, last.min(1), last.saturating_sub(1), last];
    let mut options = scan();
    options.max_batch = Some(indices.len());
    for backend in [BackendKind::Cpu, BackendKind::Wgpu] {
        options.backend = Some(backend);
        options.kernels = Some(gpir::TreeKernels::Stage);
        let records = fetch(&database, &options, &indices);
        assert!(records == indices.map(|index| expected[index]), "size {size} on {backend}");
    }
}

#[test]
fn sizes_around_one_cell_in_a_part_filled_slab() {
    for (size, planes) in [(CELL - 1, 1), (CELL, 1), (CELL + 1, 2)] {
        check(&noise(5 * size), size, planes);
    }
}

#[test]
fn zeros_and_ones() {
    check(&vec![0; WIDTH * CELL], CELL, 1);
    check(&[0xff; 3], 1, 1);
}

#[test]
fn lines_and_keys() {
    let lines = database(b"ash\n\nbirch\n", Format::Lines);
    assert_eq!(fetch(&lines, &scan(), &[2, 1, 0]), [&b"birch"[..], b"", b"ash"]);

    let mut rows: String = (0..3000).map(|n| format!("key{n},{n}\n")).collect();
    rows += &format!("long,{}\n", "x".repeat(3000));
    let mut server = Server::load(&keyed(&rows), &scan()).unwrap();
    let mut client = join(&mut server);
    for (key, expected) in
        [("key7", Some("7".into())), ("long", Some("x".repeat(3000))), ("no", None)]
    {
        let lookup = client.lookup_key(key).unwrap();
        let rows =
            client.decode_rows(&lookup, &answer(&mut server, lookup.query()).unwrap()).unwrap();
        assert_eq!(rows.first().and_then(|row| row.get("v")), expected.as_deref(), "{key}");
    }
}

#[test]
fn keys_are_those_of_compact_and_a_bad_reply_discards_them() {
    let (mut options, reports) = (scan(), Arc::new(Mutex::new(Vec::new())));
    let seen = reports.clone();
    options.progress =
        Some(Progress::new(move |done, total| seen.lock().unwrap().push((done, total))));
    let mut server =
        Server::load(&database(&noise(9000), Format::Records(3000)), &options).unwrap();
    assert_eq!(*reports.lock().unwrap(), [(0, 2), (1, 2), (2, 2)]);

    let (mut client, (_, mut compact)) = (join(&mut server), connect(&small_database()));
    assert_eq!(compact.layout().preset(), Preset::Compact);
    compact.add_keys(client.keys()).unwrap();
    let paper = Client::new(&small_database().layout(Some(Preset::Paper)).unwrap()).unwrap();
    assert_refused(
        server.add_keys(paper.keys()),
        "made for preset paper, but the database uses scan",
    );

    // A damaged scan query fails the second decryption alone, and a damaged reply the first.
    let lookup = client.lookup(1).unwrap();
    let query = lookup.query();
    assert_refused(answer(&mut server, &query[..query.len() - 1]), "malformed query");
    let reply = answer(&mut server, &patched(query, query.len() - 600, &[0; 600])).unwrap();
    assert!(matches!(client.decode(&lookup, &reply), Err(Error::Checksum)));
    assert!(matches!(client.lookup(1), Err(Error::SecretDiscarded)));

    let mut client = join(&mut server);
    let lookup = client.lookup(1).unwrap();
    let reply = patched(&answer(&mut server, lookup.query()).unwrap(), 500, &[0; 64]);
    assert!(matches!(client.decode(&lookup, &reply), Err(Error::Checksum)));
}

#[test]
fn a_hostile_width_is_refused() {
    let honest = small_database().layout(Some(Preset::Scan)).unwrap().to_bytes();
    let with = |planes: u32, width: u32| {
        patched(&honest, 68, &[planes, width].map(u32::to_le_bytes).concat())
    };
    assert!(Layout::from_bytes(&with(1, 24_576)).is_ok());
    // The last is within each limit, but so noisy that failures would be visible.
    for (planes, width) in
        [(1, 0), (1, 1), (1, 2049), (1, 26_624), (1, u32::MAX), (1030, 2048), (40, 24_576)]
    {
        assert_refused(Layout::from_bytes(&with(planes, width)), "past the limits");
    }
}

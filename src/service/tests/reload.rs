//! Loads and reloads on a device that is slow, small or failing.

use super::fake_gpu::{FakeGpu, PLAINTEXT};
use super::{Fixture, ONE_VERSION, build, compact, eventually};
use crate::{Database, Encryption, Error, Key, Keying, OprfKey, OprfRound};
use std::{fs, thread};

#[test]
fn a_wrong_known_answer_stops_a_reload() {
    let fixture = Fixture::with_memory(3 * ONE_VERSION);
    build(&fixture.folder, "db", 2, 1);
    fixture.gpu.state().corrupts_replies = true;
    assert!(fixture.service.reload().unwrap_err().to_string().contains("known-answer"));
    fixture.gpu.state().corrupts_replies = false;
    assert_eq!(fixture.first_record(), [1; 4]);
}

#[test]
fn the_old_version_serves_while_the_new_one_loads_beside_it() {
    let fixture = Fixture::with_memory(3 * ONE_VERSION);
    let free = fixture.gpu.state().free;
    build(&fixture.folder, "db", 2, 1);
    thread::scope(|scope| {
        let gate = fixture.gpu.load_gate.lock();
        let reload = scope.spawn(|| fixture.service.reload());
        assert_eq!((fixture.first_record(), fixture.health()), (vec![1; 4], 200));
        drop(gate);
        reload.join().unwrap().unwrap();
    });
    assert_eq!(fixture.first_record(), [2; 4]);
    assert_eq!(fixture.gpu.state().free, free);
}

#[test]
fn versions_that_do_not_fit_together_are_swapped_and_the_keys_stay() {
    let fixture = Fixture::with_memory(ONE_VERSION);
    let client = fixture.join();
    build(&fixture.folder, "db", 2, 1);
    thread::scope(|scope| {
        let gate = fixture.gpu.load_gate.lock();
        let reload = scope.spawn(|| fixture.service.reload());
        eventually(|| fixture.health() == 503);
        assert_eq!(fixture.ask(&client, 1), 503);
        drop(gate);
        reload.join().unwrap().unwrap();
    });
    let mut query = client.lookup(0).unwrap().query().to_vec();
    query[8..40].copy_from_slice(&fixture.layout().id());
    assert_eq!(fixture.call("/v1/query", Some(&query)).0, 200);
    assert_eq!(fixture.first_record(), [2; 4]);
}

#[test]
fn a_version_too_large_for_the_card_leaves_the_old_one_loaded() {
    let fixture = Fixture::with_memory(ONE_VERSION);
    build(&fixture.folder, "db", 2, 2);
    fixture.gpu.state().failing_loads = 1;
    assert!(matches!(fixture.service.reload(), Err(Error::DoesNotFit { free: ONE_VERSION, .. })));
    assert_eq!(fixture.first_record(), [1; 4]);
}

#[test]
fn a_failed_swap_brings_the_old_version_back_or_waits_for_the_next_reload() {
    let fixture = Fixture::with_memory(ONE_VERSION);
    build(&fixture.folder, "db", 2, 1);
    fixture.gpu.state().failing_loads = 1;
    fixture.service.reload().unwrap_err();
    assert_eq!((fixture.first_record(), fixture.health()), (vec![1; 4], 200));

    fixture.gpu.state().failing_loads = 2;
    fixture.service.reload().unwrap_err();
    assert_eq!((fixture.health(), fixture.call("/livez", None).0), (503, 200));
    assert_eq!(fixture.service.app.catalog.files_to_retry(), [fixture.folder.path().join("db")]);
    fixture.service.reload().unwrap();
    assert_eq!((fixture.first_record(), fixture.health()), (vec![2; 4], 200));
}

#[test]
fn a_swap_that_cannot_be_undone_stops_only_its_own_database() {
    let folder = tempfile::tempdir().unwrap();
    for (name, byte) in [("db", 1), ("other", 1), ("new", 2)] {
        build(&folder, name, byte, 1);
    }
    let gpu = FakeGpu::with_memory(PLAINTEXT + ONE_VERSION);
    let fixture = Fixture::serve(gpu, folder, &["db", "other"], compact()).unwrap();
    let statuses = || ["/db/v1/info", "/other/v1/info"].map(|path| fixture.call(path, None).0);
    fs::copy(fixture.folder.path().join("new"), fixture.folder.path().join("db")).unwrap();
    fixture.gpu.state().failing_loads = 1;
    fixture.service.reload().unwrap_err();
    fixture.service.health().unwrap();
    assert_eq!(statuses(), [503, 200]);

    build(&fixture.folder, "db", 3, 1);
    fixture.service.reload().unwrap();
    assert_eq!(statuses(), [200, 200]);
}

#[test]
fn a_file_that_is_overwritten_during_its_load_leaves_the_old_version_serving() {
    let fixture = Fixture::with_memory(4 * ONE_VERSION);
    let at = |name| fixture.folder.path().join(name);
    build(&fixture.folder, "larger", 3, 2);
    for bytes in [fs::read(at("larger")).unwrap(), Vec::new()] {
        build(&fixture.folder, "db", 2, 1);
        thread::scope(|scope| {
            let (gate, loads) = (fixture.gpu.load_gate.lock(), fixture.gpu.state().loads_begun);
            let reload = scope.spawn(|| fixture.service.reload());
            eventually(|| fixture.gpu.state().loads_begun > loads);
            fs::write(at("db"), bytes).unwrap();
            drop(gate);
            let error = reload.join().unwrap().unwrap_err().to_string();
            assert!(error.contains("overwritten in place"), "{error}");
        });
        assert_eq!((fixture.first_record(), fixture.health()), (vec![1; 4], 200));
    }
}

#[test]
fn the_service_is_alive_but_not_healthy_during_its_first_load() {
    let folder = tempfile::tempdir().unwrap();
    build(&folder, "db.gpir", 1, 1);
    let gpu = FakeGpu::with_memory(ONE_VERSION);
    let fixture = Fixture::listen(gpu, folder, &["."], compact()).unwrap();
    let statuses =
        || ["/livez", "/healthz", "/db.gpir/v1/info"].map(|path| fixture.call(path, None).0);
    thread::scope(|scope| {
        let gate = fixture.gpu.load_gate.lock();
        let load = scope.spawn(|| fixture.service.app.catalog.start(None));
        eventually(|| fixture.gpu.state().loads_begun > 0);
        assert_eq!(statuses(), [200, 503, 503]);
        let list = String::from_utf8(fixture.call("/v1/databases", None).1).unwrap();
        assert!(list.contains(r#""state":"loading""#), "{list}");
        drop(gate);
        load.join().unwrap().unwrap();
    });
    assert_eq!(statuses(), [200; 3]);
}

#[test]
fn a_folders_file_that_does_not_fit_loads_once_another_has_left() {
    let folder = tempfile::tempdir().unwrap();
    for (name, plaintexts) in [("a.gpir", 1), ("b.gpir", 1), ("huge.gpir", 2)] {
        build(&folder, name, 1, plaintexts);
    }
    let fixture =
        Fixture::serve(FakeGpu::with_memory(ONE_VERSION), folder, &["."], compact()).unwrap();
    let status = |name| fixture.call(&format!("/{name}.gpir/v1/info"), None).0;
    assert_eq!((["a", "b", "huge"].map(status), fixture.health()), ([200, 503, 503], 200));
    fs::remove_file(fixture.folder.path().join("a.gpir")).unwrap();
    assert!(matches!(fixture.service.reload(), Err(Error::DoesNotFit { .. })));
    assert_eq!(["a", "b", "huge"].map(status), [404, 200, 503]);
}

#[test]
fn a_failed_swap_brings_the_old_oprf_key_back_with_its_version() {
    let folder = tempfile::tempdir().unwrap();
    let (db, key_file) = (folder.path().join("db"), folder.path().join("key"));
    let encrypt = || {
        let key = OprfKey::generate().unwrap();
        Database::build_encrypted(&b"ash"[..], Keying::set(), Encryption::new(&key), &db).unwrap();
        let _ = fs::remove_file(&key_file);
        key.save(&key_file).unwrap();
        key.public_key()
    };
    let old = encrypt();
    let fixture = Fixture::serve(FakeGpu::with_memory(ONE_VERSION), folder, &["db"], compact());
    let fixture = fixture.unwrap();
    let served_key = || {
        let round = OprfRound::new(&fixture.layout(), &[Key::Text("ash")]).unwrap();
        round.finish(&fixture.call("/v1/oprf", Some(round.request())).1).unwrap();
        fixture.layout().oprf_public_key().unwrap()
    };
    let new = encrypt();
    fixture.gpu.state().failing_loads = 1;
    fixture.service.reload().unwrap_err();
    assert_eq!(served_key(), old);
    fixture.service.reload().unwrap();
    assert_eq!(served_key(), new);
}

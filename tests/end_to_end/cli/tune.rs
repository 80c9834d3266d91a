//! `tune`, and the profile that it saves.

use super::{Shell, text};
use std::fs;

#[test]
fn later_runs_use_the_saved_profile() {
    let shell = Shell::with_lines();
    let tuned = shell.json("tune --backend wgpu");
    let planned = || shell.json("info db --plan --json --backend wgpu")["plan"].clone();
    assert_eq!(planned()["profile"], tuned);

    let saved = fs::read_dir(shell.path("config/gpir")).unwrap().next().unwrap().unwrap().path();
    let mut edited = tuned;
    edited["batch"] = 7.into();
    fs::write(&saved, edited.to_string()).unwrap();
    assert_eq!(planned()["batch"], 7);

    // A damaged profile is named, and does not touch another backend.
    fs::write(&saved, "{").unwrap();
    shell.refuses("get db --index 1 --backend wgpu", "is not a profile");
    assert_eq!(text(&shell.ok("get db --index 1 --backend cpu").stdout), "line 1\n");
}

#[test]
fn the_cpu_has_nothing_to_tune() {
    Shell::new().refuses("tune --backend cpu", "the cpu backend has nothing to tune");
}

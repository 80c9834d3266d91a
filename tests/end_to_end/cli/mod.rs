//! The `gpir` binary: its outputs, JSON fields and exit status.

mod backends;
mod bench;
mod build;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cluster;
mod costs;
mod encrypted;
mod get;
mod info;
mod keyed;
mod modes;
mod reading;
mod sharding;
mod tune;
mod update;

use serde_json::Value;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use tempfile::TempDir;

/// A folder to run commands in, which also holds their configuration and cache.
struct Shell(TempDir);

impl Shell {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A new folder that holds a database `db`, whose lines are "line 0" to "line 9999".
    fn with_lines() -> Self {
        let shell = Self::new();
        shell.write("input", (0..10_000).map(|i| format!("line {i}\r\n")).collect::<String>());
        shell.ok("build input -o db --lines");
        shell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpir"));
        command.args(args.split_whitespace()).current_dir(self.0.path());
        command
            .env("XDG_CONFIG_HOME", self.path("config"))
            .env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    #[track_caller]
    fn ok(&self, args: &str) -> Output {
        succeed(&mut self.command(args))
    }

    #[track_caller]
    fn json(&self, args: &str) -> Value {
        let stdout = self.ok(args).stdout;
        assert_eq!(text(&stdout).lines().count(), 1);
        serde_json::from_slice(&stdout).unwrap()
    }

    #[track_caller]
    fn refuses(&self, args: &str, message: &str) {
        fail(&mut self.command(args), message);
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    output
}

/// Asserts that the command exits with status 2, with `message` on standard error and nothing on
/// standard output.
#[track_caller]
fn fail(command: &mut Command, message: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert_eq!((status.code(), text(&stdout)), (Some(2), ""), "{command:?}: {}", text(&stderr));
    assert!(text(&stderr).contains(message), "{:?} lacks {message:?}", text(&stderr));
}

#[test]
fn the_demo_shows_a_checked_lookup_and_writes_no_file() {
    let shell = Shell::new();
    let output = shell.ok("demo");
    assert!(text(&output.stdout).contains("prime 31415 is 368443\n   That matches"));
    assert!(text(&output.stdout).contains("no keys to upload"));
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 0);
}

#[test]
fn a_missing_or_unknown_command_is_an_error() {
    Shell::new().refuses("", "Usage: gpir");
    Shell::new().refuses("fetch", "unrecognized subcommand 'fetch'");
}

#[test]
fn closed_pipes_do_not_change_the_exit_status() {
    let shell = Shell::with_lines();
    let cases = [
        ("--help", 0),
        ("demo", 0),
        ("build input -o copy --lines", 0),
        ("info db", 0),
        ("get db --index 1 --backend cpu --preset compact", 0),
        ("get db --index -1 --backend cpu", 2),
    ];
    for (args, code) in cases {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = shell.command(args);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(code), "{args}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let shell = Shell::with_lines();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    fail(shell.command("info db").stdout(full), "cannot write to standard output");
}

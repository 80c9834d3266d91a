//! The how-to pages: their `sh` blocks run as typed, and must print their `text` blocks.

use crate::support::Sandbox;
use std::path::Path;
use std::process::Command;

/// The blocks in one language, joined.
fn blocks(page: &str, language: &str) -> String {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn follow(page: &str) {
    let sandbox = Sandbox::new();
    let gpir = sandbox.command("");
    let folder = Path::new(gpir.get_program()).parent().unwrap();
    // A page that fails part of the way must not leave its server running.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", blocks(page, "sh"));
    let output = Command::new("timeout")
        .args(["600", "bash", "-euo", "pipefail", "-c", &script])
        .current_dir(sandbox.path(""))
        .envs(gpir.get_envs().map(|(name, value)| (name, value.unwrap_or_default())))
        .env_remove("GPIR_TOKEN")
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .output()
        .unwrap();
    let [printed, notes] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{notes}");
    assert!(!printed.is_empty());
    assert_eq!(printed, blocks(page, "text"), "{notes}");
}

/// This page also updates a database under a running server, which loads it on SIGHUP.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn the_password_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-passwords.md"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Debian's ieee-data")]
fn the_vendor_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-vendors.md"));
}

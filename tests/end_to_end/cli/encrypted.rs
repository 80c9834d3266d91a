//! `gpir keygen`, and `--oprf-key` on the commands that work on a file.

use super::{Shell, text};
use std::fs;

const ENGINE: &str = "--backend cpu --preset compact";

/// A folder with an OPRF key `key` and an encrypted database `db`, and the public key.
fn encrypted() -> (Shell, String) {
    let shell = Shell::new();
    let public_key = text(&shell.ok("keygen -o key").stdout).trim_end().to_owned();
    shell.write("input", "tree,height\nalder,twenty\nbirch,thirty\n");
    shell.ok("build input -o db --key tree --oprf-key key");
    (shell, public_key)
}

#[test]
fn keygen_makes_a_private_file_once_and_prints_only_the_public_key() {
    let shell = Shell::new();
    let output = shell.ok("keygen -o key");
    let saved = fs::read_to_string(shell.path("key")).unwrap();
    let (_, secret) = saved.trim_end().split_once(':').unwrap();
    let public_key = gpir::OprfKey::load(shell.path("key")).unwrap().public_key();
    assert_eq!(text(&output.stdout), format!("{public_key}\n"));
    assert!(!text(&output.stderr).contains(secret));
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(shell.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    shell.refuses("keygen -o key", "exists, and is left as it is");
    shell.refuses("keygen -o -", "never printed");
    shell.refuses("keygen -o no/folder", "cannot write");
    assert_eq!(fs::read_to_string(shell.path("key")).unwrap(), saved);
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 1);
    assert_ne!(shell.ok("keygen -o other").stdout, output.stdout);
}

#[test]
fn a_database_is_built_described_updated_and_read_with_its_key() {
    let (shell, public_key) = encrypted();
    assert_eq!(shell.json("info db --json")["oprf_public_key"], public_key);
    assert!(text(&shell.ok("info db").stdout).contains(&format!("OPRF public key {public_key}")));
    shell.write("upserts", "tree,height\ncedar,forty\n");
    shell.write("deletes", "alder\n");
    shell.ok("update db --upsert upserts --delete deletes --oprf-key key");
    let get = format!("get db --oprf-key key --key birch cedar alder --pad-to 4 {ENGINE}");
    let output = shell.command(&get).output().unwrap();
    let rows =
        "{\"tree\":\"birch\",\"height\":\"thirty\"}\n{\"tree\":\"cedar\",\"height\":\"forty\"}\n";
    assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), rows));

    let (file, saved) = (fs::read(shell.path("db")).unwrap(), fs::read(shell.path("key")).unwrap());
    let digits = &saved[saved.len() - 65..][..64];
    let (seed, hash) = (hex::decode(digits).unwrap(), blake3::hash(b"birch"));
    for secret in [&b"birch"[..], b"thirty", b"forty", &hash.as_bytes()[..16], digits, &seed] {
        assert!(!file.windows(secret.len()).any(|bytes| bytes == secret), "{secret:?}");
    }
}

#[test]
fn a_missing_wrong_or_needless_key_is_an_error() {
    let (shell, public_key) = encrypted();
    shell.ok("keygen -o other");
    shell.ok("build input -o plain --key tree");
    for command in ["get DB --key alder", "update DB --upsert input"] {
        let on = |db, flag| format!("{} {flag}", command.replace("DB", db));
        shell.refuses(&on("db", ""), &format!("whose public key is {public_key}"));
        shell.refuses(&on("db", "--oprf-key other"), "built with another OPRF key");
        shell.refuses(&on("db", "--oprf-key absent"), "cannot read the OPRF key");
        shell.refuses(&on("plain", "--oprf-key key"), "is not encrypted");
    }
    shell.refuses("build input -o lines --lines --oprf-key key", "cannot be used with");
}

#[test]
fn a_build_neither_replaces_its_key_nor_stores_it() {
    let (shell, _) = encrypted();
    shell.refuses("build input -o ./key --key tree --oprf-key key", "is an OPRF key");
    shell.refuses("build input -o key --key tree", "is an OPRF key");
    shell.refuses("build . -o files --files --oprf-key key", "holds the OPRF key");
    shell.ok("update db --upsert input --oprf-key key");
}

#[test]
fn no_error_quotes_a_secret_key() {
    let (shell, _) = encrypted();
    let key = fs::read_to_string(shell.path("key")).unwrap();
    let (key, digits) = (key.trim(), key.split_once(':').unwrap().1);
    for args in [
        format!("get db --key alder --oprf-key {key}"),
        format!("get db --key alder --oprf-public-key={key}"),
        "build key -o other --key tree".into(),
    ] {
        let output = shell.command(&args).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(error.contains("secret") && !error.contains(&digits[..8]), "{error}");
    }
}

#[test]
fn a_key_file_is_read_as_editors_save_it_and_nothing_else_is_taken_for_one() {
    let (shell, public_key) = encrypted();
    let saved = fs::read_to_string(shell.path("key")).unwrap();
    let line = saved.trim_end();
    let windows = format!("\u{feff} {line} \r\n\r\n");
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for variant in [line.as_bytes(), windows.as_bytes(), &utf16] {
        shell.write("copy", variant);
        shell.ok("update db --upsert input --oprf-key copy");
    }
    let refused = [
        (String::new(), "is not an OPRF secret key"),
        (public_key, "not the public key"),
        (line[..line.len() - 2].into(), "is damaged"),
        (saved.repeat(2), "is damaged"),
        (format!("{line}{:2000}x", ""), "is damaged"),
    ];
    for (content, cause) in refused {
        shell.write("copy", content);
        shell.refuses("build input -o db --key tree --oprf-key copy", cause);
    }
}

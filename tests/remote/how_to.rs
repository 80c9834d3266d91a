//! The how-to pages: their `sh` blocks run as typed, and must print their `text` blocks.

use crate::support::{Postgres, Sandbox};
use std::path::Path;
use std::process::Command;

/// The blocks in one language, joined.
fn blocks(page: &str, language: &str) -> String {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// A command that runs a Bash script in the sandbox, with `gpir` on the path.
fn bash(sandbox: &Sandbox, script: &str) -> Command {
    let gpir = sandbox.command("");
    let folder = Path::new(gpir.get_program()).parent().unwrap();
    // A script that fails part of the way must not leave its server running.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}");
    let mut command = Command::new("timeout");
    command
        .args(["600", "bash", "-euo", "pipefail", "-c", &script])
        .current_dir(sandbox.path(""))
        .envs(gpir.get_envs().map(|(name, value)| (name, value.unwrap_or_default())))
        .env_remove("GPIR_TOKEN")
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    command
}

/// Runs a command that must succeed, and returns its standard output and its standard error.
fn outputs(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{}", texts[1]);
    texts
}

fn follow(page: &str) {
    expect_output(page, &mut bash(&Sandbox::new(), &blocks(page, "sh")));
}

fn expect_output(page: &str, script: &mut Command) {
    let [printed, notes] = outputs(script);
    assert!(!printed.is_empty());
    assert_eq!(printed, blocks(page, "text"), "{notes}");
}

/// This page also updates a database under a running server, which loads it on SIGHUP.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn the_password_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-passwords.md"));
}

/// This page also revokes a token, and changes the OPRF key under a running server.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn the_caller_id_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-caller-id.md"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Debian's ieee-data")]
fn the_vendor_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-vendors.md"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn the_blocklist_page_works_as_typed() {
    follow(include_str!("../../docs/how-to-blocklist.md"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn the_exports_page_works_as_typed() {
    let page = include_str!("../../docs/how-to-exports.md");
    let (sandbox, postgres) = (Sandbox::new(), Postgres::start());
    // A `&&` list does not stop the script, but the lookup after a failed recipe does.
    let mut script = bash(&sandbox, &blocks(page, "sh"));
    postgres.direct(&mut script);
    expect_output(page, &mut script);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs GNU coreutils")]
fn a_file_that_needs_exporting_is_named_and_the_advice_works() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::start());
    let run = |script: &str| {
        let mut command = bash(&sandbox, script);
        postgres.direct(&mut command);
        let [printed, _] = outputs(command.env("PGDATABASE", "postgres"));
        printed
    };
    run(r#"table="CREATE TABLE trees AS SELECT 'ash' AS tree, NULL AS height"
        duckdb duck -c "$table; COPY trees TO 'parquet' (FORMAT parquet)"
        psql -Xc "$table"
        pg_dump --format custom >dump
        psql -Xc 'COPY trees TO STDOUT (FORMAT binary)' >copy"#);
    let files = [
        ("parquet", "a Parquet file"),
        ("duck", "a DuckDB database"),
        ("dump", "pg_dump's custom format"),
        ("copy", "PostgreSQL's binary COPY format"),
    ];
    for (file, format) in files {
        let build = format!("build {file} -o db --key tree");
        sandbox.refuses(&build, &format!("{format}, not text"));
        let refusal = String::from_utf8(sandbox.command(&build).output().unwrap().stderr).unwrap();
        let advice = refusal.split('`').nth(1).unwrap().replace("FILE", file);
        assert_eq!(run(&advice.replace("NAME", "trees")), "tree,height\nash,\n", "{advice}");
    }
}

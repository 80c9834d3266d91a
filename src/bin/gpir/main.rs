//! The `gpir` command.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod bench;
mod build;
#[cfg(feature = "cuda")]
mod cluster;
mod cost;
mod demo;
mod devices;
mod encryption;
mod engine;
mod get;
mod info;
mod input;
mod keygen;
mod mode;
mod network;
mod output;
mod parse;
// The library keeps this module private, so the binary compiles the same file.
#[path = "../../plural.rs"]
mod plural;
mod reading;
mod secrets;
mod serve;
mod shapes;
mod sharding;
mod traffic;
mod tune;
mod update;

use clap::Parser;
use std::process::ExitCode;

/// Private information retrieval on GPUs: fetch a record without the server learning which
#[derive(Parser)]
#[command(
    name = "gpir",
    version,
    after_help = "Exit status: 0 done, 1 a key was not found, 2 any error."
)]
enum Command {
    /// Show one private lookup, with no files and no GPU
    Demo,
    /// List each backend's devices, and the one that `--backend auto` takes
    Devices(devices::Args),
    /// Make an OPRF key, which encrypts a database so that clients learn only what they ask for
    Keygen(keygen::Args),
    /// Make a database file from CSV, TSV, JSON Lines, a list of keys, a folder, lines or records
    Build(build::Args),
    /// Add, replace and delete keys in a database file
    Update(update::Args),
    /// Describe a database and its costs, given its file, its URL or just its size
    Info(info::Args),
    /// Look up records privately, by index or by key, on a server or in a local file
    Get(get::Args),
    /// Answer queries over HTTP, in batches that all clients share
    Serve(Box<serve::Args>),
    /// Hold a shard for a server on another machine, over NCCL
    #[cfg(feature = "cuda")]
    Worker(cluster::Worker),
    /// Measure throughput and latency, and check every reply
    Bench(bench::Args),
    /// Find the fastest settings for this GPU, and save them for later runs
    Tune(tune::Args),
}

fn main() -> ExitCode {
    // Mesa's Vulkan layer for choosing a GPU asks the desktop session, and prints errors if there
    // is none. This variable turns the layer off.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    secrets::expect_none_in_arguments().and_then(|()| run(Command::parse())).unwrap_or_else(
        |error| {
            output::note(secrets::redact(&format!("error: {error:#}")));
            ExitCode::from(2)
        },
    )
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Build(_) | Command::Update(_)) {
        output::log_as_notes();
    }
    let outcome = match command {
        Command::Demo => demo::run(),
        Command::Devices(args) => devices::run(&args),
        Command::Keygen(args) => keygen::run(&args),
        Command::Build(args) => build::run(&args),
        Command::Update(args) => update::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Get(args) => return get::run(&args),
        Command::Serve(args) => serve::run(&args),
        #[cfg(feature = "cuda")]
        Command::Worker(args) => cluster::work(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Tune(args) => tune::run(&args),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

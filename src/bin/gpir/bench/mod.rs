//! `gpir bench`: throughput and latency, with every reply checked.

mod ablation;
mod clients;
mod data;
mod load;
mod measure;
mod oprf;
mod report;

use crate::engine::{self, Engine};
use crate::get::AskedKeys;
use crate::mode::ModeFlag;
use crate::network::Network;
use crate::{output, parse};
use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use clients::Clients;
use gpir::{Database, Mode, OprfKey};
use load::{AnswerFiles, Load};
use measure::Run;
use oprf::OprfReport;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const DEFAULT_CLIENTS: usize = 32;
const MAX_CLIENTS: usize = 10_000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    /// Measure on this much random data, such as 2GiB
    #[arg(long, value_name = "S", group = "source", value_parser = parse::size)]
    size: Option<u64>,
    /// The size of each random record
    #[arg(long, value_name = "N", default_value = "2000", conflicts_with = "db")]
    #[arg(value_parser = parse::record_size)]
    record_size: usize,
    /// Measure on this database file
    #[arg(long, group = "source")]
    db: Option<PathBuf>,
    /// The OPRF key of an encrypted --db. With --url, only --keys-from needs it
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    oprf_key: Option<PathBuf>,
    /// The kind of lookup to measure; auto is stateless wherever the database or the server allows
    /// that
    #[arg(long, default_value = "auto")]
    mode: ModeFlag,
    /// Queries in a batch, each from its own client, from 1 to 512 [default: the profile's]
    #[arg(long, value_name = "B", value_parser = parse::batch())]
    batch: Option<usize>,
    /// Batches in each timed pass, from 1 to 1000 [default: 20 on a GPU, otherwise 2]
    #[arg(long, value_name = "K", value_parser = RangedU64ValueParser::<usize>::from(1..=1000))]
    batches: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Start from the plainest server, add one optimisation at a time, and measure each, with
    /// stored keys
    #[arg(long, conflicts_with_all = ["preset", "width", "kernels", "rowsel"])]
    ablation: bool,
    /// Measure the running server at this URL, which serves --db
    #[arg(long, requires = "db")]
    #[arg(conflicts_with_all = ["size", "batch", "batches", "ablation"])]
    url: Option<String>,
    /// With --url, the number of clients, each with its own connection and any evaluation keys
    /// [default: 32, or a tenth of --rate if that is more]
    #[arg(long, value_name = "N", value_parser = clients())]
    clients: Option<usize>,
    /// With --url, start this many lookups a second whatever the server does, and count latency
    /// from when each was due, with that of a short warm-up shown apart [default: a client asks
    /// again as soon as it has its reply]
    #[arg(long, value_name = "R", value_parser = rate)]
    rate: Option<f64>,
    /// With --url, how many seconds to send queries for [default: 10]
    #[arg(long, value_name = "S", value_parser = parse::seconds)]
    seconds: Option<Duration>,
    /// With --url and an encrypted database, keys that it holds, one a line, so that their rows are
    /// decrypted [default: entries are compared as they are stored]
    #[arg(long, value_name = "FILE", requires = "oprf_key")]
    keys_from: Option<PathBuf>,
    #[command(flatten)]
    network: Option<Network>,
    #[command(flatten)]
    engine: Option<Engine>,
}

fn clients() -> RangedU64ValueParser<usize> {
    (1..=MAX_CLIENTS as u64).into()
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.01..=1e6).contains(rate));
    rate.ok_or("it must be from 0.01 to 1000000 lookups a second")
}

pub fn run(args: &Args) -> Result<()> {
    if let (Some(url), Some(db)) = (&args.url, &args.db) {
        ensure!(
            args.engine.is_none(),
            "engine flags do not apply to --url: the server chose its own"
        );
        return over_http(url, db, args);
    }
    let load_flags = args.clients.is_some() || args.rate.is_some() || args.seconds.is_some();
    ensure!(
        !load_flags && args.keys_from.is_none() && args.network.is_none(),
        "--clients, --rate, --seconds, --keys-from and flags for a URL need --url"
    );
    in_process(args)
}

fn over_http(url: &str, db: &Path, args: &Args) -> Result<()> {
    let mut options = args.network.clone().unwrap_or_default().options()?;
    options.mode = args.mode.into();
    let length = args.seconds.unwrap_or(Duration::from_secs(10));
    // That many clients keep up with the rate for as long as a lookup takes under 100 ms.
    let enough = args.rate.map_or(0, |rate| (rate / 10.0) as usize);
    let clients = args.clients.unwrap_or(enough.clamp(DEFAULT_CLIENTS, MAX_CLIENTS));
    let keys = args.keys_from.as_ref().map(|path| AskedKeys::from_file(path, None)).transpose()?;
    let files = AnswerFiles { db: db.into(), oprf_key: args.oprf_key.clone(), keys };
    let report = load::measure(url, &options, files, Load { clients, rate: args.rate, length })?;
    if args.json {
        output::print_json(&report)?
    } else {
        output::print(report.text())?
    }
    report.check()
}

fn in_process(args: &Args) -> Result<()> {
    let mut mode = args.mode.into();
    if args.ablation {
        ensure!(mode != Mode::Stateless, "--ablation measures stored keys; drop --mode stateless");
        mode = Mode::StoredKeys;
    }
    let mut options = args.engine.clone().unwrap_or_default().options(mode)?;
    options.max_batch = args.batch;
    let probe = engine::probe(&options)?;
    let (warm_up, batches) = if probe.device.hardware { (3, 20) } else { (1, 2) };
    let run = Run { options, warm_up, batches: args.batches.unwrap_or(batches), overlap: true };

    let oprf_key = args.oprf_key.as_ref().map(OprfKey::load).transpose()?;
    let start = Instant::now();
    let (database, opening) = match (&args.db, args.size) {
        (Some(path), _) => (Database::open(path)?, start.elapsed()),
        (None, size) => {
            let size = size.expect("clap requires --size or --db");
            let (record_size, preset) = (args.record_size, run.options.preset);
            (data::random_database(size, record_size, preset, &probe.device)?, Duration::ZERO)
        }
    };

    database.check_oprf_key(oprf_key.as_ref())?;

    let (verified, wrong) = if args.ablation {
        let ablation = ablation::measure(&database, opening, run)?;
        if args.json {
            output::print_json(&ablation)?
        } else {
            output::print(ablation.text())?
        }
        ablation.reply_counts()
    } else {
        let mut report = run.measure(&database, opening, &mut Clients::default())?;
        let measure_oprf = |key| OprfReport::measure(&database.layout(run.options.preset)?, key);
        report.oprf = oprf_key.as_ref().map(measure_oprf).transpose()?;
        if args.json {
            output::print_json(&report)?
        } else {
            output::print(report.text())?
        }
        let proofs = report.oprf.map_or((0, 0), |oprf| (oprf.verified, oprf.wrong));
        (report.verified + proofs.0, report.wrong + proofs.1)
    };
    ensure!(wrong == 0, "{wrong} of {} replies were wrong", verified + wrong);
    Ok(())
}

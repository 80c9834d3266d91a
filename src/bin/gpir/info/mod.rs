//! `gpir info`: a database's contents and layout, and the plan for serving it.

mod cards;
mod databases;
mod modes;
mod plan;
mod presets;
mod subject;

use crate::engine::Engine;
use crate::mode::{self, ModeFlag};
use crate::network::{self, Network};
use crate::output::{self, bytes};
use crate::parse;
use crate::plural::counted;
use crate::shapes::TableShapes;
use crate::traffic::Traffic;
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use gpir::{Database, FieldType, Layout, Mode, Remote};
use serde_json::{Value, json};
use std::path::PathBuf;
use subject::{SizeFlags, Subject};

#[derive(clap::Args)]
pub struct Args {
    /// The database file, or its URL on a server. A server with no database at its root gives the
    /// list of its databases
    #[arg(value_name = "DB|URL", required_unless_present = "records")]
    db: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also show the device, the kernels and the memory that a server would use, without loading
    /// the database
    #[arg(long)]
    plan: bool,
    /// The batch size to plan for, from 1 to 512 [default: the profile's]
    #[arg(long, value_name = "B", requires = "plan", value_parser = parse::batch())]
    batch: Option<usize>,
    /// Describe a server that answers these kinds of query [default: auto, which is both]
    #[arg(long)]
    mode: Option<ModeFlag>,
    #[command(flatten)]
    size_flags: SizeFlags,
    #[command(flatten)]
    network: Option<Network>,
    #[command(flatten)]
    engine: Option<Engine>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(sizes) = args.size_flags.sizes()? {
        ensure!(args.network.is_none(), "flags for a URL do not apply to --records");
        return describe(&Subject::Sizes(sizes), args);
    }
    let db = args.db.as_ref().expect("clap requires DB or --records");
    let file_flags = args.engine.is_some() || args.plan;
    match network::url(db, file_flags, args.network.is_some())? {
        Some(url) => describe_server(url, args),
        None => describe(&Subject::File(Database::open(db)?.into()), args),
    }
}

fn describe_server(url: &str, args: &Args) -> Result<()> {
    ensure!(args.mode.is_none(), "--mode does not apply to a URL: the server chose its own");
    let options = args.network.clone().unwrap_or_default().options()?;
    let remote = match Remote::connect(url, &options) {
        Ok(remote) => remote,
        Err(error) => return databases::list_instead(error, url, &options, args.json),
    };
    let (layout, offered) = (remote.layout(), remote.offered_mode());
    if args.json {
        return output::print_json(&database_json(None, layout, offered));
    }
    output::print(database_text(None, layout, offered))
}

fn describe(subject: &Subject, args: &Args) -> Result<()> {
    let offered = args.mode.map_or(Mode::Auto, Mode::from);
    let mut options = args.engine.clone().unwrap_or_default().options(offered)?;
    options.max_batch = args.batch;
    let layout = subject.layout(&options)?;
    let plan = args.plan.then(|| subject.plan(&options)).transpose()?;
    let presets = presets::compare(subject, &options)?;
    let cards = gpir::fit_cards(&layout, &options)?;
    if subject.database().is_none() && !layout.is_keyed() && !layout.holds_lines() {
        output::note("these figures are for lookups by index; for lookups by key, add --keyed");
    }
    if args.json {
        let mut info = database_json(Some(subject), &layout, offered);
        (info["presets"], info["cards"]) = (json!(presets), json!(cards));
        if let Some(plan) = &plan {
            info["plan"] = plan::json(plan);
        }
        return output::print_json(&info);
    }
    let plan = plan.as_ref().map(plan::text).unwrap_or_default();
    let text = database_text(Some(subject), &layout, offered);
    output::print(text + &presets::text(&presets) + &cards::text(&cards) + &plan)
}

/// The kind of database: its name in JSON, and its count of records in words.
fn kind(layout: &Layout) -> (&'static str, String) {
    let records = layout.records();
    match (layout.is_set(), layout.is_keyed(), layout.holds_lines()) {
        (true, ..) => ("set", counted(records, "key") + " of a set"),
        (_, true, _) => ("keyed", counted(records, "key")),
        (.., true) => ("lines", counted(records, "line")),
        _ => ("records", format!("{records} of fixed size")),
    }
}

/// Whether the layout is an estimate, whose version and columns are placeholders.
fn is_estimate(subject: Option<&Subject>) -> bool {
    matches!(subject, Some(Subject::Sizes(_)))
}

/// The fewest lookups of a new client that take more bytes than the whole database. A layout alone
/// does not give the database's size, so its capacity stands in, and the result is an upper bound.
fn break_even(subject: Option<&Subject>, layout: &Layout, offered: Mode) -> u64 {
    let download_bytes = subject.map_or(layout.capacity_bytes(), Subject::bytes);
    Traffic::of(layout, offered).lookups_past(download_bytes)
}

/// The output of `--json`. `subject` is `None` for a URL, and the fields that a layout alone cannot
/// give are then left out. `offered` is the server's mode.
fn database_json(subject: Option<&Subject>, layout: &Layout, offered: Mode) -> Value {
    let (tables, is_real) = (json!(TableShapes::from(layout)), !is_estimate(subject));
    let (keyed, break_even) = (layout.is_keyed() && is_real, break_even(subject, layout, offered));
    let mut info = json!({
        "format": kind(layout).0,
        "estimated": (!is_real).then_some(true),
        "records": layout.records(),
        "rows": subject.and_then(Subject::database).filter(|_| keyed).map(Database::row_count),
        "columns": keyed.then(|| layout.columns()),
        "ignore_case": keyed.then(|| layout.ignores_case()),
        "key_type": layout.key_type().filter(|_| keyed).map(|it| it.to_string()),
        "column_types": keyed.then(|| type_names(layout)),
        "oprf_public_key": layout.oprf_public_key().map(|key| key.to_string()),
        "db_bytes": subject.map(Subject::bytes),
        "record_bytes": subject.map(Subject::longest_record),
        "version": is_real.then(|| hex::encode(layout.version())),
        "preset": layout.preset().to_string(),
        "shape": tables["shape"],
        "tables": tables["tables"],
        "capacity_bytes": layout.capacity_bytes(),
        "fill": subject.map(|subject| subject.fill(layout)),
        "key_bytes": layout.key_bytes(),
        "query_bytes": layout.query_bytes(),
        "reply_bytes": layout.reply_bytes(),
        "failure_log2": layout.failure_log2(),
        "mode": mode::taken(layout, offered).to_string(),
        "modes": modes::json(layout, offered),
        "break_even_lookups": subject.map(|_| break_even),
        "break_even_lookups_at_most": subject.is_none().then_some(break_even),
        "false_positive_log2": layout.false_positive_log2(),
    });
    info.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    info
}

fn type_names(layout: &Layout) -> Vec<String> {
    layout.column_types().iter().map(FieldType::to_string).collect()
}

fn database_text(subject: Option<&Subject>, layout: &Layout, offered: Mode) -> String {
    let (records, is_real) = (kind(layout).1, !is_estimate(subject));
    let with_columns = layout.is_keyed() && !layout.is_set() && is_real;
    let matching = match layout.key_type() {
        _ if layout.ignores_case() => ", in any case".into(),
        None | Some(FieldType::Text) => String::new(),
        Some(binary) => format!(", as {binary}"),
    };
    let has_binary_column = layout.column_types().iter().any(|&it| it != FieldType::Text);
    let chance = |log2: f64| format!("2^{} for each lookup", log2.ceil());
    let fields = [
        Some(("records", records + &matching)),
        subject
            .and_then(Subject::database)
            .filter(|_| with_columns)
            .map(|database| ("rows", database.row_count().to_string())),
        // The column names may come from an untrusted server, so they are escaped.
        with_columns.then(|| ("columns", format!("{:?}", layout.columns()))),
        has_binary_column.then(|| ("column types", type_names(layout).join(", "))),
        layout.oprf_public_key().map(|key| ("OPRF public key", key.to_string())),
        subject.map(|subject| ("data", bytes(subject.bytes()))),
        subject.map(|subject| ("longest record", bytes(subject.longest_record() as u64))),
        is_real.then(|| ("version", hex::encode(layout.version()))),
        Some(("preset", layout.preset().to_string())),
        Some(("shape", TableShapes::from(layout).to_string())),
        subject.map(|subject| ("fill", format!("{:.1}%", 100.0 * subject.fill(layout)))),
        layout.false_positive_log2().map(|log2| ("false positives", chance(log2))),
    ];
    let lookups = counted(break_even(subject, layout, offered), "lookup");
    let download = match subject {
        Some(subject) => format!("({}) is cheaper than {lookups}", ByteSize(subject.bytes())),
        None => format!("is cheaper than {lookups}, and perhaps than fewer"),
    };
    let (fields, modes) =
        (output::fields(fields.into_iter().flatten()), modes::text(layout, offered));
    if layout.oprf_public_key().is_some() {
        // A download is of no use without the OPRF, so there is nothing to compare with it.
        return format!(
            "{fields}{modes}\nThe database is encrypted, so each call starts with an OPRF round.\n"
        );
    }
    format!("{fields}{modes}\nDownloading the whole database {download}.\n")
}

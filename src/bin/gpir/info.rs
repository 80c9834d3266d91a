//! `gpir info`: a database's contents and layout, and the plan for serving it.

use crate::engine::Engine;
use crate::network::{self, Network};
use crate::output::{self, Tables, bytes};
use crate::{parse, presets, sharding};
use anyhow::Result;
use bytesize::ByteSize;
use gpir::{Database, Layout, PlanReport, Remote, Server, TreeLevel};
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The database file, or its URL on a server
    #[arg(value_name = "DB|URL")]
    db: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Add the device, the kernels and the memory that a server would use, loading nothing
    #[arg(long)]
    plan: bool,
    /// The batch size to plan for, from 1 to 256 [default: the profile's]
    #[arg(long, value_name = "B", requires = "plan", value_parser = parse::batch())]
    batch: Option<usize>,
    #[command(flatten)]
    network: Option<Network>,
    #[command(flatten)]
    engine: Option<Engine>,
}

pub fn run(args: &Args) -> Result<()> {
    let file_flags = args.engine.is_some() || args.plan;
    match network::url(&args.db, file_flags, args.network.is_some())? {
        Some(url) => of_server(url, args),
        None => of_file(args),
    }
}

fn of_server(url: &str, args: &Args) -> Result<()> {
    let remote = Remote::connect(url, &args.network.clone().unwrap_or_default().options()?)?;
    if args.json {
        return output::print_json(&database_json(None, remote.layout()));
    }
    output::print(database_text(None, remote.layout()))
}

fn of_file(args: &Args) -> Result<()> {
    let mut options = args.engine.clone().unwrap_or_default().options()?;
    options.max_batch = args.batch;
    let database = Database::open(&args.db)?;
    let layout = database.layout(options.preset)?;
    let plan = args.plan.then(|| Server::plan(&database, &options)).transpose()?;
    let presets = presets::compare(&database)?;
    if args.json {
        let mut info = database_json(Some(&database), &layout);
        info["presets"] = json!(presets);
        if let Some(plan) = &plan {
            info["plan"] = plan_json(plan);
        }
        return output::print_json(&info);
    }
    let plan = plan.as_ref().map(plan_text).unwrap_or_default();
    output::print(database_text(Some(&database), &layout) + &presets::text(&presets) + &plan)
}

/// Its name in JSON, and what its records are called.
fn format(layout: &Layout) -> (&'static str, &'static str) {
    match (layout.is_set(), layout.is_keyed(), layout.holds_lines()) {
        (true, ..) => ("set", "key(s) of a set"),
        (_, true, _) => ("keyed", "key(s)"),
        (.., true) => ("lines", "line(s)"),
        _ => ("records", "of fixed size"),
    }
}

fn fill(database: &Database, layout: &Layout) -> f64 {
    database.packed_bytes() as f64 / layout.capacity_bytes() as f64
}

fn fits(plan: &PlanReport) -> Option<bool> {
    plan.device.free_bytes.map(|free| plan.device_bytes <= free)
}

/// A server's layout alone does not tell how many bytes the records have.
fn database_json(database: Option<&Database>, layout: &Layout) -> Value {
    let (tables, keyed) = (json!(Tables::from(layout)), layout.is_keyed());
    let mut info = json!({
        "format": format(layout).0,
        "records": layout.records(),
        "rows": database.filter(|_| keyed).map(Database::row_count),
        "columns": keyed.then(|| layout.columns()),
        "ignore_case": keyed.then(|| layout.ignores_case()),
        "db_bytes": database.map(Database::bytes),
        "record_bytes": database.map(Database::longest_record),
        "version": hex::encode(layout.version()),
        "preset": layout.preset().to_string(),
        "shape": tables["shape"],
        "tables": tables["tables"],
        "capacity_bytes": layout.capacity_bytes(),
        "fill": database.map(|database| fill(database, layout)),
        "key_bytes": layout.key_bytes(),
        "query_bytes": layout.query_bytes(),
        "reply_bytes": layout.reply_bytes(),
        "failure_log2": layout.failure_log2(),
        "false_positive_log2": layout.false_positive_log2(),
    });
    info.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    info
}

fn database_text(database: Option<&Database>, layout: &Layout) -> String {
    let (kind, with_columns) = (format(layout).1, layout.is_keyed() && !layout.is_set());
    let case = if layout.ignores_case() { ", in any case" } else { "" };
    let chance = |log2: f64| format!("2^{} for each lookup", log2.ceil());
    let fields = [
        Some(("records", format!("{} {kind}{case}", layout.records()))),
        database
            .filter(|_| with_columns)
            .map(|database| ("rows", database.row_count().to_string())),
        // The names may be a server's, so they are escaped.
        with_columns.then(|| ("columns", format!("{:?}", layout.columns()))),
        database.map(|database| ("data", bytes(database.bytes()))),
        database.map(|database| ("longest record", bytes(database.longest_record() as u64))),
        Some(("version", hex::encode(layout.version()))),
        Some(("preset", layout.preset().to_string())),
        Some(("shape", Tables::from(layout).to_string())),
        database.map(|database| ("fill", format!("{:.1}%", 100.0 * fill(database, layout)))),
    ];
    output::fields(
        fields
            .into_iter()
            .flatten()
            .chain([
                ("keys", bytes(layout.key_bytes() as u64)),
                ("query", bytes(layout.query_bytes() as u64)),
                ("reply", bytes(layout.reply_bytes() as u64)),
                ("failure bound", chance(layout.failure_log2())),
            ])
            .chain(layout.false_positive_log2().map(|log2| ("false positives", chance(log2)))),
    )
}

fn plan_json(plan: &PlanReport) -> Value {
    let level = |level: &TreeLevel| {
        json!({
            "table": level.table,
            "name": level.name,
            "nodes": level.nodes,
            "working_set_bytes": level.working_set_bytes,
            "kernels": level.kernels.to_string(),
        })
    };
    json!({
        "backend": plan.device.backend.to_string(),
        "device": plan.device.name,
        "reason": plan.reason,
        "profile": plan.profile,
        "batch": plan.max_batch,
        "rowsel": plan.rowsel.to_string(),
        "device_bytes": plan.device_bytes,
        "free_bytes": plan.device.free_bytes,
        "fits": fits(plan),
        "grid": plan.grid,
        "levels": plan.levels.iter().map(level).collect::<Value>(),
    })
}

fn plan_text(plan: &PlanReport) -> String {
    let (device, profile) = (&plan.device, &plan.profile);
    let threshold = ByteSize(profile.threshold_bytes);
    let verdict = if fits(plan) == Some(false) { ", which does not fit" } else { "" };
    let summary = output::fields([
        ("device", format!("{} on {}: {}", device.backend, device.name, plan.reason)),
        ("profile", format!("{}, with a threshold of {threshold}", profile.name)),
        ("batch", plan.max_batch.to_string()),
        ("rowsel", plan.rowsel.to_string()),
        ("memory needed", bytes(plan.device_bytes) + verdict),
        ("memory free", device.free_bytes.map_or("not reported by the device".into(), bytes)),
    ]);
    let row = |TreeLevel { name, nodes, working_set_bytes, kernels, .. }: &TreeLevel| {
        format!("{name:<12}{nodes:>7}{:>14}  {kernels}\n", ByteSize(*working_set_bytes).to_string())
    };
    let table = |levels: &[TreeLevel]| {
        let rows: String = levels.iter().map(row).collect();
        format!("\nlevel         nodes   working set  kernels\n{rows}")
    };
    let tables: String = plan.levels.chunk_by(|a, b| a.table == b.table).map(table).collect();
    let grid = plan.grid.as_ref().map(|grid| sharding::text(grid, &[])).unwrap_or_default();
    format!("\n{summary}{grid}{tables}")
}

//! What a run found. The field names are those of `--json`.

use super::oprf::OprfReport;
use crate::output::{self, bytes};
use crate::plural::counted;
use crate::shapes::TableShapes;
use crate::sharding;
use crate::traffic::Traffic;
use gpir::{Ceilings, GridReport, PlanReport, RowSelKernel};
use serde::Serialize;

/// The 8-bit products that tensor cores spend on one modular product.
const BYTE_PRODUCTS: f64 = 10.0;

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub backend: String,
    pub preset: String,
    /// The kind of lookup that was measured: `stateless` or `stored-keys`.
    pub mode: String,
    pub kernels: String,
    pub rowsel: String,
    #[serde(flatten)]
    pub tables: TableShapes,
    pub db_bytes: u64,
    pub record_bytes: usize,
    pub device_bytes: u64,
    pub load_s: f64,
    pub batch: usize,
    pub batches: usize,
    /// The number of different sets of evaluation keys in a batch: 0 if it is stateless.
    pub distinct_keys: usize,
    pub qps: f64,
    pub batch_ms: f64,
    pub phase_ms: PhaseMs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid: Option<GridReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shard_ms: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceilings: Option<Rates>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_ceiling: Option<Shares>,
    pub client_query_ms: f64,
    pub client_decode_ms: f64,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// In a keyed database, the number of lookups that were for absent keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misses: Option<usize>,
    /// For an encrypted database, the round before each query. `qps` does not include it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oprf: Option<OprfReport>,
    pub verified: usize,
    pub wrong: usize,
}

/// The device's median time for each phase of a batch, in milliseconds.
#[derive(Clone, Copy, Serialize)]
pub struct PhaseMs {
    pub scan: f64,
    pub expand: f64,
    pub row_select: f64,
    pub fold: f64,
    pub terms: f64,
    pub select: f64,
    pub finish: f64,
}

/// A device's ceilings, under their names in `--json`.
#[derive(Clone, Copy, Serialize)]
pub struct Rates {
    ntts_per_s: f64,
    memory_bytes_per_s: f64,
    multiply_adds_per_s: f64,
    byte_multiply_adds_per_s: f64,
}

impl From<Ceilings> for Rates {
    fn from(ceilings: Ceilings) -> Self {
        Self {
            ntts_per_s: ceilings.ntts,
            memory_bytes_per_s: ceilings.memory_bytes,
            multiply_adds_per_s: ceilings.multiply_adds,
            byte_multiply_adds_per_s: ceilings.byte_multiply_adds,
        }
    }
}

/// For each phase and ceiling, the time that the phase would take at the ceiling, divided by the
/// time that it took.
#[derive(Serialize)]
pub struct Shares {
    scan_memory: f64,
    scan_multiply: f64,
    expand: f64,
    row_select_memory: f64,
    row_select_multiply: f64,
    row_select_ntt: f64,
    fold: f64,
    terms: f64,
    select: f64,
}

impl Shares {
    pub fn new(plan: &PlanReport, phases: &PhaseMs, rates: &Rates) -> Self {
        // A phase that did not run, such as the tournament of one column, has no time to divide by.
        let share = |work: u64, rate: f64, ms: f64| {
            if ms > 0.0 { work as f64 / rate / (ms / 1e3) } else { 0.0 }
        };
        let products = match plan.rowsel {
            RowSelKernel::Tensor => rates.byte_multiply_adds_per_s / BYTE_PRODUCTS,
            _ => rates.multiply_adds_per_s,
        };
        let row_select = |work, rate| share(work, rate, phases.row_select);
        Self {
            scan_memory: share(plan.scan_bytes, rates.memory_bytes_per_s, phases.scan),
            scan_multiply: share(plan.scan_products, rates.byte_multiply_adds_per_s, phases.scan),
            expand: share(plan.expand_ntts, rates.ntts_per_s, phases.expand),
            row_select_memory: row_select(plan.row_select_bytes, rates.memory_bytes_per_s),
            row_select_multiply: row_select(plan.row_select_products, products),
            row_select_ntt: row_select(plan.row_select_ntts, rates.ntts_per_s),
            fold: share(plan.fold_ntts, rates.ntts_per_s, phases.fold),
            terms: share(plan.terms_bytes, rates.memory_bytes_per_s, phases.terms),
            select: share(plan.select_ntts, rates.ntts_per_s, phases.select),
        }
    }
}

impl Report {
    pub fn text(&self) -> String {
        let Self { preset, kernels, rowsel, batch, client_query_ms, client_decode_ms, .. } = self;
        let (engine, batch) = if self.is_stateless() {
            (format!("preset {preset}"), batch.to_string())
        } else {
            (
                format!("preset {preset}, kernels {kernels}, rowsel {rowsel}"),
                format!("{batch}, from {}", counted(self.distinct_keys, "client")),
            )
        };
        let latency = format!("{:.3} ms a batch, the median of {}", self.batch_ms, self.batches);
        let mut fields = vec![
            ("device", format!("{} on {}", self.backend, self.device)),
            ("database", bytes(self.db_bytes)),
            ("longest record", bytes(self.record_bytes as u64)),
            ("shape", self.tables.to_string()),
            ("mode", self.mode.clone()),
            ("engine", engine),
            ("device memory", bytes(self.device_bytes)),
            ("load", format!("{:.2} s", self.load_s)),
            ("batch", batch),
            ("throughput", format!("{:.1} queries/s", self.qps)),
            ("latency", latency),
        ];
        fields.extend(self.phase_fields());
        let client = format!("{client_query_ms:.2} ms to query, {client_decode_ms:.2} to decode");
        fields.push(("client", client));
        fields.extend(self.traffic.fields());
        fields.push(("replies", format!("{} verified, {} wrong", self.verified, self.wrong)));
        fields.extend(self.misses.map(|misses| ("absent keys", misses.to_string())));
        fields.extend(self.oprf.iter().flat_map(OprfReport::fields));
        fields.extend(self.ceilings.as_ref().map(|rates| ("ceilings", rates.text())));
        let grid = self.grid.as_ref().map(|grid| sharding::text(grid, &self.shard_ms));
        output::fields(fields) + &grid.unwrap_or_default()
    }

    fn is_stateless(&self) -> bool {
        self.traffic.key_bytes == 0
    }

    /// Each phase of the measured mode, with its time and its shares of the ceilings that bound it.
    fn phase_fields(&self) -> Vec<(&'static str, String)> {
        let share = |share: fn(&Shares) -> f64, rate: &str| {
            let text = |shares| format!(", {:.0}% of the {rate} rate", 100.0 * share(shares));
            self.share_of_ceiling.as_ref().map(text).unwrap_or_default()
        };
        let phase = |name, ms: f64, shares: String| (name, format!("{ms:.3} ms{shares}"));
        let PhaseMs { scan, expand, row_select, fold, terms, select, finish } = self.phase_ms;
        let mut fields = Vec::new();
        if scan > 0.0 {
            let shares =
                share(|it| it.scan_memory, "memory") + &share(|it| it.scan_multiply, "multiply");
            fields.push(phase("  scan", scan, shares));
        }
        if self.is_stateless() {
            fields.push(phase("  terms", terms, share(|it| it.terms, "memory")));
            fields.push(phase("  select", select, share(|it| it.select, "NTT")));
        } else {
            let row_select_shares = if scan > 0.0 {
                share(|it| it.row_select_ntt, "NTT")
            } else {
                share(|it| it.row_select_memory, "memory")
                    + &share(|it| it.row_select_multiply, "multiply")
            };
            fields.push(phase("  expand", expand, share(|it| it.expand, "NTT")));
            fields.push(phase("  row select", row_select, row_select_shares));
            fields.push(phase("  fold", fold, share(|it| it.fold, "NTT")));
        }
        fields.push(phase("  finish", finish, String::new()));
        fields
    }
}

impl Rates {
    fn text(&self) -> String {
        format!(
            "{:.1} M NTTs/s, {:.2} TB/s, {:.2} T multiply-adds/s, {:.0} T on bytes",
            self.ntts_per_s / 1e6,
            self.memory_bytes_per_s / 1e12,
            self.multiply_adds_per_s / 1e12,
            self.byte_multiply_adds_per_s / 1e12,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_phase_is_held_against_the_rate_that_bounds_its_kernel() {
        let mut plan = crate::engine::probe(&crate::engine::cpu()).unwrap();
        (plan.expand_ntts, plan.fold_ntts) = (50, 0);
        (plan.row_select_bytes, plan.row_select_products) = (500, 3000);
        (plan.scan_bytes, plan.scan_products, plan.row_select_ntts) = (1000, 240_000, 150);
        (plan.terms_bytes, plan.select_ntts) = (125, 20);
        let phases = PhaseMs {
            scan: 4000.0,
            expand: 1000.0,
            row_select: 2000.0,
            fold: 0.0,
            terms: 500.0,
            select: 2000.0,
            finish: 0.0,
        };
        let rates = Rates {
            ntts_per_s: 100.0,
            memory_bytes_per_s: 1000.0,
            multiply_adds_per_s: 2000.0,
            byte_multiply_adds_per_s: 120_000.0,
        };
        for (rowsel, multiply) in [(RowSelKernel::Transposed, 0.75), (RowSelKernel::Tensor, 0.125)]
        {
            plan.rowsel = rowsel;
            let expected = json!({
                "expand": 0.5, "row_select_memory": 0.25, "row_select_multiply": multiply, "fold": 0.0,
                "scan_memory": 0.25, "scan_multiply": 0.5, "row_select_ntt": 0.75,
                "terms": 0.25, "select": 0.1,
            });
            assert_eq!(json!(Shares::new(&plan, &phases, &rates)), expected);
        }
    }
}

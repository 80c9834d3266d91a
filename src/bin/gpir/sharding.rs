//! The flags that spread a database over several devices, and how a grid is shown.

use anyhow::Result;
use bytesize::ByteSize;
use clap::ValueEnum;
use gpir::{Expansion, GridReport, LinkReport, Sharding};

#[derive(clap::Args, Clone, Default)]
pub struct Flags {
    /// The devices, numbered from 0 as `gpir devices` lists them; one may be named twice
    #[arg(long, value_name = "0,1,…", value_delimiter = ',', value_parser = device)]
    devices: Vec<usize>,
    /// Rows by columns of shards, one for each device; 1x1 is a whole copy on each [default: the fastest that fits]
    #[arg(long, value_name = "RxC", value_parser = shards)]
    shards: Option<(usize, usize)>,
    /// Whether shards split ExpandQuery or each repeat it; auto measures their link
    #[arg(long, default_value = "auto")]
    expansion: ExpansionFlag,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ExpansionFlag {
    #[default]
    Auto,
    Split,
    Repeated,
}

fn device(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "write device numbers, such as 0,1,2,3")
}

fn shards(text: &str) -> Result<(usize, usize), &'static str> {
    let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=64).contains(side));
    let sides =
        text.split_once(['x', 'X', '×']).and_then(|(rows, columns)| side(rows).zip(side(columns)));
    sides.ok_or("write rows by columns, each from 1 to 64, such as 1x4")
}

impl Flags {
    pub fn sharding(&self) -> Result<Sharding> {
        let mut sharding = Sharding::default();
        (sharding.devices, sharding.shards) = (self.devices.clone(), self.shards);
        sharding.expansion = match self.expansion {
            ExpansionFlag::Auto => None,
            ExpansionFlag::Split => Some(Expansion::Split),
            ExpansionFlag::Repeated => Some(Expansion::Repeated),
        };
        Ok(sharding)
    }
}

/// A table of the shards, with their times if there are any, and one of the links.
pub fn text(grid: &GridReport, shard_ms: &[f64]) -> String {
    let size = |bytes| ByteSize(bytes).to_string();
    let rate = size(grid.link_bytes_per_s as u64);
    let compute = if shard_ms.is_empty() { "" } else { "     compute" };
    let mut text = format!(
        "\n{grid}, over a link of {rate}/s\nshard  device   rows  columns       table      memory{compute}\n"
    );
    for (index, shard) in grid.shards.iter().enumerate() {
        let (table, memory) = (size(shard.table_bytes), size(shard.device_bytes));
        let time = shard_ms.get(index).map(|ms| format!("{ms:>9.3} ms")).unwrap_or_default();
        text += &format!(
            "{index:<5}{:>8}{:>7}{:>9}{table:>12}{memory:>12}{time}\n",
            shard.device, shard.rows, shard.columns
        );
    }
    for LinkReport { from, to, bytes, .. } in &grid.links {
        text += &format!("shard {from} sends shard {to} {} a batch\n", size(*bytes));
    }
    text
}

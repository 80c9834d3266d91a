//! Random data, and the checks that refuse too much of it before any is made.

use crate::{engine, output};
use anyhow::{Result, ensure};
use gpir::{Database, DeviceInfo, Format, Preset};
use std::io::Read;

pub fn random_database(
    size: u64,
    record_size: usize,
    preset: Option<Preset>,
    device: &DeviceInfo,
) -> Result<Database> {
    // A scan adds at least a third in key columns. Otherwise 29 bits take four 32-bit residues.
    let scans = preset.is_none_or(|preset| preset == Preset::Scan);
    let needed = (size as f64 * if scans { 4.0 / 3.0 } else { 128.0 / 29.0 }) as u64;
    if let Some(free) = device.free_bytes {
        ensure!(
            needed <= free,
            "a database of {} needs at least {} but {} has {} free; lower --size",
            bytesize::ByteSize(size),
            output::bytes(needed),
            device.name,
            output::bytes(free),
        );
    }
    check_host_memory(size, "the random data", "--size")?;
    let noise = blake3::Hasher::new().finalize_xof().take(size);
    Ok(Database::from_reader(noise, Format::Records(record_size))?)
}

/// Refuses `needed` bytes for `purpose` if the host lacks them, and names the flag to lower.
pub fn check_host_memory(needed: u64, purpose: &str, flag: &str) -> Result<()> {
    let free = engine::probe(&engine::cpu())?.device.free_bytes.unwrap_or(u64::MAX);
    ensure!(
        needed <= free,
        "holding {purpose} needs {} but the host has {} free; lower {flag}",
        output::bytes(needed),
        output::bytes(free),
    );
    Ok(())
}

//! Several devices as one. See `docs/sharding.md`.

mod copies;
mod device;
mod staged;
#[cfg(test)]
pub mod tests;

#[cfg(feature = "cuda")]
pub use device::device_by_number;
pub use device::{combine_devices, select};
pub use staged::{HostStagedGrid, StagedShard};

use crate::Result;
use crate::engine::backend::{Backend, Device};
use crate::engine::grid::Expansion;
use crate::engine::plan::Plan;
use crate::engine::table_source::TableSource;
use std::time::Instant;

/// The size of the transfer that measures a link's rate.
pub const LINK_TEST_BYTES: usize = 32 << 20;
/// The rough time of one NTT on the host's cores.
pub const HOST_NTT_SECONDS: f64 = 10e-6;

/// The devices that a [`Server`](crate::Server) uses, and how it divides a database among them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sharding {
    /// Positions in the backend's list of [`devices`](crate::devices). A device may be named twice.
    /// By default the first few, as many as `shards` needs.
    pub devices: Vec<usize>,
    /// The rows and columns of a grid with one shard for each device, or 1 by 1 for a whole copy
    /// on each. By default the fastest that fits.
    pub shards: Option<(usize, usize)>,
    /// Which shards expand the queries. By default chosen from the link's measured rate.
    pub expansion: Option<Expansion>,
    /// Puts one shard on each rank, in place of `devices`.
    #[cfg(feature = "cuda")]
    pub cluster: Option<crate::Cluster>,
}

/// A device that can form a grid with others of its backend.
pub trait GridDevice: Device + Clone + 'static {
    /// Whether each device can be started by itself, to hold a whole copy.
    const STANDS_ALONE: bool = true;

    /// Whether the device is a real GPU.
    fn is_hardware(&self) -> bool;

    /// The time that one NTT adds to a full batch, with the work around it.
    fn ntt_seconds(&self) -> f64;

    /// Measures the bytes a second that one of these devices can send to another. Fails if bytes
    /// arrive damaged.
    fn link(devices: &[Self]) -> Result<f64>;

    /// Starts shard i on device i. `source` gives the elements of the whole table.
    fn start_grid(devices: &[Self], plan: &Plan, source: TableSource) -> Result<Box<dyn Backend>>;
}

/// The best rate of a few runs of `send`, which moves `LINK_TEST_BYTES`.
pub fn bytes_a_second(mut send: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..3).try_fold(0.0, |best: f64, _| {
        let start = Instant::now();
        send().map(|()| best.max(LINK_TEST_BYTES as f64 / start.elapsed().as_secs_f64()))
    })
}

/// The bytes with which `sender` tests a link. They are pseudorandom, so that bytes which are lost,
/// misplaced or from another sender all show.
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub fn link_pattern(sender: usize, bytes: usize) -> Vec<u8> {
    let mut pattern = vec![0; bytes];
    blake3::Hasher::new().update(&(sender as u64).to_le_bytes()).finalize_xof().fill(&mut pattern);
    pattern
}

/// One plan for each shard of the grid.
pub fn shard_plans(plan: &Plan) -> impl Iterator<Item = Plan> {
    (0..plan.grid.shards()).map(|shard| Plan { shard, ..plan.clone() })
}

/// Calls `load` with each shard's plan, and with the source of the shard's own elements.
pub fn load_shards<S>(
    plan: &Plan,
    source: TableSource,
    mut load: impl FnMut(&Plan, TableSource) -> Result<S>,
) -> Result<Vec<S>> {
    shard_plans(plan).map(|plan| load(&plan, source.of_submatrix(&plan.submatrix()))).collect()
}

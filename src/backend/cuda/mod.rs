//! The CUDA backend. The CUDA driver and NVRTC are loaded at run time, so building needs no
//! toolkit.
//!
//! Each module imports only from those listed before it.
//!
//! | Module | Holds |
//! |---|---|
//! | `error` | The CUDA driver's errors, as messages |
//! | `versions` | The versions of NVRTC and NCCL that are needed |
//! | `nvrtc` | The binding to NVIDIA's run-time compiler |
//! | `args` | The kernels' argument structs |
//! | `variant` | The kernels' compile-time settings |
//! | `constants` | The generated header and the twiddles |
//! | `select_order` | The same for the selection, whose points have an order of their own |
//! | `sources` | The files of `cuda/`, and the kernels in each |
//! | `kernels` | Compiling, caching and loading them |
//! | `slices` | The sizes of RowSel's slices of points |
//! | `select_memory` | The sizes of the buffers for stateless queries |
//! | `memory` | The device buffers |
//! | `key_store` | The key slots that a card's tables share, and the order of their use |
//! | `launch` | `Launcher`, which queues work on one card |
//! | `keys` | Uploading evaluation keys |
//! | `trees` | Launches for unpacking, both trees and finishing |
//! | `row_select` | Sizes, loading and launches for a table of plaintexts |
//! | `scan` | Sizes and launches for a table of slabs |
//! | `prepare` | Preprocessing slabs as their cells arrive |
//! | `format` | The choice between plaintexts and slabs |
//! | `select` | Loading and launches for stateless queries, after their scan |
//! | `ceilings` | Measuring a card's peak rates |
//! | `tasks` | One shard's part of a superstep |
//! | `shard` | All that one card holds of a table |
//! | `loading` | Streaming a submatrix to a shard |
//! | `link` | The trait for moving bytes between shards |
//! | `local_shards` | Supersteps on this process's shards, with their exchanges |
//! | `runtime` | `Cuda`, the backend: graphs and batches in flight |
//! | `device` | `CudaDevice`: finding cards, and starting a backend |
//! | `peer_copy` | Copies between this process's cards |
//! | `peers` | A grid of this process's cards |
//! | `cluster` | A grid of processes, linked by NCCL |

mod args;
mod ceilings;
mod cluster;
mod constants;
mod device;
mod error;
mod format;
mod kernels;
mod key_store;
mod keys;
mod launch;
mod link;
mod loading;
mod local_shards;
mod memory;
mod nvrtc;
mod peer_copy;
mod peers;
mod prepare;
#[cfg(test)]
mod readback;
mod row_select;
mod runtime;
mod scan;
mod select;
mod select_memory;
mod select_order;
mod shard;
mod slices;
mod sources;
mod tasks;
#[cfg(test)]
mod tests;
mod trees;
mod variant;
mod versions;

pub use cluster::{Cluster, ClusterOptions};
#[cfg(feature = "service")]
pub use device::CudaDevice;
pub(super) use device::find;
pub use device::{bytes_needed, cards};

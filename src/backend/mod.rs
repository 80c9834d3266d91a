//! The backends, and the choice among them.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
pub mod grid;
pub mod host_memory;
#[cfg(test)]
mod noise_tests;
#[cfg(test)]
mod shared_keys_suite;
#[cfg(test)]
mod stateless_suite;
#[cfg(test)]
mod suite;
#[cfg(feature = "wgpu")]
mod wgpu;

#[cfg(feature = "cuda")]
pub use cuda::{Cluster, ClusterOptions, bytes_needed as cuda_bytes_needed};
#[cfg(all(feature = "cuda", feature = "service"))]
pub use cuda::{CudaDevice, cards as cuda_cards};
pub use host_memory::host_bytes_free;

use crate::engine::backend::Device;
use crate::{Error, Result};
use std::fmt;

/// A way of running the server's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA GPUs from the A100 on.
    Cuda,
    /// Any Vulkan, Metal or DirectX 12 adapter.
    Wgpu,
    /// The CPU reference.
    Cpu,
}

impl BackendKind {
    /// All backends, in order of preference.
    const ALL: [Self; 3] = [Self::Cuda, Self::Wgpu, Self::Cpu];

    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Wgpu => "wgpu",
            Self::Cpu => "cpu",
        }
    }

    fn unavailable(self, reason: impl Into<String>) -> Error {
        Error::Unavailable { backend: self.name(), reason: reason.into() }
    }

    /// This backend's devices, best first. There is at least one.
    fn find(self) -> Result<Vec<Found>> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::find(),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => wgpu::find(),
            Self::Cpu => Ok(vec![Found { device: Box::new(cpu::CpuDevice), hardware: false }]),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => {
                Err(self
                    .unavailable(format!("this build lacks it; rebuild with the `{self}` feature")))
            }
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A device that a backend has found.
struct Found {
    device: Box<dyn Device>,
    /// False for the CPU, and for an adapter that runs on it.
    hardware: bool,
}

/// A device that a server can run on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend that drives it.
    pub backend: BackendKind,
    /// The name that its driver gives.
    pub name: String,
    /// Whether it is a real GPU.
    pub hardware: bool,
    /// The device's free memory, if it reports that.
    pub free_bytes: Option<u64>,
}

impl Found {
    fn info(&self, backend: BackendKind) -> Result<DeviceInfo> {
        let (name, free_bytes) = (self.device.name(), self.device.bytes_free()?);
        Ok(DeviceInfo { backend, name, hardware: self.hardware, free_bytes })
    }
}

/// For each backend in order of preference, its devices or the reason why it has none.
pub fn devices() -> Vec<(BackendKind, Result<Vec<DeviceInfo>>)> {
    let describe = |kind: BackendKind| kind.find()?.iter().map(|found| found.info(kind)).collect();
    BackendKind::ALL.map(|kind| (kind, describe(kind))).into()
}

/// The device that a server will use.
pub struct ChosenDevice {
    pub device: Box<dyn Device>,
    pub info: DeviceInfo,
    /// Why this backend was chosen, as a phrase for users.
    pub reason: String,
}

/// The first device of the named backend. With none named: CUDA, then a hardware wgpu adapter,
/// then the CPU.
pub fn select(named: Option<BackendKind>) -> Result<ChosenDevice> {
    let chosen = |kind, found: Found, reason| -> Result<ChosenDevice> {
        Ok(ChosenDevice { info: found.info(kind)?, device: found.device, reason })
    };
    if let Some(kind) = named {
        return chosen(kind, kind.find()?.swap_remove(0), "it was asked for".into());
    }
    let mut passed_over = Vec::new();
    for kind in [BackendKind::Cuda, BackendKind::Wgpu] {
        let reason = match kind {
            BackendKind::Cuda => "a CUDA device is present".into(),
            _ => passed_over.join("; "),
        };
        let why_not =
            match kind.find().and_then(|mut found| chosen(kind, found.swap_remove(0), reason)) {
                Ok(chosen) if chosen.info.hardware => return Ok(chosen),
                Ok(chosen) => format!("only a software adapter, {}", chosen.info.name),
                Err(Error::Unavailable { reason, .. }) => reason,
                Err(error) => error.to_string(),
            };
        passed_over.push(format!("{kind}: {why_not}"));
    }
    chosen(BackendKind::Cpu, BackendKind::Cpu.find()?.swap_remove(0), passed_over.join("; "))
}

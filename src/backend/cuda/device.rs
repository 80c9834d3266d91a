//! Finds the cards, and starts a backend on one of them.

use super::error::describe;
use super::format::Format;
use super::kernels::Compiler;
use super::link::Alone;
use super::loading::{self, LoadingShard};
use super::nvrtc::Nvrtc;
use super::runtime::Cuda;
use super::shard::Shard;
use super::variant::Variant;
use super::versions;
use crate::backend::{BackendKind, Found};
use crate::engine::backend::{Backend, Device};
use crate::engine::plan::{Plan, RowSelKernel};
use crate::engine::profile::Profile;
use crate::engine::table_source::TableSource;
use crate::{Error, Result};
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{CudaContext, result, sys};
use std::sync::{Arc, OnceLock};

/// Sets the [`Exchange`]: `Staged` if its value is `staged`, and `Copies` if it has any other.
pub const COPIES_VARIABLE: &str = "GPIR_PEER_COPIES";

/// The most direct way in which the shards of one process may exchange bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchange {
    /// Shards that share a card store straight into each other's buffers.
    Stores,
    /// All shards copy, as those on different cards do.
    Copies,
    /// All shards copy as those on cards without peer access do, and peer access stays off.
    Staged,
}

pub(in crate::backend) fn find() -> Result<Vec<Found>> {
    Ok(cards()?.into_iter().map(|card| Found { device: Box::new(card), hardware: true }).collect())
}

/// The cards that can run the kernels, and that the NVRTC at hand can compile them for.
pub fn cards() -> Result<Vec<CudaDevice>> {
    let unavailable = |reason: String| BackendKind::Cuda.unavailable(reason);
    // SAFETY: this only tries to load the driver's library. Without it, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable(
            "no NVIDIA driver (libcuda) was found; install the NVIDIA driver".into(),
        ));
    }
    let count = result::init().and_then(|()| result::device::get_count()).map_err(|error| {
        let advice = "check nvidia-smi and CUDA_VISIBLE_DEVICES, or install a newer NVIDIA driver";
        unavailable(format!("the driver reports {}; {advice}", describe(error)))
    })?;
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    if version < 12000 {
        return Err(unavailable(
            "the driver is older than CUDA 12; install NVIDIA driver 525 or newer".into(),
        ));
    }
    let nvrtc = Arc::new(Nvrtc::load(version / 1000).map_err(unavailable)?);
    let (mut found, mut refusals) = (Vec::new(), Vec::new());
    for ordinal in 0..count {
        let card = CudaDevice::new(ordinal, nvrtc.clone())?;
        match versions::check_card(card.compiler.architecture, nvrtc.version, &nvrtc.architectures)
        {
            Ok(()) => found.push(card),
            Err(cause) => refusals.push(format!("{} {cause}", card.profile.name)),
        }
    }
    if found.is_empty() {
        refusals.dedup();
        return Err(unavailable(match count {
            0 => "the driver reports no card; check nvidia-smi and CUDA_VISIBLE_DEVICES".into(),
            _ => refusals.join("; "),
        }));
    }
    Ok(found)
}

/// All the memory that a plan takes, on any card that can run it.
pub fn bytes_needed(plan: &Plan) -> u64 {
    Format::of(plan.table_format()).buffer_sizes(plan).total() + plan.own_key_bytes()
}

/// One card.
#[derive(Clone)]
pub struct CudaDevice {
    /// The CUDA driver's number for the card.
    pub(super) ordinal: usize,
    compiler: Compiler,
    /// The card's true sizes, with default tuning.
    pub(super) profile: Profile,
    pub(super) exchange: Exchange,
    /// Made on first use: a context takes memory and time on a card that may not be chosen.
    context: OnceLock<Arc<CudaContext>>,
}

impl CudaDevice {
    fn new(ordinal: i32, nvrtc: Arc<Nvrtc>) -> Result<Self> {
        let device = result::device::get(ordinal)?;
        // SAFETY: the CUDA driver has just given out this device.
        let get = |attribute| {
            unsafe { result::device::get_attribute(device, attribute) }.map(|x| x as usize)
        };
        let major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let architecture = (10 * major + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32;
        let compiler = Compiler::new(nvrtc, architecture);
        let name = result::device::get_name(device)?;
        let built_in =
            [("A100", "a100"), ("RTX 5090", "rtx5090")].into_iter().find(|(model, _)| {
                // An RTX A1000 and an RTX 5090 Laptop GPU are other chips.
                name.ends_with(model)
                    || name.contains(&format!("{model}-"))
                    || name.contains(&format!("{model} 80GB"))
            });
        let derived = Profile {
            // Estimating quotients in floating point pays where
            // double precision runs at half the rate of single.
            float_quotients: major >= 9
                && get(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)? <= 2,
            warpgroups: compiler.has_warpgroups(),
            ..Profile::derive(
                &name,
                get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as u64,
                get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            )
        };
        let profile = built_in.and_then(|(_, card)| Profile::built_in(card)).unwrap_or(derived);
        let profile = Profile { name, ..profile };
        Ok(Self {
            ordinal: ordinal as usize,
            compiler,
            profile,
            exchange: match std::env::var_os(COPIES_VARIABLE) {
                None => Exchange::Stores,
                Some(value) if value == "staged" => Exchange::Staged,
                Some(_) => Exchange::Copies,
            },
            context: OnceLock::new(),
        })
    }

    /// Compiles the kernels that a server needs, for a later load to find in the cache. Meanwhile
    /// it creates the card's context, which lasts as long as any `CudaDevice` holds it.
    #[cfg(feature = "service")]
    pub fn warm_up(
        &self,
        preset: crate::Preset,
        stores_keys: bool,
        profile: &Profile,
    ) -> Result<()> {
        // Every RowSel kernel is in the same files.
        let format = Format::of(preset.server().table_format(self.best_gemm()));
        let variant = Variant::new(preset, profile)?;
        std::thread::scope(|scope| {
            // The load meets any error again.
            _ = std::thread::Builder::new().spawn_scoped(scope, || self.context().map(drop));
            self.compiler.fill_cache(variant, &super::sources::needed(format.files, stores_keys))
        })
    }

    /// A shard with all its memory, whose submatrix is still to be loaded.
    pub(super) fn allocate(&self, plan: &Plan) -> Result<LoadingShard> {
        LoadingShard::new(Shard::new(self.context()?, self.compiler.clone(), plan)?)
    }

    /// A shard with its submatrix loaded.
    pub(super) fn load(&self, plan: &Plan, source: TableSource) -> Result<Shard> {
        #[cfg(test)]
        if source.write_prepared.is_some() {
            let shard = Shard::new(self.context()?, self.compiler.clone(), plan)?;
            return loading::upload_prepared(&shard, source).map(|()| shard);
        }
        let mut shard = self.allocate(plan)?;
        loading::stream(self.context()?, plan, source, &mut |run, bytes| shard.load(run, bytes))?;
        let (shard, a_halves) = shard.finish()?;
        source.report_a_halves(&a_halves);
        Ok(shard)
    }

    pub(super) fn context(&self) -> Result<&Arc<CudaContext>> {
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let context = CudaContext::new(self.ordinal)?;
        // SAFETY: the run-time orders its streams with events of its own. cudarc's would break
        // graph capture.
        unsafe { context.disable_event_tracking() };
        Ok(self.context.get_or_init(|| context))
    }
}

impl Device for CudaDevice {
    fn name(&self) -> String {
        self.profile.name.clone()
    }

    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    fn best_gemm(&self) -> RowSelKernel {
        RowSelKernel::Tensor
    }

    fn bytes_needed(&self, plan: &Plan) -> Result<u64> {
        let (wanted, has) = (plan.profile.shared_bytes, self.profile.shared_bytes);
        if wanted > has {
            return Err(Error::Usage(format!(
                "the profile for {:?} counts on {wanted} bytes of shared memory, but {} has {has}",
                plan.profile.name, self.profile.name
            )));
        }
        let format = Format::of(plan.table_format());
        if wanted < format.least_shared_bytes {
            return Err(Error::Usage(format!(
                "the profile for {:?} has too little shared memory for preset {}",
                plan.profile.name, plan.shape.preset
            )));
        }
        Variant::new(plan.shape.preset, &plan.profile)?;
        Ok(bytes_needed(plan))
    }

    fn bytes_free(&self) -> Result<Option<u64>> {
        Ok(Some(self.context()?.mem_get_info()?.0 as u64))
    }

    /// Queries, replies and evaluation keys each pass through a pinned twin of their buffer.
    fn host_bytes_needed(&self, plan: &Plan) -> u64 {
        let sizes = Format::of(plan.table_format()).buffer_sizes(plan);
        sizes.key_messages + sizes.input.iter().chain(&sizes.replies).sum::<u64>()
    }

    fn start(self: Box<Self>, plan: &Plan, source: TableSource) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Cuda::new(vec![self.load(plan, source)?], Box::new(Alone))?))
    }
}

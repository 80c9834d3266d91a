//! Compiles the kernel files, caches their cubins, and loads them.

use super::args::KernelArgs;
use super::nvrtc::{Compiled, Nvrtc};
use super::sources::KernelFile;
use super::variant::Variant;
use super::versions::WARPGROUP_NVRTC;
use crate::Result;
use crate::backend::BackendKind;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{CudaContext, CudaFunction};
use cudarc::nvrtc::Ptx;
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Compiles for one card.
#[derive(Clone)]
pub struct Compiler {
    pub nvrtc: Arc<Nvrtc>,
    /// The compute capability, as in sm_90.
    pub architecture: u32,
    /// The folder for cubins, if the user has one.
    pub cache: Option<PathBuf>,
}

impl Compiler {
    pub fn new(nvrtc: Arc<Nvrtc>, architecture: u32) -> Self {
        Self { nvrtc, architecture, cache: dirs::cache_dir().map(|cache| cache.join("gpir")) }
    }

    fn is_hopper(&self) -> bool {
        self.architecture == 90
    }

    /// Whether the card has `wgmma`, and NVRTC the form of it that the kernels use. If not, those
    /// on `mma.sync` take their place.
    pub fn has_warpgroups(&self) -> bool {
        self.is_hopper() && self.nvrtc.version >= WARPGROUP_NVRTC
    }

    /// Whether the card and NVRTC have the instructions that the file uses.
    pub fn supports(&self, file: &KernelFile) -> bool {
        self.has_warpgroups() || !file.needs_hopper
    }

    fn options(&self) -> [String; 3] {
        let suffix = if self.is_hopper() { "a" } else { "" };
        [
            format!("--gpu-architecture=sm_{}{suffix}", self.architecture),
            "--std=c++17".into(),
            "--ptxas-options=-v".into(),
        ]
    }

    /// Compiles the first of `inputs`, which may include the others.
    pub fn compile(&self, inputs: &[(&str, String)]) -> Result<Compiled> {
        self.nvrtc.compile(inputs, &self.options()).map_err(|log| {
            let (version, name) = (self.nvrtc.version, inputs[0].0);
            BackendKind::Cuda.unavailable(format!(
                "NVRTC {version} cannot compile {name} for sm_{}; install a newer NVRTC. It said: {log}",
                self.architecture
            ))
        })
    }

    /// A cache entry is a cubin, then its hash. The cache is only a shortcut: an entry that is
    /// damaged is compiled again, and a failure to write one is ignored.
    fn cubin(&self, inputs: &[(&str, String)]) -> Result<Vec<u8>> {
        let cache_key = format!("{:?}", (self.nvrtc.version, self.options(), inputs));
        let path = self
            .cache
            .as_ref()
            .map(|cache| cache.join(format!("{}.cubin", blake3::hash(cache_key.as_bytes()))));
        let entry = path.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        if let Some((cubin, hash)) = entry.split_last_chunk()
            && blake3::hash(cubin) == *hash
        {
            return Ok(cubin.to_vec());
        }
        let cubin = self.compile(inputs)?.cubin;
        if let Some(path) = path {
            let _ = write_entry(&path, &cubin);
        }
        Ok(cubin)
    }

    /// The cubin of each of these files that the card supports.
    fn cubins<'a>(
        &self,
        variant: Variant,
        files: &[&'a KernelFile],
    ) -> Result<Vec<(&'a KernelFile, Vec<u8>)>> {
        files
            .par_iter()
            .with_max_len(1)
            .filter(|file| self.supports(file))
            .map(|&file| Ok((file, self.cubin(&file.inputs(&variant)?)?)))
            .collect()
    }

    /// Caches all that `load` would compile. It does nothing if the cache cannot be written, since
    /// the work would then be done twice.
    #[cfg(feature = "service")]
    pub fn fill_cache(&self, variant: Variant, files: &[&KernelFile]) -> Result<()> {
        let is_writable = |cache: &Path| {
            crate::whole_file::private_folder(cache)
                .and_then(|()| tempfile::tempfile_in(cache))
                .is_ok()
        };
        if self.cache.as_deref().is_some_and(is_writable) {
            self.cubins(variant, files)?;
        }
        Ok(())
    }

    /// Loads these files' kernels. Each may then use up to `shared_bytes` of shared memory.
    pub fn load(
        &self,
        context: &Arc<CudaContext>,
        variant: Variant,
        files: &[&KernelFile],
        shared_bytes: usize,
    ) -> Result<Kernels> {
        let mut functions = HashMap::new();
        for (file, cubin) in self.cubins(variant, files)? {
            let module = context.load_module(Ptx::from_binary(cubin))?;
            for (name, args) in file.kernels {
                let function = module.load_function(name)?;
                function.set_attribute(
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    shared_bytes as i32,
                )?;
                functions.insert(*name, (function, args.name));
            }
        }
        Ok(Kernels { variant, functions })
    }
}

fn write_entry(path: &Path, cubin: &[u8]) -> std::io::Result<()> {
    crate::whole_file::write(path, &[cubin, blake3::hash(cubin).as_bytes()].concat())
}

/// One variant's kernels, by name.
pub struct Kernels {
    pub variant: Variant,
    /// Each kernel, and the name of the struct that it takes.
    functions: HashMap<&'static str, (CudaFunction, &'static str)>,
}

impl Kernels {
    /// Whether this kernel was compiled, which depends on the card, NVRTC and the plan.
    pub fn has(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    /// The kernel with this name, which must take an `A`.
    pub fn get<A: KernelArgs>(&self, name: &str) -> &CudaFunction {
        let (function, args) = &self.functions[name];
        assert_eq!(*args, A::TYPE.name, "{name} takes other arguments");
        function
    }
}

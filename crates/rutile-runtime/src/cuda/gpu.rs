//! Finds GPUs, and compiles functions for them.

use std::slice;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{result, sys};
use rustc_hash::FxHashMap;
use rutile_gpu::thread;
use rutile_ir::{Function, GpuArch, GpuTarget};

use super::context::Context;
use super::launch::{Code, Cubin};
use super::link::link;
use super::tensor_maps::{TensorMaps, Zeros};
use crate::cache::{Cache, Key};
use crate::{Error, Result};

const OLDEST_CAPABILITY: u32 = 80;

/// Before CUDA 12.3 a graph cannot hold a launch that starts early (CUDA C++ Programming Guide, "Edge Data").
const OLDEST_DRIVER_TO_START_EARLY: i32 = 12030;

#[derive(Default)]
pub struct Gpus(Mutex<FxHashMap<u32, Arc<Gpu>>>);

impl Gpus {
    pub fn get(&self, ordinal: u32) -> Result<Arc<Gpu>> {
        let mut gpus = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = gpus.get(&ordinal) {
            return Ok(gpu.clone());
        }
        let gpu = Arc::new(Gpu::open(ordinal)?);
        gpus.insert(ordinal, gpu.clone());
        Ok(gpu)
    }
}

pub struct Gpu {
    pub target: GpuTarget,
    driver_version: i32,
    pub(super) context: Context,
    zeros: OnceLock<Zeros>,
    /// Code is never unloaded, since a CUDA graph may hold it. So each kernel is loaded only once.
    loaded: Mutex<FxHashMap<Key, Code>>,
}

impl Gpu {
    fn open(ordinal: u32) -> Result<Gpu> {
        // SAFETY: this only opens the driver's library.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device("NVIDIA's driver library (libcuda) was not found".to_owned()));
        }
        result::init()?;
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: the device came from the driver.
        let attribute = |which| unsafe { result::device::get_attribute(device, which).map(|value| value as u32) };
        let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if capability < OLDEST_CAPABILITY {
            let needs = format!("Rutile needs sm_{OLDEST_CAPABILITY} or newer");
            return Err(Error::Device(format!("cuda:{ordinal} is an sm_{capability} GPU, and {needs}")));
        }
        let target = GpuTarget {
            arch: GpuArch::Nvidia(capability),
            warp_size: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        let mut driver_version = 0;
        // SAFETY: the driver only writes the version.
        unsafe { sys::cuDriverGetVersion(&mut driver_version).result()? };
        Ok(Gpu {
            target,
            driver_version,
            context: Context::primary(device)?,
            zeros: OnceLock::new(),
            loaded: Mutex::default(),
        })
    }

    pub fn compile(&self, function: &Function, target: &GpuTarget, cache: &Cache) -> Result<Code> {
        let key = Key::new(&(target, self.driver_version), slice::from_ref(function));
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(code) = loaded().get(&key) {
            return Ok(code.clone());
        }
        let cubin = cache.get_or_make(key, || {
            let kernel = rutile_gpu::compile(function, target).map_err(|error| Error::compiling(function, error))?;
            self.assemble(kernel, target)
        })?;
        let code = self.load(&cubin)?;
        Ok(loaded().entry(key).or_insert(code).clone())
    }

    pub(super) fn assemble(&self, kernel: thread::Kernel, target: &GpuTarget) -> Result<Cubin> {
        let ptx = rutile_gpu::ptx::print(&kernel, target);
        // The driver assembles a whole program only as it loads one, and keeps the result in a cache of its own.
        let image =
            if kernel.is_assembled_whole() { (ptx + "\0").into_bytes() } else { self.context.with(|| link(ptx))? };
        let starts_early = kernel.starts_early() && self.driver_version >= OLDEST_DRIVER_TO_START_EARLY;
        let thread::Kernel { symbol, threads, shared_bytes, tensor_maps, .. } = kernel;
        Ok(Cubin { image, symbol, threads, shared_bytes, tensor_maps, starts_early })
    }

    pub(super) fn load(&self, cubin: &Cubin) -> Result<Code> {
        if cubin.tensor_maps.is_empty() {
            return Code::load(self.context, cubin, None);
        }
        let zeros = match self.zeros.get() {
            Some(&zeros) => zeros,
            None => self.context.with(Zeros::load).map(|zeros| *self.zeros.get_or_init(|| zeros))?,
        };
        Code::load(self.context, cubin, Some(TensorMaps { maps: cubin.tensor_maps.clone(), zeros }))
    }
}

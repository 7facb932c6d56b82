//! Finds GPUs, and compiles functions for them.

use std::slice;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{result, sys};
use rustc_hash::FxHashMap;
use rutile_ir::{Function, GpuArch, GpuTarget};

use super::context::Context;
use super::launch::{Code, Cubin};
use super::link::link;
use crate::cache::{Cache, Key};
use crate::{Error, Result};

const OLDEST_CAPABILITY: u32 = 80;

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
    context: Context,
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
        Ok(Gpu { target, driver_version, context: Context::primary(device)?, loaded: Mutex::default() })
    }

    pub fn compile(&self, function: &Function, cache: &Cache) -> Result<Code> {
        let key = Key::new(&(self.target, self.driver_version), slice::from_ref(function));
        let loaded = || self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&code) = loaded().get(&key) {
            return Ok(code);
        }
        let cubin = cache.get_or_make(key, || self.assemble(function))?;
        let code = Code::load(self.context, &cubin)?;
        Ok(*loaded().entry(key).or_insert(code))
    }

    fn assemble(&self, function: &Function) -> Result<Cubin> {
        let kernel = rutile_gpu::compile(function, &self.target).map_err(|error| Error::compiling(function, error))?;
        let image = self.context.with(|| link(rutile_gpu::ptx::print(&kernel, &self.target)))?;
        Ok(Cubin { image, symbol: kernel.symbol, threads: kernel.threads, shared_bytes: kernel.shared_bytes })
    }
}

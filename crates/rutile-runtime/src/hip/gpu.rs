//! Finds AMD's GPUs, and compiles functions for them.

use std::ffi::{CStr, c_int};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, slice};

use rustc_hash::FxHashMap;
use rutile_ir::{Function, GpuArch, GpuTarget};

use super::launch::{Code, CodeObject};
use super::library::{Hip, Properties};
use crate::cache::{Cache, Key};
use crate::{Assembler, Error, Result};

pub struct Gpus {
    hip: &'static Hip,
    targets: Mutex<FxHashMap<u32, GpuTarget>>,
    /// Code is never unloaded, since a captured graph may hold it. So each kernel is loaded only once on each GPU.
    loaded: Mutex<FxHashMap<(u32, Key), Code>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpus {
    /// # Safety
    /// As for [`Hip::open`].
    pub unsafe fn open(library: &Path) -> Result<Gpus> {
        // SAFETY: the caller vouches for it.
        let hip = Box::leak(Box::new(unsafe { Hip::open(library)? }));
        Ok(Gpus { hip, targets: Mutex::default(), loaded: Mutex::default() })
    }

    pub fn target(&self, ordinal: u32) -> Result<GpuTarget> {
        if let Some(&known) = lock(&self.targets).get(&ordinal) {
            return Ok(known);
        }
        // SAFETY: the structure is plain numbers. HIP checks the ordinal, and only writes the structure.
        let properties = unsafe {
            let mut properties: Properties = mem::zeroed();
            self.hip.check((self.hip.get_device_properties)(&mut properties, ordinal as c_int))?;
            properties
        };
        let name = CStr::from_bytes_until_nul(&properties.gcn_arch_name).unwrap_or_default().to_string_lossy();
        let Some(arch @ GpuArch::Amd(_)) = GpuArch::from_name(&name) else {
            return Err(Error::Device(format!(
                "cuda:{ordinal} is a {name}, and of AMD's GPUs Rutile knows gfx90a and gfx942"
            )));
        };
        let target = GpuTarget {
            arch,
            warp_size: properties.warp_size as u32,
            multiprocessors: properties.multi_processor_count as u32,
            shared_bytes: properties.shared_mem_per_block as u32,
        };
        lock(&self.targets).insert(ordinal, target);
        Ok(target)
    }

    pub fn compile(&self, ordinal: u32, function: &Function, assembler: &dyn Assembler, cache: &Cache) -> Result<Code> {
        let target = self.target(ordinal)?;
        let key = Key::new(&(target, assembler.version()?), slice::from_ref(function));
        if let Some(&code) = lock(&self.loaded).get(&(ordinal, key)) {
            return Ok(code);
        }
        let object = cache.get_or_make(key, || {
            let kernel = rutile_gpu::compile(function, &target).map_err(|error| Error::compiling(function, error))?;
            let image = assembler.code_object(&rutile_gpu::amdgpu::print(&kernel, &target), target.arch)?;
            Ok(CodeObject { image, symbol: kernel.symbol, threads: kernel.threads, shared_bytes: kernel.shared_bytes })
        })?;
        let code = Code::load(self.hip, ordinal as c_int, object)?;
        Ok(*lock(&self.loaded).entry((ordinal, key)).or_insert(code))
    }
}

//! Tile IR to kernels, for any device.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use rayon::prelude::*;
use rutile_ir::{Function, GpuArch, GpuTarget, Target};

use crate::cache::Cache;
use crate::cuda::{Gpus, Graphs};
use crate::kernel::Code;
use crate::{Assembler, Device, Error, Kernel, Result, Threads, cpu, hip, listing};

/// As much as a main thread has, so that what compiles alone compiles on a worker.
pub(crate) const WORKER_STACK_BYTES: usize = 8 << 20;

pub struct Runtime {
    assembler: Box<dyn Assembler>,
    threads: Threads,
    gpus: Gpus,
    /// Where PyTorch is ROCm's, these stand in for `gpus`.
    hip: Option<hip::Gpus>,
    newest_capability: AtomicU32,
}

impl Runtime {
    pub fn new(assembler: Box<dyn Assembler>, threads: Threads) -> Runtime {
        Runtime { assembler, threads, gpus: Gpus::default(), hip: None, newest_capability: AtomicU32::new(u32::MAX) }
    }

    /// Takes the GPUs to be AMD's.
    ///
    /// # Safety
    /// `library` must link to HIP, as the Python extension of ROCm's PyTorch does.
    pub unsafe fn with_hip(self, library: &Path) -> Result<Runtime> {
        // SAFETY: the caller vouches for it.
        Ok(Runtime { hip: Some(unsafe { hip::Gpus::open(library)? }), ..self })
    }

    /// From now on compiles for newer GPUs as if they had this compute capability, so that one card can test the
    /// code of older ones.
    pub fn limit_capability(&self, newest: Option<u32>) {
        self.newest_capability.store(newest.unwrap_or(u32::MAX), Ordering::Relaxed);
    }

    fn gpu_target(&self, ordinal: u32) -> Result<GpuTarget> {
        if let Some(hip) = &self.hip {
            return hip.target(ordinal);
        }
        let (own, newest) = (self.gpus.get(ordinal)?.target, self.newest_capability.load(Ordering::Relaxed));
        if matches!(own.arch, GpuArch::Nvidia(capability) if capability <= newest) {
            return Ok(own);
        }
        let older = GpuTarget::nvidia(newest);
        Ok(GpuTarget { arch: older.arch, shared_bytes: older.shared_bytes.min(own.shared_bytes), ..own })
    }

    /// `None` for a GPU of AMD's.
    pub fn graphs(&self, ordinal: u32) -> Result<Option<Graphs>> {
        self.hip.is_none().then(|| Ok(Graphs::of(&*self.gpus.get(ordinal)?))).transpose()
    }

    pub fn target(&self, device: Device) -> Result<Target> {
        Ok(match device {
            Device::Cpu | Device::Interpreter => Target::Cpu(self.assembler.host()?),
            Device::Cuda(ordinal) => Target::Gpu(self.gpu_target(ordinal)?),
            Device::Simulator(arch) => Target::Gpu(GpuTarget::typical(arch)),
        })
    }

    /// Gives a kernel for each function, in order, from the cache where it can. The caller should hold no lock that
    /// other threads need, since this takes milliseconds.
    pub fn compile(&self, functions: &[Function], device: Device) -> Result<Vec<Kernel>> {
        if functions.is_empty() {
            return Ok(Vec::new());
        }
        for function in functions {
            rutile_ir::verify(function).map_err(|error| Error::compiling(function, error))?;
        }
        if device != Device::Interpreter {
            listing::dump(functions, &self.target(device)?)?;
        }
        let cache = Cache::from_environment();
        let codes = match device {
            Device::Cpu => {
                cpu::compile(functions, &*self.assembler, self.threads, &cache)?.into_iter().map(Code::Cpu).collect()
            }
            Device::Cuda(ordinal) if let Some(hip) = &self.hip => in_parallel(functions, |function| {
                hip.compile(ordinal, function, &*self.assembler, &cache).map(Code::Hip)
            })?,
            Device::Cuda(ordinal) => {
                let (gpu, target) = (self.gpus.get(ordinal)?, self.gpu_target(ordinal)?);
                in_parallel(functions, |function| gpu.compile(function, &target, &cache).map(Code::Cuda))?
            }
            Device::Interpreter => functions.iter().map(|_| Code::Interpreted).collect(),
            Device::Simulator(arch) => in_parallel(functions, |function| {
                let code = rutile_gpu::compile(function, &GpuTarget::typical(arch));
                code.map(|code| Code::Simulated(code.into())).map_err(|error| Error::compiling(function, error))
            })?,
        };
        Ok(functions.iter().cloned().zip(codes).map(|(function, code)| Kernel { function, device, code }).collect())
    }
}

/// The workers end with the call, so that a process may fork afterwards.
fn in_parallel(functions: &[Function], compile: impl Fn(&Function) -> Result<Code> + Sync) -> Result<Vec<Code>> {
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(functions.len());
    if workers == 1 {
        return functions.iter().map(compile).collect();
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(workers).stack_size(WORKER_STACK_BYTES).build();
    let pool = pool.map_err(|error| Error::Device(format!("cannot start threads to compile on: {error}")))?;
    pool.install(|| functions.par_iter().with_max_len(1).map(&compile).collect())
}

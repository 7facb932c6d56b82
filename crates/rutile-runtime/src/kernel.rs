//! A compiled kernel, and its launch on any device.

use std::ops::Range;

use rutile_ir::{Function, Grid};

use crate::checked::Storages;
use crate::{Device, Error, Resources, Result, Stream, cpu, cuda, hip};

pub(crate) enum Code {
    Cpu(cpu::Code),
    Cuda(cuda::Code),
    Hip(hip::Code),
    Interpreted,
    Simulated(Box<rutile_gpu::thread::Kernel>),
}

/// Immutable, so that any number of threads may launch it at once.
pub struct Kernel {
    pub(crate) function: Function,
    pub(crate) device: Device,
    pub(crate) code: Code,
}

impl Kernel {
    /// The tile IR that this was compiled from.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// What one program takes of a GPU: nothing on other devices.
    pub fn resources(&self) -> Resources {
        match &self.code {
            Code::Cuda(code) => code.resources,
            Code::Hip(code) => code.resources,
            Code::Cpu(_) | Code::Interpreted | Code::Simulated(_) => Resources::default(),
        }
    }

    /// Runs a grid of programs: to its end on the host, or by queueing it on `stream` on a GPU.
    ///
    /// `arguments` has one word for each parameter. `storages` are the address ranges that the kernel may touch; only
    /// the interpreter and the simulator read them.
    ///
    /// # Safety
    /// The arguments must bear out the parameters' facts. All that the kernel accesses, and all of `storages` on the
    /// host, must be live memory of the kernel's device until the kernel ends.
    pub unsafe fn launch(&self, grid: Grid, arguments: &[u64], stream: Stream, storages: &[Range<u64>]) -> Result<()> {
        if arguments.len() != self.function.params.len() {
            return Err(Error::Bug(format!("{} was given {} arguments", self.function.name, arguments.len())));
        }
        self.device.check(grid)?;
        if grid.programs() == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for them wherever they are used.
        let mut memory = unsafe { Storages::new(storages) };
        // SAFETY: the count of arguments is right, and the caller vouches for the rest.
        let outcome = unsafe {
            match &self.code {
                Code::Cuda(code) => return code.launch(grid, arguments, stream),
                Code::Hip(code) => return code.launch(grid, arguments, stream),
                Code::Cpu(code) => code.launch(grid, arguments),
                Code::Interpreted => rutile_ir::interpret(&self.function, grid, arguments, &mut memory),
                Code::Simulated(code) => rutile_gpu::simulate(code, grid, arguments, &mut memory),
            }
        };
        outcome.map_err(|error| memory.explain(&self.function, error))
    }
}

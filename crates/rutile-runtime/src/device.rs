//! Where a kernel runs.

use rutile_ir::{GpuArch, Grid};

use crate::{Error, Result};

/// An executor. All but `Cuda` work on the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Cpu,
    /// The GPU with this ordinal. ROCm's PyTorch has this name for AMD's too.
    Cuda(u32),
    Interpreter,
    Simulator(GpuArch),
}

impl Device {
    /// Refuses a grid that this device cannot run.
    pub(crate) fn check(self, grid: Grid) -> Result<()> {
        // A program's place is an `i32`. NVIDIA's limits are in the CUDA C++ Programming Guide, "Technical
        // Specifications per Compute Capability".
        const MOST: u32 = i32::MAX as u32;
        let limits = match self {
            Device::Cuda(_) | Device::Simulator(_) => [MOST, 65535, 65535],
            Device::Cpu | Device::Interpreter => [MOST; 3],
        };
        let fits = grid.0.iter().zip(limits).all(|(&extent, limit)| extent <= limit);
        if fits && grid.programs() <= i64::MAX as u64 { Ok(()) } else { Err(Error::Grid { grid: grid.0, limits }) }
    }
}

/// A CUDA or HIP stream's handle. Other devices ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub usize);

//! A GPU's memory as the checker reaches it: by copies that wait.

use cudarc::driver::{result, sys};

use super::context::Context;
use crate::checked::Remote;
use crate::{Error, Result};

struct CurrentGpu;

impl Remote for CurrentGpu {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the driver checks the address, and has filled `into` when it returns.
        Ok(unsafe { result::memcpy_dtoh_sync(into, address) }?)
    }

    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the driver checks the address, and has read `from` when it returns.
        Ok(unsafe { result::memcpy_htod_sync(address, from) }?)
    }
}

/// Calls `work` between two waits for all of the GPU's streams, since a copy to it may return before it has landed.
pub fn with_memory(ordinal: u32, work: impl FnOnce(&dyn Remote) -> Result<()>) -> Result<()> {
    // SAFETY: this only opens the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device("the checker takes tensors of the CPU or of an NVIDIA GPU".to_owned()));
    }
    result::init()?;
    Context::primary(result::device::get(ordinal as i32)?)?.with(|| {
        result::ctx::synchronize()?;
        let outcome = work(&CurrentGpu);
        result::ctx::synchronize()?;
        outcome
    })
}

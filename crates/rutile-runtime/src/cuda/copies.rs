//! A GPU's memory as the checker reaches it: by copies that wait.

use cudarc::driver::result;

use super::context::Context;
use crate::Result;
use crate::checked::Remote;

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
    result::init()?;
    Context::primary(result::device::get(ordinal as i32)?)?.with(|| {
        result::ctx::synchronize()?;
        let outcome = work(&CurrentGpu);
        result::ctx::synchronize()?;
        outcome
    })
}

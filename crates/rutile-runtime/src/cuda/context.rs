//! A device's primary context, which PyTorch uses too, and the driver's errors.

use std::ptr;

use cudarc::driver::{DriverError, sys};

use crate::{Error, Result};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Error {
        let meaning = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        Error::Device(format!("CUDA error: {meaning} ({:?})", error.0))
    }
}

#[derive(Clone, Copy)]
pub struct Context(sys::CUcontext);

// SAFETY: the driver lets any thread use a context, and a primary one that is retained lives with the process.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub fn primary(device: sys::CUdevice) -> Result<Context> {
        let mut context = ptr::null_mut();
        // SAFETY: the driver checks the device and writes the handle.
        unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device).result()? };
        Ok(Context(context))
    }

    /// Calls `work` with this context current, and leaves the thread's own as it was.
    pub fn with<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = ptr::null_mut();
        // SAFETY: the context is live, and the push is matched by a pop on this thread.
        unsafe {
            sys::cuCtxGetCurrent(&mut current).result()?;
            if current == self.0 {
                return work();
            }
            sys::cuCtxPushCurrent_v2(self.0).result()?;
            let outcome = work();
            sys::cuCtxPopCurrent_v2(&mut current).result()?;
            outcome
        }
    }
}

//! Loads a code object onto a GPU, and queues it on a stream.

use std::ffi::{CString, c_int, c_void};
use std::ptr;

use rutile_ir::Grid;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::library::{Handle, Hip, LOCAL_SIZE_BYTES, NUM_REGS};
use crate::{Error, Resources, Result, Stream};

/// What the cache holds of a kernel.
#[derive(Serialize, Deserialize)]
pub struct CodeObject {
    pub image: Vec<u8>,
    pub symbol: String,
    pub threads: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Code {
    hip: &'static Hip,
    ordinal: c_int,
    function: Handle,
    pub resources: Resources,
}

// SAFETY: HIP lets any thread launch a function, and its module is never unloaded.
unsafe impl Send for Code {}
// SAFETY: as for `Send`.
unsafe impl Sync for Code {}

impl Code {
    pub(super) fn load(hip: &'static Hip, ordinal: c_int, object: CodeObject) -> Result<Code> {
        let CodeObject { image, symbol, threads, shared_bytes } = object;
        let symbol = CString::new(symbol).map_err(|_| Error::Bug("a symbol holds a zero byte".to_owned()))?;
        // HIP does not promise to copy the image, so it lives as long as its module.
        let (image, mut module, mut function) = (image.leak(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the image is the linker's, and the handles are HIP's own for the current device.
        hip.on_device(ordinal, || unsafe {
            hip.check((hip.module_load_data)(&mut module, image.as_ptr().cast()))?;
            hip.check((hip.module_get_function)(&mut function, module, symbol.as_ptr()))?;
            let attribute = |which| {
                let mut value = 0;
                hip.check((hip.func_get_attribute)(&mut value, which, function)).map(|()| value as u32)
            };
            let (registers_per_thread, local_bytes_per_thread) = (attribute(NUM_REGS)?, attribute(LOCAL_SIZE_BYTES)?);
            let resources = Resources { threads, registers_per_thread, local_bytes_per_thread, shared_bytes };
            Ok(Code { hip, ordinal, function, resources })
        })
    }

    /// # Safety
    /// As for [`crate::Kernel::launch`].
    pub unsafe fn launch(&self, Grid(grid @ [x, y, z]): Grid, arguments: &[u64], stream: Stream) -> Result<()> {
        let (hip, threads) = (self.hip, self.resources.threads);
        // A dispatch counts the threads along each axis in 32 bits.
        if x.checked_mul(threads).is_none() {
            return Err(Error::Grid { grid, limits: [u32::MAX / threads, u16::MAX.into(), u16::MAX.into()] });
        }
        // HIP copies as many bytes as the code object says each parameter has, and a word's low bytes come first.
        let mut pointers: SmallVec<[*mut c_void; 32]> =
            arguments.iter().map(|word| ptr::from_ref(word).cast_mut().cast()).collect();
        let (stream, pointers, extra) = (stream.0 as Handle, pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: there is a pointer for each parameter, and HIP is done with them when it returns. The code object
        // states its shared memory, so the launch adds none.
        hip.on_device(self.ordinal, || unsafe {
            hip.check((hip.module_launch_kernel)(self.function, x, y, z, threads, 1, 1, 0, stream, pointers, extra))
        })
    }
}

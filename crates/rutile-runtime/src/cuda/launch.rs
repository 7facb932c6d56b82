//! Loads machine code into a context, and queues it on a stream.

use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::{result, sys};
use rutile_gpu::thread::TensorMap;
use rutile_ir::Grid;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::context::Context;
use super::tensor_maps::TensorMaps;
use crate::{Error, Result, Stream};

/// What the cache holds of a kernel.
#[derive(Serialize, Deserialize)]
pub struct Cubin {
    pub image: Vec<u8>,
    pub symbol: String,
    pub threads: u32,
    pub shared_bytes: u32,
    pub tensor_maps: Vec<TensorMap>,
    pub starts_early: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub threads: u32,
    pub registers_per_thread: u32,
    pub local_bytes_per_thread: u32,
    pub shared_bytes: u32,
}

#[derive(Clone)]
pub struct Code {
    context: Context,
    function: sys::CUfunction,
    tensor_maps: Option<Arc<TensorMaps>>,
    starts_early: bool,
    pub resources: Resources,
}

// SAFETY: the driver lets any thread launch a function, and its module is never unloaded.
unsafe impl Send for Code {}
// SAFETY: as for `Send`.
unsafe impl Sync for Code {}

impl Code {
    pub(super) fn load(context: Context, cubin: &Cubin, tensor_maps: Option<TensorMaps>) -> Result<Code> {
        let symbol = CString::new(&*cubin.symbol).map_err(|_| Error::Bug("a symbol holds a zero byte".to_owned()))?;
        // SAFETY: the image is the linker's or PTX that ends in a zero, and the driver keeps its own copy. The handles
        // are the driver's own for the current context.
        context.with(|| unsafe {
            // A library, unlike a module, is assembled without a global lock.
            let (mut library, mut module, image) = (ptr::null_mut(), ptr::null_mut(), cubin.image.as_ptr().cast());
            let (jit_options, options, values) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
            sys::cuLibraryLoadData(&mut library, image, jit_options, values, 0, options, values, 0).result()?;
            sys::cuLibraryGetModule(&mut module, library).result()?;
            let function = result::module::get_function(module, symbol)?;
            let shared = cubin.shared_bytes as i32;
            sys::cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared).result()?;
            let attribute = |which| {
                let mut value = 0;
                sys::cuFuncGetAttribute(&mut value, which, function).result().map(|()| value as u32)
            };
            let resources = Resources {
                threads: cubin.threads,
                registers_per_thread: attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                local_bytes_per_thread: attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                shared_bytes: cubin.shared_bytes,
            };
            Ok(Code {
                context,
                function,
                tensor_maps: tensor_maps.map(Arc::new),
                starts_early: cubin.starts_early,
                resources,
            })
        })
    }

    /// # Safety
    /// As for [`crate::Kernel::launch`].
    pub unsafe fn launch(&self, Grid([x, y, z]): Grid, arguments: &[u64], stream: Stream) -> Result<()> {
        // The driver copies as many bytes as each parameter has, and a word's low bytes come first.
        let mut pointers: SmallVec<[*mut c_void; 32]> =
            arguments.iter().map(|word| ptr::from_ref(word).cast_mut().cast()).collect();
        let Resources { threads, shared_bytes, .. } = self.resources;
        // SAFETY: there is a pointer for each parameter, and the driver is done with them when it returns.
        self.context.with(|| unsafe {
            let mut maps = self.tensor_maps.as_ref().map_or(Ok(Vec::new()), |maps| maps.encode(arguments))?;
            pointers.extend(maps.iter_mut().map(|map| ptr::from_mut(map).cast()));
            let (stream, pointers, extra) = (stream.0 as sys::CUstream, pointers.as_mut_ptr(), ptr::null_mut());
            if self.starts_early {
                let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
                attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                attribute.value.programmaticStreamSerializationAllowed = 1;
                let config = sys::CUlaunchConfig {
                    gridDimX: x,
                    gridDimY: y,
                    gridDimZ: z,
                    blockDimX: threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: shared_bytes,
                    hStream: stream,
                    attrs: &mut attribute,
                    numAttrs: 1,
                };
                return Ok(sys::cuLaunchKernelEx(&config, self.function, pointers, extra).result()?);
            }
            Ok(sys::cuLaunchKernel(self.function, x, y, z, threads, 1, 1, shared_bytes, stream, pointers, extra)
                .result()?)
        })
    }
}

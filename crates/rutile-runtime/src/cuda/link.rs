//! PTX to machine code, by the driver's linker.
//!
//! Unlike the loaders, it hands the machine code back, for the cache.

use std::ffi::{CStr, CString, c_void};
use std::{ptr, slice};

use cudarc::driver::sys::{self, CUjit_option, CUjitInputType, CUresult};

use crate::{Error, Result};

const LOG_BYTES: usize = 8192;

/// Gives a cubin for the current context's device.
pub fn link(ptx: String) -> Result<Vec<u8>> {
    let ptx = CString::new(ptx).map_err(|_| Error::Bug("the PTX holds a zero byte".to_owned()))?;
    let ptx = ptx.as_bytes_with_nul();
    let mut log = vec![0u8; LOG_BYTES];
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
    let (mut state, mut cubin, mut size) = (ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the options and the log outlive the state, as the driver requires. It only reads the PTX. The cubin
    // belongs to the state, so it is copied before that is destroyed.
    let linked = unsafe {
        sys::cuLinkCreate_v2(options.len() as u32, options.as_mut_ptr(), values.as_mut_ptr(), &mut state).result()?;
        let (kind, data, none) = (CUjitInputType::CU_JIT_INPUT_PTX, ptx.as_ptr().cast_mut().cast(), ptr::null_mut());
        let linked = sys::cuLinkAddData_v2(state, kind, data, ptx.len(), c"kernel".as_ptr(), 0, none, ptr::null_mut())
            .result()
            .and_then(|()| sys::cuLinkComplete(state, &mut cubin, &mut size).result())
            .map(|()| slice::from_raw_parts(cubin.cast::<u8>(), size).to_vec());
        sys::cuLinkDestroy(state).result()?;
        linked
    };
    linked.map_err(|error| match error.0 {
        CUresult::CUDA_ERROR_INVALID_PTX => {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::Bug(format!("the driver refused the PTX:\n{log}"))
        }
        _ => error.into(),
    })
}

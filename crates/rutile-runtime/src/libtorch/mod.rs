//! PyTorch through its stable C interface, for what a launch cannot afford to ask of Python.
//!
//! The declarations are those of `torch/csrc/stable/c/shim.h` and `torch/csrc/inductor/aoti_torch/c/shim.h`. Each
//! function that can fail gives 0 on success.

mod products;
mod tensors;
mod threads;

use std::ffi::c_void;
use std::path::Path;
use std::ptr;

use libloading::Library;
pub use products::{Product, Products, Strided};
pub use tensors::{Extents, Layout, Place, TensorMemory, Tensors, Unreachable, dtype_name};
pub use threads::{Threads, watch_forks};

use crate::{Error, Result, Stream};

type GetCurrentStream = unsafe extern "C" fn(ordinal: i32, stream: *mut *mut c_void) -> i32;

pub struct Libtorch {
    pub threads: Threads,
    pub tensors: Tensors,
    pub products: Products,
    /// A build without CUDA lacks it.
    get_current_stream: Option<GetCurrentStream>,
}

/// A library that is never closed.
struct Symbols(&'static Library);

impl Symbols {
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn get<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library outlives the pointer.
        unsafe { self.0.get::<F>(name) }.map(|symbol| *symbol).map_err(unusable)
    }
}

fn unusable(error: libloading::Error) -> Error {
    Error::Device(format!("cannot use PyTorch's C interface (Rutile needs PyTorch 2.11 or later): {error}"))
}

impl Libtorch {
    /// # Safety
    /// `library` must link to PyTorch's libraries, as its Python extension does.
    pub unsafe fn open(library: &Path) -> Result<Libtorch> {
        // SAFETY: the caller vouches for the library, and the types are the headers'.
        unsafe {
            let symbols = Symbols(Box::leak(Box::new(Library::new(library).map_err(unusable)?)));
            Ok(Libtorch {
                threads: Threads::find(&symbols)?,
                tensors: Tensors::find(&symbols)?,
                products: Products::find(&symbols)?,
                get_current_stream: symbols.get("aoti_torch_get_current_cuda_stream").ok(),
            })
        }
    }

    /// This thread's current stream on a GPU.
    pub fn current_stream(&self, ordinal: u32) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        // SAFETY: the function checks the ordinal, and only writes the handle.
        match self.get_current_stream.map(|get| unsafe { get(ordinal as i32, &mut stream) }) {
            Some(0) => Ok(Stream(stream as usize)),
            _ => Err(Error::Device(format!("PyTorch has no stream for cuda:{ordinal}"))),
        }
    }
}

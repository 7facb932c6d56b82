//! The functions of HIP that Rutile calls, as `hip_runtime_api.h` declares them from ROCm 6 on, and their errors.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::Library;

use crate::{Error, Result};

/// A `hipError_t`, of which zero is success.
type Status = c_int;

/// A `hipModule_t`, a `hipFunction_t` or a `hipStream_t`.
pub type Handle = *mut c_void;

/// Of `hipFunction_attribute`.
pub const LOCAL_SIZE_BYTES: c_int = 3;
pub const NUM_REGS: c_int = 4;

/// A `hipDeviceProp_tR0600`, with only the fields that are read.
#[repr(C)]
pub struct Properties {
    _identity: [u8; 296],
    pub shared_mem_per_block: usize,
    _regs_per_block: c_int,
    pub warp_size: c_int,
    _limits: [u8; 76],
    pub multi_processor_count: c_int,
    _features: [u8; 768],
    pub gcn_arch_name: [u8; 256],
    _more_features: [u8; 56],
}

const _: () = assert!(size_of::<Properties>() == 1472);

pub struct Hip {
    get_error_string: unsafe extern "C" fn(Status) -> *const c_char,
    get_device: unsafe extern "C" fn(ordinal: *mut c_int) -> Status,
    set_device: unsafe extern "C" fn(ordinal: c_int) -> Status,
    pub get_device_properties: unsafe extern "C" fn(*mut Properties, ordinal: c_int) -> Status,
    pub module_load_data: unsafe extern "C" fn(module: *mut Handle, image: *const c_void) -> Status,
    pub module_get_function: unsafe extern "C" fn(function: *mut Handle, module: Handle, name: *const c_char) -> Status,
    pub func_get_attribute: unsafe extern "C" fn(value: *mut c_int, attribute: c_int, function: Handle) -> Status,
    pub module_launch_kernel: LaunchKernel,
}

type LaunchKernel = unsafe extern "C" fn(
    function: Handle,
    programs_x: c_uint,
    programs_y: c_uint,
    programs_z: c_uint,
    threads_x: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    dynamic_shared_bytes: c_uint,
    stream: Handle,
    arguments: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Status;

fn unusable(error: libloading::Error) -> Error {
    Error::Device(format!("cannot use HIP (Rutile needs ROCm 6 or later): {error}"))
}

/// # Safety
/// `F` must be the function's type.
unsafe fn find<F: Copy>(library: &'static Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library outlives the pointer.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(unusable)
}

impl Hip {
    /// A second copy of HIP would know none of PyTorch's streams, so it is found among what `library` links to.
    ///
    /// # Safety
    /// `library` must be safe to load, and its functions of these names must be HIP's.
    pub unsafe fn open(library: &Path) -> Result<Hip> {
        // SAFETY: the caller vouches for the library, which is never closed, and the types are the header's.
        unsafe {
            let library: &Library = Box::leak(Box::new(Library::new(library).map_err(unusable)?));
            Ok(Hip {
                get_error_string: find(library, "hipGetErrorString")?,
                get_device: find(library, "hipGetDevice")?,
                set_device: find(library, "hipSetDevice")?,
                get_device_properties: find(library, "hipGetDevicePropertiesR0600")?,
                module_load_data: find(library, "hipModuleLoadData")?,
                module_get_function: find(library, "hipModuleGetFunction")?,
                func_get_attribute: find(library, "hipFuncGetAttribute")?,
                module_launch_kernel: find(library, "hipModuleLaunchKernel")?,
            })
        }
    }

    pub fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: for any status, HIP gives a string that lives with the process.
        let meaning = unsafe { CStr::from_ptr((self.get_error_string)(status)) };
        Err(Error::Device(format!("HIP error: {} ({status})", meaning.to_string_lossy())))
    }

    /// Calls `work` with this device current, and leaves the thread's own as it was.
    pub fn on_device<T>(&self, ordinal: c_int, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = 0;
        // SAFETY: HIP checks the ordinals, and only writes the current one.
        unsafe {
            self.check((self.get_device)(&mut current))?;
            if current == ordinal {
                return work();
            }
            self.check((self.set_device)(ordinal))?;
            let outcome = work();
            self.check((self.set_device)(current))?;
            outcome
        }
    }
}

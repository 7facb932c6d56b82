//! PyTorch's thread pool, through its stable C interface (`torch/csrc/stable/c/shim.h`).
//!
//! A pool of Rutile's own would compete with OpenMP's workers, which spin between operators.

use std::ffi::c_void;
use std::path::Path;

use libloading::Library;
use rutile_ir::RunError;

use crate::{Error, Result};

type Task = extern "C" fn(begin: i64, end: i64, context: *mut c_void);
type ParallelFor = unsafe extern "C" fn(begin: i64, end: i64, grain: i64, task: Task, context: *mut c_void) -> i32;
type GetNumThreads = unsafe extern "C" fn(count: *mut u32) -> i32;

#[derive(Clone, Copy)]
pub struct Threads {
    parallel_for: ParallelFor,
    get_num_threads: GetNumThreads,
}

impl Threads {
    /// # Safety
    /// `library` must be `libtorch_cpu`, or a library that links to it.
    pub unsafe fn of_pytorch(library: &Path) -> Result<Threads> {
        let missing = |error| Error::Device(format!("cannot use PyTorch's threads (2.11 or later is needed): {error}"));
        // SAFETY: the header declares both functions so, and the library is never closed.
        unsafe {
            let library = Box::leak(Box::new(Library::new(library).map_err(missing)?));
            Ok(Threads {
                parallel_for: *library.get("torch_parallel_for").map_err(missing)?,
                get_num_threads: *library.get("torch_get_num_threads").map_err(missing)?,
            })
        }
    }

    pub(super) fn count(self) -> u32 {
        let mut count = 1;
        // SAFETY: the function only writes the count, and leaves it alone if it fails.
        unsafe { (self.get_num_threads)(&mut count) };
        count.max(1)
    }

    /// Calls `work` once on each of at most `threads` threads, this one among them, and waits for all.
    pub(super) fn run(self, threads: u64, mut work: &(dyn Fn() + Sync)) -> std::result::Result<(), RunError> {
        extern "C" fn task(_: i64, _: i64, context: *mut c_void) {
            // SAFETY: the context is the reference below, which outlives the call.
            unsafe { (*context.cast::<&(dyn Fn() + Sync)>())() }
        }
        // SAFETY: `task` matches its context, and the function returns only when every task has.
        match unsafe { (self.parallel_for)(0, threads as i64, 1, task, (&raw mut work).cast()) } {
            0 => Ok(()),
            _ => Err(RunError::Bug("PyTorch's thread pool failed".to_owned())),
        }
    }
}

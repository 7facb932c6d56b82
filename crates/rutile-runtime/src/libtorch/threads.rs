//! PyTorch's thread pool.
//!
//! A pool of Rutile's own would compete with OpenMP's workers, which spin between operators.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rutile_ir::RunError;

use super::Symbols;
use crate::Result;

type Task = extern "C" fn(begin: i64, end: i64, context: *mut c_void);
type ParallelFor = unsafe extern "C" fn(begin: i64, end: i64, grain: i64, task: Task, context: *mut c_void) -> i32;
type GetNumThreads = unsafe extern "C" fn(count: *mut u32) -> i32;

/// GNU OpenMP in a forked child waits for ever for the workers that its parent had.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Has children that are forked from now on keep off PyTorch's pool.
pub fn watch_forks() {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, and this library is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[derive(Clone, Copy)]
pub struct Threads {
    parallel_for: ParallelFor,
    get_num_threads: GetNumThreads,
}

impl Threads {
    /// # Safety
    /// The symbols must be PyTorch's.
    pub(super) unsafe fn find(symbols: &Symbols) -> Result<Threads> {
        // SAFETY: the types are the header's.
        unsafe {
            Ok(Threads {
                parallel_for: symbols.get("torch_parallel_for")?,
                get_num_threads: symbols.get("torch_get_num_threads")?,
            })
        }
    }

    pub(crate) fn count(self) -> u32 {
        let mut count = 1;
        // SAFETY: the function only writes the count, and leaves it alone if it fails.
        unsafe { (self.get_num_threads)(&mut count) };
        count.max(1)
    }

    /// Calls `work` once on each of at most `threads` threads, this one among them, and waits for all.
    pub(crate) fn run(self, threads: u64, mut work: &(dyn Fn() + Sync)) -> std::result::Result<(), RunError> {
        extern "C" fn task(_: i64, _: i64, context: *mut c_void) {
            // SAFETY: the context is the reference below, which outlives the call.
            unsafe { (*context.cast::<&(dyn Fn() + Sync)>())() }
        }
        if IS_FORKED.load(Ordering::Relaxed) {
            thread::scope(|scope| {
                // A thread that cannot be started leaves its share to the others.
                (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
                work();
            });
            return Ok(());
        }
        // SAFETY: `task` matches its context, and the function returns only when every task has.
        match unsafe { (self.parallel_for)(0, threads as i64, 1, task, (&raw mut work).cast()) } {
            0 => Ok(()),
            _ => Err(RunError::Bug("PyTorch's thread pool failed".to_owned())),
        }
    }
}

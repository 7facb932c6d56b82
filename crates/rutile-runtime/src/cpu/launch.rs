//! Shares a grid's programs among threads.
//!
//! Threads take runs of programs in ascending order, so the earliest unfinished program is always running, and one
//! that waits on an earlier one makes progress.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, RwLock};

use rutile_ir::{FaultId, Grid, RunError};

use crate::Threads;

/// Runs the programs `first..last`. Gives 0, or one more than the number of the fault that stopped it.
pub type Programs =
    unsafe extern "C" fn(arguments: *const u64, grid: *const u32, first: u64, last: u64, scratch: *mut u8) -> u32;

/// The least work, in lane-operations, that repays waking a thread.
const COST_PER_THREAD: u64 = 1 << 16;
/// Enough runs to even out uneven programs and busy cores, and few enough to keep each one's memory sequential.
const RUNS_PER_THREAD: u64 = 8;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

thread_local! {
    static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

/// Held by each launch that makes atomic accesses. One that runs alone makes plain ones in their place, and holds it
/// for writing. It never waits for that, and never waits for another thread while it holds it.
static UPDATING: RwLock<()> = RwLock::new(());

pub struct Code {
    pub(super) programs: Programs,
    pub(super) scratch_bytes: u64,
    /// Lane-operations in one program, roughly.
    pub(super) cost: u64,
    /// What atomic accesses add to that, unless one thread runs alone.
    pub(super) atomic_cost: u64,
    pub(super) may_wait: bool,
    pub(super) threads: Threads,
    pub(super) _owner: Arc<dyn Any + Send + Sync>,
}

impl Code {
    /// # Safety
    /// As for [`crate::Kernel::launch`].
    pub unsafe fn launch(&self, grid: Grid, arguments: &[u64]) -> Result<(), RunError> {
        let programs = grid.programs();
        let threads = self.threads_for(programs, self.cost.saturating_add(self.atomic_cost));
        let gains_from_threads = self.cost.saturating_mul(threads - 1) > self.atomic_cost;
        let wants_solitude = self.atomic_cost > 0 && !self.may_wait && !gains_from_threads;
        let alone = wants_solitude.then(|| UPDATING.try_write().ok()).flatten();
        let _in_company = (self.atomic_cost > 0 && alone.is_none()).then(|| UPDATING.read());
        let [x, y, z] = grid.0;
        let (grid, threads) = ([x, y, z, alone.is_some().into()], if alone.is_some() { 1 } else { threads });
        // SAFETY: the caller vouches for the arguments.
        let run = |programs| unsafe { self.run(&grid, arguments, programs) };
        if threads == 1 {
            return run(0..programs);
        }
        let length = programs.div_ceil(threads * RUNS_PER_THREAD);
        let (next, failure) = (AtomicU64::new(0), OnceLock::new());
        self.threads.run(threads, &|| {
            while failure.get().is_none() {
                let first = next.fetch_add(length, Ordering::Relaxed);
                if first >= programs {
                    break;
                }
                if let Err(error) = run(first..programs.min(first + length)) {
                    failure.get_or_init(|| error);
                }
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Programs that wait get all the threads, so that a grid no larger than the pool can meet at a barrier.
    fn threads_for(&self, programs: u64, cost: u64) -> u64 {
        let useful =
            if self.may_wait { programs } else { programs.min(programs.saturating_mul(cost) / COST_PER_THREAD) };
        if useful > 1 { useful.min(self.threads.count().into()) } else { 1 }
    }

    unsafe fn run(&self, grid: &[u32; 4], arguments: &[u64], programs: Range<u64>) -> Result<(), RunError> {
        let status = SCRATCH.with_borrow_mut(|scratch| {
            let lines = (self.scratch_bytes as usize).div_ceil(size_of::<CacheLine>());
            if scratch.len() < lines {
                scratch.resize(lines, CacheLine([0; 64]));
            }
            let scratch = scratch.as_mut_ptr().cast();
            // SAFETY: the scratch is this thread's own, aligned and large enough, and `_owner` keeps the code alive.
            unsafe { (self.programs)(arguments.as_ptr(), grid.as_ptr(), programs.start, programs.end, scratch) }
        });
        status.checked_sub(1).map_or(Ok(()), |fault| Err(RunError::Fault(FaultId::from_u32(fault))))
    }
}

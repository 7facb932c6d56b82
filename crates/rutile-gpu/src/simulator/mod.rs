//! Runs thread IR without a GPU, and reports what hardware would leave undefined.
//!
//! Programs run in ascending order, and those of a cluster together, with their threads numbered one after another.
//! Warps that are at one place in the code take each instruction together, and go
//! on until they must wait. What is asynchronous happens as soon as it is issued. That is only one of the schedules
//! that hardware may choose. It stands for all the others because [`order`] follows what barriers, waits and fences
//! guarantee, and [`races`] refuses any two accesses that they leave unordered.
//!
//! Each instruction's meaning comes from the PTX ISA manual, and that of the matrix instructions also from
//! recordings of a card, or for AMD's from its Matrix Instruction Calculator. Nothing here is shared with layouts, lowering or the interpreter, or it would share their
//! mistakes.

mod arithmetic;
mod atomics;
mod barriers;
mod convert;
mod copies;
mod execute;
mod functions;
mod matrices;
mod mbarriers;
mod memory;
mod mfma;
mod nvidia;
mod order;
mod printf;
mod products;
mod races;
mod registers;
mod schedule;
mod tensor_cores;
#[cfg(test)]
mod tests;
mod widths;

use rutile_ir::{FaultId, Grid, LocationId, Memory, OutOfBounds, RunError};

use self::barriers::Barriers;
use self::mbarriers::Mbarriers;
use self::memory::Memories;
use self::order::Order;
use crate::thread::Kernel;

/// The most threads that a program may have (CUDA C++ Programming Guide, "Technical Specifications").
const MAX_THREADS: u32 = 1024;

/// The most that a cluster may have here, so that a word has a bit for each warp.
const MAX_CLUSTER_THREADS: u32 = 2048;

/// Four warps of 32 threads, the first of which has a number that four divides (PTX ISA, "Warpgroup").
const WARPGROUP_THREADS: usize = 128;

/// Runs every program of the grid. Each argument is an address, or the bits of a number.
pub fn simulate(kernel: &Kernel, grid: Grid, args: &[u64], memory: &mut dyn Memory) -> Result<(), RunError> {
    let bug = |what: String| RunError::Bug(format!("in {}, {what}", kernel.symbol));
    if args.len() != kernel.params.len() {
        return Err(bug(format!("{} arguments are given for {} parameters", args.len(), kernel.params.len())));
    }
    let whole_warps = matches!(kernel.warp_size, 32 | 64) && kernel.threads.is_multiple_of(kernel.warp_size);
    if !whole_warps || !(1..=MAX_THREADS).contains(&kernel.threads) {
        return Err(bug(format!("no program has {} threads in warps of {}", kernel.threads, kernel.warp_size)));
    }
    let is_whole = kernel.cluster == 1 || (kernel.threads as usize).is_multiple_of(WARPGROUP_THREADS);
    if !is_whole || kernel.cluster_threads() > MAX_CLUSTER_THREADS || !grid.0[0].is_multiple_of(kernel.cluster) {
        return Err(bug(format!("{grid:?} has no clusters of {} such programs", kernel.cluster)));
    }
    widths::check(kernel, &kernel.body).map_err(bug)?;

    let (code, mut memories) = (schedule::flatten(&kernel.body), Memories::new(kernel, memory));
    for place in grid.places().filter(|place| place[0].is_multiple_of(kernel.cluster)) {
        memories = memories.for_next_program();
        let (order, barriers, mbarriers) = (Order::new(kernel), Barriers::new(kernel), Mbarriers::default());
        let mut machine = Machine { kernel, grid, place, args, order, barriers, mbarriers, memories };
        machine.run(&code)?;
        memories = machine.memories;
    }
    Ok(())
}

/// Why an instruction did not complete.
enum Stop {
    Assembly,
    Fault(FaultId),
    OutOfBounds(OutOfBounds),
    Undefined(String),
}

impl<Text: Into<String>> From<Text> for Stop {
    fn from(what: Text) -> Stop {
        Stop::Undefined(what.into())
    }
}

/// The bits of a number `bits` wide.
fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

/// All that the warps of one cluster share.
struct Machine<'a> {
    kernel: &'a Kernel,
    grid: Grid,
    /// Of its first program.
    place: [u32; 3],
    args: &'a [u64],
    order: Order,
    barriers: Barriers,
    mbarriers: Mbarriers,
    memories: Memories<'a>,
}

impl Machine<'_> {
    fn rank_of(&self, thread: usize) -> usize {
        thread / self.kernel.threads as usize
    }

    fn report(&self, stop: Stop, culprit: &dyn std::fmt::Debug, location: Option<LocationId>) -> RunError {
        match stop {
            Stop::Assembly => RunError::Assembly(location),
            Stop::Fault(fault) => RunError::Fault(fault),
            Stop::OutOfBounds(access) => RunError::OutOfBounds { access, location },
            Stop::Undefined(what) => {
                let source = location.and_then(|location| self.kernel.locations.get(location));
                let source = source.map_or(String::new(), |source| format!(" ({source})"));
                let (symbol, place) = (&self.kernel.symbol, self.place);
                RunError::Bug(format!("in program {place:?} of {symbol}{source}, {what}, at {culprit:?}"))
            }
        }
    }
}

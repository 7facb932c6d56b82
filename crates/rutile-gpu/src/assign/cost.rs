//! Rough prices by which layouts are compared, in quarters of the time that a warp takes to issue an instruction.

use rutile_ir::DType;

use crate::layout::Layout;

pub type Cost = u64;

pub const INSTRUCTION: Cost = 4;
/// A load or a store, without its traffic.
pub const ACCESS: Cost = 2 * INSTRUCTION;
pub const LINE: Cost = INSTRUCTION;
pub const LOADED_SECTOR: Cost = 1;
/// Stores pass through the first cache, so the parts of a sector are not merged there.
pub const STORED_SECTOR: Cost = 2;
const SHUFFLE: Cost = 2 * INSTRUCTION;
/// A barrier, and the addresses of a trip through shared memory.
const EXCHANGE: Cost = 40 * INSTRUCTION;

pub fn conversion(from: &Layout, to: &Layout, dtype: DType) -> Cost {
    let words = (from.registers() + to.registers()) as Cost * Cost::from(dtype.bytes().div_ceil(4));
    if from == to {
        0
    } else if from.thread_covers(to) {
        words * INSTRUCTION / 2
    } else {
        words * INSTRUCTION * 3 / 2 + EXCHANGE
    }
}

/// Of folding along the index bits `axis`. A reduction keeps one value for each row, and a scan one for each run of
/// registers; `values` is how many that leaves a thread.
pub fn fold(layout: &Layout, axis: u32, values: usize) -> Cost {
    let shuffles = Cost::from((axis & layout.lane_mask()).count_ones()) * (SHUFFLE + INSTRUCTION);
    let across_warps = if axis & layout.warp_mask() == 0 { 0 } else { EXCHANGE + values as Cost * ACCESS };
    values as Cost * shuffles + across_warps
}

/// How much more a cost counts inside this many loops.
pub fn weight(loops: u32) -> Cost {
    8u64.pow(loops.min(4))
}

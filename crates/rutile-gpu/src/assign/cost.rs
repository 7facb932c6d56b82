//! Rough prices by which layouts are compared, in quarters of the time that a warp takes to issue an instruction.

use rutile_ir::DType;

use crate::layout::Layout;
use crate::layout::linear::bits_of;

pub type Cost = u64;

pub const INSTRUCTION: Cost = 4;
/// A load or a store, without its traffic.
pub const ACCESS: Cost = 2 * INSTRUCTION;
/// The first cache looks up one line a cycle for four schedulers. Measured on Hopper, tiles of 64 x 64 are transposed
/// 4% to 10% sooner through shared memory than by accesses that each touch 8 to 32 lines.
pub const LINE: Cost = 4 * INSTRUCTION;
pub const LOADED_SECTOR: Cost = 2;
/// Stores pass through the first cache, so the parts of a sector are not merged there.
pub const STORED_SECTOR: Cost = 4;
const SHUFFLE: Cost = 2 * INSTRUCTION;
/// A barrier, and the addresses of a trip through shared memory.
const EXCHANGE: Cost = 40 * INSTRUCTION;

/// How much more a conversion counts when tensor cores or copies wait for it.
pub const STALL: Cost = 8;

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

/// Of reducing one tile along the index bits `axis`.
pub fn reduction(layout: &Layout, axis: u32) -> Cost {
    let rows = layout.without(axis).registers() as Cost;
    let shuffles = Cost::from((axis & layout.lane_mask()).count_ones()) * (SHUFFLE + INSTRUCTION);
    rows * shuffles + if axis & layout.warp_mask() == 0 { 0 } else { EXCHANGE + rows * ACCESS }
}

/// Of scanning one tile along the index bits `axis`. Unlike a reduction it must take them in order.
pub fn scan(layout: &Layout, axis: u32) -> Cost {
    let mut cost = if axis & layout.warp_mask() == 0 { 0 } else { EXCHANGE };
    let mut totals = layout.registers() as Cost;
    for bit in bits_of(axis) {
        if bit & layout.register_mask() != 0 {
            totals /= 2;
        } else {
            cost += totals * (SHUFFLE + 2 * INSTRUCTION);
        }
    }
    cost
}

/// How much more a cost counts inside this many loops.
pub fn weight(loops: u32) -> Cost {
    8u64.pow(loops.min(4))
}

//! From the warps that a kernel asks for to those that it gets.
//!
//! A thread's share of a tile is unrolled. With hundreds of elements it spills, and the assembler takes minutes.

use rutile_ir::{Function, Op};

use crate::MAX_THREADS;
use crate::layout::{Threads, index};

/// A thread with 128 elements of a tile has too many, and one with 32 has a usual share.
const CROWDED_BITS: u32 = 7;
const USUAL_BITS: u32 = 5;

/// The count stands for products, whose tiles are tuned with it, for assembly, which can see it, and for a loop that
/// may wait for another program to be running beside this one.
pub fn enough(function: &Function, asked: Threads) -> Threads {
    let (mut tile_bits, mut stands) = (0, false);
    function.walk(function.body, &mut |inst| {
        stands |= matches!(function[inst].op, Op::Dot { .. } | Op::Assembly(..) | Op::While { .. });
        let own = function[inst].results.iter().map(|&result| index::bits(&function.ty(result).shape));
        tile_bits = own.fold(tile_bits, u32::max);
    });
    if stands || tile_bits < asked.bits() + CROWDED_BITS {
        return asked;
    }
    Threads { warp_bits: (tile_bits - USUAL_BITS).min(MAX_THREADS.ilog2()) - asked.lane_bits, ..asked }
}

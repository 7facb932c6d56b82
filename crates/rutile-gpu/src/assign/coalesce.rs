//! From what is known of an access's addresses to the layouts that suit it, and its cost in any layout.

use std::cmp::Reverse;

use rutile_ir::analysis::Axes;
use rutile_ir::{AtomicOp, Axis, DType, Function, GpuArch, Op, Shape};
use smallvec::SmallVec;

use super::cost::{self, Cost};
use crate::layout::linear::bits_of;
use crate::layout::swizzle::MAX_VECTOR_BYTES;
use crate::layout::{Layout, Threads, index};

/// Global memory moves in sectors, and the first cache looks up one line at a time (Nsight Compute's Kernel Profiling
/// Guide, "Memory Tables").
const SECTOR_BYTES: u32 = 32;
const LINE_BYTES: u32 = 128;

/// Along an axis with a known stride of so many elements, neighbours are less likely than where nothing is known.
const LEAP: u64 = 16;

pub struct Pattern {
    shape: Shape,
    /// The axes, from the one along which addresses most likely count up to the one along which they least do.
    order: SmallVec<[Axis; 4]>,
    /// Whether they are known to count up along the first of them.
    is_proved: bool,
    /// The index bits that one instruction may span.
    vector: u32,
    /// The index bits that do not change the address.
    constant: u32,
    /// The index bits that change it by an amount known only at run time, so that each needs an address of its own.
    strided: u32,
    element_bytes: u32,
    is_store: bool,
}

/// The most bytes that one instruction of an access may span (PTX ISA, "atom").
fn widest_bytes(op: &Op, dtype: DType, arch: GpuArch) -> u32 {
    match (op, dtype, arch) {
        (Op::Load { .. } | Op::Store { .. }, ..) => MAX_VECTOR_BYTES,
        (Op::Atomic { op: AtomicOp::Add, .. }, DType::F16 | DType::BF16 | DType::F32, GpuArch::Nvidia(90..)) => {
            MAX_VECTOR_BYTES
        }
        (Op::Atomic { op: AtomicOp::Add, .. }, DType::F16, _)
        | (Op::Atomic { op: AtomicOp::Add, .. }, DType::BF16, GpuArch::Amd(_)) => 4,
        _ => dtype.bytes(),
    }
}

impl Pattern {
    /// Of a load, a store or an atomic.
    pub fn of(function: &Function, axes: &Axes, op: &Op, arch: GpuArch) -> Option<Pattern> {
        let (Op::Load { pointer, mask, .. } | Op::Store { pointer, mask, .. } | Op::Atomic { pointer, mask, .. }) = *op
        else {
            return None;
        };
        let ty = function.ty(pointer);
        let (shape, dtype) = (ty.shape.clone(), ty.element.pointee()?);
        let mut order: SmallVec<[Axis; 4]> = index::axes(&shape).rev().filter(|axis| shape[axis.0] > 1).collect();
        order.sort_by_key(|&axis| {
            let leaps = axes.stride(pointer, axis).is_some_and(|stride| stride.unsigned_abs() >= LEAP);
            (Reverse(axes.contiguity(pointer, axis)), axes.constancy(pointer, axis) >= shape[axis.0], leaps)
        });
        let vector = order.first().map_or(0, |&axis| {
            index::group_mask(&shape, axis, axes.vector_lanes(pointer, mask, axis, widest_bytes(op, dtype, arch)))
        });
        let is_strided = |&&axis: &&Axis| axes.stride(pointer, axis).is_none();
        Some(Pattern {
            strided: order.iter().skip(1).filter(is_strided).map(|&axis| index::axis_mask(&shape, axis)).sum(),
            is_proved: order.first().is_some_and(|&axis| axes.contiguity(pointer, axis) > 1),
            constant: super::constant_bits(function, axes, pointer),
            is_store: op.writes_through().is_some(),
            shape,
            order,
            vector,
            element_bytes: dtype.bytes(),
        })
    }

    /// The index bits that one instruction spans in `layout`.
    pub fn vector_in(&self, layout: &Layout) -> u32 {
        bits_of(self.vector).take_while(|bit| layout.register_mask() & bit != 0).sum()
    }

    /// The coalesced layouts: one whose threads go on along the addresses, one that leaves each warp whole rows, and
    /// one that leaves each thread, or each warp along a row, the longest unbroken stretch.
    pub fn layouts(&self, threads: Threads) -> [Layout; 3] {
        let index_bits = index::bits(&self.shape);
        let vector_bits = self.vector.count_ones().min(index_bits.saturating_sub(threads.bits()));
        let along = self.order.iter().flat_map(|&axis| bits_of(index::axis_mask(&self.shape, axis)));
        let streaming: Vec<u32> = along.skip(vector_bits as usize).collect();
        let lanes = streaming.len().min(threads.lane_bits as usize);

        let mut by_rows = streaming.clone();
        by_rows[lanes..].sort_by_key(|bit| bit & self.row() != 0);
        let mut blocked = streaming.clone();
        let coalescing = streaming[..lanes].iter().take_while(|&bit| bit & self.row() != 0).count();
        blocked.drain(coalescing..coalescing + streaming.len().saturating_sub(threads.bits() as usize));
        [streaming, by_rows, blocked].map(|order| Layout::new(threads, index_bits, order))
    }

    pub fn vector_bytes(&self) -> u32 {
        self.element_bytes << self.vector.count_ones()
    }

    /// The coalesced layout with the longest vectors, even if that leaves some threads only copies.
    pub fn widest(&self, threads: Threads) -> Layout {
        let along = self.order.iter().flat_map(|&axis| bits_of(index::axis_mask(&self.shape, axis)));
        Layout::new(threads, index::bits(&self.shape), along.filter(|bit| bit & self.vector == 0))
    }

    /// The index bits along which addresses most likely count up.
    pub fn row(&self) -> u32 {
        self.order.first().map_or(0, |&axis| index::axis_mask(&self.shape, axis))
    }

    pub fn cost(&self, layout: &Layout) -> Cost {
        let repeated = if self.is_store { 0 } else { self.constant & layout.register_mask() };
        let instructions = layout.registers() >> (self.vector_in(layout) | repeated).count_ones();
        let pieces_of = |bytes: u32| -> Cost {
            let within: u32 = bits_of(self.row()).take((bytes / self.element_bytes).ilog2() as usize).sum();
            1 << (layout.lane_mask() & !within & !self.constant).count_ones()
        };
        let sector = if self.is_store { cost::STORED_SECTOR } else { cost::LOADED_SECTOR };
        let traffic = pieces_of(LINE_BYTES) * cost::LINE + pieces_of(SECTOR_BYTES) * sector;
        // A guess at the addresses gives way to an access whose addresses are known.
        let each = cost::ACCESS + if self.is_proved { traffic } else { traffic / 4 };
        instructions as Cost * each + (cost::INSTRUCTION << (layout.register_mask() & self.strided).count_ones())
    }
}

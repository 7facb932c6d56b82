//! Atomic updates of whole tiles in global memory.
//!
//! Of the threads that hold copies of a lane only the first acts, and it tells the others what it found. An atomic
//! that acquires or releases is announced as no access may pass it. Barriers then order the other threads' accesses
//! with it, so that a lock which one thread takes covers the whole program.

use rutile_ir::{AtomicOp, Comparison, DType, InstId, MemoryOrder, Op as TileOp, Ordering};
use smallvec::SmallVec;

use super::memory::Piece;
use super::transfer::{Place, Vector};
use super::{Lanes, Lowering};
use crate::barriers::{Footprint, Use};
use crate::emit::{TRUE, ZERO, class_of};
use crate::thread::{Atomic, Caching, Class, Op, Operand, Reg};

/// What all the instructions of one atomic share.
#[derive(Clone, Copy)]
struct Update {
    op: AtomicOp,
    dtype: DType,
    ordering: Ordering,
    /// Whether an instruction must give what it found.
    fetches: bool,
}

impl Lowering<'_> {
    pub(super) fn atomic(&mut self, inst: InstId) {
        let TileOp::Atomic { op, pointer, value, expected, mask, ordering } = self.function[inst].op else {
            unreachable!("not an atomic")
        };
        let (layout, result) = (self.assignment.of_inst(inst), self.function[inst].results[0]);
        let (dtype, is_used, order) = (self.dtype(result), self.used.contains(result), ordering.order);
        let (values, expected) = (self.get(value, layout), expected.map(|expected| self.get(expected, layout)));
        let pieces = self.pieces(inst, pointer, mask, Caching::PLAIN, layout.copies());
        let volatile = order != MemoryOrder::Relaxed;
        self.announce(Footprint::Global { kind: Use::Write, pointer, layout: layout.clone(), volatile });

        // An instruction that is not relaxed costs a fence, so several share one.
        let shares_fences = pieces.len() > 1;
        let update = Update {
            op,
            dtype,
            ordering: if shares_fences { Ordering { order: MemoryOrder::Relaxed, ..ordering } } else { ordering },
            fetches: is_used || order.acquires() || matches!(op, AtomicOp::Exchange | AtomicOp::CompareExchange),
        };
        let takes_part = self.emit.thread_lacks(layout.copies());
        if shares_fences && order.releases() {
            self.emit.push_if(takes_part, Op::Fence(ordering.scope));
        }
        let mut found = vec![ZERO; layout.registers()];
        for Piece { place, registers, .. } in pieces {
            let vector: Vector = registers.iter().map(|&register| values[register]).collect();
            let vector = self.update(update, place, &vector, expected.as_ref().map(|lanes| lanes[registers[0]]));
            registers.into_iter().zip(vector).for_each(|(register, lane)| found[register] = lane);
        }
        if shares_fences && order.acquires() {
            self.emit.push_if(takes_part, Op::Fence(ordering.scope));
        }
        let (found, is_shared): (Lanes, _) = (found.into(), is_used && layout.copies() != 0);
        let found = if is_shared { self.exchange(&[(dtype, found)], layout, layout).remove(0) } else { found };
        self.define(result, layout, found);
    }

    /// Updates neighbouring lanes, and gives what it found, if it fetches that.
    fn update(&mut self, update: Update, place: Place, lanes: &[Operand], expected: Option<Operand>) -> Vector {
        let Update { op, dtype, ordering, fetches } = update;
        let class = if dtype.bytes() * lanes.len() as u32 == 2 { Class::B16 } else { class_of(dtype) };
        let words = self.words(dtype, lanes);
        let mut operand = |word: Operand| if class == Class::B16 { self.emit.low_half(word) } else { word };
        let (values, expected): (SmallVec<_>, _) =
            (words.into_iter().map(&mut operand).collect(), expected.map(operand));
        let dsts: SmallVec<[Reg; 4]> =
            values.iter().filter(|_| fetches).map(|_| self.emit.variable(class, ZERO)).collect();
        for (guard, op, ty) in self.instructions(op, dtype, lanes[0]) {
            let (guard, dsts, values) = (self.emit.both(place.guard, guard), dsts.clone(), values.clone());
            let (lanes, address) = (lanes.len() as u32, place.address);
            self.emit
                .push_if(guard, Op::Atomic(Atomic { op, ty, lanes, dsts, values, expected, address, ordering }.into()));
        }
        let per_word = lanes.len() / values.len();
        let lane = |at: usize| {
            let dst = dsts[at / per_word];
            let word = if class == Class::B16 { self.emit.zero_extend(dst) } else { dst.into() };
            self.lane_of_word(dtype, word, at % per_word)
        };
        (0..dsts.len() * per_word).map(lane).collect()
    }

    /// The operations and types that hardware has for an update by `value`, each with the condition for using it.
    /// Floats without a sign are ordered as signed integers are, and those with one against the order of unsigned ones.
    fn instructions(&mut self, op: AtomicOp, dtype: DType, value: Operand) -> Vec<(Operand, AtomicOp, DType)> {
        match op {
            AtomicOp::Min | AtomicOp::Max if dtype.is_float() => {
                let has_sign = self.emit.compare(Comparison::Lt, dtype.signed(), value, ZERO);
                let opposite = if op == AtomicOp::Min { AtomicOp::Max } else { AtomicOp::Min };
                vec![(self.emit.not(has_sign), op, dtype.signed()), (has_sign, opposite, dtype.unsigned())]
            }
            AtomicOp::Min | AtomicOp::Max => vec![(TRUE, op, dtype)],
            AtomicOp::Add if dtype.is_float() => vec![(TRUE, op, dtype)],
            _ => vec![(TRUE, op, dtype.unsigned())],
        }
    }
}

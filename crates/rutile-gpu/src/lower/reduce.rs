//! Reductions: first each thread's registers, then the lanes of each warp, then the warps through shared memory.
//!
//! All the threads that hold a result end with the same bits, since it may steer control flow.

use rutile_ir::{Axis, BlockId, InstId, ValueId};

use super::Lowering;
use super::fold::{Combiner, Partial, Partials, gathered, join};
use crate::layout::linear::{bits_of, extract, low_bits};
use crate::layout::{index, subsets};
use crate::thread::{Operand, Shuffle};

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, inst: InstId, inputs: &[ValueId], axis: Axis, block: BlockId) {
        let (layout, results) = (self.assignment.of_inst(inst), &self.function[inst].results);
        let combiner = Combiner::new(self.function, block);
        let folded = index::axis_mask(&self.function.ty(inputs[0]).shape, axis);
        let elements = self.partials(&combiner, inputs, layout, Some(axis));
        let (mut partials, mut lanes) = self.reduce_in_warps(&combiner, elements, folded);

        let across = extract(folded & layout.warp_mask(), !folded | layout.warp_mask());
        if across != 0 {
            let meeting = gathered(self.assignment.home(results[0]), across);
            let each = join(&self.exchange(&combiner.split(&partials.each), &partials.layout, &meeting));
            (partials, lanes) = self.reduce_in_warps(&combiner, Partials { layout: meeting, each }, across);
        }
        if lanes != 0 && !combiner.commutes() {
            // Each lane had itself on the left, so all take the first one's result.
            let first = self.emit.thread_bits(low_bits(self.threads.lane_bits) & !lanes);
            partials.each = partials.each.iter().map(|own| self.shuffle_partial(Shuffle::Index, own, first)).collect();
        }
        for (&result, (_, lanes)) in results.iter().zip(combiner.split(&partials.each)) {
            self.define(result, &partials.layout, lanes);
        }
    }

    /// Folds away those of the index bits `folded` that lie in registers and lanes. Also gives the lane bits used.
    fn reduce_in_warps(&mut self, combiner: &Combiner, partials: Partials, folded: u32) -> (Partials, u32) {
        let Partials { layout, each } = partials;
        let in_registers = folded & layout.register_mask();
        let lanes = layout.threads().inputs_where(|image| image & folded & layout.lane_mask() != 0);
        let row = |first: u32| {
            let row = subsets(in_registers).map(|along| each[layout.register_of(first | along)].clone()).collect();
            bits_of(lanes).rev().fold(self.reduce_registers(combiner, row), |own, lane| {
                let other = self.shuffle_partial(Shuffle::Butterfly, &own, Operand::Imm(lane.into()));
                self.combine(combiner, &own, &other)
            })
        };
        let each = subsets(layout.register_mask() & !folded).map(row).collect();
        (Partials { layout: layout.without(folded & !layout.warp_mask()), each }, lanes)
    }

    /// As a tree, whose branches can run side by side and whose rounding errors grow slowly. Neighbours meet last,
    /// so that two lanes of one word can go through it together.
    fn reduce_registers(&mut self, combiner: &Combiner, mut row: Vec<Partial>) -> Partial {
        while row.len() > 1 {
            let (low, high) = row.split_at(row.len() / 2);
            row = low.iter().zip(high).map(|(low, high)| self.combine(combiner, low, high)).collect();
        }
        row.remove(0)
    }
}

//! Scans, in any layout and without reordering the elements.
//!
//! The axis's index bits split, from the lowest, into runs that lie in registers, in neighbouring lane bits or in
//! warps. Each run folds its blocks, leaves the blocks' totals to the runs above it, and gets back what precedes each
//! block. So the recursion computes, for every element, the fold of all that comes before it.

use rutile_ir::{Axis, BlockId, Comparison, DType, Direction, InstId, ValueId};

use super::Lowering;
use super::fold::{Combiner, Partial, Partials, gathered, join};
use crate::layout::linear::{bits_of, extract, low_bits};
use crate::layout::{Layout, index, subsets};
use crate::thread::{Arithmetic, Operand, Shuffle};

struct Scan {
    combiner: Combiner,
    direction: Direction,
}

/// What remains of the index bits `axis` once the bits `run` are taken out of the index.
fn above(axis: u32, run: u32) -> u32 {
    extract(axis, !run)
}

/// The lowest bits of `axis` that lie in successive lane bits, and those lane bits.
fn lane_run(layout: &Layout, axis: u32) -> (u32, u32) {
    let lowest = axis & axis.wrapping_neg();
    let lanes = layout.lanes().iter().zip(bits_of(u32::MAX)).skip_while(|(image, _)| **image != lowest);
    let run = lanes.zip(bits_of(axis)).take_while(|((image, _), bit)| *image == bit);
    run.fold((0, 0), |(run, lanes), ((_, lane), bit)| (run | bit, lanes | lane))
}

impl Lowering<'_> {
    pub(super) fn scan(&mut self, inst: InstId, inputs: &[ValueId], axis: Axis, direction: Direction, block: BlockId) {
        let layout = self.assignment.of_inst(inst);
        let scan = Scan { combiner: Combiner::new(self.function, block), direction };
        // Going forward, the padding comes after every element.
        let elements = self.partials(&scan.combiner, inputs, layout, (direction == Direction::Reverse).then_some(axis));
        let before = self.preceding(&scan, &elements, index::axis_mask(&self.function.ty(inputs[0]).shape, axis));
        let each: Vec<_> =
            before.iter().zip(&elements.each).map(|(before, own)| self.combine(&scan.combiner, before, own)).collect();
        for (&result, (_, lanes)) in self.function[inst].results.iter().zip(scan.combiner.split(&each)) {
            self.define(result, layout, lanes);
        }
    }

    /// For each register, the fold of the blocks that precede it along the index bits `axis`.
    fn preceding(&mut self, scan: &Scan, blocks: &Partials, axis: u32) -> Vec<Partial> {
        let leading = |mask: u32| bits_of(axis).take_while(|bit| bit & mask != 0).sum();
        match (leading(blocks.layout.register_mask()), leading(blocks.layout.warp_mask())) {
            _ if axis == 0 => vec![scan.combiner.empty(); blocks.each.len()],
            (0, 0) => self.preceding_lanes(scan, blocks, axis),
            (run, 0) => self.preceding_registers(scan, blocks, axis, run),
            (_, run) => self.preceding_warps(scan, blocks, axis, run),
        }
    }

    fn preceding_registers(&mut self, scan: &Scan, blocks: &Partials, axis: u32, run: u32) -> Vec<Partial> {
        let Partials { layout, each } = blocks;
        let mut order: Vec<u32> = subsets(run).collect();
        if scan.direction == Direction::Reverse {
            order.reverse();
        }
        let row = |first: u32| order.iter().map(move |along| layout.register_of(first | along));
        let firsts = subsets(layout.register_mask() & !run);
        let total =
            |first| row(first).fold(scan.combiner.empty(), |sum, at| self.combine(&scan.combiner, &sum, &each[at]));
        let totals = Partials { layout: layout.without(run), each: firsts.clone().map(total).collect() };
        let mut before = each.clone();
        for (first, mut sum) in firsts.zip(self.preceding(scan, &totals, above(axis, run))) {
            for register in row(first) {
                let next = self.combine(&scan.combiner, &sum, &each[register]);
                before[register] = std::mem::replace(&mut sum, next);
            }
        }
        before
    }

    fn preceding_lanes(&mut self, scan: &Scan, blocks: &Partials, axis: u32) -> Vec<Partial> {
        let (run, lanes) = lane_run(&blocks.layout, axis);
        let (mut within, mut totals) = (Vec::new(), Vec::new());
        let first = self.emit.thread_bits(low_bits(self.threads.lane_bits) & !lanes);
        let last = match scan.direction {
            Direction::Forward => self.emit.integer(Arithmetic::Or, DType::U32, first, Operand::Imm(lanes.into())),
            Direction::Reverse => first,
        };
        for block in &blocks.each {
            let sum = bits_of(lanes).fold(block.clone(), |sum, distance| {
                let earlier = self.of_earlier_lane(scan, &sum, lanes, distance);
                self.combine(&scan.combiner, &earlier, &sum)
            });
            within.push(self.of_earlier_lane(scan, &sum, lanes, lanes & lanes.wrapping_neg()));
            totals.push(self.shuffle_partial(Shuffle::Index, &sum, last));
        }
        let outer =
            self.preceding(scan, &Partials { layout: blocks.layout.without(run), each: totals }, above(axis, run));
        outer.iter().zip(&within).map(|(outer, within)| self.combine(&scan.combiner, outer, within)).collect()
    }

    /// `partial` as the lane `distance` earlier has it, or nothing if that lies outside the run of the bits `lanes`.
    fn of_earlier_lane(&mut self, scan: &Scan, partial: &Partial, lanes: u32, distance: u32) -> Partial {
        let (mode, comparison, bound) = match scan.direction {
            Direction::Forward => (Shuffle::Up, Comparison::Ge, distance),
            Direction::Reverse => (Shuffle::Down, Comparison::Le, lanes - distance),
        };
        let place = self.emit.thread_bits(lanes);
        let exists = self.emit.compare(comparison, DType::U32, place, Operand::Imm(bound.into()));
        let earlier = self.shuffle_partial(mode, partial, Operand::Imm(distance.into()));
        self.only_if(&scan.combiner, earlier, exists)
    }

    /// Every warp scans the totals of all, and keeps what precedes its own.
    fn preceding_warps(&mut self, scan: &Scan, blocks: &Partials, axis: u32, run: u32) -> Vec<Partial> {
        let layout = gathered(&blocks.layout.without(run), run);
        let each = join(&self.exchange(&scan.combiner.split(&blocks.each), &blocks.layout, &layout));
        let totals = Partials { layout, each };
        let before = self.preceding(scan, &totals, axis);
        join(&self.convert(&scan.combiner.split(&before), &totals.layout, &blocks.layout))
    }
}

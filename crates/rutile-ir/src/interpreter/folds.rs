//! Reductions and scans: input tiles in, folded tiles out.
//!
//! A combiner is lane-wise, so it runs on many pairs at once. A reduction pairs neighbours, level by level, and a
//! scan goes lane by lane.

use rustc_hash::FxHashMap;

use super::lanes::{Lanes, each, evaluate_in};
use crate::*;

/// Runs a combiner on `arguments`, the left side's and then the right side's, all of one length.
pub(super) fn combine(
    function: &Function,
    combiner: BlockId,
    arguments: Vec<Lanes>,
    outside: &dyn Fn(ValueId) -> u64,
) -> Vec<Lanes> {
    let values = trace_combiner(function, combiner, arguments, outside);
    function[combiner].yields.iter().map(|value| values[value].clone()).collect()
}

/// As [`combine`], but gives every value that the combiner defines or reads.
pub(crate) fn trace_combiner(
    function: &Function,
    combiner: BlockId,
    arguments: Vec<Lanes>,
    outside: &dyn Fn(ValueId) -> u64,
) -> FxHashMap<ValueId, Lanes> {
    let (block, count) = (&function[combiner], arguments[0].len());
    let mut values: FxHashMap<ValueId, Lanes> = block.params.iter().copied().zip(arguments).collect();
    for Inst { op, results, .. } in block.insts.iter().map(|&inst| &function[inst]) {
        let operands = op.operands();
        for &operand in &operands {
            values.entry(operand).or_insert_with(|| vec![outside(operand); count]);
        }
        let operands: Vec<&[u64]> = operands.iter().map(|operand| &values[operand][..]).collect();
        let lanes = match op {
            Op::Const(scalar) => vec![scalar.bits(); count],
            _ => evaluate_in(function, op, results[0], &operands),
        };
        values.insert(results[0], lanes);
    }
    for &value in &block.yields {
        values.entry(value).or_insert_with(|| vec![outside(value); count]);
    }
    values
}

/// A tile seen as `outer` × `extent` × `inner` lanes, of which the middle is folded.
#[derive(Clone, Copy)]
pub(super) struct Folding {
    outer: usize,
    extent: usize,
    inner: usize,
}

impl Folding {
    pub fn new(shape: &[u32], Axis(axis): Axis) -> Folding {
        let lanes = |extents: &[u32]| extents.iter().product::<u32>() as usize;
        Folding { outer: lanes(&shape[..axis]), extent: shape[axis] as usize, inner: lanes(&shape[axis + 1..]) }
    }

    /// How many lanes share one position along the axis.
    fn width(self) -> usize {
        self.outer * self.inner
    }

    /// The lane of the tile that comes `index`th when the folded axis is outermost.
    fn lane(self, index: usize) -> usize {
        let (position, across) = (index / self.width(), index % self.width());
        (across / self.inner * self.extent + position) * self.inner + across % self.inner
    }

    pub fn reduce(self, inputs: &[&[u64]], combine: impl Fn(Vec<Lanes>) -> Vec<Lanes>) -> Vec<Lanes> {
        let (width, mut extent) = (self.width(), self.extent);
        let mut level: Vec<Lanes> = inputs.iter().map(|input| each(input.len(), |i| input[self.lane(i)])).collect();
        while extent > 1 {
            let paired = extent / 2 * width;
            let side = |side, lanes: &[u64]| each(paired, |i| lanes[i + (i / width + side) * width]);
            let sides = (0..2).flat_map(|which| level.iter().map(move |lanes| side(which, lanes)));
            let mut next = combine(sides.collect());
            for (next, lanes) in next.iter_mut().zip(&level) {
                next.extend_from_slice(&lanes[2 * paired..]);
            }
            (level, extent) = (next, extent.div_ceil(2));
        }
        level
    }

    pub fn scan(
        self,
        inputs: &[&[u64]],
        direction: Direction,
        combine: impl Fn(Vec<Lanes>) -> Vec<Lanes>,
    ) -> Vec<Lanes> {
        let mut results = vec![vec![0; inputs[0].len()]; inputs.len()];
        let mut running: Vec<Lanes> = Vec::new();
        for step in 0..self.extent {
            let first = self.width() * if direction == Direction::Forward { step } else { self.extent - 1 - step };
            running.extend(inputs.iter().map(|input| each(self.width(), |i| input[self.lane(first + i)])));
            if step > 0 {
                running = combine(running);
            }
            for (result, lanes) in results.iter_mut().zip(&running) {
                for (i, &bits) in lanes.iter().enumerate() {
                    result[self.lane(first + i)] = bits;
                }
            }
        }
        results
    }
}

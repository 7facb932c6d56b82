//! Operations that touch no memory and steer nothing: their operands' tiles in, their results' out.

use std::rc::Rc;

use cranelift_entity::EntitySet;
use smallvec::{SmallVec, smallvec};

use super::folds::{Combiner, Folding};
use super::lanes::{Lanes, evaluate_in};
use super::{Machine, Tile, Watcher, moves, product};
use crate::*;

/// The values that depend on the arguments alone.
pub(super) fn fixed(function: &Function) -> EntitySet<ValueId> {
    let mut fixed: EntitySet<ValueId> = EntitySet::new();
    function.params.iter().for_each(|param| _ = fixed.insert(param.value));
    function.walk(function.body, &mut |inst| {
        let Inst { op, results, .. } = &function[inst];
        let varies = matches!(op, Op::ProgramId(_)) || op.reads_through().is_some() || !op.blocks().is_empty();
        if !varies && op.operands().iter().all(|&operand| fixed.contains(operand)) {
            results.iter().for_each(|&result| _ = fixed.insert(result));
        }
    });
    fixed
}

impl<W: Watcher> Machine<'_, W> {
    pub(super) fn compute(&mut self, inst: InstId) {
        let (function, values) = (self.function, &self.program.values);
        let Inst { op, results, .. } = &function[inst];
        let old = &values[results[0]];
        if self.fixed.contains(results[0]) && !old.lanes.is_empty() && self.watcher.outlasts_program(&old.shadow) {
            return;
        }
        let operands: SmallVec<[&Tile<W::Shadow>; 4]> = op.operands().iter().map(|&operand| &values[operand]).collect();
        let lanes: SmallVec<[&[u64]; 4]> = operands.iter().map(|tile| &tile.lanes[..]).collect();
        let computed: SmallVec<[Rc<Lanes>; 2]> = match *op {
            Op::ExpandDims(..) | Op::Reshape(_) | Op::Hint(..) | Op::Bitcast(_) => smallvec![operands[0].lanes.clone()],
            Op::Reduce { ref inputs, axis, combiner } | Op::Scan { ref inputs, axis, combiner, .. } => {
                let combiner = Combiner { function, block: combiner, outside: &|value| values[value].lanes[0] };
                let combine = |arguments| combiner.combine(arguments);
                let folding = Folding::new(&function.ty(inputs[0]).shape, axis);
                let folded = match *op {
                    Op::Scan { direction, .. } => folding.scan(&lanes, direction, &combine),
                    _ => folding.reduce(&lanes, &combine),
                };
                folded.into_iter().map(Rc::new).collect()
            }
            _ => smallvec![self.single(op, results[0], &lanes).into()],
        };
        let shadow = self.watcher.derive(inst, &operands, &computed[0]);
        drop(lanes);
        drop(operands);
        self.define(results, computed.into_iter().map(|lanes| Tile { lanes, shadow: shadow.clone() }));
    }

    /// An operation with one result and no blocks.
    fn single(&self, op: &Op, result: ValueId, operands: &[&[u64]]) -> Lanes {
        let (function, ty) = (self.function, self.function.ty(result));
        match *op {
            Op::Const(scalar) => vec![scalar.bits()],
            Op::ProgramId(axis) => vec![self.program.place[axis.0].into()],
            Op::NumPrograms(axis) => vec![self.grid.0[axis.0].into()],
            Op::Iota => (0..ty.lanes()).collect(),
            Op::Gather { source, axis, .. } => moves::pick(operands[0], operands[1], [function.ty(source), ty], axis),
            Op::Histogram(_) => {
                let mut counts = vec![0; ty.lanes() as usize];
                operands[0].iter().filter(|&&bin| bin < ty.lanes()).for_each(|&bin| counts[bin as usize] += 1);
                counts
            }
            Op::Dot { a, b, acc, .. } => {
                product::dot([(a, 0), (b, 1), (acc, 2)].map(|(value, index)| (function.ty(value), operands[index])))
            }
            _ if op.is_lanewise() => evaluate_in(function, op, result, operands),
            _ => moves::rearrange(function, op, ty, operands),
        }
    }
}

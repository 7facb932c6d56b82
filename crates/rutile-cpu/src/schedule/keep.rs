//! Whether a tile is worth keeping in scratch, or is better computed again.

use cranelift_entity::SecondaryMap;
use rutile_ir::{BinaryOp, DType, Function, Op, UnaryOp, ValueId};

use super::strides::{Stride, Strides};
use super::uses::{Use, lane_operands, viewed};

/// Keeping costs a store and a load, and room in the cache. Costs are in vector instructions, roughly.
const DEAREST_RECOMPUTED: u32 = 6;
const DIVISION: u32 = 8;
const MATH: u32 = 12;
const GATHER: u32 = 16;

/// What it costs to compute each tile from those that are kept.
#[derive(Default)]
pub struct Costs(SecondaryMap<ValueId, u32>);

impl Costs {
    /// Records a lane-wise operation, a load or a gather that is not kept.
    pub fn add(&mut self, function: &Function, strides: &Strides, value: ValueId, op: &Op) {
        let own = match *op {
            Op::Load { pointer, .. } if is_gathered(strides.all(pointer)) => GATHER,
            Op::Gather { index, .. } if !is_regular(strides.all(index)) => GATHER,
            Op::Load { .. } | Op::Gather { .. } => 1,
            _ if is_regular(strides.all(value)) || function.ty(value).dtype() == DType::Bool => 0,
            _ => op_cost(op),
        };
        let mut operands = lane_operands(op);
        operands.dedup();
        let whole = Use::whole(function, value);
        // What is broadcast is either hoisted or judged for itself.
        let sources = operands.iter().map(|&operand| whole.of(operand).resolved(function));
        let unbroadcast = sources.filter(|source| source.axes.len() == whole.axes.len());
        self.0[value] = unbroadcast.fold(own, |sum, source| sum.saturating_add(self.0[source.value]));
    }

    /// Index arithmetic is never kept, since its strides would be lost.
    pub fn is_dear(&self, function: &Function, strides: &Strides, value: ValueId) -> bool {
        self.0[value] > DEAREST_RECOMPUTED && !is_regular(strides.all(value)) && viewed(function, value).is_none()
    }
}

pub fn op_cost(op: &Op) -> u32 {
    match op {
        Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..) | Op::Unary(UnaryOp::Sqrt, _) => DIVISION,
        Op::Math(..) => MATH,
        _ => 1,
    }
}

fn is_regular(strides: &[Stride]) -> bool {
    strides.iter().any(|&stride| stride != Stride::Irregular)
}

fn is_gathered(strides: &[Stride]) -> bool {
    !strides.is_empty() && !strides.iter().any(|stride| stride.guess().is_some_and(|stride| stride.abs() <= 1))
}

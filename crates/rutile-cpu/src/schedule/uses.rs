//! Follows a tile back through its operands, keeping track of which axis of a nest runs along each of its axes.

use rustc_hash::FxHashSet;
use rutile_ir::{Definition, Function, Op, Shape, ValueId, Values};

use super::AxisMap;

/// A value as a nest sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Use {
    pub value: ValueId,
    pub axes: AxisMap,
}

/// The shape without its axes of extent 1.
pub fn squeezed(function: &Function, value: ValueId) -> Shape {
    function.ty(value).shape.iter().copied().filter(|&extent| extent > 1).collect()
}

/// What an axis is called once those of extent 1 are left out.
pub fn squeezed_axis(function: &Function, value: ValueId, axis: usize) -> Option<usize> {
    let shape = &function.ty(value).shape;
    (shape[axis] > 1).then(|| shape[..axis].iter().filter(|&&extent| extent > 1).count())
}

/// If `value` only rearranges the lanes of another, that one, with the axis of `value` that runs along each of its own.
pub fn viewed(function: &Function, value: ValueId) -> Option<Use> {
    let Definition::Result(inst, index) = function[value].definition else { return None };
    let rank = function.ty(value).rank();
    let kept_axes = |source: ValueId| (0..rank).filter(move |&axis| function.ty(source).shape[axis] > 1);
    let source = match &function[inst].op {
        Op::Splat(a) | Op::ExpandDims(a, _) | Op::Hint(_, _, a) => *a,
        Op::Reshape(a) if rank > 0 && squeezed(function, *a) == squeezed(function, value) => *a,
        Op::Reduce { inputs, axis, .. } | Op::Scan { inputs, axis, .. }
            if rank > 0 && function.ty(inputs[0]).shape[axis.0] == 1 =>
        {
            inputs[index]
        }
        Op::Broadcast(a) => {
            let axes = kept_axes(*a).filter_map(|axis| squeezed_axis(function, value, axis));
            return Some(Use { value: *a, axes: axes.collect() });
        }
        Op::Permute(a, order) => {
            let moved = kept_axes(*a).filter_map(|axis| order.iter().position(|source| source.0 == axis));
            return Some(Use {
                value: *a,
                axes: moved.filter_map(|axis| squeezed_axis(function, value, axis)).collect(),
            });
        }
        _ => return None,
    };
    Some(Use::whole(function, source))
}

/// The operands of a lane-wise operation, a load or a gather that it takes lane by lane.
pub fn lane_operands(op: &Op) -> Values {
    if let Op::Gather { index, .. } = *op { Values::from_slice(&[index]) } else { op.operands() }
}

impl Use {
    /// The value in a nest of its own shape.
    pub fn whole(function: &Function, value: ValueId) -> Use {
        Use { value, axes: (0..squeezed(function, value).len()).collect() }
    }

    /// The same lanes, named without views.
    pub fn resolved(mut self, function: &Function) -> Use {
        while let Some(source) = viewed(function, self.value) {
            self = Use { value: source.value, axes: source.axes.iter().map(|&axis| self.axes[axis]).collect() };
        }
        self
    }

    /// The same lanes of a value of the same shape.
    pub fn of(&self, value: ValueId) -> Use {
        Use { value, axes: self.axes.clone() }
    }

    /// Those that [`lane_operands`] gives.
    pub fn operands(&self, function: &Function) -> Vec<Use> {
        let operands = function.defining_op(self.value).map(lane_operands).unwrap_or_default();
        operands.into_iter().map(|operand| self.of(operand).resolved(function)).collect()
    }
}

/// All that `roots` depend on, operands first, each with whether `enter` chose to look at its operands.
pub fn cone(function: &Function, roots: &[Use], mut enter: impl FnMut(&Use) -> bool) -> Vec<(Use, bool)> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    let mut stack: Vec<(Use, bool)> = roots.iter().rev().map(|root| (root.clone(), false)).collect();
    while let Some((next, entered)) = stack.pop() {
        if entered {
            order.push((next, true));
        } else if seen.insert(next.clone()) {
            if enter(&next) {
                let operands = next.operands(function);
                stack.push((next, true));
                stack.extend(operands.into_iter().rev().map(|operand| (operand, false)));
            } else {
                order.push((next, false));
            }
        }
    }
    order
}

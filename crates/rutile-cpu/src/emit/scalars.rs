//! The kernel's scalars. Pure ones are built when first asked for, and find their own place in the code.

use cranelift_entity::SecondaryMap;
use rutile_ir::{Op, ValueId};

use super::{Kernel, arithmetic};
use crate::llvm::{Code, Kind, Node, Nodes};

#[derive(Default)]
pub struct Scalars {
    values: SecondaryMap<ValueId, Option<Node>>,
    pub grid: Nodes,
    /// The current program's place in the grid.
    pub place: Nodes,
    /// What the innermost loop carries, each with its value in the next trip, where that is known.
    pub ahead: Vec<(Node, Node)>,
}

impl Scalars {
    pub fn set(&mut self, value: ValueId, node: Node) {
        self.values[value] = Some(node);
    }

    /// Whether at most `depth` pure operations lead to the value from those that exist by now.
    pub fn is_within_reach(&self, kernel: &Kernel, value: ValueId, depth: u32) -> bool {
        let is_near = |op: &Op| {
            let is_pure = op.is_lanewise() || matches!(op, Op::Const(_) | Op::ProgramId(_) | Op::NumPrograms(_));
            is_pure
                && depth > 0
                && op.operands().iter().all(|&operand| self.is_within_reach(kernel, operand, depth - 1))
        };
        self.values[value].is_some() || kernel.function.defining_op(value).is_some_and(is_near)
    }

    pub fn get(&mut self, code: &mut Code, kernel: &Kernel, wanted: ValueId) -> Node {
        let function = kernel.function;
        let mut stack = vec![wanted];
        while let Some(value) = stack.pop() {
            let (None, Some(op)) = (self.values[value], function.defining_op(value)) else { continue };
            let operands = op.operands();
            let Some(nodes) = operands.iter().map(|&operand| self.values[operand]).collect::<Option<Nodes>>() else {
                stack.push(value);
                stack.extend(operands);
                continue;
            };
            let node = match *op {
                Op::ProgramId(axis) => self.place[axis.0],
                Op::NumPrograms(axis) => self.grid[axis.0],
                _ => arithmetic::apply(code, kernel, op, value, &nodes),
            };
            self.set(value, node);
        }
        // The schedule runs whatever defines a scalar before its uses. Otherwise LLVM would refuse the text.
        self.values[wanted]
            .unwrap_or_else(|| code.literal(Kind::of(function.ty(wanted).element).times(1), "%undefined"))
    }
}

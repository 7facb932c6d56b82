//! Statements in, code out. Branches and loops carry only scalars, since the schedule has put their tiles in buffers.

use rutile_ir::{BlockId, Op, ValueId};

use super::scalars::Scalars;
use super::{Kernel, nest, product, transpose};
use crate::llvm::{Code, Node, Nodes};
use crate::schedule::Statement;

pub fn statements(code: &mut Code, kernel: &Kernel, scalars: &mut Scalars, statements: &[Statement]) {
    for statement in statements {
        match statement {
            Statement::Nest(nest) => nest::emit(code, kernel, scalars, nest),
            &Statement::Transpose { from, to, side } => transpose::emit(code, kernel, from, to, side),
            Statement::Product(matrices) => product::emit(code, kernel, scalars, matrices),
            Statement::Control { inst, blocks } => {
                let inst = &kernel.function[*inst];
                let ahead = scalars.ahead.clone();
                let mut control = Control { kernel, scalars };
                let results = control.run(code, &inst.op, blocks);
                control.bind(&inst.results, &results);
                scalars.ahead = ahead;
            }
        }
    }
}

struct Control<'a> {
    kernel: &'a Kernel<'a>,
    scalars: &'a mut Scalars,
}

impl Control<'_> {
    /// The scalars among the values.
    fn get(&mut self, code: &mut Code, values: &[ValueId]) -> Nodes {
        let scalars = values.iter().filter(|&&value| self.kernel.function.ty(value).is_scalar());
        scalars.map(|&value| self.scalars.get(code, self.kernel, value)).collect()
    }

    fn bind(&mut self, values: &[ValueId], nodes: &[Node]) {
        let scalars = values.iter().filter(|&&value| self.kernel.function.ty(value).is_scalar());
        scalars.zip(nodes).for_each(|(&value, &node)| self.scalars.set(value, node));
    }

    fn block(&mut self, code: &mut Code, block: BlockId, body: &[Statement], params: &[Node]) -> Nodes {
        let block = &self.kernel.function[block];
        self.bind(&block.params, params);
        statements(code, self.kernel, self.scalars, body);
        self.get(code, &block.yields)
    }

    /// Works out the next trip's counter, and those carried scalars that take only a little arithmetic.
    fn look_ahead(&mut self, code: &mut Code, body: BlockId, params: &[Node], step: Node) {
        let (kernel, body) = (self.kernel, &self.kernel.function[body]);
        self.bind(&body.params, params);
        self.scalars.ahead = vec![(params[0], code.binary("add", params[0], step))];
        let yields = body.yields.iter().filter(|&&value| kernel.function.ty(value).is_scalar());
        for (&value, &current) in yields.zip(&params[1..]) {
            if self.scalars.is_within_reach(kernel, value, 5) {
                let next = self.scalars.get(code, kernel, value);
                self.scalars.ahead.push((current, next));
            }
        }
    }

    fn run(&mut self, code: &mut Code, op: &Op, bodies: &[Vec<Statement>]) -> Nodes {
        let operands = self.get(code, &op.operands());
        match *op {
            Op::If { then, otherwise, .. } => code.branch(operands[0], |code, holds| {
                self.block(code, if holds { then } else { otherwise }, &bodies[usize::from(!holds)], &[])
            }),
            Op::While { test, body, .. } => code.repeat(&operands, |code, carried| {
                self.scalars.ahead.clear();
                let again = self.block(code, test, &bodies[0], carried)[0];
                let arm = |code: &mut Code, holds| {
                    if holds { self.block(code, body, &bodies[1], carried) } else { carried.into() }
                };
                (again, code.branch(again, arm))
            }),
            Op::For { start, body, .. } => {
                let signed = self.kernel.function.ty(start).dtype().is_signed();
                let range = [operands[0], operands[1], operands[2]];
                count(code, range, signed, &operands[3..], |code, params| {
                    self.look_ahead(code, body, params, range[2]);
                    self.block(code, body, &bodies[0], params)
                })
            }
            _ => Nodes::new(),
        }
    }
}

/// Counts as Python's `range` does. It goes on while the distance left exceeds a step, so nothing overflows.
fn count(
    code: &mut Code,
    [start, stop, step]: [Node; 3],
    signed: bool,
    initial: &[Node],
    mut body: impl FnMut(&mut Code, &[Node]) -> Nodes,
) -> Nodes {
    let falls = if signed { code.compare_to("slt", step, 0) } else { code.truth(false) };
    let ends = |code: &mut Code, at| (code.select(falls, stop, at), code.select(falls, at, stop));
    let (low, high) = ends(code, start);
    let (has_room, moves) =
        (code.compare(if signed { "slt" } else { "ult" }, low, high), code.compare_to("ne", step, 0));
    let enters = code.and(has_room, moves);
    let back = code.binary_by("mul", step, -1);
    let stride = code.select(falls, back, step);
    code.branch(enters, |code, entered| {
        if !entered {
            return initial.into();
        }
        let results = code.repeat(&[&[start], initial].concat(), |code, carried| {
            code.note_zeros(carried[0], code.zeros(start).min(code.zeros(step)));
            let mut next = body(code, carried);
            next.insert(0, code.binary("add", carried[0], step));
            let (low, high) = ends(code, carried[0]);
            let left = code.binary("sub", high, low);
            (code.compare("ugt", left, stride), next)
        });
        results[1..].into()
    })
}

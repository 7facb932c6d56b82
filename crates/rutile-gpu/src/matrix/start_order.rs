//! Finds whether a program's work grows or shrinks with its x, as in causal attention. A GPU starts programs in order,
//! so if long ones come late, a launch ends with most multiprocessors idle.

use rutile_ir::{Axis, BinaryOp, Function, Op, ValueId};

use super::{Plan, Scene};

/// How far to look into an expression, whose values may share operands.
const MAX_DEPTH: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Longest {
    First,
    Last,
}

/// Nothing if programs are alike or cannot be told apart, or if their order might matter to them.
pub fn longest(plan: &Plan, scene: Scene) -> Option<Longest> {
    let Scene { function, outline, .. } = scene;
    let may_notice = |op: &Op| op.polls() || matches!(op, Op::Assembly(..) | Op::Print(..));
    if plan.cluster() > 1 || outline.insts.iter().any(|&inst| may_notice(&function[inst].op)) {
        return None;
    }
    let growth_of_loop = |load| {
        let mut loops = outline.around(load).filter_map(|inst| match function[inst].op {
            Op::For { start, stop, .. } => Some([start, stop].map(|bound| slope(function, bound, 0))),
            _ => None,
        });
        loops.next().and_then(|[start, stop]| combined(stop?, -start?))
    };
    match plan.streams().filter_map(|(_, stream)| growth_of_loop(stream.load)).try_fold(0, combined)? {
        0 => None,
        1.. => Some(Longest::Last),
        _ => Some(Longest::First),
    }
}

fn combined(a: i32, b: i32) -> Option<i32> {
    (a * b >= 0).then_some((a + b).signum())
}

/// Whether a value is likely to rise (1), fall (-1) or stay as x grows. This only guides a choice.
fn slope(function: &Function, value: ValueId, depth: u32) -> Option<i32> {
    let Some(op) = function.defining_op(value).filter(|_| depth < MAX_DEPTH) else { return Some(0) };
    let of = |operand| slope(function, operand, depth + 1);
    let sign = |factor| function.constant(factor).map(|constant| constant.as_int().signum() as i32);
    match *op {
        Op::ProgramId(axis) => Some((axis == Axis(0)).into()),
        Op::Cast(a) | Op::Bitcast(a) | Op::Hint(_, _, a) => of(a),
        Op::Binary(BinaryOp::Add | BinaryOp::Min | BinaryOp::Max, a, b) => combined(of(a)?, of(b)?),
        Op::Binary(BinaryOp::Sub, a, b) => combined(of(a)?, -of(b)?),
        Op::Binary(BinaryOp::Mul | BinaryOp::Div | BinaryOp::Shl | BinaryOp::Shr, a, b) if let Some(sign) = sign(b) => {
            Some(sign * of(a)?)
        }
        _ => op.operands().into_iter().all(|operand| of(operand) == Some(0)).then_some(0),
    }
}

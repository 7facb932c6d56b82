//! `break`, `continue` and a loop's `return` to flags, and a loop that one of them may end to `Op::While`.
//!
//! The IR has no jumps. The statements after one run under a branch on its flag, as those after a `return` do, and a
//! loop that may end early carries whether it goes on. A loop that only uses `continue` stays the loop that it was.

use rutile_ir::{BlockId, Builder, Comparison, DType, LoopOptions, Op, Type, UnaryOp, ValueId, Values};

use super::{Evaluator, Variable};
use crate::Value;
use crate::diagnostic::{Result, refuse};

/// What has happened in this trip of the innermost loop. Each flag is a Python bool or a run-time one.
#[derive(Clone)]
pub(super) struct Jumps {
    /// There was a `break` or a `continue`.
    pub skips: Value,
    pub breaks: Value,
}

impl Default for Jumps {
    fn default() -> Jumps {
        Jumps { skips: Value::Bool(false), breaks: Value::Bool(false) }
    }
}

/// Why a variable is lost that an unrolled loop first assigns.
pub(super) const SKIPPED: &str = "is first assigned in a trip that a run-time `break` or `continue` may cut short";

impl Variable {
    pub fn may_be_skipped(&self) -> bool {
        matches!(self, Variable::Lost(reason) if **reason == *SKIPPED)
    }
}

/// What decides whether a run-time loop makes another trip.
pub(super) enum Header {
    Counted([ValueId; 3], LoopOptions),
    Tested(BlockId),
}

impl Evaluator<'_> {
    pub(super) fn jump(&mut self, breaks: bool) -> Result<()> {
        if self.frame.loops == 0 {
            refuse!("`break` and `continue` must stand in a loop");
        }
        self.frame.state.jumps = Jumps { skips: Value::Bool(true), breaks: Value::Bool(breaks) };
        Ok(())
    }

    /// Whether the trip just evaluated ends its loop, unless it never does.
    pub(super) fn stops(&mut self, breaks: &Value, returns: &Value) -> Result<Option<ValueId>> {
        let possible = [breaks, returns].into_iter().filter(|flag| !matches!(flag, Value::Bool(false)));
        let flags = possible.map(|flag| self.materialize(flag)).collect::<Result<Values>>()?;
        Ok(flags.into_iter().reduce(|either, flag| self.ir.or(either, flag)))
    }
}

/// Builds a loop whose `body` already yields what it carries, and gives those values at its end. `stops` is a `Bool`
/// of the body.
pub(super) fn build_loop(
    ir: &mut Builder,
    header: Header,
    body: BlockId,
    initial: Values,
    stops: Option<ValueId>,
) -> Values {
    let types: Vec<Type> = initial.iter().map(|&value| ir.ty(value).clone()).collect();
    match (header, stops) {
        (Header::Counted([start, stop, step], options), None) => {
            ir.inst(Op::For { start, stop, step, initial, body, options }, types)
        }
        (Header::Tested(test), None) => ir.inst(Op::While { initial, test, body }, types),
        (Header::Counted(bounds, _), Some(stops)) => count_until(ir, bounds, body, &initial, stops),
        (Header::Tested(test), Some(stops)) => test_until(ir, test, body, initial, stops),
    }
}

/// The loop carries its counter first, and last whether to make another trip.
fn count_until(ir: &mut Builder, bounds: [ValueId; 3], body: BlockId, initial: &[ValueId], stops: ValueId) -> Values {
    let ([start, stop, step], counter) = (bounds, ir.function()[body].params[0]);
    let (zero, natural) = (ir.int(ir.dtype(step), 0), ir.dtype(step).unsigned());
    let [rises, falls] = [Comparison::Gt, Comparison::Lt].map(|side| ir.compare(side, step, zero));
    let [below, above] = [Comparison::Lt, Comparison::Gt].map(|side| ir.compare(side, start, stop));
    let (up, down) = (ir.and(rises, below), ir.and(falls, above));
    let starts = ir.or(up, down);

    ir.block_param(body, Type::scalar(DType::Bool));
    ir.enter(body);
    // The next counter may overflow, so the distance that is left decides.
    let [left, stride] = [[counter, stop], [zero, step]].map(|[from, to]| {
        let (forwards, backwards) = (ir.sub(to, from), ir.sub(from, to));
        let distance = ir.select(rises, forwards, backwards);
        ir.bitcast(distance, natural)
    });
    let (has_room, goes_on) = (ir.compare(Comparison::Gt, left, stride), ir.unary(UnaryOp::Not, stops));
    let (next, again) = (ir.add(counter, step), ir.and(has_room, goes_on));
    ir.leave();
    let yields = &mut ir.function_mut()[body].yields;
    yields.insert(0, next);
    yields.push(again);

    let all: Values = [&[start], initial, &[starts]].concat().into();
    let types: Vec<Type> = all.iter().map(|&value| ir.ty(value).clone()).collect();
    let test = ir.block(types.clone(), |_, carried| carried[carried.len() - 1..].into());
    ir.inst(Op::While { initial: all, test, body }, types)[1..=initial.len()].into()
}

/// The loop carries last whether it has stopped. Then its own test is not run, since that may read memory.
fn test_until(ir: &mut Builder, test: BlockId, body: BlockId, mut initial: Values, stops: ValueId) -> Values {
    let no = ir.int(DType::Bool, 0);
    initial.push(no);
    let types: Vec<Type> = initial.iter().map(|&value| ir.ty(value).clone()).collect();
    ir.block_param(body, Type::scalar(DType::Bool));
    ir.function_mut()[body].yields.push(stops);
    for ty in &types[ir.function()[test].params.len()..] {
        ir.block_param(test, ty.clone());
    }

    let (then, otherwise) = (ir.block(Vec::new(), |_, _| Values::from_slice(&[no])), ir.new_block([]));
    let function = ir.function_mut();
    function[otherwise].insts = std::mem::take(&mut function[test].insts);
    function[otherwise].yields = std::mem::take(&mut function[test].yields);
    let condition = function[test].params[types.len() - 1];
    ir.enter(test);
    let again = ir.inst(Op::If { condition, then, otherwise }, [Type::scalar(DType::Bool)]);
    ir.leave();
    ir.function_mut()[test].yields = again;
    let mut results = ir.inst(Op::While { initial, test, body }, types);
    results.pop();
    results
}

//! Division that rounds down and its remainder, as Python and PyTorch have them, and division of natural numbers.

use super::term::{Context, Term};
use crate::*;

/// An integer over zero is unspecified, and a float over zero is the plain quotient.
pub fn floored_div(b: &mut Builder, dividend: ValueId, divisor: ValueId) -> ValueId {
    let context = Context::new(b);
    let (x, y) = (context.term(dividend), context.term(divisor));
    let rest = truncated_rem(x, y);
    let borrow = overshoots(rest, y).cast(x.dtype);
    if x.dtype.is_int() {
        return (x / y - borrow).value;
    }
    // `x - rest` is a multiple of `y` but for its rounding, which may leave the quotient just short of an integer.
    let (quotient, plain) = ((x - rest) / y - borrow, x / y);
    let floor = quotient.unary(UnaryOp::Floor);
    let whole = floor + (quotient - floor).gt(0.5).cast(x.dtype);
    whole.unless(quotient.eq(0.0), x.like(0.0).copysign(plain)).unless(y.eq(0.0), plain).value
}

/// It has the divisor's sign, but a float's zero keeps the dividend's, as in PyTorch.
pub fn floored_rem(b: &mut Builder, dividend: ValueId, divisor: ValueId) -> ValueId {
    let context = Context::new(b);
    let (x, y) = (context.term(dividend), context.term(divisor));
    let rest = truncated_rem(x, y);
    rest.unless(overshoots(rest, y), rest + y).value
}

fn truncated_rem<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if x.dtype.is_int() { x % y } else { x.build(|b| b.math(MathFn::Fmod, &[x.value, y.value])) }
}

/// Whether the truncated quotient lies above the true one.
fn overshoots<'a>(rest: Term<'a>, divisor: Term<'a>) -> Term<'a> {
    rest.ne(0) & (rest.lt(0) ^ divisor.lt(0))
}

/// `Div` or `Rem` of integers that the caller knows not to be negative. Done unsigned, it shows that to the analyses.
pub fn of_naturals(b: &mut Builder, op: BinaryOp, dividend: ValueId, divisor: ValueId) -> ValueId {
    let dtype = b.dtype(dividend);
    let [dividend, divisor] = [dividend, divisor].map(|value| b.bitcast(value, dtype.unsigned()));
    let result = b.binary(op, dividend, divisor);
    b.bitcast(result, dtype)
}

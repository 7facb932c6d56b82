//! Functions of floats that a few of the IR's operations compose.

use std::f64::consts::LN_2;

use rutile_ir::{BinaryOp, Builder, Comparison, DType, MathFn, UnaryOp, ValueId};

/// From here on, adding 1 to a square changes nothing, even in `F64`.
const LARGE: f64 = (1u64 << 28) as f64;

/// A constant of the type of `like`.
fn number(ir: &mut Builder, like: ValueId, value: f64) -> ValueId {
    ir.float(ir.dtype(like), value)
}

fn with_number(ir: &mut Builder, op: BinaryOp, x: ValueId, value: f64) -> ValueId {
    let value = number(ir, x, value);
    ir.binary(op, x, value)
}

pub fn magnitude_is(ir: &mut Builder, x: ValueId, comparison: Comparison, bound: f64) -> ValueId {
    let (magnitude, bound) = (ir.unary(UnaryOp::Abs, x), number(ir, x, bound));
    ir.compare(comparison, magnitude, bound)
}

pub fn signbit(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let integer = ir.dtype(x[0]).unsigned();
    let (bits, top) = (ir.bitcast(x[0], integer), ir.int(integer, integer.bits() - 1));
    let sign = ir.shr(bits, top);
    ir.cast(sign, DType::I32)
}

pub fn copysign(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (float, integer) = (ir.dtype(x[0]), ir.dtype(x[0]).unsigned());
    let (magnitude, top) = (ir.unary(UnaryOp::Abs, x[0]), ir.int(integer, 1u64 << (integer.bits() - 1)));
    let [magnitude, signed] = [magnitude, x[1]].map(|value| ir.bitcast(value, integer));
    let sign = ir.and(signed, top);
    let bits = ir.or(magnitude, sign);
    ir.bitcast(bits, float)
}

pub fn round(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (whole, one) = (ir.unary(UnaryOp::Trunc, x[0]), number(ir, x[0], 1.0));
    let (fraction, step) = (ir.sub(x[0], whole), copysign(ir, &[one, x[0]]));
    let (goes_away, further) = (magnitude_is(ir, fraction, Comparison::Ge, 0.5), ir.add(whole, step));
    ir.select(goes_away, further, whole)
}

pub fn reciprocal(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let one = number(ir, x[0], 1.0);
    ir.div(one, x[0])
}

pub fn saturate(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let raised = with_number(ir, BinaryOp::Max, x[0], 0.0);
    with_number(ir, BinaryOp::Min, raised, 1.0)
}

pub fn exp10(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let ten = number(ir, x[0], 10.0);
    ir.math(MathFn::Pow, &[ten, x[0]])
}

pub fn fdim(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (no_greater, zero) = (ir.compare(Comparison::Le, x[0], x[1]), number(ir, x[0], 0.0));
    let difference = ir.sub(x[0], x[1]);
    ir.select(no_greater, zero, difference)
}

/// `sqrt(1 + x²)`.
fn root_of_one_plus_square(ir: &mut Builder, x: ValueId) -> ValueId {
    let one = number(ir, x, 1.0);
    let sum = ir.fma(x, x, one);
    ir.unary(UnaryOp::Sqrt, sum)
}

pub fn hypot(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let [a, b] = [x[0], x[1]].map(|side| ir.unary(UnaryOp::Abs, side));
    let (long, short) = (ir.binary(BinaryOp::MaxNan, a, b), ir.min(a, b));
    let ratio = ir.div(short, long);
    let factor = root_of_one_plus_square(ir, ratio);
    let (length, is_zero) = (ir.mul(long, factor), magnitude_is(ir, long, Comparison::Eq, 0.0));
    let length = ir.select(is_zero, long, length);
    // An infinite side wins even over a NaN.
    let longest = ir.max(a, b);
    let is_infinite = magnitude_is(ir, longest, Comparison::Eq, f64::INFINITY);
    ir.select(is_infinite, longest, length)
}

/// `log1p(small)`, or `log(2 * x)` where `x` is so large that `small` may have overflowed.
fn log1p_or_log_of_twice(ir: &mut Builder, small: ValueId, x: ValueId) -> ValueId {
    let is_large = magnitude_is(ir, x, Comparison::Gt, LARGE);
    let less_one = with_number(ir, BinaryOp::Sub, x, 1.0);
    let operand = ir.select(is_large, less_one, small);
    let logarithm = ir.math(MathFn::Log1p, &[operand]);
    let doubled = with_number(ir, BinaryOp::Add, logarithm, LN_2);
    ir.select(is_large, doubled, logarithm)
}

pub fn asinh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let a = ir.unary(UnaryOp::Abs, x[0]);
    let root = root_of_one_plus_square(ir, a);
    let (square, denominator) = (ir.mul(a, a), with_number(ir, BinaryOp::Add, root, 1.0));
    let excess = ir.div(square, denominator);
    let small = ir.add(a, excess);
    let magnitude = log1p_or_log_of_twice(ir, small, a);
    copysign(ir, &[magnitude, x[0]])
}

pub fn acosh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let [below, above] = [-1.0, 1.0].map(|step| with_number(ir, BinaryOp::Add, x[0], step));
    // Two roots, so that every operand below 1 gives a NaN.
    let [low, high] = [below, above].map(|factor| ir.unary(UnaryOp::Sqrt, factor));
    let small = ir.fma(low, high, below);
    log1p_or_log_of_twice(ir, small, x[0])
}

pub fn atanh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (a, one) = (ir.unary(UnaryOp::Abs, x[0]), number(ir, x[0], 1.0));
    let (twice, gap) = (ir.add(a, a), ir.sub(one, a));
    let ratio = ir.div(twice, gap);
    let logarithm = ir.math(MathFn::Log1p, &[ratio]);
    let magnitude = with_number(ir, BinaryOp::Mul, logarithm, 0.5);
    copysign(ir, &[magnitude, x[0]])
}

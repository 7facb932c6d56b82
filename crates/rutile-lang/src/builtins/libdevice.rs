//! `tl.extra.libdevice`: the IR's accurate functions, and those that a few of its operations compose.

use std::f64::consts::LN_2;

use rutile_ir::{BinaryOp, Builder, Comparison, DType, MathFn, Type, UnaryOp, ValueId};

use super::math::{abs, exact_div, fast_div, fast_exp, floats, multiply_high, of_floats};
use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::value::spell;

const ONE: &str = "arg0";
const TWO: &str = "arg0, arg1";
const THREE: &str = "arg0, arg1, arg2";

pub(super) const ROWS: &[Builtin] = &[
    function("libdevice.abs", ONE, abs),
    function("libdevice.floor", ONE, of_floats!(UnaryOp::Floor)),
    function("libdevice.ceil", ONE, of_floats!(UnaryOp::Ceil)),
    function("libdevice.trunc", ONE, of_floats!(UnaryOp::Trunc)),
    function("libdevice.rint", ONE, of_floats!(UnaryOp::RoundEven)),
    function("libdevice.nearbyint", ONE, of_floats!(UnaryOp::RoundEven)),
    function("libdevice.round", ONE, of_floats!(round)),
    function("libdevice.llrint", ONE, |e, call| to_integer(e, call, UnaryOp::RoundEven, DType::I64)),
    function("libdevice.llround", ONE, |e, call| {
        floats(e, &call.arguments, |ir, x| {
            let whole = round(ir, x);
            ir.cast(whole, DType::I64)
        })
    }),
    function("libdevice.float2int_rn", ONE, |e, call| to_integer(e, call, UnaryOp::RoundEven, DType::I32)),
    function("libdevice.float2int_rz", ONE, |e, call| to_integer(e, call, UnaryOp::Trunc, DType::I32)),
    function("libdevice.float2int_rd", ONE, |e, call| to_integer(e, call, UnaryOp::Floor, DType::I32)),
    function("libdevice.float2int_ru", ONE, |e, call| to_integer(e, call, UnaryOp::Ceil, DType::I32)),
    function("libdevice.sqrt", ONE, of_floats!(UnaryOp::Sqrt)),
    function("libdevice.sqrt_rn", ONE, of_floats!(UnaryOp::Sqrt)),
    function("libdevice.rsqrt", ONE, of_floats!(MathFn::Rsqrt)),
    function("libdevice.rcp_rn", ONE, of_floats!(reciprocal)),
    function("libdevice.saturatef", ONE, of_floats!(saturate)),
    function("libdevice.exp", ONE, of_floats!(MathFn::Exp)),
    function("libdevice.exp2", ONE, of_floats!(MathFn::Exp2)),
    function("libdevice.exp10", ONE, of_floats!(exp10)),
    function("libdevice.expm1", ONE, of_floats!(MathFn::Expm1)),
    function("libdevice.log", ONE, of_floats!(MathFn::Log)),
    function("libdevice.log2", ONE, of_floats!(MathFn::Log2)),
    function("libdevice.log10", ONE, of_floats!(MathFn::Log10)),
    function("libdevice.log1p", ONE, of_floats!(MathFn::Log1p)),
    function("libdevice.sin", ONE, of_floats!(MathFn::Sin)),
    function("libdevice.cos", ONE, of_floats!(MathFn::Cos)),
    function("libdevice.tan", ONE, of_floats!(MathFn::Tan)),
    function("libdevice.asin", ONE, of_floats!(MathFn::Asin)),
    function("libdevice.acos", ONE, of_floats!(MathFn::Acos)),
    function("libdevice.atan", ONE, of_floats!(MathFn::Atan)),
    function("libdevice.sinh", ONE, of_floats!(MathFn::Sinh)),
    function("libdevice.cosh", ONE, of_floats!(MathFn::Cosh)),
    function("libdevice.tanh", ONE, of_floats!(MathFn::Tanh)),
    function("libdevice.asinh", ONE, of_floats!(asinh)),
    function("libdevice.acosh", ONE, of_floats!(acosh)),
    function("libdevice.atanh", ONE, of_floats!(atanh)),
    function("libdevice.erf", ONE, of_floats!(MathFn::Erf)),
    function("libdevice.erfc", ONE, of_floats!(MathFn::Erfc)),
    function("libdevice.pow", TWO, of_floats!(MathFn::Pow)),
    function("libdevice.atan2", TWO, of_floats!(MathFn::Atan2)),
    function("libdevice.fmod", TWO, of_floats!(MathFn::Fmod)),
    function("libdevice.hypot", TWO, of_floats!(hypot)),
    function("libdevice.copysign", TWO, of_floats!(copysign)),
    function("libdevice.fdim", TWO, of_floats!(fdim)),
    function("libdevice.div_rn", TWO, of_floats!(exact_div)),
    function("libdevice.fma", THREE, of_floats!(|ir, x| ir.fma(x[0], x[1], x[2]))),
    function("libdevice.fma_rn", THREE, of_floats!(|ir, x| ir.fma(x[0], x[1], x[2]))),
    // These permit a larger error, so an accurate function serves where the IR has no quick one.
    function("libdevice.fast_dividef", TWO, of_floats!(fast_div)),
    function("libdevice.fast_expf", ONE, of_floats!(fast_exp)),
    function("libdevice.fast_exp10f", ONE, of_floats!(exp10)),
    function("libdevice.fast_logf", ONE, of_floats!(MathFn::Log)),
    function("libdevice.fast_log2f", ONE, of_floats!(MathFn::Log2)),
    function("libdevice.fast_log10f", ONE, of_floats!(MathFn::Log10)),
    function("libdevice.fast_sinf", ONE, of_floats!(MathFn::Sin)),
    function("libdevice.fast_cosf", ONE, of_floats!(MathFn::Cos)),
    function("libdevice.fast_tanf", ONE, of_floats!(MathFn::Tan)),
    function("libdevice.fast_tanhf", ONE, of_floats!(MathFn::Tanh)),
    function("libdevice.fast_powf", TWO, of_floats!(MathFn::Pow)),
    function("libdevice.isnan", ONE, of_floats!(|ir, x| ir.compare(Comparison::Ne, x[0], x[0]))),
    function("libdevice.isinf", ONE, of_floats!(|ir, x| magnitude_is(ir, x[0], Comparison::Eq, f64::INFINITY))),
    function("libdevice.finitef", ONE, of_floats!(|ir, x| magnitude_is(ir, x[0], Comparison::Lt, f64::INFINITY))),
    function("libdevice.isfinited", ONE, of_floats!(|ir, x| magnitude_is(ir, x[0], Comparison::Lt, f64::INFINITY))),
    function("libdevice.signbit", ONE, of_floats!(signbit)),
    function("libdevice.clz", ONE, |e, call| count_bits(e, call, |ir, x| ir.unary(UnaryOp::LeadingZeros, x))),
    function("libdevice.popc", ONE, |e, call| count_bits(e, call, |ir, x| ir.unary(UnaryOp::CountOnes, x))),
    function("libdevice.ffs", ONE, |e, call| count_bits(e, call, first_set)),
    function("libdevice.mulhi", TWO, |e, call| multiply_high(e, call, |dtype| dtype)),
    function("libdevice.float_as_int", ONE, |e, call| reinterpret(e, call, DType::F32, DType::I32)),
    function("libdevice.float_as_uint", ONE, |e, call| reinterpret(e, call, DType::F32, DType::U32)),
    function("libdevice.int_as_float", ONE, |e, call| reinterpret(e, call, DType::I32, DType::F32)),
    function("libdevice.uint_as_float", ONE, |e, call| reinterpret(e, call, DType::U32, DType::F32)),
    function("libdevice.double_as_longlong", ONE, |e, call| reinterpret(e, call, DType::F64, DType::I64)),
    function("libdevice.longlong_as_double", ONE, |e, call| reinterpret(e, call, DType::I64, DType::F64)),
];

/// From here on, adding 1 to a square changes nothing, even in `F64`.
const LARGE: f64 = (1u64 << 28) as f64;

fn reinterpret(e: &mut Evaluator, call: &Call, from: DType, to: DType) -> Result<Value> {
    let dtype = call[0].dtype(e)?;
    if dtype.bits() != from.bits() || dtype.is_float() != from.is_float() {
        return Err(call[0].expected(e, &spell(&Type::scalar(from))));
    }
    e.bitcast(call[0].value(), to.into())
}

fn to_integer(e: &mut Evaluator, call: &Call, rounding: UnaryOp, dtype: DType) -> Result<Value> {
    floats(e, &call.arguments, |ir, x| {
        let whole = ir.unary(rounding, x[0]);
        ir.cast(whole, dtype)
    })
}

fn count_bits(e: &mut Evaluator, call: &Call, count: fn(&mut Builder, ValueId) -> ValueId) -> Result<Value> {
    let dtype = call[0].dtype(e)?;
    if dtype.is_float() || dtype.bits() < 32 {
        return Err(call[0].expected(e, "32- or 64-bit integers"));
    }
    let bits = call[0].tensor(e)?;
    let counted = count(&mut e.ir, bits);
    Ok(Value::Tensor(e.ir.cast(counted, DType::I32)))
}

fn first_set(ir: &mut Builder, x: ValueId) -> ValueId {
    let (zero, width) = (ir.int(ir.dtype(x), 0), ir.int(ir.dtype(x), ir.dtype(x).bits()));
    let negated = ir.sub(zero, x);
    let lowest = ir.and(x, negated);
    let above = ir.unary(UnaryOp::LeadingZeros, lowest);
    ir.sub(width, above)
}

/// A constant of the type of `like`.
fn number(ir: &mut Builder, like: ValueId, value: f64) -> ValueId {
    ir.float(ir.dtype(like), value)
}

fn with_number(ir: &mut Builder, op: BinaryOp, x: ValueId, value: f64) -> ValueId {
    let value = number(ir, x, value);
    ir.binary(op, x, value)
}

fn magnitude_is(ir: &mut Builder, x: ValueId, comparison: Comparison, bound: f64) -> ValueId {
    let (magnitude, bound) = (ir.unary(UnaryOp::Abs, x), number(ir, x, bound));
    ir.compare(comparison, magnitude, bound)
}

fn signbit(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let integer = ir.dtype(x[0]).unsigned();
    let (bits, top) = (ir.bitcast(x[0], integer), ir.int(integer, integer.bits() - 1));
    let sign = ir.shr(bits, top);
    ir.cast(sign, DType::I32)
}

fn copysign(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (float, integer) = (ir.dtype(x[0]), ir.dtype(x[0]).unsigned());
    let (magnitude, top) = (ir.unary(UnaryOp::Abs, x[0]), ir.int(integer, 1u64 << (integer.bits() - 1)));
    let [magnitude, signed] = [magnitude, x[1]].map(|value| ir.bitcast(value, integer));
    let sign = ir.and(signed, top);
    let bits = ir.or(magnitude, sign);
    ir.bitcast(bits, float)
}

fn round(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (whole, one) = (ir.unary(UnaryOp::Trunc, x[0]), number(ir, x[0], 1.0));
    let (fraction, step) = (ir.sub(x[0], whole), copysign(ir, &[one, x[0]]));
    let (goes_away, further) = (magnitude_is(ir, fraction, Comparison::Ge, 0.5), ir.add(whole, step));
    ir.select(goes_away, further, whole)
}

fn reciprocal(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let one = number(ir, x[0], 1.0);
    ir.div(one, x[0])
}

fn saturate(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let raised = with_number(ir, BinaryOp::Max, x[0], 0.0);
    with_number(ir, BinaryOp::Min, raised, 1.0)
}

fn exp10(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let ten = number(ir, x[0], 10.0);
    ir.math(MathFn::Pow, &[ten, x[0]])
}

fn fdim(ir: &mut Builder, x: &[ValueId]) -> ValueId {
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

fn hypot(ir: &mut Builder, x: &[ValueId]) -> ValueId {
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

fn asinh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let a = ir.unary(UnaryOp::Abs, x[0]);
    let root = root_of_one_plus_square(ir, a);
    let (square, denominator) = (ir.mul(a, a), with_number(ir, BinaryOp::Add, root, 1.0));
    let excess = ir.div(square, denominator);
    let small = ir.add(a, excess);
    let magnitude = log1p_or_log_of_twice(ir, small, a);
    copysign(ir, &[magnitude, x[0]])
}

fn acosh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let [below, above] = [-1.0, 1.0].map(|step| with_number(ir, BinaryOp::Add, x[0], step));
    // Two roots, so that every operand below 1 gives a NaN.
    let [low, high] = [below, above].map(|factor| ir.unary(UnaryOp::Sqrt, factor));
    let small = ir.fma(low, high, below);
    log1p_or_log_of_twice(ir, small, x[0])
}

fn atanh(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (a, one) = (ir.unary(UnaryOp::Abs, x[0]), number(ir, x[0], 1.0));
    let (twice, gap) = (ir.add(a, a), ir.sub(one, a));
    let ratio = ir.div(twice, gap);
    let logarithm = ir.math(MathFn::Log1p, &[ratio]);
    let magnitude = with_number(ir, BinaryOp::Mul, logarithm, 0.5);
    copysign(ir, &[magnitude, x[0]])
}

//! `tl.extra.libdevice`. The rows here are the IR's accurate functions, and those that a few operations compose.

mod composed;
pub(super) mod integers;
pub(super) mod rounded;
pub(super) mod special;

use rutile_ir::{Comparison, DType, MathFn, UnaryOp};

use self::composed::*;
use super::math::{abs, fast_div, fast_exp, floats, of_floats};
use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

const ONE: &str = "arg0";
const TWO: &str = "arg0, arg1";
const THREE: &str = "arg0, arg1, arg2";
const FOUR: &str = "arg0, arg1, arg2, arg3";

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
    function("libdevice.sqrt", ONE, of_floats!(UnaryOp::Sqrt)),
    function("libdevice.rsqrt", ONE, of_floats!(MathFn::Rsqrt)),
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
    function("libdevice.fma", THREE, of_floats!(|ir, x| ir.fma(x[0], x[1], x[2]))),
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
];

fn to_integer(e: &mut Evaluator, call: &Call, rounding: UnaryOp, dtype: DType) -> Result<Value> {
    floats(e, &call.arguments, |ir, x| {
        let whole = ir.unary(rounding, x[0]);
        ir.cast(whole, dtype)
    })
}

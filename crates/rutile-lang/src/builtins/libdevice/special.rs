//! The functions that `routines::special` computes.

use rutile_ir::routines::{Special, special};
use rutile_ir::{Builder, Comparison, DType, UnaryOp, ValueId};

use super::composed::reciprocal;
use super::{FOUR, ONE, THREE, TWO};
use crate::Value;
use crate::builtins::arguments::Argument;
use crate::builtins::math::{floats, of_floats};
use crate::builtins::{Builtin, Call, function};
use crate::diagnostic::Result;
use crate::eval::Evaluator;

macro_rules! of {
    ($name:ident) => {
        of_floats!(|ir, x| special(ir, Special::$name, x))
    };
    (1 / $name:ident) => {
        of_floats!(|ir, x| {
            let divisor = special(ir, Special::$name, x);
            reciprocal(ir, &[divisor])
        })
    };
}

pub(in crate::builtins) const ROWS: &[Builtin] = &[
    function("libdevice.cbrt", ONE, of!(Cbrt)),
    function("libdevice.rcbrt", ONE, of!(1 / Cbrt)),
    function("libdevice.sinpi", ONE, of!(SinPi)),
    function("libdevice.cospi", ONE, of!(CosPi)),
    function("libdevice.rhypot", TWO, of!(1 / Norm)),
    function("libdevice.norm3d", THREE, of!(Norm)),
    function("libdevice.rnorm3d", THREE, of!(1 / Norm)),
    function("libdevice.norm4d", FOUR, of!(Norm)),
    function("libdevice.rnorm4d", FOUR, of!(1 / Norm)),
    function("libdevice.remainder", TWO, of!(Remainder)),
    function("libdevice.nextafter", TWO, |e, call| {
        if call[0].dtype(e)?.is_narrow_float() {
            return Err(call[0].expected(e, "float32 or float64"));
        }
        floats(e, &call.arguments, |ir, x| special(ir, Special::NextAfter, x))
    }),
    function("libdevice.logb", ONE, of!(LogB)),
    function("libdevice.ilogb", ONE, of_floats!(ilogb)),
    function("libdevice.ldexp", TWO, |e, call| with_integer(e, call, Special::Ldexp, 1)),
    function("libdevice.scalbn", TWO, |e, call| with_integer(e, call, Special::Ldexp, 1)),
    function("libdevice.erfcx", ONE, of!(Erfcx)),
    function("libdevice.erfinv", ONE, of!(ErfInv)),
    function("libdevice.erfcinv", ONE, of!(ErfcInv)),
    function("libdevice.normcdf", ONE, of!(NormalCdf)),
    function("libdevice.normcdfinv", ONE, of!(NormalCdfInv)),
    function("libdevice.tgamma", ONE, of!(Gamma)),
    function("libdevice.lgamma", ONE, of!(LogGamma)),
    function("libdevice.j0", ONE, of!(J0)),
    function("libdevice.j1", ONE, of!(J1)),
    function("libdevice.y0", ONE, of!(Y0)),
    function("libdevice.y1", ONE, of!(Y1)),
    function("libdevice.jn", TWO, |e, call| with_integer(e, call, Special::Jn, 0)),
    function("libdevice.yn", TWO, |e, call| with_integer(e, call, Special::Yn, 0)),
    function("libdevice.cyl_bessel_i0", ONE, of!(I0)),
    function("libdevice.cyl_bessel_i1", ONE, of!(I1)),
    function("libdevice.rsqrt_rn", ONE, of_floats!(wide_rsqrt)),
    function("libdevice.rcp64h", ONE, of_floats!(reciprocal)),
];

/// A function of one float and of the integer at `position`.
fn with_integer(e: &mut Evaluator, call: &Call, function: Special, position: usize) -> Result<Value> {
    call[position].integer_dtype(e)?;
    e.common_shape(call.arguments.iter().map(Argument::value))?;
    let integer = e.lanes(call[position].value(), DType::I32.into())?;
    floats(e, std::slice::from_ref(&call[1 - position]), |ir, x| special(ir, function, &[x[0], integer]))
}

/// As in CUDA, zero and NaN give the least `i32`, and infinity the greatest.
fn ilogb(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let exponent = special(ir, Special::LogB, x);
    let [bound, opposite] = [f64::INFINITY, f64::NEG_INFINITY].map(|bound| ir.float(ir.dtype(exponent), bound));
    let (is_infinite, exists) =
        (ir.compare(Comparison::Eq, exponent, bound), ir.compare(Comparison::Gt, exponent, opposite));
    let ([least, greatest], whole) =
        ([i32::MIN, i32::MAX].map(|end| ir.int(DType::I32, end)), ir.cast(exponent, DType::I32));
    let whole = ir.select(is_infinite, greatest, whole);
    ir.select(exists, whole, least)
}

/// `F64` has bits enough that rounding its result again gives the nearest `F32`.
fn wide_rsqrt(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let wide = ir.cast(x[0], DType::F64);
    let root = ir.unary(UnaryOp::Sqrt, wide);
    reciprocal(ir, &[root])
}

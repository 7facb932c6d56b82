//! The rarer functions of floats, element by element.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

use rutile_ir::routines::Special;
use rutile_ir::{BinaryOp, DType, MathFn, Scalar, UnaryOp};

use super::activations::with;
use super::arithmetic::{exact, floats};
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Formula, Lanewise};

pub const RULES: Table = &[
    ("frac.default", |s| floats(s, 0).and(exact(s, 0)).and_then(|x| one(x - x.unary(UnaryOp::Trunc)))),
    ("round.decimals", round_to_decimals),
    ("isposinf.default", |s| is_number(s, f64::INFINITY)),
    ("isneginf.default", |s| is_number(s, f64::NEG_INFINITY)),
    ("signbit.default", |s| {
        let x = s.tensor(0)?;
        one(if x.dtype().is_float() { x.bitcast(x.dtype().signed()) } else { x }.lt(0.0))
    }),
    ("copysign.Tensor copysign.Scalar", |s| {
        let (magnitude, sign) = (bits(s, 0)?, bits(s, 1)?);
        let top = magnitude.number(f64::NEG_INFINITY);
        one((magnitude & !top | sign & top).bitcast(s.dtype()))
    }),
    ("nextafter.default", next_after),
    ("fmax.default", |s| ignoring_nan(s, BinaryOp::Max)),
    ("fmin.default", |s| ignoring_nan(s, BinaryOp::Min)),
    ("heaviside.default", |s| {
        let x = s.exactly(0, s.dtype())?;
        one(s.exactly(1, s.dtype())?.when(x.widen_exactly().eq(0.0), x.widen_exactly().gt(0.0).cast(s.dtype())))
    }),
    ("angle.default", |s| with(s, |x, []| x.when(x.is_nan(), x.number(PI).when(x.lt(0.0), 0.0)))),
    ("sinc.default", |s| with(s, |x, []| x.number(1.0).when(x.eq(0.0), (x * PI).math(MathFn::Sin) / (x * PI)))),
    ("logit.default", logit),
    ("asinh.default", |s| with(s, |x, []| odd(x, |x| area(x, x + x * x / (1.0 + x.fma(x, 1.0).unary(UnaryOp::Sqrt)))))),
    ("acosh.default", |s| {
        with(s, |x, []| area(x, x - 1.0 + ((x - 1.0) * (x + 1.0)).unary(UnaryOp::Sqrt)).when(x.ge(1.0), f64::NAN))
    }),
    ("atanh.default", |s| with(s, |x, []| odd(x, |x| (x * 2.0 / (1.0 - x)).math(MathFn::Log1p) * 0.5))),
    ("hypot.default", |s| with(s, |x, [y]| special(Special::Norm, &[x, y]))),
    ("lgamma.default", |s| s.gains_by_fusion().and_then(|()| with(s, |x, []| special(Special::LogGamma, &[x])))),
    ("erfinv.default", |s| with(s, |x, []| inverse_erf(x))),
    ("special_erfcx.default", |s| with(s, |x, []| special(Special::Erfcx, &[x]))),
    ("special_ndtri.default", |s| with(s, |x, []| special(Special::NormalCdfInv, &[x]))),
    ("special_log_ndtr.default", |s| with(s, |x, []| log_of_normal_share(x))),
    ("logaddexp.default", |s| with(s, |x, [y]| log_of_sum(x, y, MathFn::Exp, 1.0))),
    ("logaddexp2.default", |s| with(s, |x, [y]| log_of_sum(x, y, MathFn::Exp2, 1.0 / LN_2))),
    ("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", |s| with(s, |x, [y]| times_log(x, y, MathFn::Log))),
    ("special_xlog1py.default special_xlog1py.self_scalar special_xlog1py.other_scalar", |s| {
        with(s, |x, [y]| times_log(x, y, MathFn::Log1p))
    }),
    ("special_entr.default", |s| {
        with(s, |x, []| x.number(f64::NEG_INFINITY).when(x.lt(0.0), times_log(-x, x, MathFn::Log)))
    }),
];

pub fn special<'a>(function: Special, operands: &[Formula<'a>]) -> Formula<'a> {
    Formula::map(Lanewise::Special(function), operands[0].dtype(), operands)
}

/// An odd function, from its values right of zero.
fn odd<'a>(x: Formula<'a>, positive: fn(Formula<'a>) -> Formula<'a>) -> Formula<'a> {
    let magnitude = positive(x.abs());
    magnitude.when(x.gt(0.0), (-magnitude).when(x.lt(0.0), x))
}

/// `log(1 + excess)` for a hyperbolic inverse. That is `log(2 x)` long before the square of `x` overflows.
fn area<'a>(x: Formula<'a>, excess: Formula<'a>) -> Formula<'a> {
    let is_large = x.gt(1e9);
    (x - 1.0).when(is_large, excess).math(MathFn::Log1p) + x.number(LN_2).when(is_large, 0.0)
}

/// In `f32`, by the two polynomials of Giles, "Approximating the erfinv function" (2010), highest power first.
fn inverse_erf(x: Formula) -> Formula {
    const CENTRE: [f64; 9] = [
        2.81022636e-8,
        3.43273939e-7,
        -3.5233877e-6,
        -4.39150654e-6,
        2.1858087e-4,
        -1.25372503e-3,
        -4.17768164e-3,
        0.246640727,
        1.50140941,
    ];
    const TAILS: [f64; 9] = [
        -2.00214257e-4,
        1.00950558e-4,
        1.34934322e-3,
        -3.67342844e-3,
        5.73950773e-3,
        -7.6224613e-3,
        9.43887047e-3,
        1.00167406,
        2.83297682,
    ];
    if x.dtype() != DType::F32 {
        return special(Special::ErfInv, &[x]);
    }
    let depth = -((1.0 - x) * (1.0 + x)).math(MathFn::Log);
    let (centre, tails) = ((depth - 2.5).polynomial(&CENTRE), (depth.unary(UnaryOp::Sqrt) - 3.0).polynomial(&TAILS));
    x * centre.when(depth.lt(5.0), depth.when(depth.eq(f64::INFINITY), tails))
}

/// Far to the left the share underflows, so its exponent is kept apart there.
fn log_of_normal_share(x: Formula) -> Formula {
    let scaled = x * FRAC_1_SQRT_2;
    let left = (special(Special::Erfcx, &[-scaled]) / 2.0).math(MathFn::Log) - scaled * scaled;
    left.when(x.lt(-1.0), (scaled.math(MathFn::Erfc) * -0.5).math(MathFn::Log1p))
}

fn is_number<'a>(site: &Site<'a>, infinity: f64) -> Results<'a> {
    let x = site.tensor(0)?.widen_exactly();
    one(if x.dtype().is_float() { x.eq(infinity) } else { site.arena.constant(Scalar::bool(false)) })
}

/// An operand as the result's float type holds it, read as a signed integer.
fn bits<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype().is_float())?;
    Ok(site.exactly(place, site.dtype())?.bitcast(site.dtype().signed()))
}

/// Floats of one sign are ordered as their bits are.
fn next_after<'a>(site: &Site<'a>) -> Results<'a> {
    let ([from, to], [x, y]) = ([bits(site, 0)?, bits(site, 1)?], [exact(site, 0)?, exact(site, 1)?]);
    let stepped = (from + 1.0).when(x.lt(y).eq(x.gt(0.0)), from - 1.0);
    let least = to & to.number(f64::NEG_INFINITY) | 1.0;
    let next = to.when(x.eq(y), least.when(x.eq(0.0), stepped)).bitcast(site.dtype());
    one(next.when(x.eq(x) & y.eq(y), f64::NAN))
}

fn ignoring_nan<'a>(site: &Site<'a>, op: BinaryOp) -> Results<'a> {
    let (x, y) = (site.operand(0)?, site.operand(1)?);
    one(y.when(x.is_nan(), x.when(y.is_nan(), x.binary(op, y))))
}

fn round_to_decimals<'a>(site: &Site<'a>) -> Results<'a> {
    Refusal::DTYPE.unless(matches!(site.dtype(), DType::F32 | DType::F64))?;
    let (x, decimals) = (site.tensor(0)?, site.number(1)?);
    let unit = 10f64.powf(decimals.abs());
    one(if decimals < 0.0 {
        (x / unit).unary(UnaryOp::RoundEven) * unit
    } else {
        (x * unit).unary(UnaryOp::RoundEven) / unit
    })
}

fn logit<'a>(site: &Site<'a>) -> Results<'a> {
    let mut x = floats(site, 0)?;
    if let Some(margin) = site.optional(1, Site::number)?.filter(|&margin| margin >= 0.0) {
        // Devices differ in whether they round the bounds to 16 bits, and in which wins if they cross.
        Refusal::FORM.unless(!site.dtype().is_narrow_float() && margin <= 0.5)?;
        x = x.maximum(margin).minimum(1.0 - x.number(margin));
    }
    one((x / (1.0 - x)).math(MathFn::Log))
}

/// `scale` turns a natural logarithm into one of the base of `power`.
fn log_of_sum<'a>(x: Formula<'a>, y: Formula<'a>, power: MathFn, scale: f64) -> Formula<'a> {
    let sum = x.maximum(y) + (-(x - y).abs()).math(power).math(MathFn::Log1p) * scale;
    x.when(x.eq(y) & x.abs().eq(f64::INFINITY), sum)
}

fn times_log<'a>(x: Formula<'a>, y: Formula<'a>, log: MathFn) -> Formula<'a> {
    (x * y.math(log)).when(x.ne(0.0) | y.is_nan(), 0.0)
}

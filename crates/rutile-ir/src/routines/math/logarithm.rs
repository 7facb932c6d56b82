//! Logarithms and powers. All write `x = 2^e m`, with `m` between `1/√2` and `√2`.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_E};

use super::double_word::DoubleWord;
use super::exponential::exp_of_sum;
use super::format::{LN_2, Precise};
use super::{call, coefficients};
use crate::routines::term::Term;
use crate::{MathFn, UnaryOp};

/// Gives `e`, and `ln(m)` as `m - 1` and the rest.
fn reduce(x: Term) -> (Term, Term, Term) {
    let (m, e) = x.decompose(FRAC_1_SQRT_2);
    let f = m - 1.0;
    (e.cast(x.dtype), f, f * f * f.polynomial(&coefficients::LOG1P))
}

/// Mends a logarithm that is right for positive finite `x`.
fn with_special_cases<'a>(logarithm: Term<'a>, x: Term<'a>) -> Term<'a> {
    let special = x.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY);
    special.unless(x.gt(0.0) & x.lt(f64::INFINITY), logarithm)
}

pub fn log(x: Term) -> Term {
    let (e, f, rest) = reduce(x);
    with_special_cases(e.fma(LN_2.0, f + rest), x)
}

pub fn log2(x: Term) -> Term {
    let (e, f, rest) = reduce(x);
    with_special_cases(e + f.fma(LOG2_E, rest * LOG2_E), x)
}

/// At twice the precision, so that a power of ten gives an integer.
pub fn log10(x: Term) -> Term {
    let factor = DoubleWord::constant(x, Precise(LOG10_E, 1.098319650216765e-17));
    with_special_cases(precise_log(x).times(factor).rounded(), x)
}

/// What rounding `1 + x` loses comes back through the logarithm's slope.
pub fn log1p(x: Term) -> Term {
    let sum = x + 1.0;
    let logarithm = call(MathFn::Log, &[sum]);
    let mended = logarithm + (x - (sum - 1.0)) / sum;
    logarithm.unless(logarithm.abs().lt(f64::INFINITY), mended).unless(sum.eq(1.0), x)
}

/// For positive finite `x`, by `ln(m) = 2 atanh(s)` with `s = (m - 1) / (m + 1)`.
fn precise_log(x: Term) -> DoubleWord {
    let (m, e) = x.decompose(FRAC_1_SQRT_2);
    let (above, below) = (m - 1.0, DoubleWord::sum(x.like(1.0), m));
    let inverse = x.like(1.0) / below.high;
    let high = above * inverse;
    let s = DoubleWord { high, low: (-high).fma(below.low, (-high).fma(below.high, above)) * inverse };

    let square = s.times(s);
    let third = DoubleWord::constant(x, Precise(1.0 / 3.0, 1.850371707708594e-17));
    let series = DoubleWord::sum(third.high, square.high.fma(square.high.polynomial(&coefficients::ATANH), third.low));
    let half = s.plus(s.times(square).times(series));
    let of_mantissa = DoubleWord { high: half.high * 2.0, low: half.low * 2.0 };
    DoubleWord::constant(x, LN_2).times_float(e.cast(x.dtype)).plus(of_mantissa)
}

pub fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let size = x.abs();
    let logarithm = precise_log(size);
    let exponent = DoubleWord { high: with_special_cases(logarithm.high, size), ..logarithm }.times_float(y);
    let power = exp_of_sum(exponent.high, Some(exponent.low), 1.0).unless(size.eq(1.0), 1.0);

    let whole = y.unary(UnaryOp::Trunc).eq(y);
    let odd = whole & ((y * 0.5).unary(UnaryOp::Trunc) * 2.0).ne(y);
    let unreal = x.lt(0.0) & size.lt(f64::INFINITY) & !whole;
    power.unless(odd, power.copysign(x)).unless(unreal, f64::NAN).unless(y.eq(0.0), 1.0)
}

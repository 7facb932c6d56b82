//! Exponentials and the hyperbolic functions. All write `x = n ln(2) + r`, and scale a polynomial in `r` by `2^n`.

use std::f64::consts::LOG2_E;

use super::format::LN_2;
use super::{call, coefficients};
use crate::routines::term::Term;
use crate::{BinaryOp, DType, MathFn};

/// Confines an exponent of `base` to what [`Term::scale`] takes. One whose power is zero moves to where the scale
/// itself is zero, since a product that underflows costs a CPU a hundred cycles, and softmax is full of them.
fn confine(x: Term, log_of_2: f64) -> Term {
    let (bias, fraction) = (x.exponent_bias() as f64, x.fraction_bits() as f64);
    x.at_most((bias + 3.0) * log_of_2).unless(x.lt(-(bias + fraction + 0.01) * log_of_2), -2.0 * bias * log_of_2)
}

/// Gives `n + offset` and `r`. The offset is a [`Term::rounder`] plus an integer.
fn reduce(x: Term, offset: f64) -> (Term, Term) {
    let (shifted, (high, low)) = (x.fma(LOG2_E, offset), x.split(LN_2));
    let n = shifted - offset;
    (shifted, n.fma(-low, n.fma(-high, x)))
}

fn expm1_near_zero(r: Term) -> Term {
    (r * r).fma(r.polynomial(&coefficients::EXPM1), r)
}

pub fn exp(x: Term) -> Term {
    if x.keeps(MathFn::Exp2) && x.dtype == DType::F32 {
        // What the exponent's rounding loses comes back as a factor. `Max` gives an infinite `x` a harmless one.
        let (exponent, (high, low)) = (x * LOG2_E, x.split(LN_2));
        let lost = exponent.fma(-low, exponent.fma(-high, x));
        return call(MathFn::Exp2, &[exponent]) * (lost + 1.0).binary(BinaryOp::Max, 0.5);
    }
    let (n, r) = reduce(confine(x, LN_2.0), x.scale_offset());
    r.polynomial(&coefficients::EXP).fma(r, 1.0).scale(n)
}

/// Without an instruction for `Exp2`, the accurate routine is as short.
pub fn fast_exp(x: Term) -> Term {
    if x.keeps(MathFn::Exp2) { call(MathFn::Exp2, &[x * LOG2_E]) } else { call(MathFn::Exp, &[x]) }
}

pub fn exp2(x: Term) -> Term {
    let x = confine(x, 1.0);
    let n = x + x.scale_offset();
    let r = x - (n - x.scale_offset());
    r.polynomial(&coefficients::EXP2).fma(r, 1.0).scale(n)
}

/// `factor * exp(high + low)`, within about one unit in the last place, for a tiny `low` and a power of two.
pub fn exp_of_sum<'a>(high: Term<'a>, low: Option<Term<'a>>, factor: f64) -> Term<'a> {
    let confined = confine(high, LN_2.0);
    let (n, r) = reduce(confined, high.scale_offset());
    let r = low.map_or(r, |low| (r + low).unless(confined.ne(high), r));
    expm1_near_zero(r).fma(factor, factor).scale(n)
}

/// For an `x` whose `2^n` is a normal number. A zero loses its sign.
pub fn expm1_of_moderate(x: Term) -> Term {
    let (n, r) = reduce(x, x.rounder() + x.exponent_bias() as f64);
    let power = (n.bits() << x.fraction_bits()).bitcast(x.dtype);
    power.fma(expm1_near_zero(r), power - 1.0)
}

/// Beyond it, the lesser of `exp(x)` and 1 is lost in their sum.
const NEGLIGIBLE: f64 = 40.0;

pub fn expm1(x: Term) -> Term {
    let moderate = expm1_of_moderate(x.at_most(NEGLIGIBLE).unless(x.lt(-NEGLIGIBLE), -NEGLIGIBLE));
    moderate.unless(x.gt(NEGLIGIBLE), exp_of_sum(x, None, 1.0)).unless(x.eq(0.0), x)
}

pub fn sinh(x: Term) -> Term {
    let grown = expm1_of_moderate(x.abs().at_most(NEGLIGIBLE));
    let moderate = (grown + grown / (grown + 1.0)) * 0.5;
    moderate.unless(x.abs().gt(NEGLIGIBLE), exp_of_sum(x.abs(), None, 0.5)).copysign(x)
}

pub fn cosh(x: Term) -> Term {
    let half = exp_of_sum(x.abs(), None, 0.5);
    half + x.like(0.25) / half
}

pub fn tanh(x: Term) -> Term {
    let size = x.abs();
    if x.keeps(MathFn::Exp2) {
        // This form bears an inexact division, and still neither passes 1 nor stops short of it.
        let grown = call(MathFn::Exp2, &[size * (2.0 * LOG2_E)]);
        let large = call(MathFn::FastDiv, &[x.like(1.0), grown + 1.0]).fma(-2.0, 1.0);
        let square = x * x;
        let small = (square * size).fma(square.polynomial(&coefficients::TANH), size);
        return large.unless(size.lt(0.625), small).copysign(x);
    }
    let grown = expm1_of_moderate((size + size).at_most(NEGLIGIBLE));
    (grown / (grown + 2.0)).copysign(x)
}

//! The relatives of the error function, in `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::coefficients::ERFCX;
use crate::routines::term::Term;
use crate::*;

/// `exp(t²) erfc(t)` for a `t` that is not negative.
fn scaled_tail(t: Term) -> Term {
    let near = t.at_most(1e18);
    ((near - 4.0) / (near + 4.0)).horner(ERFCX) * 0.5 / (t + 0.5)
}

/// `exp(factor * t²)` for a power of two, heeding what the square's rounding lost.
fn gaussian(t: Term, factor: f64) -> Term {
    let t = t.at_most(40.0);
    let square = t * t;
    (square * factor).math(MathFn::Exp) * t.fma(t, -square).fma(factor, 1.0)
}

pub fn erfcx(x: Term) -> Term {
    let tail = scaled_tail(x.abs());
    tail.unless(x.lt(0.0), gaussian(x.abs(), 1.0).fma(2.0, -tail))
}

pub fn normal_cdf(x: Term) -> Term {
    let tail = scaled_tail(x.abs() * FRAC_1_SQRT_2) * 0.5 * gaussian(x.abs(), -0.5);
    tail.unless(x.gt(0.0), -tail + 1.0)
}

/// The `t` at which `-ln(erfc(t))` is `target`, as accurately as `wanted` holds it.
///
/// That function is within a few percent of a quadratic, whose root Halley's method then refines.
fn solve(target: Term, wanted: DType) -> Term {
    let slope = FRAC_2_SQRT_PI;
    let mut t = target * 2.0 / (target.fma(4.0 * 0.85, slope * slope).sqrt() + slope);
    for _ in 0..if wanted == DType::F64 { 3 } else { 2 } {
        let tail = scaled_tail(t);
        let reached = t.fma(t, -tail.math(MathFn::Log)).unless(t.lt(0.75), -(-t.math(MathFn::Erf)).math(MathFn::Log1p));
        let (excess, rate) = (reached - target, t.like(slope) / tail);
        t = t - excess / (excess * rate.fma(-0.5, t) + rate);
    }
    t.unless(target.eq(f64::INFINITY), target)
}

pub fn erf_inv(x: Term, wanted: DType) -> Term {
    solve((-x.abs()).math(MathFn::Log1p).abs(), wanted).copysign(x)
}

pub fn erfc_inv(y: Term, wanted: DType) -> Term {
    let t = solve(y.unless(y.gt(1.0), -y + 2.0).math(MathFn::Log).abs(), wanted);
    t.unless(y.gt(1.0), -t)
}

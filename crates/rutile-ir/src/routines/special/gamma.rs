//! The gamma function and its logarithm, in `f64`.
//!
//! A small argument is moved next to 2 by `Γ(x + 1) = x Γ(x)`, a large one has Stirling's series, and a negative one
//! is reflected by `Γ(-t) = -π / (t sin(πt) Γ(t))`.

use std::f64::consts::{PI, TAU};

use super::coefficients::LOG_GAMMA;
use super::elementary::sin_pi;
use crate::routines::term::Term;
use crate::*;

const LARGE: f64 = 10.5;

/// `B(2k) / (2k (2k - 1))` for the Bernoulli numbers `B`.
const STIRLING: &[f64] =
    &[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360360.0, 1.0 / 156.0];

/// For a `t` below `LARGE`, `Γ(t)` is the exponential of the first times the second, or over it if `t` is below 1.5.
fn near_two(t: Term) -> [Term; 2] {
    let whole = (t + 0.5).unary(UnaryOp::Floor);
    let z = t - whole;
    let factors = (2..LARGE as i32).map(f64::from);
    let rising = factors.fold(t.like(1.0), |product, k| product.unless(whole.gt(k), product * (z + k)));
    [z * (z * 2.0).horner(LOG_GAMMA), rising.unless(whole.lt(2.0), t).unless(whole.lt(1.0), t.fma(t, t))]
}

/// What `ln Γ(t)` has beyond `(t - 1/2) ln(t) - t + ln(2π) / 2`.
fn stirling_rest(t: Term) -> Term {
    let inverse = t.reciprocal();
    inverse * (inverse * inverse).horner(STIRLING)
}

fn is_pole(x: Term) -> Term {
    x.lt(0.0) & x.eq(x.unary(UnaryOp::Floor))
}

fn log(x: Term) -> Term {
    x.math(MathFn::Log)
}

pub fn log_gamma(x: Term) -> Term {
    let t = x.abs();
    let [near, factor] = near_two(t);
    let small = near + log(factor).unless(t.lt(1.5), -log(factor));
    let large = (t - 0.5).fma(log(t) - 1.0, stirling_rest(t) + (TAU.ln() - 1.0) / 2.0);
    let direct = large.unless(t.lt(LARGE), small);
    let reflected = log(t.like(PI) / (t * sin_pi(t)).abs()) - direct;
    // Next to zero the product in the reflection underflows, and the function is even.
    direct.unless(x.lt(-1e-20), reflected).unless(is_pole(x), f64::INFINITY)
}

pub fn gamma(x: Term) -> Term {
    let t = x.abs().at_most(200.0);
    let [near, factor] = near_two(t);
    let small = (near.math(MathFn::Exp) * factor).unless(t.lt(1.5), near.math(MathFn::Exp) / factor);
    // It is kept as two factors, so that neither overflows before the result does.
    let half = t.math_with(MathFn::Pow, (t - 0.5) * 0.5);
    let rest = half * (-t).math(MathFn::Exp) * (stirling_rest(t).math(MathFn::Exp) * TAU.sqrt());
    let (half, rest) = (half.unless(t.lt(LARGE), 1.0), rest.unless(t.lt(LARGE), small));
    let reflected = t.like(PI) / (sin_pi(x) * (t * rest)) / half;
    (half * rest).unless(x.lt(0.0), reflected).unless(is_pole(x), f64::NAN).unless(t.lt(1e-20), x.reciprocal())
}

//! Cube roots, sines of half turns, lengths, and functions of a float's fields.

use std::f64::consts::PI;

use crate::routines::term::Term;
use crate::*;

/// One step of Newton's method mends what the logarithm of a large number loses.
pub fn cbrt(x: Term) -> Term {
    let guess = (x.abs().math(MathFn::Log2) * (1.0 / 3.0)).math(MathFn::Exp2);
    let root = (x.abs() / (guess * guess) - guess).fma(1.0 / 3.0, guess);
    x.unless(x.is_ordinary(), root.copysign(x))
}

/// The distance to the nearest even integer, which is exact.
fn from_even(x: Term) -> Term {
    (x * 0.5).unary(UnaryOp::RoundEven).fma(-2.0, x)
}

pub fn sin_pi(x: Term) -> Term {
    let turn = from_even(x);
    let sine = (turn.abs().unless(turn.abs().gt(0.5), -turn.abs() + 1.0) * PI).math(MathFn::Sin);
    sine.copysign(turn.unless(sine.eq(0.0), x))
}

pub fn cos_pi(x: Term) -> Term {
    ((-from_even(x).abs() + 0.5) * PI).math(MathFn::Sin)
}

/// An infinite side wins even over a NaN.
pub fn norm<'a>(sides: &[Term<'a>]) -> Term<'a> {
    let longest = sides.iter().fold(sides[0].abs(), |longest, side| longest.binary(BinaryOp::Max, side.abs()));
    let extreme = longest.by_width(2f64.powi(40), 2f64.powi(400));
    let shift = longest.by_width(2f64.powi(88), 2f64.powi(600));
    let scale = longest.like(1.0).unless(longest.gt(extreme), 1.0 / shift).unless(longest.lt(1.0 / extreme), shift);
    let squares = sides.iter().fold(longest.like(0.0), |sum, &side| (side * scale).fma(side * scale, sum));
    (squares.sqrt() / scale).unless(longest.eq(f64::INFINITY), longest)
}

pub fn remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    // Within two periods the quotient is 0, 1 or 2, and a tie goes to an even one.
    let period = y.abs();
    let even = x.abs().math_with(MathFn::Fmod, period * 2.0);
    let odd = even - period;
    let beyond = odd.unless(!odd.lt(period - odd), odd - period);
    even.unless(even.gt(period - even), beyond).flip_sign(x.sign_bit())
}

pub fn next_after<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let grows = y.gt(x) ^ x.lt(0.0);
    let bits = (x.bits() - 1).unless(grows, x.bits() + 1).unless(x.eq(0.0), y.sign_bit() | 1);
    bits.bitcast(x.dtype).unless(x.eq(y), y).unless(x.nan() | y.nan(), f64::NAN)
}

pub fn log_b(x: Term) -> Term {
    let exponent = x.abs().decompose(1.0).1.cast(x.dtype);
    x.abs().unless(x.is_ordinary(), exponent).unless(x.eq(0.0), f64::NEG_INFINITY)
}

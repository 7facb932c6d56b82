//! Bessel's functions of whole orders, in `f64`: a polynomial near zero, and Hankel's form further out.
//!
//! The error of those that oscillate is small beside their swing, not beside their value next to a zero.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI};

use super::coefficients::*;
use crate::routines::term::{Context, Term};
use crate::*;

/// Where Hankel's form takes over for `J` and `Y`. For `I` it does at twice this.
const FAR: f64 = 8.0;

fn near_variable(t: Term) -> Term {
    (t * t).fma(2.0 / (FAR * FAR), -1.0)
}

fn near_j(t: Term, first: bool) -> Term {
    let rest = near_variable(t).horner(if first { J1 } else { J0 });
    if first { (t * t).fma(rest, 0.5) * t } else { (t * t).fma(rest, 1.0) }
}

/// `J` and `Y`.
fn hankel(t: Term, first: bool) -> [Term; 2] {
    let u = (t * t).reciprocal().fma(2.0 * FAR * FAR, -1.0);
    let (p, q) = (u.horner(if first { P1 } else { P0 }), u.horner(if first { Q1 } else { Q0 }) / t);
    let [sine, cosine] = [MathFn::Sin, MathFn::Cos].map(|side| t.math(side));
    // The phase lags by an odd number of eighths of a turn, and these are its cosine and sine times the root of 2.
    let (cosine, sine) = if first { (sine - cosine, -sine - cosine) } else { (sine + cosine, sine - cosine) };
    let swing = t.like(FRAC_2_SQRT_PI / 2.0) / t.sqrt();
    [p * cosine - q * sine, p * sine + q * cosine].map(|wave| (wave * swing).unless(t.eq(f64::INFINITY), 0.0))
}

/// Of the first order, or else of order zero.
pub fn j(x: Term, first: bool) -> Term {
    let t = x.abs();
    let even = hankel(t, first)[0].unless(t.lt(FAR), near_j(t, first));
    if first { even.flip_sign(x.sign_bit()) } else { even }
}

pub fn y(x: Term, first: bool) -> Term {
    let (singular, u) = (x.math(MathFn::Log) * near_j(x, first), near_variable(x));
    let near = match first {
        true => (singular - x.reciprocal()).fma(FRAC_2_PI, x * u.horner(Y1)),
        false => singular.fma(FRAC_2_PI, u.horner(Y0)),
    };
    hankel(x, first)[1].unless(x.lt(FAR), near).unless(x.eq(0.0), f64::NEG_INFINITY)
}

pub fn i(x: Term, first: bool) -> Term {
    let t = x.abs().at_most(1000.0);
    let next =
        |term: &mut f64, k: i32| Some(std::mem::replace(term, *term / f64::from(4 * k * (k + i32::from(first)))));
    let series = (t * t).horner(&(1..=30).scan(1.0, next).collect::<Vec<_>>());
    let half = (t * 0.5).math(MathFn::Exp);
    let far = t.reciprocal().fma(4.0 * FAR, -1.0).horner(if first { I1 } else { I0 }) / t.sqrt() * half * half;
    let even = far.unless(t.lt(2.0 * FAR), if first { series * t * 0.5 } else { series });
    if first { even.copysign(x) } else { even }
}

/// Repeats `step` on a pair of tiles for `k` from 1 to the greatest of `trips`, or from that down to 1.
/// Each lane takes only its own trips. `step` is also given `inputs`.
fn repeat<'a>(
    trips: Term<'a>,
    descends: bool,
    pair: [Term<'a>; 2],
    inputs: [Term<'a>; 2],
    step: for<'b> fn(Term<'b>, [Term<'b>; 2], [Term<'b>; 2]) -> [Term<'b>; 2],
) -> [Term<'a>; 2] {
    let mut results = Values::new();
    trips.build(|b| {
        let flat = b.reshape(trips.value, &[b.ty(trips.value).lanes() as u32]);
        let (most, [zero, one]) = (b.reduce_by(BinaryOp::Max, flat, Axis(0)), [0, 1].map(|n| b.int(DType::I32, n)));
        let initial = pair.map(|term| b.broadcast_to(term.value, &b.ty(trips.value).shape.clone()));
        results = b.for_loop([zero, most, one], &initial, |b, counter, carried| {
            let context = Context::new(b);
            let [counter, most, trips] = [counter, most, trips.value].map(|value| context.term(value));
            let (k, old) =
                (if descends { most - counter } else { counter + 1 }, [0, 1].map(|i| context.term(carried[i])));
            let new = step(k.cast(DType::F64), old, inputs.map(|input| context.term(input.value)));
            [0, 1].iter().map(|&i| new[i].unless(k.gt(trips), old[i]).value).collect()
        });
        most
    });
    [0, 1].map(|i| trips.build(|_| results[i]))
}

/// The function of this order from those of orders 0 and 1, by `C(k + 1) = 2k / x C(k) - C(k - 1)`.
fn upwards<'a>(x: Term<'a>, order: Term<'a>, lowest: [Term<'a>; 2]) -> Term<'a> {
    repeat(order, false, lowest, [x, x], |k, [lower, upper], [x, _]| {
        [upper, (k * 2.0 / x).fma(upper, -lower).unless(upper.abs().eq(f64::INFINITY), upper)]
    })[0]
}

/// A negative order gives NaN, as in CUDA.
pub fn yn<'a>(x: Term<'a>, order: Term<'a>) -> Term<'a> {
    upwards(x, order, [y(x, false), y(x, true)]).unless(order.lt(0), f64::NAN)
}

/// The recurrence is stable upwards only as far as the order `|x|`. Beyond it, each ratio of neighbours comes from the
/// continued fraction `r(k) = x / (2k - x r(k + 1))`, which is started well above.
pub fn jn<'a>(x: Term<'a>, order: Term<'a>) -> Term<'a> {
    let (t, n) = (x.abs(), order.cast(DType::F64));
    let stable = t.unary(UnaryOp::Floor).binary(BinaryOp::Min, n);
    let base = upwards(t, stable.cast(DType::I32), [j(t, false), j(t, true)]);
    let start = (n + n.sqrt().fma(6.0, 16.0)).at_most(i32::MAX.into()).unless(!stable.lt(n), 0.0).cast(DType::I32);
    let [_, product] = repeat(start, true, [t.like(0.0), t.like(1.0)], [t, n], |k, [ratio, product], [t, n]| {
        let ratio = t / (-t).fma(ratio, k * 2.0);
        [ratio, product.unless(k.gt(t) & !k.gt(n), product * ratio)]
    });
    let value = base * product;
    value.unless(x.lt(0.0) & (order & 1).ne(0), -value).unless(order.lt(0), f64::NAN)
}

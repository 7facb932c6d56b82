//! Random numbers, as functions of their node's seed and of each element's place in row-major order. So they are the
//! same wherever they are computed again, and whatever their strides.

use std::f64::consts::PI;

use rutile_ir::routines::Special;
use rutile_ir::{BinaryOp, DType, MathFn, Scalar, UnaryOp};

use super::creation::unpinned;
use super::special::special;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site, wide};
use crate::tensor::{Fault, Formula, Lanewise};
use crate::{Expr, Size, layout};

pub const RULES: Table = &[
    ("rand.default rand_like.default", |s| unpinned(s, 1).and_then(|()| one(uniform(s, s.dtype())?))),
    ("randn.default randn_like.default", |s| unpinned(s, 1).and_then(|()| one(normal(s)?))),
    ("randint.default", |s| unpinned(s, 2).and_then(|()| integers(s, Size::ZERO, 0))),
    ("randint.low", |s| unpinned(s, 3).and_then(|()| integers(s, s.size(0)?, 1))),
    ("randint_like.default", |s| unpinned(s, 2).and_then(|()| integers(s, Size::ZERO, 1))),
    ("randint_like.low_dtype", |s| unpinned(s, 3).and_then(|()| integers(s, s.size(1)?, 2))),
    ("random.from", |s| default_generator(s, 3).and_then(|()| integers(s, s.size(1)?, 2))),
    ("random.to", |s| default_generator(s, 2).and_then(|()| integers(s, Size::ZERO, 1))),
    ("uniform.default", between),
    ("normal_functional.default", |s| shifted_normal(s, 1).and_then(one)),
    ("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor", |s| one(shifted_normal(s, 0)?)),
    ("log_normal.default", |s| {
        Refusal::FORM.unless(s.number(2)? > 0.0).and_then(|()| one(shifted_normal(s, 1)?.exp()))
    }),
    ("exponential.default", |s| {
        default_generator(s, 2).and(Refusal::FORM.unless(s.number(1)? > 0.0))?;
        one(exponential(s)? / s.operand(1)?)
    }),
    ("cauchy.default", |s| {
        default_generator(s, 3).and(Refusal::FORM.unless(s.number(2)? > 0.0))?;
        one(((inside(s)? - 0.5) * PI).math(MathFn::Tan).fma(s.operand(2)?, s.operand(1)?))
    }),
    ("bernoulli.default", |s| default_generator(s, 1).and_then(|()| bernoulli(s, 0))),
    ("bernoulli.Tensor", |s| default_generator(s, 2).and_then(|()| bernoulli(s, 1))),
    ("bernoulli.p", |s| default_generator(s, 2).and_then(|()| one(chance(s, s.number(1)?)?))),
    ("native_dropout.default", dropout),
];

fn default_generator(site: &Site, place: usize) -> Or<()> {
    Refusal("it has a generator of its own").unless(!site.is_given(place))
}

/// One of four independent `u32` for each element of the result.
fn word<'a>(site: &Site<'a>, word: usize) -> Or<Formula<'a>> {
    let sizes = site.sizes();
    let place = Expr::dot(&Expr::axes(sizes), &layout::row_major(sizes));
    let dtype = if place.interval().fits_i32() { DType::I32 } else { DType::I64 };
    Ok(Formula::map(Lanewise::Philox(word), DType::U32, &[site.seed()?, site.arena.index(place, sizes).cast(dtype)]))
}

/// A `u64` of the words `first` and the next.
fn long_word<'a>(site: &Site<'a>, first: usize) -> Or<Formula<'a>> {
    Ok(word(site, first)?.cast(DType::U64).binary(BinaryOp::Shl, 32.0) | word(site, first + 1)?.cast(DType::U64))
}

/// Evenly spaced from 0 to below 1, with as many digits as `dtype` holds, so that rounding never gives 1.
fn fraction<'a>(site: &Site<'a>, dtype: DType, first_word: usize) -> Or<Formula<'a>> {
    let (digits, bits) = match dtype {
        DType::BF16 => (8, word(site, first_word)?),
        DType::F16 => (11, word(site, first_word)?),
        DType::F32 => (24, word(site, first_word)?),
        DType::F64 => (53, long_word(site, first_word)?),
        _ => return Err(Refusal::DTYPE),
    };
    let kept = bits.binary(BinaryOp::Shr, f64::from(bits.dtype().bits() - digits)).bitcast(bits.dtype().signed());
    Ok(kept.cast(wide(dtype)) * ((1u64 << digits) as f64).recip())
}

fn uniform<'a>(site: &Site<'a>, dtype: DType) -> Or<Formula<'a>> {
    fraction(site, dtype, 0)
}

/// Uniform, and neither 0 nor 1.
fn inside<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    let least = if site.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() } / 4.0;
    Ok(uniform(site, wide(site.dtype()))?.maximum(least))
}

fn exponential<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    Ok(-inside(site)?.math(MathFn::Log))
}

/// By Box and Muller's transform.
fn normal<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    let half_turns = fraction(site, wide(site.dtype()), 2)? * 2.0;
    Ok((exponential(site)? * 2.0).unary(UnaryOp::Sqrt) * special(Special::CosPi, &[half_turns]))
}

/// The mean is at `place`, and the deviation and the generator follow it.
fn shifted_normal<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    default_generator(site, place + 2)?;
    let (mean, mut deviation) = (site.operand(place)?, site.operand(place + 1)?);
    if !deviation.as_constant().is_some_and(|known| known.as_f64() >= 0.0) {
        deviation = deviation.require(deviation.ge(0.0), Fault::invalid("normal expects all elements of std >= 0.0"));
    }
    Ok(normal(site)?.fma(deviation, mean))
}

fn between<'a>(site: &Site<'a>) -> Results<'a> {
    let (low, high, dtype) = (site.number(1)?, site.number(2)?, site.dtype());
    default_generator(site, 3)?;
    let fits = |number: f64| Scalar::float(dtype, number).as_f64().is_finite();
    Refusal::FORM.unless(low <= high && [low, high, high - low].into_iter().all(fits))?;
    let rounded = uniform(site, dtype)?.fma(high - low, low).cast(dtype);
    one(rounded.when(rounded.lt(high), low))
}

/// From `low` to below the argument at `high`.
fn integers<'a>(site: &Site<'a>, low: Size, high: usize) -> Results<'a> {
    /// Up to this many choices, 32 bits favour none by more than eager mode's do.
    const FEW: i128 = 1 << 28;
    let (high, (least, greatest)) = (site.size(high)?, site.dtype().int_bounds());
    Refusal::DTYPE.unless(site.dtype().is_int())?;
    let (lows, highs) = (low.interval(), high.interval());
    let fits = lows.low >= least && highs.high - 1 <= greatest && highs.high - lows.low <= i64::MAX.into();
    Refusal::FORM.unless(fits && (&low + 1).is_at_most(&high))?;
    let count = high - &low;
    let bits = if count.interval().high <= FEW { word(site, 0)? } else { long_word(site, 0)? };
    one(bits.binary(BinaryOp::MulHigh, &count).cast(DType::I64) + &low)
}

/// True with a probability that is known now.
fn chance<'a>(site: &Site<'a>, probability: f64) -> Or<Formula<'a>> {
    Refusal::FORM.unless((0.0..=1.0).contains(&probability))?;
    let bound = (probability * (1u64 << 32) as f64).round();
    Ok(if bound > u32::MAX.into() { site.arena.constant(Scalar::bool(true)) } else { word(site, 0)?.lt(bound) })
}

fn bernoulli<'a>(site: &Site<'a>, place: usize) -> Results<'a> {
    let probability = site.floats(place)?;
    let (valid, fault) = (probability.ge(0.0) & probability.le(1.0), Fault::invalid("a probability is not in [0, 1]"));
    one(uniform(site, probability.dtype())?.lt(probability.require(valid, fault)))
}

/// Multiplies by the mask, as eager mode does, so that a NaN that is dropped stays a NaN. On a GPU eager mode
/// gives plain zeros if it drops everything.
fn dropout<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, training) = (site.floats(0)?, !site.is_given(2) || site.flag(2)?);
    let share = if training { 1.0 - site.number(1)? } else { 1.0 };
    let kept = chance(site, share)?;
    if share == 0.0 && site.is_on_gpu() {
        return Ok(vec![x.number(0.0).broadcast(site.sizes()), kept]);
    }
    Ok(vec![x * kept.cast(x.dtype()) * if share == 0.0 { 0.0 } else { 1.0 / share }, kept])
}

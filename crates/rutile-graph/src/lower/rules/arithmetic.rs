//! Arithmetic, comparisons, logic and the functions of C's `math.h`, element by element.

use std::f64::consts::PI;

use rutile_ir::{BinaryOp, Comparison, DType, MathFn, Scalar, UnaryOp};

use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula};

pub const RULES: Table = &[
    ("add.Tensor add.Scalar", |s| one(s.operand(0)? + scaled(s, s.operand(1)?, 2)?)),
    ("sub.Tensor sub.Scalar", |s| one(numbers(s, 0)? - scaled(s, s.operand(1)?, 2)?)),
    ("rsub.Tensor rsub.Scalar", |s| one(numbers(s, 1)? - scaled(s, s.operand(0)?, 2)?)),
    ("mul.Tensor mul.Scalar", |s| one(s.operand(0)? * s.operand(1)?)),
    ("div.Tensor div.Scalar", |s| one(floats(s, 0)? / s.operand(1)?)),
    ("div.Tensor_mode div.Scalar_mode", |s| divide(s, s.optional(2, Site::text)?)),
    ("floor_divide.default floor_divide.Scalar", |s| divide(s, Some("floor"))),
    ("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", remainder),
    ("fmod.Tensor fmod.Scalar", |s| one(truncated_rest(exact(s, 0)?, divisor(s)?))),
    ("pow.Tensor_Scalar", power),
    ("pow.Tensor_Tensor pow.Scalar", |s| one(floats(s, 0)?.math_with(MathFn::Pow, s.operand(1)?))),
    ("prims.fma.default", |s| one(numbers(s, 0)? * s.operand(1)? + s.operand(2)?)),
    ("addcmul.default", |s| one(numbers(s, 0)? + scaled(s, s.operand(1)?, 3)? * s.operand(2)?)),
    ("addcdiv.default", |s| one(floats(s, 0)? + scaled(s, s.operand(1)?, 3)? / s.operand(2)?)),
    ("lerp.Scalar lerp.Tensor", lerp),
    ("mm.default bmm.default", outer_product),
    ("addr.default", add_outer_product),
    ("linalg_cross.default", cross),
    ("neg.default", |s| one(-numbers(s, 0)?)),
    ("abs.default", |s| one(s.tensor(0)?.widen().abs())),
    ("reciprocal.default", |s| one(1.0 / floats(s, 0)?)),
    ("sign.default sgn.default", sign),
    ("maximum.default", |s| one(s.operand(0)?.maximum(s.operand(1)?))),
    ("minimum.default", |s| one(s.operand(0)?.minimum(s.operand(1)?))),
    ("clamp.default clamp.Tensor hardtanh.default", |s| clamp(s, Some(1), Some(2))),
    ("clamp_min.default clamp_min.Tensor", |s| clamp(s, Some(1), None)),
    ("clamp_max.default clamp_max.Tensor", |s| clamp(s, None, Some(1))),
    ("floor.default", |s| round(s, UnaryOp::Floor)),
    ("ceil.default", |s| round(s, UnaryOp::Ceil)),
    ("trunc.default", |s| round(s, UnaryOp::Trunc)),
    ("round.default", |s| round(s, UnaryOp::RoundEven)),
    ("nan_to_num.default", nan_to_num),
    ("sqrt.default", |s| one(floats(s, 0)?.unary(UnaryOp::Sqrt))),
    ("rsqrt.default", |s| math(s, MathFn::Rsqrt)),
    ("exp.default", |s| math(s, MathFn::Exp)),
    ("exp2.default", |s| math(s, MathFn::Exp2)),
    ("expm1.default", |s| math(s, MathFn::Expm1)),
    ("log.default", |s| math(s, MathFn::Log)),
    ("log2.default", |s| math(s, MathFn::Log2)),
    ("log10.default", |s| math(s, MathFn::Log10)),
    ("log1p.default", |s| math(s, MathFn::Log1p)),
    ("sin.default", |s| math(s, MathFn::Sin)),
    ("cos.default", |s| math(s, MathFn::Cos)),
    ("tan.default", |s| math(s, MathFn::Tan)),
    ("asin.default", |s| math(s, MathFn::Asin)),
    ("acos.default", |s| math(s, MathFn::Acos)),
    ("atan.default", |s| math(s, MathFn::Atan)),
    ("sinh.default", |s| math(s, MathFn::Sinh)),
    ("cosh.default", |s| math(s, MathFn::Cosh)),
    ("erf.default", |s| math(s, MathFn::Erf)),
    ("erfc.default", |s| math(s, MathFn::Erfc)),
    ("atan2.default", |s| one(floats(s, 0)?.math_with(MathFn::Atan2, s.operand(1)?))),
    ("deg2rad.default", |s| one(floats(s, 0)? * (PI / 180.0))),
    ("rad2deg.default", |s| one(floats(s, 0)? * (180.0 / PI))),
    ("eq.Tensor eq.Scalar", |s| compare(s, Comparison::Eq)),
    ("ne.Tensor ne.Scalar", |s| compare(s, Comparison::Ne)),
    ("lt.Tensor lt.Scalar", |s| compare(s, Comparison::Lt)),
    ("le.Tensor le.Scalar", |s| compare(s, Comparison::Le)),
    ("gt.Tensor gt.Scalar", |s| compare(s, Comparison::Gt)),
    ("ge.Tensor ge.Scalar", |s| compare(s, Comparison::Ge)),
    ("isnan.default", |s| one(s.tensor(0)?.widen_exactly().is_nan())),
    ("isinf.default", is_infinite),
    ("logical_not.default", |s| one(!truth(s, 0)?)),
    ("logical_and.default", |s| one(truth(s, 0)? & truth(s, 1)?)),
    ("logical_or.default", |s| one(truth(s, 0)? | truth(s, 1)?)),
    ("logical_xor.default", |s| one(truth(s, 0)? ^ truth(s, 1)?)),
    ("bitwise_not.default", |s| one(!bits(s, 0)?)),
    ("bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", |s| one(bits(s, 0)? & bits(s, 1)?)),
    ("bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", |s| one(bits(s, 0)? | bits(s, 1)?)),
    ("bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", |s| one(bits(s, 0)? ^ bits(s, 1)?)),
    ("bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar", |s| {
        one(numbers(s, 0)?.binary(BinaryOp::Shl, bits(s, 1)?))
    }),
    ("bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar", |s| {
        one(numbers(s, 0)?.binary(BinaryOp::Shr, bits(s, 1)?))
    }),
    ("where.self", |s| one(s.exactly(1, s.dtype())?.when(truth(s, 0)?, s.exactly(2, s.dtype())?))),
    ("masked_fill.Scalar masked_fill.Tensor", |s| one(s.exactly(2, s.dtype())?.when(truth(s, 1)?, s.tensor(0)?))),
];

/// An operand of what is not defined for `bool`.
fn numbers<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype() != DType::Bool)?;
    site.operand(place)
}

/// An operand of what gives floats.
pub fn floats<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype().is_float())?;
    site.operand(place)
}

fn bits<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype().is_int())?;
    site.operand(place)
}

fn truth<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    site.exactly(place, DType::Bool)
}

/// An operand of what jumps, so that a skipped rounding would show in more than the last digit.
pub fn exact<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype() != DType::Bool)?;
    Ok(site.exactly(place, site.dtype())?.widen_exactly())
}

/// `value` times the argument at `place`, which is mostly 1.
fn scaled<'a>(site: &Site<'a>, value: Formula<'a>, place: usize) -> Or<Formula<'a>> {
    Ok(if site.number(place).is_ok_and(|factor| factor == 1.0) { value } else { value * site.operand(place)? })
}

fn math<'a>(site: &Site<'a>, function: MathFn) -> Results<'a> {
    one(floats(site, 0)?.math(function))
}

fn round<'a>(site: &Site<'a>, op: UnaryOp) -> Results<'a> {
    one(if site.dtype().is_float() { exact(site, 0)?.unary(op) } else { site.tensor(0)? })
}

fn sign<'a>(site: &Site<'a>) -> Results<'a> {
    let x = exact(site, 0)?;
    one(x.gt(0.0).cast(x.dtype()) - x.lt(0.0).cast(x.dtype()))
}

fn is_infinite<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.tensor(0)?.widen_exactly();
    one(if x.dtype().is_float() { x.abs().eq(f64::INFINITY) } else { site.arena.constant(Scalar::bool(false)) })
}

fn compare<'a>(site: &Site<'a>, how: Comparison) -> Results<'a> {
    let dtype = site.common_dtype([0, 1])?;
    one(site.exactly(0, dtype)?.widen_exactly().compare(how, site.exactly(1, dtype)?.widen_exactly()))
}

fn clamp<'a>(site: &Site<'a>, low: Option<usize>, high: Option<usize>) -> Results<'a> {
    let bound = |place: Option<usize>| place.map_or(Ok(None), |place| site.optional(place, Site::operand));
    // Whether such a bound is ignored depends on the overload, the device and PyTorch's version.
    Refusal("a bound is a NaN").unless(!(1..=2).any(|place| site.number(place).is_ok_and(f64::is_nan)))?;
    let x = site.operand(0)?;
    let x = bound(low)?.map_or(x, |low| x.clamped(Comparison::Lt, low, site.is_on_gpu()));
    one(bound(high)?.map_or(x, |high| x.clamped(Comparison::Gt, high, site.is_on_gpu())))
}

/// The second operand, which is a fault if it is an integer zero.
fn divisor<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    let b = exact(site, 1)?;
    let safe = b.dtype().is_float() || b.as_constant().is_some_and(|scalar| scalar.bits() != 0);
    Ok(if safe { b } else { b.require(b.ne(0.0), Fault::DIVISION) })
}

/// The remainder with the dividend's sign.
fn truncated_rest<'a>(a: Formula<'a>, b: Formula<'a>) -> Formula<'a> {
    if a.dtype().is_float() { a.math_with(MathFn::Fmod, b) } else { a.binary(BinaryOp::Rem, b) }
}

/// Where the truncated quotient is above the floored one.
fn rounded_up<'a>(rest: Formula<'a>, b: Formula<'a>) -> Formula<'a> {
    rest.ne(0.0) & (rest.lt(0.0) ^ b.lt(0.0))
}

/// Of integers.
pub fn floor_quotient<'a>(a: Formula<'a>, b: Formula<'a>) -> Formula<'a> {
    a / b - rounded_up(truncated_rest(a, b), b).cast(a.dtype())
}

fn remainder<'a>(site: &Site<'a>) -> Results<'a> {
    let b = divisor(site)?;
    let rest = truncated_rest(exact(site, 0)?, b);
    one((rest + b).when(rounded_up(rest, b), rest))
}

fn divide<'a>(site: &Site<'a>, rounding: Option<&str>) -> Results<'a> {
    let Some(rounding) = rounding else { return one(floats(site, 0)? / site.operand(1)?) };
    // Eager mode rounds each step of these to 16 bits or not, by device and by the kind of divisor.
    Refusal::DTYPE.unless(!site.dtype().is_narrow_float())?;
    let (a, b) = (exact(site, 0)?, divisor(site)?);
    let (quotient, rest) = (a / b, truncated_rest(a, b));
    one(match (rounding, a.dtype().is_float()) {
        ("trunc", false) => quotient,
        ("trunc", true) => quotient.unary(UnaryOp::Trunc),
        ("floor", false) => floor_quotient(a, b),
        // As Python does it: flooring the rounded quotient would make 1 // 0.1 ten.
        ("floor", true) => {
            let near = (a - rest) / b - rounded_up(rest, b).cast(a.dtype());
            let below = near.unary(UnaryOp::Floor);
            let whole = (below + 1.0).when((near - below).gt(0.5), below);
            quotient.when(b.eq(0.0), (quotient * 0.0).when(near.eq(0.0), whole))
        }
        _ => return Err(Refusal::FORM),
    })
}

fn power<'a>(site: &Site<'a>) -> Results<'a> {
    let x = numbers(site, 0)?;
    if x.dtype().is_int() {
        let exponent = u32::try_from(site.int(1)?).map_err(|_| Refusal::FORM)?;
        let step =
            |power: Formula<'a>, bit: u32| if exponent >> bit & 1 == 1 { power * power * x } else { power * power };
        return one(exponent.checked_ilog2().map_or(x.number(1.0), |top| (0..top).rev().fold(x, step)));
    }
    // Eager mode has these special cases too.
    one(match site.number(1) {
        Ok(0.0) => x.number(1.0),
        Ok(1.0) => x,
        Ok(2.0) => x * x,
        Ok(3.0) => x * x * x,
        Ok(0.5) => x.unary(UnaryOp::Sqrt),
        Ok(-0.5) => x.math(MathFn::Rsqrt),
        Ok(-1.0) => 1.0 / x,
        Ok(-2.0) => 1.0 / (x * x),
        _ => x.math_with(MathFn::Pow, exact(site, 1)?),
    })
}

/// Measures from the nearer end, so that both ends are met exactly.
fn lerp<'a>(site: &Site<'a>) -> Results<'a> {
    let (start, end, weight) = (floats(site, 0)?, site.operand(1)?, site.operand(2)?);
    let near_start = weight.abs().lt(0.5);
    one(weight.when(near_start, weight - 1.0).fma(end - start, start.when(near_start, end)))
}

fn nan_to_num<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, dtype) = (site.tensor(0)?, site.dtype());
    if dtype.is_int() {
        return one(x);
    }
    let greatest = Scalar::from_bits(dtype, Scalar::float(dtype, f64::INFINITY).bits() - 1).as_f64();
    let choice = |place, usual| Ok(x.number(site.optional(place, Site::number)?.unwrap_or(usual)));
    let wide = x.widen_exactly();
    let finite =
        choice(2, greatest)?.when(wide.eq(f64::INFINITY), choice(3, -greatest)?.when(wide.eq(f64::NEG_INFINITY), x));
    one(choice(1, 0.0)?.when(wide.is_nan(), finite))
}

/// A matrix product whose sums have one term each. Any other is a library call.
fn outer_product<'a>(site: &Site<'a>) -> Results<'a> {
    Refusal::FORM.unless(site.typed(0)?.1.sizes.last().is_some_and(|depth| depth.is(1)))?;
    one(numbers(site, 0)? * site.operand(1)? + 0.0)
}

fn add_outer_product<'a>(site: &Site<'a>) -> Results<'a> {
    let product = scaled(site, numbers(site, 1)?.along(0, 2), 4)? * site.operand(2)?;
    one(if site.number(3)? == 0.0 { product } else { scaled(site, site.operand(0)?, 3)? + product })
}

fn cross<'a>(site: &Site<'a>) -> Results<'a> {
    let (axis, three) = (site.axis(2, site.sizes().len())?, &3.into());
    let [a, b] = [numbers(site, 0)?, site.operand(1)?].map(|x| {
        [1, 2].map(|step| x.broadcast(site.sizes()).reindex_axis(axis, three, |index| (index + step).modulo(three)))
    });
    one(a[0] * b[1] - a[1] * b[0])
}

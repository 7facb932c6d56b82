//! The activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, PI};

use rutile_ir::{Comparison, DType, MathFn};

use super::arithmetic::{exact, floats};
use super::{Results, Table, one};
use crate::Size;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;

pub const RULES: Table = &[
    ("relu.default", |s| one(s.operand(0)?.clamped(Comparison::Lt, 0.0, s.is_on_gpu()))),
    ("leaky_relu.default _prelu_kernel.default", |s| with(s, |x, [slope]| x.when(x.gt(0.0), x * slope))),
    ("threshold.default", threshold),
    ("sigmoid.default", |s| with(s, |x, []| sigmoid(s, x))),
    ("log_sigmoid_forward.default", |s| floats(s, 0).map(|x| vec![log_sigmoid(x), (-x.abs()).exp()])),
    ("hardshrink.default", |s| one(s.tensor(0)?.when(!is_small(s, 0)?, 0.0))),
    ("softshrink.default", softshrink),
    ("silu.default", |s| with(s, |x, []| self_gated(s, x, x))),
    ("tanh.default", tanh),
    ("glu.default", glu),
    ("gelu.default", gelu),
    ("mish.default", |s| with(s, |x, []| x * x.exp().math(MathFn::Log1p).math(MathFn::Tanh))),
    ("hardsigmoid.default", |s| with(s, |x, []| ramp(x) / 6.0)),
    ("hardswish.default", |s| with(s, |x, []| x * ramp(x) / 6.0)),
    ("elu.default", |s| {
        with(s, |x, [alpha, scale, inner]| {
            (x * scale).when(x.gt(0.0), (x * inner).math(MathFn::Expm1) * (alpha * scale))
        })
    }),
    ("celu.default", |s| with(s, |x, [alpha]| x.when(x.gt(0.0), (x / alpha).math(MathFn::Expm1) * alpha))),
    ("softplus.default", |s| {
        with(s, |x, [beta, limit]| x.when((x * beta).gt(limit), (x * beta).exp().math(MathFn::Log1p) / beta))
    }),
];

/// A function of floats, with `N` more arguments.
pub fn with<'a, const N: usize>(
    site: &Site<'a>,
    function: impl Fn(Formula<'a>, [Formula<'a>; N]) -> Formula<'a>,
) -> Results<'a> {
    let x = floats(site, 0)?;
    let mut rest = [x; N];
    for (place, operand) in rest.iter_mut().enumerate() {
        *operand = site.operand(place + 1)?;
    }
    one(function(x, rest))
}

/// `value * sigmoid(gate)`.
fn gated<'a>(value: Formula<'a>, gate: Formula<'a>) -> Formula<'a> {
    let divisor = 1.0 + (-gate).exp();
    if gate.dtype() == DType::F32 { value.math_with(MathFn::FastDiv, divisor) } else { value / divisor }
}

/// The same, for a value that is not much greater than its gate.
fn self_gated<'a>(site: &Site, value: Formula<'a>, gate: Formula<'a>) -> Formula<'a> {
    if site.may_be_rough() { value * sigmoid(site, gate) } else { gated(value, gate) }
}

pub fn sigmoid<'a>(site: &Site, x: Formula<'a>) -> Formula<'a> {
    if site.may_be_rough() { (1.0 + exp(site, x, -1.0)).math(MathFn::FlushReciprocal) } else { gated(x.number(1.0), x) }
}

/// `exp(x * factor)`.
pub fn exp<'a>(site: &Site, x: Formula<'a>, factor: f64) -> Formula<'a> {
    if site.may_be_rough() { (x * (factor * LOG2_E)).math(MathFn::FlushExp2) } else { (x * factor).exp() }
}

/// The instruction's 11 bits are enough for bf16, and not for fp16.
fn tanh<'a>(site: &Site<'a>) -> Results<'a> {
    let is_rough = site.may_be_rough() && site.dtype() == DType::BF16;
    one(floats(site, 0)?.math(if is_rough { MathFn::RoughTanh } else { MathFn::Tanh }))
}

pub fn log_sigmoid(x: Formula) -> Formula {
    x.minimum(0.0) - (-x.abs()).exp().math(MathFn::Log1p)
}

/// Whether an argument is no further from zero than the next one says.
pub fn is_small<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Refusal::DTYPE.unless(site.dtype().is_float())?;
    Ok(exact(site, place)?.abs().le(exact(site, place + 1)?))
}

fn softshrink<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, width) = (floats(site, 0)?, exact(site, 1)?);
    Refusal::FORM.unless(width.as_constant().is_some_and(|width| (0.0..f64::INFINITY).contains(&width.as_f64())))?;
    one((x - width).when(x.gt(width), (x + width).when(x.lt(-width), x.when(x.is_nan(), 0.0))))
}

fn ramp(x: Formula) -> Formula {
    (x + 3.0).maximum(0.0).minimum(6.0)
}

fn threshold<'a>(site: &Site<'a>) -> Results<'a> {
    // Devices differ in whether they round the threshold to 16 bits.
    let (x, limit) = (site.tensor(0)?, site.exactly(1, site.dtype())?.widen_exactly());
    Refusal::FORM.unless(limit.as_constant() == site.operand(1)?.as_constant())?;
    one(site.exactly(2, site.dtype())?.when(x.widen_exactly().le(limit), x))
}

fn glu<'a>(site: &Site<'a>) -> Results<'a> {
    let x = floats(site, 0)?;
    let axis = site.axis(1, x.rank())?;
    let half = site.sizes().get(axis).ok_or(Refusal::FORM)?;
    let [value, gate] = halves(x, axis, half);
    one(gated(value, gate))
}

pub fn halves<'a>(x: Formula<'a>, axis: usize, half: &Size) -> [Formula<'a>; 2] {
    [x.reindex_axis(axis, half, Clone::clone), x.reindex_axis(axis, half, |index| index + half)]
}

fn gelu<'a>(site: &Site<'a>) -> Results<'a> {
    let x = floats(site, 0)?;
    one(match site.text(1)? {
        "none" => x * normal_share(site, x),
        // (1 + tanh(u)) / 2 is sigmoid(2 u).
        "tanh" => self_gated(site, x, (x * x * x).fma(0.044715, x) * (8.0 / PI).sqrt()),
        _ => return Err(Refusal::FORM),
    })
}

/// `(1 + erf(x / sqrt(2))) / 2`. In `f32` the sum is only right to within 6e-8 however well `erf` does near zero, so
/// one polynomial serves where `erf` needs two.
pub fn normal_share<'a>(site: &Site, x: Formula<'a>) -> Formula<'a> {
    /// A minimax fit of log2 of the area beyond `|x|`, weighted by that area, highest power first. It falls without
    /// bound, so large operands need no clamp.
    const LOG_TAIL: [f64; 9] = [
        -2.81343523e-6,
        3.9159524e-5,
        -1.85313125e-4,
        -1.3865775e-4,
        7.06522493e-3,
        -5.24971485e-2,
        -0.459207952,
        -1.15110517,
        -1.0,
    ];
    /// Likewise, and right to 14 bits wherever `f32` leaves the sum that many.
    const ROUGH_LOG_TAIL: [f64; 6] = [-3.6994775e-4, 6.3051314e-3, -4.9848071e-2, -0.46189191, -1.1503004, -1.0];
    if x.dtype() != DType::F32 {
        return 0.5 * (1.0 + (x * FRAC_1_SQRT_2).math(MathFn::Erf));
    }
    let tail = match site.may_be_rough() {
        true => x.abs().polynomial(&ROUGH_LOG_TAIL).math(MathFn::FlushExp2),
        false => x.abs().polynomial(&LOG_TAIL).math(MathFn::Exp2),
    };
    tail.when(x.lt(0.0), 1.0 - tail)
}

//! The backward forms of the activation functions. Each takes the result's gradient first.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

use rutile_ir::MathFn;

use super::activations::{exp, halves, is_small, normal_share, sigmoid, with};
use super::{Results, Table, one};
use crate::Expr;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;

pub const RULES: Table = &[
    ("threshold_backward.default", |s| passed(s, !compared(s)?.le(s.operand(2)?))),
    ("hardtanh_backward.default", |s| {
        let x = compared(s)?;
        passed(s, !(x.le(s.operand(2)?) | x.ge(s.operand(3)?)))
    }),
    ("hardshrink_backward.default softshrink_backward.default", |s| passed(s, !is_small(s, 1)?)),
    ("leaky_relu_backward.default", |s| {
        Refusal::FORM.unless(!s.flag(3)? || s.number(2)? >= 0.0)?;
        with(s, |g, [x, slope]| g.when(x.gt(0.0), g * slope))
    }),
    ("_prelu_kernel_backward.default", |s| {
        let (g, x, slope) = (s.floats(0)?, s.floats(1)?, s.floats(2)?);
        Ok(vec![g.when(x.gt(0.0), g * slope), g.number(0.0).when(x.gt(0.0), x * g)])
    }),
    ("sigmoid_backward.default", |s| with(s, |g, [y]| g * (1.0 - y) * y)),
    ("tanh_backward.default", |s| with(s, |g, [y]| g * (1.0 - y * y))),
    ("silu_backward.default", |s| {
        with(s, |g, [x]| {
            let share = sigmoid(s, x);
            g * share * x.fma(1.0 - share, 1.0)
        })
    }),
    ("mish_backward.default", |s| {
        with(s, |g, [x]| {
            let gate = x.exp().math(MathFn::Log1p).math(MathFn::Tanh);
            g * (gate + x * sigmoid(s, x) * (1.0 - gate * gate))
        })
    }),
    ("log_sigmoid_backward.default", |s| {
        with(s, |g, [x]| {
            let tail = (-x.abs()).exp();
            let share = tail / (1.0 + tail);
            g * (1.0 - share).when(x.lt(0.0), share)
        })
    }),
    ("softplus_backward.default", |s| {
        with(s, |g, [x, beta, limit]| {
            let weight = (x * beta).exp();
            g.when((x * beta).gt(limit), g * weight / (weight + 1.0))
        })
    }),
    ("hardsigmoid_backward.default", |s| one((s.floats(0)? / 6.0).when(compared(s)?.abs().lt(3.0), 0.0))),
    ("hardswish_backward.default", |s| {
        let (g, x) = (s.floats(0)?, compared(s)?);
        one(g.number(0.0).when(x.le(-3.0), (g * (x / 3.0 + 0.5)).when(x.lt(3.0), g)))
    }),
    ("native_dropout_backward.default", |s| with(s, |g, [kept, scale]| g * kept * scale)),
    ("elu_backward.default", elu),
    ("gelu_backward.default", gelu),
    ("glu_backward.default", glu),
    ("logit_backward.default", logit),
];

/// The second argument, for a comparison.
fn compared<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    Ok(site.exactly(1, site.dtype())?.widen_exactly())
}

/// The gradient where a condition holds, and zero elsewhere.
fn passed<'a>(site: &Site<'a>, condition: Formula<'a>) -> Results<'a> {
    one(site.exactly(0, site.dtype())?.when(condition, 0.0))
}

fn elu<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x, is_result) = (site.floats(0)?, site.operand(5)?, site.flag(4)?);
    let (alpha, scale, inner) = (site.operand(1)?, site.operand(2)?, site.operand(3)?);
    Refusal::FORM.unless(!is_result || site.number(1)? >= 0.0)?;
    let slope = if is_result { x + alpha * scale } else { alpha * scale * (x * inner).exp() };
    one((g * inner * slope).when(x.le(0.0), g * scale))
}

fn gelu<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x) = (site.floats(0)?, site.operand(1)?);
    let (share, density) = match site.text(2)? {
        "none" => (normal_share(site, x), exp(site, x * x, -0.5) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0)),
        "tanh" => {
            let (factor, cubic) = ((8.0 / PI).sqrt(), 0.044715);
            let share = sigmoid(site, (x * x * x).fma(cubic, x) * factor);
            (share, share * (1.0 - share) * (x * x).fma(3.0 * cubic * factor, factor))
        }
        _ => return Err(Refusal::FORM),
    };
    one(g * x.fma(density, share))
}

fn glu<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x) = (site.floats(0)?, site.floats(1)?);
    let axis = site.axis(2, x.rank())?;
    let half = g.sizes().get(axis).cloned().ok_or(Refusal::FORM)?;
    let ([value, gate], whole) = (halves(x, axis, &half), &x.sizes()[axis]);
    let share = sigmoid(site, gate);
    let first = (g * share).reindex_axis(axis, whole, Clone::clone);
    let second = ((1.0 - share) * share * value * g).reindex_axis(axis, whole, |index| index - &half);
    one(first.within(&half - &Expr::axes(&x.sizes())[axis] - 1, second))
}

fn logit<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x) = (site.floats(0)?, compared(site)?);
    let (margin, outside) = match site.optional(2, Site::number)? {
        Some(margin) if margin >= 0.0 => (margin, 0.0),
        _ => (0.0, f64::NAN),
    };
    one(x.number(outside).when(x.lt(margin) | x.gt(1.0 - x.number(margin)), g / (x * (1.0 - x))))
}

//! Normalisations and softmax.

use rutile_ir::{BinaryOp, DType, MathFn};

use super::reductions::Over;
use super::{Results, Table, one};
use crate::Size;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;

pub const RULES: Table = &[
    ("native_layer_norm.default", layer_norm),
    ("_fused_rms_norm.default", rms_norm),
    ("native_group_norm.default", group_norm),
    ("_native_batch_norm_legit_no_training.default _batch_norm_no_update.default", |s| batch_norm(s, 6)),
    ("native_batch_norm.default cudnn_batch_norm.default", |s| {
        Refusal("it updates running statistics").unless(!s.flag(5)?).and_then(|()| batch_norm(s, 7))
    }),
    ("_native_batch_norm_legit.no_stats", batch_norm_of_batch),
    ("_softmax.default", |s| one(softmax(s)?.0)),
    ("_safe_softmax.default", |s| {
        let (shares, greatest) = softmax(s)?;
        one(shares.when(greatest.ne(f64::NEG_INFINITY), 0.0))
    }),
    ("_log_softmax.default", log_softmax),
];

/// The mean, the distances from it, and the reciprocal of their spread.
fn statistics<'a>(site: &Site<'a>, over: &Over<'_, 'a>, x: Formula<'a>, epsilon: usize) -> Or<[Formula<'a>; 3]> {
    let mean = over.mean(x);
    let distance = x - mean;
    Ok([mean, distance, (over.mean(distance * distance) + site.exactly(epsilon, x.dtype())?).math(MathFn::Rsqrt)])
}

/// A weight, bias or statistic that may be `None`, in the type of `x`.
fn parameter<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<Option<Formula<'a>>> {
    Ok(site.optional(place, Site::floats)?.map(|parameter| parameter.cast(x.dtype())))
}

/// The same, with one element for each channel of `x`.
fn per_channel<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<Option<Formula<'a>>> {
    Refusal::FORM.unless(x.rank() >= 2)?;
    Ok(parameter(site, place, x)?.map(|parameter| parameter.along(1, x.rank())))
}

fn affine<'a>(x: Formula<'a>, weight: Option<Formula<'a>>, bias: Option<Formula<'a>>) -> Formula<'a> {
    match (weight, bias) {
        (Some(weight), Some(bias)) => x.fma(weight, bias),
        (Some(weight), None) => x * weight,
        (None, Some(bias)) => x + bias,
        (None, None) => x,
    }
}

/// As many of the last axes as the second argument has sizes.
fn trailing<'s, 'a>(site: &'s Site<'a>, x: Formula<'a>) -> Over<'s, 'a> {
    Over::new(site, &x.sizes(), x.rank().saturating_sub(site.items(1).1)..x.rank())
}

fn layer_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.floats(0)?;
    let [mean, distance, scale] = statistics(site, &trailing(site, x), x, 4)?;
    Ok(vec![affine(distance * scale, parameter(site, 2, x)?, parameter(site, 3, x)?), mean, scale])
}

fn rms_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.floats(0)?;
    let usual = x.number(if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() });
    let epsilon = site.optional(3, |site, place| site.exactly(place, x.dtype()))?.unwrap_or(usual);
    let scale = (trailing(site, x).mean(x * x) + epsilon).math(MathFn::Rsqrt);
    Ok(vec![affine(x * scale, parameter(site, 2, x)?, None), scale])
}

fn group_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, groups) = (site.floats(0)?, site.size(6)?);
    let (weight, bias, sizes) = (per_channel(site, 1, x)?, per_channel(site, 2, x)?, x.sizes());
    let rows = [sizes[0].clone(), groups.clone()];
    let grouped = x.reshape(&[&rows[..], &[sizes[1].floor_div(&groups)], &sizes[2..]].concat());
    let over = Over::new(site, &grouped.sizes(), 2..grouped.rank());
    let [mean, distance, scale] = statistics(site, &over, grouped, 7)?;
    Ok(vec![affine((distance * scale).reshape(&sizes), weight, bias), mean.reshape(&rows), scale.reshape(&rows)])
}

/// `scale` and the weight are multiplied first, which is once for each channel.
fn scaled_channels<'a>(site: &Site<'a>, [mean, distance, scale]: [Formula<'a>; 3]) -> Results<'a> {
    let weight = per_channel(site, 1, distance)?.map_or(scale, |weight| weight * scale);
    let channels = [Size::product(mean.sizes().iter())];
    let normalised = affine(distance, Some(weight), per_channel(site, 2, distance)?);
    Ok(vec![normalised, mean.reshape(&channels), scale.reshape(&channels)])
}

fn batch_norm<'a>(site: &Site<'a>, epsilon: usize) -> Results<'a> {
    let x = site.floats(0)?;
    let (mean, variance) = per_channel(site, 3, x)?.zip(per_channel(site, 4, x)?).ok_or(Refusal::FORM)?;
    scaled_channels(site, [mean, x - mean, (variance + site.exactly(epsilon, x.dtype())?).math(MathFn::Rsqrt)])
}

fn batch_norm_of_batch<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.floats(0)?;
    Refusal::FORM.unless(site.flag(3)?)?;
    let over = Over::new(site, &x.sizes(), (0..x.rank()).filter(|&axis| axis != 1));
    scaled_channels(site, statistics(site, &over, x, 5)?)
}

/// The shares, and the greatest element of each row.
fn softmax<'a>(site: &Site<'a>) -> Or<(Formula<'a>, Formula<'a>)> {
    let (x, over) = (site.floats(0).and(site.operand(0))?, Over::listed(site, 1)?);
    let greatest = over.fold(BinaryOp::Max, x);
    let weights = (x - greatest).exp();
    Ok((weights * (1.0 / over.sum(weights)), greatest))
}

fn log_softmax<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, over) = (site.floats(0).and(site.operand(0))?, Over::listed(site, 1)?);
    let shifted = x - over.fold(BinaryOp::Max, x);
    one(shifted - over.sum(shifted.exp()).math(MathFn::Log))
}

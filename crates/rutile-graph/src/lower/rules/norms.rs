//! Normalisations and softmax.

use std::convert::identity;

use rutile_ir::{DType, MathFn, Scalar};

use super::over::Over;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Size, layout};

pub const RULES: Table = &[
    ("native_layer_norm.default", layer_norm),
    ("_fused_rms_norm.default", rms_norm),
    ("native_group_norm.default", group_norm),
    ("_native_batch_norm_legit_no_training.default _batch_norm_no_update.default", |s| batch_norm(s, 6)),
    ("native_batch_norm.default cudnn_batch_norm.default", |s| {
        Refusal("it updates running statistics").unless(!s.flag(5)?).and_then(|()| batch_norm(s, 7))
    }),
    ("_native_batch_norm_legit.no_stats", |s| {
        let x = Refusal::FORM.unless(s.flag(3)?).and(s.floats(0))?;
        scaled_channels(s, statistics(s, &over_channels(s, x), x, 5)?.0)
    }),
    ("_native_batch_norm_legit_functional.default", |s| {
        if s.flag(5)? {
            tracking_batch_norm(s, 6)
        } else {
            Ok([batch_norm(s, 7)?, vec![s.tensor(3)?, s.tensor(4)?]].concat())
        }
    }),
    ("_batch_norm_with_update_functional.default", |s| {
        // The fourth result is a library's scratch memory. A fallback of the backward form would need what is in it.
        let mut results = tracking_batch_norm(s, 5)?;
        results.insert(3, s.arena.constant(Scalar::int(DType::U8, 0)));
        Refusal::FORM.unless(s.results.get(3).is_some_and(|ty| layout::is_empty(&ty.sizes))).map(|()| results)
    }),
    ("_weight_norm_interface.default", weight_norm),
    ("renorm.default", renorm),
    ("_softmax.default", |s| one(softmax(s)?.0)),
    ("_safe_softmax.default", |s| {
        let (shares, greatest) = softmax(s)?;
        one(shares.when(greatest.ne(f64::NEG_INFINITY), 0.0))
    }),
    ("_log_softmax.default", log_softmax),
];

/// The mean, the distances from it, and the reciprocal of their spread.
type Statistics<'a> = [Formula<'a>; 3];

/// Those, and the variance.
fn statistics<'a>(
    site: &Site<'a>,
    over: &Over<'_, 'a>,
    x: Formula<'a>,
    epsilon: usize,
) -> Or<(Statistics<'a>, Formula<'a>)> {
    let [mean, distance, squares] = over.spread(x);
    let variance = squares / &over.count;
    Ok(([mean, distance, (variance + site.exactly(epsilon, x.dtype())?).math(MathFn::Rsqrt)], variance))
}

/// A weight, bias or statistic that may be `None`, in the type of `x`.
pub fn parameter<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<Option<Formula<'a>>> {
    Ok(site.optional(place, Site::floats)?.map(|parameter| parameter.cast(x.dtype())))
}

/// The same, with one element for each channel of `x`.
pub fn per_channel<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<Option<Formula<'a>>> {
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
    let [mean, distance, scale] = statistics(site, &trailing(site, x), x, 4)?.0;
    Ok(vec![affine(distance * scale, parameter(site, 2, x)?, parameter(site, 3, x)?), mean, scale])
}

fn rms_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.floats(0)?;
    let usual = x.number(if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() });
    let epsilon = site.optional(3, |site, place| site.exactly(place, x.dtype()))?.unwrap_or(usual);
    let scale = (trailing(site, x).mean(x * x) + epsilon).math(MathFn::Rsqrt);
    Ok(vec![affine(x * scale, parameter(site, 2, x)?, None), scale])
}

/// With an axis of groups and one of the channels in each.
pub fn grouped<'a>(x: Formula<'a>, groups: &Size) -> Formula<'a> {
    let sizes = x.sizes();
    x.reshape(&[&sizes[..1], &[groups.clone(), sizes[1].floor_div(groups)], &sizes[2..]].concat())
}

fn group_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, groups) = (site.floats(0)?, site.size(6)?);
    let (weight, bias, sizes) = (per_channel(site, 1, x)?, per_channel(site, 2, x)?, x.sizes());
    let (rows, grouped) = ([sizes[0].clone(), groups.clone()], grouped(x, &groups));
    let over = Over::new(site, &grouped.sizes(), 2..grouped.rank());
    let [mean, distance, scale] = statistics(site, &over, grouped, 7)?.0;
    Ok(vec![affine((distance * scale).reshape(&sizes), weight, bias), mean.reshape(&rows), scale.reshape(&rows)])
}

/// `scale` and the weight are multiplied first, which is once for each channel.
fn scaled_channels<'a>(site: &Site<'a>, [mean, distance, scale]: Statistics<'a>) -> Results<'a> {
    let weight = per_channel(site, 1, distance)?.map_or(scale, |weight| weight * scale);
    let channels = [Size::product(mean.sizes().iter())];
    let normalised = affine(distance, Some(weight), per_channel(site, 2, distance)?);
    Ok(vec![normalised, mean.reshape(&channels), scale.reshape(&channels)])
}

/// The mean at `place` and the measure of spread after it.
pub fn channel_statistics<'a>(site: &Site<'a>, place: usize, x: Formula<'a>) -> Or<[Formula<'a>; 2]> {
    let both = per_channel(site, place, x)?.zip(per_channel(site, place + 1, x)?).map(Into::into);
    both.filter(|both: &[Formula; 2]| both.iter().all(|it| it.sizes()[0].hint() == x.sizes()[1].hint()))
        .ok_or(Refusal::FORM)
}

/// All but the axis of channels.
pub fn over_channels<'s, 'a>(site: &'s Site<'a>, x: Formula<'a>) -> Over<'s, 'a> {
    Over::new(site, &x.sizes(), (0..x.rank()).filter(|&axis| axis != 1))
}

fn batch_norm<'a>(site: &Site<'a>, epsilon: usize) -> Results<'a> {
    let x = site.floats(0)?;
    let [mean, variance] = channel_statistics(site, 3, x)?;
    scaled_channels(site, [mean, x - mean, (variance + site.exactly(epsilon, x.dtype())?).math(MathFn::Rsqrt)])
}

/// Normalises by the batch's statistics, and also gives the running ones moved towards them. Epsilon follows the
/// `momentum`.
fn tracking_batch_norm<'a>(site: &Site<'a>, momentum: usize) -> Results<'a> {
    let x = site.floats(0)?;
    let (running, over) = (channel_statistics(site, 3, x)?, over_channels(site, x));
    let ((statistics, variance), share) =
        (statistics(site, &over, x, momentum + 1)?, site.exactly(momentum, x.dtype())?);
    let unbiased = variance * &over.count / &(&over.count - 1);
    let moved = [statistics[0], unbiased].into_iter().zip(running).map(|(new, old)| new * share + old * (1.0 - share));
    Ok(scaled_channels(site, statistics)?.into_iter().chain(moved.map(|it| over.dropped(it))).collect())
}

/// All but the axis that the argument at `place` names.
pub fn all_but<'s, 'a>(site: &'s Site<'a>, x: Formula<'a>, place: usize) -> Or<Over<'s, 'a>> {
    let kept = site.axis(place, x.rank())?;
    Ok(Over::new(site, &x.sizes(), (0..x.rank()).filter(|&axis| axis != kept)))
}

fn weight_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (direction, gain) = (site.floats(0)?, site.operand(1)?);
    let norm = all_but(site, direction, 2)?.norm(direction, 2.0);
    Refusal::FORM.unless(gain.sizes() == norm.sizes())?;
    Ok(vec![direction * (gain / norm), norm])
}

fn renorm<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, order, limit) = (site.floats(0)?, site.number(1)?, site.number(3)?);
    Refusal::FORM.unless(order > 0.0 && limit >= 0.0 && x.rank() > 1)?;
    let norm = all_but(site, x, 2)?.norm(x, order);
    one(x * (limit / (norm + 1e-7)).when(norm.gt(limit), 1.0))
}

/// The shares, and the greatest element of each row.
fn softmax<'a>(site: &Site<'a>) -> Or<(Formula<'a>, Formula<'a>)> {
    let (x, over) = (site.floats(0).and(site.operand(0))?, Over::listed(site, 1)?);
    let [greatest, weights, total] = over.exponentials(x, identity);
    Ok((weights * (1.0 / total), greatest))
}

fn log_softmax<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, over) = (site.floats(0).and(site.operand(0))?, Over::listed(site, 1)?);
    let [greatest, _, total] = over.exponentials(x, identity);
    one(x - greatest - total.math(MathFn::Log))
}

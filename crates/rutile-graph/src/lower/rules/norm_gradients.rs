//! The backward forms of normalisations and softmax. A gradient that nobody asked for is never computed, since
//! nothing reads it.

use rutile_ir::MathFn;

use super::norms::{all_but, channel_statistics, grouped, over_channels, parameter, per_channel};
use super::over::Over;
use super::{Results, Table, one};
use crate::Size;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;

pub const RULES: Table = &[
    ("native_layer_norm_backward.default", layer_norm),
    ("_fused_rms_norm_backward.default", rms_norm),
    ("native_group_norm_backward.default", group_norm),
    ("native_batch_norm_backward.default batch_norm_backward.default", |s| batch_norm(s, [0, 1], s.flag(7)?)),
    ("cudnn_batch_norm_backward.default", |s| batch_norm(s, [1, 0], true)),
    ("_weight_norm_interface_backward.default", weight_norm),
    ("_softmax_backward_data.default", |s| {
        let (g, y) = gradient_and_input(s, [0, 1])?;
        one(y * (g - Over::listed(s, 2)?.sum(g * y)))
    }),
    ("_log_softmax_backward_data.default", |s| {
        let (g, y) = gradient_and_input(s, [0, 1])?;
        one(g - y.exp() * Over::listed(s, 2)?.sum(g))
    }),
];

/// Two arguments of one shape, in one type.
fn gradient_and_input<'a>(site: &Site<'a>, places: [usize; 2]) -> Or<(Formula<'a>, Formula<'a>)> {
    let (g, x) = (site.floats(places[0])?, site.floats(places[1])?);
    Refusal::FORM.unless(g.rank() == x.rank() && g.dtype() == x.dtype())?;
    Ok((g.broadcast(&x.sizes()), x))
}

/// A saved statistic with the given sizes, in the type of `x`.
fn saved<'a>(site: &Site<'a>, place: usize, x: Formula<'a>, sizes: &[Size]) -> Or<Formula<'a>> {
    let statistic = site.floats(place)?.cast(x.dtype());
    Refusal::FORM.unless(Size::product(statistic.sizes().iter()).hint() == Size::product(sizes).hint())?;
    Ok(statistic.reshape(sizes))
}

/// For a norm of the last axes: those, the others, and the sizes of a statistic.
fn rows<'s, 'a>(site: &'s Site<'a>, sizes: &[Size]) -> (Over<'s, 'a>, Over<'s, 'a>, Vec<Size>) {
    let first = sizes.len().saturating_sub(site.items(2).1);
    let mut each = sizes.to_vec();
    each[first..].fill(Size::ONE);
    (Over::new(site, sizes, first..sizes.len()), Over::new(site, sizes, 0..first), each)
}

fn layer_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x) = gradient_and_input(site, [0, 1])?;
    let (row, column, each) = rows(site, &x.sizes());
    let scale = saved(site, 4, x, &each)?;
    let normalised = (x - saved(site, 3, x, &each)?) * scale;
    let weighted = parameter(site, 5, x)?.map_or(g, |weight| g * weight);
    let input = (weighted - row.mean(weighted) - normalised * row.mean(weighted * normalised)) * scale;
    Ok(vec![input, column.dropped(column.sum(g * normalised)), column.dropped(column.sum(g))])
}

fn rms_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, x) = gradient_and_input(site, [0, 1])?;
    let (row, column, each) = rows(site, &x.sizes());
    let scale = saved(site, 3, x, &each)?;
    let (normalised, weighted) = (x * scale, parameter(site, 4, x)?.map_or(g, |weight| g * weight));
    let input = (weighted - normalised * row.mean(weighted * normalised)) * scale;
    Ok(vec![input, column.dropped(column.sum(g * normalised))])
}

/// Sums over each channel of each sample first, since the input's gradient and the weight's both need those.
fn group_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let ((g, x), groups) = (gradient_and_input(site, [0, 1])?, site.size(8)?);
    let (weight, whole) = (per_channel(site, 4, x)?, x.sizes());
    let (g, x) = (grouped(g, &groups), grouped(x, &groups));
    let sizes = x.sizes();
    let each = [&sizes[..2], &vec![Size::ONE; sizes.len() - 2]].concat();
    let scale = saved(site, 3, x, &each)?;
    let normalised = (x - saved(site, 2, x, &each)?) * scale;
    let weight = weight.map_or(x.number(1.0), |weight| weight.reshape(&[&sizes[1..3], &each[3..]].concat()));
    let plane = Over::new(site, &sizes, 3..sizes.len());
    let sums = [plane.sum(g * normalised), plane.sum(g)];
    let [group, batch] = [2, 0].map(|axis| Over::new(site, &sums[0].sizes(), [axis]));
    let [slope, offset] = sums.map(|sum| group.mean(sum * weight) / &plane.count);
    let input = ((g * weight - offset - normalised * slope) * scale).reshape(&whole);
    Ok([input].into_iter().chain(sums.map(|sum| batch.sum(sum).reshape(&whole[1..2]))).collect())
}

fn batch_norm<'a>(site: &Site<'a>, places: [usize; 2], training: bool) -> Results<'a> {
    let (g, x) = gradient_and_input(site, places)?;
    let [mean, spread] = channel_statistics(site, if training { 5 } else { 3 }, x)?;
    let scale = if training { spread } else { (spread + site.exactly(8, x.dtype())?).math(MathFn::Rsqrt) };
    let (over, distance) = (over_channels(site, x), x - mean);
    let (weight, bias) = (over.sum(g * distance) * scale, over.sum(g));
    let centred = if training { g - bias / &over.count - distance * (weight * scale / &over.count) } else { g };
    let input = centred * per_channel(site, 2, x)?.map_or(scale, |gain| gain * scale);
    Ok(vec![input, over.dropped(weight), over.dropped(bias)])
}

fn weight_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (g, direction) = gradient_and_input(site, [0, 1])?;
    let (gain, norm) = (site.floats(2)?, site.floats(3)?);
    Refusal::FORM.unless([gain, norm].iter().all(|it| it.rank() == g.rank() && it.dtype() == g.dtype()))?;
    let along = all_but(site, g, 4)?.sum(g * direction) / norm;
    Ok(vec![gain / norm * (g - direction * (along / norm)), along])
}

//! Convolutions, with channels innermost.
//!
//! A row of the left factor is then the channels of one pixel, which the product reads where they lie, once for each
//! tap of the window. With one channel in each group there is nothing to multiply as matrices, and vectors run along
//! the channels.

use rutile_ir::{BinaryOp, Target};

use super::tiles::{Packing, Problem};
use super::{Attempt, SLOWER};
use crate::lower::library::{BIAS, TRANSPOSED, WEIGHT};
use crate::lower::rules::padded;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Expr, Size, layout};

const STRIDE: usize = 3;
const PADDING: usize = 4;
const DILATION: usize = 5;
const GROUPS: usize = 8;

/// Fewer channels than this make too short a depth.
const FEW_CHANNELS: i64 = 16;
/// The fewest elements that a GPU should load together.
const LEAST_RUN: i64 = 4;
/// The most taps of a depthwise window that are written out one by one.
const MOST_WRITTEN_OUT: i64 = 49;
/// The most that are cheaper to mask than to read from a padded copy, and that make one chain of additions.
const FEW_TAPS: i64 = 9;

/// How the window moves along one axis of the image.
struct Slide {
    taps: i64,
    stride: i64,
    padding: i64,
    dilation: i64,
}

impl Slide {
    /// The input's index, which may lie in the padding.
    fn source(&self, place: &Expr, tap: &Expr) -> Expr {
        place * self.stride + tap * self.dilation - self.padding
    }
}

struct Convolution<'a> {
    input: Formula<'a>,
    weight: Formula<'a>,
    slides: Vec<Slide>,
    groups: i64,
    /// Those of one group.
    channels: i64,
    filters: i64,
}

pub fn convolution<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    let (input, weight, site) = (attempt.operand(0)?, attempt.operand(WEIGHT)?, &attempt.site);
    Refusal::FORM.unless(!site.flag(TRANSPOSED)?)?;
    let extents: Option<Vec<i64>> = weight.sizes().iter().map(Size::as_constant).collect();
    let Some([filters, channels, window @ ..]) = extents.as_deref() else { return Err(Refusal::FORM) };
    Refusal::FORM.unless(!window.is_empty() && input.rank() == weight.rank() && input.rank() == site.sizes().len())?;
    let setting = |place: usize, axis: usize| {
        let numbers = site.list(place, Site::int)?;
        numbers.get(axis).or(numbers.first()).copied().ok_or(Refusal::FORM)
    };
    let slide = |(axis, &taps): (usize, &i64)| {
        let (stride, padding, dilation) = (setting(STRIDE, axis)?, setting(PADDING, axis)?, setting(DILATION, axis)?);
        Ok(Slide { taps, stride, padding, dilation })
    };
    let (slides, groups) = (window.iter().enumerate().map(slide).collect::<Or<_>>()?, site.int(GROUPS)?.max(1));
    let bias = site.is_given(BIAS).then(|| attempt.operand(BIAS)).transpose()?;
    let mut convolution = Convolution { input, weight, slides, groups, channels: *channels, filters: filters / groups };
    if let Target::Gpu(_) = attempt.target {
        // A result that must be stored with its channels apart, as for a backward pass, gains nothing here.
        SLOWER.unless(attempt.chosen.is_some() || !site.escapes() || site.results[0].strides[1].is(1))?;
        convolution.align_channels();
    }
    let sums = match (convolution.channels, convolution.filters) {
        (1, 1) if groups >= FEW_CHANNELS / 2 => convolution.depthwise(attempt)?,
        _ => convolution.product(attempt)?,
    };
    attempt.channels_last.push(sums.id);
    Ok(bias.map_or(sums, |bias| sums + bias.widen().along(1, sums.rank())))
}

/// A weight's strides with its filters innermost.
fn filters_last(sizes: &[Size]) -> Vec<Size> {
    layout::in_order(sizes, &Vec::from_iter((1..sizes.len()).chain([0])))
}

impl<'a> Convolution<'a> {
    /// Whether the pixels under a row of the window make one depth, as they can since they are adjacent.
    fn joins_taps(&self) -> bool {
        let last = &self.slides[self.slides.len() - 1];
        self.channels < FEW_CHANNELS && self.groups == 1 && last.dilation == 1 && last.taps > 1
    }

    /// Adds channels of zeros to an input that is copied anyway, until a GPU can load its rows by vectors.
    fn align_channels(&mut self) {
        let (last, channels) = (&self.slides[self.slides.len() - 1], self.channels);
        let width = &self.input.sizes()[self.input.rank() - 1] + 2 * last.padding;
        let runs = [last.stride, last.taps, width.content() as i64];
        if self.joins_taps()
            && channels + LEAST_RUN <= FEW_CHANNELS
            && !runs.iter().all(|run| (run * channels) % LEAST_RUN == 0)
        {
            self.channels = (channels + LEAST_RUN - 1) / LEAST_RUN * LEAST_RUN;
            [self.input, self.weight] = [self.input, self.weight].map(|tensor| {
                let mut sizes = tensor.sizes().to_vec();
                sizes[1] = self.channels.into();
                padded(tensor, &sizes, Expr::axes(&sizes), tensor.number(0.0))
            });
        }
    }

    /// The input in memory, with its channels innermost.
    fn stored_input(&self, attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
        if attempt.site.typed(0)?.1.strides[1].is(1) {
            return attempt.store(0).map(|_| self.input);
        }
        let copy = attempt.laid_out(self.input, layout::channels_last);
        attempt.channels_last.push(copy.id);
        Ok(copy)
    }

    /// The input's element under a tap, or zero in the padding. `place` is an index of the result.
    fn under(&self, input: Formula<'a>, sizes: &[Size], place: &[Expr], taps: &[Expr]) -> Formula<'a> {
        let pixel = self.slides.iter().zip(&place[2..]).zip(taps).map(|((slide, place), tap)| slide.source(place, tap));
        padded(input, sizes, place[..2].iter().cloned().chain(pixel).collect(), input.number(0.0))
    }

    fn window(&self) -> Vec<Size> {
        self.slides.iter().map(|slide| slide.taps.into()).collect()
    }

    /// The taps are written out, so that the sum stays element-wise. A very large window is a reduction over its rows.
    fn depthwise(mut self, attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
        let (result, window) = (attempt.site.sizes(), self.window());
        attempt.repays_streaming(&Size::product(result.iter().chain(&window)))?;
        let fits = |first: &usize| Size::product(&window[*first..]).hint() <= MOST_WRITTEN_OUT;
        let (looped, written) = window.split_at((0..window.len()).find(fits).unwrap_or(window.len()));
        let input = if Size::product(&window).hint() <= FEW_TAPS {
            self.stored_input(attempt)?
        } else {
            self.padded_input(attempt)
        };
        let weight = attempt.laid_out(self.weight, filters_last);
        let sizes = [result, looped].concat();
        let indices = Expr::axes(&sizes);
        let (place, rows) = indices.split_at(result.len());
        let factors = |tap: i64| {
            let taps = [rows, &layout::indices_at(&tap.into(), written, &layout::row_major(written))].concat();
            let weight = weight.reindex(&sizes, [&[place[1].clone(), Expr::ZERO], &taps[..]].concat());
            [self.under(input, &sizes, place, &taps), weight].map(Formula::widen)
        };
        let count = Size::product(written).hint();
        let chain = |start: i64| {
            let ([first, weight], rest) = (factors(start), (start + 1..count.min(start + FEW_TAPS)).map(factors));
            rest.fold(first * weight, |sum, [input, weight]| input.fma(weight, sum))
        };
        let sums = (FEW_TAPS..count).step_by(FEW_TAPS as usize).map(chain).fold(chain(0), |sum, chain| sum + chain);
        Ok(sums.reduce(BinaryOp::Add, &Vec::from_iter(result.len()..sizes.len())).reshape(result))
    }

    /// The depth is the channels, and the taps that do not join it are looped over.
    fn product(mut self, attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
        let (result, joins) = (attempt.site.sizes(), self.joins_taps());
        let (mut taps, channels) = (self.window(), Size::from(self.channels));
        let depth = taps.pop_if(|_| joins).map_or(channels.clone(), |taps| taps * &channels);
        let pixels: Vec<Size> = result[..1].iter().chain(&result[2..]).cloned().collect();
        let (batch, rows, columns) = (vec![self.groups.into()], Size::product(&pixels), Size::from(self.filters));
        Refusal::FORM.unless(![&rows, &depth, &columns].iter().any(|size| size.is(1)))?;
        let input = if joins { self.padded_input(attempt) } else { self.stored_input(attempt)? };
        let (weight, right) = self.stored_weight(attempt, joins)?;
        let left_as_right = Size::product(&taps).is(1).then_some(Packing::Turned);
        let problem = Problem { batch, rows, taps, depth, columns, right, left_as_right, is_convolution: true };

        let sizes = problem.sizes();
        let indices = Expr::axes(&sizes);
        let [group, row, taps @ .., step, column] = &indices[..] else { return Err(Refusal::FORM) };
        let taps: Vec<Expr> = taps.iter().cloned().chain(joins.then(|| step.floor_div(&channels))).collect();
        let (mut place, channel) =
            (layout::indices_at(row, &pixels, &layout::row_major(&pixels)), step.modulo(&channels));
        place.insert(1, group * &channels + &channel);
        let left = self.under(input, &sizes, &place, &taps);
        let right = weight.reindex(&sizes, [vec![group * self.filters + column, channel], taps].concat());
        let sums = attempt.multiply(&problem, left, right)?;

        let (mut place, mut indices) = (Expr::axes(result), vec![Expr::ZERO; sizes.len()]);
        let filter = place.remove(1);
        indices[0] = filter.floor_div(&problem.columns);
        indices[1] = Expr::dot(&place, &layout::row_major(&pixels));
        indices[sizes.len() - 1] = filter.modulo(&problem.columns);
        Ok(sums.reindex(result, indices))
    }

    /// The weight in a layout in which its depth or its filters are adjacent.
    fn stored_weight(&self, attempt: &mut Attempt<'a>, joins: bool) -> Or<(Formula<'a>, Packing)> {
        let is_deep = attempt.site.typed(WEIGHT)?.1.strides[1].is(1) || Size::product(&self.window()).is(1);
        let strides: fn(&[Size]) -> Vec<Size> = match () {
            () if attempt.prepacks(WEIGHT) => return Ok((self.weight, Packing::Once)),
            () if joins => |sizes| layout::in_order(sizes, &Vec::from_iter((2..sizes.len()).chain([1, 0]))),
            () if is_deep => return attempt.store(WEIGHT).map(|_| (self.weight, Packing::Turned)),
            // A GPU takes either, and this is the cheaper copy.
            () if matches!(attempt.target, Target::Gpu(_)) => layout::channels_last,
            () => filters_last,
        };
        Ok((attempt.laid_out(self.weight, strides), Packing::Copied))
    }

    /// A copy of the input with its padding in it, so that no tap needs a mask.
    fn padded_input(&mut self, attempt: &mut Attempt<'a>) -> Formula<'a> {
        let mut sizes = self.input.sizes().to_vec();
        sizes[2..].iter_mut().zip(&self.slides).for_each(|(size, slide)| *size = &*size + 2 * slide.padding);
        let mut indices = Expr::axes(&sizes);
        for (index, slide) in indices[2..].iter_mut().zip(&mut self.slides) {
            *index = &*index - std::mem::take(&mut slide.padding);
        }
        attempt.laid_out(padded(self.input, &sizes, indices, self.input.number(0.0)), layout::channels_last)
    }
}

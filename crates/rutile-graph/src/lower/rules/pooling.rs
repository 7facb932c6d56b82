//! Maxima and means over sliding windows of the last two or three axes, and their backward forms.

use rutile_ir::{BinaryOp, DType, Scalar};

use super::indexing::{indices, spread};
use super::scatter::Updates;
use super::windows::{Slide, Windows};
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula, Index, identity};
use crate::{Expr, Size, layout};

pub const RULES: Table = &[
    ("max_pool2d_with_indices.default", |s| max_pool(s, Pool::forward(s, 2)?.windows(Some(DILATION))?)),
    ("max_pool3d_with_indices.default", |s| max_pool(s, Pool::forward(s, 3)?.windows(Some(DILATION))?)),
    ("adaptive_max_pool2d.default", |s| max_pool(s, Pool::forward(s, 2)?.adaptive())),
    ("adaptive_max_pool3d.default", |s| max_pool(s, Pool::forward(s, 3)?.adaptive())),
    ("avg_pool2d.default", |s| Pool::forward(s, 2)?.average()),
    ("avg_pool3d.default", |s| Pool::forward(s, 3)?.average()),
    ("_adaptive_avg_pool2d.default", |s| Pool::forward(s, 2)?.adaptive_average()),
    ("_adaptive_avg_pool3d.default", |s| Pool::forward(s, 3)?.adaptive_average()),
    ("max_pool2d_with_indices_backward.default", |s| Pool::backward(s, 2)?.max_backward()),
    ("max_pool3d_with_indices_backward.default", |s| Pool::backward(s, 3)?.max_backward()),
    ("adaptive_max_pool2d_backward.default", |s| one(to_places(s, 2, 2)?.sum(s.sizes())?)),
    ("adaptive_max_pool3d_backward.default", |s| one(to_places(s, 3, 2)?.sum(s.sizes())?)),
    ("fractional_max_pool2d_backward.default", |s| one(to_places(s, 2, 4)?.sum(s.sizes())?)),
    ("fractional_max_pool3d_backward.default", |s| one(to_places(s, 3, 4)?.sum(s.sizes())?)),
    ("max_unpool2d.default", |s| unpool(s, 2)),
    ("max_unpool3d.default", |s| unpool(s, 3)),
    ("avg_pool2d_backward.default", |s| Pool::backward(s, 2)?.average_backward()),
    ("avg_pool3d_backward.default", |s| Pool::backward(s, 3)?.average_backward()),
    ("_adaptive_avg_pool2d_backward.default", |s| Pool::backward(s, 2)?.adaptive_average_backward()),
    ("_adaptive_avg_pool3d_backward.default", |s| Pool::backward(s, 3)?.adaptive_average_backward()),
];

/// The places of arguments, counted from the pool's input.
const KERNEL: usize = 1;
const STRIDE: usize = 2;
const PADDING: usize = 3;
const DILATION: usize = 4;
const COUNTS_PADDING: usize = 5;
const DIVISOR: usize = 6;
const INDICES: usize = 6;

/// A pool from tensors of the sizes `input` to those of `output`, whichever way its operator goes.
struct Pool<'s, 'a> {
    site: &'s Site<'a>,
    input: &'a [Size],
    output: &'a [Size],
    /// The first axis that is pooled.
    first: usize,
    /// The place of the argument that is the pool's input.
    place: usize,
}

impl<'s, 'a> Pool<'s, 'a> {
    fn forward(site: &'s Site<'a>, count: usize) -> Or<Self> {
        let (input, output) = (&site.typed(0)?.1.sizes, site.sizes());
        Refusal::FORM.unless(input.len() == output.len() && input.len() >= count)?;
        Ok(Pool { site, input, output, first: input.len() - count, place: 0 })
    }

    fn backward(site: &'s Site<'a>, count: usize) -> Or<Self> {
        let pool = Self::forward(site, count)?;
        Ok(Pool { input: pool.output, output: pool.input, place: 1, ..pool })
    }

    /// An argument with a number for each pooled axis, or one for all.
    fn setting(&self, mut place: usize, axis: usize) -> Or<Size> {
        if place == STRIDE && self.site.items(self.place + STRIDE).1 == 0 {
            place = KERNEL;
        }
        let numbers = self.site.list(self.place + place, Site::size)?;
        numbers.get(axis - self.first).or(numbers.first()).cloned().ok_or(Refusal::FORM)
    }

    /// Windows for each element of a tensor of `result`'s sizes. `slide` takes an axis and the index along it.
    fn slides(&self, result: &'a [Size], slide: impl Fn(usize, Expr) -> Or<Slide>) -> Or<Windows<'a>> {
        let slides =
            Expr::axes(result).into_iter().enumerate().skip(self.first).map(|(axis, index)| slide(axis, index));
        Ok(Windows { result, slides: slides.collect::<Or<_>>()? })
    }

    fn dilation(&self, place: Option<usize>, axis: usize) -> Or<Size> {
        place.map_or(Ok(Size::ONE), |place| self.setting(place, axis))
    }

    fn windows(&self, dilation: Option<usize>) -> Or<Windows<'a>> {
        self.slides(self.output, |axis, index| {
            let start = index * self.setting(STRIDE, axis)? - self.setting(PADDING, axis)?;
            let (taps, dilation) = (self.setting(KERNEL, axis)?, self.dilation(dilation, axis)?);
            Ok(Slide { size: self.input[axis].clone(), start, taps, dilation, length: None })
        })
    }

    /// For each element of the input, the outputs whose windows reach over it.
    fn covering(&self, dilation: Option<usize>) -> Or<Windows<'a>> {
        self.slides(self.input, |axis, index| {
            let (stride, padded) = (self.setting(STRIDE, axis)?, index + self.setting(PADDING, axis)?);
            let reach = (self.setting(KERNEL, axis)? - 1) * self.dilation(dilation, axis)? + 1;
            let start = (&padded + &stride - &reach).floor_div(&stride);
            let (taps, length) = (reach.ceil_div(&stride), Some(padded.floor_div(&stride) - &start + 1));
            Ok(Slide { size: self.output[axis].clone(), start, taps, dilation: Size::ONE, length })
        })
    }

    /// Window `i` of `n` runs from `i * size / n` rounded down to `(i + 1) * size / n` rounded up. With the two
    /// tensors swapped, these are the windows that cover an element.
    fn proportional(&self, source: &[Size], result: &'a [Size]) -> Windows<'a> {
        let slide = |(axis, index): (usize, Expr)| {
            let (size, parts) = (source[axis].clone(), &result[axis]);
            let start = (&index * &size).floor_div(parts);
            let length = Some(((index + 1) * &size).ceil_div(parts) - &start);
            let one_each = parts.exact_div(&size).map(|_| Size::ONE);
            let taps = size.exact_div(parts).or(one_each).unwrap_or_else(|| size.ceil_div(parts) + 1);
            Slide { size, start, taps, dilation: Size::ONE, length }
        };
        Windows { result, slides: Expr::axes(result).into_iter().enumerate().skip(self.first).map(slide).collect() }
    }

    fn adaptive(&self) -> Windows<'a> {
        self.proportional(self.input, self.output)
    }

    /// A tensor of the output's sizes, over a count for each element.
    fn divided(&self, x: Formula<'a>, count: Expr) -> Formula<'a> {
        x / self.site.arena.index(count, self.output).cast(x.dtype())
    }

    fn divisor(&self) -> Or<Expr> {
        let (counts_padding, mut covered) = (self.site.flag(self.place + COUNTS_PADDING)?, Size::ONE);
        for (axis, slide) in (self.first..).zip(self.windows(None)?.slides) {
            let margin = if counts_padding { self.setting(PADDING, axis)? } else { Size::ZERO };
            let end = (&slide.start + &slide.taps).lesser(&(&slide.size + &margin));
            covered = covered * (end - slide.start.greater(&-&margin));
        }
        Ok(self.site.optional(self.place + DIVISOR, Site::size)?.unwrap_or(covered))
    }

    fn adaptive_divisor(&self) -> Expr {
        Size::product(self.adaptive().slides.iter().filter_map(|slide| slide.length.as_ref()))
    }

    fn average(&self) -> Results<'a> {
        one(self.divided(self.windows(None)?.sum(self.site.floats(0)?), self.divisor()?))
    }

    fn average_backward(&self) -> Results<'a> {
        one(self.covering(None)?.sum(self.divided(self.site.floats(0)?, self.divisor()?)))
    }

    fn adaptive_average(&self) -> Results<'a> {
        one(self.divided(self.adaptive().sum(self.site.floats(0)?), self.adaptive_divisor()))
    }

    fn adaptive_average_backward(&self) -> Results<'a> {
        one(self.proportional(self.output, self.input).sum(self.divided(self.site.floats(0)?, self.adaptive_divisor())))
    }

    /// A processor sends each gradient to its place. On a GPU each element looks for its own, which needs no atomics.
    fn max_backward(&self) -> Results<'a> {
        let (site, count) = (self.site, self.input.len() - self.first);
        if !site.is_on_gpu() {
            return one(to_places(site, count, self.place + INDICES)?.sum(self.input)?);
        }
        let (windows, chosen) =
            (self.covering(Some(DILATION))?, spread(indices(site, self.place + INDICES)?, self.output)?);
        let is_own = windows.of(chosen, BinaryOp::Add).eq(windows.beside_taps(places(site, self.input, count)));
        one(windows.fold(windows.of(site.floats(0)?, BinaryOp::Add).when(is_own, 0.0), BinaryOp::Add))
    }
}

/// Each element's place among the last `count` axes.
fn places<'a>(site: &Site<'a>, sizes: &[Size], count: usize) -> Formula<'a> {
    let first = sizes.len() - count;
    site.arena.index(Expr::dot(&Expr::axes(sizes)[first..], &layout::row_major(&sizes[first..])), sizes)
}

/// The index is that of the first maximum, or of the last NaN.
fn max_pool<'a>(site: &Site<'a>, windows: Windows) -> Results<'a> {
    let x = site.tensor(0)?.widen_exactly();
    let values = windows.of(x, BinaryOp::Max);
    let best = windows.fold(values, BinaryOp::Max);
    let (plane, count) = (x.sizes(), windows.slides.len());
    let strides = layout::row_major(&plane[plane.len() - count..]);
    let [starts, steps] = [windows.starts(), windows.steps()].map(|indices| Expr::dot(&indices, &strides));
    // The least key marks the tap: a NaN's is negative, and falls as its distance from the window's start grows.
    let dtype = if (&steps + 2).interval().fits_i32() { DType::I32 } else { DType::I64 };
    let (steps, nowhere) = (site.arena.index(steps, &windows.sizes()).cast(dtype), identity(BinaryOp::Min, dtype));
    let is_best =
        values.eq(windows.beside_taps(best)) & windows.of(site.arena.filled(Scalar::bool(true), &plane), BinaryOp::Or);
    let key =
        windows.fold((!steps).when(values.is_nan(), steps.when(is_best, site.arena.constant(nowhere))), BinaryOp::Min);
    Ok(vec![best, key.maximum(!key).cast(DType::I64) + site.arena.index(starts, site.sizes())])
}

/// The first argument's elements, each bound for the place among the last `count` axes that the one at `place` gives.
fn to_places<'s, 'a>(site: &'s Site<'a>, count: usize, place: usize) -> Or<Updates<'s, 'a>> {
    let (values, first) = (site.tensor(0)?, Pool::forward(site, count)?.first);
    let values = spread(values, &[&site.sizes()[..first], &values.sizes()[first..]].concat())?;
    let chosen = Index::Across(spread(indices(site, place)?, &values.sizes())?);
    let indices = Expr::axes(&values.sizes()[..first]).into_iter().map(Index::Computed).chain([chosen]).collect();
    Ok(Updates { site, values, indices, fault: Fault::PLACE })
}

fn unpool<'a>(site: &Site<'a>, count: usize) -> Results<'a> {
    let updates = to_places(site, count, 1)?;
    one(updates.set(updates.values.number(0.0).broadcast(site.sizes()))?)
}

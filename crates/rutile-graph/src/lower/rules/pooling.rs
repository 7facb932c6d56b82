//! Maxima and means over sliding windows of the last two or three axes.

use rutile_ir::{BinaryOp, DType, Scalar};

use super::joining::padded;
use super::{Results, Table, one};
use crate::expr::VarId;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Formula, identity};
use crate::{Expr, Size, layout};

pub const RULES: Table = &[
    ("max_pool2d_with_indices.default", |s| max_pool(s, 2)),
    ("max_pool3d_with_indices.default", |s| max_pool(s, 3)),
    ("avg_pool2d.default", |s| average_pool(s, 2)),
    ("avg_pool3d.default", |s| average_pool(s, 3)),
    ("_adaptive_avg_pool2d.default", |s| adaptive_pool(s, 2)),
    ("_adaptive_avg_pool3d.default", |s| adaptive_pool(s, 3)),
];

/// The largest window that is written out tap by tap, so that the pool stays element-wise.
const MOST_TAPS: i64 = 9;

/// The windows along one axis.
struct Slide {
    /// The source's extent.
    size: Size,
    /// The index of a window's first tap, over the result's axes.
    start: Expr,
    taps: Size,
    dilation: Size,
}

/// The result's axes, and then one for the taps of each slide.
struct Windows<'s> {
    result: &'s [Size],
    slides: Vec<Slide>,
}

impl Windows<'_> {
    fn sizes(&self) -> Vec<Size> {
        self.result.iter().chain(self.slides.iter().map(|slide| &slide.taps)).cloned().collect()
    }

    fn tap(&self, slide: usize) -> Expr {
        Expr::var(VarId::Axis(self.result.len() + slide), &self.slides[slide].taps)
    }

    /// Each window of `x`, with what leaves the fold unchanged where it overhangs.
    fn of<'a>(&self, x: Formula<'a>, op: BinaryOp) -> Formula<'a> {
        let mut indices = Expr::axes(&self.result[..self.result.len() - self.slides.len()]);
        indices.extend(
            self.slides.iter().enumerate().map(|(index, slide)| self.tap(index) * &slide.dilation + &slide.start),
        );
        padded(x, &self.sizes(), indices, x.arena.constant(identity(op, x.dtype())))
    }

    fn fold<'a>(&self, windows: Formula<'a>, op: BinaryOp) -> Formula<'a> {
        let (rank, sizes) = (self.result.len(), self.sizes());
        let Some(taps @ 1..=MOST_TAPS) = Size::product(&sizes[rank..]).as_constant() else {
            return windows.reduce(op, &Vec::from_iter(rank..sizes.len())).reshape(self.result);
        };
        let tap = |tap: i64| {
            let place = layout::indices_at(&tap.into(), &sizes[rank..], &layout::row_major(&sizes[rank..]));
            windows.reindex(self.result, [Expr::axes(self.result), place].concat())
        };
        (1..taps).fold(tap(0), |total, next| total.binary(op, tap(next)))
    }
}

/// The last `count` sizes of the source, and the result's indices along those axes.
fn pooled_axes(site: &Site, count: usize) -> Or<Vec<(Size, Expr)>> {
    let (sizes, indices) = (site.tensor(0)?.sizes(), Expr::axes(site.sizes()));
    Refusal::FORM.unless(sizes.len() == indices.len() && sizes.len() >= count)?;
    Ok(sizes.iter().cloned().zip(indices).skip(sizes.len() - count).collect())
}

/// An argument with a number for each pooled axis, or one for all.
fn setting(site: &Site, place: usize, axis: usize) -> Or<Size> {
    let numbers = site.list(place, Site::size)?;
    numbers.get(axis).or(numbers.first()).cloned().ok_or(Refusal::FORM)
}

const KERNEL: usize = 1;
const STRIDE: usize = 2;
const PADDING: usize = 3;

fn windows<'a>(site: &Site<'a>, count: usize, dilation: Option<usize>) -> Or<Windows<'a>> {
    let slide = |(axis, (size, index)): (usize, (Size, Expr))| {
        let (taps, stride) = (setting(site, KERNEL, axis)?, if site.items(STRIDE).1 == 0 { KERNEL } else { STRIDE });
        let start = index * setting(site, stride, axis)? - setting(site, PADDING, axis)?;
        Ok(Slide { size, start, taps, dilation: dilation.map_or(Ok(Size::ONE), |place| setting(site, place, axis))? })
    };
    Ok(Windows {
        result: site.sizes(),
        slides: pooled_axes(site, count)?.into_iter().enumerate().map(slide).collect::<Or<_>>()?,
    })
}

/// The index is that of the first maximum, or of the last NaN.
fn max_pool<'a>(site: &Site<'a>, count: usize) -> Results<'a> {
    let (x, windows) = (site.tensor(0)?.widen_exactly(), windows(site, count, Some(4))?);
    let values = windows.of(x, BinaryOp::Max);
    let best = windows.fold(values, BinaryOp::Max);
    let (sizes, plane) = (x.sizes(), x.rank() - count);
    let place = Expr::dot(&Expr::axes(&sizes)[plane..], &layout::row_major(&sizes[plane..]));
    let places = windows.of(site.arena.index(place, &sizes), BinaryOp::Min);
    let nowhere = site.arena.constant(Scalar::int(DType::I64, i64::MAX));
    let beside_taps = best.reshape(&[site.sizes(), &vec![Size::ONE; count]].concat());
    let first = windows.fold(places.when(values.eq(beside_taps), nowhere), BinaryOp::Min);
    let last_nan = windows.fold(places.when(values.is_nan(), -1.0), BinaryOp::Max);
    Ok(vec![best, last_nan.when(best.is_nan(), first)])
}

fn average_pool<'a>(site: &Site<'a>, count: usize) -> Results<'a> {
    let (x, windows, counts_padding) = (site.floats(0)?, windows(site, count, None)?, site.flag(5)?);
    let mut covered = Size::ONE;
    for (axis, slide) in windows.slides.iter().enumerate() {
        let margin = if counts_padding { setting(site, PADDING, axis)? } else { Size::ZERO };
        covered =
            covered * ((&slide.start + &slide.taps).lesser(&(&slide.size + &margin)) - slide.start.greater(&-&margin));
    }
    let divisor = site.arena.index(site.optional(6, Site::size)?.unwrap_or(covered), site.sizes());
    one(windows.fold(windows.of(x, BinaryOp::Add), BinaryOp::Add) / divisor.cast(x.dtype()))
}

/// Window `i` of `n` runs from `i * size / n` rounded down to `(i + 1) * size / n` rounded up.
fn adaptive_pool<'a>(site: &Site<'a>, count: usize) -> Results<'a> {
    let (x, result) = (site.floats(0)?, site.sizes());
    let (mut slides, mut lengths) = (Vec::new(), Vec::new());
    for ((size, index), parts) in pooled_axes(site, count)?.into_iter().zip(&result[result.len() - count..]) {
        let start = (&index * &size).floor_div(parts);
        lengths.push(((index + 1) * &size).ceil_div(parts) - &start);
        let taps = size.exact_div(parts).unwrap_or_else(|| size.ceil_div(parts) + 1);
        slides.push(Slide { size, start, taps, dilation: Size::ONE });
    }
    let windows = Windows { result, slides };
    let cut = |values: Formula<'a>, (slide, length): (usize, &Expr)| {
        values.within(length - windows.tap(slide) - 1, x.number(0.0))
    };
    let total = windows.fold(lengths.iter().enumerate().fold(windows.of(x, BinaryOp::Add), cut), BinaryOp::Add);
    one(total / site.arena.index(Size::product(&lengths), result).cast(x.dtype()))
}

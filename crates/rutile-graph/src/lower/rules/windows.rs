//! Sliding windows over a tensor's last axes, and folds over them.

use rutile_ir::BinaryOp;

use super::joining::padded;
use crate::expr::VarId;
use crate::tensor::{Formula, identity};
use crate::{Expr, Size, layout};

/// The largest window that is written out tap by tap, so that the pool stays element-wise.
const MOST_TAPS: i64 = 9;

/// The windows along one axis.
pub struct Slide {
    /// The source's extent.
    pub size: Size,
    /// The index of a window's first tap, over the result's axes.
    pub start: Expr,
    pub taps: Size,
    pub dilation: Size,
    /// How many of the taps count, over the result's axes, where windows differ in that.
    pub length: Option<Expr>,
}

/// The result's axes, and then one for the taps of each slide.
pub struct Windows<'s> {
    pub result: &'s [Size],
    pub slides: Vec<Slide>,
}

impl Windows<'_> {
    pub fn sizes(&self) -> Vec<Size> {
        self.result.iter().chain(self.slides.iter().map(|slide| &slide.taps)).cloned().collect()
    }

    fn tap(&self, slide: usize) -> Expr {
        Expr::var(VarId::Axis(self.result.len() + slide), &self.slides[slide].taps)
    }

    /// Along each slide, the index of a window's first tap.
    pub fn starts(&self) -> Vec<Expr> {
        self.slides.iter().map(|slide| slide.start.clone()).collect()
    }

    /// Along each slide, how far a tap lies from the first.
    pub fn steps(&self) -> Vec<Expr> {
        self.slides.iter().enumerate().map(|(index, slide)| self.tap(index) * &slide.dilation).collect()
    }

    /// Each window of `x`, with what leaves the fold unchanged where it overhangs.
    pub fn of<'a>(&self, x: Formula<'a>, op: BinaryOp) -> Formula<'a> {
        let mut indices = Expr::axes(&self.result[..self.result.len() - self.slides.len()]);
        indices.extend(self.steps().into_iter().zip(self.starts()).map(|(step, start)| step + start));
        let neutral = x.arena.constant(identity(op, x.dtype()));
        let lengths = self.slides.iter().enumerate().filter_map(|(index, slide)| Some((index, slide.length.as_ref()?)));
        let cut =
            |values: Formula<'a>, (slide, length): (usize, &Expr)| values.within(length - self.tap(slide) - 1, neutral);
        lengths.fold(padded(x, &self.sizes(), indices, neutral), cut)
    }

    /// A tensor of the result's sizes, the same for each tap.
    pub fn beside_taps<'a>(&self, x: Formula<'a>) -> Formula<'a> {
        x.reshape(&[self.result, &vec![Size::ONE; self.slides.len()]].concat())
    }

    pub fn sum<'a>(&self, x: Formula<'a>) -> Formula<'a> {
        self.fold(self.of(x, BinaryOp::Add), BinaryOp::Add)
    }

    pub fn fold<'a>(&self, windows: Formula<'a>, op: BinaryOp) -> Formula<'a> {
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

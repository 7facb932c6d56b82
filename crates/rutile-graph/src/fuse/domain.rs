//! The loop nest that a group's stages share, whatever shapes they have.
//!
//! Its points are numbered, and the number is cut into digits. An axis of a stage is a run of digits, named by the
//! *weight* of the lowest. Stages of sizes `[6, 4]` and `[2, 12]` so share the digits 2, 3 and 4, with the weights
//! `[4, 1]` and `[12, 1]`.

use std::ops::Range;

use crate::expr::VarId;
use crate::{Expr, Size};

#[derive(Clone)]
pub struct Domain {
    /// The weight of each digit, and last the count of points. Each divides the next.
    cuts: Vec<Size>,
    /// For each digit, whether the group's reductions run over it.
    pub reduced: Vec<bool>,
}

impl Domain {
    pub fn new(points: Size) -> Domain {
        let mut cuts = vec![Size::ONE, points];
        cuts.dedup();
        Domain { reduced: vec![false; cuts.len() - 1], cuts }
    }

    pub fn extents(&self) -> Vec<Size> {
        self.cuts.windows(2).filter_map(|pair| pair[1].exact_div(&pair[0])).collect()
    }

    /// Makes a digit begin at `weight`, if that goes with the others.
    pub fn cut(&mut self, weight: &Size) -> Option<()> {
        if !self.cuts.contains(weight) {
            let inside = |pair: &[Size]| weight.exact_div(&pair[0]).and(pair[1].exact_div(weight)).is_some();
            let positive = weight.is_nonnegative();
            let digit = self.cuts.windows(2).position(inside).filter(|_| positive)?;
            self.cuts.insert(digit + 1, weight.clone());
            self.reduced.insert(digit, self.reduced[digit]);
        }
        Some(())
    }

    /// The digits of an axis whose ends have been cut.
    pub fn digits(&self, weight: &Size, size: &Size) -> Range<usize> {
        let place = |weight: &Size| self.cuts.iter().position(|cut| cut == weight).unwrap_or(0);
        if size.is(1) { 0..0 } else { place(weight)..place(&(weight * size)) }
    }

    /// A stage's indices in terms of the digits.
    pub fn indices(&self, weights: &[Size], sizes: &[Size]) -> Vec<Expr> {
        let extents = self.extents();
        let index = |(weight, size)| {
            let append =
                |high: Expr, digit: usize| high * &extents[digit] + Expr::var(VarId::Axis(digit), &extents[digit]);
            self.digits(weight, size).rev().fold(Expr::ZERO, append)
        };
        weights.iter().zip(sizes).map(index).collect()
    }
}

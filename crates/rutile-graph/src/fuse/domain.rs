//! The loop nest that a group's stages share, whatever shapes they have.
//!
//! Its points are numbered, and the number is cut into digits. An axis of a stage is a run of digits, named by the
//! *weight* of the lowest. Stages of sizes `[6, 4]` and `[2, 12]` so share the digits 2, 3 and 4, with the weights
//! `[4, 1]` and `[12, 1]`.

use std::ops::Range;

use crate::emit::Axis;
use crate::expr::VarId;
use crate::{Expr, Size};

#[derive(Clone)]
pub struct Domain {
    /// The weight of each digit, and last the count of points.
    cuts: Vec<Size>,
    /// Lowest first.
    pub digits: Vec<Axis>,
}

impl Domain {
    /// One digit for each axis, given lowest first, with the weights. It takes no proof, so it cannot fail.
    pub fn new(axes: Vec<Axis>) -> (Domain, Vec<Size>) {
        let (mut domain, mut weights) = (Domain { cuts: vec![Size::ONE], digits: Vec::new() }, Vec::new());
        for axis in axes {
            let weight = domain.cuts[domain.digits.len()].clone();
            if !axis.extent.is(1) {
                domain.cuts.push(&weight * &axis.extent);
                domain.digits.push(axis);
            }
            weights.push(weight);
        }
        (domain, weights)
    }

    /// Makes a digit begin at `weight`, if that splits one evenly.
    pub fn cut(&mut self, weight: &Size) -> Option<()> {
        if !self.cuts.contains(weight) {
            let (digit, low, high) = self.digits.iter().enumerate().find_map(|(digit, axis)| {
                let low = weight.exact_div(&self.cuts[digit])?;
                axis.extent.exact_div(&low).map(|high| (digit, low, high))
            })?;
            self.cuts.insert(digit + 1, weight.clone());
            let reduced = self.digits[digit].reduced;
            self.digits.splice(digit..=digit, [low, high].map(|extent| Axis { extent, reduced }));
        }
        Some(())
    }

    /// The digits of an axis whose ends have been cut.
    pub fn run(&self, weight: &Size, size: &Size) -> Range<usize> {
        let place = |weight: &Size| self.cuts.iter().position(|cut| cut == weight).expect("the axis's ends are cut");
        if size.is(1) { 0..0 } else { place(weight)..place(&(weight * size)) }
    }

    /// The digits in terms of the axes of a stage that covers them all.
    pub fn digits_of(&self, weights: &[Size], sizes: &[Size]) -> Vec<Expr> {
        let mut digits = vec![Expr::ZERO; self.digits.len()];
        for ((weight, size), index) in weights.iter().zip(sizes).zip(Expr::axes(sizes)) {
            let (run, mut below) = (self.run(weight, size), Size::ONE);
            for digit in run.clone() {
                let (rest, extent) = (index.floor_div(&below), &self.digits[digit].extent);
                digits[digit] = if digit + 1 == run.end { rest } else { rest.modulo(extent) };
                below = below * extent;
            }
        }
        digits
    }

    /// A stage's indices in terms of the digits.
    pub fn indices(&self, weights: &[Size], sizes: &[Size]) -> Vec<Expr> {
        let append = |high: Expr, digit: usize| {
            let extent = &self.digits[digit].extent;
            high * extent + Expr::var(VarId::Axis(digit), extent)
        };
        let index = |(weight, size)| self.run(weight, size).rev().fold(Expr::ZERO, append);
        weights.iter().zip(sizes).map(index).collect()
    }
}

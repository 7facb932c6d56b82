//! A function in; out, how the lanes of each value relate along each axis.
//!
//! An *aligned group* of `n` lanes along an axis starts at an index that is a multiple of `n`. Every figure is a
//! power of two, and holds wherever the other axes stand. A group may reach past the end of an axis whose extent is
//! not a power of two, so a figure that is at least the extent speaks of the whole axis.
//!
//! Integers count modulo their width: [`Ranges`] says whether one can wrap. Claims about a pointer take it that its
//! offset did not overflow, which [`Op::Offset`] allows, and that no divisor was zero. An overflow that a division, a
//! mask or a shift folds back into bounds is not excused.

mod arithmetic;
mod pattern;
mod rules;

use super::dataflow::{Known, solve};
use super::ranges::{Ranges, Runs};
use crate::*;
use pattern::Pattern;
use rules::AxisRules;

/// What is said to divide zero.
const MAX_ZEROS: u32 = 30;

pub struct Axes(Known<Pattern>);

impl Axes {
    pub fn of(function: &Function) -> Axes {
        let mut axes = Axes::over(function, Runs::All, None);
        let addressing = Axes::over(function, Runs::Addressing, Some(&axes.0));
        for (value, _) in function.values.iter().filter(|(_, value)| value.ty.is_pointer()) {
            axes.0[value] = addressing.0[value].clone();
        }
        axes
    }

    fn over(function: &Function, runs: Runs, proved: Option<&Known<Pattern>>) -> Axes {
        Axes(solve(function, &AxisRules { function, ranges: Ranges::over(function, runs), runs, proved }))
    }

    /// Aligned groups of this many lanes count up by one, or by one element for a pointer.
    pub fn contiguity(&self, value: ValueId, axis: Axis) -> u32 {
        let pattern = &self.0[value];
        1 << pattern.linear_bits(axis, pattern.unit())
    }

    /// Aligned groups of this many lanes are equal.
    pub fn constancy(&self, value: ValueId, axis: Axis) -> u32 {
        1 << self.0[value].linear_bits(axis, 0)
    }

    /// It divides the first lane of each aligned group of [`Axes::contiguity`] lanes, in bytes for a pointer. A
    /// scalar answers for any axis.
    pub fn divisibility(&self, value: ValueId, axis: Axis) -> u32 {
        self.group_divisibility(value, axis, self.contiguity(value, axis))
    }

    /// It divides each lane whose index along the axis is a multiple of `lanes`.
    pub fn group_divisibility(&self, value: ValueId, axis: Axis, lanes: u32) -> u32 {
        1 << self.0[value].group_zeros(axis, lanes.trailing_zeros() as usize).min(MAX_ZEROS)
    }

    /// What each lane adds to the one before it along the whole axis, in elements for a pointer.
    pub fn stride(&self, value: ValueId, axis: Axis) -> Option<i64> {
        let pattern = &self.0[value];
        let bits = pattern.axes.get(axis.0)?;
        let step = bits.first().map_or(Some(0), |bit| bit.step)?;
        (pattern.linear_bits(axis, step) == bits.len() && step % pattern.unit() == 0).then(|| step / pattern.unit())
    }

    /// The most lanes along the axis that an access can take as one vector of at most `max_bytes`: they are
    /// adjacent in memory, aligned to their joint size and masked alike, and their number divides the extent.
    pub fn vector_lanes(&self, pointer: ValueId, mask: Option<ValueId>, axis: Axis, max_bytes: u32) -> u32 {
        let pattern = &self.0[pointer];
        let (size, extent) = (pattern.unit() as u32, pattern.ty.shape.get(axis.0).copied().unwrap_or(1));
        let mut lanes = self.contiguity(pointer, axis).min(mask.map_or(u32::MAX, |mask| self.constancy(mask, axis)));
        let allowed = |lanes: u32| {
            extent.is_multiple_of(lanes) && lanes * size <= max_bytes.min(self.group_divisibility(pointer, axis, lanes))
        };
        while lanes > 1 && !allowed(lanes) {
            lanes /= 2;
        }
        lanes
    }
}

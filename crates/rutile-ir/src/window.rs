//! A tile's place in a strided tensor: what a tensor descriptor and its offsets come to.

use crate::analysis::Axes;
use crate::{Axis, DType, Padding, Scalar, ValueId, Values};

/// Lane `i` of the tile is element `offsets + i` of the tensor, and lies outside it unless `0 <= offsets + i <
/// extents` along every axis, in arithmetic that does not wrap. Every value is a scalar.
///
/// The base, each stride and the last offset are multiples of [`Window::ALIGNMENT`] bytes. The interpreter checks
/// that, and back ends rely on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The address of the tensor's first element.
    pub base: ValueId,
    /// An `i32` for each axis.
    pub extents: Values,
    /// An `i64` count of elements for each axis but the last, along which elements are adjacent.
    pub strides: Values,
    /// An `i32` for each axis, which may be negative.
    pub offsets: Values,
    /// A promise about a load, which lets two programs share one copy. The grid's x is even, and programs whose x
    /// differs only in its lowest bit come to the load equally often, each time with the same window.
    pub is_paired: bool,
}

impl Window {
    pub const ALIGNMENT: u32 = 16;
    pub const MAX_RANK: usize = 5;
    /// The extent given to an axis whose end is not known. It is round, so that runs of lanes are masked alike.
    pub const UNBOUNDED: u32 = 0x7fff_0000;

    /// Whether the tensor's rows are whole runs of [`Window::ALIGNMENT`] bytes. Hopper stores no part of such a run
    /// without the rest.
    pub fn ends_with_a_vector(&self, axes: &Axes, dtype: DType) -> bool {
        let bytes = |&extent| u64::from(axes.divisibility(extent, Axis(0))) * u64::from(dtype.bytes());
        self.extents.last().is_some_and(|extent| bytes(extent) >= Self::ALIGNMENT.into())
    }

    pub(crate) fn operands(&self) -> impl Iterator<Item = &ValueId> {
        [&self.base].into_iter().chain(&self.extents).chain(&self.strides).chain(&self.offsets)
    }

    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut ValueId> {
        [&mut self.base].into_iter().chain(&mut self.extents).chain(&mut self.strides).chain(&mut self.offsets)
    }
}

impl Padding {
    pub fn value(self, dtype: DType) -> Scalar {
        Scalar::float(dtype, if self == Padding::Nan { f64::NAN } else { 0.0 })
    }
}

//! Where a nest's loops have got to, and the indices and scratch addresses that follow from it.

use super::Kernel;
use super::lanes::Lanes;
use super::memory::Access;
use crate::llvm::{Code, Kind, Node, Ty};
use crate::schedule::{Nest, Place};

#[derive(Clone)]
pub struct Position<'a> {
    pub kernel: &'a Kernel<'a>,
    pub nest: &'a Nest,
    /// For each axis whose loop is open, how many lanes it has passed.
    pub counters: Vec<Option<Node>>,
    /// The lanes of a vector, which is 1 outside the innermost loop.
    pub width: u32,
    /// Which of them lie within the tile.
    pub active: Lanes,
    /// Whether the masks are known to be false here.
    pub is_dead: bool,
    /// In the full part of a long row, about how many lanes of the tile are live.
    pub live_lanes: Option<Node>,
}

impl<'a> Position<'a> {
    pub fn outside(code: &mut Code, kernel: &'a Kernel<'a>, nest: &'a Nest) -> Position<'a> {
        Position {
            kernel,
            nest,
            counters: vec![None; nest.shape.len()],
            width: 1,
            active: code.truth(true).into(),
            is_dead: false,
            live_lanes: None,
        }
    }

    /// Inside the loop along `axis`, with every lane active.
    pub fn inside(&self, axis: usize, counter: Node) -> Position<'a> {
        let mut inner = self.clone();
        inner.counters[axis] = Some(counter);
        if self.nest.vector_axis == Some(axis) {
            inner.width = self.kernel.machine.width(self.nest.shape[axis]);
        }
        inner
    }

    /// Inside the innermost loop, where the last vector may reach past the tile.
    pub fn near_end(&self, code: &mut Code, axis: usize, counter: Node) -> Position<'a> {
        let (mut inner, extent) = (self.inside(axis, counter), self.nest.shape[axis]);
        if !extent.is_multiple_of(inner.width) {
            let (passed, extent) = (code.resize(counter, 32, false), code.constant(Ty::I32, extent.into()));
            let left = code.binary("sub", extent, passed);
            inner.active = match code.known(left) {
                Some(left) => {
                    let mask = code.sequence(Kind::Int(1), (0..inner.width.into()).map(|lane| (lane < left).into()));
                    Lanes::with_line(code, mask, None)
                }
                None => {
                    let (lanes, left) =
                        (code.sequence(Kind::Int(32), 0..inner.width.into()), code.splat(left, inner.width));
                    code.compare("slt", lanes, left).into()
                }
            };
        }
        inner
    }

    /// A bit for each axis whose loop is open.
    pub fn open_axes(&self) -> u32 {
        self.counters.iter().enumerate().map(|(axis, counter)| u32::from(counter.is_some()) << axis).sum()
    }

    pub fn counter(&self, code: &mut Code, axis: usize) -> Node {
        self.counters[axis].unwrap_or_else(|| code.constant(Ty::I64, 0))
    }

    /// The first lane's index along an axis, and how the index changes from lane to lane.
    fn first_index(&self, code: &mut Code, axis: usize) -> (Node, i64) {
        let (counter, step) = (self.counter(code, axis), i64::from(self.nest.vector_axis == Some(axis)));
        if self.nest.mirrored != Some(axis) {
            return (counter, step);
        }
        let last = code.constant(Ty::I64, (self.nest.shape[axis] - 1).into());
        (code.binary("sub", last, counter), -step)
    }

    pub fn index(&self, code: &mut Code, axis: usize) -> Lanes {
        let (first, step) = self.first_index(code, axis);
        let first = code.resize(first, 32, false);
        Lanes::counting(code, first, step, self.width)
    }

    /// The lanes of `mask` that lie within the tile.
    pub fn within(&self, code: &mut Code, mask: Option<Lanes>) -> Lanes {
        match mask {
            Some(mask) if code.is_all_ones(self.active.node) => mask,
            Some(mask) => {
                let mask = mask.vector(code, self.width);
                let both = code.and(mask, self.active.node);
                Lanes::with_line(code, both, None)
            }
            None => self.active,
        }
    }

    /// The first lane's address, and how many elements lie from lane to lane. The index along `skipped` counts as 0.
    pub fn locate(&self, code: &mut Code, place: &Place, skipped: Option<usize>) -> (Node, i64) {
        let (nest, buffer) = (self.nest, &self.kernel.schedule.buffers[place.buffer]);
        let mut strides: Vec<(usize, u64)> = match &place.axes {
            Some(axes) => axes.iter().copied().zip(buffer.strides()).collect(),
            None => {
                let stride = |axis: usize| nest.shape[axis + 1..].iter().map(|&extent| u64::from(extent)).product();
                (0..nest.shape.len()).map(|axis| (axis, stride(axis))).collect()
            }
        };
        skipped.into_iter().for_each(|axis| _ = strides.remove(axis));
        // In the order of the loops, so that each part of the sum is hoisted.
        strides.sort_by_key(|&(axis, _)| (nest.vector_axis == Some(axis), axis));
        let bytes = buffer.element.dtype().bytes();
        let (mut first, mut step) = (code.advance_bytes(self.kernel.scratch, buffer.offset as i64), 0);
        for (axis, stride) in strides {
            let (index, direction) = self.first_index(code, axis);
            let count = code.binary_by("mul", index, stride as i64);
            first = code.advance(first, count, bytes);
            step += direction * stride as i64;
        }
        (first, step)
    }

    pub fn access(&self, code: &mut Code, place: &Place) -> Access<'a> {
        let buffer = &self.kernel.schedule.buffers[place.buffer];
        let ((first, step), bytes) = (self.locate(code, place, None), buffer.element.dtype().bytes());
        // Padding lies after the last lane, so a vector that runs forwards may overhang.
        let mask = if step < 0 || step > 0 && buffer.dense { self.active } else { code.truth(true).into() };
        let pointer = Lanes::stepping(code, first, step * i64::from(bytes), self.width);
        Access { kernel: self.kernel, element: buffer.element, width: self.width, pointer, mask, volatile: false }
    }
}

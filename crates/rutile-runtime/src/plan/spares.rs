//! Buffers that a run has done with, kept for its next allocations so long as that raises no peak.
//!
//! Between two calls into the framework, only the run allocates. So if it never holds more, spares included, than it
//! has had in use since the last call, its peak is what it would be without them.

use rutile_graph::DeviceId;
use rutile_ir::DType;

use crate::Extents;

/// What a buffer was allocated as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub device: DeviceId,
    pub dtype: DType,
    pub sizes: Extents,
    pub strides: Extents,
}

impl Shape {
    fn bytes(&self) -> u64 {
        let last: i64 = self.sizes.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum();
        if self.sizes.contains(&0) { 0 } else { (last as u64 + 1) * u64::from(self.dtype.bytes()) }
    }
}

struct Spare<O> {
    shape: Shape,
    bytes: u64,
    buffer: O,
}

pub(super) struct Spares<O> {
    /// The oldest first, all on one device.
    kept: Vec<Spare<O>>,
    /// The device, and how far below its peak the run is there.
    room: Option<(DeviceId, u64)>,
}

impl<O> Spares<O> {
    /// Keeps the search short.
    const MOST: usize = 8;

    pub fn new() -> Self {
        Spares { kept: Vec::new(), room: None }
    }

    pub fn clear(&mut self) {
        self.kept.clear();
        self.room = None;
    }

    pub fn keep(&mut self, shape: Shape, buffer: O) {
        if self.room.get_or_insert((shape.device, 0)).0 == shape.device {
            if self.kept.len() == Self::MOST {
                self.release_oldest();
            }
            self.kept.push(Spare { bytes: shape.bytes(), shape, buffer });
        }
    }

    /// A buffer with as many elements, and the shape that it has, which is `wanted` if `exact`. If there is none, this
    /// makes room for the caller to allocate one.
    pub fn take(&mut self, wanted: &Shape, exact: bool) -> Option<(Shape, O)> {
        self.room.filter(|(device, _)| *device == wanted.device)?;
        let bytes = wanted.bytes();
        let fits = |spare: &Spare<O>| {
            (spare.bytes, spare.shape.dtype) == (bytes, wanted.dtype) && (!exact || spare.shape == *wanted)
        };
        // The newest is the likeliest to be in a cache.
        if let Some(place) = self.kept.iter().rposition(fits) {
            let Spare { shape, buffer, .. } = self.kept.remove(place);
            return Some((shape, buffer));
        }
        while !self.kept.is_empty() && self.room.is_some_and(|(_, room)| room < bytes) {
            self.release_oldest();
        }
        self.room = self.room.map(|(device, room)| (device, room.saturating_sub(bytes)));
        None
    }

    fn release_oldest(&mut self) {
        let released = self.kept.remove(0).bytes;
        self.room = self.room.map(|(device, room)| (device, room + released));
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    fn shape(sizes: [i64; 2]) -> Shape {
        Shape { device: DeviceId(0), dtype: DType::U8, sizes: sizes[..].into(), strides: [sizes[1], 1][..].into() }
    }

    #[test]
    fn another_shape_serves_only_where_none_sees_it() {
        let mut spares = Spares::new();
        spares.keep(shape([2, 3]), "first");
        assert_eq!(spares.take(&shape([3, 2]), false), Some((shape([2, 3]), "first")));
        spares.keep(shape([2, 3]), "second");
        assert_eq!(spares.take(&shape([3, 2]), true), None);
        spares.keep(shape([2, 3]), "third");
        assert_eq!(spares.take(&Shape { dtype: DType::I8, ..shape([2, 3]) }, false), None);
    }

    #[test]
    fn spares_never_raise_the_peak() {
        let (mut spares, mut all, mut used) = (Spares::new(), Vec::new(), Vec::<(Shape, Rc<u64>)>::new());
        let (mut random, mut peak, mut reused) = (1u32, 0, 0);
        for _ in 0..2000 {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let draw = (random >> 16) as usize;
            if used.len() > draw % 12 {
                let (shape, buffer) = used.swap_remove(draw / 12 % used.len());
                spares.keep(shape, buffer);
                continue;
            }
            let wanted = shape([1, 1 << (draw / 12 % 6)]);
            let spare = spares.take(&wanted, true).inspect(|_| reused += 1);
            used.push(spare.unwrap_or_else(|| {
                let buffer = Rc::new(wanted.bytes());
                all.push(Rc::downgrade(&buffer));
                (wanted, buffer)
            }));
            peak = peak.max(used.iter().map(|(_, bytes)| **bytes).sum());
            assert!(all.iter().filter_map(|buffer| Some(*buffer.upgrade()?)).sum::<u64>() <= peak);
        }
        assert!(reused > 300, "only {reused} buffers were reused");
    }
}

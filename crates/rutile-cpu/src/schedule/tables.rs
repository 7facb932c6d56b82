//! A `Gather` in; out, a buffer that holds its source, in which any later nest may look lanes up.

use rutile_ir::{Axis, ValueId};

use super::fuse::Fuser;
use super::uses::{Use, squeezed_axis};
use super::{BufferId, Place, Source};

/// Stands for the nest's axis along a buffer's axis that only an index leads along.
const NO_AXIS: usize = usize::MAX;

pub struct Table {
    buffer: BufferId,
    /// For each axis of the buffer, that of the result, if its extent is above 1.
    axes: Vec<Option<usize>>,
    /// The buffer's axis along which the index counts.
    along: usize,
}

impl Table {
    /// The source of a step for the result, and a bit for each axis along which it varies whatever the index.
    pub fn lookup(&self, used: &Use) -> (Source, u32) {
        let axes: super::AxisMap = self.axes.iter().map(|axis| axis.map_or(NO_AXIS, |axis| used.axes[axis])).collect();
        let others = axes.iter().enumerate().filter(|&(own, _)| own != self.along);
        let varies = others.fold(0, |bits, (_, axis)| bits | 1 << axis);
        (Source::Lookup(Place { buffer: self.buffer, axes: Some(axes) }, self.along), varies)
    }
}

impl Fuser<'_> {
    pub fn add_table(&mut self, source: ValueId, axis: Axis, result: ValueId, position: usize) {
        let function = self.function;
        let (buffer, axes) = self.buffer_of(Use::whole(function, source), position, |_| true);
        if self.regrets.contains(&source) {
            // The next walk keeps it. Until then, a chain of gathers would be followed to its start from each link.
            self.stored[source] = Some(buffer);
        }
        // A nest may read any lane of the buffer, so it must not be the one that fills it.
        self.seal();
        let shape = &function.ty(source).shape;
        let long: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        let along = axes.iter().take_while(|&&own| long[own] != axis.0).count();
        let axes = axes.iter().map(|&own| squeezed_axis(function, result, long[own])).collect();
        self.tables.insert(result, Table { buffer, axes, along });
    }
}

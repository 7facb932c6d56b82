//! A product's operands in; out, how they come from global memory while the microkernel runs.
//!
//! A left factor whose rows are contiguous is not packed: a table gives the address of each row. And since a product
//! leaves memory idle for long, it fetches what the next trip will load, a few rows between each block and the next.

use rutile_ir::{DType, Definition, Op, ValueId};

use super::fuse::{Fuser, Stamp};
use super::steps::{Draft, Goal, Root};
use super::strides::Stride;
use super::uses::{Use, cone};
use super::{Home, Matrix, Nest, Place};

/// Rows that lie far apart may share few sets of the caches, so a factor that is read more often is packed.
const MOST_COLUMNS: u32 = 128;
/// A shorter row does not repay the work on its address.
const LEAST_DEPTH: u32 = 16;
/// The processor's own prefetcher keeps up with a left factor whose rows are this long.
const LONG_ROW_BYTES: u32 = 1024;
/// A larger tile would push the product's own data out of the cache.
const MOST_FETCHED_BYTES: u64 = 256 << 10;

/// A left factor that is read where it lies. Its matrix holds the pointer to each row.
pub struct InPlace {
    pub pointer: Use,
    /// Whether each row is loaded, and a row of zeros to stand for those that are not.
    pub masks: Option<[Matrix; 2]>,
    /// Whether a size that is given at run time may mask many of the last rows.
    pub may_end_early: bool,
}

impl Fuser<'_> {
    /// The table of rows of a left factor of one batch, if it need not be packed.
    pub fn in_place(&mut self, left: ValueId, extents: [u32; 4], position: usize) -> Option<(Matrix, InPlace)> {
        let (function, [batch, rows, depth, columns]) = (self.function, extents);
        (batch == 1 && rows > 1 && depth >= LEAST_DEPTH && columns <= MOST_COLUMNS).then_some(())?;
        let load = Use::whole(function, left).resolved(function);
        let Definition::Result(inst, _) = function[load.value].definition else { return None };
        let Op::Load { pointer, mask, other, access } = function[inst].op else { return None };
        let [pointers, masks] = [Some(pointer), mask].map(|value| value.map(|it| load.of(it).resolved(function)));
        let (pointers, start) = (pointers?, self.hazards.insts[inst].start);
        let is_fresh = self.stored[load.value].is_none() && self.loops.iter().all(|span| span.start < start);
        let is_zero = |other| function.constant(other).is_some_and(|it| it == rutile_ir::Scalar::int(it.dtype(), 0));
        let is_plain = !access.volatile && other.is_none_or(is_zero) && load.axes.len() == 2;
        let is_by_rows = self.strides.along(&pointers, 1) == Stride::Exact(1)
            && masks.iter().all(|masks| self.strides.along(masks, 1) == Stride::Exact(0));
        (is_fresh && is_plain && is_by_rows && !self.hazards.is_clobbered(inst, pointer, position)).then_some(())?;

        let table = self.first_column(pointer, &pointers, rows, position);
        let may_end_early = masks.as_ref().is_some_and(|masks| self.follows_a_parameter(masks));
        let masks = mask.zip(masks).map(|(mask, masks)| {
            let zeros = self.new_matrix(function.ty(left).dtype(), [1, 1, depth]);
            [self.first_column(mask, &masks, rows, position), zeros]
        });
        Some((table, InPlace { pointer: pointers, masks, may_end_early }))
    }

    /// Keeps a tile's lanes at index 0 of its second axis.
    fn first_column(&mut self, like: ValueId, tile: &Use, rows: u32, position: usize) -> Matrix {
        let matrix = self.new_matrix(self.function.ty(like).element, [1, rows, 1]);
        let goal = Goal::Keep(Home::Buffer(Place { buffer: matrix.buffer, axes: Some([0].into_iter().collect()) }));
        let shape = [rows, 1].into_iter().collect();
        self.place_root(Root { goal, shape, operands: vec![tile.clone()], position, after: 0, defines: None });
        matrix
    }

    fn follows_a_parameter(&self, tile: &Use) -> bool {
        let function = self.function;
        let is_computed = |used: &Use| function.defining_op(used.value).is_some_and(Op::is_lanewise);
        let sources = cone(function, std::slice::from_ref(tile), is_computed);
        sources.iter().any(|(used, _)| matches!(function[used.value].definition, Definition::Param(_)))
    }

    /// Nests of two axes that prefetch for `left`, and for the loads of the nests before the product.
    pub fn streams(&mut self, left: Option<(&Use, [u32; 2])>) -> Vec<Nest> {
        let bytes = |pointer: &Use| self.function.ty(pointer.value).element.pointee().map_or(0, DType::bytes);
        let left = left.filter(|(pointer, [_, depth])| depth * bytes(pointer) < LONG_ROW_BYTES);
        let mut wanted = Vec::from_iter(left.map(|(pointer, shape)| (pointer.clone(), shape, 1)));
        let mut drafts = std::mem::take(&mut self.drafts);
        for draft in &mut drafts {
            let (&[rows, columns], Some(axis)) = (&draft.nest.shape[..], draft.nest.vector_axis) else { continue };
            let is_wanted = |pointer: &Use| self.is_stream(pointer, [rows, columns], axis);
            wanted.extend(draft.take_loads(is_wanted).into_iter().map(|pointer| (pointer, [rows, columns], axis)));
        }
        self.drafts = drafts;
        wanted.retain(|(pointer, shape, axis)| self.is_stream(pointer, *shape, *axis));
        let nest = |(pointer, shape, axis): (Use, [u32; 2], usize)| {
            let mut draft = Draft::default();
            (draft.nest.shape, draft.nest.vector_axis) = (shape.into_iter().collect(), Some(axis));
            let (goal, shape) = (Goal::Prefetch { ahead: true }, draft.nest.shape.clone());
            self.drafts.push(draft);
            let root = Root { goal, shape, operands: vec![pointer], position: 0, after: 0, defines: None };
            self.join(self.drafts.len() - 1, root);
            self.drafts.pop().map(|draft| draft.nest)
        };
        wanted.into_iter().filter_map(nest).collect()
    }

    fn is_stream(&self, pointer: &Use, shape: [u32; 2], axis: usize) -> bool {
        let bytes = self.function.ty(pointer.value).element.pointee().map_or(0, |dtype| u64::from(dtype.bytes()));
        pointer.axes.len() == 2
            && self.strides.along(pointer, axis).guess() == Some(1)
            && u64::from(shape[0]) * u64::from(shape[1]) * bytes <= MOST_FETCHED_BYTES
            && self.is_known_by(Stamp::MAX, pointer)
    }
}

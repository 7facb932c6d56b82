//! Neighbouring nests in, the same with prefetches out.
//!
//! A program of several passes would wait for memory in one and leave it idle in the rest, since the processor's own
//! prefetcher stops when its stream does. So each stream is fetched by the busiest other pass: for this program if
//! that pass comes earlier, else for the next. A lone pass needs help only if its rows are short and far apart.

use rustc_hash::FxHashSet;
use rutile_ir::Op;

use super::fuse::{Fuser, Stamp};
use super::steps::{Goal, Root};
use super::strides::Stride;
use super::uses::{Use, cone};

/// More streams than this in one loop are likely to overlap, as the taps of a window do.
const MOST_STREAMS: usize = 4;

/// In nests. It keeps the search linear.
const FARTHEST_HOST: usize = 16;

/// Shorter rows are covered by running out of order, and larger tiles would push their own data out of the cache.
const LEAST_ROW_BYTES: u64 = 128;
const MOST_TILE_BYTES: u64 = 128 << 10;

/// A row this long gives the processor's prefetcher time to find it.
const LONG_ROW_BYTES: u64 = 2048;

impl Fuser<'_> {
    pub fn add_prefetches(&mut self) {
        let mut seen = FxHashSet::default();
        let mut hosted = vec![0; self.drafts.len()];
        for own in 0..self.drafts.len() {
            for pointer in self.drafts[own].pointers() {
                if !seen.insert(pointer.clone()) {
                    continue;
                }
                let host = self.host(own, &pointer).filter(|&host| hosted[host] < MOST_STREAMS);
                if let Some(host) = host.filter(|&host| self.is_known_by(self.drafts[host].stamp, &pointer)) {
                    hosted[host] += 1;
                    let (goal, shape) = (Goal::Prefetch { ahead: host >= own }, self.drafts[host].nest.shape.clone());
                    self.join(
                        host,
                        Root { goal, shape, operands: vec![pointer], position: 0, after: 0, defines: None },
                    );
                }
            }
        }
    }

    /// The nest that should prefetch for an access of the nest `own`.
    fn host(&self, own: usize, pointer: &Use) -> Option<usize> {
        let nest = &self.drafts[own].nest;
        let (axis, rank) = (nest.vector_axis?, nest.shape.len());
        let bytes = u64::from(self.function.ty(pointer.value).element.pointee()?.bytes());
        let row_bytes = u64::from(nest.shape[axis]) * bytes;
        let is_stream = pointer.axes.len() == rank && self.strides.along(pointer, axis).guess() == Some(1);
        if !is_stream || row_bytes < LEAST_ROW_BYTES || nest.lanes() * bytes > MOST_TILE_BYTES {
            return None;
        }
        let is_alike = |&other: &usize| {
            let theirs = &self.drafts[other].nest;
            other != own && theirs.shape == nest.shape && theirs.vector_axis.unwrap_or(rank - 1) == axis
        };
        let work = |&other: &usize| self.drafts[other].nest.work(self.function, axis);
        let rows_abut =
            (0..rank).any(|other| self.strides.along(pointer, other) == Stride::Exact(nest.shape[axis].into()));
        let is_choppy = rank > 1 && row_bytes < LONG_ROW_BYTES && !rows_abut;
        let near = own.saturating_sub(FARTHEST_HOST)..self.drafts.len().min(own + FARTHEST_HOST + 1);
        near.filter(is_alike).max_by_key(work).or(is_choppy.then_some(own))
    }

    /// Whether a statement can work out the pointer by arithmetic alone.
    pub fn is_known_by(&self, stamp: Stamp, pointer: &Use) -> bool {
        let is_arithmetic = |used: &Use| {
            let is_tile = !self.function.ty(used.value).is_scalar();
            is_tile
                && self.stored[used.value].is_none()
                && !matches!(self.function.defining_op(used.value), Some(Op::Load { .. } | Op::Gather { .. }))
        };
        let is_ready = |used: &Use| self.function.ty(used.value).is_scalar() && self.ready[used.value] < stamp;
        cone(self.function, std::slice::from_ref(pointer), is_arithmetic)
            .iter()
            .all(|(used, entered)| *entered || is_ready(used))
    }
}

//! How a factor lies in shared memory: in the swizzled rows that `wgmma` reads and tensor copies write (PTX ISA,
//! "Shared Memory Matrix Layout"), which also spare `ldmatrix` and `cp.async` every bank conflict. AMD's
//! instructions prescribe nothing, so there it lies as suits its writer and its reader.

use crate::layout::Layout;
use crate::layout::linear::{LinearMap, bits_of, low_bits};
use crate::layout::swizzle::{MAX_VECTOR_BYTES, Swizzle};

/// The swizzle repeats after this many bytes, and is worked out from whole addresses.
pub const ALIGNMENT: u32 = 1024;

const MAX_ROW_BYTES: u32 = 128;

/// The least that a descriptor or a tensor map can swizzle.
pub const MIN_ROW_BYTES: u32 = 32;

/// The inner axis is cut into rows of `row_bytes`. A panel has one such row for each place along the other axes, and
/// the panels follow one another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// From an element's index to its offset in bytes, before swizzling.
    pub linear: LinearMap,
    pub row_bytes: u32,
    pub panel_bytes: u32,
}

impl Storage {
    /// `inner` are the index bits of the axis along which elements are neighbours.
    pub fn new(index_bits: u32, inner: u32, element_bytes: u32) -> Storage {
        let row_bytes = (element_bytes << inner.count_ones()).min(MAX_ROW_BYTES);
        let in_row: u32 = bits_of(inner).take((row_bytes / element_bytes).ilog2() as usize).sum();
        let outer = low_bits(index_bits) & !inner;
        let order: LinearMap = [in_row, outer, inner & !in_row].into_iter().flat_map(bits_of).collect();
        let places = order.inverse().expect("the order has each bit once");
        let linear = places.images().iter().map(|place| place * element_bytes).collect();
        Storage { linear, row_bytes, panel_bytes: row_bytes << outer.count_ones() }
    }

    /// Its rows are too short to be swizzled again.
    pub fn between(writer: &Layout, reader: &Layout, element_bytes: u32) -> Storage {
        let linear = Swizzle::new(writer, reader, element_bytes).offsets;
        Storage { row_bytes: MAX_VECTOR_BYTES, panel_bytes: linear.reach() + 1, linear }
    }

    /// The same bytes, by an index that `map` takes to this one's.
    pub fn seen_through(&self, map: &LinearMap) -> Storage {
        Storage { linear: map.then(&self.linear), ..*self }
    }

    /// From an element's index to its offset in bytes: bits 7 to 9 flip bits 4 to 6, as far as a row has them.
    pub fn offsets(&self) -> LinearMap {
        self.linear.images().iter().map(|&offset| offset ^ (offset >> 3 & (self.row_bytes - 1) & !15)).collect()
    }

    /// Up to the last element of a tile of this shape.
    pub fn unpadded_bytes(&self, shape: &[u32]) -> u32 {
        let last = shape.iter().fold(0, |index, extent| index * extent.next_power_of_two() + extent - 1);
        (self.linear.apply(last) + 1).next_multiple_of(ALIGNMENT)
    }

    pub fn bytes(&self) -> u32 {
        (self.linear.reach() + 1).next_multiple_of(ALIGNMENT)
    }
}

//! Layouts: which register of which thread holds each element of a tile. [`linear`] teaches the algebra.

pub mod index;
pub mod linear;
pub mod swizzle;

use std::fmt;

use linear::{LinearMap, bits_of, deposit, extract, low_bits};

/// The threads of a program. The low bits of a thread's number are its lane, and the rest its warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Threads {
    pub lane_bits: u32,
    pub warp_bits: u32,
}

impl Threads {
    pub fn bits(self) -> u32 {
        self.lane_bits + self.warp_bits
    }

    pub fn count(self) -> u32 {
        1 << self.bits()
    }
}

/// A linear map from a thread's number and a register's onto the [`index`] of an element.
///
/// Each thread bit has a bit of the index to itself, or the image 0 if the threads that differ in it hold copies.
/// The registers take the remaining bits in order, so layouts that differ only by renaming registers are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    threads: LinearMap,
    lane_bits: u32,
    index_bits: u32,
}

impl Layout {
    /// Gives the thread bits the images in `order`, and 0 once they run out.
    pub fn new(threads: Threads, index_bits: u32, order: impl IntoIterator<Item = u32>) -> Layout {
        let images = order.into_iter().chain(std::iter::repeat(0)).take(threads.bits() as usize);
        Layout { threads: images.collect(), lane_bits: threads.lane_bits, index_bits }
    }

    /// The layout of a scalar, which every thread holds.
    pub fn uniform(threads: Threads) -> Layout {
        Layout::new(threads, 0, [])
    }

    /// Row-major with runs of four, which suits the smaller tiles that may be loaded to match it.
    pub fn row_major(threads: Threads, index_bits: u32) -> Layout {
        let run_bits = index_bits.saturating_sub(threads.bits()).min(2) as usize;
        Layout::new(threads, index_bits, bits_of(low_bits(index_bits)).skip(run_bits))
    }

    pub fn index_bits(&self) -> u32 {
        self.index_bits
    }

    /// From a thread's number to the index in its register 0.
    pub fn threads(&self) -> &LinearMap {
        &self.threads
    }

    pub fn lanes(&self) -> &[u32] {
        &self.threads.images()[..self.lane_bits as usize]
    }

    pub fn warps(&self) -> &[u32] {
        &self.threads.images()[self.lane_bits as usize..]
    }

    pub fn lane_mask(&self) -> u32 {
        self.lanes().iter().sum()
    }

    pub fn warp_mask(&self) -> u32 {
        self.warps().iter().sum()
    }

    pub fn register_mask(&self) -> u32 {
        low_bits(self.index_bits) & !self.threads.reach()
    }

    /// The bits of a thread's number in which the holders of one element differ.
    pub fn copies(&self) -> u32 {
        self.threads.inputs_where(|image| image == 0)
    }

    /// How many elements each thread holds.
    pub fn registers(&self) -> usize {
        1 << self.register_mask().count_ones()
    }

    /// The index in each register of thread 0.
    pub fn indices(&self) -> impl Iterator<Item = u32> + use<> {
        subsets(self.register_mask())
    }

    /// The register in which its holders keep the element `index`.
    pub fn register_of(&self, index: u32) -> usize {
        extract(index, self.register_mask()) as usize
    }

    /// Where another tile lies if each thread is to hold its element `map(i)` wherever it holds element `i` here.
    /// `map` moves and drops bits, and the other tile has `index_bits`.
    pub fn through(&self, map: &LinearMap, index_bits: u32) -> Layout {
        Layout { threads: self.threads.then(map), lane_bits: self.lane_bits, index_bits }
    }

    /// The layout of the tile whose index lacks the bits of `mask`.
    pub fn without(&self, mask: u32) -> Layout {
        let kept = low_bits(self.index_bits) & !mask;
        let threads = self.threads.images().iter().map(|&image| extract(image, kept)).collect();
        Layout { threads, lane_bits: self.lane_bits, index_bits: kept.count_ones() }
    }

    /// The layout of the tile whose index also has the bits of `mask`. The lowest `on_lanes` of them go to lanes
    /// that held copies, as far as there are any, and the rest to registers.
    pub fn with(&self, mask: u32, on_lanes: usize) -> Layout {
        let index_bits = self.index_bits + mask.count_ones();
        let mut spare = bits_of(mask).take(on_lanes);
        let place = |(bit, &image): (usize, &u32)| match image {
            0 if bit < self.lane_bits as usize => spare.next().unwrap_or(0),
            _ => deposit(image, low_bits(index_bits) & !mask),
        };
        let threads = self.threads.images().iter().enumerate().map(place).collect();
        Layout { threads, lane_bits: self.lane_bits, index_bits }
    }

    /// Whether each thread already holds all that `other` gives it.
    pub fn thread_covers(&self, other: &Layout) -> bool {
        covers(self.threads.images(), other.threads.images())
    }

    /// Whether each warp already holds all that `other` gives it.
    pub fn warp_covers(&self, other: &Layout) -> bool {
        covers(self.warps(), other.warps())
    }
}

fn covers(held: &[u32], wanted: &[u32]) -> bool {
    held.iter().zip(wanted).all(|(&held, &wanted)| held == 0 || held == wanted)
}

/// Every number whose bits lie under `mask`, in ascending order.
pub fn subsets(mask: u32) -> impl Iterator<Item = u32> + Clone {
    std::iter::successors(Some(0u32), move |&subset| (subset != mask).then(|| subset.wrapping_sub(mask) & mask))
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registers: Vec<_> = bits_of(self.register_mask()).collect();
        write!(f, "registers {registers:?} lanes {:?} warps {:?}", self.lanes(), self.warps())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    const THREADS: Threads = Threads { lane_bits: 5, warp_bits: 2 };

    /// Any layout of a tile with this many index bits.
    pub fn layouts(index_bits: u32) -> impl Strategy<Value = Layout> {
        let images: Vec<u32> = bits_of(low_bits(index_bits)).chain([0, 0]).collect();
        Just(images).prop_shuffle().prop_map(move |order| Layout::new(THREADS, index_bits, order))
    }

    proptest! {
        #[test]
        fn each_element_has_one_owner(layout in layouts(9)) {
            let owners = (0..THREADS.count()).filter(|thread| thread & layout.copies() == 0);
            let first = |thread| layout.threads().apply(thread);
            let mut held: Vec<_> = owners.map(first).flat_map(|first| layout.indices().map(move |at| first ^ at)).collect();
            held.sort();
            prop_assert_eq!(held, (0..512).collect::<Vec<_>>());
        }

        #[test]
        fn register_of_finds_each_index(layout in layouts(9), thread in 0..THREADS.count()) {
            for (register, index) in layout.indices().enumerate() {
                prop_assert_eq!(layout.register_of(index ^ layout.threads().apply(thread)), register);
            }
        }

        #[test]
        fn without_undoes_with(layout in layouts(6), mask in 0..64u32, on_lanes in 0..4usize) {
            prop_assert_eq!(layout.with(mask, on_lanes).without(mask), layout);
        }
    }
}

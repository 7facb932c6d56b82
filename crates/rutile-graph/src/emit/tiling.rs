//! Takes an arranged program and a target, and gives the tile: how many lanes of each axis one program holds.

use rutile_ir::Target;

use super::program::{Axis, Walk};
use crate::contraction::Contraction;

pub struct Tiling {
    /// The tile's extent along each axis of the domain.
    pub blocks: Vec<u32>,
    pub num_warps: u32,
    /// Whether a loop folds each block at once, rather than carry a whole tile of sums.
    pub folds_blocks: bool,
}

/// The most axes along which a tile has more than one lane.
const MOST_TILED_AXES: usize = 4;

/// A processor holds a carried tile in memory, so it had better fold each block, and make those this large. But a fold
/// down fewer columns than these would wait for its own sums.
const FOLDED_BLOCK: u64 = 16384;
const MANY_COLUMNS: u64 = 128;

/// The most lanes that a GPU's program holds so as not to read them twice: along a row, and down columns.
pub const HELD_ROW: u64 = 32768;
pub const HELD_COLUMNS: u64 = 8192;

/// What a target wants of a tile, in lanes.
struct Appetite {
    /// The size to aim for.
    lanes: u64,
    /// A tile with so many lanes gains nothing from another axis.
    enough: u64,
    /// The longest row that is held whole.
    longest_row: u64,
    /// The same for columns, all together.
    longest_columns: u64,
    /// The size to aim for in a loop over a longer row.
    looped: u64,
    /// The run of neighbours that uses memory well, along an axis that must share the tile with another.
    run: u64,
    /// The same, along an axis that is kept while those outside it are reduced.
    columns: u64,
    /// And along the other axis of a transposition.
    crossing: u64,
    /// The least block of the innermost axis, even if that wastes lanes.
    least_run: u64,
    /// What each of a GPU's threads takes of one access.
    thread_bytes: u64,
    powers_of_two: bool,
}

impl Appetite {
    fn of(target: &Target, [points, results]: [u64; 2], element_bytes: u64, accesses: usize) -> Appetite {
        let Target::Gpu(gpu) = target else {
            return Appetite {
                lanes: 4096,
                enough: 256,
                longest_row: 65536,
                longest_columns: 2048,
                looped: 2048,
                run: 64,
                // Long runs stream best, but the threads need some programs.
                columns: (results / 16).clamp(64, 512),
                crossing: 64,
                least_run: 128,
                thread_bytes: 32,
                powers_of_two: false,
            };
        };
        // Four warps, with two accesses of 16 bytes in flight for each thread. Less if that leaves the device idle.
        // A stencil has enough in flight with fewer lanes, and its code grows with each.
        let is_stencil = accesses > 8;
        let mut lanes = if is_stencil { 512 } else { (4096 / element_bytes).clamp(512, 2048) };
        while lanes > 256 && points / lanes < 2 * u64::from(gpu.multiprocessors) {
            lanes /= 2;
        }
        Appetite {
            lanes,
            enough: lanes,
            longest_row: 8192,
            longest_columns: 4096,
            looped: 4096,
            run: 64,
            columns: 64,
            crossing: 16,
            least_run: if is_stencil { 32 } else { 128 },
            thread_bytes: if is_stencil { 16 } else { 32 },
            powers_of_two: true,
        }
    }

    /// The block that holds the whole axis, if its extent is bounded.
    fn whole(&self, axis: &Axis) -> Option<u64> {
        let most = u32::try_from(axis.extent.interval().high.max(1)).ok().map(u64::from)?;
        Some(if self.powers_of_two { most.next_power_of_two() } else { most })
    }

    /// A block of at most `room` lanes that wastes few, and is no less than `least` if it can be that.
    fn block(&self, axis: &Axis, room: u64, least: u64) -> u64 {
        let (extent, room) = (axis.extent.hint().max(1) as u64, room.max(1));
        if axis.extent.as_constant().is_none() {
            // The next call may have any other extent.
            return extent.max(least).next_power_of_two().min(1 << room.ilog2());
        }
        if !self.powers_of_two {
            let step = if least > 1 { 16 } else { 1 };
            let divides = |block: &u64| extent.is_multiple_of(*block) && block.is_multiple_of(step);
            return if extent <= room { extent } else { (room.div_ceil(4)..=room).rev().find(divides).unwrap_or(room) };
        }
        let largest = extent.next_power_of_two().min(1 << room.ilog2());
        let blocks =
            (0..=largest.ilog2()).rev().map(|power| 1u64 << power).filter(|&block| block >= least.min(largest));
        let lanes = |block: &u64| extent.next_multiple_of(*block);
        let thrifty = blocks.clone().find(|block| lanes(block) - extent <= extent / 6);
        thrifty.or(blocks.min_by_key(lanes)).unwrap_or(1)
    }
}

struct Tiler<'a> {
    axes: &'a [Axis],
    appetite: Appetite,
    blocks: Vec<u64>,
}

impl Tiler<'_> {
    fn lanes(&self) -> u64 {
        self.blocks.iter().product()
    }

    /// Lets an axis take what is left of `budget`.
    fn grow(&mut self, axis: usize, budget: u64) {
        let tiled = self.blocks.iter().filter(|&&block| block > 1).count();
        if tiled < MOST_TILED_AXES || self.blocks[axis] > 1 {
            let room = budget / (self.lanes() / self.blocks[axis]);
            let least = if axis + 1 == self.axes.len() { self.appetite.least_run } else { 1 };
            // The outermost axis wastes at most one tile, so it is not fitted to the size that it happened to have.
            let open_ended = axis == 0 && !self.axes[0].reduced && self.axes[0].extent.as_constant().is_none();
            let least = if open_ended { room } else { least };
            self.blocks[axis] = self.blocks[axis].max(self.appetite.block(&self.axes[axis], room, least));
        }
    }

    /// Sizes the reduced axes: whole if they fit, else for a loop.
    fn take_rows(&mut self, reduced: &[usize]) {
        let whole: Option<Vec<u64>> = reduced.iter().map(|&axis| self.appetite.whole(&self.axes[axis])).collect();
        let limit = if self.lanes() > 1 { self.appetite.longest_columns } else { self.appetite.longest_row };
        let fits = |whole: &Vec<u64>| {
            whole.len() < MOST_TILED_AXES && whole.iter().fold(self.lanes(), |a, &b| a.saturating_mul(b)) <= limit
        };
        match whole.filter(fits) {
            Some(whole) => reduced.iter().zip(whole).for_each(|(&axis, block)| self.blocks[axis] = block),
            None => reduced.iter().for_each(|&axis| self.grow(axis, self.appetite.looped)),
        }
    }
}

/// Products that share a GPU's kernel also share the registers that their tile was chosen to fill.
pub fn of_contractions(how: &Contraction, count: usize, target: &Target) -> Tiling {
    let mut blocks = how.blocks.to_vec();
    if let (Target::Gpu(_), Some(columns @ 64..)) = (target, blocks.last_mut()) {
        *columns /= count as u32;
    }
    Tiling { blocks, num_warps: how.num_warps, folds_blocks: false }
}

/// For a scatter that takes the reduced axes one index at a time. Only neighbours in memory are worth a vector.
pub fn in_turn(axes: &[Axis], target: &Target) -> Tiling {
    let (appetite, mut blocks) = (Appetite::of(target, [0, 0], 4, 0), vec![1; axes.len()]);
    if let Some(inner) = axes.last().filter(|axis| !axis.reduced) {
        blocks[axes.len() - 1] = appetite.block(inner, appetite.enough, 128) as u32;
    }
    Tiling { blocks, num_warps: 4, folds_blocks: false }
}

/// A program that `rereads` would need another pass over a row that it does not hold.
pub fn choose(axes: &[Axis], walks: &[Walk], rereads: bool, target: &Target) -> Tiling {
    let most = |axis: &Axis| u64::try_from(axis.extent.interval().high.max(1)).unwrap_or(u64::MAX);
    let points = axes.iter().map(most).fold(1, u64::saturating_mul);
    let results = axes.iter().filter(|axis| !axis.reduced).map(|axis| axis.extent.hint().max(1) as u64);
    let large = || walks.iter().filter(|walk| walk.elements >= walks[0].elements / 4);
    let element_bytes = u64::from(large().map(|walk| walk.element_bytes).max().unwrap_or(4));
    let appetite = Appetite::of(target, [points, results.fold(1, u64::saturating_mul)], element_bytes, large().count());
    let Appetite { lanes, enough, run, columns, thread_bytes, .. } = appetite;
    let mut tiler = Tiler { axes, appetite, blocks: vec![1; axes.len()] };
    let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..axes.len()).rev().partition(|&axis| axes[axis].reduced);
    let mut folds_blocks = false;
    if let Some(inner) = axes.len().checked_sub(1) {
        // An axis along which some large access is contiguous, though the others are not.
        let crossing = large().filter(|walk| walk.strides[inner] > 1);
        let crossing = crossing.filter_map(|walk| walk.strides.iter().position(|&stride| stride == 1)).next();
        if !axes[inner].reduced {
            tiler.grow(inner, crossing.map_or(if reduced.is_empty() { lanes } else { columns }, |_| run));
        }
        folds_blocks = matches!(target, Target::Cpu(_)) && (axes[inner].reduced || tiler.lanes() >= MANY_COLUMNS);
        if folds_blocks {
            (tiler.appetite.looped, tiler.appetite.longest_columns) = (FOLDED_BLOCK, FOLDED_BLOCK);
        } else if rereads && matches!(target, Target::Gpu(_)) && crossing.is_none() {
            // One of the accesses is likely a store, and the others' tiles share the registers.
            let tiles = (large().count().saturating_sub(1) as u64).next_power_of_two() * element_bytes.div_ceil(4);
            tiler.appetite.longest_row = tiler.appetite.longest_row.max(HELD_ROW / tiles);
            tiler.appetite.longest_columns = HELD_COLUMNS;
        }
        tiler.take_rows(&reduced);
        if let Some(axis) = crossing.filter(|&axis| !axes[axis].reduced) {
            tiler.grow(
                axis,
                (tiler.lanes() * tiler.appetite.crossing).min(tiler.appetite.longest_row.min(FOLDED_BLOCK)),
            );
        }
    }
    for axis in kept {
        if tiler.lanes() < enough || axis + 1 == axes.len() {
            tiler.grow(axis, lanes);
        }
    }
    let num_warps = match target {
        Target::Gpu(gpu) => {
            (tiler.lanes() * element_bytes.max(2) / (thread_bytes * u64::from(gpu.warp_size))).clamp(1, 16)
        }
        Target::Cpu(_) => 4,
    };
    Tiling {
        blocks: tiler.blocks.iter().map(|&block| block as u32).collect(),
        num_warps: num_warps as u32,
        folds_blocks,
    }
}

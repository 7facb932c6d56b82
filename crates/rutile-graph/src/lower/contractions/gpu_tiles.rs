//! The cost model for GPUs: a contraction's sizes in; out, its tile, or a refusal where the library may be faster.

use rutile_ir::{GpuArch, GpuTarget, Target};

use super::tiles::{Masking, Problem, Sight, typical};
use super::{Attempt, SLOWER};
use crate::Size;
use crate::contraction::Order;
use crate::lower::site::Or;

#[derive(Clone, Copy, PartialEq)]
pub struct Tile {
    /// The rows, the depth and the columns of a product. Attention has its queries, its keys and no third.
    pub blocks: [u32; 3],
    pub warps: u32,
    pub stages: u32,
    /// Whether one program on each multiprocessor goes through all the tiles, rather than each tile having its own.
    pub resident: bool,
}

const fn tile(blocks: [u32; 3], warps: u32, stages: u32, resident: bool) -> Tile {
    Tile { blocks, warps, stages, resident }
}

/// For factors of 16 bits. Those of 32 take half the depth.
const PRODUCTS: [Tile; 7] = [
    tile([128, 64, 256], 8, 3, true),
    tile([128, 64, 192], 8, 4, true),
    tile([128, 64, 128], 8, 4, true),
    tile([128, 64, 128], 4, 3, false),
    tile([64, 64, 128], 4, 4, false),
    tile([64, 64, 64], 4, 4, false),
    tile([16, 128, 64], 4, 4, false),
];
const ATTENTION: [Tile; 3] =
    [tile([64, 64, 0], 4, 2, false), tile([128, 64, 0], 8, 3, false), tile([32, 32, 0], 4, 1, false)];

/// The least extent of a tensor core's operand.
const LEAST_BLOCK: u32 = 16;
/// A right factor larger than this does not stay in the second-level cache, so each band of rows fetches it again.
const CACHED_BYTES: u64 = 12 << 20;
const BAND: u32 = 16;

/// Figures of one multiprocessor of an H100 for each microsecond, fitted to the products of transformers: the
/// multiplications of 16 bits, the bytes of factors that cost as much beside them, the most bytes that it can fetch, and
/// the elements of results that it stores.
const MULTIPLIED: f64 = 3.9e6;
const STAGED: f64 = 8.3e5;
const FETCHED: f64 = 1e5;
const STORED: f64 = 1.8e4;
/// The same for the library at its best, and each multiprocessor's share of the memory's speed.
const LIBRARY_MULTIPLIES: f64 = 2.7e6;
const STREAMED: f64 = 2e4;
/// The library must be so many times faster, and so many microseconds, to repay a call that takes in nothing else.
const LIBRARY_MARGIN: [f64; 2] = [1.25, 5.0];
/// In a shorter loop a program that has a multiprocessor to itself would leave it idle too often.
const LEAST_RESIDENT_STEPS: f64 = 8.0;

/// The most parts of a depth, and the microseconds that adding them up takes beside their bytes.
const MOST_PARTS: u32 = 16;
const SUMMING: f64 = 2.0;

/// The blocks that cover a size.
fn count(size: &Size, block: u32) -> f64 {
    typical(size).div_ceil(block).into()
}

impl Problem {
    fn steps(&self, depth: u32) -> f64 {
        count(&Size::product(&self.taps), 1) * count(&self.depth, depth)
    }

    /// In microseconds, without those that any kernel takes to start.
    fn time(&self, Tile { blocks: [rows, depth, columns], .. }: Tile, gpu: &GpuTarget) -> f64 {
        let tiles = count(&Size::product(&self.batch), 1) * count(&self.rows, rows) * count(&self.columns, columns);
        let bytes = f64::from((rows + columns) * depth * 2);
        let step = (f64::from(rows.max(64) * depth * columns) / MULTIPLIED + bytes / STAGED).max(bytes / FETCHED);
        (tiles / f64::from(gpu.multiprocessors)).ceil()
            * (self.steps(depth) * step + f64::from(rows * columns) / STORED)
    }

    /// It has more tiles to choose from, and sums the parts of a depth in one kernel. But it is several times slower on rows that are not
    /// aligned, and changes the layout of a convolution's tensors.
    fn library_beats(&self, time: f64, gpu: &GpuTarget) -> bool {
        let [batch, rows, depth, columns] =
            [&Size::product(&self.batch), &self.rows, &self.depth, &self.columns].map(|size| count(size, 1));
        let bytes = 2.0 * (rows * depth + depth * columns + rows * columns);
        let best = batch * (rows * depth * columns / LIBRARY_MULTIPLIES).max(bytes / STREAMED);
        let is_aligned = [&self.depth, &self.columns].iter().all(|size| typical(size).is_multiple_of(8));
        let [times, more] = LIBRARY_MARGIN;
        is_aligned && !self.is_convolution && best / f64::from(gpu.multiprocessors) * times + more < time
    }
}

/// The block, cut down to a smaller extent that is constant.
fn fitted(block: u32, size: &Size) -> u32 {
    size.as_constant().map_or(block, |_| block.min(typical(size).next_power_of_two()).max(LEAST_BLOCK))
}

impl Attempt<'_> {
    /// Whether the estimates hold for this GPU and dtype.
    pub(super) fn is_measured(&self, gpu: &GpuTarget) -> bool {
        gpu.arch == GpuArch::Nvidia(90) && self.site.dtype().is_narrow_float()
    }

    /// The tile that the host has chosen, or else the best that is known.
    fn gpu_tile(&self, gpu: &GpuTarget, problem: &Problem) -> Option<Tile> {
        let (bytes, mut tiles) = (self.site.dtype().bytes(), Vec::new());
        for tile @ Tile { blocks: [rows, depth, columns], .. } in PRODUCTS {
            let (rows, columns) = (fitted(rows, &problem.rows), fitted(columns, &problem.columns));
            let depth = fitted(depth * 2 / bytes, &problem.depth);
            let warps = if rows * columns < 128 * 64 { 4 } else { tile.warps };
            let is_fixed = !tile.resident && problem.depth.as_constant().is_some();
            let stages = if is_fixed { tile.stages.min(problem.steps(depth) as u32) } else { tile.stages };
            let tile = Tile { blocks: [rows, depth, columns], warps, stages, ..tile };
            // AMD's GPUs keep the later stages in registers.
            let copies = if let GpuArch::Amd(_) = gpu.arch { 1 } else { tile.stages };
            if copies * (rows + columns) * depth * bytes < gpu.shared_bytes && !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        match self.chosen {
            Some(place) => tiles.get(place).copied(),
            None => {
                let may_reside =
                    !problem.is_convolution && problem.steps(PRODUCTS[0].blocks[1]) >= LEAST_RESIDENT_STEPS;
                let suitable = tiles.iter().filter(|tile| self.is_measured(gpu) && (!tile.resident || may_reside));
                suitable.min_by(|a, b| problem.time(**a, gpu).total_cmp(&problem.time(**b, gpu))).copied()
            }
        }
    }

    /// In how many parts to sum a depth that is long beside a small result, so that more multiprocessors have work.
    pub(super) fn parts_of_depth(&self, problem: &Problem) -> u32 {
        let Target::Gpu(gpu) = self.target else { return 1 };
        let results = count(&Size::product(problem.batch.iter().chain([&problem.rows, &problem.columns])), 1);
        let time = |parts: u32| {
            let (problem, moved) = (problem.in_parts(parts), f64::from(parts) * results * 8.0);
            let time = problem.time(self.gpu_tile(gpu, &problem)?, gpu);
            Some(if parts == 1 { time } else { time + SUMMING + moved / STREAMED / f64::from(gpu.multiprocessors) })
        };
        let divides =
            |&parts: &u32| problem.depth.as_constant().is_some_and(|it| it % i64::from(parts * LEAST_BLOCK) == 0);
        let times = (2..=MOST_PARTS).filter(divides).chain([1]).filter_map(|parts| Some((parts, time(parts)?)));
        let best = times.min_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|&(_, time)| self.is_measured(gpu) && self.keeps(problem, time, gpu)).map_or(1, |(parts, _)| parts)
    }

    fn keeps(&self, problem: &Problem, time: f64, gpu: &GpuTarget) -> bool {
        self.chosen.is_some() || !problem.library_beats(time, gpu)
    }

    pub(super) fn gpu_product(&self, gpu: &GpuTarget, problem: &Problem) -> Or<(Tile, Order)> {
        let tile = self.gpu_tile(gpu, problem).filter(|&tile| self.keeps(problem, problem.time(tile, gpu), gpu));
        let right = Size::product(problem.taps.iter().chain([&problem.depth, &problem.columns]));
        let is_cached = u64::from(typical(&right)) * u64::from(self.site.dtype().bytes()) <= CACHED_BYTES;
        Ok((tile.ok_or(SLOWER)?, if is_cached { Order::Rows } else { Order::Bands(BAND) }))
    }

    pub(super) fn gpu_attention(&self, gpu: &GpuTarget, &Sight { sizes, masking }: &Sight) -> Or<Tile> {
        let [.., width, _, columns] = sizes else { return Err(SLOWER) };
        let [width, columns] =
            [width, columns].map(|size| typical(size).next_power_of_two() * self.site.dtype().bytes());
        let fits = |tile: &Tile| {
            let [queries, keys, _] = tile.blocks;
            queries * width.max(columns) + tile.stages * keys * (width + columns) < gpu.shared_bytes * 3 / 4
        };
        let is_wanted = masking == Masking::Function || self.is_measured(gpu);
        let place = self.chosen.or(is_wanted.then_some(0)).ok_or(SLOWER)?;
        ATTENTION.into_iter().filter(fits).nth(place).ok_or(SLOWER)
    }
}

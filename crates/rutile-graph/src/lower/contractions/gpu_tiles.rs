//! The cost model for GPUs: a contraction's sizes in; out, its tile, or a refusal where the library may be faster.

use rutile_ir::{GpuArch, GpuTarget};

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
    /// How many programs on each multiprocessor go through all the tiles, or 0 for one program to each tile.
    pub resident: u32,
}

const fn tile(blocks: [u32; 3], warps: u32, stages: u32, resident: u32) -> Tile {
    Tile { blocks, warps, stages, resident }
}

/// For factors of 16 bits. Those of 32 take half the depth.
const PRODUCTS: [Tile; 5] = [
    tile([128, 64, 256], 8, 3, 1),
    tile([128, 64, 128], 8, 4, 1),
    tile([64, 64, 128], 4, 4, 0),
    tile([64, 64, 64], 4, 4, 0),
    tile([16, 128, 64], 4, 4, 0),
];
const ATTENTION: [Tile; 3] = [tile([64, 64, 0], 4, 2, 0), tile([128, 64, 0], 8, 3, 0), tile([32, 32, 0], 4, 1, 0)];

/// The least extent of a tensor core's operand.
const LEAST_BLOCK: u32 = 16;
/// A right factor larger than this does not stay in the second-level cache, so each band of rows fetches it again.
const CACHED_BYTES: u64 = 12 << 20;
const BAND: u32 = 16;

/// The block, cut down to a smaller extent that is constant.
fn fitted(block: u32, size: &Size) -> u32 {
    size.as_constant().map_or(block, |_| block.min(typical(size).next_power_of_two()).max(LEAST_BLOCK))
}

impl Attempt<'_> {
    /// Whether the estimates hold for this GPU and dtype.
    pub(super) fn is_measured(&self, gpu: &GpuTarget) -> bool {
        gpu.arch == GpuArch::Nvidia(90) && self.site.dtype().is_narrow_float()
    }

    pub(super) fn gpu_product(&self, gpu: &GpuTarget, problem: &Problem) -> Or<(Tile, Order)> {
        let (bytes, mut tiles) = (self.site.dtype().bytes(), Vec::new());
        for tile @ Tile { blocks: [rows, depth, columns], .. } in PRODUCTS {
            let (rows, columns) = (fitted(rows, &problem.rows), fitted(columns, &problem.columns));
            let depth = fitted(depth * 2 / bytes, &problem.depth);
            let warps = if rows * columns < 128 * 64 { 4 } else { tile.warps };
            let tile = Tile { blocks: [rows, depth, columns], warps, ..tile };
            // AMD's GPUs keep the later stages in registers.
            let copies = if let GpuArch::Amd(_) = gpu.arch { 1 } else { tile.stages };
            if copies * (rows + columns) * depth * bytes < gpu.shared_bytes && !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        let cycles = |tile: &Tile| {
            let [r, d, c] = tile.blocks.map(f64::from);
            let count = |size: &Size, block: f64| (f64::from(typical(size)) / block).ceil();
            let programs =
                count(&Size::product(&problem.batch), 1.0) * count(&problem.rows, r) * count(&problem.columns, c);
            let steps = count(&Size::product(&problem.taps), 1.0) * count(&problem.depth, d);
            let step = (r.max(64.0) * c * d / 2048.0).max((r + c) * d * 2.0 / 56.0);
            (programs / f64::from(gpu.multiprocessors)).ceil()
                * (steps * step + 200.0 + r * c / if r * c > 16384.0 { 8.0 } else { 24.0 })
        };
        let tile = match self.chosen {
            Some(place) => tiles.get(place),
            None => tiles.iter().filter(|_| self.is_measured(gpu)).min_by(|a, b| cycles(a).total_cmp(&cycles(b))),
        };
        let right = Size::product(problem.taps.iter().chain([&problem.depth, &problem.columns]));
        let is_cached = u64::from(typical(&right)) * u64::from(bytes) <= CACHED_BYTES;
        Ok((*tile.ok_or(SLOWER)?, if is_cached { Order::Rows } else { Order::Bands(BAND) }))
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

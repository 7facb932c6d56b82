//! The cost model: a contraction's sizes in; out, its tile, or a refusal where the library may be faster.
//!
//! The estimates here are those for processors.

use rutile_ir::{CpuTarget, DType, GpuTarget, Isa, Precision, Scalar, Target};

use super::gpu_tiles::Tile;
use super::{Attempt, SLOWER};
use crate::contraction::{Attention, Contraction, Form, Order};
use crate::lower::site::Or;
use crate::{Size, layout};

/// A product of a `[rows, taps.., depth]` by a `[taps.., depth, columns]`, for each index of the batch.
#[derive(Clone)]
pub struct Problem {
    pub batch: Vec<Size>,
    pub rows: Size,
    pub taps: Vec<Size>,
    pub depth: Size,
    pub columns: Size,
    pub right: Packing,
    /// How the left factor would be packed if the transposes were multiplied in the other order, where they may be.
    pub left_as_right: Option<Packing>,
    pub is_convolution: bool,
}

impl Problem {
    /// With the depth in equal parts, which are the last axis of the batch.
    pub fn in_parts(&self, parts: u32) -> Problem {
        let parts = Size::from(i64::from(parts));
        Problem { depth: self.depth.floor_div(&parts), batch: [&self.batch[..], &[parts]].concat(), ..self.clone() }
    }

    /// Those of its domain.
    pub fn sizes(&self) -> Vec<Size> {
        let [rows, depth, columns] = [&self.rows, &self.depth, &self.columns].map(std::slice::from_ref);
        [&self.batch, rows, &self.taps, depth, columns].concat()
    }
}

/// Attention over `[batch.., queries, width, keys, columns]`, of which the width and the columns are constant.
pub struct Sight<'a> {
    pub sizes: &'a [Size],
    pub masking: Masking,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Masking {
    None,
    /// A test of the indices.
    Closed,
    Data,
    /// The user's functions, for which the library has no kernel.
    Function,
}

/// How a right factor reaches the vectors that run along its columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Copied,
    Turned,
    /// It is turned into a copy once, from which all programs read.
    TurnedAhead,
    /// It is frozen, so it is laid out for the tile before the first run.
    Once,
}

#[derive(Clone, Copy, PartialEq)]
struct Estimate {
    /// Of the rows, the depth and the columns, after any swap.
    blocks: [u32; 3],
    is_swapped: bool,
    time: f64,
}

/// The fewest multiplications that repay compiling a kernel: with `dot`, and where each reads an element of memory.
pub const LEAST_WORK: i64 = 1 << 21;
const LEAST_STREAMED: i64 = 1 << 16;

/// How many of a processor's best tiles the host may choose from.
const CANDIDATES: usize = 4;

/// A panel of the right factor of this size stays in the first-level cache.
const PANEL_BYTES: u32 = 16 << 10;
/// The sums of a tile this large, its factors and those that are being fetched stay in the second-level cache.
const MOST_ROWS: u32 = 256;
const MOST_COLUMNS: u32 = 128;
/// The blocks of axes whose sizes may change. Dead rows are skipped, but dead depth is multiplied.
const OPEN_ROWS: u32 = 126;
const OPEN_DEPTH: u32 = 64;
/// The queries and the keys of a tile that must lie within one block of a user's mask.
const FLEXIBLE_BLOCK: u32 = 64;

/// Times, in multiply-adds of one vector: to pack a vector of the right factor, to fetch an element of the left, and
/// what a row loses in a panel that is not full.
const PACK: f64 = 4.0;
const PACK_TURNED: f64 = 16.0;
const FETCH: f64 = 0.15;
const NARROW_PANEL: f64 = 0.3;
/// The steps of depth that take as long as loading and storing the sums around them.
const TRIP: f64 = 5.0;

/// The least share of the threads' time that must go to useful work, against a library that runs at half the
/// processor's speed and against one that is tuned for it.
const AGAINST_SLOW: f64 = 0.6;
const AGAINST_TUNED: f64 = 0.9;
/// The library's attention makes several passes over each block of scores, which leave it this share of its speed.
const MORE_PASSES: f64 = 0.75;
/// The library's convolutions are tuned for every processor, but change the layout of all that they read and write.
const AGAINST_CONVOLUTION: f64 = 0.65;
/// A tuned library packs both factors on each call, and only this many rows and columns repay that.
const LIBRARY_WINS_FROM: i64 = 512;

/// The size at which costs are estimated.
pub fn typical(size: &Size) -> u32 {
    size.hint().clamp(1, 1 << 30) as u32
}

/// A block of about `most` that covers a constant extent evenly, and leaves no remainder if it can.
fn even_block(extent: u32, most: u32, step: u32) -> u32 {
    let divides = |block: &u32| extent.is_multiple_of(*block) && block.is_multiple_of(step);
    let whole = (most * 3 / 4..=most * 3 / 2).rev().filter(divides).min_by_key(|block| block.abs_diff(most));
    whole.unwrap_or_else(|| extent.div_ceil(extent.div_ceil(most)).next_multiple_of(step)).max(2)
}

/// What the estimates know of a processor.
struct Processor {
    lanes: u32,
    /// The vectors across a microkernel.
    panel: u32,
    /// Of the factors as they are multiplied.
    element_bytes: u32,
    threads: u64,
}

impl Processor {
    /// The time until the last thread is done.
    fn time(&self, programs: u64, each: f64) -> f64 {
        programs.div_ceil(self.threads) as f64 * each
    }

    /// The tiles of a product whose right factor takes `pack` for each vector.
    fn tiles(&self, problem: &Problem, is_swapped: bool, pack: f64) -> Vec<Estimate> {
        let sides = if is_swapped { [&problem.columns, &problem.rows] } else { [&problem.rows, &problem.columns] };
        let ([rows, columns], batch) = (sides.map(typical), typical(&Size::product(&problem.batch)));
        let heights: Vec<u32> = match sides[0].as_constant() {
            Some(_) => (0..8).map(|more| even_block(rows, rows.div_ceil(rows.div_ceil(MOST_ROWS) + more), 1)).collect(),
            None => vec![OPEN_ROWS],
        };
        let widths = match sides[1].as_constant() {
            Some(_) => 1..=columns.min(MOST_COLUMNS).div_ceil(self.lanes),
            None => self.panel..=self.panel,
        };
        let estimate = |height: u32, vectors: u32| {
            let (down, across) = (rows.div_ceil(height), columns.div_ceil(vectors * self.lanes));
            let narrow = if vectors.is_multiple_of(self.panel) { 0.0 } else { NARROW_PANEL };
            let live = if sides[0].as_constant().is_some() { height } else { rows.div_ceil(down) };
            let each = f64::from(live) * (f64::from(vectors) + narrow + FETCH) + pack * f64::from(vectors);
            let programs = u64::from(batch).saturating_mul(u64::from(down) * u64::from(across));
            let deepest = PANEL_BYTES / (self.lanes * vectors.min(self.panel) * self.element_bytes);
            let depth = match problem.depth.as_constant() {
                Some(_) => even_block(typical(&problem.depth), deepest, 4 / self.element_bytes),
                None => OPEN_DEPTH,
            };
            Estimate { blocks: [height, depth, vectors * self.lanes], is_swapped, time: self.time(programs, each) }
        };
        widths.flat_map(|vectors| heights.iter().map(move |&height| estimate(height, vectors))).collect()
    }

    fn pack(&self, packing: Packing) -> f64 {
        // Where a lane holds two elements, a multiply-add does twice the work and packing does not.
        f64::from(4 / self.element_bytes) * if packing == Packing::Turned { PACK_TURNED } else { PACK }
    }

    /// The best tiles in order, and the time that a kernel would take if it lost none to padding or idle threads.
    fn candidates(&self, problem: &Problem) -> (Vec<Estimate>, f64) {
        let mut tiles = self.tiles(problem, false, self.pack(problem.right));
        let is_fixed = [&problem.rows, &problem.columns].iter().all(|size| size.as_constant().is_some());
        if let Some(packing) = problem.left_as_right.filter(|_| is_fixed && problem.right != Packing::Once) {
            // The result must then be transposed, which is as much work as packing that many more steps of depth.
            let ahead = (packing == Packing::TurnedAhead).then_some(&problem.columns);
            let turning: f64 =
                ahead.into_iter().chain([&problem.depth]).map(|it| PACK_TURNED / f64::from(typical(it))).sum();
            let swapped = self.tiles(problem, true, self.pack(packing)).into_iter();
            tiles.extend(swapped.map(|tile| Estimate { time: tile.time * (1.0 + turning), ..tile }));
        }
        tiles.sort_by(|a, b| a.time.total_cmp(&b.time));
        tiles.dedup();
        tiles.truncate(CANDIDATES);
        let [batch, rows, columns] =
            [&Size::product(&problem.batch), &problem.rows, &problem.columns].map(|size| f64::from(typical(size)));
        (tiles, batch * (rows + self.pack(problem.right)) * columns / f64::from(self.lanes) / self.threads as f64)
    }
}

impl Attempt<'_> {
    fn processor(&self, cpu: &CpuTarget) -> Processor {
        let (isa, threads) = (cpu.isa(), self.settings.threads.max(1).into());
        let panel = if matches!(isa, Isa::Avx512 | Isa::Neon) { 4 } else { 2 };
        let element_bytes = if self.site.dtype() == DType::BF16 && cpu.has("avx512bf16") { 2 } else { 4 };
        Processor { lanes: isa.vector_bytes() / 4, panel, element_bytes, threads }
    }

    /// Refuses on processors whose speed with `dot` is not known, and where the library has a matrix unit.
    fn has_a_chance(&self, cpu: &CpuTarget, work: i64) -> Or<()> {
        let has_faster_instructions = match self.site.dtype() {
            DType::BF16 => cpu.has("amx-bf16"),
            DType::F16 => cpu.has("amx-fp16") || cpu.has("avx512fp16"),
            _ => self.settings.cpu_rounds_factors && (cpu.has("amx-bf16") || cpu.has("avx512bf16")),
        };
        SLOWER.unless(matches!(cpu.isa(), Isa::Avx512 | Isa::Avx2) && !has_faster_instructions && work >= LEAST_WORK)
    }

    /// Whether the library multiplies at no more than half the processor's speed. MKL uses AVX-512 only on Intel's
    /// processors, and without instructions for a 16-bit type PyTorch has only plain loops for it.
    fn library_is_slow(&self, cpu: &CpuTarget) -> bool {
        match self.site.dtype() {
            DType::F32 => cpu.isa() == Isa::Avx512 && cpu.cpu.starts_with("znver"),
            DType::BF16 => cpu.isa() != Isa::Avx512,
            _ => true,
        }
    }

    /// Refuses work that memory bounds, unless there is enough of it to repay a kernel.
    pub fn repays_streaming(&self, work: &Size) -> Or<()> {
        let repays =
            work.hint() >= LEAST_STREAMED && !matches!(self.target, Target::Gpu(gpu) if !self.is_measured(gpu));
        SLOWER.unless(self.chosen.map_or(repays, |place| place == 0))
    }

    /// The tile, and whether it is one of the transposed product.
    pub fn tile_product(&self, problem: &Problem) -> Or<(Contraction, bool)> {
        let rounds = matches!(self.target, Target::Gpu(_)) && self.settings.gpu_rounds_factors;
        let form = Form::Product(if rounds { Precision::Tf32 } else { Precision::Ieee });
        let ((tile, order), is_swapped) = match self.target {
            Target::Cpu(cpu) => {
                let Estimate { blocks, is_swapped, .. } = self.cpu_tile(cpu, problem)?;
                ((Tile { blocks, warps: 4, stages: 1, resident: false }, Order::Rows), is_swapped)
            }
            Target::Gpu(gpu) => (self.gpu_product(gpu, problem)?, false),
        };
        let ([rows, depth, columns], ones) = (tile.blocks, |sizes: &[Size]| vec![1; sizes.len()]);
        let blocks = [ones(&problem.batch), vec![rows], ones(&problem.taps), vec![depth, columns]].concat();
        Ok((self.tiled(form, blocks, tile, order), is_swapped))
    }

    fn cpu_tile(&self, cpu: &CpuTarget, problem: &Problem) -> Or<Estimate> {
        let (tiles, least) = self.processor(cpu).candidates(problem);
        let &tile = tiles.get(self.chosen.unwrap_or(0)).ok_or(SLOWER)?;
        if self.chosen.is_none() {
            self.has_a_chance(cpu, layout::hinted_count(&problem.sizes()))?;
            let depth = typical(&problem.depth);
            let useful = least / tile.time * f64::from(depth) / f64::from(depth.next_multiple_of(tile.blocks[1]));
            let is_large = problem.rows.hint().min(problem.columns.hint()) >= LIBRARY_WINS_FROM;
            SLOWER.unless(if problem.is_convolution {
                useful / (1.0 + TRIP / f64::from(tile.blocks[1])) >= AGAINST_CONVOLUTION
            } else if self.library_is_slow(cpu) {
                useful >= AGAINST_SLOW
            } else {
                useful >= AGAINST_TUNED && !is_large
            })?;
        }
        Ok(tile)
    }

    /// The tile of attention, which has no extras yet.
    pub fn tile_attention(&self, sight: &Sight, scale: f64) -> Or<Contraction> {
        let [batch @ .., queries, width, keys, columns] = sight.sizes else { return Err(SLOWER) };
        let tile = match self.target {
            Target::Cpu(cpu) => {
                let work = layout::hinted_count(&[batch, &[queries.clone(), keys.clone(), width + columns]].concat());
                let length = keys.as_constant().map_or(OPEN_DEPTH, |_| even_block(typical(keys), OPEN_DEPTH, 2));
                let blocks = match sight.masking {
                    Masking::Function => [FLEXIBLE_BLOCK, FLEXIBLE_BLOCK, 0],
                    _ => [self.cpu_queries(cpu, &Size::product(batch), queries, work)?, length, 0],
                };
                Tile { blocks, warps: 4, stages: 1, resident: false }
            }
            Target::Gpu(gpu) => self.gpu_attention(gpu, sight)?,
        };
        let ([height, length, _], turns_scores) = (tile.blocks, matches!(self.target, Target::Cpu(_)));
        let blocks = [&vec![1; batch.len()], &[height, typical(width), length, typical(columns)][..]].concat();
        let attention = Attention { scale: Scalar::float(DType::F32, scale), turns_scores, extras: [false; 3] };
        let order = if sight.masking == Masking::Closed && !turns_scores { Order::LastRowsFirst } else { Order::Rows };
        Ok(self.tiled(Form::Attention(attention), blocks, tile, order))
    }

    fn tiled(&self, form: Form, blocks: Vec<u32>, tile: Tile, order: Order) -> Contraction {
        let gpu = if let Target::Gpu(gpu) = self.target { Some(gpu) } else { None };
        Contraction {
            form,
            blocks: blocks.into(),
            num_warps: tile.warps,
            num_stages: tile.stages,
            workers: gpu.filter(|_| tile.resident).map(|gpu| gpu.multiprocessors),
            order,
            most_joined: if let Form::Product(_) = form { 2 } else { 1 },
            loads_windows: gpu.is_some_and(GpuTarget::copies_windows),
        }
    }

    /// The queries of one program. A vector holds their scores for one key.
    fn cpu_queries(&self, cpu: &CpuTarget, heads: &Size, queries: &Size, work: i64) -> Or<u32> {
        let (processor, count, heads) = (self.processor(cpu), typical(queries), u64::from(typical(heads)));
        let useful = |vectors: u32| {
            let each = f64::from(vectors) + if vectors < processor.panel { NARROW_PANEL } else { 0.0 } + FETCH;
            let time = processor.time(heads * u64::from(count.div_ceil(vectors * processor.lanes)), each);
            heads as f64 * f64::from(count) / f64::from(processor.lanes) / processor.threads as f64 / time
        };
        let vectors = match queries.as_constant() {
            Some(_) => (1..=4).max_by(|&a, &b| useful(a).total_cmp(&useful(b))).unwrap_or(1),
            None if count <= OPEN_ROWS => 2,
            None => processor.panel,
        };
        if self.chosen != Some(0) {
            self.has_a_chance(cpu, work)?;
            let least = MORE_PASSES * if self.library_is_slow(cpu) { AGAINST_SLOW } else { AGAINST_TUNED };
            SLOWER.unless(self.chosen.is_none() && useful(vectors) >= least)?;
        }
        Ok(vectors * processor.lanes)
    }
}

//! Plans a function's matrix products: the unit and the layouts of each, the buffers in shared memory that hold their
//! factors, which of those other warps fill ahead of time, and which products run on while their warps do other work.

mod addends;
pub mod blocks;
pub mod fragments;
mod legalize;
pub mod mfma;
pub mod outline;
mod overlap;
mod preload;
pub mod start_order;
pub mod storage;
pub mod stores;
pub mod streams;

use std::collections::BTreeMap;

use rutile_ir::{Function, GpuTarget, InstId, Op, ValueId, Values};

use crate::Analyses;
use crate::assign::coalesce::Pattern;
use crate::assign::{Pin, Pins};
use crate::layout::linear::{LinearMap, bits_of, low_bits};
use crate::layout::swizzle::MAX_VECTOR_BYTES;
use crate::layout::{Layout, Threads, index};
use fragments::{Dims, Unit};
pub use legalize::legalize;
use outline::Outline;
pub use preload::preload;
use storage::Storage;
use streams::{Ring, Stream};

/// The most of a factor that each of AMD's threads keeps in registers throughout a loop.
const MAX_KEPT_BYTES: usize = 128;

pub struct Product {
    pub unit: Unit,
    pub dims: Dims,
    /// How many of the padded columns are worked out.
    pub columns: u32,
    pub accumulator: Layout,
    pub factors: [Source; 2],
    /// If it is not waited for until the next trip of its loop: the carried value in whose registers it sums.
    pub runs_on: Option<ValueId>,
}

pub struct Source {
    pub value: ValueId,
    /// In which the unit takes it from registers.
    pub layout: Layout,
    /// Unless it is in registers already: its buffer, and how it lies there by its own index.
    pub shared: Option<(usize, Storage)>,
}

pub struct Buffer {
    /// The tile that it holds, of which the factors are views.
    pub tile: ValueId,
    pub storage: Storage,
    /// The layout from which it is best written, if that matters.
    pub writer: Option<Layout>,
    /// The products that read it, in order.
    pub readers: Vec<InstId>,
    /// The first and the last instruction of the tile's own block that is or holds one of them.
    pub span: [InstId; 2],
    /// Whether a `wgmma` is among them, and whether every one is.
    pub feeds_warpgroups: bool,
    pub feeds_only_warpgroups: bool,
    pub stream: Option<Stream>,
}

#[derive(Default)]
pub struct Plan {
    pub products: BTreeMap<InstId, Product>,
    pub buffers: Vec<Buffer>,
    pub rings: Vec<Ring>,
    pub stores: BTreeMap<InstId, stores::Store>,
    /// The streams that the warps that compute read into registers, each with its layout there.
    pub addends: BTreeMap<InstId, Layout>,
    /// Along x, if programs are to start in another order for that.
    pub longest: Option<start_order::Longest>,
}

/// Which accesses may go on beside the warps that compute.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detached {
    Nothing,
    Factors,
    FactorsAndStores,
    AddendsToo,
}

/// What planning looks at.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub function: &'a Function,
    pub outline: &'a Outline<'a>,
    pub analyses: &'a Analyses,
    pub threads: Threads,
    pub target: &'a GpuTarget,
}

impl Scene<'_> {
    fn pattern(self, op: &Op) -> Option<Pattern> {
        Pattern::of(self.function, &self.analyses.axes, op, self.target.arch)
    }
}

impl Plan {
    pub fn of(scene: Scene, detached: Detached) -> Plan {
        let Scene { function, outline, threads, target, .. } = scene;
        let count = |chosen: fn(&Op) -> bool| outline.insts.iter().filter(|&&inst| chosen(&function[inst].op)).count();
        let whole_rows = count(|op| matches!(op, Op::Dot { .. } | Op::Reduce { .. })) > 1;
        let mut plan = Plan::default();
        for &inst in &outline.insts {
            let op = &function[inst].op;
            let Some((unit, dims)) = fragments::unit(function, op, threads, target, whole_rows) else { continue };
            let accumulator = fragments::accumulator(unit, dims, threads, whole_rows);
            let is_computed = preload::load_of(function, viewed(function, op.operands()[0]).0).is_none();
            let layouts = fragments::factors(unit, dims, threads, &accumulator, is_computed);
            let factors = [0, 1].map(|side| {
                let value = op.operands()[side];
                let shared = plan.share(scene, inst, (unit, dims), side, &layouts[side]);
                Source { value, layout: layouts[side].clone(), shared }
            });
            let columns = fragments::live_columns(unit, dims, &accumulator, &function.ty(factors[1].value).shape);
            plan.products.insert(inst, Product { unit, dims, columns, accumulator, factors, runs_on: None });
        }
        if detached != Detached::Nothing {
            streams::choose(&mut plan, scene);
            plan.longest = start_order::longest(&plan, scene);
        }
        if detached >= Detached::FactorsAndStores {
            stores::choose(&mut plan, scene);
        }
        if detached == Detached::AddendsToo {
            addends::choose(&mut plan, scene);
        }
        overlap::choose(&mut plan, scene);
        plan
    }

    /// What to try next if this plan needs too much.
    pub fn modester(&self) -> Option<Detached> {
        match self.addends.is_empty() {
            true => (!self.stores.is_empty()).then_some(Detached::Factors),
            false => Some(Detached::FactorsAndStores),
        }
    }

    /// Gives a factor a buffer, unless it is a left one that was computed, and so may already lie as tensor cores want.
    /// AMD's shared memory is small, so there a left factor that a loop does not change stays in registers too.
    fn share(
        &mut self,
        scene: Scene,
        product: InstId,
        (unit, dims): (Unit, Dims),
        side: usize,
        layout: &Layout,
    ) -> Option<(usize, Storage)> {
        let Scene { function, outline, .. } = scene;
        let (value, [along_k, along_own]) = (function[product].op.operands()[side], dims.masks()[side]);
        let ((tile, to_tile), size) = (viewed(function, value), function.ty(value).dtype().bytes());
        let is_here = outline.home(tile) == outline.block_of(product);
        let stays_in_registers = match unit {
            Unit::Scalar => false,
            Unit::Mfma(_) if is_here => preload::load_of(function, tile).is_none(),
            Unit::Mfma(_) => layout.registers() * size as usize <= MAX_KEPT_BYTES,
            Unit::Mma(_) | Unit::Wgmma(_) => {
                is_here && !matches!(function.defining_op(tile), Some(Op::Load { .. } | Op::LoadWindow { .. }))
            }
        };
        if side == 0 && stays_in_registers {
            return None;
        }
        let (to_value, is_warpgroups) =
            (to_tile.inverse().expect("the views lose nothing"), matches!(unit, Unit::Wgmma(_)));
        let writer = matches!(unit, Unit::Mfma(_)).then(|| writer_of(scene, tile));
        let own = if let Some(writer) = &writer {
            Storage::between(&writer.through(&to_value, layout.index_bits()), layout, size)
        } else {
            let can_transpose = !is_warpgroups || size == 2;
            let inner =
                if can_transpose && to_tile.apply(along_own) == rows_of(scene, tile) { along_own } else { along_k };
            Storage::new(layout.index_bits(), inner, size)
        };
        let storage = own.seen_through(&to_value);
        let writer = writer.or_else(|| transposing_writer(scene, tile, &storage));

        let holder = outline.around(product).find(|&inst| outline.block_of(inst) == outline.home(tile))?;
        let known = self.buffers.iter().position(|buffer| buffer.tile == tile && buffer.storage == storage);
        let place = known.unwrap_or_else(|| {
            let (readers, span) = (Vec::new(), [holder; 2]);
            self.buffers.push(Buffer {
                tile,
                storage,
                writer,
                readers,
                span,
                feeds_warpgroups: false,
                feeds_only_warpgroups: true,
                stream: None,
            });
            self.buffers.len() - 1
        });
        let buffer = &mut self.buffers[place];
        buffer.readers.push(product);
        buffer.span[1] = holder;
        buffer.feeds_warpgroups |= is_warpgroups;
        buffer.feeds_only_warpgroups &= is_warpgroups;
        Some((place, own))
    }

    /// Whether no product reads a buffer's padding, which then needs neither zeros nor room.
    fn skips_padding(&self, buffer: &Buffer, function: &Function) -> bool {
        let skips = |reader| {
            let Product { dims, columns, factors: [left, right], .. } = &self.products[reader];
            let is_left = viewed(function, left.value).0 == buffer.tile;
            !is_left && function.ty(right.value).shape[..] == [dims.k, *columns]
        };
        buffer.feeds_only_warpgroups && buffer.readers.iter().all(skips)
    }

    /// That of a product's result, if a tile of this shape can have it and each register then holds only elements or
    /// only padding.
    fn layout_of_sums(&self, function: &Function, product: InstId, shape: &[u32]) -> Option<Layout> {
        let (&[rows, columns], sums) = (shape.last_chunk()?, function.ty(function[product].results[0]));
        let fits = sums.shape[..] == [rows, columns] && index::bits(shape) == index::bits(&sums.shape);
        let product = &self.products[&product];
        (fits && rows.is_power_of_two() && product.columns == columns).then(|| product.accumulator.clone())
    }

    /// The tiles that a product needs in registers, each with its layout unless any will do.
    fn factors_in_registers(&self, product: &Product) -> Vec<(ValueId, Option<Layout>)> {
        let needed = |source: &Source| match source.shared.as_ref().map(|(buffer, _)| &self.buffers[*buffer]) {
            None => Some((source.value, Some(source.layout.clone()))),
            Some(buffer) => buffer.stream.is_none().then(|| (buffer.tile, buffer.writer.clone())),
        };
        product.factors.iter().filter_map(needed).collect()
    }

    /// What the warps that compute read to run an instruction.
    pub fn reads(&self, function: &Function, inst: InstId) -> Values {
        match (self.products.get(&inst), &function[inst].op) {
            (Some(product), &Op::Dot { acc, .. }) => {
                self.factors_in_registers(product).into_iter().map(|(value, _)| value).chain([acc]).collect()
            }
            (_, op) => op.operands(),
        }
    }

    /// The layouts that products, addends and stores impose on the warps that compute.
    pub fn pins(&self, function: &Function, threads: Threads) -> Pins {
        let pin = |(&inst, product): (&InstId, &Product)| {
            let alike = Values::from_slice(&[function[inst].op.operands()[2], function[inst].results[0]]);
            (inst, Pin { layout: product.accumulator.clone(), alike, others: self.factors_in_registers(product) })
        };
        let as_it_lies = |(&inst, store): (&InstId, &stores::Store)| {
            (
                inst,
                Pin {
                    layout: Layout::uniform(threads),
                    alike: Values::new(),
                    others: vec![(store.tile, store.layout.clone())],
                },
            )
        };
        let as_the_sums = |(&inst, layout): (&InstId, &Layout)| {
            (inst, Pin { layout: layout.clone(), alike: function[inst].results.clone(), others: Vec::new() })
        };
        let accesses = self.stores.iter().map(as_it_lies).chain(self.addends.iter().map(as_the_sums));
        self.products.iter().map(pin).chain(accesses).collect()
    }
}

/// The layout in which a tile is best held before it goes to shared memory that has no transposing read. It is the
/// coalesced one that gives each thread neighbouring rows, so that a thread can transpose a block in its registers.
fn writer_of(scene: Scene, tile: ValueId) -> Layout {
    let (ty, threads) = (scene.function.ty(tile), scene.threads);
    match preload::load_of(scene.function, tile).and_then(|op| scene.pattern(op)) {
        Some(pattern) => {
            let [.., blocked] = pattern.layouts(threads);
            blocked
        }
        None => Layout::row_major(threads, index::bits(&ty.shape)),
    }
}

/// The layout in which a loaded tile is best held if it must lie in shared memory across its rows. A thread transposes
/// a block in its registers, and neighbouring lanes write one row of shared memory.
fn transposing_writer(scene: Scene, tile: ValueId, storage: &Storage) -> Option<Layout> {
    let (pattern, threads) = (scene.pattern(scene.function.defining_op(tile)?)?, scene.threads);
    let (ty, row) = (scene.function.ty(tile), pattern.row());
    let (index_bits, size) = (index::bits(&ty.shape), ty.dtype().bytes());
    let across = storage.linear.inputs_where(|offset| offset < storage.row_bytes);
    if across & row != 0 {
        return None;
    }
    let vector: u32 = bits_of(row).take((pattern.vector_bytes() / size).ilog2() as usize).sum();
    let spare = index_bits.checked_sub(threads.bits() + vector.count_ones())?;
    let written = bits_of(across).skip(spare.min((MAX_VECTOR_BYTES / size).ilog2()) as usize);
    let rest = low_bits(index_bits) & !across & !row;
    Some(Layout::new(threads, index_bits, written.chain(bits_of(row & !vector)).chain(bits_of(rest))))
}

/// The tile whose elements `value` only rearranges, and the map from its index to that tile's.
fn viewed(function: &Function, mut value: ValueId) -> (ValueId, LinearMap) {
    let mut map = LinearMap::identity(index::bits(&function.ty(value).shape));
    while let Some((source, step)) = index::view(function, value)
        && function.ty(source).lanes() == function.ty(value).lanes()
    {
        (value, map) = (source, map.then(&step));
    }
    (value, map)
}

/// The index bits of the axis along which a tile's elements are neighbours in memory, or likely are in registers.
fn rows_of(scene: Scene, tile: ValueId) -> u32 {
    let shape = &scene.function.ty(tile).shape;
    let loaded = scene.function.defining_op(tile).and_then(|op| scene.pattern(op));
    loaded.map_or_else(
        || index::axes(shape).next_back().map_or(0, |last| index::axis_mask(shape, last)),
        |load| load.row(),
    )
}

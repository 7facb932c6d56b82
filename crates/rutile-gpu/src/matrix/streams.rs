//! Chooses the loads that extra warps, the producers, copy into shared memory ahead of the warps that compute.
//!
//! Producers run the kernel's own control flow with only those copies left in it, so any nest of loops is pipelined,
//! across its outer trips too. A stream goes through a ring of slots, each with one mbarrier that says it is full and
//! one that says it is empty. Both sides go round a ring in program order, and never otherwise meet.

use rutile_ir::{BinaryOp, DType, Definition, Function, GpuArch, InstId, Op, Padding, Scalar, ValueId, Values, Window};

use super::storage::{ALIGNMENT, MIN_ROW_BYTES, Storage};
use super::{Buffer, Plan, Scene, rows_of};
use crate::assign::{Pin, Pins};
use crate::layout::{Threads, index};
use crate::thread::{Formula, TensorMap};

/// The least that `cp.async` copies.
const MIN_COPY_BYTES: u32 = 4;

/// A limit of `cuTensorMapEncodeTiled`.
const MAX_BLOCK_ROWS: u32 = 256;

/// A formula is a tree, so this bounds its size however its values share operands.
const MAX_FORMULA_DEPTH: u32 = 8;

/// The mbarriers of all rings lie in the first [`ALIGNMENT`] bytes of shared memory.
const MAX_RINGS: usize = 8;
const MAX_SLOTS: u32 = 8;

/// A product may still read one slot while the next is filled.
const MIN_SLOTS: u32 = 2;

pub struct Stream {
    pub load: InstId,
    pub ring: usize,
    /// Without one, the producers' threads copy it a vector at a time.
    pub tensor_map: Option<TensorMap>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Ring {
    pub slot_bytes: u32,
    /// How many slots the kernel asks for.
    pub stages: u32,
    /// Whether one lane says for its whole warp that it is done with a slot.
    pub is_released_by_warps: bool,
    /// Whether one thread fills it with tensor copies, rather than every producer with vectors.
    pub is_filled_by_maps: bool,
}

/// Where a ring lies in shared memory.
#[derive(Clone, Copy)]
pub struct Slots {
    pub count: u32,
    pub start: u32,
    /// The first of the barriers that say a slot is full, and of those that say it is empty.
    pub full: u32,
    pub empty: u32,
}

pub const BARRIER_BYTES: u32 = 8;

/// The rings with as many slots as they were asked for, and where they end.
pub fn as_asked(rings: &[Ring]) -> (Vec<Slots>, u32) {
    place(rings, |stages| stages)
}

/// The rings with as many slots as fit in `room` bytes, unless that is too few.
pub fn filling(rings: &[Ring], room: u32) -> Option<(Vec<Slots>, u32)> {
    (MIN_SLOTS..=MAX_SLOTS).rev().map(|count| place(rings, |_| count)).find(|&(_, end)| end <= room)
}

fn place(rings: &[Ring], slots: impl Fn(u32) -> u32) -> (Vec<Slots>, u32) {
    let mut end = if rings.is_empty() { 0 } else { ALIGNMENT };
    let place = |(index, ring): (usize, &Ring)| {
        let (count, start) = (slots(ring.stages).clamp(MIN_SLOTS, MAX_SLOTS), end);
        let full = index as u32 * 2 * MAX_SLOTS * BARRIER_BYTES;
        end += count * ring.slot_bytes;
        Slots { count, start, full, empty: full + MAX_SLOTS * BARRIER_BYTES }
    };
    (rings.iter().enumerate().map(place).collect(), end)
}

pub fn choose(plan: &mut Plan, scene: Scene) {
    let Scene { function, outline, .. } = scene;
    // Producers would run past a failed assertion.
    if outline.insts.iter().any(|&inst| matches!(function[inst].op, Op::Assert { .. })) {
        return;
    }
    let mut loads_of_ring: Vec<Vec<InstId>> = Vec::new();
    for place in 0..plan.buffers.len() {
        let buffer = &plan.buffers[place];
        let Some((load, stages)) = candidate(plan, buffer, scene) else { continue };
        let Some(tensor_map) = means_of_copying(buffer, load, scene) else { continue };
        let wanted = Ring {
            slot_bytes: buffer.storage.bytes(),
            stages,
            is_filled_by_maps: tensor_map.is_some(),
            is_released_by_warps: buffer.feeds_only_warpgroups,
        };
        // Loops that follow one another take turns with one ring.
        let lies_in =
            |inner, outer| outline.around(inner).any(|inst| outline.block_of(inst) == outline.block_of(outer));
        let is_free = |ring: &usize| {
            plan.rings[*ring] == wanted
                && !loads_of_ring[*ring].iter().any(|&other| lies_in(load, other) || lies_in(other, load))
        };
        let ring = (0..plan.rings.len()).find(is_free).unwrap_or(plan.rings.len());
        if ring == MAX_RINGS {
            continue;
        }
        if ring == plan.rings.len() {
            plan.rings.push(wanted);
            loads_of_ring.push(Vec::new());
        }
        loads_of_ring[ring].push(load);
        plan.buffers[place].stream = Some(Stream { load, ring, tensor_map });
    }
}

/// The load of a buffer's tile and its loop's stages, if only products beside it read the tile, and other warps can
/// work out what to load by themselves, at any time.
fn candidate(plan: &Plan, buffer: &Buffer, scene: Scene) -> Option<(InstId, u32)> {
    let Scene { function, outline, analyses, .. } = scene;
    let load = outline.definer(buffer.tile)?;
    let stages = outline.around(load).find_map(|inst| match function[inst].op {
        Op::For { options, .. } => Some(options.stages.unwrap_or(function.num_stages)),
        Op::While { .. } => Some(function.num_stages),
        _ => None,
    })?;
    let mut views = vec![buffer.tile];
    while let Some(view) = views.pop() {
        for &user in &outline.users[view] {
            let user = user.filter(|&user| outline.block_of(user) == outline.block_of(load))?;
            match function[user].op {
                Op::Dot { acc, .. } if acc != view => {
                    let sources = plan.products[&user].factors.iter().filter(|source| source.value == view);
                    let mut held = sources.map(|source| source.shared.as_ref().map(|(held, _)| &plan.buffers[*held]));
                    held.all(|held| held.is_some_and(|held| std::ptr::eq(held, buffer))).then_some(())?;
                }
                Op::Permute(..) | Op::Reshape(_) | Op::ExpandDims(..) => views.push(function[user].results[0]),
                _ => return None,
            }
        }
    }
    let written = crate::lower::written_pointers(function);
    let is_settled = |pointer| !written.iter().any(|&written| analyses.effects.may_overlap(pointer, written));
    let is_independent = |inst: InstId| match function[inst].op {
        Op::Load { pointer, access, .. } => !access.volatile && is_settled(pointer),
        Op::LoadWindow { ref window, .. } => inst == load && is_settled(window.base),
        // Other warps would group a fold of floats otherwise, and might come to another number of trips.
        Op::Dot { .. } | Op::Reduce { .. } | Op::Scan { .. } => false,
        Op::Atomic { .. } | Op::Assembly(..) => false,
        _ => true,
    };
    let slice = outline.slice([load], |inst| function[inst].op.operands());
    slice.insts.iter().all(is_independent).then_some((load, stages))
}

/// Nothing if the tile cannot be copied as it is to lie, and otherwise the tensor map, if any, that copies it.
fn means_of_copying(buffer: &Buffer, load: InstId, scene: Scene) -> Option<Option<TensorMap>> {
    let function = scene.function;
    let (op, ty) = (&function[load].op, function.ty(buffer.tile));
    if buffer.storage != Storage::new(index::bits(&ty.shape), rows_of(scene, buffer.tile), ty.dtype().bytes()) {
        return None;
    }
    match *op {
        Op::Load { other, .. } => {
            let fills_zeros = other.is_none_or(|other| function.constant(other).is_some_and(|fill| fill.bits() == 0));
            (fills_zeros && scene.pattern(op)?.vector_bytes() >= MIN_COPY_BYTES).then_some(None)
        }
        _ => tensor_map(buffer, op, scene).map(Some),
    }
}

fn tensor_map(buffer: &Buffer, op: &Op, scene: Scene) -> Option<TensorMap> {
    let (function, GpuArch::Nvidia(capability)) = (scene.function, scene.target.arch) else { return None };
    let Op::LoadWindow { window, padding } = op else { return None };
    let (ty, row_bytes) = (function.ty(buffer.tile), buffer.storage.row_bytes);
    let [ref outer @ .., rows, columns] = ty.shape[..] else { return None };
    let fits = capability >= 90
        && *padding == Padding::Zero
        && outer.iter().all(|&extent| extent == 1)
        && rows.is_power_of_two()
        && columns.is_power_of_two()
        && rows >= 8
        && row_bytes >= MIN_ROW_BYTES;
    let formulas =
        |values: &[ValueId]| values.iter().rev().map(|&value| formula(function, value, 0)).collect::<Option<_>>();
    let element_bytes = ty.dtype().bytes();
    fits.then_some(TensorMap {
        element_bytes,
        base: formula(function, window.base, 0)?,
        extents: formulas(&window.extents)?,
        strides: formulas(&window.strides)?,
        block: [row_bytes / element_bytes, rows.min(MAX_BLOCK_ROWS)].into_iter().chain(outer.iter().copied()).collect(),
        swizzle_bytes: row_bytes,
    })
}

/// An integer or a pointer as a function of the arguments alone.
fn formula(function: &Function, value: ValueId, depth: u32) -> Option<Formula> {
    let ty = function.ty(value);
    if depth > MAX_FORMULA_DEPTH || ty.dtype().is_float() {
        return None;
    }
    if let Definition::Param(index) = function[value].definition {
        return Some(Formula::Param(index, ty.dtype()));
    }
    let inner = |operand| formula(function, operand, depth + 1);
    match *function.defining_op(value)? {
        Op::Const(scalar) => Some(Formula::Const(scalar)),
        Op::Hint(_, _, operand) => inner(operand),
        Op::Cast(operand) | Op::Bitcast(operand) => Some(Formula::Cast(Box::new(inner(operand)?), ty.dtype())),
        Op::Binary(op, a, b) => Formula::binary(op, inner(a)?, inner(b)?),
        Op::Offset(pointer, count) => {
            let size = Formula::Const(Scalar::int(DType::U64, ty.element.pointee()?.bytes()));
            let bytes = Formula::binary(BinaryOp::Mul, size, Formula::Cast(Box::new(inner(count)?), DType::U64))?;
            Formula::binary(BinaryOp::Add, inner(pointer)?, bytes)
        }
        _ => None,
    }
}

impl Plan {
    pub fn streams(&self) -> impl Iterator<Item = (&Buffer, &Stream)> {
        self.buffers.iter().filter_map(|buffer| Some((buffer, buffer.stream.as_ref()?)))
    }

    /// The windows that are not streamed, and so must become masked accesses.
    pub fn plain_windows<'a>(&self, scene: Scene<'a>) -> Vec<&'a Window> {
        let plain = scene.outline.insts.iter().filter(|&&inst| self.streams().all(|(_, stream)| stream.load != inst));
        let window = |&inst: &InstId| match &scene.function[inst].op {
            Op::LoadWindow { window, .. } | Op::StoreWindow { window, .. } => Some(&**window),
            _ => None,
        };
        plain.filter_map(window).collect()
    }

    /// The distinct tensor maps of the streams.
    pub fn tensor_maps(&self) -> Vec<TensorMap> {
        let mut maps = Vec::new();
        for map in self.streams().filter_map(|(_, stream)| stream.tensor_map.as_ref()) {
            if !maps.contains(map) {
                maps.push(map.clone());
            }
        }
        maps
    }

    /// The layouts in which producers copy.
    pub fn producers_pins(&self, scene: Scene, producers: Threads) -> Pins {
        let pin = |(_, stream): (_, &Stream)| {
            let op = &scene.function[stream.load].op;
            let layout = scene.pattern(op)?.widest(producers);
            let alike: Values = op.operands().into_iter().take(2).collect();
            Some((stream.load, Pin { layout, alike, others: Vec::new() }))
        };
        self.streams().filter_map(pin).collect()
    }
}

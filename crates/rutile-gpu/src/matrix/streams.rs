//! Chooses the loads that extra warps, the producers, copy into shared memory ahead of the warps that compute.
//!
//! Producers run the kernel's own control flow with only those copies left in it, so any nest of loops is pipelined,
//! across its outer trips too. A stream goes through a ring of slots, each with one mbarrier that says it is full and
//! one that says it is empty. Both sides go round a ring in program order, and never otherwise meet.
//!
//! Two programs that load the same windows run as a cluster. Each copies half of such a window to both, so a slot is
//! empty once the warps of both have said so.

use rutile_ir::analysis::Epilogue;
use rutile_ir::{InstId, Op, Padding, Values, Window};

use super::storage::{ALIGNMENT, Storage};
use super::{Buffer, Plan, Scene, blocks, rows_of};
use crate::assign::{Pin, Pins};
use crate::layout::{Threads, index};
use crate::pressure;
use crate::thread::TensorMap;

/// The least that `cp.async` copies.
const MIN_COPY_BYTES: u32 = 4;

/// The mbarriers of all rings lie in the first [`ALIGNMENT`] bytes of shared memory.
pub const MAX_RINGS: usize = 8;
pub const MAX_SLOTS: u32 = 8;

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
    /// Whether the two programs of a cluster fill it together.
    pub is_paired: bool,
    /// Whether it has one slot, which is filled after those of the first ring.
    pub holds_addends: bool,
}

/// Where a ring lies in shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slots {
    pub count: u32,
    pub start: u32,
    /// The first of the barriers that say a slot is full, and of those that say it is empty.
    pub full: u32,
    pub empty: u32,
}

pub const BARRIER_BYTES: u32 = 8;

/// Where the rings lie, and the tiles that tensor copies store.
#[derive(PartialEq, Eq)]
pub struct Places {
    pub rings: Vec<Slots>,
    /// Where a tile waits that is stored while the rings are in use. The last ones go where the rings were.
    pub staging: u32,
    pub end: u32,
}

impl Plan {
    /// With as many slots as the rings were asked for, but no more than `most`.
    pub fn as_asked(&self, most: u32) -> Places {
        self.place(|stages| stages.min(most))
    }

    /// The most slots that fit in `room` bytes, unless that is too few. They are more than were asked for only if
    /// the rings `may_grow`.
    pub fn filling(&self, room: u32, may_grow: bool) -> Option<Places> {
        let placed = |count: u32| if may_grow { self.place(|_| count) } else { self.as_asked(count) };
        (MIN_SLOTS..=MAX_SLOTS).rev().map(placed).find(|places| places.end <= room)
    }

    fn place(&self, slots: impl Fn(u32) -> u32) -> Places {
        let mut end = if self.rings.is_empty() { 0 } else { ALIGNMENT };
        let place = |(index, ring): (usize, &Ring)| {
            let count = if ring.holds_addends { 1 } else { slots(ring.stages).clamp(MIN_SLOTS, MAX_SLOTS) };
            let (start, full) = (end, index as u32 * 2 * MAX_SLOTS * BARRIER_BYTES);
            end += count * ring.slot_bytes;
            Slots { count, start, full, empty: full + MAX_SLOTS * BARRIER_BYTES }
        };
        let rings = self.rings.iter().enumerate().map(place).collect();
        let staging = end.max(self.staged_bytes(Epilogue::Last).map_or(0, |bytes| ALIGNMENT + bytes));
        Places { rings, staging, end: staging + self.staged_bytes(Epilogue::Repeated).unwrap_or(0) }
    }
}

/// Programs share their loads only if their tiles are small. Large ones leave the second-level cache time to spare.
pub fn choose(plan: &mut Plan, scene: Scene) {
    assign_rings(plan, scene, true);
    if plan.cluster() > 1 && plan.as_asked(MAX_SLOTS).end > pressure::shared_room(2, scene.target) {
        plan.rings.clear();
        plan.buffers.iter_mut().for_each(|buffer| buffer.stream = None);
        assign_rings(plan, scene, false);
    }
}

fn assign_rings(plan: &mut Plan, scene: Scene, pairs: bool) {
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
        let shape = &function.ty(buffer.tile).shape;
        if tensor_map.is_some() && !shape.iter().all(|it| it.is_power_of_two()) && !plan.skips_padding(buffer, function)
        {
            continue;
        }
        let may_pair = pairs && matches!(&function[load].op, Op::LoadWindow { window, .. } if window.is_paired);
        let halved = tensor_map.as_ref().filter(|_| may_pair && buffer.feeds_only_warpgroups);
        let halved = halved.and_then(|map| blocks::halved(map, function.ty(buffer.tile)));
        let (is_paired, tensor_map) = (halved.is_some(), halved.or(tensor_map));
        let wanted = Ring {
            slot_bytes: if tensor_map.is_some() {
                buffer.storage.unpadded_bytes(shape)
            } else {
                buffer.storage.bytes()
            },
            stages,
            is_filled_by_maps: tensor_map.is_some(),
            is_released_by_warps: buffer.feeds_only_warpgroups,
            is_paired,
            holds_addends: false,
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

/// The load of a buffer's tile and its loop's stages, if only products beside it read the tile.
fn candidate(plan: &Plan, buffer: &Buffer, scene: Scene) -> Option<(InstId, u32)> {
    let Scene { function, outline, .. } = scene;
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
    is_foreseeable(scene, load).then_some((load, stages))
}

/// Whether other warps can work out what to load by themselves, at any time.
pub fn is_foreseeable(Scene { function, outline, analyses, .. }: Scene, load: InstId) -> bool {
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
    slice.insts.iter().all(is_independent)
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
        Op::LoadWindow { ref window, padding: Padding::Zero } => {
            blocks::map(scene, window, ty, &buffer.storage).map(Some)
        }
        _ => None,
    }
}

impl Plan {
    pub fn streams(&self) -> impl Iterator<Item = (&Buffer, &Stream)> {
        self.buffers.iter().filter_map(|buffer| Some((buffer, buffer.stream.as_ref()?)))
    }

    /// The windows that no tensor copy moves, which must become masked accesses.
    pub fn plain_windows<'a>(&self, scene: Scene<'a>) -> Vec<&'a Window> {
        let plain =
            scene.outline.insts.iter().filter(|&&inst| {
                !self.stores.contains_key(&inst) && self.streams().all(|(_, stream)| stream.load != inst)
            });
        let window = |&inst: &InstId| match &scene.function[inst].op {
            Op::LoadWindow { window, .. } | Op::StoreWindow { window, .. } => Some(&**window),
            _ => None,
        };
        plain.filter_map(window).collect()
    }

    /// How many rings have a warp of their own, if tensor copies fill them.
    pub fn factor_rings(&self) -> usize {
        self.rings.iter().filter(|ring| !ring.holds_addends).count()
    }

    /// How many programs run as one cluster.
    pub fn cluster(&self) -> u32 {
        if self.rings.iter().any(|ring| ring.is_paired) { 2 } else { 1 }
    }

    /// The distinct tensor maps of the streams and the stores.
    pub fn tensor_maps(&self) -> Vec<TensorMap> {
        let mut maps = Vec::new();
        let loaded = self.streams().filter_map(|(_, stream)| stream.tensor_map.as_ref());
        for map in loaded.chain(self.stores.values().map(|store| &store.map)) {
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

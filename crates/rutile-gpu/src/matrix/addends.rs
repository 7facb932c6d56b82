//! Chooses the windows that meet the result of a loop of products, such as a residual, and that producers copy while
//! the loop's last trips run. The warps that compute then read them in the layout of their sums.

use rutile_ir::analysis::Epilogue;
use rutile_ir::{InstId, Op, Padding};

use super::storage::Storage;
use super::streams::{self, MAX_RINGS, MAX_SLOTS, Ring, Stream};
use super::{Buffer, Plan, Scene, blocks, rows_of};
use crate::layout::{Layout, index};
use crate::pressure;

pub fn choose(plan: &mut Plan, scene: Scene) {
    let is_shared = |bytes: u32| bytes <= pressure::shared_room(2, scene.target);
    for &load in &scene.outline.insts {
        let Some((mut buffer, layout)) = addend(plan, scene, load) else { continue };
        let Some(Op::LoadWindow { window, .. }) = scene.function.defining_op(buffer.tile) else { continue };
        let ty = scene.function.ty(buffer.tile);
        let Some(map) = blocks::map(scene, window, ty, &buffer.storage) else { continue };
        let wanted = Ring {
            slot_bytes: buffer.storage.unpadded_bytes(&ty.shape),
            stages: 1,
            is_released_by_warps: false,
            is_filled_by_maps: true,
            is_paired: false,
            holds_addends: true,
        };
        // Each is read at once, so all of one size take turns with one slot.
        let ring = plan.rings.iter().position(|ring| *ring == wanted).unwrap_or(plan.rings.len());
        if ring == plan.rings.len() {
            // It is not worth the second program of a multiprocessor.
            let before = plan.as_asked(MAX_SLOTS).end;
            if ring == MAX_RINGS || is_shared(before) && !is_shared(before + wanted.slot_bytes) {
                continue;
            }
            plan.rings.push(wanted);
        }
        buffer.stream = Some(Stream { load, ring, tensor_map: Some(map) });
        plan.buffers.push(buffer);
        plan.addends.insert(load, layout);
    }
    host_stores(plan, scene);
}

/// Has the last addend before a store keep its slot for that, which leaves room for more factors.
fn host_stores(plan: &mut Plan, Scene { outline, .. }: Scene) {
    for (&inst, store) in plan.stores.iter_mut().filter(|(_, store)| store.epilogue == Epilogue::Repeated) {
        // An addend between the two, in a nested block too, would wait for the slot that waits for the store.
        let earlier = plan.addends.keys().filter(|&&load| outline.rank(load) < outline.rank(inst));
        let Some(&last) = earlier.max_by_key(|&&load| outline.rank(load)) else { continue };
        let is_beside = |load: InstId| outline.block_of(load) == outline.block_of(inst);
        let is_final = plan.addends.keys().all(|&load| !is_beside(load) || outline.rank(load) <= outline.rank(last));
        let is_free = |buffer: &Buffer| {
            let fits = buffer.stream.as_ref().is_some_and(|it| plan.rings[it.ring].slot_bytes >= store.bytes);
            buffer.span == [last; 2] && is_beside(last) && is_final && fits
        };
        store.host = plan.buffers.iter().position(is_free);
        store.host.into_iter().for_each(|host| plan.buffers[host].span[1] = inst);
    }
}

/// The buffer of a load that follows a pipelined product of its shape, and the layout of that product's sums.
fn addend(plan: &Plan, scene: Scene, load: InstId) -> Option<(Buffer, Layout)> {
    let Scene { function, outline, .. } = scene;
    let Op::LoadWindow { padding: Padding::Zero, .. } = function[load].op else { return None };
    let (tile, block) = (function[load].results[0], outline.block_of(load));
    let (ty, bytes) = (function.ty(tile), function.ty(tile).dtype().bytes());
    let is_before = |inst: InstId| outline.block_of(inst) == block && outline.rank(inst) < outline.rank(load);
    let mut readers = plan.streams().flat_map(|(buffer, _)| &buffer.readers);
    let layout = readers.find_map(|&reader| {
        outline.around(reader).skip(1).any(is_before).then(|| plan.layout_of_sums(function, reader, &ty.shape))?
    })?;
    let is_plain = matches!(bytes, 2 | 4) && plan.buffers.iter().all(|it| it.tile != tile);
    // A program's last stores are staged over the rings.
    let is_overwritten =
        plan.stores.iter().any(|(&inst, it)| it.epilogue == Epilogue::Last && outline.rank(inst) < outline.rank(load));
    (is_plain && !is_overwritten && streams::is_foreseeable(scene, load)).then_some(())?;
    let buffer = Buffer {
        tile,
        storage: Storage::new(index::bits(&ty.shape), rows_of(scene, tile), bytes),
        writer: None,
        readers: Vec::new(),
        span: [load; 2],
        feeds_warpgroups: false,
        feeds_only_warpgroups: false,
        stream: None,
    };
    Some((buffer, layout))
}

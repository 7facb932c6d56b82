//! Chooses the windows that tensor copies store from shared memory, while the warps go on to their next tile.

use rutile_ir::analysis::{Epilogue, epilogues};
use rutile_ir::{InstId, Op, ValueId, Window};

use super::storage::Storage;
use super::{Plan, Scene, blocks};
use crate::layout::index;
use crate::thread::TensorMap;

/// A program that ends with a smaller tile is done sooner if its threads store it.
const MIN_LAST_BYTES: u32 = 8 << 10;

pub struct Store {
    pub tile: ValueId,
    pub storage: Storage,
    pub map: TensorMap,
    pub epilogue: Epilogue,
}

pub fn choose(plan: &mut Plan, scene: Scene) {
    if !plan.rings.is_empty() {
        let candidates = epilogues(scene.function, &scene.analyses.effects).into_iter();
        plan.stores.extend(candidates.filter_map(|(inst, epilogue)| Some((inst, store(scene, inst, epilogue)?))));
    }
}

fn store(scene: Scene, inst: InstId, epilogue: Epilogue) -> Option<Store> {
    let Op::StoreWindow { ref window, value: tile } = scene.function[inst].op else { return None };
    let ty = scene.function.ty(tile);
    let last_axis = index::axis_mask(&ty.shape, index::axes(&ty.shape).next_back()?);
    let storage = Storage::new(index::bits(&ty.shape), last_axis, ty.dtype().bytes());
    let map = TensorMap { is_written: true, ..blocks::map(scene, window, ty, &storage)? };
    // No block's coordinate is then negative, or wraps.
    let is_natural = |&offset: &ValueId| {
        let bounds = scene.analyses.ranges.get(offset);
        bounds.is_nonnegative() && bounds.greatest <= Window::UNBOUNDED.into()
    };
    let pays = epilogue == Epilogue::Repeated || storage.bytes() >= MIN_LAST_BYTES;
    let is_exact = window.offsets.iter().all(is_natural) && window.ends_with_a_vector(&scene.analyses.axes, ty.dtype());
    (pays && is_exact).then_some(Store { tile, storage, map, epilogue })
}

impl Plan {
    /// The stores of one kind take turns with one place.
    pub fn staged_bytes(&self, epilogue: Epilogue) -> Option<u32> {
        self.stores.values().filter(|store| store.epilogue == epilogue).map(|store| store.storage.bytes()).max()
    }
}

//! Chooses the windows that tensor copies store from shared memory, while the warps go on to their next tile.

use rutile_ir::analysis::{Epilogue, epilogues};
use rutile_ir::{InstId, Op, ValueId, Window};

use super::storage::Storage;
use super::{Plan, Scene, blocks};
use crate::layout::{Layout, index};
use crate::thread::TensorMap;

/// A program that ends with a smaller tile is done sooner if its threads store it.
const MIN_LAST_BYTES: u32 = 8 << 10;

pub struct Store {
    pub tile: ValueId,
    pub storage: Storage,
    pub map: TensorMap,
    pub epilogue: Epilogue,
    /// If it has padding, one that spares it from being staged.
    pub layout: Option<Layout>,
    pub bytes: u32,
    /// The buffer of an addend in whose slot it is staged.
    pub host: Option<usize>,
}

pub fn choose(plan: &mut Plan, scene: Scene) {
    if !plan.rings.is_empty() {
        let candidates = epilogues(scene.function, &scene.analyses.effects).into_iter();
        plan.stores =
            candidates.filter_map(|(inst, epilogue)| Some((inst, store(plan, scene, inst, epilogue)?))).collect();
    }
}

fn store(plan: &Plan, scene: Scene, inst: InstId, epilogue: Epilogue) -> Option<Store> {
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
    let mut products = plan.products.keys().filter(|_| !ty.lanes().is_power_of_two());
    let layout = products.find_map(|&product| plan.layout_of_sums(scene.function, product, &ty.shape));
    let bytes = if layout.is_some() { storage.unpadded_bytes(&ty.shape) } else { storage.bytes() };
    (pays && is_exact).then_some(Store { tile, storage, map, epilogue, layout, bytes, host: None })
}

impl Plan {
    /// The stores of one kind take turns with one place.
    pub fn staged_bytes(&self, epilogue: Epilogue) -> Option<u32> {
        self.stores
            .values()
            .filter(|store| store.epilogue == epilogue && store.host.is_none())
            .map(|store| store.bytes)
            .max()
    }
}

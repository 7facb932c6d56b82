//! Follows each pointer back to the tensors that it may come from, and holds its accesses to their storages.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Checker, Tile};
use crate::interpreter::accesses::{Reach, Run};
use crate::*;

/// The indices of parameters. A tile has several only if a choice differed among its lanes. An integer has them too,
/// since the difference of two addresses leads from one storage into another.
pub type Origins = SmallVec<[usize; 2]>;

/// Among the origins of a pointer that came from no tensor.
pub const ANYWHERE: usize = usize::MAX;

impl Checker<'_, '_> {
    pub(super) fn storage(&self, param: usize) -> Option<&Range<u64>> {
        self.checks.storages.get(param)?.as_ref()
    }

    pub(super) fn origins_of_param(&self, index: usize) -> Origins {
        let is_pointer = self.function.ty(self.function.params[index].value).is_pointer();
        is_pointer.then(|| if self.storage(index).is_some() { index } else { ANYWHERE }).into_iter().collect()
    }

    pub(super) fn derive_origins(&self, inst: InstId, mut operands: &[&Tile]) -> Origins {
        let Inst { op, results, .. } = &self.function[inst];
        match *op {
            Op::Bitcast(a) if self.function.ty(results[0]).is_pointer() && !self.function.ty(a).is_pointer() => {
                return smallvec![ANYWHERE];
            }
            Op::Compare(..) => return Origins::new(),
            Op::Select(..) if operands[1].shadow.origins != operands[2].shadow.origins => {
                let [is_first, is_second] = [1, 0].map(|bit| operands[0].lanes.contains(&bit));
                operands = &operands[if is_first { 1 } else { 2 }..if is_second { 3 } else { 2 }];
            }
            _ => {}
        }
        let mut origins = Origins::new();
        for &origin in operands.iter().flat_map(|tile| &tile.shadow.origins) {
            if !origins.contains(&origin) {
                origins.push(origin);
            }
        }
        origins
    }

    pub(super) fn check_bounds(&self, inst: InstId, origins: &Origins, reach: &Reach) -> Result<(), RunError> {
        if origins.contains(&ANYWHERE) {
            return Ok(());
        }
        let holds = |address: u64, bytes: u64| {
            let mut storages = origins.iter().filter_map(|&param| self.storage(param));
            storages.any(|storage| storage.contains(&address) && bytes <= storage.end - address)
        };
        if reach.runs.iter().all(|&Run { count, address, .. }| holds(address, count as u64 * reach.size())) {
            return Ok(());
        }
        match reach.lanes().find(|&(_, address)| !holds(address, reach.size())) {
            Some((lane, address)) => Err(self.out_of_bounds(inst, origins, reach, lane, address).into()),
            None => Ok(()),
        }
    }
}

//! Moves tiles from one layout to another by the cheapest means: within each thread, by shuffles, or through shared
//! memory.

use rutile_ir::DType;

use super::{Lanes, Lowering};
use crate::emit::class_of;
use crate::layout::Layout;
use crate::layout::linear::{LinearMap, bits_of};
use crate::thread::{Arithmetic, Class, Operand, Shuffle};

/// A trip through shared memory costs about this many shuffles, or two for each register if that is more.
const CHEAP_SHUFFLES: usize = 16;

/// Where, within its own warp, a thread finds the elements that another layout gives it.
struct Route<'a> {
    from: &'a Layout,
    lanes: &'a [Operand],
    class: Class,
    /// The lane to read, unless that is always the thread's own.
    lane: Option<Operand>,
}

impl Lowering<'_> {
    pub(super) fn convert(&mut self, tiles: &[(DType, Lanes)], from: &Layout, to: &Layout) -> Vec<Lanes> {
        // A shuffle reads one register in all lanes, so each of these thread bits doubles the shuffles.
        let choosers: Vec<(u32, u32)> = (bits_of(u32::MAX).zip(to.threads().images().iter().copied()))
            .filter(|(_, image)| image & from.register_mask() != 0)
            .collect();
        let is_local = from.thread_covers(to);
        let shuffles_suffice = choosers.len() <= 1 || to.registers() << choosers.len() <= CHEAP_SHUFFLES;
        if !(is_local || from.warp_covers(to) && shuffles_suffice) {
            return self.exchange(tiles, from, to);
        }
        let lane_of = |index: u32| -> u32 {
            from.lanes().iter().enumerate().map(|(bit, image)| u32::from(index & image != 0) << bit).sum()
        };
        let own_copy = |bit: usize| u32::from(from.lanes().get(bit) == Some(&0)) << bit;
        let holders: LinearMap =
            to.threads().images().iter().enumerate().map(|(bit, &image)| lane_of(image) ^ own_copy(bit)).collect();
        let first_holder = (!is_local).then(|| self.emit.of_thread(&holders));
        let convert_one = |(dtype, lanes): &(DType, Lanes)| {
            let fetch = |index| {
                let flip = Operand::Imm(lane_of(index).into());
                let lane = first_holder.map(|first| self.emit.integer(Arithmetic::Xor, DType::U32, first, flip));
                self.fetch(&Route { from, lanes, class: class_of(*dtype), lane }, index, &choosers)
            };
            to.indices().map(fetch).collect()
        };
        tiles.iter().map(convert_one).collect()
    }

    /// The element at `index`, plus the image of each of the `choosers` that the thread's number has.
    fn fetch(&mut self, route: &Route, index: u32, choosers: &[(u32, u32)]) -> Operand {
        let Some((&(bit, image), rest)) = choosers.split_first() else {
            let held = route.lanes[route.from.register_of(index)];
            return route.lane.map_or(held, |lane| self.emit.shuffle(Shuffle::Index, held, lane));
        };
        let [without, with] = [index, index | image].map(|index| self.fetch(route, index, rest));
        let lacks = self.emit.thread_lacks(bit);
        self.emit.select(route.class, lacks, without, with)
    }
}

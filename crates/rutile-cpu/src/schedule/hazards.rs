//! Which accesses to memory may pass one another, or share a loop.

use cranelift_entity::SecondaryMap;
use rutile_ir::analysis::Effects;
use rutile_ir::{BlockId, Function, InstId, MemoryOrder, Op, ValueId};

use super::strides::Strides;
use super::uses::Use;

#[derive(Clone)]
pub struct Access {
    pub pointer: Use,
    pub writes: bool,
}

/// The instructions from `start` up to `end`, counted in source order with nested ones included.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

struct Store {
    position: usize,
    pointer: ValueId,
    volatile: bool,
}

pub struct Hazards<'a> {
    function: &'a Function,
    effects: Effects,
    pub insts: SecondaryMap<InstId, Span>,
    pub block_ends: SecondaryMap<BlockId, usize>,
    stores: Vec<Store>,
}

impl<'a> Hazards<'a> {
    pub fn of(function: &'a Function) -> Hazards<'a> {
        let (insts, block_ends, stores) = Default::default();
        let mut hazards = Hazards { function, effects: Effects::of(function), insts, block_ends, stores };
        hazards.number(function.body, 0);
        hazards
    }

    fn number(&mut self, block: BlockId, mut next: usize) -> usize {
        let function = self.function;
        for &inst in &function[block].insts {
            let start = next;
            let store = |pointer, volatile| Some(Store { position: start, pointer, volatile });
            self.stores.extend(match function[inst].op {
                Op::Store { pointer, access, .. } => store(pointer, access.volatile),
                Op::Atomic { pointer, ordering, .. } => store(pointer, ordering.order != MemoryOrder::Relaxed),
                _ => None,
            });
            next = function[inst].op.blocks().into_iter().fold(start + 1, |next, nested| self.number(nested, next));
            self.insts[inst] = Span { start, end: next };
        }
        self.block_ends[block] = next;
        next
    }

    /// Whether a load might read something else if it ran at `position`. A volatile store or an ordered atomic
    /// access may hand any memory to another program.
    pub fn is_clobbered(&self, load: InstId, pointer: ValueId, position: usize) -> bool {
        let later = &self.stores[self.stores.partition_point(|store| store.position < self.insts[load].start)..];
        let mut between = later.iter().take_while(|store| store.position < position);
        between.any(|store| store.volatile || self.effects.may_overlap(pointer, store.pointer))
    }

    pub fn conflict(&self, a: &Access, b: &Access) -> bool {
        (a.writes || b.writes) && self.effects.may_overlap(a.pointer.value, b.pointer.value)
    }

    /// Whether two accesses may run lane by lane in one nest of this rank. A nest loads before it stores.
    pub fn may_share_nest(&self, earlier: &Access, later: &Access, rank: usize, strides: &Strides) -> bool {
        let lanes_pair_off = || {
            earlier.pointer == later.pointer
                && later.pointer.axes.len() == rank
                && strides.is_injective(self.function, later.pointer.value)
        };
        !self.conflict(earlier, later) || later.writes && (rank == 0 || lanes_pair_off())
    }
}

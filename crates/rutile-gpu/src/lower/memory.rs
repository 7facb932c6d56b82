//! Loads, stores and assertions of whole tiles in global memory.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use rutile_ir::{Access, FaultId, Function, InstId, Op, ValueId};

use super::transfer::{Place, Vector};
use super::{Lanes, Lowering};
use crate::assign::coalesce::Pattern;
use crate::barriers::{Footprint, Use};
use crate::emit::{FALSE, ZERO};
use crate::layout::{Layout, index, subsets};
use crate::thread::{self, Caching, Operand, Space};

/// The values that an instruction reads or a block yields.
pub fn used_values(function: &Function) -> EntitySet<ValueId> {
    let mut used = EntitySet::new();
    function.walk(function.body, &mut |inst| {
        let op = &function[inst].op;
        used.extend(op.blocks().iter().flat_map(|&block| function[block].yields.clone()).chain(op.operands()));
    });
    used
}

/// The pointers to what may be written while a function runs. A volatile load may be a wait for another kernel or the
/// host, which may write anything that the function reads, and inline assembly may write it by itself. An atomic whose
/// result is used may be such a wait for the reads that can come after it.
pub fn written_pointers(function: &Function) -> Vec<ValueId> {
    let (mut pointers, mut read, mut first_unsettled) = (Vec::new(), Vec::new(), usize::MAX);
    let used = used_values(function);
    for &outermost in &function[function.body].insts {
        let earlier = read.len();
        let mut visit = |inst: InstId| {
            let op = &function[inst].op;
            pointers.extend(op.writes_through());
            read.extend(op.reads_through());
            first_unsettled = match op {
                Op::Load { .. } | Op::Assembly(..) if op.has_effect() => 0,
                Op::Atomic { .. } if used.contains(function[inst].results[0]) => first_unsettled.min(earlier),
                _ => first_unsettled,
            };
        };
        visit(outermost);
        function[outermost].op.blocks().into_iter().for_each(|block| function.walk(block, &mut visit));
    }
    pointers.extend(read.into_iter().skip(first_unsettled));
    pointers
}

/// One instruction of an access: its place, the index of its first lane in thread 0, and the registers of its lanes.
pub struct Piece {
    pub place: Place,
    pub first: u32,
    pub registers: Vec<usize>,
}

impl Lowering<'_> {
    /// Whether each register holds an element for which `mask` is true.
    pub(super) fn is_active(&mut self, tile: ValueId, mask: Option<ValueId>, layout: &Layout) -> Vec<Operand> {
        let shape = &self.function.ty(tile).shape;
        let mut active = self.is_element(shape, layout, index::axes(shape));
        if let Some(mask) = mask {
            for (active, &mask) in active.iter_mut().zip(self.get(mask, layout).iter()) {
                *active = self.emit.both(*active, mask);
            }
        }
        active
    }

    /// Splits an access into vectors, each of which goes by the address and the mask of its first lane. The threads
    /// that have any of the bits `idle` take no part.
    pub(super) fn pieces(
        &mut self,
        inst: InstId,
        pointer: ValueId,
        mask: Option<ValueId>,
        caching: Caching,
        idle: u32,
    ) -> Vec<Piece> {
        let layout = self.assignment.of_inst(inst);
        let pattern = Pattern::of(self.function, &self.analyses.axes, &self.function[inst].op, self.arch);
        let vector = pattern.map_or(0, |pattern| pattern.vector_in(layout));
        let (pointers, active) = (self.get(pointer, layout), self.is_active(pointer, mask, layout));
        let takes_part = self.emit.thread_lacks(idle);
        let piece = |first: u32| {
            let registers: Vec<_> = subsets(vector).map(|along| layout.register_of(first | along)).collect();
            let guard = self.emit.both(takes_part, active[registers[0]]);
            let address = self.emit.address(Space::Global, pointers[registers[0]]);
            Piece { place: Place { address, caching, guard }, first, registers }
        };
        subsets(layout.register_mask() & !vector).map(piece).collect()
    }

    fn caching(&self, pointer: ValueId, access: Access) -> Caching {
        if access.volatile {
            Caching::Volatile
        } else if self.written.iter().any(|&written| self.analyses.effects.may_overlap(pointer, written)) {
            Caching::Coherent(access.eviction)
        } else {
            Caching::ReadOnly(access.eviction)
        }
    }

    pub(super) fn load(&mut self, inst: InstId) {
        let Op::Load { pointer, mask, other, access } = self.function[inst].op else { unreachable!("not a load") };
        let (layout, result) = (self.assignment.of_inst(inst), self.function[inst].results[0]);
        let dtype = self.dtype(result);
        // Copies of a volatile lane could differ, so one thread reads it and tells the others.
        let idle = if access.volatile { layout.copies() } else { 0 };
        let pieces = self.pieces(inst, pointer, mask, self.caching(pointer, access), idle);
        let mut lanes = other.map_or_else(|| vec![ZERO; layout.registers()], |other| self.get(other, layout).to_vec());
        self.announce(Footprint::Global {
            kind: Use::Read,
            pointer,
            layout: layout.clone(),
            volatile: access.volatile,
        });
        let mut loaded: FxHashMap<(Place, Vector), Vector> = FxHashMap::default();
        for Piece { place, registers, .. } in pieces {
            let otherwise: Vector = registers.iter().map(|&register| lanes[register]).collect();
            let vector =
                loaded.entry((place, otherwise.clone())).or_insert_with(|| self.read(place, dtype, &otherwise));
            for (&register, &lane) in registers.iter().zip(vector.iter()) {
                lanes[register] = lane;
            }
        }
        let lanes: Lanes = lanes.into();
        let lanes = if idle == 0 { lanes } else { self.exchange(&[(dtype, lanes)], layout, layout).remove(0) };
        self.define(result, layout, lanes);
    }

    pub(super) fn store(&mut self, inst: InstId) {
        let Op::Store { pointer, value, mask, access } = self.function[inst].op else { unreachable!("not a store") };
        let layout = self.assignment.of_inst(inst);
        let lanes = self.get(value, layout);
        let pieces = self.pieces(inst, pointer, mask, self.caching(pointer, access), layout.copies());
        self.announce(Footprint::Global {
            kind: Use::Write,
            pointer,
            layout: layout.clone(),
            volatile: access.volatile,
        });
        for Piece { place, registers, .. } in pieces {
            let vector: Vector = registers.iter().map(|&register| lanes[register]).collect();
            self.write(place, self.dtype(value), &vector);
        }
    }

    pub(super) fn assert(&mut self, inst: InstId, condition: ValueId, fault: FaultId) {
        let layout = self.assignment.of_inst(inst);
        let (holds, active) = (self.get(condition, layout), self.is_active(condition, None, layout));
        let mut failures: Vec<Operand> = Vec::new();
        for (&holds, &active) in holds.iter().zip(&active) {
            let fails = self.emit.not(holds);
            failures.push(self.emit.both(fails, active));
        }
        failures.sort();
        failures.dedup();
        let any = failures.into_iter().fold(FALSE, |any, fails| self.emit.either(any, fails));
        // A condition that every thread checks whole stops each of them by itself.
        if any != FALSE && layout.threads().reach() != 0 {
            self.announce(Footprint::Assertion);
        }
        self.emit.push_if(any, thread::Op::Fail(fault));
    }
}

//! Passes tiles between the threads of a program through shared memory.
//!
//! Nothing stays there: each trip writes a buffer, and reads it after a barrier. Successive trips get different
//! buffers while those are small, so that one trip's barrier also frees the buffer of the trip before.

use std::ops::Range;

use rutile_ir::{DType, ValueId};

use super::transfer::{Place, Vector};
use super::{Lanes, Lowering, Tile};
use crate::barriers::{Footprint, Use};
use crate::emit::{TRUE, ZERO};
use crate::layout::linear::{bits_of, deposit, low_bits};
use crate::layout::swizzle::{MAX_VECTOR_BYTES, Swizzle};
use crate::layout::{Layout, index, subsets};
use crate::thread::{Arithmetic, Caching, Operand, Space, Special};

/// Buffers follow one another up to this size. It leaves room for a multiprocessor's fill of programs.
const RING_BYTES: u32 = 8 << 10;

/// A larger tile goes in rounds, if its layouts allow.
const ROUND_BYTES: u32 = 32 << 10;

#[derive(Default)]
pub struct Allocator {
    next: u32,
    pub peak: u32,
}

impl Allocator {
    fn buffer(&mut self, bytes: u32) -> Range<u32> {
        let start = if self.next.saturating_add(bytes) <= RING_BYTES { self.next } else { 0 };
        self.next = start + bytes;
        self.peak = self.peak.max(self.next);
        start..self.next
    }
}

fn tile_bytes(dtype: DType, elements: u32) -> u32 {
    (dtype.bytes() * elements).next_multiple_of(MAX_VECTOR_BYTES)
}

/// Whether every register of every thread holds one constant.
fn is_constant(lanes: &Lanes) -> bool {
    matches!(lanes[0], Operand::Imm(_)) && lanes.iter().all(|lane| *lane == lanes[0])
}

impl Lowering<'_> {
    fn shared_place(&mut self, start: u32, offset: Operand, guard: Operand) -> Place {
        let base = self.emit.special(Special::SharedBase);
        let base = self.emit.integer(Arithmetic::Add, DType::U32, base, Operand::Imm(start.into()));
        let pointer = self.emit.integer(Arithmetic::Add, DType::U32, base, offset);
        Place { address: self.emit.address(Space::Shared, pointer), caching: Caching::PLAIN, guard }
    }

    /// Converts tiles between any two layouts. Of the threads that hold copies, only the first is read.
    pub(super) fn exchange(&mut self, tiles: &[(DType, Lanes)], from: &Layout, to: &Layout) -> Vec<Lanes> {
        let bytes: u64 = tiles.iter().map(|(dtype, _)| u64::from(dtype.bytes()) << from.index_bits()).sum();
        let halvings = bytes.div_ceil(ROUND_BYTES.into()).next_power_of_two().ilog2();
        let rounds: u32 = bits_of(from.register_mask() & to.register_mask()).rev().take(halvings as usize).sum();
        let (within, part_from, part_to) =
            (low_bits(from.index_bits()) & !rounds, from.without(rounds), to.without(rounds));
        let mut converted = vec![vec![ZERO; to.registers()]; tiles.len()];
        for round in subsets(rounds) {
            let part_of = |lanes: &Lanes| -> Lanes {
                part_from.indices().map(|at| lanes[from.register_of(round | deposit(at, within))]).collect()
            };
            let parts: Vec<_> = tiles.iter().map(|(dtype, lanes)| (*dtype, part_of(lanes))).collect();
            for (whole, part) in converted.iter_mut().zip(self.exchange_at_once(&parts, &part_from, &part_to)) {
                for (at, lane) in part_to.indices().zip(part) {
                    whole[to.register_of(round | deposit(at, within))] = lane;
                }
            }
        }
        converted.into_iter().map(Lanes::from).collect()
    }

    fn exchange_at_once(&mut self, tiles: &[(DType, Lanes)], from: &Layout, to: &Layout) -> Vec<Vec<Operand>> {
        let mut converted: Vec<_> = tiles.iter().map(|(_, lanes)| vec![lanes[0]; to.registers()]).collect();
        let mut bytes = 0u32;
        let mut moving = Vec::new();
        for ((dtype, lanes), into) in tiles.iter().zip(&mut converted).filter(|((_, lanes), _)| !is_constant(lanes)) {
            moving.push((*dtype, lanes, into, bytes, Swizzle::new(from, to, dtype.bytes())));
            bytes = bytes.saturating_add(tile_bytes(*dtype, 1 << from.index_bits()));
        }
        let buffer = self.shared.buffer(bytes);
        let owns = self.emit.thread_lacks(from.copies());
        self.announce(Footprint::Shared { kind: Use::Write, bytes: buffer.clone() });
        for (dtype, lanes, _, start, swizzle) in &moving {
            for (place, registers) in self.swizzled(buffer.start + start, swizzle, from, owns) {
                self.write(place, *dtype, &registers.iter().map(|&register| lanes[register]).collect::<Vector>());
            }
        }
        self.announce(Footprint::Shared { kind: Use::Read, bytes: buffer.clone() });
        for (dtype, _, into, start, swizzle) in moving {
            for (place, registers) in self.swizzled(buffer.start + start, &swizzle, to, TRUE) {
                let vector = self.read(place, dtype, &Vector::from_elem(ZERO, registers.len()));
                registers.into_iter().zip(vector).for_each(|(register, lane)| into[register] = lane);
            }
        }
        converted
    }

    /// The place of each of a thread's vectors, and the registers of its lanes.
    fn swizzled(&mut self, start: u32, swizzle: &Swizzle, layout: &Layout, guard: Operand) -> Vec<(Place, Vec<usize>)> {
        let (vector, thread_offsets) = (swizzle.vector_of(layout), layout.threads().then(&swizzle.offsets));
        let own = self.emit.of_thread(&thread_offsets);
        let piece = |first: u32| {
            // Only the bits that the thread's number also sets need an xor. The others add, at no cost.
            let offset = swizzle.offsets.apply(first);
            let [mixed, added] = [offset & thread_offsets.reach(), offset & !thread_offsets.reach()];
            let mixed = self.emit.integer(Arithmetic::Xor, DType::U32, own, Operand::Imm(mixed.into()));
            let registers =
                (0..1 << vector.images().len()).map(|along| layout.register_of(first | vector.apply(along)));
            (self.shared_place(start + added, mixed, guard), registers.collect())
        };
        subsets(layout.register_mask() & !vector.reach()).map(piece).collect()
    }

    /// A reshape that moves the padding, and so is no linear map: the elements are laid down in order, without it.
    pub(super) fn reshape_padded(&mut self, source: ValueId, result: ValueId, layout: &Layout) -> Lanes {
        let (from, to) = (self.function.ty(source), self.function.ty(result));
        let Tile { layout: held, lanes } = self.tiles[source][0].clone();
        let buffer = self.shared.buffer(tile_bytes(to.dtype(), to.lanes() as u32));
        let mut places = |shape: &[u32], layout: &Layout, idle: u32| -> Vec<Place> {
            let (ordinals, takes_part) = (self.ordinals(shape, layout), self.emit.thread_lacks(idle));
            let inside = self.is_element(shape, layout, index::axes(shape));
            let place = |(ordinal, inside)| {
                let offset =
                    self.emit.integer(Arithmetic::Mul, DType::U32, ordinal, Operand::Imm(to.dtype().bytes().into()));
                let guard = self.emit.both(takes_part, inside);
                self.shared_place(buffer.start, offset, guard)
            };
            ordinals.into_iter().zip(inside).map(place).collect()
        };
        let (written, read) = (places(&from.shape, &held, held.copies()), places(&to.shape, layout, 0));
        self.announce(Footprint::Shared { kind: Use::Write, bytes: buffer.clone() });
        for (place, &lane) in written.into_iter().zip(lanes.iter()) {
            self.write(place, to.dtype(), &[lane]);
        }
        self.announce(Footprint::Shared { kind: Use::Read, bytes: buffer });
        read.into_iter().map(|place| self.read(place, to.dtype(), &[ZERO])[0]).collect()
    }
}

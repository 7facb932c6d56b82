//! Passes tiles between the threads of a program through shared memory.
//!
//! Nothing stays there: each trip writes a buffer, and reads it after a barrier. Successive trips get different
//! buffers while those are small, so that one trip's barrier also frees the buffer of the trip before.

use std::ops::Range;

use rutile_ir::DType;

use super::transfer::{Place, Vector};
use super::{Lanes, Lowering};
use crate::barriers::{Footprint, Use};
use crate::emit::{TRUE, ZERO};
use crate::layout::linear::{LinearMap, bits_of, deposit, extract, low_bits};
use crate::layout::swizzle::{MAX_VECTOR_BYTES, Swizzle};
use crate::layout::{Layout, subsets};
use crate::matrix::storage;
use crate::thread::{Address, Arithmetic, Caching, Operand, Space, Special};

/// Buffers follow one another up to this size. It leaves room for a multiprocessor's fill of programs.
const RING_BYTES: u32 = 8 << 10;

/// A larger tile goes in rounds, if its layouts allow.
const ROUND_BYTES: u32 = 32 << 10;

/// Sizes stop growing here, so that no offset overflows before the kernel is refused.
const BEYOND_ANY_GPU: u32 = 1 << 29;

pub struct Allocator {
    start: u32,
    /// The factors that products are yet to read, by their buffers. Trips go above them all.
    held: Vec<(usize, Range<u32>)>,
    /// Where the last trip ended.
    next: u32,
    pub peak: u32,
}

impl Allocator {
    pub fn new(start: u32) -> Allocator {
        Allocator { start, held: Vec::new(), next: start, peak: start }
    }

    fn floor(&self) -> u32 {
        self.held.last().map_or(self.start, |(_, bytes)| bytes.end)
    }

    fn claim(&mut self, start: u32, bytes: u32) -> Range<u32> {
        self.next = start.saturating_add(bytes).min(BEYOND_ANY_GPU);
        self.peak = self.peak.max(self.next);
        start..self.next
    }

    pub fn buffer(&mut self, bytes: u32) -> Range<u32> {
        let (floor, next) = (self.floor(), self.next.max(self.floor()));
        self.claim(if (next - floor).saturating_add(bytes) <= RING_BYTES { next } else { floor }, bytes)
    }

    pub fn hold(&mut self, buffer: usize, bytes: u32) -> Range<u32> {
        let bytes = self.claim(self.floor().next_multiple_of(storage::ALIGNMENT), bytes);
        self.held.push((buffer, bytes.clone()));
        bytes
    }

    pub fn held(&self, buffer: usize) -> Option<Range<u32>> {
        self.held.iter().find(|(held, _)| *held == buffer).map(|(_, bytes)| bytes.clone())
    }

    pub fn free(&mut self, buffer: usize) {
        self.held.retain(|(held, _)| *held != buffer);
        self.next = self.floor();
    }
}

pub fn tile_bytes(dtype: DType, elements: u32) -> u32 {
    (dtype.bytes() * elements).next_multiple_of(MAX_VECTOR_BYTES)
}

/// Whether every register of every thread holds one constant.
fn is_constant(lanes: &Lanes) -> bool {
    matches!(lanes[0], Operand::Imm(_)) && lanes.iter().all(|lane| *lane == lanes[0])
}

impl Lowering<'_> {
    /// The address at `offset + added` in the program's shared memory.
    pub(super) fn shared_address(&mut self, offset: Operand, added: u32) -> Address {
        let base = self.emit.special(Special::SharedBase);
        let base = self.emit.integer(Arithmetic::Add, DType::U32, base, Operand::Imm(added.into()));
        let pointer = self.emit.integer(Arithmetic::Add, DType::U32, base, offset);
        self.emit.address(Space::Shared, pointer)
    }

    /// The place at `offset` xor the thread's own of `thread_offsets`, in the buffer at `start`.
    pub(super) fn swizzled_place(
        &mut self,
        start: Operand,
        thread_offsets: &LinearMap,
        offset: u32,
        guard: Operand,
    ) -> Place {
        // Only the bits that the thread's number also sets need an xor. The others add, at no cost.
        let [mixed, added] = [offset & thread_offsets.reach(), offset & !thread_offsets.reach()];
        let own = self.emit.of_thread(thread_offsets);
        let mixed = self.emit.integer(Arithmetic::Xor, DType::U32, own, Operand::Imm(mixed.into()));
        let offset = self.emit.integer(Arithmetic::Add, DType::U32, mixed, start);
        Place { address: self.shared_address(offset, added), caching: Caching::PLAIN, guard }
    }

    /// Converts tiles between any two layouts. Of the threads that hold copies, only the first is read.
    pub(super) fn exchange(&mut self, tiles: &[(DType, Lanes)], from: &Layout, to: &Layout) -> Vec<Lanes> {
        self.exchange_flipped(tiles, [from, to], 0)
    }

    /// As [`Self::exchange`], but an element's index changes in the bits `flip`, which lie in the threads of `to`.
    pub(super) fn exchange_flipped(
        &mut self,
        tiles: &[(DType, Lanes)],
        [from, to]: [&Layout; 2],
        flip: u32,
    ) -> Vec<Lanes> {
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
            for (whole, part) in
                converted.iter_mut().zip(self.exchange_at_once(&parts, [&part_from, &part_to], extract(flip, within)))
            {
                for (at, lane) in part_to.indices().zip(part) {
                    whole[to.register_of(round | deposit(at, within))] = lane;
                }
            }
        }
        converted.into_iter().map(Lanes::from).collect()
    }

    fn exchange_at_once(&mut self, tiles: &[(DType, Lanes)], [from, to]: [&Layout; 2], flip: u32) -> Vec<Vec<Operand>> {
        let mut converted: Vec<_> = tiles.iter().map(|(_, lanes)| vec![lanes[0]; to.registers()]).collect();
        let mut bytes = 0u32;
        let mut moving = Vec::new();
        for ((dtype, lanes), into) in tiles.iter().zip(&mut converted).filter(|((_, lanes), _)| !is_constant(lanes)) {
            moving.push((*dtype, lanes, into, bytes, Swizzle::new(from, to, dtype.bytes())));
            bytes = (bytes + tile_bytes(*dtype, 1 << from.index_bits())).min(BEYOND_ANY_GPU);
        }
        let buffer = self.shared.buffer(bytes);
        let owns = self.emit.thread_lacks(from.copies());
        self.announce(Footprint::Shared { kind: Use::Write, bytes: buffer.clone() });
        for (dtype, lanes, _, start, swizzle) in &moving {
            for (place, registers) in self.swizzled(Operand::Imm((buffer.start + start).into()), swizzle, from, owns, 0)
            {
                self.write(place, *dtype, &registers.iter().map(|&register| lanes[register]).collect::<Vector>());
            }
        }
        self.announce(Footprint::Shared { kind: Use::Read, bytes: buffer.clone() });
        for (dtype, _, into, start, swizzle) in moving {
            for (place, registers) in
                self.swizzled(Operand::Imm((buffer.start + start).into()), &swizzle, to, TRUE, flip)
            {
                let vector = self.read(place, dtype, &Vector::from_elem(ZERO, registers.len()));
                registers.into_iter().zip(vector).for_each(|(register, lane)| into[register] = lane);
            }
        }
        converted
    }

    /// The place of each of a thread's vectors, and the registers of its lanes. `flip` is xored into their indices.
    pub(super) fn swizzled(
        &mut self,
        start: Operand,
        swizzle: &Swizzle,
        layout: &Layout,
        guard: Operand,
        flip: u32,
    ) -> Vec<(Place, Vec<usize>)> {
        let (vector, thread_offsets) = (swizzle.vector_of(layout), layout.threads().then(&swizzle.offsets));
        let piece = |first: u32| {
            let registers =
                (0..1 << vector.images().len()).map(|along| layout.register_of(first | vector.apply(along)));
            (
                self.swizzled_place(start, &thread_offsets, swizzle.offsets.apply(first ^ flip), guard),
                registers.collect(),
            )
        };
        subsets(layout.register_mask() & !vector.reach()).map(piece).collect()
    }
}

//! Both ends of a stream: producers fill the slots of a ring, and the warps that compute take and free them.

use rutile_ir::{Comparison, DType, InstId, Op as TileOp};

use super::Lowering;
use crate::emit::{TRUE, ZERO};
use crate::layout::linear::low_bits;
use crate::matrix::Buffer;
use crate::matrix::streams::{BARRIER_BYTES, Stream};
use crate::thread::{Address, Arithmetic, Caching, Class, Op, Operand, Reg, Shuffle, Space, Stmt, nvidia};

/// The slot of a ring that a side takes next, and the parity of its turn round the ring.
#[derive(Clone, Copy)]
pub struct Cursor {
    slot: Reg,
    phase: Reg,
}

/// A slot that a side has taken.
struct Taken {
    start: Operand,
    full: Address,
    empty: Address,
    phase: Operand,
}

/// A slot that a product which runs on may still be reading.
#[derive(Clone, Copy)]
pub struct Unreleased {
    buffer: usize,
    /// The address of its barrier, or zero.
    barrier: Reg,
}

impl Lowering<'_> {
    pub(super) fn start_rings(&mut self) {
        for ring in 0..self.plan.rings.len() {
            // Before any loop, from which the assembler would not hoist it.
            self.serves(ring);
            let [slot, phase] = [ZERO; 2].map(|zero| self.emit.variable(Class::B32, zero));
            self.cursors.push(Cursor { slot, phase });
        }
    }

    pub(super) fn nvidia_if(&mut self, guard: Operand, op: nvidia::Op) {
        self.emit.push_if(guard, Op::Nvidia(op));
    }

    fn take(&mut self, ring: usize) -> Taken {
        let (cursor, slots) = (self.cursors[ring], self.places.rings[ring]);
        // Copies, since the emitter takes it that a register does not change within a block.
        let [slot, phase] =
            [cursor.slot, cursor.phase].map(|reg| Operand::Reg(self.emit.variable(Class::B32, reg.into())));
        let next = self.emit.integer(Arithmetic::Add, DType::U32, slot, Operand::Imm(1));
        let wraps = self.emit.compare(Comparison::Eq, DType::U32, next, Operand::Imm(slots.count.into()));
        let flipped = self.emit.integer(Arithmetic::Xor, DType::U32, phase, Operand::Imm(1));
        for (dst, wrapped, otherwise) in [(cursor.slot, ZERO, next), (cursor.phase, flipped, phase)] {
            let src = self.emit.select(Class::B32, wraps, wrapped, otherwise);
            self.emit.push(Op::Move { dst, src });
        }
        let mut scaled = |bytes: u32| self.emit.integer(Arithmetic::Mul, DType::U32, slot, Operand::Imm(bytes.into()));
        let (offset, barrier) = (scaled(self.plan.rings[ring].slot_bytes), scaled(BARRIER_BYTES));
        Taken {
            start: self.emit.integer(Arithmetic::Add, DType::U32, offset, Operand::Imm(slots.start.into())),
            full: self.shared_address(barrier, slots.full),
            empty: self.shared_address(barrier, slots.empty),
            phase,
        }
    }

    pub(super) fn acquire(&mut self, buffer: usize, stream: &Stream) {
        let Taken { start, full, empty, phase } = self.take(stream.ring);
        self.nvidia_if(TRUE, nvidia::Op::AwaitPhase { barrier: full, parity: phase });
        self.starts[buffer] = start;
        self.empties[buffer] = Some(empty);
    }

    pub(super) fn release(&mut self, buffer: usize, stream: &Stream) {
        let barrier = self.empties[buffer].take().expect("the buffer was acquired");
        // The mbarrier alone would let the next tensor copy overtake ordinary loads from the slot.
        if stream.tensor_map.is_some() && !self.plan.buffers[buffer].feeds_only_warpgroups {
            self.nvidia_if(TRUE, nvidia::Op::ProxyFence);
        }
        match self.unreleased.iter().find(|unreleased| unreleased.buffer == buffer) {
            None => self.say_empty(stream.ring, barrier, TRUE),
            Some(&Unreleased { barrier: dst, .. }) => {
                let src = self.emit.integer(
                    Arithmetic::Add,
                    DType::U32,
                    barrier.base.into(),
                    Operand::Imm(barrier.offset as u64),
                );
                self.emit.push(Op::Move { dst, src });
            }
        }
    }

    fn say_empty(&mut self, ring: usize, barrier: Address, guard: Operand) {
        if self.plan.rings[ring].is_paired {
            // The first two lanes tell a program each.
            let (rank, speaks) =
                (self.emit.thread_bits(1), self.emit.thread_lacks(low_bits(self.threads.lane_bits) - 1));
            let (base, guard) = (self.emit.fresh(Class::B32), self.emit.both(guard, speaks));
            self.nvidia_if(TRUE, nvidia::Op::InProgram { dst: base, address: barrier.base, rank });
            return self.nvidia_if(guard, nvidia::Op::ArriveInCluster(Address { base, ..barrier }));
        }
        let silent = if self.plan.rings[ring].is_released_by_warps { low_bits(self.threads.lane_bits) } else { 0 };
        let speaks = self.emit.thread_lacks(silent);
        let guard = self.emit.both(guard, speaks);
        self.nvidia_if(guard, nvidia::Op::Arrive { barrier, expected_bytes: None });
    }

    /// Before a loop: makes room for the slots that its products leave unreleased. Gives whether any product runs on.
    pub(super) fn prepare_overlap(&mut self, insts: &[InstId]) -> bool {
        let plan = self.plan;
        let runs_on = |inst: &InstId| insts.contains(inst) && self.runs_on(&plan.products[inst]).is_some();
        let is_held = |buffer: &Buffer| buffer.stream.is_some() && buffer.readers.iter().any(runs_on);
        let held: Vec<usize> = (0..plan.buffers.len()).filter(|&buffer| is_held(&plan.buffers[buffer])).collect();
        let any = plan.products.keys().any(runs_on);
        for buffer in held {
            let barrier = self.emit.variable(Class::B32, ZERO);
            self.unreleased.push(Unreleased { buffer, barrier });
        }
        any
    }

    /// Waits for all but the latest `pending` products, and frees the slots that they read.
    pub(super) fn await_products(&mut self, pending: u32) {
        self.nvidia_if(TRUE, nvidia::Op::WgmmaWait(pending));
        for Unreleased { buffer, barrier } in self.unreleased.clone() {
            let base = self.emit.variable(Class::B32, barrier.into());
            let is_held = self.emit.is_nonzero(DType::U32, base.into());
            let ring = self.plan.buffers[buffer].stream.as_ref().expect("only a stream has slots").ring;
            self.say_empty(ring, Address { space: Space::Shared, base, offset: 0 }, is_held);
            self.emit.push(Op::Move { dst: barrier, src: ZERO });
        }
    }

    /// Whether this is the warp that starts the tensor copies of a ring. The shuffle tells the assembler that all its
    /// lanes agree.
    pub(super) fn serves(&mut self, ring: usize) -> Operand {
        let warps = if self.plan.rings[ring].holds_addends { 0 } else { low_bits(self.threads.warp_bits) };
        let own = self.emit.thread_bits(low_bits(self.threads.warp_bits) << self.threads.lane_bits);
        let own = self.emit.shuffle(Shuffle::Index, own, ZERO);
        self.emit.compare(
            Comparison::Eq,
            DType::U32,
            own,
            Operand::Imm(((ring as u32 & warps) << self.threads.lane_bits).into()),
        )
    }

    /// A producer's part of a load.
    pub(super) fn fill(&mut self, buffer: &Buffer, stream: &Stream) {
        let serves = if stream.tensor_map.is_some() { self.serves(stream.ring) } else { TRUE };
        self.only_where(serves, |this| {
            let slot = this.take_empty(stream.ring);
            match &stream.tensor_map {
                Some(map) => this.load_blocks(buffer, stream, map, slot.start, slot.full),
                None => this.copy_vectors(buffer, stream.load, &slot),
            }
        });
    }

    fn take_empty(&mut self, ring: usize) -> Taken {
        let slot = self.take(ring);
        // The turn before the first counts as complete.
        let parity = self.emit.integer(Arithmetic::Xor, DType::U32, slot.phase, Operand::Imm(1));
        self.nvidia_if(TRUE, nvidia::Op::AwaitPhase { barrier: slot.empty, parity });
        slot
    }

    /// A program must outlive the other's arrivals at its mbarriers.
    pub(super) fn finish_rings(&mut self) {
        let (plan, produces) = (self.plan, self.produces);
        for ring in (0..plan.rings.len()).filter(|&ring| produces && plan.rings[ring].is_paired) {
            let serves = self.serves(ring);
            self.only_where(serves, |this| (0..this.places.rings[ring].count).for_each(|_| _ = this.take_empty(ring)));
        }
    }

    /// The lanes of a warp must agree on the condition.
    pub(super) fn only_where(&mut self, condition: Operand, build: impl FnOnce(&mut Self)) {
        let branch = condition.reg().map(|condition| (condition, self.emit.enter()));
        build(self);
        if let Some((condition, outer)) = branch {
            let then = self.emit.leave(outer);
            self.emit.statement(Stmt::If { condition, then, otherwise: Vec::new() });
        }
    }

    fn copy_vectors(&mut self, buffer: &Buffer, load: InstId, slot: &Taken) {
        let TileOp::Load { pointer, mask, .. } = self.function[load].op else { unreachable!("not a load") };
        let (layout, offsets) = (self.assignment.of_inst(load), buffer.storage.offsets());
        let (addresses, owns) = (layout.threads().then(&offsets), self.emit.thread_lacks(layout.copies()));
        for piece in self.pieces(load, pointer, mask, Caching::PLAIN, 0) {
            let bytes = piece.registers.len() as u32 * self.dtype(buffer.tile).bytes();
            let to = self.swizzled_place(slot.start, &addresses, offsets.apply(piece.first), TRUE).address;
            let read = self.emit.select(Class::B32, piece.place.guard, Operand::Imm(bytes.into()), ZERO);
            self.nvidia_if(owns, nvidia::Op::CopyAsync { to, from: piece.place.address, bytes, read });
        }
        self.nvidia_if(TRUE, nvidia::Op::ArriveAfterCopies(slot.full));
    }
}

//! From a function and the plan of its products to the body of a kernel: the code of the warps that compute, and if the
//! plan has streams, that of the producers beside it.

use cranelift_entity::PrimaryMap;
use rutile_ir::{Comparison, CompileError, DType, Function, InstId, Op as TileOp};

use crate::assign::{Assignment, Pins};
use crate::emit::{Emitter, ZERO};
use crate::layout::Threads;
use crate::lower::{self, Task};
use crate::matrix::streams::{self, BARRIER_BYTES, Slots};
use crate::matrix::{Plan, Scene};
use crate::pressure::{self, Budget};
use crate::thread::{self, Address, Arithmetic, Class, Inst, Op, Operand, Reg, Shuffle, Space, Special, Stmt, nvidia};
use crate::{barriers, dead_code, turns};

/// One warpgroup, which is the least that can give up registers.
const PRODUCER_WARP_BITS: u32 = 2;

pub struct Body {
    pub stmts: Vec<Stmt>,
    pub regs: PrimaryMap<Reg, Class>,
    pub threads: u32,
    pub shared_bytes: u32,
    pub budget: Budget,
}

/// The producers that may be added to a program.
pub fn producers(consumers: Threads) -> Threads {
    Threads { warp_bits: consumers.warp_bits.min(PRODUCER_WARP_BITS), ..consumers }
}

/// Gives nothing if the plan's streams leave too little shared memory or too few registers.
///
/// The stages that the kernel asks for decide whether two programs share a multiprocessor. The rings then take all the
/// shared memory that this leaves them, more or less than was asked for.
pub fn build(scene: Scene, plan: &Plan) -> Result<Option<Body>, CompileError> {
    let (slots, ring_bytes) = streams::as_asked(&plan.rings);
    let asked = build_with(scene, plan, &slots, ring_bytes)?;
    if slots.is_empty() {
        return Ok(Some(asked));
    }
    let room =
        pressure::shared_room(asked.budget.programs, scene.target).saturating_sub(asked.shared_bytes - ring_bytes);
    let spills = asked.budget.is_short && asked.budget.limit.is_some() && asked.budget.shares.is_none();
    let filling = streams::filling(&plan.rings, room).filter(|_| !spills);
    filling.map(|(slots, ring_bytes)| build_with(scene, plan, &slots, ring_bytes)).transpose()
}

/// `slots` are the places of the plan's rings, which take the first `ring_bytes` of shared memory.
fn build_with(scene: Scene, plan: &Plan, slots: &[Slots], ring_bytes: u32) -> Result<Body, CompileError> {
    let consumers = scene.threads;
    let threads = consumers.count() + if slots.is_empty() { 0 } else { producers(consumers).count() };
    let mut roles = Roles { scene, plan, slots, emit: Emitter::new(threads), shared_bytes: ring_bytes };
    if slots.is_empty() {
        let stmts = roles.consumers()?;
        let budget = Budget::of_alike(pressure::need(&stmts, &roles.emit.regs), threads);
        return Ok(Body { stmts, regs: roles.emit.regs, threads, shared_bytes: roles.shared_bytes, budget });
    }
    // A ring of tensor copies keeps one warp busy.
    let mut busy = producers(consumers);
    if plan.rings.iter().all(|ring| ring.is_filled_by_maps) {
        busy.warp_bits = busy.warp_bits.min(plan.rings.len().next_power_of_two().ilog2());
    }
    let mut copying = roles.producers(busy)?;
    let mut computing = roles.consumers()?;
    turns::take(&mut computing, &mut roles.emit, consumers);
    name_barriers(&mut computing, 1, consumers.count());
    name_barriers(&mut copying, 2, busy.count());

    let Roles { mut emit, shared_bytes, .. } = roles;
    let needs = [&computing, &copying].map(|stmts| pressure::need(stmts, &emit.regs));
    let budget = Budget::of_roles(needs, [consumers.count(), threads - consumers.count()], shared_bytes, scene.target);
    let outer = emit.enter();
    initialise(&mut emit, plan, slots, consumers, busy);
    let thread = emit.special(Special::ThreadId);
    let warps_first = emit.shuffle(Shuffle::Index, thread, ZERO);
    let [computes, is_busy] = [consumers.count(), consumers.count() + busy.count()].map(|end| {
        let is_below = emit.compare(Comparison::Lt, DType::U32, warps_first, Operand::Imm(end.into()));
        emit.in_register(Class::Pred, is_below)
    });
    let mut copying = vec![Stmt::If { condition: is_busy, then: copying, otherwise: Vec::new() }];
    if let Some([more, fewer]) = budget.shares {
        computing.insert(0, plain(nvidia::Op::SetRegisters { count: more, grows: true }));
        copying.insert(0, plain(nvidia::Op::SetRegisters { count: fewer, grows: false }));
    }
    emit.statement(Stmt::If { condition: computes, then: computing, otherwise: copying });
    Ok(Body { stmts: emit.leave(outer), regs: emit.regs, threads, shared_bytes, budget })
}

fn plain(op: nvidia::Op) -> Stmt {
    Stmt::Inst(Inst { guard: None, op: Op::Nvidia(op), location: None })
}

fn initialise(emit: &mut Emitter, plan: &Plan, slots: &[Slots], consumers: Threads, producers: Threads) {
    // One thread for each slot.
    let (base, thread) = (emit.special(Special::SharedBase), emit.special(Special::ThreadId));
    let own = emit.integer(Arithmetic::Mul, DType::U32, thread, Operand::Imm(BARRIER_BYTES.into()));
    let base = emit.integer(Arithmetic::Add, DType::U32, base, own);
    let base = emit.in_register(Class::B32, base);
    for (ring, slots) in plan.rings.iter().zip(slots) {
        let has_slot = emit.compare(Comparison::Lt, DType::U32, thread, Operand::Imm(slots.count.into()));
        let fillers = if ring.is_filled_by_maps { 1 } else { producers.count() };
        let releasers = if ring.is_released_by_warps { 1 << consumers.warp_bits } else { consumers.count() };
        for (first, arrivals) in [(slots.full, fillers), (slots.empty, releasers)] {
            let barrier = Address { space: Space::Shared, base, offset: first as i32 };
            emit.push_if(has_slot, Op::Nvidia(nvidia::Op::InitBarrier { barrier, arrivals }));
        }
    }
    if !plan.tensor_maps().is_empty() {
        emit.push(Op::Nvidia(nvidia::Op::ProxyFence));
    }
    emit.push(Op::Barrier);
}

/// Confines a role's barriers to its own threads.
fn name_barriers(stmts: &mut [Stmt], id: u64, threads: u32) {
    thread::walk_mut(stmts, &mut |inst| {
        if inst.op == Op::Barrier {
            inst.op = Op::Nvidia(nvidia::Op::NamedBarrier { id: Operand::Imm(id), threads, waits: true });
        }
    });
}

struct Roles<'a> {
    scene: Scene<'a>,
    plan: &'a Plan,
    slots: &'a [Slots],
    emit: Emitter,
    shared_bytes: u32,
}

impl Roles<'_> {
    fn consumers(&mut self) -> Result<Vec<Stmt>, CompileError> {
        let Scene { function, outline, threads, .. } = self.scene;
        if self.plan.products.is_empty() {
            return self.role(function, threads, &Pins::new(), false);
        }
        let is_root =
            |&inst: &InstId| function[inst].op.has_effect() || matches!(function[inst].op, TileOp::Dot { .. });
        let slice =
            outline.slice(outline.insts.iter().copied().filter(is_root), |inst| self.plan.reads(function, inst));
        self.role(&slice.cut(function), threads, &self.plan.pins(function), false)
    }

    fn producers(&mut self, threads: Threads) -> Result<Vec<Stmt>, CompileError> {
        let Scene { function, outline, .. } = self.scene;
        let slice =
            outline.slice(self.plan.streams().map(|(_, stream)| stream.load), |inst| function[inst].op.operands());
        let mut stmts =
            self.role(&slice.cut(function), threads, &self.plan.producers_pins(self.scene, threads), true)?;
        stmts.push(plain(nvidia::Op::AwaitCopies));
        Ok(stmts)
    }

    fn role(
        &mut self,
        function: &Function,
        threads: Threads,
        pins: &Pins,
        produces: bool,
    ) -> Result<Vec<Stmt>, CompileError> {
        let (analyses, arch, plan, slots) = (self.scene.analyses, self.scene.target.arch, self.plan, self.slots);
        let assignment = &Assignment::of(function, &analyses.axes, threads, arch, pins);
        let written = &lower::written_pointers(self.scene.function);
        let task = Task {
            function,
            analyses,
            assignment,
            plan,
            slots,
            written,
            threads,
            arch,
            produces,
            shared_start: self.shared_bytes,
        };
        let lower::Lowered { mut body, footprints, shared_end } = lower::lower(task, &mut self.emit)?;
        self.shared_bytes = shared_end;
        barriers::place(&mut body, &footprints, function, analyses);
        dead_code::remove(&mut body);
        Ok(body)
    }
}

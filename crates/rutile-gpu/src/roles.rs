//! From a function and the plan of its products to the body of a kernel: the code of the warps that compute, and if the
//! plan has streams, that of the producers beside it.

use cranelift_entity::PrimaryMap;
use rutile_ir::{Comparison, CompileError, DType, Function, InstId, Op as TileOp};

use crate::assign::{Assignment, Pins};
use crate::emit::{Emitter, ZERO};
use crate::layout::Threads;
use crate::lower::{self, Task};
use crate::matrix::streams::{MAX_SLOTS, Places};
use crate::matrix::{Plan, Scene};
use crate::pressure::{self, Budget};
use crate::thread::{self, Class, Inst, Op, Operand, Reg, Shuffle, Special, Stmt, nvidia};
use crate::{barriers, dead_code, startup, turns};

/// One warpgroup, which is the least that can give up registers.
const PRODUCER_WARP_BITS: u32 = 2;

/// Rings that ask for this many slots do not give them up to a store or an addend.
const SLOTS_BEFORE_STORES: u32 = 3;

/// Named barriers: one for each role, and one at which producers learn that the mbarriers are ready.
pub const CONSUMERS_BARRIER: u64 = 1;
const PRODUCERS_BARRIER: u64 = 2;
pub const STARTING_BARRIER: u64 = 3;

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
/// The stages that the kernel asks for decide whether programs share a multiprocessor. A program that has one to
/// itself fills its shared memory with slots. Others get no more than they ask for: they hide each other's waits, and
/// the further they load ahead, the further they drift from the programs that read the same tiles.
pub fn build(scene: Scene, plan: &Plan) -> Result<Option<Body>, CompileError> {
    let places = plan.as_asked(MAX_SLOTS);
    let asked = build_with(scene, plan, &places)?;
    if plan.rings.is_empty() {
        return Ok(Some(asked));
    }
    let room =
        pressure::shared_room(asked.budget.programs, scene.target).saturating_sub(asked.shared_bytes - places.end);
    let spills = asked.budget.is_short && asked.budget.limit.is_some() && asked.budget.shares.is_none();
    let starves = plan.modester().is_some() && plan.as_asked(SLOTS_BEFORE_STORES).end > room;
    let filling = plan.filling(room, asked.budget.programs == 1).filter(|_| !spills && !starves);
    match filling {
        Some(filling) if filling == places => Ok(Some(asked)),
        _ => filling.map(|places| build_with(scene, plan, &places)).transpose(),
    }
}

fn build_with(scene: Scene, plan: &Plan, places: &Places) -> Result<Body, CompileError> {
    let consumers = scene.threads;
    let threads = consumers.count() + if plan.rings.is_empty() { 0 } else { producers(consumers).count() };
    let mut roles = Roles { scene, plan, places, emit: Emitter::new(threads), shared_bytes: places.end };
    if plan.rings.is_empty() {
        let stmts = roles.consumers()?;
        let budget = Budget::of_alike(pressure::need(&stmts, &roles.emit.regs), threads);
        return Ok(Body { stmts, regs: roles.emit.regs, threads, shared_bytes: roles.shared_bytes, budget });
    }
    // A ring of tensor copies keeps one warp busy.
    let mut busy = producers(consumers);
    if plan.rings.iter().all(|ring| ring.is_filled_by_maps) {
        busy.warp_bits = busy.warp_bits.min(plan.factor_rings().next_power_of_two().ilog2());
    }
    let mut copying = roles.producers(busy)?;
    let mut computing = roles.consumers()?;
    let pauses = turns::take(&mut computing, &mut roles.emit, consumers);
    name_barriers(&mut computing, CONSUMERS_BARRIER, consumers.count());
    name_barriers(&mut copying, PRODUCERS_BARRIER, busy.count());

    let Roles { mut emit, shared_bytes, .. } = roles;
    let needs = [&computing, &copying].map(|stmts| pressure::need(stmts, &emit.regs));
    let budget =
        Budget::of_roles(needs, [consumers.count(), threads - consumers.count()], pauses, shared_bytes, scene.target);
    let outer = emit.enter();
    let thread = emit.special(Special::ThreadId);
    let warps_first = emit.shuffle(Shuffle::Index, thread, ZERO);
    let mut idle = Vec::new();
    startup::initialise(&mut emit, plan, places, [consumers, busy], warps_first);
    startup::synchronise(&mut emit, plan, [consumers, busy], [&mut computing, &mut copying, &mut idle]);
    let [computes, is_busy] = [consumers.count(), consumers.count() + busy.count()].map(|end| {
        let is_below = emit.compare(Comparison::Lt, DType::U32, warps_first, Operand::Imm(end.into()));
        emit.in_register(Class::Pred, is_below)
    });
    let mut copying = vec![Stmt::If { condition: is_busy, then: copying, otherwise: idle }];
    if let Some([more, fewer]) = budget.shares {
        // After their arrival at the starting barrier, if any.
        computing
            .insert(usize::from(plan.cluster() == 1), plain(nvidia::Op::SetRegisters { count: more, grows: true }));
        copying.insert(0, plain(nvidia::Op::SetRegisters { count: fewer, grows: false }));
    }
    emit.statement(Stmt::If { condition: computes, then: computing, otherwise: copying });
    Ok(Body { stmts: emit.leave(outer), regs: emit.regs, threads, shared_bytes, budget })
}

pub fn plain(op: nvidia::Op) -> Stmt {
    Stmt::Inst(Inst { guard: None, op: Op::Nvidia(op), location: None })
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
    places: &'a Places,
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
        self.role(&slice.cut(function), threads, &self.plan.pins(function, threads), false)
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
        let (analyses, arch, plan, places) = (self.scene.analyses, self.scene.target.arch, self.plan, self.places);
        let assignment = &Assignment::of(function, &analyses.axes, threads, arch, pins);
        let written = &lower::written_pointers(self.scene.function);
        let task = Task {
            function,
            analyses,
            assignment,
            plan,
            places,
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

//! Adds to thread IR the prefetches by which each program fetches, into the second cache, what a later one will load.
//!
//! A program that loads a tile and then waits at barriers has no load in flight for most of its life, and the
//! programs that fit beside it may be too few to keep memory busy. Programs start in order along x, so each also
//! works out the addresses and masks of the one a fixed distance ahead. Only bytes that will be loaded are fetched.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rutile_ir::{Axis, Comparison, DType, GpuTarget};

use crate::thread::{self, Address, Arithmetic, Caching, Class, Inst, Op, Operand, Reg, Space, Special, Stmt, nvidia};

/// How far ahead to fetch, for each multiprocessor: about what memory delivers to it within one access's latency.
const BYTES_AHEAD: u32 = 32 << 10;

/// Narrower loads would need a prefetch for too few bytes.
const MIN_LOAD_BYTES: u32 = 8;

const X: Axis = Axis(0);

pub fn add(body: &mut Vec<Stmt>, regs: &mut PrimaryMap<Reg, Class>, threads: u32, target: &GpuTarget) {
    let is = |stmt: &Stmt, chosen: fn(&Op) -> bool| matches!(stmt, Stmt::Inst(inst) if chosen(&inst.op));
    let waits = |stmt: &Stmt| is(stmt, |op| matches!(op, Op::Barrier | Op::Shuffle { .. }));
    let Some(first_wait) = body.iter().take_while(|stmt| is(stmt, |_| true)).position(waits) else { return };
    let stores = |op: &Op| matches!(op, Op::Store { address: Address { space: Space::Global, .. }, .. });
    if body[..first_wait].iter().any(|stmt| is(stmt, stores)) {
        return;
    }
    let Some(last_load) = body[..first_wait].iter().rposition(|stmt| is(stmt, |op| matches!(op, Op::Load { .. })))
    else {
        return;
    };
    let mut writers: SecondaryMap<Reg, u32> = SecondaryMap::new();
    thread::walk(body, &mut |inst| inst.op.destinations().iter().for_each(|&dst| writers[dst] += 1));

    let (later, exists) = (regs.push(Class::B32), regs.push(Class::Pred));
    let mut ahead = Ahead { regs, later, exists, twins: SecondaryMap::new(), ops: Vec::new(), bytes: 0 };
    thread::walk(&body[..=last_load], &mut |inst| match inst.op {
        Op::Load { ty, ref dsts, address, caching } if caching != Caching::Volatile => {
            ahead.load(inst.guard, address, ty.bytes() * dsts.len() as u32);
        }
        Op::Load { .. } | Op::Atomic(_) | Op::Nvidia(nvidia::Op::Assembly(_)) => {}
        _ if inst.guard.is_none() && matches!(*inst.op.destinations(), [dst] if writers[dst] == 1) => {
            ahead.compute(&inst.op)
        }
        _ => {}
    });
    if ahead.bytes > 0 {
        let distance =
            (target.multiprocessors * BYTES_AHEAD).div_ceil(ahead.bytes * threads).max(target.multiprocessors);
        let insts = ahead.prologue(distance).into_iter().map(|op| (None, op)).chain(ahead.ops);
        // The assembler would sink the prefetches as far as the barrier, but keeps them ahead of a coherent load.
        if let Stmt::Inst(Inst { op: Op::Load { caching, .. }, .. }) = &mut body[last_load]
            && let Caching::ReadOnly(eviction) = *caching
        {
            *caching = Caching::Coherent(eviction);
        }
        body.splice(last_load..last_load, insts.map(|(guard, op)| Stmt::Inst(Inst { guard, op, location: None })));
    }
}

/// The start of a program, as a later one will run it.
struct Ahead<'a> {
    regs: &'a mut PrimaryMap<Reg, Class>,
    /// The later program's place along x, and whether the grid has it.
    later: Reg,
    exists: Reg,
    /// What holds a register's value in the later program: itself if that is the same, and nothing if it is unknown.
    twins: SecondaryMap<Reg, Option<Reg>>,
    /// Each with its guard. Most turn out dead.
    ops: Vec<(Option<Reg>, Op)>,
    /// How much each thread prefetches.
    bytes: u32,
}

impl Ahead<'_> {
    fn prologue(&mut self, distance: u32) -> [Op; 4] {
        let [own, count] = [(); 2].map(|()| self.regs.push(Class::B32));
        let args = [own.into(), Operand::Imm(distance.into())].into_iter().collect();
        [
            Op::Special { dst: own, special: Special::ProgramId(X) },
            Op::Special { dst: count, special: Special::NumPrograms(X) },
            Op::Arithmetic { function: Arithmetic::Add, ty: DType::U32, dst: self.later, args },
            Op::Compare {
                comparison: Comparison::Lt,
                ty: DType::U32,
                dst: self.exists,
                a: self.later.into(),
                b: count.into(),
            },
        ]
    }

    /// The operand in the later program.
    fn twin(&self, operand: Operand) -> Option<Operand> {
        match operand {
            Operand::Reg(reg) => self.twins[reg].map(Operand::Reg),
            Operand::Imm(_) => Some(operand),
        }
    }

    fn compute(&mut self, op: &Op) {
        let own = op.destinations()[0];
        self.twins[own] = match op {
            Op::Special { special: Special::ProgramId(X), .. } => Some(self.later),
            _ if op.sources().iter().all(|&source| self.twin(source) == Some(source)) => Some(own),
            _ => self.repeat(op),
        };
    }

    /// Runs again one of the instructions that addresses and masks are made of.
    fn repeat(&mut self, op: &Op) -> Option<Reg> {
        let mut op = op.clone();
        let (dst, operands) = match &mut op {
            Op::Arithmetic { dst, args, .. } => (dst, args.iter_mut().collect()),
            Op::Compare { dst, a, b, .. } => (dst, vec![a, b]),
            Op::Convert { dst, src, .. } => (dst, vec![src]),
            _ => return None,
        };
        for operand in operands {
            *operand = self.twin(*operand)?;
        }
        *dst = self.regs.push(self.regs[*dst]);
        let twin = *dst;
        self.ops.push((None, op));
        Some(twin)
    }

    fn load(&mut self, guard: Option<Reg>, address: Address, bytes: u32) {
        let Some(base) = self.twins[address.base].filter(|&base| base != address.base) else { return };
        let Some(wanted) = guard.map_or(Some(self.exists), |guard| self.twins[guard]) else { return };
        if address.space == Space::Global && bytes >= MIN_LOAD_BYTES {
            let (dst, args) = (self.regs.push(Class::Pred), [self.exists.into(), wanted.into()].into_iter().collect());
            self.ops.push((None, Op::Arithmetic { function: Arithmetic::And, ty: DType::Bool, dst, args }));
            self.ops.push((Some(dst), Op::Prefetch(Address { base, ..address })));
            self.bytes += bytes;
        }
    }
}

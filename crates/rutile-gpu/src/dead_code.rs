//! Removes from thread IR the instructions whose results reach no store, failure or branch.

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;

use crate::thread::{self, Caching, Inst, Op, Operand, Reg, Stmt, nvidia};

pub fn remove(body: &mut Vec<Stmt>) {
    let live = live_registers(body);
    sweep(body, &live);
}

fn has_effect(inst: &Inst) -> bool {
    match &inst.op {
        Op::Load { caching: Caching::Volatile, .. } | Op::Atomic(_) => true,
        Op::Nvidia(nvidia::Op::Assembly(assembly)) => !assembly.is_pure,
        op => op.destinations().is_empty(),
    }
}

fn reads(inst: &Inst) -> impl Iterator<Item = Reg> + use<> {
    inst.op.sources().into_iter().filter_map(Operand::reg).chain(inst.guard)
}

fn conditions(body: &[Stmt], into: &mut Vec<Reg>) {
    for stmt in body {
        if let Stmt::If { condition, then: first, otherwise: second }
        | Stmt::Loop { repeat: condition, head: first, tail: second } = stmt
        {
            into.push(*condition);
            conditions(first, into);
            conditions(second, into);
        }
    }
}

/// It marks from the effects backwards, so values that only feed themselves around a loop are dead too.
fn live_registers(body: &[Stmt]) -> EntitySet<Reg> {
    let mut writers: SecondaryMap<Reg, SmallVec<[&Inst; 2]>> = SecondaryMap::new();
    let mut pending = Vec::new();
    conditions(body, &mut pending);
    thread::walk(body, &mut |inst| {
        inst.op.destinations().iter().for_each(|&dst| writers[dst].push(inst));
        if has_effect(inst) {
            pending.extend(reads(inst));
        }
    });
    let mut live = EntitySet::new();
    while let Some(reg) = pending.pop() {
        if live.insert(reg) {
            pending.extend(writers[reg].iter().flat_map(|inst| reads(inst)));
        }
    }
    live
}

fn sweep(body: &mut Vec<Stmt>, live: &EntitySet<Reg>) {
    body.retain_mut(|stmt| match stmt {
        Stmt::Inst(inst) => has_effect(inst) || inst.op.destinations().iter().any(|&dst| live.contains(dst)),
        Stmt::If { then: first, otherwise: second, .. } | Stmt::Loop { head: first, tail: second, .. } => {
            sweep(first, live);
            sweep(second, live);
            true
        }
    });
}

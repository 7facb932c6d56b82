//! Lets a kernel start while the one before it in its stream is ending (PTX ISA, "griddepcontrol").
//!
//! Each thread waits for that kernel just before it first touches global memory, so its launch and its preparations
//! cost no time and nothing else changes. Every thread waits, so a kernel's end implies that of all before it.
//!
//! No kernel admits the next before its own programs end: those would crowd onto the multiprocessors that had room.

use crate::roles::plain;
use crate::thread::{self, Caching, Op, Space, Stmt, nvidia};

pub fn start_early(body: &mut Vec<Stmt>) {
    // What the kernel before writes is not constant throughout this one.
    thread::walk_mut(body, &mut |inst| {
        if let Op::Load { caching, .. } = &mut inst.op
            && let Caching::ReadOnly(eviction) = *caching
        {
            *caching = Caching::Coherent(eviction);
        }
    });
    wait(body);
}

fn wait(body: &mut Vec<Stmt>) {
    let first = body.iter().position(reaches_outside).unwrap_or(body.len());
    if let [Stmt::If { then, otherwise, .. }] = &mut body[first..] {
        return [then, otherwise].into_iter().for_each(wait);
    }
    body.insert(first, plain(nvidia::Op::AwaitEarlierGrids));
}

fn reaches_outside(stmt: &Stmt) -> bool {
    let mut found = false;
    thread::walk(std::slice::from_ref(stmt), &mut |inst| {
        found |= match &inst.op {
            Op::Load { address, .. } | Op::Store { address, .. } => address.space == Space::Global,
            Op::Atomic(_) | Op::Prefetch(_) | Op::Print { .. } | Op::Fail(_) => true,
            Op::Nvidia(op) => {
                use nvidia::Op::*;
                matches!(op, Assembly(_) | CopyAsync { .. } | LoadBlock { .. } | StoreBlock(_))
            }
            _ => false,
        }
    });
    found
}

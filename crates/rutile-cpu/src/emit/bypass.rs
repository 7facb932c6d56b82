//! Decides when stores go past the caches, which saves reading each line before it is overwritten.
//!
//! That pays only if the output would have left the caches before anything reads it, so the launch's size decides.

use rutile_ir::analysis::Effects;
use rutile_ir::{Function, Isa, Op, ValueId};

use crate::llvm::{Code, Node, Ty};
use crate::machine::Machine;
use crate::schedule::Schedule;

/// Three quarters of a usual last-level cache.
const LEAST_OUTPUT_BYTES: i64 = 24 << 20;

pub struct Bypass {
    effects: Effects,
    /// Their lines are in the cache by the time they are written.
    prefetched: Vec<ValueId>,
    is_possible: bool,
    programs: Node,
}

impl Bypass {
    pub fn new(code: &mut Code, function: &Function, schedule: &Schedule, machine: Machine, grid: &[Node]) -> Bypass {
        // Such stores are not ordered with others until a fence, so a kernel that signals or stops early has none.
        let mut is_possible = matches!(machine.isa, Isa::Avx512 | Isa::Avx2);
        function.walk(function.body, &mut |inst| match function[inst].op {
            Op::Load { access, .. } | Op::Store { access, .. } => is_possible &= !access.volatile,
            Op::Assert { .. } | Op::Atomic { .. } => is_possible = false,
            _ => {}
        });
        let programs = grid.iter().fold(code.constant(Ty::I64, 1), |programs, &extent| {
            let extent = code.resize(extent, 64, false);
            code.binary("mul", programs, extent)
        });
        Bypass { effects: Effects::of(function), prefetched: schedule.prefetched(), is_possible, programs }
    }

    /// Whether to bypass the caches for a store through which each program writes about this many bytes.
    pub fn applies(&self, code: &mut Code, pointer: ValueId, bytes: Node) -> Node {
        let is_unread = self
            .effects
            .params_of(pointer)
            .is_some_and(|params| !params.iter().any(|&param| self.effects.reads(param)));
        if !self.is_possible || !is_unread || self.prefetched.contains(&pointer) {
            return code.truth(false);
        }
        let total = code.binary("mul", self.programs, bytes);
        code.compare_to("uge", total, LEAST_OUTPUT_BYTES)
    }

    /// Makes the stores visible to other threads.
    pub fn finish(&self, code: &mut Code) {
        if self.is_possible {
            code.effect(Ty::VOID, "call void @llvm.x86.sse.sfence()", &[]);
        }
    }
}

//! Makes two warpgroups take turns at the tensor cores in a loop that has much arithmetic between its products, such
//! as attention's softmax. Left alone they multiply at the same time, and then both leave the tensor cores idle.
//!
//! A turn runs from the products after that arithmetic to those before it in the next trip. Each warpgroup has a named
//! barrier at which it waits for its turn, and at which the other arrives to hand it over.

use crate::emit::{Emitter, ZERO};
use crate::layout::Threads;
use crate::matrix::fragments::WARPGROUP_BITS;
use crate::thread::{Arithmetic, Inst, Op, Operand, Shuffle, Stmt, nvidia};

/// The first warpgroup's barrier. Those below belong to the roles.
const FIRST_BARRIER: u64 = 4;

/// Shorter stretches are not worth two barriers.
const MIN_INSTRUCTIONS: usize = 128;

/// Gives whether there is such a loop.
pub fn take(body: &mut Vec<Stmt>, emit: &mut Emitter, consumers: Threads) -> bool {
    if consumers.warp_bits != WARPGROUP_BITS + 1 {
        return false;
    }
    let outer = emit.enter();
    let (ty, second) = (rutile_ir::DType::U32, consumers.count() / 2);
    let (is_first, place) = (emit.thread_lacks(second), emit.thread_bits(second));
    let is_second = emit.not(is_first);
    let place = emit.integer(Arithmetic::Shr, ty, place, Operand::Imm(second.ilog2().into()));
    let place = emit.shuffle(Shuffle::Index, place, ZERO);
    let [own, other] = [0, 1].map(|flip| emit.integer(Arithmetic::Xor, ty, place, Operand::Imm(FIRST_BARRIER + flip)));
    let barrier = |id, waits| {
        let op = Op::Nvidia(nvidia::Op::NamedBarrier { id, threads: consumers.count(), waits });
        Stmt::Inst(Inst { guard: None, op, location: None })
    };
    let only = |condition: Operand, stmt| {
        condition.reg().map(|condition| Stmt::If { condition, then: vec![stmt], otherwise: Vec::new() })
    };
    let turns = Turns { start: barrier(own, true), end: barrier(other, false) };
    let prologue = emit.leave(outer);
    let added = turns.add(body);
    if added {
        // The first warpgroup has the first turn, and in the end takes back the one that it does not use.
        body.splice(0..0, prologue.into_iter().chain(only(is_second, turns.end)));
        body.extend(only(is_first, turns.start));
    }
    added
}

struct Turns {
    start: Stmt,
    end: Stmt,
}

impl Turns {
    fn add(&self, body: &mut Vec<Stmt>) -> bool {
        let mut added = false;
        for mut stmt in std::mem::take(body) {
            match &mut stmt {
                Stmt::Inst(_) => {}
                Stmt::If { then, otherwise, .. } => added |= self.add(then) | self.add(otherwise),
                Stmt::Loop { head, tail, .. } if let Some((start, end)) = pause(head).filter(|_| tail.is_empty()) => {
                    head.insert(end, self.start.clone());
                    head.insert(start, self.end.clone());
                    body.extend([self.start.clone(), stmt, self.end.clone()]);
                    added = true;
                    continue;
                }
                Stmt::Loop { head, .. } => added |= self.add(head),
            }
            body.push(stmt);
        }
        added
    }
}

/// The longest stretch between two products of a loop that has no control flow. The rest must have no barrier, at
/// which a warpgroup would wait for the other while it has the turn.
fn pause(body: &[Stmt]) -> Option<(usize, usize)> {
    let ops: Vec<&Op> = body
        .iter()
        .map(|stmt| if let Stmt::Inst(inst) = stmt { Some(&inst.op) } else { None })
        .collect::<Option<_>>()?;
    let places = |wanted: nvidia::Op| {
        (0..ops.len()).filter(|&at| matches!(ops[at], Op::Nvidia(op) if *op == wanted)).collect::<Vec<_>>()
    };
    let (starts, ends) = (places(nvidia::Op::WgmmaFence), places(nvidia::Op::WgmmaCommit));
    let (start, end) = ends
        .iter()
        .zip(starts.iter().skip(1))
        .map(|(&commit, &next)| (commit + 1, next))
        .max_by_key(|(start, end)| end - start)?;
    let has_barrier = ops[..start].iter().chain(&ops[end..]).any(|op| **op == Op::Barrier);
    (end - start >= MIN_INSTRUCTIONS && !has_barrier).then_some((start, end))
}

//! Makes two warpgroups take turns at the arithmetic between two products of a loop, such as attention's softmax, so
//! that the tensor cores work for one while the other does its arithmetic.
//!
//! Each warpgroup has a named barrier at which it waits for its turn, and at which the other arrives to hand it over.

use crate::emit::{Emitter, ZERO};
use crate::layout::Threads;
use crate::matrix::fragments::WARPGROUP_BITS;
use crate::thread::{Arithmetic, Inst, Op, Operand, Shuffle, Stmt, nvidia};

/// The first warpgroup's barrier. Those below belong to the roles.
const FIRST_BARRIER: u64 = 4;

/// Shorter stretches are not worth two barriers.
const MIN_INSTRUCTIONS: usize = 128;

pub fn take(body: &mut Vec<Stmt>, emit: &mut Emitter, consumers: Threads) {
    if consumers.warp_bits != WARPGROUP_BITS + 1 {
        return;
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
    if turns.add(body) {
        // The first warpgroup has the first turn, and in the end takes back the one that it does not use.
        body.splice(0..0, prologue.into_iter().chain(only(is_second, turns.end)));
        body.extend(only(is_first, turns.start));
    }
}

struct Turns {
    start: Stmt,
    end: Stmt,
}

impl Turns {
    fn add(&self, body: &mut [Stmt]) -> bool {
        body.iter_mut().fold(false, |added, stmt| {
            added
                | match stmt {
                    Stmt::Inst(_) => false,
                    Stmt::If { then, otherwise, .. } => self.add(then) | self.add(otherwise),
                    Stmt::Loop { head, .. } => match stretch(head) {
                        Some((start, end)) => {
                            head.insert(end, self.end.clone());
                            head.insert(start, self.start.clone());
                            true
                        }
                        None => self.add(head),
                    },
                }
        })
    }
}

/// The longest run of plain arithmetic between the first and the last product of a loop that has no control flow.
/// No thread waits for anything during its turn, so a turn always ends.
fn stretch(body: &[Stmt]) -> Option<(usize, usize)> {
    let ops: Vec<&Op> = body
        .iter()
        .map(|stmt| if let Stmt::Inst(inst) = stmt { Some(&inst.op) } else { None })
        .collect::<Option<_>>()?;
    let is_product = |op: &&Op| matches!(op, Op::Nvidia(nvidia::Op::Wgmma(_)));
    let (first, last) = (ops.iter().position(is_product)?, ops.iter().rposition(is_product)?);
    let is_plain =
        |op: &Op| matches!(op, Op::Nvidia(nvidia::Op::Compute { .. })) || !matches!(op, Op::Nvidia(_) | Op::Barrier);
    let breaks: Vec<usize> = (first..=last).filter(|&at| !is_plain(ops[at])).collect();
    breaks
        .windows(2)
        .map(|pair| (pair[0] + 1, pair[1]))
        .max_by_key(|(start, end)| end - start)
        .filter(|(start, end)| end - start >= MIN_INSTRUCTIONS)
}

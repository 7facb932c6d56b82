//! A function in; out, one in which the windows that neighbouring programs both load are marked, and the premises.
//!
//! Programs `2j` and `2j + 1` along x make a pair. Their ids are *consecutive*: an even number and the next. Adding an
//! even number that they agree on, or taking the remainder by one, keeps that so, and dividing by one makes them
//! agree. Thus in a matmul that goes down bands of tiles, a pair has one column if the bands have even heights.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;

use super::premises::{Foreseen, Premise, Premises};
use crate::analysis::Axes;
use crate::*;

/// A cluster starts later than a lone program does, which a shorter loop does not make up for.
const MIN_TRIPS: i64 = 16;

/// The premises on which something holds, unless it cannot be shown.
type Proof = Option<BTreeSet<Premise>>;

fn given(premises: impl IntoIterator<Item = Premise>) -> Proof {
    Some(premises.into_iter().collect())
}

fn all<'a>(proofs: impl IntoIterator<Item = &'a Proof>) -> Proof {
    proofs.into_iter().try_fold(BTreeSet::new(), |all, proof| Some(&all | proof.as_ref()?))
}

fn any<const COUNT: usize>(proofs: [Proof; COUNT]) -> Proof {
    proofs.into_iter().flatten().min_by_key(BTreeSet::len)
}

/// How a scalar of one program stands to the other's, each time that both compute it.
#[derive(Clone, Default)]
struct Kinship {
    equal: Proof,
    even: Proof,
    consecutive: Proof,
    /// Whether it is the same throughout a launch.
    is_fixed: bool,
}

impl Kinship {
    fn equal_and_even(&self) -> Proof {
        all([&self.equal, &self.even])
    }
}

/// Sharing relieves the second-level cache, which fewer programs than this on each multiprocessor do not strain.
const MIN_PROGRAMS: u32 = 2;

pub fn pair_programs(function: &Function, target: &GpuTarget) -> Option<(Function, Premises)> {
    let (mut has_windows, mut may_wait) = (false, false);
    function.walk(function.body, &mut |inst| {
        let op = &function[inst].op;
        has_windows |= matches!(op, Op::LoadWindow { .. });
        // Programs that keep in step cannot also wait for each other.
        may_wait |= op.polls() || matches!(op, Op::Assembly(..));
    });
    if !has_windows || may_wait {
        return None;
    }
    let (foreseen, axes, known) = (Foreseen::of(function), Axes::of(function), SecondaryMap::new());
    let mut pairs = Pairs { function, foreseen, axes, known, shared: Vec::new() };
    for param in &function.params {
        pairs.learn(param.value, Kinship { equal: given([]), is_fixed: true, ..Kinship::default() });
    }
    pairs.block(function.body, &given([Premise::Pairs(MIN_PROGRAMS * target.multiprocessors)]), None);
    let (mut paired, mut claims) = (function.clone(), BTreeSet::new());
    for (load, premises) in pairs.shared {
        if let Op::LoadWindow { window, .. } = &mut paired[load].op {
            window.is_paired = true;
            claims.extend(premises);
        }
    }
    (!claims.is_empty()).then(|| (paired, Premises::new(function.clone(), claims.into_iter().collect())))
}

struct Pairs<'a> {
    function: &'a Function,
    foreseen: Foreseen,
    axes: Axes,
    known: SecondaryMap<ValueId, Kinship>,
    shared: Vec<(InstId, BTreeSet<Premise>)>,
}

impl Pairs<'_> {
    /// `together` proves that both programs run the block equally often. `repeats` is what makes the loop around it
    /// long enough for sharing to pay.
    fn block(&mut self, block: BlockId, together: &Proof, repeats: Option<&Proof>) {
        let function = self.function;
        for &inst in &function[block].insts {
            match (&function[inst].op, &function[inst].results[..]) {
                (op @ Op::LoadWindow { .. }, _) => {
                    let proof = repeats.and_then(|repeats| all([together, repeats, &self.operands_equal(op)]));
                    self.shared.extend(proof.map(|premises| (inst, premises)));
                }
                (&Op::If { condition, then, otherwise }, _) => {
                    let together = all([together, &self.known[condition].equal]);
                    [then, otherwise].into_iter().for_each(|arm| self.block(arm, &together, repeats));
                }
                (&Op::For { start, stop, step, body, .. }, _) => {
                    let counter = function[body].params[0];
                    let [first, last, pace] = [start, stop, step].map(|value| &self.known[value]);
                    let rises = self.premise(step, Premise::AtLeast(step, 1));
                    let consecutive = all([&first.consecutive, &last.equal_and_even(), &pace.equal_and_even(), &rises]);
                    let bounds_equal = all([&first.equal, &last.equal, &pace.equal]);
                    let together = all([together, &any([bounds_equal.clone(), consecutive.clone()])]);
                    let even = all([&first.even, &pace.even]);
                    self.learn(counter, Kinship { equal: bounds_equal, even, consecutive, is_fixed: false });
                    let repeats = self.premise(counter, Premise::repeats(function, counter, step, MIN_TRIPS));
                    self.block(body, &together, Some(&repeats));
                }
                (op, &[result])
                    if op.blocks().is_empty() && op.reads_through().is_none() && function.ty(result).is_scalar() =>
                {
                    self.learn(result, self.result(op, result));
                }
                _ => {}
            }
        }
    }

    fn premise(&self, value: ValueId, premise: Premise) -> Proof {
        given([premise]).filter(|_| self.foreseen.contains(value))
    }

    fn operands_equal(&self, op: &Op) -> Proof {
        all(op.operands().iter().map(|&operand| &self.known[operand].equal))
    }

    fn learn(&mut self, value: ValueId, mut kinship: Kinship) {
        if self.foreseen.contains(value) && self.axes.divisibility(value, Axis(0)) > 1 {
            kinship.even = given([]);
        } else if kinship.is_fixed {
            kinship.even =
                self.premise(value, Premise::Even(value)).filter(|_| self.function.constant(value).is_none());
        }
        self.known[value] = kinship;
    }

    fn result(&self, op: &Op, result: ValueId) -> Kinship {
        let is_fixed = op.operands().iter().all(|&operand| self.known[operand].is_fixed);
        let plain = Kinship { equal: self.operands_equal(op), is_fixed, ..Kinship::default() };
        match *op {
            Op::ProgramId(Axis(0)) => Kinship { consecutive: given([]), ..Kinship::default() },
            Op::ProgramId(_) => Kinship { is_fixed: false, ..plain },
            _ if !self.foreseen.contains(result) || self.function.ty(result).dtype() == DType::Bool => plain,
            Op::Hint(_, _, a) | Op::Cast(a) | Op::Bitcast(a) => self.known[a].clone(),
            Op::Binary(BinaryOp::Add, a, b) if let Some(whole) = self.rejoined(a, b) => whole,
            Op::Binary(op, a, b) => self.binary(op, [a, b], plain),
            _ => plain,
        }
    }

    /// Of `x / d * d + x % d`, which `swizzle2d` makes of an id that its caller split.
    fn rejoined(&self, multiple: ValueId, rest: ValueId) -> Option<Kinship> {
        let defined = |value| self.function.defining_op(value);
        let (&Op::Binary(BinaryOp::Mul, a, b), &Op::Binary(BinaryOp::Rem, whole, divisor)) =
            (defined(multiple)?, defined(rest)?)
        else {
            return None;
        };
        let is_quotient = |value| defined(value) == Some(&Op::Binary(BinaryOp::Div, whole, divisor));
        let consecutive = all([&self.known[whole].consecutive, &self.premise(divisor, Premise::AtLeast(divisor, 1))]);
        let is_whole = (is_quotient(a) && b == divisor) || (is_quotient(b) && a == divisor);
        (is_whole && consecutive.is_some()).then(|| Kinship { consecutive, ..Kinship::default() })
    }

    /// Wrapping changes neither the lowest bit nor what two values agree on.
    fn binary(&self, op: BinaryOp, [left, right]: [ValueId; 2], plain: Kinship) -> Kinship {
        let (a, b) = (&self.known[left], &self.known[right]);
        let both_even = all([&a.even, &b.even]);
        let moved = |a: &Kinship, b: &Kinship| all([&a.consecutive, &b.equal_and_even()]);
        let signs = [self.premise(left, Premise::Natural(left)), self.premise(right, Premise::AtLeast(right, 1))];
        let divided = all([&moved(a, b), &signs[0], &signs[1]]);
        let constant = self.function.constant(right).map(Scalar::as_int);
        match op {
            BinaryOp::Shr if matches!(constant, Some(1..32)) => {
                Kinship { equal: any([plain.equal.clone(), a.consecutive.clone()]), ..plain }
            }
            BinaryOp::And if constant.is_some_and(|mask| mask & 1 == 1) => {
                Kinship { consecutive: a.consecutive.clone(), ..plain }
            }
            BinaryOp::Add => Kinship { even: both_even, consecutive: any([moved(a, b), moved(b, a)]), ..plain },
            BinaryOp::Sub => Kinship { even: both_even, consecutive: moved(a, b), ..plain },
            BinaryOp::Mul => Kinship { even: any([a.even.clone(), b.even.clone()]), ..plain },
            BinaryOp::Min | BinaryOp::Max => Kinship { even: both_even, ..plain },
            BinaryOp::Div => Kinship { equal: any([plain.equal.clone(), divided]), ..plain },
            BinaryOp::Rem => Kinship { consecutive: divided, ..plain },
            _ => plain,
        }
    }
}

//! Places every barrier. Lowering leaves one before each access and each loop, with a note of what follows it; this
//! pass keeps only those that stand between two accesses that must stay in order.

mod hazards;

use std::ops::Range;

use rutile_ir::{Function, InstId, ValueId};

use crate::Analyses;
use crate::layout::Layout;
use crate::thread::{Inst, Op, Stmt};
use hazards::Hazards;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// What the threads do after a barrier of lowering's.
pub enum Footprint {
    Shared {
        kind: Use,
        bytes: Range<u32>,
    },
    Global {
        kind: Use,
        pointer: ValueId,
        layout: Layout,
        /// Whether it may signal to other programs or wait for them, so that no access at all may pass it.
        volatile: bool,
    },
    /// Inline assembly, which may read and write anything.
    Unknown,
    /// Some threads may fail, and the others must not go on to access what was checked.
    Assertion,
    /// A tensor copy is about to start, or has just been waited for. The barrier always stays.
    Copy,
    /// The next statement is this loop.
    Loop(InstId),
}

/// `footprints` has an entry for each barrier of `body`, in the order of the text.
pub fn place(body: &mut Vec<Stmt>, footprints: &[Footprint], function: &Function, analyses: &Analyses) {
    let steps = outline(body, &mut 0);
    let kept = footprints.iter().map(|footprint| matches!(footprint, Footprint::Copy)).collect();
    let mut placer = Placer { footprints, hazards: Hazards::new(function, analyses), kept };
    placer.forward(&steps, Vec::new());
    sweep(body, &mut placer.kept.into_iter());
}

/// The control flow around the barriers, which go by their numbers.
enum Step {
    Access(usize),
    Branch([Vec<Step>; 2]),
    Loop { entry: usize, head: Vec<Step>, tail: Vec<Step> },
}

fn outline(body: &[Stmt], count: &mut usize) -> Vec<Step> {
    let mut steps = Vec::new();
    for stmt in body {
        match stmt {
            Stmt::Inst(Inst { op: Op::Barrier, .. }) => {
                steps.push(Step::Access(*count));
                *count += 1;
            }
            Stmt::Inst(_) => {}
            Stmt::If { then, otherwise, .. } => {
                steps.push(Step::Branch([outline(then, count), outline(otherwise, count)]))
            }
            Stmt::Loop { head, tail, .. } => {
                let Some(Step::Access(entry)) = steps.pop() else { unreachable!("a loop follows its barrier") };
                steps.push(Step::Loop { entry, head: outline(head, count), tail: outline(tail, count) });
            }
        }
    }
    steps
}

fn sweep(body: &mut Vec<Stmt>, kept: &mut impl Iterator<Item = bool>) {
    body.retain_mut(|stmt| match stmt {
        Stmt::Inst(inst) => inst.op != Op::Barrier || kept.next() == Some(true),
        Stmt::If { then: first, otherwise: second, .. } | Stmt::Loop { head: first, tail: second, .. } => {
            sweep(first, kept);
            sweep(second, kept);
            true
        }
    });
}

/// Accesses that no barrier has followed yet.
#[derive(Clone, Copy)]
struct Pending<'a> {
    accesses: &'a [usize],
    /// The loop in an earlier trip of which they took place.
    earlier_trip: Option<InstId>,
}

struct Placer<'a> {
    footprints: &'a [Footprint],
    hazards: Hazards<'a>,
    kept: Vec<bool>,
}

impl Placer<'_> {
    /// Orders `steps` among themselves and after `pending`, and gives what is pending after them.
    fn forward(&mut self, steps: &[Step], mut pending: Vec<usize>) -> Vec<usize> {
        for step in steps {
            pending = match step {
                Step::Branch([then, otherwise]) => {
                    let mut either = self.forward(then, pending.clone());
                    either.extend(self.forward(otherwise, pending));
                    either.sort_unstable();
                    either.dedup();
                    either
                }
                Step::Access(access) => self.after(step, pending, &[*access]),
                Step::Loop { entry, head, tail } => {
                    let left = self.settle_loop(*entry, head, tail);
                    self.after(step, pending, &left)
                }
            };
        }
        pending
    }

    fn after(&mut self, step: &Step, mut pending: Vec<usize>, own: &[usize]) -> Vec<usize> {
        if !self.protect(std::slice::from_ref(step), Pending { accesses: &pending, earlier_trip: None }) {
            pending.clear();
        }
        pending.extend(own);
        pending
    }

    /// Orders a loop's own accesses, and gives those that may be pending when it ends.
    fn settle_loop(&mut self, entry: usize, head: &[Step], tail: &[Step]) -> Vec<usize> {
        let Footprint::Loop(inst) = self.footprints[entry] else { unreachable!("a loop follows its barrier") };
        let mut left = self.forward(head, Vec::new());
        let end = self.forward(tail, left.clone());
        let carried = Pending { accesses: &end, earlier_trip: Some(inst) };
        if self.protect(head, carried) {
            self.protect(tail, carried);
            left.extend(&end);
            left.sort_unstable();
            left.dedup();
        }
        left
    }

    /// Keeps the barriers that order `steps` after `pending`, before a loop rather than in it. Gives whether some path
    /// through the steps still meets no barrier.
    fn protect(&mut self, steps: &[Step], pending: Pending) -> bool {
        steps.iter().all(|step| match *step {
            Step::Branch([ref then, ref otherwise]) => self.protect(then, pending) | self.protect(otherwise, pending),
            Step::Access(barrier) | Step::Loop { entry: barrier, .. } => {
                let outcome = self.passes(std::slice::from_ref(step), pending);
                self.kept[barrier] |= outcome.is_none();
                outcome == Some(true)
            }
        })
    }

    /// Whether some path through `steps` meets no barrier, or nothing if one first meets a hazard.
    fn passes(&self, steps: &[Step], pending: Pending) -> Option<bool> {
        for step in steps {
            let passes = match *step {
                Step::Access(barrier) | Step::Loop { entry: barrier, .. } if self.kept[barrier] => false,
                Step::Access(later) => {
                    let clashes = |&earlier: &usize| {
                        self.hazards.between(&self.footprints[earlier], &self.footprints[later], pending.earlier_trip)
                    };
                    (!pending.accesses.iter().any(clashes)).then_some(true)?
                }
                Step::Branch([ref then, ref otherwise]) => {
                    self.passes(then, pending)? | self.passes(otherwise, pending)?
                }
                Step::Loop { ref head, ref tail, .. } => {
                    self.passes(head, pending)? && self.passes(tail, pending).map(|_| true)?
                }
            };
            if !passes {
                return Some(false);
            }
        }
        Some(true)
    }
}

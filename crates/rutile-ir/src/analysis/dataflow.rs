//! The fixed point that every analysis shares: rules for single operations in, a fact for each value out.
//!
//! The whole function is swept until no value that a loop or a combiner carries changes. Those values keep their
//! facts from sweep to sweep, so nested loops cost no more than loops in a row.

use cranelift_entity::SecondaryMap;

use crate::*;

/// After this many sweeps nothing is claimed of carried values, which ends the search.
const MAX_SWEEPS: u32 = 24;
/// After this many sweeps a fact that still changes is widened.
const PATIENT_SWEEPS: u32 = 2;

pub(super) type Known<Fact> = SecondaryMap<ValueId, Fact>;

pub(super) trait Rules {
    type Fact: Clone + Default + PartialEq;

    /// What holds of any value of the type.
    fn unknown(&self, ty: &Type) -> Self::Fact;
    fn param(&self, index: usize) -> Self::Fact;
    /// The result of an operation that has no blocks.
    fn result(&self, op: &Op, result: ValueId, known: &Known<Self::Fact>) -> Self::Fact;
    /// The counter of a loop with this start, stop and step.
    fn counter(&self, range: [ValueId; 3], known: &Known<Self::Fact>) -> Self::Fact;
    /// What holds of both.
    fn join(&self, a: &Self::Fact, b: &Self::Fact) -> Self::Fact;

    /// Weakens `new`, a join of `old`, so that it cannot go on changing for long.
    fn widen(&self, _old: &Self::Fact, new: Self::Fact, _ty: &Type) -> Self::Fact {
        new
    }

    /// What holds of a value of type `ty` made of any lanes of one with `fact`.
    fn shuffled(&self, fact: &Self::Fact, _ty: &Type) -> Self::Fact {
        fact.clone()
    }
}

pub(super) fn solve<R: Rules>(function: &Function, rules: &R) -> Known<R::Fact> {
    let known = SecondaryMap::with_capacity(function.values.len());
    let mut solver = Solver { function, rules, known, sweep: 0, changed: true };
    for (index, param) in function.params.iter().enumerate() {
        solver.known[param.value] = rules.param(index);
    }
    while std::mem::take(&mut solver.changed) {
        solver.block(function.body);
        solver.sweep += 1;
    }
    solver.known
}

struct Solver<'a, R: Rules> {
    function: &'a Function,
    rules: &'a R,
    known: Known<R::Fact>,
    sweep: u32,
    changed: bool,
}

impl<R: Rules> Solver<'_, R> {
    fn block(&mut self, block: BlockId) {
        for &inst in &self.function[block].insts {
            self.inst(&self.function[inst]);
        }
    }

    fn inst(&mut self, Inst { op, results, .. }: &Inst) {
        let (function, rules) = (self.function, self.rules);
        match *op {
            Op::If { then, otherwise, .. } => {
                self.block(then);
                self.block(otherwise);
                for ((&result, &a), &b) in results.iter().zip(&function[then].yields).zip(&function[otherwise].yields) {
                    self.known[result] = rules.join(&self.known[a], &self.known[b]);
                }
            }
            Op::For { start, stop, step, ref initial, body, .. } => {
                let Block { params, yields, .. } = &function[body];
                self.known[params[0]] = rules.counter([start, stop, step], &self.known);
                self.enter(&params[1..], initial);
                self.block(body);
                self.repeat(&params[1..], yields);
                self.copy(results, &params[1..]);
            }
            Op::While { ref initial, test, body } => {
                let Block { params, yields, .. } = &function[body];
                self.enter(params, initial);
                self.copy(&function[test].params, params);
                self.block(test);
                self.block(body);
                self.repeat(params, yields);
                self.copy(results, params);
            }
            Op::Reduce { ref inputs, combiner, .. } | Op::Scan { ref inputs, combiner, .. } => {
                let (left, right) = function[combiner].params.split_at(inputs.len());
                self.enter(left, inputs);
                self.copy(right, left);
                self.block(combiner);
                self.repeat(left, &function[combiner].yields);
                self.copy(results, left);
            }
            _ => {
                for &result in results {
                    self.known[result] = rules.result(op, result, &self.known);
                }
            }
        }
    }

    /// The fact of `from`, as one of `to`. Only a combiner's values differ in shape, or pass lanes to other places.
    fn passed(&self, from: ValueId, to: ValueId) -> R::Fact {
        let (ty, fact) = (self.function.ty(to), &self.known[from]);
        if self.function.ty(from) == ty { fact.clone() } else { self.rules.shuffled(fact, ty) }
    }

    fn copy(&mut self, to: &[ValueId], from: &[ValueId]) {
        for (&to, &from) in to.iter().zip(from) {
            self.known[to] = self.passed(from, to);
        }
    }

    fn enter(&mut self, carried: &[ValueId], initial: &[ValueId]) {
        for (&carried, &initial) in carried.iter().zip(initial) {
            self.known[carried] = match self.sweep {
                0 => self.passed(initial, carried),
                MAX_SWEEPS.. => self.rules.unknown(self.function.ty(carried)),
                _ => self.rules.join(&self.known[carried], &self.passed(initial, carried)),
            };
        }
    }

    fn repeat(&mut self, carried: &[ValueId], yields: &[ValueId]) {
        for (&carried, &next) in carried.iter().zip(yields) {
            let old = &self.known[carried];
            let mut new = self.rules.join(old, &self.known[next]);
            if new != *old {
                if self.sweep >= PATIENT_SWEEPS {
                    new = self.rules.widen(old, new, self.function.ty(carried));
                }
                self.known[carried] = new;
                self.changed = self.sweep < MAX_SWEEPS;
            }
        }
    }
}

//! Claims about a function's integers in; out, whether bounds prove them of one launch.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::analysis::{Bounds, Ranges};
use crate::*;

/// A claim about every lane of [`Foreseen`] values, whenever they are computed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Premise {
    Natural(ValueId),
    AtLeast(ValueId, i64),
    /// It is sometimes so great, as far as bounds can tell. This is no ground for a proof, only for a choice.
    Reaches(ValueId, i64),
    Even(ValueId),
    /// The grid's x is even, and it has at least so many programs.
    Pairs(u32),
    /// The grid has no more programs than this.
    AtMost(u32),
    /// The operation that gives the value does not wrap.
    Exact(ValueId),
    Less(ValueId, ValueId),
}

impl Premise {
    /// That a loop with this counter is likely to make so many trips.
    pub fn repeats(function: &Function, counter: ValueId, step: ValueId, trips: i64) -> Premise {
        let stride = function.constant(step).map_or(1, |step| step.as_int() as i64);
        Premise::Reaches(counter, stride.saturating_mul(trips - 1))
    }
}

pub struct Premises {
    function: Function,
    claims: Vec<Premise>,
    /// All that the claims depend on, each after what it depends on itself.
    values: Vec<ValueId>,
    /// The start, stop and step of each loop's counter among them.
    loops: Vec<[ValueId; 3]>,
}

impl Premises {
    pub fn new(function: Function, claims: Vec<Premise>) -> Premises {
        let Foreseen { in_order, loops, .. } = Foreseen::of(&function);
        let subjects = |claim: &Premise| match *claim {
            Premise::Pairs(_) | Premise::AtMost(_) => vec![],
            Premise::Natural(value) | Premise::Exact(value) | Premise::Even(value) => vec![value],
            Premise::AtLeast(value, _) | Premise::Reaches(value, _) => vec![value],
            Premise::Less(a, b) => vec![a, b],
        };
        let mut needed: FxHashSet<ValueId> = claims.iter().flat_map(subjects).collect();
        for (value, operands) in in_order.iter().rev() {
            if needed.contains(value) {
                needed.extend(operands);
            }
        }
        let values: Vec<ValueId> =
            in_order.iter().map(|&(value, _)| value).filter(|value| needed.contains(value)).collect();
        let loops = values.iter().filter_map(|value| loops.get(value).copied()).collect();
        Premises { function, claims, values, loops }
    }

    pub fn bound_the_grid(&self) -> bool {
        self.claims.iter().any(|claim| matches!(claim, Premise::Pairs(_) | Premise::AtMost(_)))
    }

    pub fn hold(&self, grid: Grid, args: &[u64]) -> bool {
        if args.len() != self.function.params.len() {
            return false;
        } else if grid.programs() == 0 {
            return true;
        }
        let ranges = Ranges::at_launch(&self.function, &self.values, &self.loops, grid, args);
        self.claims.iter().all(|&claim| match claim {
            Premise::Natural(value) => ranges.get(value).is_nonnegative(),
            Premise::AtLeast(value, least) => ranges.get(value).least >= least.into(),
            Premise::Reaches(value, least) => ranges.get(value).greatest >= least.into(),
            Premise::Even(value) => ranges.get(value).single().is_some_and(|value| value % 2 == 0),
            Premise::Pairs(least) => grid.0[0].is_multiple_of(2) && grid.programs() >= least.into(),
            Premise::AtMost(most) => grid.programs() <= most.into(),
            Premise::Exact(value) => ranges.get(value) != Bounds::of(self.function.ty(value).dtype()),
            Premise::Less(a, b) => ranges.get(a).greatest < ranges.get(b).least,
        })
    }
}

/// The integers that depend only on parameters, the grid, lanes' indices and loops' counters.
#[derive(Default)]
pub struct Foreseen {
    known: FxHashSet<ValueId>,
    in_order: Vec<(ValueId, Values)>,
    loops: FxHashMap<ValueId, [ValueId; 3]>,
}

impl Foreseen {
    pub fn of(function: &Function) -> Foreseen {
        let mut foreseen = Foreseen::default();
        for param in &function.params {
            foreseen.offer(function, param.value, Values::new());
        }
        function.walk(function.body, &mut |inst| match (&function[inst].op, &function[inst].results[..]) {
            (&Op::For { start, stop, step, body, .. }, _) => {
                foreseen.loops.insert(function[body].params[0], [start, stop, step]);
                foreseen.offer(function, function[body].params[0], smallvec![start, stop, step]);
            }
            (op, &[result]) if op.blocks().is_empty() => foreseen.offer(function, result, op.operands()),
            _ => {}
        });
        foreseen
    }

    pub fn contains(&self, value: ValueId) -> bool {
        self.known.contains(&value)
    }

    /// A load is turned down for its pointer.
    fn offer(&mut self, function: &Function, value: ValueId, operands: Values) {
        let is_int = matches!(function.ty(value).element, Element::Number(dtype) if dtype.is_int());
        if is_int && operands.iter().all(|&operand| self.contains(operand)) {
            self.known.insert(value);
            self.in_order.push((value, operands));
        }
    }
}

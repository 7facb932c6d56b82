//! A function in; out, one that divides tiles of indices as unsigned numbers, and what a launch must bear out for the
//! two to agree.
//!
//! A run of lanes stays a run through `% n` only if it is not negative. Whether `(tile * 64 + lane) % n` is depends
//! on the grid and the arguments, so it cannot be proved when compiling; but given those, a few dozen operations on
//! bounds prove it.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::replace::replace_insts;
use crate::analysis::Ranges;
use crate::*;

/// That some values of a function are never negative.
pub struct Premises {
    original: Function,
    naturals: Vec<ValueId>,
    /// Those values and all that they depend on, each after what it depends on.
    values: Vec<ValueId>,
    /// The start, stop and step of each loop's counter among them.
    loops: Vec<[ValueId; 3]>,
}

impl Premises {
    /// Whether bounds prove it of a launch. They may fail to where it is true.
    pub fn hold(&self, grid: Grid, args: &[u64]) -> bool {
        if grid.programs() == 0 || args.len() != self.original.params.len() {
            return true;
        }
        let ranges = Ranges::at_launch(&self.original, &self.values, &self.loops, grid, args);
        self.naturals.iter().all(|&value| ranges.get(value).is_nonnegative())
    }

    /// The function for a launch of which they do not hold.
    pub fn original(&self) -> &Function {
        &self.original
    }
}

/// Gives `None` if no signed tile that may be negative is divided, or none that a launch can bound.
pub fn divide_unsigned(function: &Function) -> Option<(Function, Premises)> {
    let divides = |inst: &Inst| {
        let Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), a, b) = inst.op else { return None };
        Some((op, [a, b]))
    };
    let mut candidates = Vec::new();
    function.walk(function.body, &mut |inst| {
        let division = divides(&function[inst]).map(|(_, operands)| (function[inst].results[0], operands));
        candidates.extend(
            division.filter(|&(result, _)| function.ty(result).dtype().is_signed() && !function.ty(result).is_scalar()),
        );
    });
    if candidates.is_empty() {
        return None;
    }
    let (foreseen, ranges) = (Foreseen::of(function), Ranges::of(function));
    candidates
        .retain(|&(result, [dividend, _])| foreseen.known.contains(&result) && !ranges.get(dividend).is_nonnegative());
    if candidates.is_empty() {
        return None;
    }
    let results: FxHashSet<ValueId> = candidates.iter().map(|&(result, _)| result).collect();
    let unsigned = replace_insts(function.clone(), |b, inst| {
        let (op, [dividend, divisor]) = divides(inst).filter(|_| results.contains(&inst.results[0]))?;
        Some(smallvec![routines::of_naturals(b, op, dividend, divisor)])
    });
    Some((unsigned, foreseen.premises(function, candidates.iter().flat_map(|&(_, operands)| operands).collect())))
}

/// The integers that depend only on parameters, the grid, lanes' indices and loops' counters.
#[derive(Default)]
struct Foreseen {
    known: FxHashSet<ValueId>,
    in_order: Vec<(ValueId, Values)>,
    loops: FxHashMap<ValueId, [ValueId; 3]>,
}

impl Foreseen {
    fn of(function: &Function) -> Foreseen {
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

    /// A load is turned down for its pointer.
    fn offer(&mut self, function: &Function, value: ValueId, operands: Values) {
        let is_int = matches!(function.ty(value).element, Element::Number(dtype) if dtype.is_int());
        if is_int && operands.iter().all(|operand| self.known.contains(operand)) {
            self.known.insert(value);
            self.in_order.push((value, operands));
        }
    }

    fn premises(self, function: &Function, naturals: Vec<ValueId>) -> Premises {
        let mut needed: FxHashSet<ValueId> = naturals.iter().copied().collect();
        for (value, operands) in self.in_order.iter().rev() {
            if needed.contains(value) {
                needed.extend(operands.iter().copied());
            }
        }
        let values: Vec<ValueId> =
            self.in_order.iter().map(|&(value, _)| value).filter(|value| needed.contains(value)).collect();
        let loops = values.iter().filter_map(|value| self.loops.get(value).copied()).collect();
        Premises { original: function.clone(), naturals, values, loops }
    }
}

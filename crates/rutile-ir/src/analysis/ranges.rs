//! A function in; out, bounds on every lane of each integer value. Whatever may wrap has its type's bounds.

use super::dataflow::{Known, Rules, solve};
use crate::*;

/// The least and the greatest value, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub least: i128,
    pub greatest: i128,
}

/// Wide enough for any integer type.
impl Default for Bounds {
    fn default() -> Bounds {
        Bounds::new(i64::MIN.into(), u64::MAX.into())
    }
}

impl Bounds {
    pub fn new(least: i128, greatest: i128) -> Bounds {
        Bounds { least, greatest }
    }

    pub fn of(dtype: DType) -> Bounds {
        let (least, greatest) = dtype.int_bounds();
        if dtype.is_int() { Bounds::new(least, greatest) } else { Bounds::default() }
    }

    /// The value, if there is only one.
    pub fn single(self) -> Option<i128> {
        (self.least == self.greatest).then_some(self.least)
    }

    pub fn contains(self, value: i128) -> bool {
        self.least <= value && value <= self.greatest
    }

    pub fn is_nonnegative(self) -> bool {
        self.least >= 0
    }

    pub fn fits(self, dtype: DType) -> bool {
        Bounds::of(dtype).contains(self.least) && Bounds::of(dtype).contains(self.greatest)
    }

    fn union(self, other: Bounds) -> Bounds {
        Bounds::new(self.least.min(other.least), self.greatest.max(other.greatest))
    }

    fn magnitude(self) -> i128 {
        self.least.abs().max(self.greatest.abs())
    }

    /// The bounds of a function that is monotonic in each operand.
    fn corners(self, other: Bounds, function: impl Fn(i128, i128) -> i128) -> Bounds {
        let along = |a| [other.least, other.greatest].map(|b| function(a, b));
        let ([a, b], [c, d]) = (along(self.least), along(self.greatest));
        Bounds::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    /// The comparison's result, if it is the same for all values within the bounds.
    pub fn decide(self, comparison: Comparison, other: Bounds) -> Option<bool> {
        if matches!(comparison, Comparison::Eq | Comparison::Ne)
            && self.least < other.greatest
            && other.least < self.greatest
        {
            return None;
        }
        let outcomes = self.corners(other, |a, b| comparison.holds(a, b).into());
        outcomes.single().map(|outcome| outcome == 1)
    }
}

/// Which runs of a program an analysis speaks of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Runs {
    All,
    /// Those in which the value may go into an address that is accessed. There no divisor was zero.
    Addressing,
}

pub struct Ranges(Known<Bounds>);

impl Ranges {
    pub fn of(function: &Function) -> Ranges {
        Ranges::over(function, Runs::All)
    }

    pub(super) fn over(function: &Function, runs: Runs) -> Ranges {
        Ranges(solve(function, &RangeRules { function, runs }))
    }

    /// The bounds of `values` in one launch, whose grid is not empty. Each is an integer parameter, a loop's counter,
    /// or the result of an operation without blocks, and comes after all that it depends on. `loops` has the start,
    /// stop and step of each counter, in the same order.
    pub(crate) fn at_launch(
        function: &Function,
        values: &[ValueId],
        loops: &[[ValueId; 3]],
        grid: Grid,
        args: &[u64],
    ) -> Ranges {
        let (rules, mut known) =
            (RangeRules { function, runs: Runs::All }, Known::with_capacity(function.values.len()));
        let (only, mut loops) = (|value| Bounds::new(value, value), loops.iter());
        for &value in values {
            known[value] = match function[value].definition {
                Definition::Param(index) => only(Scalar::from_bits(function.ty(value).dtype(), args[index]).as_int()),
                Definition::BlockParam(..) => {
                    loops.next().map_or_else(Bounds::default, |&range| rules.counter(range, &known))
                }
                Definition::Result(inst, _) => match function[inst].op {
                    Op::ProgramId(axis) => Bounds::new(0, i128::from(grid.0[axis.0]) - 1),
                    Op::NumPrograms(axis) => only(grid.0[axis.0].into()),
                    ref op => rules.result(op, value, &known),
                },
            };
        }
        Ranges(known)
    }

    /// Says nothing of a float or a pointer.
    pub fn get(&self, value: ValueId) -> Bounds {
        self.0[value]
    }
}

struct RangeRules<'a> {
    function: &'a Function,
    runs: Runs,
}

impl Rules for RangeRules<'_> {
    type Fact = Bounds;

    fn unknown(&self, ty: &Type) -> Bounds {
        Bounds::of(ty.dtype())
    }

    fn param(&self, index: usize) -> Bounds {
        let Param { value, facts, .. } = &self.function.params[index];
        let ty = self.function.ty(*value);
        let whole = self.unknown(ty);
        if ty.is_pointer() || ty.dtype().is_float() {
            return whole;
        }
        let stated =
            facts.range.as_ref().map_or(whole, |range| Bounds::new((*range.start()).into(), (*range.end()).into()));
        let (least, greatest) = (stated.least.max(whole.least), stated.greatest.min(whole.greatest));
        let unit = i128::from(facts.multiple_of);
        let bounds = Bounds::new(least + (-least).rem_euclid(unit), greatest - greatest.rem_euclid(unit));
        if bounds.least <= bounds.greatest { bounds } else { whole }
    }

    fn result(&self, op: &Op, result: ValueId, known: &Known<Bounds>) -> Bounds {
        let ty = self.function.ty(result);
        if ty.is_pointer() || ty.dtype().is_float() {
            return self.unknown(ty);
        }
        self.unwrapped(op, ty, known).filter(|bounds| bounds.fits(ty.dtype())).unwrap_or(self.unknown(ty))
    }

    fn counter(&self, range: [ValueId; 3], known: &Known<Bounds>) -> Bounds {
        let [start, stop, step] = range.map(|value| known[value]);
        let mut bounds = start;
        if step.greatest > 0 {
            let mut last = stop.greatest - 1;
            if let (Some(start), Some(step)) = (start.single(), step.single()) {
                last -= (last - start).rem_euclid(step);
            }
            bounds.greatest = if step.least >= 0 { last.max(start.least) } else { last.max(start.greatest) };
        }
        if step.least < 0 {
            bounds.least = bounds.least.min(stop.least + 1);
        }
        bounds
    }

    fn join(&self, a: &Bounds, b: &Bounds) -> Bounds {
        a.union(*b)
    }

    fn widen(&self, old: &Bounds, new: Bounds, ty: &Type) -> Bounds {
        let whole = self.unknown(ty);
        let floor = if new.is_nonnegative() { 0 } else { whole.least };
        let least = if new.least < old.least { floor } else { old.least };
        Bounds::new(least, if new.greatest > old.greatest { whole.greatest } else { old.greatest })
    }
}

impl RangeRules<'_> {
    /// The bounds of the result before it wraps.
    fn unwrapped(&self, op: &Op, ty: &Type, known: &Known<Bounds>) -> Option<Bounds> {
        let is_int = |value| matches!(self.function.ty(value).element, Element::Number(dtype) if dtype.is_int());
        let dtype = ty.dtype();
        Some(match *op {
            Op::Const(scalar) => Bounds::new(scalar.as_int(), scalar.as_int()),
            Op::ProgramId(_) => Bounds::new(0, i128::from(i32::MAX) - 1),
            Op::NumPrograms(_) => Bounds::new(1, i32::MAX.into()),
            Op::Iota => Bounds::new(0, i128::from(ty.lanes()) - 1),
            Op::Unary(op, a) => unary(op, dtype, known[a])?,
            Op::Binary(op, a, b) => self.binary(op, dtype, known[a], known[b])?,
            Op::Compare(comparison, a, b) if is_int(a) => {
                let outcome = known[a].decide(comparison, known[b])?.into();
                Bounds::new(outcome, outcome)
            }
            Op::Select(condition, a, b) => match known[condition].single() {
                Some(condition) => known[if condition == 1 { a } else { b }],
                None => known[a].union(known[b]),
            },
            Op::Cast(a) if dtype == DType::Bool && is_int(a) && !known[a].contains(0) => Bounds::new(1, 1),
            Op::Cast(a) | Op::Bitcast(a) if is_int(a) => known[a],
            Op::Hint(_, _, a) | Op::Splat(a) | Op::Broadcast(a) => known[a],
            Op::ExpandDims(a, _) | Op::Reshape(a) | Op::Permute(a, _) | Op::Slice(a, ..) => known[a],
            Op::Concat(a, b, _) => known[a].union(known[b]),
            Op::Histogram(a) => Bounds::new(0, self.function.ty(a).lanes().into()),
            _ => return None,
        })
    }

    fn binary(&self, op: BinaryOp, dtype: DType, a: Bounds, b: Bounds) -> Option<Bounds> {
        let divides = !b.contains(0) || self.runs == Runs::Addressing;
        let natural = a.is_nonnegative() && b.is_nonnegative();
        let all_bits = || ((a.greatest.max(b.greatest) + 1) as u128).next_power_of_two() as i128 - 1;
        Some(match op {
            BinaryOp::Add => a.corners(b, |a, b| a + b),
            BinaryOp::Sub => a.corners(b, |a, b| a - b),
            BinaryOp::Mul => a.corners(b, i128::saturating_mul),
            BinaryOp::MulHigh if dtype != DType::U64 => a.corners(b, |a, b| (a * b) >> dtype.bits()),
            BinaryOp::Div if !b.contains(0) => a.corners(b, |a, b| a / b),
            BinaryOp::Div if divides && natural => Bounds::new(0, a.greatest),
            BinaryOp::Rem if divides => {
                let most = (b.magnitude() - 1).max(0);
                Bounds::new(a.least.clamp(-most, 0), a.greatest.clamp(0, most))
            }
            BinaryOp::And if natural => {
                let both_true = dtype == DType::Bool && a.least == 1 && b.least == 1;
                Bounds::new(both_true.into(), a.greatest.min(b.greatest))
            }
            BinaryOp::And if a.is_nonnegative() => Bounds::new(0, a.greatest),
            BinaryOp::And if b.is_nonnegative() => Bounds::new(0, b.greatest),
            BinaryOp::Or if natural => Bounds::new(a.least.max(b.least), all_bits()),
            BinaryOp::Xor if natural => Bounds::new(0, all_bits()),
            BinaryOp::Shl if b.is_nonnegative() && b.greatest < 64 => a.corners(b, |a, b| a.saturating_mul(1 << b)),
            BinaryOp::Shr if b.is_nonnegative() => a.corners(b, |a, b| a >> b.min(64)),
            BinaryOp::Shr => a.corners(Bounds::new(0, 64), |a, b| a >> b),
            BinaryOp::Min => a.corners(b, i128::min),
            BinaryOp::Max => a.corners(b, i128::max),
            _ => return None,
        })
    }
}

fn unary(op: UnaryOp, dtype: DType, a: Bounds) -> Option<Bounds> {
    let ones = if dtype.is_signed() { -1 } else { Bounds::of(dtype).greatest };
    Some(match op {
        UnaryOp::Neg => Bounds::new(-a.greatest, -a.least),
        UnaryOp::Abs => Bounds::new(a.least.max(-a.greatest).max(0), a.magnitude()),
        UnaryOp::Not => Bounds::new(ones - a.greatest, ones - a.least),
        UnaryOp::LeadingZeros | UnaryOp::CountOnes => Bounds::new(0, dtype.bits().into()),
        _ => return None,
    })
}

//! The patterns of integer and pointer arithmetic.
//!
//! Steps add and scale modulo the width, so wrapping cannot harm them there. Whatever looks at the value as a whole
//! number (a comparison, a division, a wider type) needs a proof that the lanes concerned did not wrap.

use super::pattern::{ALL_ZEROS, Bit, Pattern};
use super::rules::AxisRules;
use crate::analysis::dataflow::Known;
use crate::analysis::ranges::{Bounds, Runs};
use crate::*;

/// The longest step that is taken for part of an offset, which does not overflow, and not of a hash, which does.
const MAX_OFFSET_STEP: u64 = 1 << 24;

/// An integer or pointer operand.
#[derive(Clone, Copy)]
struct Operand<'a> {
    pattern: &'a Pattern,
    bounds: Bounds,
}

impl Operand<'_> {
    fn step(self, axis: Axis, place: usize) -> Option<i64> {
        self.pattern.bit(axis, place).step
    }

    /// The step, if it is the true difference and not only one modulo the width.
    fn exact_step(self, axis: Axis, place: usize) -> Option<i64> {
        let step = self.step(axis, place)?;
        let room = (1 << self.pattern.ty.dtype().bits()) - (self.bounds.greatest - self.bounds.least);
        let exact = i128::from(step).abs() < room || place < self.pattern.confined_bits(axis, |_| ALL_ZEROS);
        (step == 0 || exact).then_some(step)
    }

    /// Whether the bit moves this value within a group over which `other` is constant, and that lies between two
    /// neighbouring multiples of a power of two that divides `other`.
    fn stays_between_multiples(self, other: Operand, axis: Axis, place: usize) -> bool {
        let constant = other.pattern.linear_bits(axis, 0);
        let limit = |count| if count <= constant { other.pattern.group_zeros(axis, count) } else { 0 };
        place < constant && place < self.pattern.confined_bits(axis, limit)
    }

    /// Whether the bit changes only this value's lowest `count` bits, with no carry out of them.
    fn stays_below(self, count: u32, axis: Axis, place: usize) -> bool {
        place < self.pattern.confined_bits(axis, |_| count)
    }
}

impl AxisRules<'_> {
    pub(super) fn arithmetic(&self, op: &Op, ty: &Type, known: &Known<Pattern>) -> Pattern {
        // A widened offset is taken not to have wrapped only as long as a wrap would show in the address.
        let doubted = self.proved.filter(|_| !is_linear(op));
        let operand = |value| {
            let patterns = doubted.filter(|_| self.function.ty(value).dtype().bits() == 64).unwrap_or(known);
            Operand { pattern: &patterns[value], bounds: self.ranges.get(value) }
        };
        let counts = |ty: &Type| ty.dtype().is_int() && ty.dtype() != DType::Bool;
        match *op {
            Op::Compare(comparison, a, b) if counts(&known[a].ty) => compared(comparison, operand(a), operand(b), ty),
            _ if !counts(ty) => Pattern::scattered(ty, 0),
            Op::Unary(UnaryOp::Neg, a) => mapped(ty, &known[a], |zeros| zeros, |step| step.wrapping_neg()),
            Op::Unary(UnaryOp::Not, a) => mapped(ty, &known[a], |_| 0, |step| step.wrapping_neg()),
            Op::Bitcast(a) if counts(&known[a].ty) => mapped(ty, &known[a], |zeros| zeros, |step| step),
            Op::Cast(a) if counts(&known[a].ty) => self.converted(operand(a), ty),
            Op::Offset(pointer, count) => {
                let (count, size) =
                    (self.converted(operand(count), &ty.with_element(DType::I64)), known[pointer].unit());
                let bytes = mapped(ty, &count, |zeros| zeros + size.ilog2(), |step| step.wrapping_mul(size));
                let bytes = Operand { pattern: &bytes, bounds: Bounds::default() };
                self.binary(BinaryOp::Add, operand(pointer), bytes, ty)
            }
            Op::Binary(op, a, b) => self.binary(op, operand(a), operand(b), ty),
            _ => Pattern::scattered(ty, 0),
        }
    }

    fn converted(&self, a: Operand, ty: &Type) -> Pattern {
        let from = a.pattern.ty.dtype();
        let is_offset = self.runs == Runs::Addressing && from == DType::I32;
        Pattern::new(ty, a.pattern.zeros, |axis, place| {
            let Bit { step, zeros } = a.pattern.bit(axis, place);
            let kept =
                |step: &i64| ty.dtype().bits() <= from.bits() || (is_offset && step.unsigned_abs() <= MAX_OFFSET_STEP);
            Bit { step: step.filter(kept).or_else(|| a.exact_step(axis, place)), zeros }
        })
    }

    fn binary(&self, op: BinaryOp, a: Operand, b: Operand, ty: &Type) -> Pattern {
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) && b.bounds.contains(0) && self.runs == Runs::All {
            return Pattern::scattered(ty, 0);
        }
        let zeros = |left, right| binary_zeros(op, left, right, b.bounds.single());
        Pattern::new(ty, zeros(a.pattern.zeros, b.pattern.zeros), |axis, place| {
            let swapped = || if op.commutes() { binary_step(op, b, a, axis, place) } else { None };
            let zeros = zeros(a.pattern.bit(axis, place).zeros, b.pattern.bit(axis, place).zeros);
            Bit { step: binary_step(op, a, b, axis, place).or_else(swapped), zeros }
        })
    }
}

fn is_linear(op: &Op) -> bool {
    use BinaryOp::{Add, Mul, Shl, Sub};
    matches!(op, Op::Binary(Add | Sub | Mul | Shl, ..) | Op::Cast(_) | Op::Offset(..))
}

fn mapped(ty: &Type, a: &Pattern, zeros: impl Fn(u32) -> u32, step: impl Fn(i64) -> i64) -> Pattern {
    Pattern::new(ty, zeros(a.zeros), |axis, place| {
        let bit = a.bit(axis, place);
        Bit { step: bit.step.map(&step), zeros: zeros(bit.zeros) }
    })
}

/// A group that starts at a multiple of 16 lies wholly below another multiple of 16, or wholly not. The same cannot
/// be said of lying above it.
fn compared(comparison: Comparison, a: Operand, b: Operand, ty: &Type) -> Pattern {
    Pattern::new(ty, 0, |axis, place| {
        let constant = match comparison {
            Comparison::Lt | Comparison::Ge => a.stays_between_multiples(b, axis, place),
            Comparison::Gt | Comparison::Le => b.stays_between_multiples(a, axis, place),
            Comparison::Eq | Comparison::Ne => false,
        };
        Bit { step: constant.then_some(0), zeros: 0 }
    })
}

/// The result's trailing zeros, from those of the operands and the right one's value.
fn binary_zeros(op: BinaryOp, a: u32, b: u32, right: Option<i128>) -> u32 {
    match (op, right) {
        (BinaryOp::Mul, _) => a + b,
        (BinaryOp::And, Some(mask)) if mask >> a == 0 => ALL_ZEROS,
        (BinaryOp::And, _) => a.max(b),
        (BinaryOp::Rem, Some(divisor)) if divisor.unsigned_abs().is_power_of_two() && a >= b => ALL_ZEROS,
        (BinaryOp::Shl, Some(count @ 0..64)) => a + count as u32,
        (BinaryOp::Shl, _) => a,
        (BinaryOp::Shr, Some(count @ 0..64)) => a.saturating_sub(count as u32),
        (BinaryOp::Div, Some(divisor)) if divisor.unsigned_abs().is_power_of_two() => {
            a.saturating_sub(divisor.trailing_zeros())
        }
        (BinaryOp::Div | BinaryOp::Shr | BinaryOp::MulHigh, _) => 0,
        _ => a.min(b),
    }
}

/// The result's step, by the rules that take `a` to vary and `b` to be the constant, if either is.
fn binary_step(op: BinaryOp, a: Operand, b: Operand, axis: Axis, place: usize) -> Option<i64> {
    let (step, right) = (a.step(axis, place)?, b.bounds.single());
    let between = || a.stays_between_multiples(b, axis, place);
    let quotient = |divisor: i128| {
        let step = i128::from(a.exact_step(axis, place)?);
        (step.checked_rem(divisor)? == 0).then(|| (step / divisor) as i64)
    };
    match op {
        BinaryOp::Add => Some(step.wrapping_add(b.step(axis, place)?)),
        BinaryOp::Sub => Some(step.wrapping_sub(b.step(axis, place)?)),
        BinaryOp::Mul => Some(step.wrapping_mul(right? as i64)),
        BinaryOp::Shl => step.checked_shl(right?.try_into().ok()?),
        BinaryOp::Shr => {
            let count = right.filter(|count| (0..64).contains(count))? as u32;
            if a.stays_below(count, axis, place) { Some(0) } else { quotient(1 << count) }
        }
        // Division rounds towards zero, so a negative group's first lane parts from the rest.
        BinaryOp::Div | BinaryOp::Rem if !a.bounds.is_nonnegative() => None,
        BinaryOp::Div if between() => Some(0),
        BinaryOp::Div => quotient(right?),
        BinaryOp::Rem | BinaryOp::Or | BinaryOp::Xor if between() => Some(step),
        BinaryOp::Rem => quotient(right?).map(|_| 0),
        BinaryOp::And if between() => Some(0),
        BinaryOp::And if a.stays_below(right?.trailing_ones(), axis, place) => Some(step),
        BinaryOp::And => ((right? as u128).checked_shr(step.trailing_zeros()) == Some(0)).then_some(0),
        _ => None,
    }
}

//! How each value changes from one lane to the next, along each axis.
//!
//! Unlike the shared analyses, this also guesses. A guess only steers choices, and emitted code checks it.

use cranelift_entity::SecondaryMap;
use rutile_ir::{BinaryOp, Function, Op, ValueId};
use smallvec::SmallVec;

use super::uses::{Use, squeezed, viewed};

/// In elements for a pointer, and modulo 2^32 for any integer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    Exact(i64),
    /// It holds for most neighbours, as with a quotient or a remainder.
    Likely(i64),
    /// Even, but known only at run time.
    Unknown,
    Irregular,
}

impl Stride {
    pub fn guess(self) -> Option<i64> {
        if let Stride::Exact(stride) | Stride::Likely(stride) = self { Some(stride) } else { None }
    }

    fn combine(self, other: Stride, op: fn(i64, i64) -> Option<i64>) -> Stride {
        let stride = self.guess().zip(other.guess()).and_then(|(a, b)| op(a, b));
        match (self, other, stride.filter(|&stride| i32::try_from(stride).is_ok())) {
            (Stride::Irregular, ..) | (_, Stride::Irregular, _) => Stride::Irregular,
            (Stride::Exact(_), Stride::Exact(_), Some(stride)) => Stride::Exact(stride),
            (.., stride) => stride.map_or(Stride::Unknown, Stride::Likely),
        }
    }
}

pub struct Strides(SecondaryMap<ValueId, SmallVec<[Stride; 4]>>);

impl Strides {
    pub fn of(function: &Function) -> Strides {
        let mut strides = Strides(SecondaryMap::new());
        function.walk(function.body, &mut |inst| {
            for &value in &function[inst].results {
                let source = viewed(function, value);
                let stride = |axis| match &source {
                    Some(source) => strides.along(source, axis),
                    None => strides.computed(function, value, &function[inst].op, axis),
                };
                strides.0[value] = (0..squeezed(function, value).len()).map(stride).collect();
            }
        });
        strides
    }

    fn get(&self, value: ValueId, axis: usize) -> Stride {
        self.0[value].get(axis).copied().unwrap_or(Stride::Irregular)
    }

    /// The stride along an axis of the nest.
    pub fn along(&self, used: &Use, axis: usize) -> Stride {
        used.axes.iter().position(|&other| other == axis).map_or(Stride::Exact(0), |own| self.get(used.value, own))
    }

    pub fn all(&self, value: ValueId) -> &[Stride] {
        &self.0[value]
    }

    fn computed(&self, function: &Function, value: ValueId, op: &Op, axis: usize) -> Stride {
        let get = |operand| self.get(operand, axis);
        if !op.is_lanewise() && !matches!(op, Op::Load { .. }) {
            return if *op == Op::Iota { Stride::Exact(1) } else { Stride::Irregular };
        }
        let operands = op.operands();
        if operands.iter().all(|&operand| get(operand).guess() == Some(0)) {
            return operands.iter().fold(Stride::Exact(0), |sum, &operand| sum.combine(get(operand), i64::checked_add));
        }
        let is_index = |value| function.ty(value).dtype().is_int() && function.ty(value).dtype().bits() >= 32;
        let number = |value| function.constant(value).and_then(|scalar| i64::try_from(scalar.as_int()).ok());
        let scaled =
            |a, factor: Option<i64>| get(a).combine(factor.map_or(Stride::Unknown, Stride::Exact), i64::checked_mul);
        let is_even = |b| get(b).guess() == Some(0);
        match *op {
            _ if !is_index(value) => Stride::Irregular,
            Op::Offset(a, b) | Op::Binary(BinaryOp::Add, a, b) => get(a).combine(get(b), i64::checked_add),
            Op::Binary(BinaryOp::Sub, a, b) => get(a).combine(get(b), i64::checked_sub),
            Op::Binary(BinaryOp::Mul, a, b) if is_even(b) => scaled(a, number(b)),
            Op::Binary(BinaryOp::Mul, a, b) if is_even(a) => scaled(b, number(a)),
            Op::Binary(BinaryOp::Shl, a, b) if is_even(b) => {
                scaled(a, number(b).filter(|count| (0..31).contains(count)).map(|count| 1 << count))
            }
            Op::Binary(BinaryOp::Rem | BinaryOp::And, a, b) if is_even(b) => {
                get(a).combine(Stride::Likely(0), i64::checked_add)
            }
            Op::Binary(BinaryOp::Div | BinaryOp::Shr, a, b) if is_even(b) && get(a).guess().is_some() => {
                Stride::Likely(0)
            }
            Op::Cast(a) if is_index(a) => get(a),
            Op::Bitcast(a) if pointee_bytes(function, a) == pointee_bytes(function, value) && is_index(a) => get(a),
            _ => Stride::Irregular,
        }
    }

    /// Whether no two lanes of a pointer are equal.
    pub fn is_injective(&self, function: &Function, pointer: ValueId) -> bool {
        let shape = squeezed(function, pointer);
        let exact = |axis| if let Stride::Exact(stride) = self.get(pointer, axis) { stride.abs() } else { 0 };
        let mut axes: Vec<(i64, u32)> = (0..shape.len()).map(|axis| (exact(axis), shape[axis])).collect();
        axes.sort_unstable();
        // Each stride must clear all that the smaller ones reach, and the whole must not wrap.
        let mut reach = 0;
        axes.into_iter().all(|(stride, extent)| {
            let clears = stride > reach;
            reach += stride * i64::from(extent - 1);
            clears && reach <= i32::MAX.into()
        })
    }
}

fn pointee_bytes(function: &Function, value: ValueId) -> Option<u32> {
    function.ty(value).element.pointee().map(|dtype| dtype.bytes())
}

//! Two operands in, and out the type in which an operation on them is computed.

use rutile_ir::{DType, Element, Type};

use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::value::spell;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Bool,
    Int,
    Float,
}

impl Kind {
    pub fn of(dtype: DType) -> Kind {
        match dtype {
            DType::Bool => Kind::Bool,
            _ if dtype.is_float() => Kind::Float,
            _ => Kind::Int,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Promotion {
    /// A Python number takes the type of a tensor of its own kind or a greater one, and must fit in it.
    Weak,
    /// As `Weak`, but narrow floats widen, and integers must agree in signedness.
    Division,
    /// A Python number counts with the type that it has on its own. So it is in comparisons, minima and maxima.
    Strong,
}

/// The type in which tensors of these two meet.
pub(crate) fn common_dtype(a: DType, b: DType) -> DType {
    use DType::*;
    let either = |dtype| a == dtype || b == dtype;
    match [F64, F32, F16].into_iter().find(|&float| either(float)) {
        Some(float) => float,
        None if a == b => a,
        None if a.is_fp8() && b.is_fp8() => F16,
        None if a.is_float() || b.is_float() => F32,
        // The wider wins, and of equal widths the unsigned.
        None => std::cmp::max_by_key(a, b, |dtype| (dtype.bits(), !dtype.is_signed())),
    }
}

impl Evaluator<'_> {
    pub fn number_dtype(&mut self, value: &Value) -> Result<DType> {
        match self.type_of(value)?.element {
            Element::Number(dtype) => Ok(dtype),
            Element::Pointer(_) => refuse!("expected numbers, found {}", self.describe(value);
                help "read what it points to with `tl.load`"),
        }
    }

    pub fn promote(&mut self, left: &Value, right: &Value, promotion: Promotion) -> Result<DType> {
        // An integer beyond 64 bits has no type of its own, but a float can take it.
        let own = |this: &mut Self, value: &Value, other: &Value| match value {
            Value::Int(_) if this.number_dtype(other).is_ok_and(DType::is_float) => Ok(DType::I64),
            _ => this.number_dtype(value),
        };
        let (a, b) = (own(self, left, right)?, own(self, right, left)?);
        let yields = |weak: &Value, own, strong: &Value, dtype| {
            promotion != Promotion::Strong
                && !weak.is_tensor()
                && strong.is_tensor()
                && Kind::of(own) <= Kind::of(dtype)
        };
        let name = |dtype| spell(&Type::scalar(dtype));
        let dtype = if yields(left, a, right, b) {
            b
        } else if yields(right, b, left, a) {
            a
        } else if promotion == Promotion::Division && a.is_int() && b.is_int() && a.is_signed() != b.is_signed() {
            refuse!("Cannot use {} and {} in a division because they have different signedness", name(a), name(b);
                help "convert one with `.to(...)`");
        } else {
            common_dtype(a, b)
        };
        for operand in [left, right] {
            if let Value::Int(number) = operand
                && dtype.is_int()
                && promotion != Promotion::Strong
                && !(dtype.int_bounds().0..=dtype.int_bounds().1).contains(number)
            {
                refuse!("{number} is out of range for {}, the type of this operation", name(dtype);
                    help "convert the other operand to a type that holds it, with `.to(...)`");
            }
        }
        Ok(if promotion == Promotion::Division && dtype.is_narrow_float() { DType::F32 } else { dtype })
    }
}

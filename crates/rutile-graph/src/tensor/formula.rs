//! Arithmetic on whole tensors, with NumPy's broadcasting and no promotion. A Rust number takes the type of the
//! tensor that it meets.

use std::cell::Ref;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use rutile_ir::{BinaryOp, Comparison, DType, MathFn, Scalar, UnaryOp};

use super::{Arena, Def, Fault, Lanewise, Sizes, Tensor, TensorId, fold, identity};
use crate::{Size, View};

/// A tensor, with the arena in which more can be made of it.
#[derive(Clone, Copy)]
pub struct Formula<'a> {
    pub arena: &'a Arena,
    pub id: TensorId,
}

pub trait Operand<'a> {
    fn beside(self, other: Formula<'a>) -> Formula<'a>;
}

impl<'a> Operand<'a> for Formula<'a> {
    fn beside(self, _: Formula<'a>) -> Formula<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Formula<'a>) -> Formula<'a> {
        other.number(self)
    }
}

impl<'a> Operand<'a> for &Size {
    fn beside(self, other: Formula<'a>) -> Formula<'a> {
        other.arena.index(self.clone(), &[]).cast(other.dtype())
    }
}

/// The operation with PyTorch's meaning for a type: `Bool` adds by `or`, and a NaN wins a maximum.
pub(super) fn for_dtype(op: BinaryOp, dtype: DType) -> BinaryOp {
    match op {
        BinaryOp::Add | BinaryOp::Max if dtype == DType::Bool => BinaryOp::Or,
        BinaryOp::Mul | BinaryOp::Min if dtype == DType::Bool => BinaryOp::And,
        BinaryOp::Max if dtype.is_float() => BinaryOp::MaxNan,
        BinaryOp::Min if dtype.is_float() => BinaryOp::MinNan,
        op => op,
    }
}

macro_rules! shorthands {
    ($method:ident, $kind:ident: $($name:ident = $variant:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'a>) -> Self {
            self.$method($kind::$variant, other)
        }
    )*};
}

impl<'a> Formula<'a> {
    /// The borrow must end before another tensor is defined.
    pub(super) fn tensor(self) -> Ref<'a, Tensor> {
        self.arena.get(self.id)
    }

    pub fn def(self) -> Def {
        self.tensor().def.clone()
    }

    pub fn dtype(self) -> DType {
        self.tensor().dtype
    }

    pub fn sizes(self) -> Sizes {
        self.tensor().sizes.clone()
    }

    pub fn strides(self) -> Sizes {
        self.tensor().strides()
    }

    pub fn whole(self) -> View {
        self.tensor().whole()
    }

    pub fn rank(self) -> usize {
        self.tensor().sizes.len()
    }

    pub fn number(self, value: f64) -> Self {
        self.arena.constant(Scalar::float(self.dtype(), value))
    }

    /// The sizes that the tensors broadcast to.
    pub fn common_sizes(operands: &[Self]) -> Vec<Size> {
        let mut sizes = vec![Size::ONE; operands.iter().map(|operand| operand.rank()).max().unwrap_or(0)];
        for operand in operands {
            for (size, own) in sizes.iter_mut().rev().zip(operand.tensor().sizes.iter().rev()) {
                if size.is(1) {
                    *size = own.clone();
                }
            }
        }
        sizes
    }

    pub fn map(op: Lanewise, dtype: DType, operands: &[Self]) -> Self {
        let (arena, sizes) = (operands[0].arena, Self::common_sizes(operands));
        let spread = |&operand: &Self| if operand.rank() == 0 { operand } else { operand.broadcast(&sizes) };
        let operands: Vec<Self> = operands.iter().map(spread).collect();
        if let Some(operand) = fold::sole_operand(op, &operands) {
            return operand.broadcast(&sizes);
        }
        let def = fold::closed_form(op, dtype, &operands);
        arena.define(def.unwrap_or_else(|| Def::Map(op, operands.iter().map(|it| it.id).collect())), dtype, sizes)
    }

    /// An equal tensor with an id of its own.
    pub fn copy(self) -> Self {
        Self::map(Lanewise::Copy, self.dtype(), &[self])
    }

    pub fn cast(self, dtype: DType) -> Self {
        match () {
            () if self.dtype() == dtype => self,
            // Eager mode wraps a float that is too large for a small integer.
            () if self.dtype().is_float() && dtype.is_int() && (8..32).contains(&dtype.bits()) => {
                self.cast(DType::I64).cast(dtype)
            }
            () => Self::map(Lanewise::Cast, dtype, &[self]),
        }
    }

    /// The same bits as another type of the same width.
    pub fn bitcast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { Self::map(Lanewise::Bitcast, dtype, &[self]) }
    }

    /// As an operand of arithmetic: in `f32` if it is a 16-bit float, and not rounded on the way if it need not be.
    pub fn widen(self) -> Self {
        if self.dtype().is_narrow_float() { Self::map(Lanewise::Widen, DType::F32, &[self]) } else { self }
    }

    /// Like [`Formula::widen`], but with exactly the value that memory would hold.
    pub fn widen_exactly(self) -> Self {
        if self.dtype().is_narrow_float() { self.cast(DType::F32) } else { self }
    }

    /// As an operator's result of type `dtype`.
    pub fn narrow(self, dtype: DType) -> Self {
        let skippable = dtype.is_narrow_float() && self.dtype() == DType::F32;
        if skippable { Self::map(Lanewise::Narrow, dtype, &[self]) } else { self.cast(dtype) }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        Self::map(Lanewise::Unary(op), self.dtype(), &[self])
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        Self::map(Lanewise::Binary(for_dtype(op, self.dtype())), self.dtype(), &[self, other.beside(self)])
    }

    pub fn compare(self, how: Comparison, other: impl Operand<'a>) -> Self {
        Self::map(Lanewise::Compare(how), DType::Bool, &[self, other.beside(self)])
    }

    shorthands!(binary, BinaryOp: minimum = Min, maximum = Max);
    shorthands!(compare, Comparison: eq = Eq, ne = Ne, lt = Lt, le = Le, gt = Gt, ge = Ge);

    pub fn math(self, function: MathFn) -> Self {
        Self::map(Lanewise::Math(function), self.dtype(), &[self])
    }

    pub fn math_with(self, function: MathFn, other: impl Operand<'a>) -> Self {
        Self::map(Lanewise::Math(function), self.dtype(), &[self, other.beside(self)])
    }

    pub fn exp(self) -> Self {
        self.math(MathFn::Exp)
    }

    pub fn abs(self) -> Self {
        if self.dtype().is_float() || self.dtype().is_signed() { self.unary(UnaryOp::Abs) } else { self }
    }

    /// The bound where this compares so with it, which is `Lt` or `Gt`. A NaN wins. As in eager mode, a zero keeps its
    /// sign against a constant on a processor, and -0 counts as the lesser on a GPU.
    pub fn clamped(self, beyond: Comparison, bound: impl Operand<'a>, on_gpu: bool) -> Self {
        let bound = bound.beside(self);
        match bound.as_constant().filter(|_| self.dtype().is_float() && !on_gpu) {
            Some(known) if known.as_f64() == 0.0 => bound.when(self.compare(beyond, bound), self),
            _ => self.binary(if beyond == Comparison::Lt { BinaryOp::Max } else { BinaryOp::Min }, bound),
        }
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// `self * factor + addend` of floats, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        Self::map(Lanewise::Fma, self.dtype(), &[self, factor.beside(self), addend.beside(self)])
    }

    /// The polynomial with these coefficients, highest power first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        coefficients[1..].iter().fold(self.number(coefficients[0]), |sum, &next| sum.fma(self, next))
    }

    /// `self` where the condition holds, else `otherwise`.
    pub fn when(self, condition: Self, otherwise: impl Operand<'a>) -> Self {
        Self::map(Lanewise::Select, self.dtype(), &[condition, self, otherwise.beside(self)])
    }

    /// `self`, and a fault wherever the condition is false.
    pub fn require(self, condition: Self, fault: Fault) -> Self {
        Self::map(Lanewise::Require(fault), self.dtype(), &[self, condition])
    }

    /// Folds over some axes, which stay with size 1.
    pub fn reduce(self, op: BinaryOp, axes: &[usize]) -> Self {
        let (op, dtype, mut sizes) = (for_dtype(op, self.dtype()), self.dtype(), self.sizes().to_vec());
        let axes: Vec<usize> = axes.iter().copied().filter(|&axis| !sizes[axis].is(1)).collect();
        let empty = axes.iter().any(|&axis| sizes[axis].is(0));
        axes.iter().for_each(|&axis| sizes[axis] = Size::ONE);
        match () {
            () if empty || self.as_constant() == Some(identity(op, dtype)) => {
                self.arena.filled(identity(op, dtype), &sizes)
            }
            () if axes.is_empty() => self,
            () => self.arena.define(Def::Reduce { op, source: self.id, axes }, dtype, sizes),
        }
    }

    pub fn scan(self, op: BinaryOp, axis: usize) -> Self {
        let (op, sizes) = (for_dtype(op, self.dtype()), self.sizes());
        if sizes.get(axis).is_none_or(|size| size.is(1)) || self.as_constant() == Some(identity(op, self.dtype())) {
            return self;
        }
        self.arena.define(Def::Scan { op, source: self.id, axis }, self.dtype(), sizes)
    }
}

macro_rules! operators {
    ($($operator:ident :: $method:ident = $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> $operator<T> for Formula<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a> $operator<Formula<'a>> for f64 {
            type Output = Formula<'a>;
            fn $method(self, other: Formula<'a>) -> Formula<'a> {
                other.number(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add::add = Add, Sub::sub = Sub, Mul::mul = Mul, Div::div = Div);
operators!(BitAnd::bitand = And, BitOr::bitor = Or, BitXor::bitxor = Xor);

impl Neg for Formula<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl Not for Formula<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

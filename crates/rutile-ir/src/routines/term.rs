//! Values with operators, so that a routine reads as its formula. Each operator appends one instruction.

use std::cell::RefCell;
use std::ops;

use crate::*;

/// Where a routine is built, and the functions that the target computes by itself.
pub struct Context<'a> {
    builder: RefCell<&'a mut Builder>,
    keep: &'a dyn Fn(MathFn, DType) -> bool,
}

/// Lets a [`Term`] forget how long the builder is borrowed.
trait Site {
    fn build(&self, build: &mut dyn FnMut(&mut Builder) -> ValueId) -> (ValueId, DType);
    fn keeps(&self, function: MathFn, dtype: DType) -> bool;
}

impl Site for Context<'_> {
    fn build(&self, build: &mut dyn FnMut(&mut Builder) -> ValueId) -> (ValueId, DType) {
        let mut builder = self.builder.borrow_mut();
        let value = build(&mut builder);
        (value, builder.dtype(value))
    }

    fn keeps(&self, function: MathFn, dtype: DType) -> bool {
        (self.keep)(function, dtype)
    }
}

impl<'a> Context<'a> {
    pub fn new(builder: &'a mut Builder) -> Context<'a> {
        Context::keeping(builder, &|_, _| true)
    }

    pub fn keeping(builder: &'a mut Builder, keep: &'a dyn Fn(MathFn, DType) -> bool) -> Context<'a> {
        Context { builder: RefCell::new(builder), keep }
    }

    pub fn term(&self, value: ValueId) -> Term<'_> {
        Term { site: self, value, dtype: self.builder.borrow().dtype(value) }
    }
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    site: &'a dyn Site,
    pub value: ValueId,
    pub dtype: DType,
}

/// A term, or a number that takes the type of the term that it meets.
pub trait Operand: Copy {
    fn beside(self, other: Term) -> ValueId;
}

impl Operand for Term<'_> {
    fn beside(self, _: Term) -> ValueId {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Term) -> ValueId {
        other.build(|b| b.float(other.dtype, self)).value
    }
}

impl Operand for i128 {
    fn beside(self, other: Term) -> ValueId {
        other.build(|b| b.int(other.dtype, self)).value
    }
}

macro_rules! comparisons {
    ($($name:ident = $comparison:ident),*) => {$(
        pub fn $name(self, other: impl Operand) -> Self {
            let other = other.beside(self);
            self.build(|b| b.compare(Comparison::$comparison, self.value, other))
        }
    )*};
}

impl Term<'_> {
    pub fn build(self, mut build: impl FnMut(&mut Builder) -> ValueId) -> Self {
        let (value, dtype) = self.site.build(&mut build);
        Term { site: self.site, value, dtype }
    }

    pub fn keeps(self, function: MathFn) -> bool {
        self.site.keeps(function, self.dtype)
    }

    /// A number of this term's type.
    pub fn like(self, number: impl Operand) -> Self {
        Term { value: number.beside(self), ..self }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.build(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.build(|b| b.binary(op, self.value, other))
    }

    comparisons!(eq = Eq, ne = Ne, lt = Lt, gt = Gt);

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub fn math(self, function: MathFn) -> Self {
        self.build(|b| b.math(function, &[self.value]))
    }

    pub fn math_with(self, function: MathFn, other: Self) -> Self {
        self.build(|b| b.math(function, &[self.value, other.value]))
    }

    pub fn nan(self) -> Self {
        self.ne(self)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        self.build(|b| b.fma(self.value, factor, addend))
    }

    /// This term, but `instead` where `condition` holds.
    pub fn unless(self, condition: Term, instead: impl Operand) -> Self {
        let instead = instead.beside(self);
        self.build(|b| b.select(condition.value, instead, self.value))
    }

    /// The lesser of the two. A NaN stays.
    pub fn at_most(self, limit: f64) -> Self {
        self.unless(self.gt(limit), limit)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.build(|b| b.cast(self.value, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.build(|b| b.bitcast(self.value, dtype))
    }

    /// The same bits as an unsigned integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.dtype.unsigned())
    }

    pub fn sign_bit(self) -> Self {
        self.bits() & (1 << (self.dtype.bits() - 1))
    }

    /// The float negated where `sign_bit`, an integer with no other bit set, has its top bit.
    pub fn flip_sign(self, sign_bit: Self) -> Self {
        (self.bits() ^ sign_bit).bitcast(self.dtype)
    }

    /// The float's magnitude with the sign of `other`.
    pub fn copysign(self, other: Self) -> Self {
        (self.abs().bits() | other.sign_bit()).bitcast(self.dtype)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident = $op:ident),*) => {$(
        impl<T: Operand> ops::$operator<T> for Term<'_> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add::add = Add, Sub::sub = Sub, Mul::mul = Mul, Div::div = Div, Rem::rem = Rem);
operators!(BitAnd::bitand = And, BitOr::bitor = Or, BitXor::bitxor = Xor, Shl::shl = Shl, Shr::shr = Shr);

impl ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}

//! Integer division, which a GPU has no hardware for: ptxas takes some 20 instructions for 32 bits and calls a routine
//! for 64, even where the divisor is a constant.
//!
//! A constant divisor becomes a multiplication, after Granlund and Montgomery, "Division by Invariant Integers using
//! Multiplication" (1994), figures 4.1 and 5.2.

use rutile_ir::analysis::Bounds;
use rutile_ir::{DType, Scalar};

use super::{Emitter, ZERO};
use crate::thread::Arithmetic::*;
use crate::thread::Operand;

/// A dividend or a divisor, and what is known of its value.
#[derive(Clone, Copy)]
pub struct Bounded {
    pub operand: Operand,
    pub bounds: Bounds,
}

fn number(ty: DType, value: u128) -> Operand {
    Operand::Imm(Scalar::from_bits(ty, value as u64).bits())
}

impl Emitter {
    /// The quotient, rounded towards zero, and the remainder. The caller leaves unread the one that it does not need.
    pub fn divide(&mut self, ty: DType, a: Bounded, b: Bounded) -> [Operand; 2] {
        if ty.bits() == 64 && a.bounds.fits(DType::U32) && b.bounds.fits(DType::U32) {
            let [a, b] = [a, b].map(|wide| Bounded { operand: self.truncate(wide.operand), ..wide });
            return self.divide(DType::U32, a, b).map(|narrow| self.widen(DType::U32, narrow, 0));
        }
        let is_natural =
            |x: Bounded| x.bounds.is_nonnegative() && x.bounds.fits(ty.signed()) || self.is_natural(ty, x.operand);
        let has_spare_bit = is_natural(a);
        let ty = if has_spare_bit && is_natural(b) { ty.unsigned() } else { ty };
        let (a, b) = (a.operand, b.operand);
        let quotient = match b {
            // ptxas shares the work of the two, except where it calls its routine.
            Operand::Reg(_) if ty.bits() == 32 => return [Div, Rem].map(|part| self.arithmetic(part, ty, &[a, b])),
            Operand::Reg(_) => self.arithmetic(Div, ty, &[a, b]),
            // The result is unspecified.
            ZERO => ZERO,
            Operand::Imm(bits) if ty.is_signed() => self.signed_quotient(ty, a, Scalar::from_bits(ty, bits).as_int()),
            Operand::Imm(bits) if bits.is_power_of_two() => {
                return [self.shift_right(ty, a, bits.ilog2()), self.integer(And, ty, a, Operand::Imm(bits - 1))];
            }
            Operand::Imm(bits) => self.unsigned_quotient(ty, a, bits.into(), has_spare_bit),
        };
        let whole = self.integer(Mul, ty, quotient, b);
        [quotient, self.integer(Sub, ty, a, whole)]
    }

    fn shift_right(&mut self, ty: DType, a: Operand, count: u32) -> Operand {
        self.integer(Shr, ty, a, Operand::Imm(count.into()))
    }

    fn unsigned_quotient(&mut self, ty: DType, a: Operand, divisor: u128, has_spare_bit: bool) -> Operand {
        let log = divisor.next_power_of_two().ilog2();
        let scaled = if has_spare_bit {
            self.integer(MulHigh, ty, a, number(ty, (1 << (ty.bits() - 1 + log)) / divisor + 1))
        } else {
            // The factor needs one bit more than the type has. Half of the dividend stands for that bit.
            let high = self.integer(MulHigh, ty, a, number(ty, (((1 << log) - divisor) << ty.bits()) / divisor + 1));
            let rest = self.integer(Sub, ty, a, high);
            let half = self.shift_right(ty, rest, 1);
            self.integer(Add, ty, high, half)
        };
        self.shift_right(ty, scaled, log - 1)
    }

    fn signed_quotient(&mut self, ty: DType, a: Operand, divisor: i128) -> Operand {
        let size = divisor.unsigned_abs();
        let (log, sign) = (size.next_power_of_two().ilog2(), self.shift_right(ty, a, ty.bits() - 1));
        let quotient = if size.is_power_of_two() {
            let bias = self.integer(And, ty, sign, number(ty, size - 1));
            let biased = self.integer(Add, ty, a, bias);
            self.shift_right(ty, biased, log)
        } else {
            let high = self.integer(MulHigh, ty, a, number(ty, (1 << (ty.bits() - 1 + log)) / size + 1));
            let scaled = self.integer(Add, ty, a, high);
            let floor = self.shift_right(ty, scaled, log - 1);
            self.integer(Sub, ty, floor, sign)
        };
        if divisor < 0 { self.integer(Sub, ty, ZERO, quotient) } else { quotient }
    }
}

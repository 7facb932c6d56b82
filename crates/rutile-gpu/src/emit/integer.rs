//! Folds integer arithmetic as it is emitted.
//!
//! The registers of an index tile differ by constants. Each result is kept as `register + constant` with the constant
//! outermost, so a whole tile shares one register and its constants end up in the offsets of accesses. Knowing which
//! bits are zero lets that form pass through masks, shifts and widening too.

use rutile_ir::{Comparison, DType, Scalar};

use super::{Emitter, ZERO, all_ones, class_of};
use crate::thread::Operand::Imm;
use crate::thread::{Address, Arithmetic, Class, Function, Op, Operand, Rounding, Space, Special};

/// How far from a shared register, in elements, the addresses that are reached by an instruction's offset may lie.
const REACH: u64 = 1 << 20;

/// All bits from the lowest of `low` to the highest of `greatest`.
fn span(low: u32, greatest: Option<u64>) -> u64 {
    u64::MAX.unbounded_shl(low) & greatest.map_or(u64::MAX, |greatest| u64::MAX.unbounded_shr(greatest.leading_zeros()))
}

fn constant(function: Arithmetic, ty: DType, a: u64, b: u64) -> Option<u64> {
    let [x, y] = [a, b].map(|bits| Scalar::from_bits(ty, bits).as_int());
    let count = b.min(ty.bits().into()) as u32;
    let exact = match function {
        Arithmetic::Add => x + y,
        Arithmetic::Sub => x - y,
        Arithmetic::Mul => x.wrapping_mul(y),
        Arithmetic::MulHigh => x.wrapping_mul(y) >> ty.bits(),
        Arithmetic::And => x & y,
        Arithmetic::Or => x | y,
        Arithmetic::Xor => x ^ y,
        Arithmetic::Shl => x << count,
        Arithmetic::Shr => x >> count,
        Arithmetic::Min => x.min(y),
        Arithmetic::Max => x.max(y),
        _ => return None,
    };
    Some(Scalar::from_bits(ty, exact as u64).bits())
}

impl Emitter {
    /// The bits that a pure instruction's result may have.
    pub(super) fn possible_ones(&self, op: &Op) -> u64 {
        match op {
            Op::Special { special: Special::ThreadId, .. } => (self.threads.next_power_of_two() - 1).into(),
            Op::Special { special: Special::ProgramId(_) | Special::NumPrograms(_), .. } => i32::MAX as u64,
            Op::Compute { function: Function::ToFp8Pair(_), args, .. } => {
                if args[0] == ZERO {
                    0xff
                } else {
                    0xffff
                }
            }
            Op::Select { then, otherwise, .. } => self.ones(*then) | self.ones(*otherwise),
            Op::Convert { to, from, src, .. } if to.is_int() && from.is_int() => {
                Scalar::from_bits(*from, self.ones(*src)).as_int() as u64
            }
            Op::Arithmetic { function, ty, args, .. } if ty.is_int() && args.len() == 2 => {
                let (a, b) = (self.ones(args[0]), self.ones(args[1]));
                match (function, args[1]) {
                    (Arithmetic::And, _) => a & b,
                    (Arithmetic::Or | Arithmetic::Xor, _) => a | b,
                    (Arithmetic::Add, _) if a & b == 0 => a | b,
                    (Arithmetic::Add, _) => span((a | b).trailing_zeros(), a.checked_add(b)),
                    (Arithmetic::Sub, _) => span((a | b).trailing_zeros(), None),
                    (Arithmetic::Mul, Imm(factor)) if factor.is_power_of_two() => a.wrapping_mul(factor),
                    (Arithmetic::Mul, _) => span(a.trailing_zeros() + b.trailing_zeros(), a.checked_mul(b)),
                    (Arithmetic::MulWide, _) => span(a.trailing_zeros() + b.trailing_zeros(), None),
                    (Arithmetic::Shr, Imm(count)) => constant(*function, *ty, a, count).unwrap_or(u64::MAX),
                    _ => u64::MAX,
                }
            }
            _ => u64::MAX,
        }
    }

    /// Whether an integer's sign bit is known to be clear.
    pub fn is_natural(&self, ty: DType, a: Operand) -> bool {
        self.ones(a) >> (ty.bits() - 1) == 0
    }

    /// The outcome of comparing two integers, if their known bits settle it.
    pub(super) fn decide(&self, comparison: Comparison, ty: DType, a: Operand, b: Operand) -> Option<bool> {
        let bounds = |operand| match self.split(operand) {
            (ZERO, bits) => (Scalar::from_bits(ty, bits).as_int(), Scalar::from_bits(ty, bits).as_int()),
            (base, added) => match (i128::from(added), i128::from(self.ones(base)) + i128::from(added)) {
                (least, greatest) if greatest <= ty.int_bounds().1 => (least, greatest),
                _ => ty.int_bounds(),
            },
        };
        let ((a_least, a_greatest), (b_least, b_greatest)) = (bounds(a), bounds(b));
        let settled = |always: bool, never: bool| (always || never).then_some(always);
        let equal = settled(a == b, a_greatest < b_least || b_greatest < a_least);
        let less = settled(a_greatest < b_least, a_least >= b_greatest);
        let greater = settled(a_least > b_greatest, a_greatest <= b_least);
        match comparison {
            Comparison::Eq => equal,
            Comparison::Ne => equal.map(|holds| !holds),
            Comparison::Lt => less,
            Comparison::Ge => less.map(|holds| !holds),
            Comparison::Gt => greater,
            Comparison::Le => greater.map(|holds| !holds),
        }
    }

    /// An integer as the sum of a register, or zero, and a constant.
    pub fn split(&self, a: Operand) -> (Operand, u64) {
        match (a, self.definition(a)) {
            (Imm(bits), _) => (ZERO, bits),
            (_, Some(Op::Arithmetic { function: Arithmetic::Add, ty, args, .. })) if ty.is_int() => match args[1] {
                Imm(added) => (args[0], added),
                Operand::Reg(_) => (a, 0),
            },
            _ => (a, 0),
        }
    }

    /// As `split`, if there is a constant and adding it only sets bits that were clear.
    fn split_bits(&self, a: Operand) -> Option<(Operand, u64)> {
        Some(self.split(a)).filter(|&(base, added)| added != 0 && self.ones(base) & added == 0)
    }

    fn plus(&mut self, ty: DType, a: Operand, more: u64) -> Operand {
        let (base, added) = self.split(a);
        match (base, added.wrapping_add(more) & all_ones(class_of(ty))) {
            (ZERO, sum) => Imm(sum),
            (_, 0) => base,
            (_, sum) => self.arithmetic(Arithmetic::Add, ty.signed(), &[base, Imm(sum)]),
        }
    }

    /// A function of two integers or predicates. A shift's count is a `U32`.
    pub fn integer(&mut self, function: Arithmetic, ty: DType, a: Operand, b: Operand) -> Operand {
        use Arithmetic::*;
        if let (Imm(a), Imm(b)) = (a, b)
            && let Some(bits) = constant(function, ty, a, b)
        {
            return Imm(bits);
        }
        // One spelling for each computation: a constant comes last, and signedness only where it matters.
        let commutes = matches!(function, Add | Mul | MulHigh | And | Or | Xor | Min | Max);
        let (a, b) = if commutes && a > b { (b, a) } else { (a, b) };
        let ty = if ty != DType::Bool && matches!(function, Add | Sub | Mul | And | Or | Xor | Shl) {
            ty.signed()
        } else {
            ty
        };
        let folded = match function {
            Add | Sub => Some(self.sum(function, ty, a, b)),
            Mul if matches!(b, Operand::Reg(_)) => Some(self.product(ty, a, b)),
            And | Or | Xor => self.bitwise(function, ty, a, b),
            _ => self.by_constant(function, ty, a, b),
        };
        folded.unwrap_or_else(|| self.arithmetic(function, ty, &[a, b]))
    }

    fn sum(&mut self, function: Arithmetic, ty: DType, a: Operand, b: Operand) -> Operand {
        let ((x, added), (y, more)) = (self.split(a), self.split(b));
        let base = match function {
            _ if y == ZERO => x,
            Arithmetic::Sub if x == y => ZERO,
            Arithmetic::Sub => self.arithmetic(function, ty, &[x, y]),
            _ => self.arithmetic(function, ty, &[x.min(y), x.max(y)]),
        };
        self.plus(
            ty,
            base,
            if function == Arithmetic::Add { added.wrapping_add(more) } else { added.wrapping_sub(more) },
        )
    }

    /// A 64-bit product takes several instructions, unless its factors were widened from 32 bits.
    fn product(&mut self, ty: DType, a: Operand, b: Operand) -> Operand {
        let before_widening = |from: DType, factor: Operand| match (factor, self.definition(factor)) {
            (Imm(bits), _) if ty.bits() == 64 && bits <= i32::MAX as u64 => Some(factor),
            (_, Some(&Op::Convert { to: DType::I64 | DType::U64, from: source, src, .. })) if source == from => {
                Some(src)
            }
            _ => None,
        };
        let narrow = |from| Some((from, [before_widening(from, a)?, before_widening(from, b)?]));
        match narrow(DType::I32).or_else(|| narrow(DType::U32)) {
            Some((from, factors)) => self.arithmetic(Arithmetic::MulWide, from, &factors),
            None => self.arithmetic(Arithmetic::Mul, ty, &[a, b]),
        }
    }

    fn bitwise(&mut self, function: Arithmetic, ty: DType, a: Operand, b: Operand) -> Option<Operand> {
        use Arithmetic::*;
        let (overlap, is_predicate) = (self.ones(a) & self.ones(b), ty == DType::Bool);
        Some(match (function, b) {
            (And, _) if overlap == 0 => ZERO,
            (Xor, _) if a == b => ZERO,
            (And | Or, _) if a == b => a,
            (Or | Xor, ZERO) => a,
            (And, Imm(_)) if overlap == self.ones(a) => a,
            (Or, Imm(_)) if overlap == self.ones(a) => b,
            (Xor, Imm(_)) if is_predicate => self.not(a),
            (Or | Xor, _) if overlap == 0 => self.integer(Add, ty, a, b),
            (And, Imm(mask)) => {
                let (base, added) = self.split_bits(a)?;
                let base = self.integer(And, ty, base, b);
                self.plus(ty, base, added & mask)
            }
            _ => return None,
        })
    }

    fn by_constant(&mut self, function: Arithmetic, ty: DType, a: Operand, b: Operand) -> Option<Operand> {
        use Arithmetic::*;
        let Imm(k) = b else { return None };
        Some(match (function, k) {
            (Mul, 0) => ZERO,
            (Mul, 1) | (Shl | Shr, 0) => a,
            (Mul, _) => {
                let (base, added) = self.split(a);
                let base = self.product(ty, base, b);
                self.plus(ty, base, added.wrapping_mul(k))
            }
            (Shl, _) if k < ty.bits().into() => self.integer(Mul, ty, a, Imm(1 << k)),
            // ptxas 13 drops a shift by the whole width when it merges that with a multiplication, so it sees none.
            (Shl, _) => ZERO,
            (Shr, _) if k >= ty.bits().into() && ty.is_signed() => {
                self.integer(Shr, ty, a, Imm(u64::from(ty.bits()) - 1))
            }
            (Shr, _) if constant(Shr, ty, self.ones(a), k)? == 0 => ZERO,
            (Shr, _) => {
                let (base, added) = self.split_bits(a)?;
                let base = self.integer(Shr, ty, base, b);
                self.plus(ty, base, constant(Shr, ty, added, k)?)
            }
            _ => return None,
        })
    }

    /// Extends a 32-bit integer to 64 bits. `least` is a bound below its value.
    pub fn widen(&mut self, from: DType, a: Operand, least: i128) -> Operand {
        let (base, added) = self.split(a);
        if base == ZERO {
            return Imm(Scalar::from_bits(from, added).as_int() as u64);
        }
        let (floor, ceiling) = from.int_bounds();
        let cannot_wrap = added <= i32::MAX as u64
            && (self.ones(base) & added == 0
                || i128::from(self.ones(base) + added) <= ceiling
                || least - i128::from(added) >= floor);
        let (base, added) = if cannot_wrap { (base, added) } else { (a, 0) };
        let to = if from.is_signed() { DType::I64 } else { DType::U64 };
        let base = self.convert(Rounding::Exact, to, from, base);
        self.plus(to, base, added)
    }

    /// The low half of a 64-bit integer.
    pub fn truncate(&mut self, a: Operand) -> Operand {
        let (base, added) = self.split(a);
        let base = match (base, self.definition(base)) {
            (ZERO, _) => ZERO,
            (_, Some(&Op::Convert { from: DType::I32 | DType::U32, src, .. })) => src,
            _ => self.convert(Rounding::Exact, DType::U32, DType::U64, base),
        };
        self.plus(DType::I32, base, added)
    }

    /// A pointer moved by `count` elements of `size` bytes. `least` is a bound below the count.
    ///
    /// The low bits of a 32-bit count's constant are added after widening, unless the rest might wrap without them.
    pub fn offset(&mut self, pointer: Operand, count_type: DType, count: Operand, least: i128, size: u32) -> Operand {
        let (base, added) = self.split(count);
        if count_type.bits() == 64 || base == ZERO {
            let count = if count_type.bits() == 64 { count } else { self.widen(count_type, count, 0) };
            let bytes = self.integer(Arithmetic::Mul, DType::I64, count, Imm(size.into()));
            return self.integer(Arithmetic::Add, DType::I64, pointer, bytes);
        }
        let near = added % REACH;
        let far = self.plus(DType::I32, base, added - near);
        let greatest = i32::MAX as u64;
        let cannot_wrap = self.ones(base) % REACH + near < REACH
            || (self.ones(far) & greatest) + near <= greatest
            || least - i128::from(near) >= i32::MIN.into();
        let (far, near) = if cannot_wrap { (far, near) } else { (count, 0) };
        let bytes = self.arithmetic(Arithmetic::MulWide, DType::I32, &[far, Imm(size.into())]);
        let bytes = self.plus(DType::I64, bytes, near * u64::from(size));
        self.integer(Arithmetic::Add, DType::I64, pointer, bytes)
    }

    pub fn address(&mut self, space: Space, pointer: Operand) -> Address {
        let (base, added) = self.split(pointer);
        let (class, offset) = match space {
            Space::Global => (Class::B64, i32::try_from(added as i64).ok()),
            Space::Shared => (Class::B32, Some(added as i32)),
        };
        let (base, offset) = offset.map_or((pointer, 0), |offset| (base, offset));
        Address { space, base: self.in_register(class, base), offset }
    }
}

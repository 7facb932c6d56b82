//! Arithmetic, comparisons and conversions in LLVM IR, which leaves undefined some cases that thread IR does not.

use rutile_ir::{Comparison, DType};

use super::values::{Body, Ty, Value};
use crate::thread::{Arithmetic, Function, Operand, Rounding};

/// The selector of `v_perm_b32` for a zero byte. Those from 8 on give the signs of bytes 1, 3, 5 and 7.
const ZERO_BYTE: u64 = 12;

fn float(value: f32) -> Value {
    Ty::F32.constant(value.to_bits().into())
}

impl Body<'_> {
    pub(super) fn arithmetic(&mut self, function: Arithmetic, dtype: DType, operands: &[Operand]) -> Value {
        use Arithmetic::*;
        let ty = Ty::number(dtype);
        if let Shl | Shr = function {
            return self.shift(function, dtype, operands);
        }
        let args: Vec<_> = operands.iter().map(|&operand| self.read(operand, ty)).collect();
        let (a, b, sign) = (&args[0], &args[args.len().min(2) - 1], if dtype.is_signed() { "s" } else { "u" });
        match (function, dtype.is_float()) {
            (Neg, true) => self.define(ty, format_args!("fneg {a}")),
            (Abs, true) => self.intrinsic("fabs", &args),
            (Sqrt, _) => self.intrinsic("sqrt", &args),
            (Add, true) => self.binary("fadd", a, b),
            (Sub, true) => self.binary("fsub", a, b),
            (Mul, true) => self.binary("fmul", a, b),
            (Div, true) => self.binary("fdiv", a, b),
            (Min, true) => self.intrinsic("minimumnum", &args),
            (Max, true) => self.intrinsic("maximumnum", &args),
            (MulAdd, true) => self.intrinsic("fma", &args),
            (Neg, _) => self.binary("sub", &ty.constant(0), a),
            (Abs, _) => self.intrinsic("abs", &[a.clone(), Ty::I1.constant(0)]),
            (Not, _) => self.binary("xor", a, &ty.constant(u64::MAX)),
            (LeadingZeros, _) => {
                let count = self.intrinsic("ctlz", &[a.clone(), Ty::I1.constant(0)]);
                self.cast("trunc", &count, Ty::I32)
            }
            (CountOnes, _) => {
                let count = self.intrinsic("ctpop", &args);
                self.cast("trunc", &count, Ty::I32)
            }
            (Add, _) => self.binary("add", a, b),
            (Sub, _) => self.binary("sub", a, b),
            (Mul, _) => self.binary("mul", a, b),
            (And, _) => self.binary("and", a, b),
            (Or, _) => self.binary("or", a, b),
            (Xor, _) => self.binary("xor", a, b),
            (Min, _) => self.intrinsic(&format!("{sign}min"), &args),
            (Max, _) => self.intrinsic(&format!("{sign}max"), &args),
            (MulAdd, _) => {
                let product = self.binary("mul", a, b);
                self.binary("add", &product, &args[2])
            }
            (MulWide, _) => self.full_product(dtype, a, b),
            (MulHigh, _) => {
                let product = self.full_product(dtype, a, b);
                let shift = self.cast("zext", &Ty::I32.constant(ty.bits().into()), product.ty);
                let high = self.binary("lshr", &product, &shift);
                self.cast("trunc", &high, ty)
            }
            (Div | Rem, _) => {
                let (dividend, divisor) = (self.of_unknown_size(a), self.safe_divisor(dtype, a, b));
                self.binary(&format!("{sign}{}", if function == Div { "div" } else { "rem" }), &dividend, &divisor)
            }
            (Shl | Shr, _) => unreachable!("a shift's operands have two types"),
        }
    }

    fn extend(&mut self, from: DType, value: &Value, to: Ty) -> Value {
        self.cast(if from.is_signed() { "sext" } else { "zext" }, value, to)
    }

    fn full_product(&mut self, dtype: DType, a: &Value, b: &Value) -> Value {
        let [a, b] = [a, b].map(|factor| self.extend(dtype, factor, Ty::Int(2 * dtype.bits())));
        self.binary("mul", &a, &b)
    }

    /// Where LLVM 22 knows that both sides of a division fit 24 bits, it divides by a float reciprocal, and the quotient
    /// can come out one too great. A zero that it cannot see through hides that, and leaves a uniform value uniform.
    fn of_unknown_size(&mut self, value: &Value) -> Value {
        let zero = self.define(Ty::I32, format_args!("call i32 asm \"\", \"=s,0\"(i32 0)"));
        let zero = self.cast("zext", &zero, value.ty);
        self.binary("xor", value, &zero)
    }

    /// One in place of zero, and of -1 under the least value.
    fn safe_divisor(&mut self, dtype: DType, a: &Value, b: &Value) -> Value {
        let mut is_unsafe = self.test("icmp eq", b, &b.ty.constant(0));
        if dtype.is_signed() {
            let is_least = self.test("icmp eq", a, &a.ty.constant(1 << (dtype.bits() - 1)));
            let is_minus_one = self.test("icmp eq", b, &b.ty.constant(u64::MAX));
            let overflows = self.binary("and", &is_least, &is_minus_one);
            is_unsafe = self.binary("or", &is_unsafe, &overflows);
        }
        self.select(&is_unsafe, &b.ty.constant(1), b)
    }

    fn shift(&mut self, function: Arithmetic, dtype: DType, operands: &[Operand]) -> Value {
        let (ty, last) = (Ty::number(dtype), u64::from(dtype.bits()) - 1);
        let name = match (function, dtype.is_signed()) {
            (Arithmetic::Shl, _) => "shl",
            (_, true) => "ashr",
            (_, false) => "lshr",
        };
        let a = self.read(operands[0], ty);
        if let Operand::Imm(count) = operands[1]
            && count <= last
        {
            return self.binary(name, &a, &ty.constant(count));
        }
        let (count, last) = (self.read(operands[1], Ty::I32), Ty::I32.constant(last));
        let clamped = self.intrinsic("umin", &[count.clone(), last.clone()]);
        let clamped = self.cast("zext", &clamped, ty);
        let shifted = self.binary(name, &a, &clamped);
        if name == "ashr" {
            return shifted;
        }
        let keeps_some = self.test("icmp ule", &count, &last);
        self.select(&keeps_some, &shifted, &ty.constant(0))
    }

    pub(super) fn comparison(&mut self, comparison: Comparison, dtype: DType, operands: [Operand; 2]) -> Value {
        let [a, b] = operands.map(|operand| self.read(operand, Ty::number(dtype)));
        let prefix = match comparison {
            Comparison::Ne if dtype.is_float() => "fcmp u",
            _ if dtype.is_float() => "fcmp o",
            Comparison::Eq | Comparison::Ne => "icmp ",
            _ if dtype.is_signed() => "icmp s",
            _ => "icmp u",
        };
        self.test(&format!("{prefix}{}", comparison.name()), &a, &b)
    }

    pub(super) fn convert(&mut self, rounding: Rounding, to: DType, from: DType, src: Operand) -> Value {
        let value = self.read(src, if from.is_float() { Ty::Float(from) } else { Ty::Int(from.bits().max(32)) });
        let (value, ty, is_wider) =
            (self.cast("trunc", &value, Ty::number(from)), Ty::number(to), to.bits() > from.bits());
        let whole = match (from.is_float(), rounding) {
            (false, _) if to.is_float() => {
                return self.cast(if from.is_signed() { "sitofp" } else { "uitofp" }, &value, ty);
            }
            (false, _) if is_wider => return self.extend(from, &value, ty),
            (false, _) => return self.cast("trunc", &value, ty),
            (_, Rounding::Exact | Rounding::Nearest) => {
                return self.cast(if is_wider { "fpext" } else { "fptrunc" }, &value, ty);
            }
            (_, Rounding::Trunc) if to.is_int() => value,
            (_, Rounding::Trunc) => self.intrinsic("trunc", &[value]),
            (_, Rounding::NearestInteger) => self.intrinsic("roundeven", &[value]),
            (_, Rounding::Floor) => self.intrinsic("floor", &[value]),
            (_, Rounding::Ceil) => self.intrinsic("ceil", &[value]),
        };
        if to.is_float() {
            return whole;
        }
        let integer = self.cast(if to.is_signed() { "fptosi" } else { "fptoui" }, &whole, ty);
        self.define(ty, format_args!("freeze {integer}"))
    }

    pub(super) fn compute(&mut self, function: Function, operands: &[Operand]) -> Value {
        if let (Function::Permute, &[low, high, Operand::Imm(selectors)]) = (function, operands) {
            return self.permute([low, high], selectors);
        }
        let args: Vec<_> = operands.iter().map(|&operand| self.read(operand, Ty::F32)).collect();
        match function {
            Function::Exp2Approx => self.intrinsic("exp2", &args),
            Function::SqrtApprox => self.call_with(Ty::F32, "llvm.sqrt.f32", &args, ", !fpmath !3"),
            Function::RsqrtApprox => self.reciprocal_root(&args[0]),
            // LLVM's quicker division may be 2.5 units out, which is more than tile IR allows.
            Function::DivFull => self.binary("fdiv", &args[0], &args[1]),
            Function::MinNan => self.intrinsic("minimum", &args),
            Function::MaxNan => self.intrinsic("maximum", &args),
            Function::NarrowPair(dtype) => {
                let halves = [1, 0].map(|side| self.cast("fptrunc", &args[side], Ty::Float(dtype)));
                let pair = self.vector(&halves);
                self.cast("bitcast", &pair, Ty::I32)
            }
            Function::Permute
            | Function::Exp2Flushed
            | Function::ReciprocalFlushed
            | Function::TanhApprox
            | Function::MinPair(_)
            | Function::MaxPair(_)
            | Function::ToFp8Pair(_)
            | Function::FromFp8Pair(_) => {
                unreachable!("lowering gives AMD no {function:?} of {operands:?}")
            }
        }
    }

    /// `v_rsq_f32` takes a subnormal for zero, so that is scaled up first.
    fn reciprocal_root(&mut self, value: &Value) -> Value {
        let is_small = self.test("fcmp olt", value, &float(f32::MIN_POSITIVE));
        let [before, after] = [16_777_216.0, 4096.0].map(|scale| self.select(&is_small, &float(scale), &float(1.0)));
        let scaled = self.binary("fmul", value, &before);
        let root = self.intrinsic("amdgcn.rsq", &[scaled]);
        self.binary("fmul", &root, &after)
    }

    /// `v_perm_b32` gives only the signs of odd bytes. Those of even ones come from a second, of words shifted by a byte.
    fn permute(&mut self, operands: [Operand; 2], selectors: u64) -> Value {
        let mut words = operands.map(|operand| self.read(operand, Ty::I32));
        let [direct, shifted] = [false, true].map(|is_shifted| {
            let selector = |nibble: u64| match nibble {
                _ if is_shifted != (nibble & 9 == 8) => ZERO_BYTE,
                8.. => 8 + (nibble & 7) / 2,
                _ => nibble,
            };
            (0..4).map(|place| selector(selectors >> (4 * place) & 15) << (8 * place)).sum()
        });
        let pick = |body: &mut Self, [low, high]: [Value; 2], selectors: u64| {
            body.call(Ty::I32, "llvm.amdgcn.perm", &[high, low, Ty::I32.constant(selectors)])
        };
        let bytes = pick(self, words.clone(), direct);
        if shifted == ZERO_BYTE * 0x0101_0101 {
            return bytes;
        }
        words = words.map(|word| self.binary("shl", &word, &Ty::I32.constant(8)));
        let signs = pick(self, words, shifted);
        self.binary("or", &bytes, &signs)
    }
}

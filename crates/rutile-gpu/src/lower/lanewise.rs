//! One lane of a lane-wise operation, as instructions. Arithmetic on 16-bit floats has been widened by now.

use rutile_ir::{BinaryOp, Comparison, DType, GpuArch, MathFn, Op, Scalar, UnaryOp, ValueId};
use smallvec::SmallVec;

use super::Lowering;
use crate::emit::{Bounded, ZERO, class_of};
use crate::thread::{Arithmetic, Class, Function, Operand, Rounding};

pub type Args = SmallVec<[Operand; 4]>;

/// The instruction that stands in for a shared routine on `f32`, and a factor for its operand.
pub fn math_instruction(function: MathFn, arch: GpuArch) -> Option<(Function, Option<f32>)> {
    Some(match function {
        MathFn::Exp2 => (Function::Exp2Approx, None),
        MathFn::FastExp => (Function::Exp2Approx, Some(std::f32::consts::LOG2_E)),
        MathFn::FastDiv => (Function::DivFull, None),
        MathFn::FastSqrt => (Function::SqrtApprox, None),
        MathFn::Rsqrt => (Function::RsqrtApprox, None),
        _ if matches!(arch, GpuArch::Amd(_)) => return None,
        MathFn::FlushExp2 => (Function::Exp2Flushed, None),
        MathFn::FlushReciprocal => (Function::ReciprocalFlushed, None),
        MathFn::RoughTanh => (Function::TanhApprox, None),
        _ => return None,
    })
}

fn binary_instruction(op: BinaryOp) -> Arithmetic {
    match op {
        BinaryOp::Add => Arithmetic::Add,
        BinaryOp::Sub => Arithmetic::Sub,
        BinaryOp::Mul => Arithmetic::Mul,
        BinaryOp::MulHigh => Arithmetic::MulHigh,
        BinaryOp::Div => Arithmetic::Div,
        BinaryOp::Rem => Arithmetic::Rem,
        BinaryOp::And => Arithmetic::And,
        BinaryOp::Or => Arithmetic::Or,
        BinaryOp::Xor => Arithmetic::Xor,
        BinaryOp::Shl => Arithmetic::Shl,
        BinaryOp::Shr => Arithmetic::Shr,
        BinaryOp::Min | BinaryOp::MinNan => Arithmetic::Min,
        BinaryOp::Max | BinaryOp::MaxNan => Arithmetic::Max,
    }
}

/// The type in which instructions work on a lane.
fn register_type(dtype: DType) -> DType {
    match dtype {
        DType::I8 | DType::I16 => DType::I32,
        DType::U8 | DType::U16 => DType::U32,
        _ => dtype,
    }
}

/// A number as a register holds it.
pub fn immediate(scalar: Scalar) -> Operand {
    let ty = register_type(scalar.dtype());
    Operand::Imm(if ty == scalar.dtype() { scalar } else { scalar.cast(ty) }.bits())
}

impl Lowering<'_> {
    /// `args` are the operands' lanes, in the order of [`Op::operands`].
    pub(super) fn lanewise(&mut self, op: &Op, result: ValueId, args: &[Operand]) -> Operand {
        let dtype = self.dtype(result);
        match *op {
            Op::Const(scalar) => immediate(scalar),
            Op::Unary(op, _) => self.unary(op, dtype, args[0]),
            Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), a, b) if dtype.is_int() => {
                let bounded = |value, operand| Bounded { operand, bounds: self.analyses.ranges.get(value) };
                let (a, b) = (bounded(a, args[0]), bounded(b, args[1]));
                let [quotient, remainder] = self.emit.divide(register_type(dtype), a, b);
                self.wrap(dtype, if op == BinaryOp::Div { quotient } else { remainder })
            }
            Op::Binary(op, ..) => self.binary(op, dtype, args[0], args[1]),
            Op::Compare(comparison, a, _) => self.compare(comparison, self.dtype(a), args[0], args[1]),
            Op::Fma(..) => self.emit.arithmetic(Arithmetic::MulAdd, dtype, args),
            Op::Math(function, _) => self.math(function, args),
            Op::Select(..) => self.emit.select(class_of(dtype), args[0], args[1], args[2]),
            Op::Cast(source) => self.cast(source, dtype, args[0]),
            Op::Bitcast(_) => self.wrap(dtype, args[0]),
            Op::Offset(pointer, count) => {
                let size = self.function.ty(pointer).element.pointee().map_or(1, DType::bytes);
                self.emit.offset(args[0], self.dtype(count), args[1], self.analyses.ranges.get(count).least, size)
            }
            Op::Hint(..) => args[0],
            _ => unreachable!("{op:?} is not lane-wise"),
        }
    }

    /// Cuts a register down to a lane of 8 or 16 bits.
    fn wrap(&mut self, dtype: DType, a: Operand) -> Operand {
        if matches!(dtype.bits(), 8 | 16) { self.emit.extract(dtype, a, 0) } else { a }
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, a: Operand) -> Operand {
        let ty = register_type(dtype);
        let round = |lowering: &mut Self, rounding| {
            if ty.is_float() { lowering.emit.convert(rounding, ty, ty, a) } else { a }
        };
        let result = match op {
            UnaryOp::Neg if ty.is_int() => self.emit.integer(Arithmetic::Sub, ty, ZERO, a),
            UnaryOp::Neg => self.emit.arithmetic(Arithmetic::Neg, ty, &[a]),
            UnaryOp::Abs if ty.is_int() && !ty.is_signed() => a,
            UnaryOp::Abs => self.emit.arithmetic(Arithmetic::Abs, ty, &[a]),
            UnaryOp::Not if ty == DType::Bool => self.emit.not(a),
            UnaryOp::Not => self.emit.arithmetic(Arithmetic::Not, ty, &[a]),
            UnaryOp::LeadingZeros => self.count_bits(Arithmetic::LeadingZeros, ty, a),
            UnaryOp::CountOnes => self.count_bits(Arithmetic::CountOnes, ty, a),
            UnaryOp::Floor => round(self, Rounding::Floor),
            UnaryOp::Ceil => round(self, Rounding::Ceil),
            UnaryOp::Trunc => round(self, Rounding::Trunc),
            UnaryOp::RoundEven => round(self, Rounding::NearestInteger),
            UnaryOp::Sqrt => self.emit.arithmetic(Arithmetic::Sqrt, ty, &[a]),
        };
        self.wrap(dtype, result)
    }

    fn count_bits(&mut self, function: Arithmetic, ty: DType, a: Operand) -> Operand {
        let count = self.emit.arithmetic(function, ty, &[a]);
        if ty.bits() == 64 { self.emit.widen(DType::U32, count, 0) } else { count }
    }

    fn binary(&mut self, op: BinaryOp, dtype: DType, a: Operand, b: Operand) -> Operand {
        use BinaryOp::*;
        let (ty, function) = (register_type(dtype), binary_instruction(op));
        match (op, ty) {
            (Min | Max, DType::F32) if matches!(self.arch, GpuArch::Nvidia(_)) => {
                self.emit.float_extremum(function, a, b)
            }
            (MinNan, DType::F32) => self.emit.compute(Function::MinNan, &[a, b]),
            (MaxNan, DType::F32) => self.emit.compute(Function::MaxNan, &[a, b]),
            (MinNan | MaxNan, _) => {
                let number = self.emit.arithmetic(function, ty, &[a, b]);
                let [a_is_nan, b_is_nan] = [a, b].map(|x| self.emit.compare(Comparison::Ne, ty, x, x));
                let has_nan = self.emit.either(a_is_nan, b_is_nan);
                self.emit.select(Class::B64, has_nan, immediate(Scalar::float(ty, f64::NAN)), number)
            }
            _ if ty.is_float() => self.emit.arithmetic(function, ty, &[a, b]),
            (Shl | Shr, DType::I64 | DType::U64) => {
                let count = self.emit.integer(Arithmetic::Min, DType::U64, b, Operand::Imm(64));
                let count = self.emit.truncate(count);
                self.emit.integer(function, ty, a, count)
            }
            (And | Or | Xor | Min | Max | Shr, _) => self.emit.integer(function, ty, a, b),
            _ => {
                let wide = self.emit.integer(function, ty, a, b);
                self.wrap(dtype, wide)
            }
        }
    }

    fn compare(&mut self, comparison: Comparison, dtype: DType, a: Operand, b: Operand) -> Operand {
        if dtype == DType::Bool {
            let [a, b] = [a, b].map(|predicate| self.emit.count_of(predicate));
            return self.emit.compare(comparison, DType::U32, a, b);
        }
        self.emit.compare(comparison, register_type(dtype), a, b)
    }

    fn math(&mut self, function: MathFn, args: &[Operand]) -> Operand {
        let (instruction, factor) = math_instruction(function, self.arch).expect("the other functions were expanded");
        let mut args = Args::from_slice(args);
        if let Some(factor) = factor {
            args[0] =
                self.emit.arithmetic(Arithmetic::Mul, DType::F32, &[args[0], Operand::Imm(factor.to_bits().into())]);
        }
        self.emit.compute(instruction, &args)
    }

    fn cast(&mut self, source: ValueId, to: DType, a: Operand) -> Operand {
        let from = self.dtype(source);
        let (wide_from, wide_to) = (register_type(from), register_type(to));
        match (a, from, to) {
            _ if from == to => a,
            (Operand::Imm(bits), ..) => immediate(Scalar::from_bits(from, bits).cast(to)),
            (_, DType::Bool, _) => self.emit.select(class_of(to), a, immediate(Scalar::int(to, 1)), ZERO),
            (_, _, DType::Bool) => self.emit.is_nonzero(wide_from, a),
            _ if from.is_narrow_float() => self.emit.widen_float(from, a),
            _ if to.is_narrow_float() => self.emit.narrow_float(to, a),
            (_, DType::F32, DType::F64) => self.emit.convert(Rounding::Exact, to, from, a),
            _ if to.is_float() => self.emit.convert(Rounding::Nearest, to, wide_from, a),
            _ => {
                let wide = match (wide_from.bits(), wide_to.bits()) {
                    _ if from.is_float() => self.emit.convert(Rounding::Trunc, wide_to, from, a),
                    (32, 64) => self.emit.widen(wide_from, a, self.analyses.ranges.get(source).least),
                    (64, 32) => self.emit.truncate(a),
                    _ => a,
                };
                self.wrap(to, wide)
            }
        }
    }
}

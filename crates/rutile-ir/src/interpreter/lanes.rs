//! What each lane-wise operation computes: the operands' bits in, the result's bits out.
//!
//! Floats are worked on as `f64` and rounded to their type. For `+`, `-`, `*`, `/` and `sqrt` that is the same as
//! rounding once, since `f64` has more than twice the digits of the other types.

use super::quick;
use crate::*;

/// The bits of each lane of a tile, as in a [`Scalar`], in row-major order.
pub(crate) type Lanes = Vec<u64>;

/// Applies a lane-wise `op` to operands of equal length. `from` is the element type of the first.
pub(crate) fn evaluate(op: &Op, from: Element, to: Element, operands: &[&[u64]]) -> Lanes {
    quick::evaluate(op, from.dtype(), to.dtype(), operands).unwrap_or_else(|| defined(op, from, to, operands))
}

pub(super) fn defined(op: &Op, from: Element, to: Element, operands: &[&[u64]]) -> Lanes {
    let dtype = from.dtype();
    let [a, b, c] = [0, 1, 2].map(|index| *operands.get(index).unwrap_or(&operands[0]));
    let (signed, spare) = (dtype.is_signed(), 64 - dtype.bits());
    let mask = u64::MAX >> spare;
    let int = |bits: u64| if signed { ((bits << spare) as i64 >> spare) as i128 } else { bits as i128 };
    let float = |bits: u64| match dtype {
        DType::F32 => f32::from_bits(bits as u32) as f64,
        _ => Scalar::from_bits(dtype, bits).as_f64(),
    };
    let round = |value: f64| match dtype {
        DType::F32 => (value as f32).to_bits() as u64,
        _ => Scalar::float(dtype, value).bits(),
    };
    let count = a.len();
    match *op {
        Op::Unary(op, _) if dtype.is_float() => each(count, |i| round(float_unary(op, float(a[i])))),
        Op::Unary(op, _) => each(count, |i| int_unary(op, dtype, int(a[i])) as u64 & mask),
        Op::Binary(op, ..) if dtype.is_float() => each(count, |i| round(float_binary(op, float(a[i]), float(b[i])))),
        Op::Binary(op, ..) => each(count, |i| int_binary(op, dtype, int(a[i]), int(b[i])) as u64 & mask),
        Op::Compare(how, ..) if dtype.is_float() => each(count, |i| how.holds(float(a[i]), float(b[i])) as u64),
        Op::Compare(how, ..) => each(count, |i| how.holds(int(a[i]), int(b[i])) as u64),
        Op::Fma(..) if dtype == DType::F64 => each(count, |i| round(float(a[i]).mul_add(float(b[i]), float(c[i])))),
        Op::Fma(..) => {
            each(count, |i| round((float(a[i]) as f32).mul_add(float(b[i]) as f32, float(c[i]) as f32) as f64))
        }
        Op::Math(function, _) => each(count, |i| round(function.reference(float(a[i]), float(b[i])))),
        Op::Select(..) => each(count, |i| if a[i] != 0 { b[i] } else { c[i] }),
        Op::Cast(_) => each(count, |i| Scalar::from_bits(dtype, a[i]).cast(to.dtype()).bits()),
        _ => a.to_vec(),
    }
}

/// Applies a lane-wise operation of `function` whose result is `result`.
pub(crate) fn evaluate_in(function: &Function, op: &Op, result: ValueId, operands: &[&[u64]]) -> Lanes {
    let to = function.ty(result).element;
    let Op::Offset(_, count) = *op else {
        return evaluate(op, function.ty(op.operands()[0]).element, to, operands);
    };
    let shift = to.pointee().map_or(0, |pointee| pointee.bytes().ilog2());
    let moved = |pointer: u64, count: u64| pointer.wrapping_add(count << shift);
    match function.ty(count).dtype() {
        DType::I32 => quick::pairwise(operands[0], operands[1], |pointer, count| moved(pointer, count as i32 as u64)),
        _ => quick::pairwise(operands[0], operands[1], moved),
    }
}

/// A bare loop, which unlike an iterator is quick in the unoptimised builds that run the tests.
pub(crate) fn each(count: usize, mut lane: impl FnMut(usize) -> u64) -> Lanes {
    let mut lanes = vec![0; count];
    let (slots, mut index) = (&mut lanes[..], 0);
    while index < count {
        slots[index] = lane(index);
        index += 1;
    }
    lanes
}

fn float_unary(op: UnaryOp, a: f64) -> f64 {
    match op {
        UnaryOp::Neg => -a,
        UnaryOp::Abs => a.abs(),
        UnaryOp::Floor => a.floor(),
        UnaryOp::Ceil => a.ceil(),
        UnaryOp::Trunc => a.trunc(),
        UnaryOp::RoundEven => a.round_ties_even(),
        UnaryOp::Sqrt => a.sqrt(),
        UnaryOp::Not | UnaryOp::LeadingZeros | UnaryOp::CountOnes => f64::NAN,
    }
}

fn int_unary(op: UnaryOp, dtype: DType, a: i128) -> i128 {
    match op {
        UnaryOp::Neg => -a,
        UnaryOp::Abs => a.abs(),
        UnaryOp::Not => !a,
        UnaryOp::LeadingZeros => (Scalar::int(dtype, a).bits().leading_zeros() + dtype.bits() - 64).into(),
        UnaryOp::CountOnes => Scalar::int(dtype, a).bits().count_ones().into(),
        UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::RoundEven | UnaryOp::Sqrt => a,
    }
}

fn float_binary(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::MinNan | BinaryOp::MaxNan if a.is_nan() || b.is_nan() => f64::NAN,
        // Either zero would do; taking -0 for the lesser keeps the result free of the operands' order.
        BinaryOp::Min | BinaryOp::MinNan if b.is_nan() || a < b || (a == b && a.is_sign_negative()) => a,
        BinaryOp::Max | BinaryOp::MaxNan if b.is_nan() || a > b || (a == b && a.is_sign_positive()) => a,
        BinaryOp::Min | BinaryOp::MinNan | BinaryOp::Max | BinaryOp::MaxNan => b,
        _ => f64::NAN,
    }
}

/// Only the result's low bits count.
fn int_binary(op: BinaryOp, dtype: DType, a: i128, b: i128) -> i128 {
    let count = || if (0..64).contains(&b) { b } else { 64 };
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::MulHigh => a.wrapping_mul(b) >> dtype.bits(),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a << count(),
        BinaryOp::Shr => a >> count(),
        BinaryOp::Min | BinaryOp::MinNan => a.min(b),
        BinaryOp::Max | BinaryOp::MaxNan => a.max(b),
    }
}

impl AtomicOp {
    /// The bits that an access with `value` leaves where it found `found`.
    pub fn apply(self, dtype: DType, found: u64, value: u64, expected: Option<u64>) -> u64 {
        let [old, new] = [found, value].map(|bits| Scalar::from_bits(dtype, bits));
        let rank = |number: Scalar| {
            let signed = Scalar::from_bits(dtype.signed(), number.bits()).as_int();
            match signed {
                _ if dtype.is_int() => number.as_int(),
                ..0 => dtype.signed().int_bounds().0 - 1 - signed,
                _ => signed,
            }
        };
        match self {
            Self::Add if dtype.is_float() => Scalar::float(dtype, old.as_f64() + new.as_f64()).bits(),
            Self::Add => Scalar::from_bits(dtype, found.wrapping_add(value)).bits(),
            Self::And => found & value,
            Self::Or => found | value,
            Self::Xor => found ^ value,
            Self::Min => std::cmp::min_by_key(old, new, |&number| rank(number)).bits(),
            Self::Max => std::cmp::max_by_key(old, new, |&number| rank(number)).bits(),
            Self::CompareExchange if expected != Some(found) => found,
            Self::Exchange | Self::CompareExchange => value,
        }
    }
}

impl Comparison {
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        }
    }

    /// The comparison that says the same of exchanged operands.
    pub fn mirrored(self) -> Comparison {
        match self {
            Self::Eq | Self::Ne => self,
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
        }
    }
}

impl MathFn {
    /// The value that routines and instructions approximate. A function of one operand ignores `b`.
    pub fn reference(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Exp | Self::FastExp => libm::exp(a),
            Self::Exp2 | Self::FlushExp2 => libm::exp2(a),
            Self::Expm1 => libm::expm1(a),
            Self::Log => libm::log(a),
            Self::Log2 => libm::log2(a),
            Self::Log10 => libm::log10(a),
            Self::Log1p => libm::log1p(a),
            Self::Sin => libm::sin(a),
            Self::Cos => libm::cos(a),
            Self::Tan => libm::tan(a),
            Self::Asin => libm::asin(a),
            Self::Acos => libm::acos(a),
            Self::Atan => libm::atan(a),
            Self::Atan2 => libm::atan2(a, b),
            Self::Sinh => libm::sinh(a),
            Self::Cosh => libm::cosh(a),
            Self::Tanh | Self::RoughTanh => libm::tanh(a),
            Self::Erf => libm::erf(a),
            Self::Erfc => libm::erfc(a),
            Self::Pow => libm::pow(a, b),
            Self::Fmod => libm::fmod(a, b),
            Self::Rsqrt => 1.0 / a.sqrt(),
            Self::FastDiv => a / b,
            Self::FlushReciprocal => 1.0 / a,
            Self::FastSqrt => a.sqrt(),
        }
    }
}

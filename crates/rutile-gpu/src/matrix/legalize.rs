//! A function in; out, one whose every `Dot` has types that its unit takes.

use rutile_ir::{Builder, Comparison, DType, Function, GpuTarget, Op, Precision, UnaryOp, ValueId, Values, passes};

use super::fragments::{Unit, unit};
use crate::layout::Threads;
use crate::thread::nvidia::Factor;

pub fn legalize(function: Function, threads: Threads, target: &GpuTarget) -> Function {
    passes::replace_insts(function, |builder, inst| {
        let Op::Dot { a, b, acc, precision } = inst.op else { return None };
        let result = builder.dtype(acc);
        let sum = if result.is_narrow_float() { DType::F32 } else { result };
        let of_parts = Op::Dot { a, b, acc, precision: Precision::Tf32 };
        if precision == Precision::Tf32x3
            && [a, b, acc].iter().all(|&value| builder.dtype(value) == DType::F32)
            && matches!(unit(builder.function(), &of_parts, threads, target, false)?.0, Unit::Mma(_) | Unit::Wgmma(_))
        {
            return Some(Values::from_slice(&[three_products(builder, [a, b], acc)]));
        }
        let factors = match unit(builder.function(), &inst.op, threads, target, false)?.0 {
            Unit::Scalar => [sum; 2],
            Unit::Mma(Factor::F16) => [DType::F16; 2],
            Unit::Mfma(shape) => [shape.factor; 2],
            _ => [builder.dtype(a), builder.dtype(b)],
        };
        let [a, b, acc] = [(a, factors[0]), (b, factors[1]), (acc, sum)].map(|(value, to)| builder.cast(value, to));
        let product = builder.value(Op::Dot { a, b, acc, precision }, builder.ty(acc).clone());
        Some(Values::from_slice(&[builder.cast(product, result)]))
    })
}

/// The bits of an `f32` that tensor cores read.
const TF32_BITS: u32 = !0 << 13;

/// Splits each factor into what tf32 holds and the rest, and leaves out only the product of the two rests. Tensor cores
/// truncate as they sum, so `acc` is added outside them.
fn three_products(b: &mut Builder, factors: [ValueId; 2], acc: ValueId) -> ValueId {
    let [zero, infinity, nan] = [0.0, f64::INFINITY, f64::NAN].map(|value| b.float(DType::F32, value));
    let [(left, left_rest), (right, right_rest)] = factors.map(|factor| {
        let (bits, mask) = (b.bitcast(factor, DType::U32), b.int(DType::U32, TF32_BITS));
        // Rounded, so that the rests have either sign, unless that overflows.
        let half = b.int(DType::U32, TF32_BITS.wrapping_neg() / 2);
        let [cut, rounded] = [bits, b.add(bits, half)].map(|bits| {
            let bits = b.and(bits, mask);
            b.bitcast(bits, DType::F32)
        });
        let size = b.unary(UnaryOp::Abs, rounded);
        let fits = b.compare(Comparison::Lt, size, infinity);
        // A NaN may have nothing but low bits to tell it from an infinity.
        let (high, is_nan) = (b.select(fits, rounded, cut), b.compare(Comparison::Ne, factor, factor));
        (b.select(is_nan, nan, high), b.sub(factor, high))
    });
    let zeros = b.broadcast_to(zero, &b.ty(acc).shape.clone());
    let small = b.dot(left, right_rest, zeros, Precision::Tf32);
    let small = b.dot(left_rest, right, small, Precision::Tf32);
    // Where a factor is not finite, the last product alone gives the result.
    let size = b.unary(UnaryOp::Abs, small);
    let is_finite = b.compare(Comparison::Lt, size, infinity);
    let small = b.select(is_finite, small, zero);
    let product = b.dot(left, right, small, Precision::Tf32);
    b.add(acc, product)
}

//! A function in; out, one whose every `Dot` has types that its unit takes.

use rutile_ir::{DType, Function, GpuTarget, Op, Values, passes};

use super::fragments::{Unit, unit};
use crate::layout::Threads;
use crate::thread::nvidia::Factor;

pub fn legalize(function: Function, threads: Threads, target: &GpuTarget) -> Function {
    passes::replace_insts(function, |builder, inst| {
        let Op::Dot { a, b, acc, precision } = inst.op else { return None };
        let result = builder.dtype(acc);
        let sum = if result.is_narrow_float() { DType::F32 } else { result };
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

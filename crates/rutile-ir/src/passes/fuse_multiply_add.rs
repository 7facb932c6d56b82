//! A function in; out, one in which sums of products round once where that is safe.
//!
//! A fused product is not rounded, so it no longer cancels against a rounded copy of itself: `x * s - max(x * s)`
//! would leave the rounding error, which for a large `x` overflows the `exp` that follows. The copy may have come
//! through a loop or through memory, so nothing is fused into a difference unless its other side is a constant.

use smallvec::smallvec;

use super::replace::replace_insts;
use super::simplify::{prune, simplify};
use crate::analysis::count_uses;
use crate::*;

pub fn fuse_multiply_add(function: Function) -> Function {
    // A product that is written twice then counts as one with two uses.
    let function = simplify(function);
    let uses = count_uses(&function);
    let mut function = replace_insts(function, |b, inst| {
        let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) = inst.op else { return None };
        if !matches!(b.dtype(left), DType::F32 | DType::F64) {
            return None;
        }
        let function = b.function();
        let factors = |product, other| {
            let subtracts = op == BinaryOp::Sub || is_negation(function, other);
            let Op::Binary(BinaryOp::Mul, x, y) = *function.defining_op(product)? else { return None };
            (uses[product] == 1 && (!subtracts || function.constant(other).is_some())).then_some((x, y))
        };
        let (from_left, from_right) = (factors(left, right), factors(right, left));
        let mut signed = |value| if op == BinaryOp::Sub { b.unary(UnaryOp::Neg, value) } else { value };
        let [x, y, addend] = match (from_left, from_right) {
            (Some((x, y)), _) => [x, y, signed(right)],
            (None, Some((x, y))) => [signed(x), y, left],
            (None, None) => return None,
        };
        Some(smallvec![b.fma(x, y, addend)])
    });
    prune(&mut function);
    function
}

fn is_negation(function: &Function, mut value: ValueId) -> bool {
    loop {
        value = match function.defining_op(value) {
            Some(Op::Unary(UnaryOp::Neg, _)) => return true,
            Some(&Op::Binary(BinaryOp::Sub, zero, _)) => {
                return function.constant(zero).is_some_and(|zero| zero.as_f64() == 0.0);
            }
            Some(&(Op::Splat(a) | Op::Broadcast(a) | Op::ExpandDims(a, _) | Op::Reshape(a) | Op::Cast(a))) => a,
            _ => return false,
        };
    }
}

//! A function in; out, one that gives the same bits and does no arithmetic on floats narrower than `f32`.

use smallvec::smallvec;

use super::replace::replace_insts;
use crate::*;

/// Afterwards narrow floats are only constants, or loaded, stored, moved, selected, bitcast, cast to and from
/// `f32`, and taken or given by `Dot`. Each operation's result is still rounded to its own type.
pub fn widen_narrow_floats(function: Function) -> Function {
    replace_insts(function, |b, Inst { op, results, .. }| {
        let computes =
            matches!(op, Op::Unary(..) | Op::Binary(..) | Op::Compare(..) | Op::Fma(..) | Op::Math(..) | Op::Cast(_));
        if !computes {
            return None;
        }
        let (operand, ty) = (op.operands()[0], b.ty(results[0]).clone());
        let types = [b.dtype(operand), ty.dtype()];
        if !types.iter().any(|dtype| dtype.is_narrow_float()) || types.contains(&DType::F32) {
            return None;
        }
        let wide = if matches!(op, Op::Cast(_)) {
            if types[0] == types[1] {
                return Some(smallvec![operand]);
            }
            b.cast(operand, DType::F32)
        } else {
            let mut op = op.clone();
            op.map_operands(|operand| b.cast(operand, DType::F32));
            b.value(op, if ty.dtype().is_float() { ty.with_element(DType::F32) } else { ty.clone() })
        };
        Some(smallvec![b.cast(wide, ty.dtype())])
    })
}

//! A function in; out, one that gives the same bits and has no cast to or from an 8-bit float.

use smallvec::smallvec;

use super::replace::replace_insts;
use super::simplify;
use crate::*;

/// After this and, before it, [`widen_narrow_floats`](super::widen_narrow_floats), 8-bit floats are only constants,
/// or loaded, stored, moved, selected, bitcast, and taken by `Dot`. If a cast was replaced the result is simplified.
pub fn expand_fp8(function: Function) -> Function {
    expand_fp8_unless(function, |_| false)
}

/// Leaves the casts between `f32` and the 8-bit floats for which the target `has_instruction`.
pub fn expand_fp8_unless(function: Function, has_instruction: impl Fn(DType) -> bool) -> Function {
    let mut expanded = false;
    let function = replace_insts(function, |b, inst| {
        let Op::Cast(source) = inst.op else { return None };
        let (from, to) = (b.dtype(source), b.dtype(inst.results[0]));
        let is_kept = |narrow: DType, wide| wide == DType::F32 && has_instruction(narrow);
        if (!from.is_fp8() && !to.is_fp8()) || is_kept(from, to) || is_kept(to, from) {
            return None;
        } else if from == to {
            return Some(smallvec![source]);
        }
        expanded = true;
        let wide = if from.is_fp8() { routines::widen_fp8(b, source) } else { b.cast(source, DType::F32) };
        Some(smallvec![if to.is_fp8() { routines::narrow_to_fp8(b, wide, to) } else { b.cast(wide, to) }])
    });
    if expanded { simplify(function) } else { function }
}

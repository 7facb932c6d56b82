//! A function in; out, one whose only `Math` operations are those that the target computes by itself.

use smallvec::smallvec;

use super::replace::replace_insts;
use super::simplify;
use crate::*;

/// Replaces each `Math` by its routine, unless `keep` holds of its function and type. A routine may itself use a
/// function that is kept. If any was replaced the result is simplified, so that routines share their common work.
pub fn expand_math(function: Function, keep: impl Fn(MathFn, DType) -> bool) -> Function {
    let mut expanded = false;
    let function = replace_insts(function, |b, inst| match inst.op {
        Op::Math(function, ref operands) if !keep(function, b.dtype(operands[0])) => {
            expanded = true;
            Some(smallvec![routines::math(b, function, operands, &keep)])
        }
        _ => None,
    });
    if expanded { simplify(function) } else { function }
}

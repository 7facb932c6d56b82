//! A function in; out, a variant that divides tiles of indices as unsigned numbers.
//!
//! A run of lanes stays a run through `% n` only if it is not negative, which this shows to the analyses.

use rustc_hash::FxHashSet;
use smallvec::smallvec;

use super::premises::{Foreseen, Premise, Premises};
use crate::analysis::Ranges;
use crate::passes::replace::replace_insts;
use crate::*;

/// Gives `None` if no signed tile that may be negative is divided, or none that a launch can bound.
pub fn divide_unsigned(function: &Function) -> Option<(Function, Premises)> {
    let mut divisions = Vec::new();
    function.walk(function.body, &mut |inst| {
        if let Op::Binary(BinaryOp::Div | BinaryOp::Rem, dividend, divisor) = function[inst].op
            && function.ty(dividend).dtype().is_signed()
            && !function.ty(dividend).is_scalar()
        {
            divisions.push((function[inst].results[0], [dividend, divisor]));
        }
    });
    if !divisions.is_empty() {
        let (foreseen, ranges) = (Foreseen::of(function), Ranges::of(function));
        divisions
            .retain(|&(result, [dividend, _])| foreseen.contains(result) && !ranges.get(dividend).is_nonnegative());
    }
    if divisions.is_empty() {
        return None;
    }
    let results: FxHashSet<ValueId> = divisions.iter().map(|&(result, _)| result).collect();
    let unsigned = replace_insts(function.clone(), |b, inst| match inst.op {
        Op::Binary(op, dividend, divisor) if results.contains(&inst.results[0]) => {
            Some(smallvec![routines::of_naturals(b, op, dividend, divisor)])
        }
        _ => None,
    });
    let claims = divisions.iter().flat_map(|(_, operands)| operands.map(Premise::Natural)).collect();
    Some((unsigned, Premises::new(function.clone(), claims)))
}

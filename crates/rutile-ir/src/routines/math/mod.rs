//! Each [`MathFn`] as lane-wise arithmetic, without branches, tables in memory or wider floats.
//!
//! One text serves `f32` and `f64`: only the polynomials and a few limits differ. The tests state each function's
//! error, which is 1 to 3 units in the last place for most.

mod coefficients;
mod double_word;
mod error_function;
mod exponential;
mod fmod;
mod format;
mod inverse_trigonometric;
mod logarithm;
mod trigonometric;

use super::term::{Context, Term};
use crate::*;

/// `(exp(r) - 1) / r` in `f32` for `|r| <= ln(2) / 2`, lowest power first, for a target with its own way to scale.
pub const EXP_POLYNOMIAL: &[f32] = coefficients::EXP.single;

/// Builds `function` of operands of one float type. Where `keep` holds, of this function or of one that its routine
/// calls, it leaves an [`Op::Math`]. Narrow floats are computed, and offered to `keep`, as `f32`.
pub fn math(b: &mut Builder, function: MathFn, operands: &[ValueId], keep: &dyn Fn(MathFn, DType) -> bool) -> ValueId {
    let dtype = b.dtype(operands[0]);
    let context = Context::keeping(b, keep);
    let widened = |&operand| context.term(operand).cast(if dtype.is_narrow_float() { DType::F32 } else { dtype });
    call(function, &operands.iter().map(widened).collect::<Vec<_>>()).cast(dtype).value
}

fn call<'a>(function: MathFn, operands: &[Term<'a>]) -> Term<'a> {
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    if x.keeps(function) {
        return x.build(|b| b.math(function, &[x.value, y.value][..function.arity()]));
    }
    match function {
        MathFn::Exp => exponential::exp(x),
        MathFn::Exp2 => exponential::exp2(x),
        MathFn::Expm1 => exponential::expm1(x),
        MathFn::FastExp => exponential::fast_exp(x),
        MathFn::Sinh => exponential::sinh(x),
        MathFn::Cosh => exponential::cosh(x),
        MathFn::Tanh => exponential::tanh(x),
        MathFn::Log => logarithm::log(x),
        MathFn::Log2 => logarithm::log2(x),
        MathFn::Log10 => logarithm::log10(x),
        MathFn::Log1p => logarithm::log1p(x),
        MathFn::Pow => logarithm::pow(x, y),
        MathFn::Sin => trigonometric::sin(x),
        MathFn::Cos => trigonometric::cos(x),
        MathFn::Tan => trigonometric::tan(x),
        MathFn::Asin => inverse_trigonometric::asin(x),
        MathFn::Acos => inverse_trigonometric::acos(x),
        MathFn::Atan => inverse_trigonometric::atan2(x, x.like(1.0)),
        MathFn::Atan2 => inverse_trigonometric::atan2(x, y),
        MathFn::Erf => error_function::erf(x),
        MathFn::Erfc => error_function::erfc(x),
        MathFn::Fmod => fmod::fmod(x, y),
        MathFn::Rsqrt => x.like(1.0) / x.sqrt(),
        MathFn::FastDiv => x / y,
        MathFn::FastSqrt => x.sqrt(),
        MathFn::FlushExp2 => call(MathFn::Exp2, operands),
        MathFn::FlushReciprocal => x.like(1.0) / x,
        MathFn::RoughTanh => call(MathFn::Tanh, operands),
    }
}

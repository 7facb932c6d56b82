//! The rest of C's and CUDA's mathematical functions, as lane-wise arithmetic on floats of one type.
//!
//! Those that are rare and hard are computed in `f64` whatever their type, so in `f32` they are all but exact.

mod bessel;
mod coefficients;
mod elementary;
mod error_function;
mod gamma;

use super::term::{Context, Term};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    Cbrt,
    SinPi,
    CosPi,
    /// The Euclidean length of any number of operands.
    Norm,
    /// IEEE 754's, of two operands.
    Remainder,
    /// Of two operands.
    NextAfter,
    /// The exponent, as a float.
    LogB,
    /// Of a float and an `i32`.
    Ldexp,
    Erfcx,
    ErfInv,
    ErfcInv,
    NormalCdf,
    NormalCdfInv,
    Gamma,
    /// Of the magnitude of the gamma function.
    LogGamma,
    J0,
    J1,
    Y0,
    Y1,
    /// Of a float and an `i32` order. It loops, so no combiner may hold it.
    Jn,
    /// As `Jn`.
    Yn,
    I0,
    I1,
}

/// The first operand is `F32` or `F64`, and the result has its type.
pub fn special(b: &mut Builder, function: Special, operands: &[ValueId]) -> ValueId {
    use Special::*;
    let mut operands = Values::from_slice(operands);
    b.broadcast_all(&mut operands);
    let context = Context::new(b);
    let all: Vec<Term> = operands.iter().map(|&operand| context.term(operand)).collect();
    let (x, y) = (all[0], all[all.len() - 1]);
    let wide = || x.cast(DType::F64);
    let result = match function {
        Cbrt => elementary::cbrt(x),
        SinPi => elementary::sin_pi(x),
        CosPi => elementary::cos_pi(x),
        Norm => elementary::norm(&all),
        Remainder => elementary::remainder(x, y),
        NextAfter => elementary::next_after(x, y),
        LogB => elementary::log_b(x),
        Ldexp => x.ldexp(y),
        Erfcx => error_function::erfcx(wide()),
        ErfInv => error_function::erf_inv(wide(), x.dtype),
        ErfcInv => error_function::erfc_inv(wide(), x.dtype),
        NormalCdf => error_function::normal_cdf(wide()),
        NormalCdfInv => error_function::erfc_inv(wide() * 2.0, x.dtype) * -std::f64::consts::SQRT_2 + 0.0,
        Gamma => gamma::gamma(wide()),
        LogGamma => gamma::log_gamma(wide()),
        J0 | J1 => bessel::j(wide(), function == J1),
        Y0 | Y1 => bessel::y(wide(), function == Y1),
        Jn => bessel::jn(wide(), y),
        Yn => bessel::yn(wide(), y),
        I0 | I1 => bessel::i(wide(), function == I1),
    };
    result.cast(x.dtype).value
}

impl Term<'_> {
    /// The polynomial with these coefficients, lowest power first.
    fn horner(self, coefficients: &[f64]) -> Self {
        let (highest, others) = (coefficients[coefficients.len() - 1], &coefficients[..coefficients.len() - 1]);
        others.iter().rev().fold(self.like(highest), |sum, &coefficient| sum.fma(self, coefficient))
    }

    fn reciprocal(self) -> Self {
        self.like(1.0) / self
    }

    /// Whether the float is neither zero, infinite nor a NaN.
    pub(super) fn is_ordinary(self) -> Self {
        self.ne(0.0) & self.abs().lt(f64::INFINITY)
    }

    /// The float times 2 to the power of an `i32`, rounded once.
    pub(super) fn ldexp(self, power: Self) -> Self {
        let clamp = |int: Self, most: i128| int.binary(BinaryOp::Min, most).binary(BinaryOp::Max, -most);
        let ((mantissa, exponent), bias) = (self.abs().decompose(1.0), self.exponent_bias());
        let total = clamp(exponent + clamp(power, 4 * bias), 2 * bias - 2);
        // The first product is a normal number, so only the second rounds.
        let [first, second] = [total >> 1, total - (total >> 1)]
            .map(|half| ((half + bias).cast(self.dtype.signed()) << self.fraction_bits()).bitcast(self.dtype));
        self.unless(self.is_ordinary(), (mantissa * first * second).copysign(self))
    }
}

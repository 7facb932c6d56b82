//! What the routines need to know of `f32` and `f64`: their fields, and constants at their precision.

use super::coefficients::Polynomial;
use crate::DType;
use crate::routines::term::Term;

/// A constant as the sum of an `f64` and what rounding to it lost.
#[derive(Clone, Copy)]
pub struct Precise(pub f64, pub f64);

pub const LN_2: Precise = Precise(std::f64::consts::LN_2, 2.3190468138462996e-17);

impl Term<'_> {
    /// The first figure for `f32`, and the second for `f64`.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.dtype.bits() == 32 { single } else { double }
    }

    pub fn fraction_bits(self) -> i128 {
        self.by_width(23, 52)
    }

    pub fn exponent_bias(self) -> i128 {
        self.by_width(127, 1023)
    }

    /// Adding it rounds a small float to an integer, and leaves that in the sum's low bits.
    pub fn rounder(self) -> f64 {
        (3i64 << (self.fraction_bits() - 1)) as f64
    }

    /// The constant rounded to this term's type, and what remains of it.
    pub fn split(self, Precise(high, low): Precise) -> (f64, f64) {
        let rounded = self.by_width(f64::from(high as f32), high);
        (rounded, high - rounded + low)
    }

    /// By Horner's rule.
    pub fn polynomial(self, polynomial: &Polynomial) -> Self {
        let single = polynomial.single.iter().map(|&coefficient| f64::from(coefficient)).collect();
        let coefficients = self.by_width(single, polynomial.double.to_vec());
        let highest = self.like(coefficients[coefficients.len() - 1]);
        coefficients.iter().rev().skip(1).fold(highest, |sum, &coefficient| sum.fma(self, coefficient))
    }

    /// A positive finite float, subnormal or not, as a mantissa in `[least, 2 * least)` and a signed integer exponent.
    /// `least` lies in `(1/2, 1]`.
    pub fn decompose(self, least: f64) -> (Self, Self) {
        let (int, shift) = (self.dtype.signed(), self.fraction_bits());
        let subnormal = self.lt(self.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
        let bits = (self * self.like(1.0).unless(subnormal, (1i64 << shift) as f64)).bitcast(int);
        let exponent = (bits - self.like(least).bitcast(int)) >> shift;
        let mantissa = (bits - (exponent << shift)).bitcast(self.dtype);
        // Few processors convert vectors of 64-bit integers to floats.
        let exponent = exponent.cast(DType::I32);
        (mantissa, exponent.unless(subnormal, exponent - shift))
    }

    /// What [`Term::scale`] expects to have been added to its exponent.
    pub fn scale_offset(self) -> f64 {
        self.rounder() + 2.0 * self.exponent_bias() as f64
    }

    /// Multiplies by `2^n`, given the float `n + scale_offset`. It takes two factors, so that the result may be
    /// subnormal or infinite. At `n = -2 * bias` both are zero.
    pub fn scale(self, offset_exponent: Self) -> Self {
        let (both, shift) = (offset_exponent.bits(), self.fraction_bits());
        let first = (both >> 1) << shift;
        self * first.bitcast(self.dtype) * ((both << shift) - first).bitcast(self.dtype)
    }
}

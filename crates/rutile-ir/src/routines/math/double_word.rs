//! Numbers of twice the precision, as unevaluated sums of two floats (Dekker, 1971).

use super::format::Precise;
use crate::routines::term::Term;

#[derive(Clone, Copy)]
pub struct DoubleWord<'a> {
    pub high: Term<'a>,
    pub low: Term<'a>,
}

impl<'a> DoubleWord<'a> {
    pub fn constant(like: Term<'a>, constant: Precise) -> Self {
        let (high, low) = like.split(constant);
        DoubleWord { high: like.like(high), low: like.like(low) }
    }

    /// The exact sum. `large` is zero, or its exponent is no less than that of `small`.
    pub fn sum(large: Term<'a>, small: Term<'a>) -> Self {
        let high = large + small;
        DoubleWord { high, low: small - (high - large) }
    }

    /// Adds a number that is smaller, as for [`DoubleWord::sum`].
    pub fn plus(self, small: Self) -> Self {
        let DoubleWord { high, low } = DoubleWord::sum(self.high, small.high);
        DoubleWord { high, low: low + (self.low + small.low) }
    }

    pub fn times_float(self, factor: Term<'a>) -> Self {
        let high = self.high * factor;
        DoubleWord { high, low: self.low.fma(factor, self.high.fma(factor, -high)) }
    }

    pub fn times(self, other: Self) -> Self {
        let DoubleWord { high, low } = self.times_float(other.high);
        DoubleWord { high, low: self.high.fma(other.low, low) }
    }

    pub fn rounded(self) -> Term<'a> {
        self.high + self.low
    }
}

//! The error function and its complement.

use super::exponential::{exp_of_sum, expm1_of_moderate};
use super::{call, coefficients};
use crate::MathFn;
use crate::routines::term::Term;

/// `-ln(erfc(t))` is close to a polynomial all the way, so one formula serves and there is no second to select.
pub fn erf(x: Term) -> Term {
    let t = x.abs().at_most(x.by_width(4.0, 6.0));
    expm1_of_moderate(-t.fma(t.polynomial(&coefficients::ERF), t)).copysign(x)
}

/// The change of variable is Shepherd and Laframboise's (Mathematics of Computation 36, 1981).
pub fn erfc(x: Term) -> Term {
    let t = x.abs().at_most(x.by_width(11.0, 28.0));
    let square = t * t;
    let gaussian = exp_of_sum(-square, Some((-t).fma(t, square)), 1.0);
    let scaled = ((t - 3.0) / (t + 3.0)).polynomial(&coefficients::ERFC);
    let tail = gaussian.fma(scaled, gaussian) / t.fma(2.0, 1.0);
    tail.unless(x.lt(0.5), x.like(1.0) - call(MathFn::Erf, &[x]))
}

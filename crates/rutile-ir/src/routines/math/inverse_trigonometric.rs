//! Angles from their sines, cosines and tangents, all by way of the angle of a point in the first octant.

use std::f64::consts::{FRAC_PI_2, PI};

use super::{call, coefficients};
use crate::MathFn;
use crate::routines::term::Term;

pub fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let (height, width) = (y.abs(), x.abs());
    let steep = height.gt(width);
    let ratio = height.unless(steep, width) / width.unless(steep, height);
    // Two zeros and two infinities have an angle, though no ratio.
    let t = ratio.unless(height.eq(width), height.ne(0.0).cast(x.dtype));
    let square = t * t;
    let angle = (square * t).fma(square.polynomial(&coefficients::ATAN), t);
    let angle = angle.unless(steep, x.like(FRAC_PI_2) - angle);
    angle.unless(x.sign_bit().ne(0), x.like(PI) - angle).copysign(y)
}

/// The other leg of a right triangle whose hypotenuse is 1.
fn other_leg(x: Term) -> Term {
    (-x).fma(x, 1.0).sqrt()
}

pub fn asin(x: Term) -> Term {
    call(MathFn::Atan2, &[x, other_leg(x)])
}

pub fn acos(x: Term) -> Term {
    call(MathFn::Atan2, &[other_leg(x), x])
}

//! The exact remainder of floats, in a fixed number of steps however far apart they are.
//!
//! For integer mantissas it is `(mx * 2^d) mod my`, where `d` is the gap between the exponents, and `2^d mod my`
//! comes of repeated squaring. Residues are kept within about `my / 2` of zero, where every step below is exact.

use crate::UnaryOp;
use crate::routines::term::Term;

/// The residue of an integer that is a few times the modulus at most, or has few significant bits.
fn centre<'a>(value: Term<'a>, modulus: Term<'a>) -> Term<'a> {
    (value / modulus).unary(UnaryOp::RoundEven).fma(-modulus, value)
}

/// The residue of a product of two residues, not yet centred.
fn multiply<'a>(a: Term<'a>, b: Term<'a>, modulus: Term<'a>) -> Term<'a> {
    let product = a * b;
    centre(product, modulus) + a.fma(b, -product)
}

pub fn fmod<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let (point, squarings) = (x.fraction_bits(), x.by_width(4, 6));
    let unit = (1i64 << point) as f64;
    let [(dividend, high), (divisor, low)] = [x, y].map(|value| value.abs().decompose(1.0));
    let (modulus, gap) = (divisor * unit, high - low);

    let leading = (gap >> squarings).cast(x.dtype.signed());
    let mut power = ((leading + x.exponent_bias()) << point).bitcast(x.dtype);
    for bit in (0..squarings).rev() {
        let square = multiply(power, power, modulus);
        power = centre(square.unless((gap & (1 << bit)).ne(0), square + square), modulus);
    }
    let residue = multiply(centre(dividend * unit, modulus), power, modulus);
    let residue = residue.unless(residue.lt(0.0), residue + modulus);

    let rest = (residue * unit.recip()).scale(low.cast(x.dtype) + x.scale_offset()).copysign(x);
    let defined = x.abs().lt(f64::INFINITY) & y.abs().gt(0.0);
    x.like(f64::NAN).unless(defined, rest.unless(x.abs().lt(y.abs()), x))
}

//! Sine, cosine and tangent, which write `|x| = q π/2 + r` exactly, however large `x` is.
//!
//! The reduction is Payne and Hanek's (1983). For `|x| = m 2^e` with an integer `m`, the fraction of a turn is
//! `m * frac(2^e / 2π)` modulo 1: the product of `m` with a window of three words on the bits of `1 / 2π`. Selects
//! and shifts slide the window, so that there is no table in memory.

use std::f64::consts::TAU;

use super::coefficients;
use super::format::Precise;
use crate::BinaryOp;
use crate::routines::term::Term;

/// The fraction `2^-23 / 2π`, highest word first.
const TURNS_SINGLE: [u64; 7] = [0x00000051, 0x7cc1b727, 0x220a94fe, 0x13abe8fa, 0x9a6ee06d, 0xb14acc9e, 0x21c820ff];

/// The fraction `2^-52 / 2π`, highest word first.
#[rustfmt::skip]
const TURNS_DOUBLE: [u64; 19] = [
    0x000000000000028b, 0xe60db9391054a7f0, 0x9d5f47d4d377036d, 0x8a5664f10e4107f9, 0x458eaf7aef1586dc,
    0x91b8e909374b8019, 0x24bba827464873f8, 0x77ac72c4a69cfba2, 0x08d7d4baed1213a6, 0x71c09ad17df904e6,
    0x4758e60d4ce7d272, 0x117e2ef7e4a0ec7f, 0xe25fff7816603fbc, 0xbc462d6829b47db4, 0xd9fb3c9f2c26dd3d,
    0x18fd9a797fa8b5d4, 0x9eeb1faf97c5ecf4, 0x1ce7de294a4ba9af, 0xed7ec47e35742158,
];

/// The three words of the fraction that start `exponent` bits into it.
fn window(exponent: Term) -> [Term; 3] {
    let width = i128::from(exponent.dtype.bits());
    let table = exponent.by_width(&TURNS_SINGLE[..], &TURNS_DOUBLE[..]);
    let mut words: Vec<Term> = table.iter().map(|&word| exponent.like(i128::from(word))).collect();
    while words.len() > 4 {
        let skip = (words.len() - 3) / 2;
        let skips = (exponent & (skip as i128 * width)).ne(0);
        words = words.iter().zip(&words[skip..]).map(|(near, &far)| near.unless(skips, far)).collect();
    }
    // Both counts stay below the width, which every processor shifts by in one instruction.
    let (left, right) = (exponent & (width - 1), !exponent & (width - 1));
    [0, 1, 2].map(|index| (words[index] << left) | (words[index + 1] >> 1 >> right))
}

/// Gives `q`, an unsigned integer of which two bits count, and `r`, which lies within 1 of zero or is NaN.
fn reduce(x: Term) -> (Term, Term) {
    let (size, width, point) = (x.abs(), i128::from(x.dtype.bits()), x.fraction_bits());
    let m = (size.bits() & ((1 << point) - 1)) | (1 << point);
    let [first, second, third] = window((size.bits() >> point) - x.exponent_bias());

    // The fraction of a turn, in two words. The low one is read as signed, and the high one takes its borrow.
    let partial = m * second;
    let low = partial + m.binary(BinaryOp::MulHigh, third);
    let high = m * first + m.binary(BinaryOp::MulHigh, second) + low.lt(partial).cast(m.dtype) + (low >> (width - 1));
    let q = (high + (1 << (width - 3))) >> (width - 2);
    let [high, low] = [high - (q << (width - 2)), low].map(|word| word.bitcast(x.dtype.signed()));

    let word = 0.5f64.powi(width as i32);
    let leading = high.cast(x.dtype);
    let trailing = low.cast(x.dtype).fma(word, (high - leading.cast(high.dtype)).cast(x.dtype));
    let (turn, turn_low) = x.split(Precise(TAU * word, 2.4492935982947064e-16 * word));
    let r = leading.fma(turn, leading.fma(turn_low, trailing * turn));

    let small = size.lt(1.0);
    (q.unless(small, 0), x.like(f64::NAN).unless(size.lt(f64::INFINITY), r).unless(small, size))
}

fn sine_and_cosine(r: Term) -> (Term, Term) {
    let square = r * r;
    let sine = (square * r).fma(square.polynomial(&coefficients::SIN), r);
    (sine, square.fma(square.polynomial(&coefficients::COS), 1.0))
}

/// `sin(q π/2 + r)`.
fn sine_in_quadrant<'a>(q: Term<'a>, r: Term<'a>) -> Term<'a> {
    let (sine, cosine) = sine_and_cosine(r);
    sine.unless((q & 1).ne(0), cosine).flip_sign((q & 2) << i128::from(r.dtype.bits() - 2))
}

pub fn sin(x: Term) -> Term {
    let (q, r) = reduce(x);
    sine_in_quadrant(q, r).flip_sign(x.sign_bit())
}

pub fn cos(x: Term) -> Term {
    let (q, r) = reduce(x);
    sine_in_quadrant(q + 1, r)
}

pub fn tan(x: Term) -> Term {
    let (q, r) = reduce(x);
    let ((sine, cosine), odd) = (sine_and_cosine(r), (q & 1).ne(0));
    (sine.unless(odd, -cosine) / cosine.unless(odd, sine)).flip_sign(x.sign_bit())
}

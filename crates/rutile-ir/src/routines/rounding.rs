//! Arithmetic and conversions that round in a chosen direction, for targets that only round to nearest.
//!
//! Each takes the nearest result, finds exactly on which side of it the true one lies, and steps by one float if that
//! is the side wanted. Operands are first scaled next to 1, so that the error can neither underflow nor overflow.

use super::term::{Context, Term};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    TowardsZero,
    Down,
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Mul,
    Div,
    Sqrt,
    Fma,
}

/// Of `F32` or `F64` operands. Every form is a fused multiply-add or a quotient, so no pass fuses it with another.
pub fn rounded(b: &mut Builder, op: Arithmetic, rounding: Rounding, operands: &[ValueId]) -> ValueId {
    let context = Context::new(b);
    let all: Vec<Term> = operands.iter().map(|&operand| context.term(operand)).collect();
    let (x, y, z) = (all[0], all[1 % all.len()], all[all.len() - 1]);
    let (y, z) = if op == Arithmetic::Add { (x.like(1.0), y) } else { (y, z) };
    let nearest = match op {
        // Only when it rounds down is a sum that cancels negative zero.
        Arithmetic::Add | Arithmetic::Fma if rounding == Rounding::Down => -(-x).fma(y, -z),
        Arithmetic::Add | Arithmetic::Fma => x.fma(y, z),
        Arithmetic::Mul => x.fma(y, -0.0),
        Arithmetic::Div => x / y,
        Arithmetic::Sqrt => x.sqrt(),
    };
    if rounding == Rounding::Nearest {
        return nearest.value;
    }
    let [(mx, ex), (my, ey)] = [x, y].map(parts);
    let excess = match op {
        Arithmetic::Add => {
            let (large, small) = (x.unless(x.abs().lt(z.abs()), z), z.unless(x.abs().lt(z.abs()), x));
            small - (nearest - large)
        }
        Arithmetic::Mul => mx.fma(my, -nearest.ldexp(-(ex + ey))),
        Arithmetic::Div => (-nearest.ldexp(ey - ex)).fma(my, mx).flip_sign(y.sign_bit()),
        Arithmetic::Sqrt => {
            let root = nearest.ldexp(-(ex >> 1));
            (-root).fma(root, mx.unless((ex & 1).ne(0), mx * 2.0))
        }
        Arithmetic::Fma => fma_excess([mx, my], ex + ey, z, nearest),
    };
    let inexact = match op {
        Arithmetic::Add => x.is_ordinary() & z.is_ordinary(),
        Arithmetic::Fma => x.is_ordinary() & y.is_ordinary() & z.abs().lt(f64::INFINITY),
        _ => x.is_ordinary() & y.is_ordinary(),
    };
    step(nearest, excess.gt(0.0) & inexact, excess.lt(0.0) & inexact, rounding).value
}

/// A signed mantissa whose magnitude is in `[1, 2)`, and an exponent.
fn parts(x: Term) -> (Term, Term) {
    let (mantissa, exponent) = x.abs().decompose(1.0);
    (mantissa.copysign(x), exponent)
}

/// A sum, and what its rounding lost.
fn two_sum<'a>(a: Term<'a>, b: Term<'a>) -> (Term<'a>, Term<'a>) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

/// A number with the sign of `mx * my * 2^exponent + z - nearest` (Boldo and Muller, "Exact and approximated error of
/// the FMA", 2011). A term far below the other only breaks ties, so it is raised to where it cannot underflow.
fn fma_excess<'a>([mx, my]: [Term<'a>; 2], exponent: Term<'a>, z: Term<'a>, nearest: Term<'a>) -> Term<'a> {
    let (mz, ez) = parts(z);
    let top = exponent.binary(BinaryOp::Max, ez).unless(z.eq(0.0), exponent);
    let lowered = |mantissa: Term<'a>, own: Term<'a>| {
        mantissa.ldexp((own - top).binary(BinaryOp::Max, -2 * z.fraction_bits() - 8))
    };
    let (x, z) = (lowered(mx, exponent), lowered(mz, ez).unless(z.eq(0.0), 0.0));
    let (whole, high) = (x.fma(my, z), x.fma(my, -0.0));
    let (low, least) = two_sum(z, x.fma(my, -high));
    let (sum, lost) = two_sum(high, low);
    // A subnormal or infinite result has rounded more coarsely than the scaled one.
    let coarser = whole - nearest.ldexp(-top);
    (((sum - whole) + lost) + least).unless(coarser.ne(0.0), coarser)
}

/// The float next to `nearest` where the true result, which is `above` or `below` it or neither, asks for that.
fn step<'a>(nearest: Term<'a>, above: Term<'a>, below: Term<'a>, rounding: Rounding) -> Term<'a> {
    let negative = nearest.sign_bit().ne(0);
    let moves = match rounding {
        Rounding::Nearest => return nearest,
        Rounding::TowardsZero => below.unless(negative, above),
        Rounding::Down => below,
        Rounding::Up => above,
    };
    let neighbour = (nearest.bits() - 1).unless(above ^ negative, nearest.bits() + 1);
    nearest.unless(moves, neighbour.bitcast(nearest.dtype))
}

/// Converts between `F32`, `F64` and integers of 32 or 64 bits. As in CUDA an integer saturates, and a NaN gives 0.
pub fn cast_rounded(b: &mut Builder, value: ValueId, dtype: DType, rounding: Rounding) -> ValueId {
    let context = Context::new(b);
    let x = context.term(value);
    if dtype.is_int() {
        let ways = [UnaryOp::RoundEven, UnaryOp::Trunc, UnaryOp::Floor, UnaryOp::Ceil];
        return saturate(x.unary(ways[rounding as usize]), dtype).value;
    }
    let nearest = x.cast(dtype);
    if x.dtype.is_float() {
        let back = nearest.cast(x.dtype);
        return step(nearest, x.gt(back), x.lt(back), rounding).value;
    }
    let (back, beyond) = (saturate(nearest, x.dtype), is_beyond(nearest, x.dtype));
    step(nearest, x.gt(back), x.lt(back) | beyond, rounding).value
}

fn is_beyond(whole: Term, dtype: DType) -> Term {
    !whole.lt((dtype.int_bounds().1 + 1) as f64)
}

fn saturate(whole: Term, dtype: DType) -> Term {
    let (least, greatest) = dtype.int_bounds();
    whole
        .cast(dtype)
        .unless(whole.lt(least as f64), least)
        .unless(is_beyond(whole, dtype), greatest)
        .unless(whole.nan(), 0)
}

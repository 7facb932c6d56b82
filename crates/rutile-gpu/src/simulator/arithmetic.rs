//! What each arithmetic instruction and comparison does to one thread's bits.
//!
//! From the PTX ISA: "Integer Arithmetic", "Floating-Point", "Comparison and Selection" and "Logic and Shift".

use rutile_ir::{Comparison, DType};

use crate::thread::Arithmetic::{self, *};

/// From the bits of three operands to those of the result.
pub(super) type Function = fn(u64, u64, u64) -> u64;

pub(super) fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Instructions give one canonical NaN, whatever their operands' payloads.
pub(super) fn single_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits() as u64 }
}

/// A NaN loses to a number, and -0 is below +0.
pub(super) fn least(a: f64, b: f64) -> f64 {
    if b.is_nan() || a < b || (a == b && a.is_sign_negative()) { a } else { b }
}

pub(super) fn greatest(a: f64, b: f64) -> f64 {
    -least(-a, -b)
}

/// `$int` is the instruction's type, `$bits` the unsigned type of its width, and `$wide` twice as wide as `$int`.
macro_rules! of_integers {
    ($function:expr, $int:ty, $bits:ty, $wide:ty) => {{
        const WIDTH: u64 = <$int>::BITS as u64;
        const SIGNED: bool = <$int>::MIN != 0;
        const ALL: u64 = <$bits>::MAX as u64;
        Some(match $function {
            Neg if SIGNED => |a, _, _| a.wrapping_neg() & ALL,
            Abs if SIGNED => |a, _, _| if a >> (WIDTH - 1) == 1 { a.wrapping_neg() & ALL } else { a },
            Not => |a, _, _| a ^ ALL,
            LeadingZeros => |a, _, _| (a as $bits).leading_zeros() as u64,
            CountOnes => |a, _, _| a.count_ones() as u64,
            Add => |a, b, _| a.wrapping_add(b) & ALL,
            Sub => |a, b, _| a.wrapping_sub(b) & ALL,
            Mul => |a, b, _| a.wrapping_mul(b) & ALL,
            MulHigh => |a, b, _| ((a as $int as $wide * b as $int as $wide) >> WIDTH) as u64 & ALL,
            Div => |a, b, _| if b == 0 { ALL } else { (a as $int).wrapping_div(b as $int) as u64 & ALL },
            Rem => |a, b, _| if b == 0 { ALL } else { (a as $int).wrapping_rem(b as $int) as u64 & ALL },
            And => |a, b, _| a & b,
            Or => |a, b, _| a | b,
            Xor => |a, b, _| a ^ b,
            Shl => |a, b, _| if b < WIDTH { a << b & ALL } else { 0 },
            Shr => |a, b, _| (a as $int as $wide >> if b < WIDTH { b } else { WIDTH }) as u64 & ALL,
            Min => |a, b, _| if (a as $int) < b as $int { a } else { b },
            Max => |a, b, _| if (a as $int) > b as $int { a } else { b },
            MulAdd => |a, b, c| a.wrapping_mul(b).wrapping_add(c) & ALL,
            MulWide if WIDTH == 32 => |a, b, _| (a as $int as $wide * b as $int as $wide) as u64,
            Neg | Abs | Sqrt | MulWide => return None,
        })
    }};
}

macro_rules! of_floats {
    ($function:expr, $float:ty, $value:path, $bits:path) => {
        Some(match $function {
            Neg => |a, _, _| $bits(-$value(a)),
            Abs => |a, _, _| $bits($value(a).abs()),
            Sqrt => |a, _, _| $bits($value(a).sqrt()),
            Add => |a, b, _| $bits($value(a) + $value(b)),
            Sub => |a, b, _| $bits($value(a) - $value(b)),
            Mul => |a, b, _| $bits($value(a) * $value(b)),
            Div => |a, b, _| $bits($value(a) / $value(b)),
            Min => |a, b, _| $bits(least($value(a) as f64, $value(b) as f64) as $float),
            Max => |a, b, _| $bits(greatest($value(a) as f64, $value(b) as f64) as $float),
            MulAdd => |a, b, c| $bits($value(a).mul_add($value(b), $value(c))),
            _ => return None,
        })
    };
}

/// `None` where PTX has no such instruction.
pub(super) fn function(function: Arithmetic, ty: DType) -> Option<Function> {
    match (ty, function) {
        (DType::Bool, Not) => Some(|a, _, _| a ^ 1),
        (DType::Bool, And | Or | Xor) | (DType::U32, _) => of_integers!(function, u32, u32, u64),
        (DType::I32, _) => of_integers!(function, i32, u32, i64),
        (DType::U64, _) => of_integers!(function, u64, u64, u128),
        (DType::I64, _) => of_integers!(function, i64, u64, i128),
        (DType::F32, _) => of_floats!(function, f32, single, single_bits),
        (DType::F64, _) => of_floats!(function, f64, f64::from_bits, f64::to_bits),
        _ => None,
    }
}

macro_rules! compare {
    ($comparison:expr, $value:expr) => {
        match $comparison {
            Comparison::Eq => |a, b, _| ($value(a) == $value(b)) as u64,
            Comparison::Ne => |a, b, _| ($value(a) != $value(b)) as u64,
            Comparison::Lt => |a, b, _| ($value(a) < $value(b)) as u64,
            Comparison::Le => |a, b, _| ($value(a) <= $value(b)) as u64,
            Comparison::Gt => |a, b, _| ($value(a) > $value(b)) as u64,
            Comparison::Ge => |a, b, _| ($value(a) >= $value(b)) as u64,
        }
    };
}

pub(super) fn comparison(comparison: Comparison, ty: DType) -> Option<Function> {
    Some(match ty {
        DType::U32 | DType::U64 => compare!(comparison, u64::from),
        DType::I32 => compare!(comparison, |bits| bits as i32),
        DType::I64 => compare!(comparison, u64::cast_signed),
        DType::F32 => compare!(comparison, single),
        DType::F64 => compare!(comparison, f64::from_bits),
        _ => return None,
    })
}

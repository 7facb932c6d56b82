//! What `cvt` does to one thread's bits (PTX ISA, "Data Movement and Conversion Instructions: cvt").

use half::f16;
use rutile_ir::DType::{self, *};

use super::arithmetic::{single, single_bits};
use super::ones;
use crate::thread::Rounding;

type Conversion = Box<dyn Fn(u64) -> u64>;

/// `None` where PTX has no such instruction: each kind of conversion needs its own kind of rounding.
pub(super) fn function(rounding: Rounding, to: DType, from: DType) -> Option<Conversion> {
    if !matches!(to, I32 | U32 | I64 | U64 | F32 | F64) || matches!(from, Bool | BF16) {
        return None;
    }
    if from.is_float() { from_float(rounding, to, from) } else { from_integer(rounding, to, from) }
}

fn from_integer(rounding: Rounding, to: DType, from: DType) -> Option<Conversion> {
    let (spare, signed, kept) = (64 - from.bits(), from.is_signed(), ones(to.bits()));
    let value = move |bits: u64| match signed {
        true => ((bits << spare) as i64 >> spare) as i128,
        false => (bits << spare >> spare) as i128,
    };
    Some(match (rounding, to) {
        (Rounding::Nearest, F32) => Box::new(move |bits| single_bits(value(bits) as f32)),
        (Rounding::Nearest, F64) => Box::new(move |bits| (value(bits) as f64).to_bits()),
        (Rounding::Exact, _) if to.is_int() => Box::new(move |bits| value(bits) as u64 & kept),
        _ => return None,
    })
}

fn from_float(rounding: Rounding, to: DType, from: DType) -> Option<Conversion> {
    let value: fn(u64) -> f64 = match from {
        F16 => |bits| f16::from_bits(bits as u16).to_f64(),
        F32 => |bits| single(bits) as f64,
        _ => f64::from_bits,
    };
    let round: fn(f64) -> f64 = match rounding {
        Rounding::Exact if to.is_float() && to.bits() > from.bits() => |value| value,
        Rounding::Nearest if to.is_float() && to.bits() < from.bits() => |value| value,
        Rounding::Exact | Rounding::Nearest => return None,
        _ if to.is_float() && to != from => return None,
        Rounding::NearestInteger => f64::round_ties_even,
        Rounding::Trunc => f64::trunc,
        Rounding::Floor => f64::floor,
        Rounding::Ceil => f64::ceil,
    };
    // Rust's casts to integers saturate, as these do.
    let bits: fn(f64) -> u64 = match to {
        F32 => |value| single_bits(value as f32),
        F64 => f64::to_bits,
        I32 => |value| value as i32 as u32 as u64,
        U32 => |value| value as u32 as u64,
        I64 => |value| value as i64 as u64,
        _ => |value| value as u64,
    };
    // A NaN becomes the top bit alone where either side has 64 bits, and zero elsewhere.
    let of_nan = (to.is_int() && to.bits().max(from.bits()) == 64).then(|| 1 << (to.bits() - 1));
    Some(Box::new(move |source| match (value(source), of_nan) {
        (value, Some(of_nan)) if value.is_nan() => of_nan,
        (value, _) => bits(round(value)),
    }))
}

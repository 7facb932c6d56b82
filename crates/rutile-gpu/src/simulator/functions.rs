//! What each function of words does to one thread's bits.
//!
//! The manual only bounds the error of an approximate instruction. Here each gives the rounded exact value, which
//! lies within those bounds, so the last bit or two may differ from a card's.

use half::{bf16, f16};
use rutile_ir::DType;

use super::arithmetic::{self, greatest, least, single, single_bits};
use crate::thread::Function::{self, *};

/// The canonical NaN of both 16-bit floats.
const NARROW_NAN: u64 = 0x7fff;

pub(super) fn arity(function: Function) -> usize {
    match function {
        Exp2Approx | Exp2Flushed | ReciprocalFlushed | TanhApprox | SqrtApprox | RsqrtApprox | FromFp8Pair(_) => 1,
        DivFull | MinNan | MaxNan | NarrowPair(_) | ToFp8Pair(_) | MinPair(_) | MaxPair(_) => 2,
        Permute => 3,
    }
}

fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

/// `None` where PTX has no such instruction.
pub(super) fn function(function: Function) -> Option<arithmetic::Function> {
    Some(match function {
        Exp2Approx => |a, _, _| single_bits(libm::exp2(single(a).into()) as f32),
        Exp2Flushed => |a, _, _| single_bits(flushed(libm::exp2(single(a).into()) as f32)),
        ReciprocalFlushed => |a, _, _| single_bits(flushed(flushed(single(a)).recip())),
        TanhApprox => |a, _, _| single_bits(libm::tanh(single(a).into()) as f32),
        SqrtApprox => |a, _, _| single_bits(single(a).sqrt()),
        RsqrtApprox => |a, _, _| single_bits(f64::from(single(a)).sqrt().recip() as f32),
        DivFull => |a, b, _| single_bits(single(a) / single(b)),
        MinNan => |a, b, _| nan_wins(least, a, b),
        MaxNan => |a, b, _| nan_wins(greatest, a, b),
        Permute => permute,
        NarrowPair(DType::F16) => |a, b, _| narrow(DType::F16, single(a)) << 16 | narrow(DType::F16, single(b)),
        NarrowPair(DType::BF16) => |a, b, _| narrow(DType::BF16, single(a)) << 16 | narrow(DType::BF16, single(b)),
        MinPair(DType::F16) => |a, b, _| of_each_half(least, DType::F16, a, b),
        MinPair(DType::BF16) => |a, b, _| of_each_half(least, DType::BF16, a, b),
        MaxPair(DType::F16) => |a, b, _| of_each_half(greatest, DType::F16, a, b),
        MaxPair(DType::BF16) => |a, b, _| of_each_half(greatest, DType::BF16, a, b),
        ToFp8Pair(DType::F8E4M3) => |a, b, _| E4M3.nearest(single(a)) << 8 | E4M3.nearest(single(b)),
        ToFp8Pair(DType::F8E5M2) => |a, b, _| E5M2.nearest(single(a)) << 8 | E5M2.nearest(single(b)),
        FromFp8Pair(DType::F8E4M3) => |a, _, _| E4M3.half(a >> 8) << 16 | E4M3.half(a),
        FromFp8Pair(DType::F8E5M2) => |a, _, _| E5M2.half(a >> 8) << 16 | E5M2.half(a),
        NarrowPair(_) | ToFp8Pair(_) | FromFp8Pair(_) | MinPair(_) | MaxPair(_) => return None,
    })
}

fn nan_wins(choose: fn(f64, f64) -> f64, a: u64, b: u64) -> u64 {
    let (a, b) = (single(a), single(b));
    single_bits(if a.is_nan() || b.is_nan() { f32::NAN } else { choose(a.into(), b.into()) as f32 })
}

fn permute(low: u64, high: u64, selectors: u64) -> u64 {
    let byte = |place: u64| {
        let selector = selectors >> (4 * place);
        let picked = (high << 32 | low) >> (8 * (selector & 7)) & 0xff;
        (if selector & 8 == 0 { picked } else { (picked >> 7) * 0xff }) << (8 * place)
    };
    byte(0) | byte(1) | byte(2) | byte(3)
}

fn narrow(ty: DType, value: f32) -> u64 {
    match ty {
        _ if value.is_nan() => NARROW_NAN,
        DType::F16 => f16::from_f32(value).to_bits().into(),
        _ => bf16::from_f32(value).to_bits().into(),
    }
}

/// An 8-bit float (PTX ISA, "Alternate Floating-Point Data Formats").
struct Fp8 {
    fraction_bits: u64,
    /// The least positive number, and the bits of the greatest finite one. An infinity may come after that.
    least: f32,
    last: u64,
    has_infinity: bool,
}

const E4M3: Fp8 = Fp8 { fraction_bits: 3, least: 1.0 / 512.0, last: 0x7e, has_infinity: false };
const E5M2: Fp8 = Fp8 { fraction_bits: 2, least: 1.0 / 65536.0, last: 0x7b, has_infinity: true };

impl Fp8 {
    fn size(&self, bits: u64) -> f32 {
        let doublings = (bits >> self.fraction_bits).saturating_sub(1);
        ((bits - (doublings << self.fraction_bits)) << doublings) as f32 * self.least
    }

    fn half(&self, byte: u64) -> u64 {
        let size = match byte & 0x7f {
            bits if bits <= self.last => self.size(bits),
            bits if bits == self.last + 1 && self.has_infinity => f32::INFINITY,
            _ => f32::NAN,
        };
        narrow(DType::F16, if byte & 0x80 == 0 { size } else { -size })
    }

    /// Ties go to the even one, and whatever is too great to the last.
    fn nearest(&self, value: f32) -> u64 {
        let stops_at = |&bits: &u64| {
            let middle = (self.size(bits) + self.size(bits + 1)) / 2.0;
            value.abs() < middle || (value.abs() == middle && bits.is_multiple_of(2))
        };
        let bits = (0..self.last).find(stops_at).unwrap_or(self.last);
        if value.is_nan() { 0x7f } else { bits | u64::from(value.is_sign_negative()) << 7 }
    }
}

fn of_each_half(choose: fn(f64, f64) -> f64, ty: DType, a: u64, b: u64) -> u64 {
    let value = |bits: u64| match ty {
        DType::F16 => f16::from_bits(bits as u16).to_f64(),
        _ => bf16::from_bits(bits as u16).to_f64(),
    };
    let half = |shift: u32| narrow(ty, choose(value(a >> shift), value(b >> shift)) as f32) << shift;
    half(0) | half(16)
}

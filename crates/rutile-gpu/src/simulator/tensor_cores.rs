//! The sum that a tensor core makes of one row, one column and an accumulator, bit for bit as Hopper's does.
//!
//! The manual leaves the rounding open, and recordings of a card settle it. Products are exact. They and the
//! accumulator are cut off a fixed number of bits below the greatest of their exponents, and added. The sum is
//! rounded towards zero.

use half::{bf16, f16};

use super::arithmetic::{single, single_bits};
use crate::thread::nvidia::Factor;

/// The scale of zero: below that of any other number, and yet no product of it is zero or a NaN.
const NO_SCALE: f64 = 1e-150;

/// A row or a column: 32 bytes of factors.
pub(super) struct Line {
    factor: Factor,
    values: Vec<f64>,
    /// Two to the exponent that each is stored with.
    scales: Vec<f64>,
}

/// Of a number whose format has this least normal one. It is infinite for an infinity or a NaN.
fn scale(value: f64, least_normal: f64) -> f64 {
    let power = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
    if value == 0.0 { NO_SCALE } else { power.max(least_normal) }
}

fn e4m3(bits: u8) -> f64 {
    // Its fields are those of an `f16` with a smaller bias, and it has no infinity.
    let half = f16::from_bits(u16::from(bits & 0x80) << 8 | u16::from(bits & 0x7f) << 7);
    if bits & 0x7f == 0x7f { f64::NAN } else { half.to_f64() * 256.0 }
}

impl Line {
    pub fn new(factor: Factor, bytes: &[u8; 32]) -> Line {
        let (value, least_exponent): (fn(&[u8]) -> f64, i32) = match factor {
            Factor::F16 => (|b| f16::from_le_bytes([b[0], b[1]]).to_f64(), -14),
            Factor::BF16 => (|b| bf16::from_le_bytes([b[0], b[1]]).to_f64(), -126),
            Factor::Tf32 => (|b| f32::from_le_bytes([0, b[1] & 0xe0, b[2], b[3]]).into(), -126),
            Factor::I8 => (|b| (b[0] as i8).into(), 0),
            Factor::E4M3 => (|b| e4m3(b[0]), -6),
            Factor::E5M2 => (|b| f16::from_le_bytes([0, b[0]]).to_f64(), -14),
        };
        let (values, least_normal): (Vec<f64>, _) =
            (bytes.chunks(32 / factor.depth() as usize).map(value).collect(), 2f64.powi(least_exponent));
        Line { factor, scales: values.iter().map(|&value| scale(value, least_normal)).collect(), values }
    }

    /// The bits of `accumulator + self * column`.
    pub fn multiply_add(&self, column: &Line, accumulator: u64) -> u64 {
        let (a, b) = (&self.values[..], &column.values[..]);
        let exact = || a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let (fraction_bits, result_bits) = match self.factor {
            Factor::I8 => return (accumulator as i32).wrapping_add(exact() as i32) as u32 as u64,
            Factor::E4M3 | Factor::E5M2 => (13, 13),
            Factor::F16 | Factor::BF16 | Factor::Tf32 => (25, 23),
        };
        // Tests spend their time in these loops, in builds where an iterator costs several calls for each term.
        let (c, depth, a_scales, b_scales) =
            (single(accumulator) as f64, a.len(), &self.scales[..], &column.scales[..]);
        let (mut top, mut k) = (scale(c, f32::MIN_POSITIVE as f64), 0);
        while k < depth {
            let scale = a_scales[k] * b_scales[k];
            top = if scale > top { scale } else { top };
            k += 1;
        }
        if top == f64::INFINITY {
            return single_bits((c + exact()) as f32);
        }
        let per_unit = (1u64 << fraction_bits) as f64 / top;
        let mut units = (c * per_unit) as i64;
        while k > 0 {
            k -= 1;
            units += (a[k] * b[k] * per_unit) as i64;
        }
        towards_zero(units as f64 / per_unit, result_bits)
    }
}

/// The bits of the `f32` with so many bits of fraction that is next towards zero, or of an infinity past the last.
fn towards_zero(value: f64, fraction_bits: u32) -> u64 {
    let cut = f64::from_bits(value.to_bits() >> (52 - fraction_bits) << (52 - fraction_bits));
    let nearest = cut as f32;
    // Only a subnormal can have been rounded again.
    single_bits(nearest) - (nearest.is_finite() && (nearest as f64).abs() > cut.abs()) as u64
}

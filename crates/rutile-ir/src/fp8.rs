//! The two 8-bit float formats of the OCP specification (OFP8, revision 1.0), and the conversions that define them.

use crate::DType;

#[derive(Clone, Copy)]
pub struct Fp8 {
    pub fraction_bits: u32,
    pub bias: u32,
    /// The bits of the greatest finite number. Greater magnitudes are NaN, but for an infinity.
    pub greatest: u8,
    pub infinity: Option<u8>,
}

impl Fp8 {
    pub const NAN: u8 = 0x7f;
    pub const SIGN: u8 = 0x80;

    pub fn of(dtype: DType) -> Fp8 {
        if dtype == DType::F8E4M3 {
            Fp8 { fraction_bits: 3, bias: 7, greatest: 0x7e, infinity: None }
        } else {
            Fp8 { fraction_bits: 2, bias: 15, greatest: 0x7b, infinity: Some(0x7c) }
        }
    }

    /// The distance between neighbouring numbers with this biased exponent.
    pub fn spacing(self, exponent: u32) -> f64 {
        libm::scalbn(1.0, exponent.max(1) as i32 - (self.bias + self.fraction_bits) as i32)
    }

    pub fn decode(self, bits: u8) -> f64 {
        let magnitude = bits & !Self::SIGN;
        let value = if magnitude <= self.greatest {
            let exponent = u32::from(magnitude) >> self.fraction_bits;
            let significand = u32::from(magnitude) - (exponent.saturating_sub(1) << self.fraction_bits);
            f64::from(significand) * self.spacing(exponent)
        } else if Some(magnitude) == self.infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits == magnitude { value } else { -value }
    }

    /// Rounds to nearest even, and saturates.
    pub fn encode(self, value: f32) -> u8 {
        if value.is_nan() {
            return Self::NAN;
        }
        let magnitude = f64::from(value.abs()).min(self.decode(self.greatest));
        let exponent = libm::ilogb(magnitude).saturating_add(self.bias as i32).max(1) as u32;
        let significand = (magnitude / self.spacing(exponent)).round_ties_even() as u32;
        let bits = (((exponent - 1) << self.fraction_bits) + significand) as u8;
        if value.is_sign_negative() { bits | Self::SIGN } else { bits }
    }
}

//! The 8-bit float formats, and the conversions that define them. Two are the OCP's (OFP8, revision 1.0).

use crate::DType;

#[derive(Clone, Copy)]
pub struct Fp8 {
    pub fraction_bits: u32,
    pub bias: u32,
    /// The bits of the greatest number that a conversion gives.
    pub greatest: u8,
    /// The bits of the greatest finite number. Greater magnitudes are NaN, but for an infinity.
    pub last: u8,
    pub infinity: Option<u8>,
    /// What a NaN becomes. Where this is [`Fp8::SIGN`] there is no negative zero.
    pub nan: u8,
}

impl Fp8 {
    pub const SIGN: u8 = 0x80;

    pub fn of(dtype: DType) -> Fp8 {
        let (fraction_bits, bias, greatest, last, infinity, nan) = match dtype {
            DType::F8E4M3 => (3, 7, 0x7e, 0x7e, None, 0x7f),
            DType::F8E4M3Fnuz => (3, 8, 0x7f, 0x7f, None, Self::SIGN),
            DType::F8E5M2Fnuz => (2, 16, 0x7f, 0x7f, None, Self::SIGN),
            DType::F8E4M3B15 => (3, 15, 0x7e, 0x7f, None, 0x7e),
            _ => (2, 15, 0x7b, 0x7b, Some(0x7c), 0x7f),
        };
        Fp8 { fraction_bits, bias, greatest, last, infinity, nan }
    }

    /// The distance between neighbouring numbers with this biased exponent.
    pub fn spacing(self, exponent: u32) -> f64 {
        libm::scalbn(1.0, exponent.max(1) as i32 - (self.bias + self.fraction_bits) as i32)
    }

    pub fn decode(self, bits: u8) -> f64 {
        let magnitude = bits & !Self::SIGN;
        let value = if magnitude <= self.last && (bits, self.nan) != (Self::SIGN, Self::SIGN) {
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
            return self.nan;
        }
        let magnitude = f64::from(value.abs()).min(self.decode(self.greatest));
        let exponent = libm::ilogb(magnitude).saturating_add(self.bias as i32).max(1) as u32;
        let significand = (magnitude / self.spacing(exponent)).round_ties_even() as u32;
        let bits = (((exponent - 1) << self.fraction_bits) + significand) as u8;
        if value.is_sign_negative() && (bits, self.nan) != (0, Self::SIGN) { bits | Self::SIGN } else { bits }
    }
}

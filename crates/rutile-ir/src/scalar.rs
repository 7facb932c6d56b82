//! One number with its type, and the conversions that define `Op::Cast`.

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::DType;
use crate::fp8::Fp8;

/// A number, held as the bits that it has in memory, with zeros above them. Equality compares bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Ignores the bits above the type's width.
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        Scalar { dtype, bits: bits & (u64::MAX >> (64 - dtype.bits())) }
    }

    pub fn bool(value: bool) -> Scalar {
        Scalar::from_bits(DType::Bool, value.into())
    }

    /// Wraps to an integer type, tests for nonzero for `Bool`, and rounds to a float type. An integer becomes a
    /// narrow float by way of `F32`, as in PyTorch.
    pub fn int(dtype: DType, value: impl Into<i128>) -> Scalar {
        let value = value.into();
        match dtype {
            DType::Bool => Scalar::bool(value != 0),
            DType::F64 => Scalar::float(dtype, value as f64),
            _ if dtype.is_float() => Scalar::float(dtype, (value as f32).into()),
            _ => Scalar::from_bits(dtype, value as u64),
        }
    }

    /// Rounds to a float type (to a narrow one by way of `F32`, as in PyTorch), tests for nonzero for `Bool`, and
    /// truncates to an integer type. What is too great for an 8-bit float, infinity too, becomes its greatest number.
    pub fn float(dtype: DType, value: f64) -> Scalar {
        let bits = match dtype {
            DType::Bool => (value != 0.0).into(),
            DType::F16 => f16::from_f32(value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
            _ if dtype.is_fp8() => Fp8::of(dtype).encode(value as f32).into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => {
                let (least, greatest) = dtype.int_bounds();
                (value as i128).clamp(least, greatest) as u64
            }
        };
        Scalar::from_bits(dtype, bits)
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer, or of a float truncated.
    pub fn as_int(self) -> i128 {
        if self.dtype.is_float() {
            self.as_f64() as i128
        } else if self.dtype.is_signed() {
            let spare = 64 - self.dtype.bits();
            (((self.bits << spare) as i64) >> spare).into()
        } else {
            self.bits.into()
        }
    }

    /// The value of a float, or of an integer rounded.
    pub fn as_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            dtype if dtype.is_fp8() => Fp8::of(dtype).decode(self.bits as u8),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.as_int() as f64,
        }
    }

    pub fn cast(self, dtype: DType) -> Scalar {
        if self.dtype == dtype {
            self
        } else if self.dtype.is_float() {
            Scalar::float(dtype, self.as_f64())
        } else {
            Scalar::int(dtype, self.as_int())
        }
    }
}

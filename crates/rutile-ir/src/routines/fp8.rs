//! Conversions between `f32` and the 8-bit floats, for targets that have no instruction for them.

use super::term::Context;
use crate::fp8::Fp8;
use crate::*;

const F32_FRACTION_BITS: u32 = 23;
const F32_BIAS: u32 = 127;
/// From a byte's top bit to that of an `f32`.
const SIGN_SHIFT: i128 = 24;

/// How many more bits of fraction an `f32` has, and what its greater bias adds to a normal number's bits.
fn differences(format: Fp8) -> (i128, i128) {
    ((F32_FRACTION_BITS - format.fraction_bits).into(), ((F32_BIAS - format.bias) << F32_FRACTION_BITS).into())
}

/// No `f32` on the way is subnormal, which would be slow on a CPU.
pub fn widen_fp8(b: &mut Builder, narrow: ValueId) -> ValueId {
    let format = Fp8::of(b.dtype(narrow));
    let (shift, rebias) = differences(format);
    let context = Context::new(b);
    let bits = context.term(narrow).bits().cast(DType::U32);
    let magnitude = bits & i128::from(!Fp8::SIGN);
    let normal = ((magnitude << shift) + rebias).bitcast(DType::F32);
    let subnormal = magnitude.bitcast(DType::I32).cast(DType::F32) * format.spacing(0);
    let mut wide = normal.unless(magnitude.lt(1 << format.fraction_bits), subnormal);
    wide = wide.unless(magnitude.gt(i128::from(format.last)), f64::NAN);
    if format.nan == Fp8::SIGN {
        wide = wide.unless(bits.eq(i128::from(Fp8::SIGN)), f64::NAN);
    }
    if let Some(infinity) = format.infinity {
        wide = wide.unless(magnitude.eq(i128::from(infinity)), f64::INFINITY);
    }
    wide.flip_sign((bits ^ magnitude) << SIGN_SHIFT).value
}

pub fn narrow_to_fp8(b: &mut Builder, wide: ValueId, dtype: DType) -> ValueId {
    let format = Fp8::of(dtype);
    let (shift, rebias) = differences(format);
    let context = Context::new(b);
    let wide = context.term(wide);
    let magnitude = wide.abs().binary(BinaryOp::Min, format.decode(format.greatest));
    // Just under half a unit, and one more if the last kept bit is odd, carries exactly when rounding goes up.
    let odd = (magnitude.bits() >> shift) & 1;
    let normal = (magnitude.bits() + odd + ((1 << (shift - 1)) - 1 - rebias)) >> shift;
    // Numbers of this size lie as far apart as the subnormals do, so the sum rounds and its low bits count them.
    let subnormal = (magnitude + format.spacing(0) * f64::from(1 << F32_FRACTION_BITS)).bits();
    let finite = normal.unless(magnitude.lt(format.decode(1 << format.fraction_bits)), subnormal);
    let mut signed = finite | (wide.sign_bit() >> SIGN_SHIFT);
    if format.nan == Fp8::SIGN {
        signed = signed.unless((finite & 0xff).eq(0), 0);
    }
    let bits = signed.unless(wide.nan(), i128::from(format.nan));
    bits.cast(DType::U8).bitcast(dtype).value
}

//! `tl.dot_scaled`: a product of operands in the OCP's microscaling formats, which are widened and scaled first.

use rutile_ir::{Axis, Builder, Comparison, DType, Precision, ValueId};

use super::products::{product_shape, sum_into};
use super::{Builtin, Call, function};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

// `fast_math` permits ignoring a scale's NaN, so heeding it will do.
pub(super) const ROWS: &[Builtin] = &[function(
    "tl.dot_scaled",
    "lhs, lhs_scale, lhs_format, rhs, rhs_scale, rhs_format, acc?, fast_math?, lhs_k_pack?, rhs_k_pack?, out_dtype?",
    dot_scaled,
)];

/// `U8` stands for e2m1, two numbers to a byte with the first in the low half.
const FORMATS: &[(&str, DType)] = &[
    ("e2m1", DType::U8),
    ("e4m3", DType::F8E4M3),
    ("e5m2", DType::F8E5M2),
    ("bf16", DType::BF16),
    ("fp16", DType::F16),
];

fn dot_scaled(e: &mut Evaluator, call: &Call) -> Result<Value> {
    if let Some(out_dtype) = call.get("out_dtype")
        && out_dtype.element(e)? != DType::F32.into()
    {
        return Err(out_dtype.expected(e, "float32"));
    }
    let formats = [call[2].choice(e, FORMATS)?, call[5].choice(e, FORMATS)?];
    let dtype = if formats.contains(&DType::F16) { DType::F16 } else { DType::BF16 };
    let (a, b) = (operand(e, call, 0, formats[0], dtype)?, operand(e, call, 1, formats[1], dtype)?);
    let [left, right] = [a, b].map(|operand| e.ir.ty(operand).shape.clone());
    let shape = product_shape(e, call, &left, &right)?;
    sum_into(e, call, [a, b], DType::F32, &shape, Precision::Ieee)
}

/// The left operand for side 0 and the right one for side 1, unpacked and scaled, as `dtype`.
fn operand(e: &mut Evaluator, call: &Call, side: usize, format: DType, dtype: DType) -> Result<ValueId> {
    let (given, scales, packing) = (&call[3 * side], &call[3 * side + 1], &call[8 + side]);
    let (own, rank) = (given.dtype(e)?, given.ty(e)?.rank());
    if rank < 2 || (own != format && own != format.unsigned()) {
        return Err(given.expected(e, "a matrix in its format's type, or in the unsigned integers of that width"));
    }
    let (depth, other) = if side == 0 { (rank - 1, rank - 2) } else { (rank - 2, rank - 1) };
    let along_depth = !packing.was_given || packing.read(e, Evaluator::truth)?;
    let tile = given.tensor(e)?;
    let tile = match format {
        DType::U8 => unpack(&mut e.ir, tile, if along_depth { depth } else { other }),
        _ if along_depth => e.ir.bitcast(tile, format),
        _ => return Err(packing.blame("only e2m1 is packed, so only it can be packed along another axis".to_owned())),
    };
    let shape = e.ir.ty(tile).shape.clone();
    e.check_shape(&shape)?;
    if matches!(scales.value(), Value::None) {
        return Ok(e.ir.cast(tile, dtype));
    }

    let group = match scales.dtype(e)? {
        DType::U8 | DType::I8 => 32,
        DType::F8E4M3 => 16,
        _ => return Err(scales.expected(e, "exponents in uint8, or factors in float8e4nv")),
    };
    let wanted = [&shape[..rank - 2], &[shape[other], shape[depth] / group]].concat();
    if scales.ty(e)?.shape[..] != wanted || !shape[depth].is_multiple_of(group) {
        return Err(scales.expected(e, &format!("one scale for each {group} lanes along K, in the shape {wanted:?},")));
    }
    let mut factors = scales.tensor(e)?;
    if side == 1 {
        factors = e.transpose(&Value::Tensor(factors)).and_then(|transposed| e.materialize(&transposed))?;
    }
    let ir = &mut e.ir;
    let factors = if group == 32 { power_of_two(ir, factors) } else { ir.cast(factors, DType::F32) };
    let factors = ir.expand_dims(factors, Axis(depth + 1));
    let factors = ir.broadcast_to(factors, &ir.ty(factors).with_extent(Axis(depth + 1), group).shape);
    let (factors, wide) = (ir.reshape(factors, &shape), ir.cast(tile, DType::F32));
    let scaled = ir.mul(wide, factors);
    Ok(ir.cast(scaled, dtype))
}

/// The e2m1 numbers as `F32`. Their bits, put at the ends of an `F16`'s exponent, make a number 2^14 times too small.
fn unpack(ir: &mut Builder, bytes: ValueId, axis: usize) -> ValueId {
    let (ty, wide) = (ir.ty(bytes).clone(), ir.cast(bytes, DType::U16));
    let [low, high] = [12, 8].map(|shift| {
        let [shift, three, sign, magnitude] = [shift, 3, 0x8000, 0x0e00].map(|number| ir.int(DType::U16, number));
        let top = ir.shl(wide, shift);
        let lowered = ir.shr(top, three);
        let (sign, magnitude) = (ir.and(top, sign), ir.and(lowered, magnitude));
        let bits = ir.or(sign, magnitude);
        let (small, factor) = (ir.bitcast(bits, DType::F16), ir.float(DType::F32, f64::from(1 << 14)));
        let small = ir.cast(small, DType::F32);
        let number = ir.mul(small, factor);
        ir.expand_dims(number, Axis(axis + 1))
    });
    let pairs = ir.concat(low, high, Axis(axis + 1));
    ir.reshape(pairs, &ty.with_extent(Axis(axis), 2 * ty.shape[axis]).shape)
}

/// An e8m0 scale as `F32`: 2 to the power of its byte less 127, and NaN for 255.
fn power_of_two(ir: &mut Builder, scales: ValueId) -> ValueId {
    let byte = ir.bitcast(scales, DType::U8);
    let [shift, least, last] = [23, 1 << 22, 255].map(|number| ir.int(DType::U32, number));
    let exponent = ir.cast(byte, DType::U32);
    let normal = ir.shl(exponent, shift);
    let bits = ir.max(normal, least);
    let (power, is_nan) = (ir.bitcast(bits, DType::F32), ir.compare(Comparison::Eq, exponent, last));
    let nan = ir.float(DType::F32, f64::NAN);
    ir.select(is_nan, nan, power)
}

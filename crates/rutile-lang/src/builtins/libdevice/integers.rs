//! The functions of integers and of a float's bits.

use rutile_ir::{Builder, DType, Type, UnaryOp, ValueId, Values};

use super::{ONE, THREE, TWO, rounded};
use crate::Value;
use crate::builtins::arguments::Argument;
use crate::builtins::math::multiply_high;
use crate::builtins::{Builtin, Call, function};
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::tensor::Promotion;
use crate::value::spell;

pub(in crate::builtins) const ROWS: &[Builtin] = &[
    function("libdevice.clz", ONE, |e, call| count_bits(e, call, |ir, x| ir.unary(UnaryOp::LeadingZeros, x))),
    function("libdevice.popc", ONE, |e, call| count_bits(e, call, |ir, x| ir.unary(UnaryOp::CountOnes, x))),
    function("libdevice.ffs", ONE, |e, call| count_bits(e, call, first_set)),
    function("libdevice.mulhi", TWO, |e, call| multiply_high(e, call, |dtype| dtype)),
    function("libdevice.float_as_int", ONE, |e, call| reinterpret(e, call, DType::F32, DType::I32)),
    function("libdevice.float_as_uint", ONE, |e, call| reinterpret(e, call, DType::F32, DType::U32)),
    function("libdevice.int_as_float", ONE, |e, call| reinterpret(e, call, DType::I32, DType::F32)),
    function("libdevice.uint_as_float", ONE, |e, call| reinterpret(e, call, DType::U32, DType::F32)),
    function("libdevice.double_as_longlong", ONE, |e, call| reinterpret(e, call, DType::F64, DType::I64)),
    function("libdevice.longlong_as_double", ONE, |e, call| reinterpret(e, call, DType::I64, DType::F64)),
    function("libdevice.brev", ONE, |e, call| words(e, call, reverse_bits)),
    function("libdevice.byte_perm", THREE, |e, call| words(e, call, permute_bytes)),
    function("libdevice.mul24", TWO, |e, call| words(e, call, multiply_24)),
    function("libdevice.sad", THREE, |e, call| words(e, call, add_distance)),
    function("libdevice.hadd", TWO, |e, call| words(e, call, |ir, x| mean(ir, x, false))),
    function("libdevice.rhadd", TWO, |e, call| words(e, call, |ir, x| mean(ir, x, true))),
    function("libdevice.int2double_rn", ONE, |e, call| rounded::convert(e, call, DType::I32, DType::F64)),
    function("libdevice.uint2double_rn", ONE, |e, call| rounded::convert(e, call, DType::U32, DType::F64)),
    function("libdevice.hiloint2double", TWO, |e, call| {
        words(e, call, |ir, x| {
            let bits = pair(ir, x[0], x[1]);
            ir.bitcast(bits, DType::F64)
        })
    }),
    function("libdevice.double2loint", ONE, |e, call| half_of_double(e, call, 0)),
    function("libdevice.double2hiint", ONE, |e, call| half_of_double(e, call, 32)),
];

fn reinterpret(e: &mut Evaluator, call: &Call, from: DType, to: DType) -> Result<Value> {
    let dtype = call[0].dtype(e)?;
    if dtype.bits() != from.bits() || dtype.is_float() != from.is_float() {
        return Err(call[0].expected(e, &spell(&Type::scalar(from))));
    }
    e.bitcast(call[0].value(), to.into())
}

fn count_bits(e: &mut Evaluator, call: &Call, count: fn(&mut Builder, ValueId) -> ValueId) -> Result<Value> {
    call[0].word_dtype(e)?;
    let bits = call[0].tensor(e)?;
    let counted = count(&mut e.ir, bits);
    Ok(Value::Tensor(e.ir.cast(counted, DType::I32)))
}

fn first_set(ir: &mut Builder, x: ValueId) -> ValueId {
    let (zero, width) = (ir.int(ir.dtype(x), 0), ir.int(ir.dtype(x), ir.dtype(x).bits()));
    let negated = ir.sub(zero, x);
    let lowest = ir.and(x, negated);
    let above = ir.unary(UnaryOp::LeadingZeros, lowest);
    ir.sub(width, above)
}

fn half_of_double(e: &mut Evaluator, call: &Call, shift: u32) -> Result<Value> {
    let bits = reinterpret(e, call, DType::F64, DType::I64)?;
    let (bits, shift) = (e.materialize(&bits)?, e.ir.int(DType::I64, shift));
    let half = e.ir.shr(bits, shift);
    Ok(Value::Tensor(e.ir.cast(half, DType::I32)))
}

/// Applies `build` to the operands in the type of the first two, which has 32 or 64 bits.
fn words(e: &mut Evaluator, call: &Call, build: fn(&mut Builder, &[ValueId]) -> ValueId) -> Result<Value> {
    call.arguments.iter().try_for_each(|argument| argument.word_dtype(e).map(drop))?;
    e.common_shape(call.arguments.iter().map(Argument::value))?;
    let dtype = e.promote(call[0].value(), call[1 % call.arguments.len()].value(), Promotion::Weak)?;
    let lanes = call.arguments.iter().map(|argument| e.lanes(argument.value(), dtype.into()));
    let lanes = lanes.collect::<Result<Values>>()?;
    Ok(Value::Tensor(build(&mut e.ir, &lanes)))
}

/// The `U64` with these two halves.
fn pair(ir: &mut Builder, high: ValueId, low: ValueId) -> ValueId {
    let [high, low] = [high, low].map(|half| {
        let word = ir.cast(half, DType::U32);
        ir.cast(word, DType::U64)
    });
    let shift = ir.int(DType::U64, 32);
    let high = ir.shl(high, shift);
    ir.or(high, low)
}

/// `(bits >> shift) & mask`.
fn field(ir: &mut Builder, bits: ValueId, shift: ValueId, mask: u64) -> ValueId {
    let (lowered, mask) = (ir.shr(bits, shift), ir.int(ir.dtype(bits), mask));
    ir.and(lowered, mask)
}

/// Exchanges neighbouring bits, then neighbouring pairs, and so on.
fn reverse_bits(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let dtype = ir.dtype(x[0]);
    (0..dtype.bits().ilog2()).map(|level| 1u32 << level).fold(x[0], |bits, width| {
        let (mask, [zero, width]) = (u64::MAX / ((1 << width) + 1), [0, width].map(|shift| ir.int(dtype, shift)));
        let (lower, upper) = (field(ir, bits, zero, mask), field(ir, bits, width, mask));
        let raised = ir.shl(lower, width);
        ir.or(raised, upper)
    })
}

/// Each of the selector's four lowest nibbles picks, by its lower three bits, a byte of the first two operands.
fn permute_bytes(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (bytes, selector) = (pair(ir, x[1], x[0]), ir.cast(x[2], DType::U64));
    let (nothing, eight) = (ir.int(DType::U64, 0), ir.int(DType::U64, 8));
    let word = (0..4).rev().fold(nothing, |word, place| {
        let nibble = ir.int(DType::U64, 4 * place);
        let index = field(ir, selector, nibble, 7);
        let shift = ir.mul(index, eight);
        let (byte, raised) = (field(ir, bytes, shift, 0xff), ir.shl(word, eight));
        ir.or(raised, byte)
    });
    ir.cast(word, ir.dtype(x[0]))
}

fn multiply_24(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let spare = ir.int(ir.dtype(x[0]), ir.dtype(x[0]).bits() - 24);
    let [a, b] = [x[0], x[1]].map(|factor| {
        let raised = ir.shl(factor, spare);
        ir.shr(raised, spare)
    });
    ir.mul(a, b)
}

fn add_distance(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (greater, lesser) = (ir.max(x[0], x[1]), ir.min(x[0], x[1]));
    let distance = ir.sub(greater, lesser);
    ir.add(distance, x[2])
}

/// Half the sum, which cannot overflow on the way.
fn mean(ir: &mut Builder, x: &[ValueId], rounds_up: bool) -> ValueId {
    let (differing, one) = (ir.xor(x[0], x[1]), ir.int(ir.dtype(x[0]), 1));
    let half = ir.shr(differing, one);
    let common = if rounds_up { ir.or(x[0], x[1]) } else { ir.and(x[0], x[1]) };
    if rounds_up { ir.sub(common, half) } else { ir.add(common, half) }
}

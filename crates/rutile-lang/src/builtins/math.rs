//! Lane-wise functions of `tl`.

use ruff_python_ast::Operator;
use rutile_ir::{BinaryOp, Builder, DType, MathFn, Scalar, UnaryOp, ValueId, Values};

use super::arguments::Argument;
use super::{Builtin, Call, function, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::tensor::Promotion;

/// The lowering of a function of floats that is one instruction.
macro_rules! of_floats {
    (MathFn::$name:ident) => {
        |e, call| floats(e, &call.arguments, |ir, x| ir.math(MathFn::$name, x))
    };
    (UnaryOp::$name:ident) => {
        |e, call| floats(e, &call.arguments, |ir, x| ir.unary(UnaryOp::$name, x[0]))
    };
    ($build:expr) => {
        |e, call| floats(e, &call.arguments, $build)
    };
}
pub(super) use of_floats;

// Integers wrap whatever `sanitize_overflow` says, as they do in Triton outside its debug mode.
pub(super) const ROWS: &[Builtin] = &[
    function("tl.where", "condition, x, y", |e, call| {
        call.arguments.iter().try_for_each(|argument| argument.ty(e).map(drop))?;
        e.select(call[0].value(), call[1].value(), call[2].value())
    }),
    function("tl.add", "x, y, sanitize_overflow?", |e, call| operator(e, call, Operator::Add)),
    function("tl.sub", "x, y, sanitize_overflow?", |e, call| operator(e, call, Operator::Sub)),
    function("tl.mul", "x, y, sanitize_overflow?", |e, call| operator(e, call, Operator::Mult)),
    method_too("tensor.logical_and", "self, other", |e, call| logical(e, call, BinaryOp::And)),
    method_too("tensor.logical_or", "self, other", |e, call| logical(e, call, BinaryOp::Or)),
    function("tl.minimum", "x, y, propagate_nan?", |e, call| bound(e, call, Extremum::Least, call[0].value(), 1)),
    function("tl.maximum", "x, y, propagate_nan?", |e, call| bound(e, call, Extremum::Greatest, call[0].value(), 1)),
    function("tl.clamp", "x, min, max, propagate_nan?", |e, call| {
        let raised = bound(e, call, Extremum::Greatest, call[0].value(), 1)?;
        bound(e, call, Extremum::Least, &raised, 2)
    }),
    method_too("tl.cdiv", "x, div", |e, call| {
        let spare = e.operator(Operator::Sub, call[1].value(), &Value::Int(1))?;
        let raised = e.operator(Operator::Add, call[0].value(), &spare)?;
        e.operator(Operator::FloorDiv, &raised, call[1].value()).map(Value::typed)
    }),
    method_too("tl.abs", "x", abs),
    function("tl.umulhi", "x, y", |e, call| multiply_high(e, call, DType::unsigned)),
    method_too("tl.exp", "x", of_floats!(fast_exp)),
    method_too("tl.exp2", "x", of_floats!(MathFn::FlushExp2)),
    method_too("tl.log", "x", of_floats!(MathFn::Log)),
    method_too("tl.log2", "x", of_floats!(MathFn::Log2)),
    method_too("tl.sin", "x", of_floats!(MathFn::Sin)),
    method_too("tl.cos", "x", of_floats!(MathFn::Cos)),
    method_too("tl.erf", "x", of_floats!(MathFn::Erf)),
    method_too("tl.floor", "x", of_floats!(UnaryOp::Floor)),
    method_too("tl.ceil", "x", of_floats!(UnaryOp::Ceil)),
    method_too("tl.sqrt", "x", of_floats!(fast_sqrt)),
    method_too("tl.sqrt_rn", "x", of_floats!(UnaryOp::Sqrt)),
    method_too("tl.rsqrt", "x", of_floats!(MathFn::Rsqrt)),
    method_too("tl.sigmoid", "x", of_floats!(sigmoid)),
    function("tl.fma", "x, y, z", of_floats!(|ir, x| ir.fma(x[0], x[1], x[2]))),
    function("tl.div_rn", "x, y", of_floats!(exact_div)),
    function("tl.fdiv", "x, y, ieee_rounding?", |e, call| {
        let divide = if call.flag(e, "ieee_rounding")? { exact_div } else { fast_div };
        floats(e, &call.arguments[..2], divide)
    }),
];

/// Applies `build` to the operands in their common float type. Narrow floats are computed in `F32`, and rounded once.
pub(super) fn floats(
    e: &mut Evaluator,
    operands: &[Argument],
    build: impl FnOnce(&mut Builder, &[ValueId]) -> ValueId,
) -> Result<Value> {
    let (result, dtype) = wide_floats(e, operands, build)?;
    Ok(Value::Tensor(if e.ir.dtype(result).is_float() { e.ir.cast(result, dtype) } else { result }))
}

/// As [`floats`], but gives the result unrounded, with the operands' common type.
pub(super) fn wide_floats<T>(
    e: &mut Evaluator,
    operands: &[Argument],
    build: impl FnOnce(&mut Builder, &[ValueId]) -> T,
) -> Result<(T, DType)> {
    let mut widest = operands[0].value().clone();
    for operand in operands {
        operand.dtype(e)?;
        if widest.is_tensor() || operand.value().is_tensor() {
            widest = Value::Scalar(Scalar::int(e.promote(&widest, operand.value(), Promotion::Weak)?, 0));
        } else if operand.value().own_dtype() == Some(DType::F64) {
            widest = operand.value().clone();
        }
    }
    let dtype = match (e.number_dtype(&widest)?, operands.iter().find(|operand| operand.value().is_dynamic())) {
        (dtype, _) if dtype.is_float() => dtype,
        (_, None) => DType::F32,
        (_, Some(integer)) => {
            return Err(integer.expected(e, "floats").help("convert with `.to(tl.float32)`".to_owned()));
        }
    };
    e.common_shape(operands.iter().map(Argument::value))?;
    let wide = if dtype.is_narrow_float() { DType::F32 } else { dtype };
    let lanes = operands.iter().map(|operand| e.lanes(operand.value(), wide.into())).collect::<Result<Values>>()?;
    Ok((build(&mut e.ir, &lanes), dtype))
}

// The quick functions are quick only in `F32`: who asks for `F64` wants its accuracy.

pub(super) fn fast_exp(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    ir.math(if ir.dtype(x[0]) == DType::F64 { MathFn::Exp } else { MathFn::FastExp }, x)
}

pub(super) fn fast_div(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    if ir.dtype(x[0]) == DType::F64 { exact_div(ir, x) } else { ir.math(MathFn::FastDiv, x) }
}

fn fast_sqrt(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    if ir.dtype(x[0]) == DType::F64 { ir.unary(UnaryOp::Sqrt, x[0]) } else { ir.math(MathFn::FastSqrt, x) }
}

pub(super) fn exact_div(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    ir.div(x[0], x[1])
}

fn sigmoid(ir: &mut Builder, x: &[ValueId]) -> ValueId {
    let (one, negated) = (ir.float(ir.dtype(x[0]), 1.0), ir.unary(UnaryOp::Neg, x[0]));
    let odds = fast_exp(ir, &[negated]);
    let total = ir.add(one, odds);
    fast_div(ir, &[one, total])
}

fn operator(e: &mut Evaluator, call: &Call, operator: Operator) -> Result<Value> {
    call[0].ty(e).and(call[1].ty(e))?;
    e.arithmetic(operator, call[0].value(), call[1].value())
}

fn logical(e: &mut Evaluator, call: &Call, op: BinaryOp) -> Result<Value> {
    call[1].ty(e)?;
    e.lanewise(op, DType::Bool, call[0].value(), call[1].value())
}

pub(super) fn abs(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (dtype, value) = (call[0].dtype(e)?, call[0].value());
    Ok(match value.as_int() {
        Some(known) => Value::Scalar(Scalar::int(dtype, known.abs())),
        None if dtype.is_fp8() && dtype.has_negative_zero() => e.on_bits(BinaryOp::And, value, 0x7f)?,
        None if dtype.is_int() && !dtype.is_signed() => value.clone(),
        None => {
            let lanes = call[0].tensor(e)?;
            Value::Tensor(e.ir.unary(UnaryOp::Abs, lanes))
        }
    })
}

/// The upper half of the product of the operands, read as the type that `reading` makes of their common one.
pub(super) fn multiply_high(e: &mut Evaluator, call: &Call, reading: fn(DType) -> DType) -> Result<Value> {
    let (left, right) = (call[0].value(), call[1].value());
    let dtype = e.promote(left, right, Promotion::Strong)?;
    if dtype.is_float() || dtype.bits() < 32 {
        let culprit = if call[1].dtype(e)?.is_float() { &call[1] } else { &call[0] };
        return Err(culprit.expected(e, "32- or 64-bit integers"));
    }
    let high = e.lanewise(BinaryOp::MulHigh, reading(dtype), left, right)?;
    e.convert(&high, dtype.into())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extremum {
    Least,
    Greatest,
}

impl Extremum {
    pub fn op(self, nan_wins: bool) -> BinaryOp {
        match (self, nan_wins) {
            (Extremum::Least, false) => BinaryOp::Min,
            (Extremum::Least, true) => BinaryOp::MinNan,
            (Extremum::Greatest, false) => BinaryOp::Max,
            (Extremum::Greatest, true) => BinaryOp::MaxNan,
        }
    }
}

/// As in Triton, `BF16` operands give `F32`. So do 8-bit floats, whose infinities would otherwise saturate.
pub(super) fn extremum(e: &mut Evaluator, which: Extremum, a: &Value, b: &Value, nan_wins: bool) -> Result<Value> {
    let has_bf16 = e.number_dtype(a)? == DType::BF16 || e.number_dtype(b)? == DType::BF16;
    let dtype = e.promote(a, b, Promotion::Strong)?;
    let dtype = if dtype.is_fp8() || (has_bf16 && dtype.is_narrow_float()) { DType::F32 } else { dtype };
    e.lanewise(which.op(nan_wins && dtype.is_float()), dtype, a, b)
}

/// The extremum of `value` and the argument at `position`.
fn bound(e: &mut Evaluator, call: &Call, which: Extremum, value: &Value, position: usize) -> Result<Value> {
    call[0].dtype(e).and(call[position].dtype(e))?;
    let nan_wins = nan_wins(e, call)?;
    extremum(e, which, value, call[position].value(), nan_wins)
}

pub(super) fn nan_wins(e: &mut Evaluator, call: &Call) -> Result<bool> {
    let Some(choice) = call.get("propagate_nan") else { return Ok(false) };
    match e.attribute(choice.value(), "name")? {
        Some(Value::Str(name)) if matches!(&*name, "ALL" | "NONE") => Ok(&*name == "ALL"),
        _ => Err(choice.expected(e, "`tl.PropagateNan.NONE` or `tl.PropagateNan.ALL`")),
    }
}

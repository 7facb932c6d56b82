//! The functions that come in four forms: `_rn` rounds to nearest, `_rz` towards zero, `_rd` down and `_ru` up.

use rutile_ir::routines::{self, Arithmetic, Rounding};
use rutile_ir::{DType, UnaryOp, Values};

use super::{ONE, THREE, TWO};
use crate::Value;
use crate::builtins::math::wide_floats;
use crate::builtins::{Builtin, Call, function};
use crate::diagnostic::Result;
use crate::eval::Evaluator;

macro_rules! family {
    ($name:literal, $signature:expr, $lower:expr) => {
        [
            function(concat!("libdevice.", $name, "_rn"), $signature, $lower),
            function(concat!("libdevice.", $name, "_rz"), $signature, $lower),
            function(concat!("libdevice.", $name, "_rd"), $signature, $lower),
            function(concat!("libdevice.", $name, "_ru"), $signature, $lower),
        ]
    };
}

macro_rules! conversion {
    ($name:literal, $from:ident, $to:ident) => {
        family!($name, ONE, |e, call| convert(e, call, DType::$from, DType::$to))
    };
}

pub(in crate::builtins) const ROWS: &[Builtin] = [
    family!("add", TWO, |e, call| arithmetic(e, call, Arithmetic::Add)),
    family!("sub", TWO, |e, call| arithmetic(e, call, Arithmetic::Add)),
    family!("mul", TWO, |e, call| arithmetic(e, call, Arithmetic::Mul)),
    family!("div", TWO, |e, call| arithmetic(e, call, Arithmetic::Div)),
    family!("rcp", ONE, |e, call| arithmetic(e, call, Arithmetic::Div)),
    family!("sqrt", ONE, |e, call| arithmetic(e, call, Arithmetic::Sqrt)),
    family!("fma", THREE, |e, call| arithmetic(e, call, Arithmetic::Fma)),
    conversion!("double2float", F64, F32),
    conversion!("double2int", F64, I32),
    conversion!("double2uint", F64, U32),
    conversion!("double2ll", F64, I64),
    conversion!("double2ull", F64, U64),
    conversion!("float2int", F32, I32),
    conversion!("float2uint", F32, U32),
    conversion!("float2ll", F32, I64),
    conversion!("float2ull", F32, U64),
    conversion!("int2float", I32, F32),
    conversion!("uint2float", U32, F32),
    conversion!("ll2float", I64, F32),
    conversion!("ull2float", U64, F32),
    conversion!("ll2double", I64, F64),
    conversion!("ull2double", U64, F64),
]
.as_flattened();

fn rounding(call: &Call) -> Rounding {
    match &call.name[call.name.len() - 2..] {
        "rz" => Rounding::TowardsZero,
        "rd" => Rounding::Down,
        "ru" => Rounding::Up,
        _ => Rounding::Nearest,
    }
}

fn arithmetic(e: &mut Evaluator, call: &Call, op: Arithmetic) -> Result<Value> {
    let (result, dtype) = wide_floats(e, &call.arguments, |ir, x| {
        let mut operands = Values::from_slice(x);
        if call.name.starts_with("libdevice.sub") {
            operands[1] = ir.unary(UnaryOp::Neg, x[1]);
        } else if call.name.starts_with("libdevice.rcp") {
            operands.insert(0, ir.float(ir.dtype(x[0]), 1.0));
        }
        routines::rounded(ir, op, rounding(call), &operands)
    })?;
    if dtype.is_narrow_float() && rounding(call) != Rounding::Nearest {
        return Err(call[0].expected(e, "float32 or float64"));
    }
    Ok(Value::Tensor(e.ir.cast(result, dtype)))
}

/// As in Triton, the unsigned results have signed types.
pub(super) fn convert(e: &mut Evaluator, call: &Call, from: DType, to: DType) -> Result<Value> {
    let own = if from.is_int() { call[0].integer_dtype(e)? } else { call[0].dtype(e)? };
    let operand = e.lanes(call[0].value(), if own == DType::F64 { own } else { from }.into())?;
    let result = routines::cast_rounded(&mut e.ir, operand, to, rounding(call));
    Ok(Value::Tensor(if to.is_int() { e.ir.bitcast(result, to.signed()) } else { result }))
}

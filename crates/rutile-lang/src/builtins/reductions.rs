//! Reductions and scans, with the builtin combiners or the user's.

use rutile_ir::{
    Axis, BinaryOp, BlockId, Builder, Comparison, DType, Definition, Direction, Inst, InstId, Op, Shape, Type, ValueId,
    Values,
};

use super::math::{Extremum, exact_div, fast_div, fast_exp, wide_floats};
use super::{Builtin, Call, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::{Arguments, Evaluator};
use crate::value::spell;

const EXTREMUM: &str = "input, axis?, return_indices?, return_indices_tie_break_left?, keep_dims?";
const PLACE: &str = "input, axis, tie_break_left?, keep_dims?";

// Where a tie may be broken anyhow, it is broken to the left too.
pub(super) const ROWS: &[Builtin] = &[
    method_too("tl.sum", "input, axis?, keep_dims?, dtype?", |e, call| {
        let dtype = sum_dtype(e, call)?;
        reduce_by(e, call, BinaryOp::Add, dtype)
    }),
    method_too("tl.max", EXTREMUM, |e, call| extremum(e, call, Extremum::Greatest)),
    method_too("tl.min", EXTREMUM, |e, call| extremum(e, call, Extremum::Least)),
    method_too("tl.argmax", PLACE, |e, call| Ok(Value::Tensor(with_place(e, call, Extremum::Greatest)?[1]))),
    method_too("tl.argmin", PLACE, |e, call| Ok(Value::Tensor(with_place(e, call, Extremum::Least)?[1]))),
    method_too("tl.xor_sum", "input, axis?, keep_dims?", |e, call| bitwise(e, call, BinaryOp::Xor)),
    method_too("tl.reduce_or", "input, axis?, keep_dims?", |e, call| bitwise(e, call, BinaryOp::Or)),
    method_too("tl.reduce", "input, axis, combine_fn, keep_dims?", |e, call| users_fold(e, call, reduce)),
    method_too("tl.cumsum", "input, axis?, reverse?, dtype?", |e, call| {
        let dtype = sum_dtype(e, call)?;
        scan_by(e, call, BinaryOp::Add, dtype)
    }),
    method_too("tl.cumprod", "input, axis?, reverse?", |e, call| {
        let dtype = call[0].dtype(e)?;
        scan_by(e, call, BinaryOp::Mul, dtype)
    }),
    method_too("tl.associative_scan", "input, axis, combine_fn, reverse?", |e, call| users_fold(e, call, scan)),
    method_too("tl.softmax", "x, dim?, keep_dims?, ieee_rounding?", softmax),
];

fn sum_dtype(e: &mut Evaluator, call: &Call) -> Result<DType> {
    let own = call[0].dtype(e)?;
    match call.get("dtype") {
        Some(dtype) if dtype.element(e)?.pointee().is_some() => Err(dtype.expected(e, "a type of numbers")),
        Some(dtype) => Ok(dtype.element(e)?.dtype()),
        None if own.is_float() || own.bits() >= 32 => Ok(own),
        None => Ok(if own.is_signed() { DType::I32 } else { DType::U32 }),
    }
}

/// The input as `dtype` and a combiner of one operation. Narrow floats are folded in `F32`.
fn simple_fold(e: &mut Evaluator, call: &Call, op: BinaryOp, dtype: DType) -> Result<(ValueId, BlockId)> {
    let input = e.lanes(call[0].value(), dtype.into())?;
    let wide = if dtype.is_narrow_float() { DType::F32 } else { dtype };
    let (input, block) = (e.ir.cast(input, wide), e.ir.new_block([Type::scalar(wide), Type::scalar(wide)]));
    let [left, right] = [0, 1].map(|side| Value::Tensor(e.ir.function()[block].params[side]));
    e.ir.enter(block);
    let combined = e.lanewise(op, wide, &left, &right).and_then(|combined| e.materialize(&combined));
    e.ir.leave();
    e.ir.function_mut()[block].yields.push(combined?);
    Ok((input, block))
}

fn reduce_by(e: &mut Evaluator, call: &Call, op: BinaryOp, dtype: DType) -> Result<Value> {
    let (input, combiner) = simple_fold(e, call, op, dtype)?;
    let reduced = reduce(e, call, &[input], combiner)?[0];
    Ok(Value::Tensor(e.ir.cast(reduced, dtype)))
}

fn scan_by(e: &mut Evaluator, call: &Call, op: BinaryOp, dtype: DType) -> Result<Value> {
    let dtype = if dtype == DType::BF16 && call.get("dtype").is_none() { DType::F32 } else { dtype };
    let (input, combiner) = simple_fold(e, call, op, dtype)?;
    let scanned = scan(e, call, &[input], combiner)?[0];
    Ok(Value::Tensor(e.ir.cast(scanned, dtype)))
}

/// Reduces along the call's `axis`, or along all axes, and heeds its `keep_dims`.
fn reduce(e: &mut Evaluator, call: &Call, inputs: &[ValueId], combiner: BlockId) -> Result<Values> {
    let ty = e.ir.ty(inputs[0]).clone();
    let keep_dims = call.flag(e, "keep_dims")?;
    let Some(axis) = call.get("axis") else {
        let flat: Values = inputs.iter().map(|&input| e.ir.reshape(input, &[ty.lanes() as u32])).collect();
        let kept = Shape::from_elem(1, if keep_dims { ty.rank() } else { 0 });
        return Ok(e.ir.reduce(&flat, Axis(0), combiner).iter().map(|&all| e.ir.broadcast_to(all, &kept)).collect());
    };
    let axis = axis.axis(e, ty.rank())?;
    let results = e.ir.reduce(inputs, axis, combiner);
    Ok(if keep_dims { results.iter().map(|&result| e.ir.expand_dims(result, axis)).collect() } else { results })
}

fn scan(e: &mut Evaluator, call: &Call, inputs: &[ValueId], combiner: BlockId) -> Result<Values> {
    let rank = e.ir.ty(inputs[0]).rank();
    let axis = if call[1].was_given { call[1].axis(e, rank)? } else { call[0].axis_among(0, rank)? };
    let direction = if call.flag(e, "reverse")? { Direction::Reverse } else { Direction::Forward };
    Ok(e.ir.scan(inputs, axis, direction, combiner))
}

fn bitwise(e: &mut Evaluator, call: &Call, op: BinaryOp) -> Result<Value> {
    let dtype = call[0].integer_dtype(e)?;
    reduce_by(e, call, op, dtype)
}

fn compared_dtype(own: DType) -> DType {
    match own {
        _ if own.bits() >= 32 => own,
        _ if own.is_float() => DType::F32,
        _ => DType::I32,
    }
}

fn extremum(e: &mut Evaluator, call: &Call, which: Extremum) -> Result<Value> {
    if call.flag(e, "return_indices")? {
        return Value::tuple(with_place(e, call, which)?.into_iter().map(Value::Tensor));
    }
    let dtype = compared_dtype(call[0].dtype(e)?);
    reduce_by(e, call, which.op(false), dtype)
}

/// The extremum and its first place. A NaN loses to a number, as it does without the place.
///
/// It takes two reductions of one operation each, which cost far less than one of pairs.
fn with_place(e: &mut Evaluator, call: &Call, which: Extremum) -> Result<[ValueId; 2]> {
    let (dtype, ty) = (call[0].dtype(e)?, call[0].ty(e)?);
    let (input, combiner) = simple_fold(e, call, which.op(false), compared_dtype(dtype))?;
    let best = reduce(e, call, &[input], combiner)?[0];
    let (places, best_of_lane) = match call.get("axis") {
        Some(axis) => {
            let Axis(axis) = axis.axis(e, ty.rank())?;
            let mut kept = ty.shape.clone();
            let along = e.ir.iota(std::mem::replace(&mut kept[axis], 1));
            let along = (axis + 1..ty.rank()).fold(along, |along, _| e.ir.expand_dims(along, Axis(1)));
            (along, e.ir.reshape(best, &kept))
        }
        None => {
            let all = e.ir.iota(ty.lanes() as u32);
            (e.ir.reshape(all, &ty.shape), best)
        }
    };
    let (is_best, nowhere) = (e.ir.compare(Comparison::Eq, input, best_of_lane), e.ir.int(DType::I32, i32::MAX));
    let places = e.ir.select(is_best, places, nowhere);
    let least = e.ir.combiner(&[places], |ir, left, right| Values::from_slice(&[ir.min(left[0], right[0])]));
    let first = reduce(e, call, &[places], least)?[0];
    // Where every lane is a NaN, none equals the extremum and all tie.
    let (all_tie, zero) = (e.ir.compare(Comparison::Eq, first, nowhere), e.ir.int(DType::I32, 0));
    Ok([e.ir.cast(best, if dtype == DType::BF16 { DType::F32 } else { dtype }), e.ir.select(all_tie, zero, first)])
}

/// The result has the input's shape whatever `keep_dims` says. As in Triton, narrow floats give `F32`.
fn softmax(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let rank = call[0].ty(e)?.rank();
    let axis = call.get("dim").map_or_else(|| call[0].axis_among(0, rank), |dim| dim.axis(e, rank))?;
    let divide = if call.flag(e, "ieee_rounding")? { exact_div } else { fast_div };
    wide_floats(e, &call.arguments[..1], |ir, x| {
        let along = |ir: &mut Builder, op, tile| {
            let reduced = ir.reduce_by(op, tile, axis);
            if rank == 1 { reduced } else { ir.expand_dims(reduced, axis) }
        };
        let top = along(ir, BinaryOp::Max, x[0]);
        let lowered = ir.sub(x[0], top);
        let weights = fast_exp(ir, &[lowered]);
        let total = along(ir, BinaryOp::Add, weights);
        divide(ir, &[weights, total])
    })
    .map(|(result, _)| Value::Tensor(result))
}

/// The one tile or the several that the first argument holds, which have one shape.
fn inputs(e: &mut Evaluator, call: &Call) -> Result<Values> {
    let inputs: Values = call[0].read(e, |e, all| all.as_items().iter().map(|input| e.materialize(input)).collect())?;
    if inputs.is_empty() || inputs.iter().any(|&input| e.ir.ty(input).shape != e.ir.ty(inputs[0]).shape) {
        return Err(call[0].expected(e, "one or more tiles of the same shape"));
    }
    Ok(inputs)
}

type Fold = fn(&mut Evaluator, &Call, &[ValueId], BlockId) -> Result<Values>;

fn users_fold(e: &mut Evaluator, call: &Call, fold: Fold) -> Result<Value> {
    let mut inputs = inputs(e, call)?;
    let (combiner, count) = (users_combiner(e, call, &inputs)?, inputs.len());
    let assertions = fold_assertions(&mut e.ir, combiner, &mut inputs);
    let mut results = fold(e, call, &inputs, combiner)?;
    for (mut assertion, held) in assertions.into_iter().zip(results.drain(count..)) {
        assertion.op.map_operands(|_| held);
        e.ir.location = assertion.location;
        e.ir.inst(assertion.op, []);
    }
    match call[0].value() {
        Value::Tuple(_) => Value::tuple(results.into_iter().map(Value::Tensor)),
        _ => Ok(Value::Tensor(results[0])),
    }
}

/// Takes the assertions out of a combiner. For each, the fold gains an input that says whether it has always held.
fn fold_assertions(ir: &mut Builder, combiner: BlockId, inputs: &mut Values) -> Vec<Inst> {
    let function = ir.function_mut();
    let (assertions, others): (Vec<InstId>, Vec<InstId>) =
        function[combiner].insts.iter().partition(|&&inst| matches!(function[inst].op, Op::Assert { .. }));
    let assertions: Vec<Inst> = assertions.into_iter().map(|inst| function[inst].clone()).collect();
    function[combiner].insts = others;
    for assertion in &assertions {
        let [left, right] = [(); 2].map(|()| ir.block_param(combiner, Type::scalar(DType::Bool)));
        ir.enter(combiner);
        let so_far = ir.and(left, right);
        let holds = ir.and(so_far, assertion.op.operands()[0]);
        ir.leave();
        let function = ir.function_mut();
        function[combiner].yields.push(holds);
        let params = &mut function[combiner].params;
        let last = params.len() - 1;
        params[inputs.len()..last].rotate_right(1);
        for (index, param) in params.clone().into_iter().enumerate() {
            function.values[param].definition = Definition::BlockParam(combiner, index);
        }
        let (always, shape) = (ir.int(DType::Bool, 1), ir.ty(inputs[0]).shape.clone());
        inputs.push(ir.broadcast_to(always, &shape));
    }
    assertions
}

fn users_combiner(e: &mut Evaluator, call: &Call, inputs: &[ValueId]) -> Result<BlockId> {
    let types: Vec<Type> = inputs.iter().map(|&input| e.ir.ty(input).with_shape(&[])).collect();
    let block = e.ir.new_block(types.iter().chain(&types).cloned());
    let positional = e.ir.function()[block].params.iter().map(|&param| Value::Tensor(param).into()).collect();
    let yields = call[2].read(e, |e, combiner| {
        e.within_combiner(block, |e| {
            let combined = e.call(combiner, Arguments { positional, keywords: Vec::new() })?;
            let items = combined.as_items();
            let mut fits = |(item, ty): (&Value, &Type)| e.type_of(item).is_ok_and(|own| own == *ty);
            if items.len() != types.len() || !items.iter().zip(&types).all(&mut fits) {
                let wanted: Vec<_> = types.iter().map(spell).collect();
                let (wanted, found) = (wanted.join(", "), e.describe(&combined));
                return Err(format!("the combiner must return the types that it takes, {wanted}; found {found}").into());
            }
            items.iter().map(|item| e.materialize(item)).collect()
        })
    })?;
    e.ir.function_mut()[block].yields = yields;
    Ok(block)
}

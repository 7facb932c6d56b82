//! Block pointers, which exist only here: an access through one becomes a masked access through a tile of pointers.

use std::rc::Rc;

use ruff_python_ast::Operator;
use rutile_ir::{Access, Axis, BinaryOp, Comparison, DType, ValueId, routines};

use super::{Builtin, Call, function, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::view::{View, ViewKind};

pub(super) const ROWS: &[Builtin] = &[
    function("tl.make_block_ptr", "base, shape, strides, offsets, block_shape, order", make),
    method_too("tl.advance", "base, offsets", advance),
];

/// `order` only advises on layout, which the strides decide.
fn make(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let block = call[0].block_of(e, &call[4])?;
    let (rank, mut order) = (block.rank(), call[5].ints(e)?);
    order.sort();
    if !order.into_iter().eq(0..rank as i128) {
        return Err(call[5].expected(e, &format!("each axis from 0 to {} once", rank - 1)));
    }
    let view = View {
        kind: ViewKind::BlockPointer,
        base: call[0].value().clone(),
        extents: call[1].indices(e, rank, None)?,
        strides: call[2].indices(e, rank, Some(DType::I64))?,
        offsets: call[3].offsets(e, rank)?,
        block,
    };
    Ok(Value::View(Rc::new(view)))
}

fn advance(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let Some(view) = call[0].block_pointer() else { return Err(call[0].expected(e, "a block pointer")) };
    let mut moved = view.clone();
    for (offset, step) in moved.offsets.iter_mut().zip(call[1].offsets(e, view.block.rank())?) {
        if step.as_int() != Some(0) {
            *offset = e.lanewise(BinaryOp::Add, DType::I32, offset, &step)?;
        }
    }
    Ok(Value::View(Rc::new(moved)))
}

pub(super) fn load(e: &mut Evaluator, call: &Call, view: &View, access: Access) -> Result<Value> {
    let dtype = view.block.dtype();
    let padding = call.padding(e, dtype)?;
    let (pointers, mask) = lanes(e, call, view)?;
    // The checker marks the lanes for which no padding was named.
    let is_named =
        call.get("padding_option").is_some_and(|it| !matches!(it.value(), Value::Str(name) if name.is_empty()));
    let other = is_named.then(|| e.ir.constant(padding.value(dtype)));
    Ok(Value::Tensor(e.ir.load(pointers, mask, other, access)))
}

pub(super) fn store(e: &mut Evaluator, call: &Call, view: &View, access: Access) -> Result<Value> {
    let (value, (pointers, mask)) = (call[1].tile_like(e, &view.block)?, lanes(e, call, view)?);
    e.ir.store(pointers, value, mask, access);
    Ok(Value::None)
}

fn lanes(e: &mut Evaluator, call: &Call, view: &View) -> Result<(ValueId, Option<ValueId>)> {
    if let Some(masking) = call.get("mask").or(call.get("other")) {
        let error = masking.blame("a block pointer takes no `mask` and no `other`".to_owned());
        return Err(error.help("use `boundary_check` and `padding_option`".to_owned()));
    }
    let checked = checked_axes(e, call, view.block.rank())?;
    addresses(e, view, None, &checked)
}

/// Each lane's address, and whether it lies inside along the checked axes. Only the scalar `corner` and the mask
/// depend on the offsets, so that the rest leaves a loop that advances them. `rows` stands for counting along axis 0.
pub(super) fn addresses(
    e: &mut Evaluator,
    view: &View,
    rows: Option<ValueId>,
    checked: &[Axis],
) -> Result<(ValueId, Option<ValueId>)> {
    let mut corner = view.base.clone();
    for (offset, stride) in view.offsets.iter().zip(&view.strides) {
        corner = step(e, &corner, offset, stride)?;
    }
    let (mut pointers, mut bounds, rank) = (corner, Vec::new(), view.block.rank());
    for axis in 0..rank {
        let places = rows.filter(|_| axis == 0).unwrap_or_else(|| e.ir.iota(view.block.shape[axis]));
        let index = Value::Tensor(routines::along(&mut e.ir, places, Axis(axis), rank));
        pointers = step(e, &pointers, &index, &view.strides[axis])?;
        if checked.contains(&Axis(axis)) {
            let place = e.lanewise(BinaryOp::Add, DType::I32, &view.offsets[axis], &index)?;
            let after_start = e.compare(Comparison::Ge, &place, &Value::Int(0))?;
            let before_end = e.compare(Comparison::Lt, &place, &view.extents[axis])?;
            let inside = e.lanewise(BinaryOp::And, DType::Bool, &after_start, &before_end)?;
            bounds.push(e.materialize(&inside)?);
        }
    }
    Ok((e.materialize(&pointers)?, bounds.into_iter().reduce(|all, inside| e.ir.and(all, inside))))
}

fn step(e: &mut Evaluator, pointer: &Value, count: &Value, stride: &Value) -> Result<Value> {
    let is_unit = stride.as_int() == Some(1);
    let elements = if is_unit { count.clone() } else { e.lanewise(BinaryOp::Mul, DType::I64, count, stride)? };
    e.arithmetic(Operator::Add, pointer, &elements)
}

fn checked_axes(e: &mut Evaluator, call: &Call, rank: usize) -> Result<Vec<Axis>> {
    let Some(check) = call.get("boundary_check") else { return Ok(Vec::new()) };
    check.ints(e)?.into_iter().map(|axis| check.axis_among(axis, rank)).collect()
}

//! Functions that rearrange a tile's lanes.

use rutile_ir::{Axis, Type, broadcast_shapes};

use super::{Builtin, Call, function, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

// `can_reorder` permits any order of lanes, so the order that they have will do.
pub(super) const ROWS: &[Builtin] = &[
    method_too("tl.reshape", "input, *shape, can_reorder?", reshape),
    method_too("tl.view", "input, *shape", reshape),
    method_too("tl.ravel", "x, can_reorder?", |e, call| {
        let (lanes, tile) = (call[0].ty(e)?.lanes(), call[0].tensor(e)?);
        Ok(Value::Tensor(e.ir.reshape(tile, &[lanes as u32])))
    }),
    method_too("tl.item", "input", |e, call| {
        if call[0].ty(e)?.lanes() > 1 {
            return Err(call[0].expected(e, "a tile of one lane"));
        }
        let tile = call[0].tensor(e)?;
        Ok(Value::Tensor(e.ir.reshape(tile, &[])))
    }),
    method_too("tl.permute", "input, *dims", permute),
    method_too("tl.trans", "input, *dims", |e, call| match call[1].ints(e)?.is_empty() {
        true => call[0].read(e, Evaluator::transpose),
        false => permute(e, call),
    }),
    method_too("tl.expand_dims", "input, axis", expand_dims),
    method_too("tl.broadcast_to", "input, *shape", broadcast_to),
    function("tl.broadcast", "input, other", |e, call| {
        let both = [call[0].tensor(e)?, call[1].tensor(e)?];
        let shape = e.common_shape([call[0].value(), call[1].value()])?;
        Value::tuple(both.map(|value| Value::Tensor(e.ir.broadcast_to(value, &shape))))
    }),
];

fn reshape(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (ty, shape) = (call[0].ty(e)?, call[1].shape(e)?);
    let lanes = Type::tile(ty.element, &shape).lanes();
    if lanes != ty.lanes() {
        let (old, had) = (&ty.shape, ty.lanes());
        return Err(call[1].blame(format!("the shape {shape:?} has {lanes} lanes, but the tile's {old:?} has {had}")));
    }
    let tile = call[0].tensor(e)?;
    Ok(Value::Tensor(e.ir.reshape(tile, &shape)))
}

fn permute(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (rank, tile) = (call[0].ty(e)?.rank(), call[0].tensor(e)?);
    let order = axes(e, call, rank)?;
    if order.len() != rank {
        return Err(call[1].blame(format!("expected each of the tile's {rank} axes once, found {}", order.len())));
    }
    Ok(Value::Tensor(if order.is_sorted() { tile } else { e.ir.permute(tile, &order) }))
}

fn expand_dims(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let rank = call[0].ty(e)?.rank() + call[1].ints(e)?.len();
    let (mut added, tile) = (axes(e, call, rank)?, call[0].tensor(e)?);
    added.sort();
    added.into_iter().try_fold(tile, |tile, axis| e.expand_dims(tile, axis)).map(Value::Tensor)
}

/// The distinct axes that the second argument names.
fn axes(e: &mut Evaluator, call: &Call, rank: usize) -> Result<Vec<Axis>> {
    let (mut axes, mut named) = (Vec::new(), vec![false; rank]);
    for axis in call[1].ints(e)? {
        let axis = call[1].axis_among(axis, rank)?;
        if std::mem::replace(&mut named[axis.0], true) {
            return Err(call[1].blame(format!("axis {} is named twice", axis.0)));
        }
        axes.push(axis);
    }
    Ok(axes)
}

fn broadcast_to(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (own, shape) = (call[0].ty(e)?.shape, call[1].shape(e)?);
    if broadcast_shapes(&own, &shape).as_ref() != Some(&shape) {
        let error = call[1].blame(format!("the shape {own:?} does not broadcast to {shape:?}"));
        return Err(error.help("only an axis of extent 1 can be repeated".to_owned()));
    }
    let tile = call[0].tensor(e)?;
    Ok(Value::Tensor(e.ir.broadcast_to(tile, &shape)))
}

//! Functions that join tiles, part them, or pick their lanes.

use rutile_ir::{Axis, Type, ValueId, routines};

use super::{Builtin, Call, function, memory, method_too};
use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::tensor::Promotion;

// `can_reorder` permits any order of lanes, so the plain one will do.
pub(super) const ROWS: &[Builtin] = &[
    function("tl.join", "a, b", |e, call| join(e, call).map(Value::Tensor)),
    function("tl.interleave", "a, b", |e, call| {
        let pairs = join(e, call)?;
        let [ref outer @ .., count, 2] = e.ir.ty(pairs).shape[..] else { return Ok(Value::Tensor(pairs)) };
        Ok(Value::Tensor(e.ir.reshape(pairs, &[outer, &[2 * count]].concat())))
    }),
    method_too("tl.split", "a", |e, call| {
        if call[0].ty(e)?.shape.last() != Some(&2) {
            return Err(call[0].expected(e, "a tile whose last extent is 2"));
        }
        let pairs = call[0].tensor(e)?;
        Value::tuple(e.ir.split(pairs).map(Value::Tensor))
    }),
    function("tl.cat", "input, other, can_reorder?", cat),
    method_too("tl.flip", "x, dim?", |e, call| {
        let (axis, tile) = (call.dim(e)?, call[0].tensor(e)?);
        Ok(Value::Tensor(routines::flip(&mut e.ir, tile, axis)))
    }),
    method_too("tl.gather", "src, index, axis", gather),
    method_too("tl.histogram", "input, num_bins, mask?", histogram),
];

fn in_one_type(e: &mut Evaluator, call: &Call) -> Result<[ValueId; 2]> {
    call[0].ty(e).and(call[1].ty(e))?;
    let element = e.common_element(call[0].value(), call[1].value(), Promotion::Weak)?;
    Ok([e.lanes(call[0].value(), element)?, e.lanes(call[1].value(), element)?])
}

fn join(e: &mut Evaluator, call: &Call) -> Result<ValueId> {
    let (both, shape) = (in_one_type(e, call)?, e.common_shape([call[0].value(), call[1].value()])?);
    e.check_shape(&[&shape[..], &[2]].concat())?;
    let [a, b] = both.map(|side| e.ir.broadcast_to(side, &shape));
    Ok(e.ir.join(a, b))
}

fn cat(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let [a, b] = in_one_type(e, call)?;
    let [first, second] = [a, b].map(|side| &e.ir.ty(side).shape);
    if first.is_empty() || first.get(1..) != second.get(1..) {
        refuse!(
            "`tl.cat` joins tiles that differ only in their first extents, found the shapes {first:?} and {second:?}"
        );
    }
    let both = e.ir.concat(a, b, Axis(0));
    e.check_shape(&e.ir.ty(both).shape).map(|()| Value::Tensor(both))
}

fn gather(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (source, index) = (call[0].ty(e)?, call[1].ty(e)?);
    let axis = call[2].axis(e, source.rank())?;
    call[1].integer_dtype(e)?;
    if index.rank() != source.rank() || index.with_extent(axis, source.shape[axis.0]).shape != source.shape {
        let wanted = format!("a tile whose shape differs from {:?} only along axis {}", source.shape, axis.0);
        return Err(call[1].expected(e, &wanted));
    }
    let (source, index) = (call[0].tensor(e)?, call[1].tensor(e)?);
    Ok(Value::Tensor(e.ir.gather(source, index, axis)))
}

fn histogram(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (ty, bins) = (call[0].ty(e)?, call[1].int(e)?);
    call[0].integer_dtype(e)?;
    if !(1..=Type::MAX_LANES.into()).contains(&bins) {
        return Err(call[1].expected(e, &format!("a count from 1 to {}", Type::MAX_LANES)));
    }
    let (values, mask) = (call[0].tensor(e)?, memory::mask(e, call)?);
    if memory::shape(e, call, &["mask"])? != ty.shape {
        return Err(call[2].expected(e, &format!("a mask that broadcasts to {:?}", ty.shape)));
    }
    let mut flat = |tile| {
        let whole = e.ir.broadcast_to(tile, &ty.shape);
        e.ir.reshape(whole, &[ty.lanes() as u32])
    };
    let (values, mask) = (flat(values), mask.map(flat));
    Ok(Value::Tensor(e.ir.histogram(values, mask, bins as u32)))
}

//! Sorting, along any axis and of any extent.

use rutile_ir::routines::{self, Order};
use rutile_ir::{Axis, ValueId};

use super::{Builtin, Call, function, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

pub(super) const ROWS: &[Builtin] = &[
    method_too("tl.sort", "x, dim?, descending?", |e, call| {
        let ((tile, axis, extent), order) = (numbers(e, call)?, order(e, call)?);
        Ok(Value::Tensor(routines::sort(&mut e.ir, tile, axis, order, extent)))
    }),
    function("tl.topk", "x, k, dim?", |e, call| {
        let ((tile, axis, extent), count) = (numbers(e, call)?, call[1].int(e)?);
        if !(1..=extent.into()).contains(&count) {
            return Err(call[1].expected(e, &format!("a count from 1 to {extent}")));
        }
        Ok(Value::Tensor(routines::sort(&mut e.ir, tile, axis, Order::Descending, count as u32)))
    }),
    function("tl.bitonic_merge", "x, dim?, descending?", |e, call| {
        let ((tile, axis, extent), order) = (numbers(e, call)?, order(e, call)?);
        if !extent.is_power_of_two() {
            return Err(call[0].expected(e, "a power of two lanes along the axis").help("use `tl.sort`".to_owned()));
        }
        Ok(Value::Tensor(routines::bitonic_merge(&mut e.ir, tile, axis, order)))
    }),
];

/// The tile, the axis, and the extent along it.
fn numbers(e: &mut Evaluator, call: &Call) -> Result<(ValueId, Axis, u32)> {
    call[0].dtype(e)?;
    let axis = call.dim(e)?;
    let ty = call[0].ty(e)?;
    let extent = ty.shape[axis.0];
    e.check_shape(&ty.with_extent(axis, extent.next_power_of_two()).shape)?;
    Ok((call[0].tensor(e)?, axis, extent))
}

fn order(e: &mut Evaluator, call: &Call) -> Result<Order> {
    Ok(if call.flag(e, "descending")? { Order::Descending } else { Order::Ascending })
}

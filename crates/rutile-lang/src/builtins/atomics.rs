//! Atomic updates of memory.

use rutile_ir::{AtomicOp, DType, MemoryOrder, Ordering, Scope, Type};

use super::{Builtin, Call, memory, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;
use crate::value::spell;

const UPDATE: &str = "pointer, val, mask?, sem?, scope?";

pub(super) const ROWS: &[Builtin] = &[
    method_too("tl.atomic_add", UPDATE, |e, call| update(e, call, AtomicOp::Add)),
    method_too("tl.atomic_and", UPDATE, |e, call| update(e, call, AtomicOp::And)),
    method_too("tl.atomic_or", UPDATE, |e, call| update(e, call, AtomicOp::Or)),
    method_too("tl.atomic_xor", UPDATE, |e, call| update(e, call, AtomicOp::Xor)),
    method_too("tl.atomic_min", UPDATE, |e, call| update(e, call, AtomicOp::Min)),
    method_too("tl.atomic_max", UPDATE, |e, call| update(e, call, AtomicOp::Max)),
    method_too("tl.atomic_xchg", UPDATE, |e, call| update(e, call, AtomicOp::Exchange)),
    method_too("tl.atomic_cas", "pointer, cmp, val, sem?, scope?", |e, call| {
        update(e, call, AtomicOp::CompareExchange)
    }),
];

fn update(e: &mut Evaluator, call: &Call, op: AtomicOp) -> Result<Value> {
    let ((pointer, dtype), mask, ordering) = (memory::pointer(e, call)?, memory::mask(e, call)?, ordering(e, call)?);
    check_dtype(call, op, dtype)?;
    memory::check_one_address_each(e, call, &["cmp", "val", "mask"])?;
    let mut operand = |position: usize| {
        call[position].ty(e)?;
        call[position].read(e, |e, value| e.lanes(value, dtype.into()))
    };
    let first = operand(1)?;
    if op != AtomicOp::CompareExchange {
        return Ok(Value::Tensor(e.ir.atomic(op, pointer, first, mask, ordering)));
    }
    let value = operand(2)?;
    Ok(Value::Tensor(e.ir.compare_exchange(pointer, first, value, None, ordering)))
}

pub(super) fn check_dtype(call: &Call, op: AtomicOp, dtype: DType) -> Result<()> {
    if op.takes(dtype) {
        return Ok(());
    }
    let name = |dtype| spell(&Type::scalar(dtype));
    let taken: Vec<_> = DType::ALL.into_iter().filter(|&dtype| op.takes(dtype)).map(name).collect();
    let error = call[0].blame(format!("`{}` does not support {}", call.name, name(dtype)));
    Err(error.help(format!("it takes {}", taken.join(", "))))
}

fn ordering(e: &mut Evaluator, call: &Call) -> Result<Ordering> {
    let orders: Vec<_> = MemoryOrder::ALL.iter().map(|&order| (order.name(), order)).collect();
    let scopes: Vec<_> = Scope::ALL.iter().map(|&scope| (scope.name(), scope)).collect();
    Ok(Ordering {
        order: call.get("sem").map_or(Ok(MemoryOrder::AcquireRelease), |order| order.choice(e, &orders))?,
        scope: call.get("scope").map_or(Ok(Scope::Device), |scope| scope.choice(e, &scopes))?,
    })
}

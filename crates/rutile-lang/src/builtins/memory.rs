//! Loads and stores.

use rutile_ir::{Access, DType, Eviction, Shape, ValueId};

use super::{Builtin, Call, block_pointers, function, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

pub(super) const ROWS: &[Builtin] = &[
    function(
        "tl.load",
        "pointer, mask?, other?, boundary_check?, padding_option?, cache_modifier?, eviction_policy?, volatile?",
        load,
    ),
    method_too("tl.store", "pointer, value, mask?, boundary_check?, cache_modifier?, eviction_policy?", store),
];

const EVICTIONS: &[(&str, Eviction)] =
    &[("", Eviction::Normal), ("evict_first", Eviction::First), ("evict_last", Eviction::Last)];

/// Each modifier, and whether it makes the access volatile. The others only advise on caching.
const LOAD_MODIFIERS: &[(&str, bool)] = &[("", false), (".ca", false), (".cg", false), (".cv", true)];
const STORE_MODIFIERS: &[(&str, bool)] = &[("", false), (".wb", false), (".cg", false), (".cs", false), (".wt", false)];

fn load(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let access = access(e, call, LOAD_MODIFIERS)?;
    if let Some(view) = call[0].block_pointer() {
        return block_pointers::load(e, call, view, access);
    }
    let ((pointer, dtype), mask) = (pointer(e, call)?, mask(e, call)?);
    let other = call.get("other");
    if let (Some(other), None) = (other, call.get("mask")) {
        return Err(other.blame("`other` fills the lanes that `mask` turns off, and there is no `mask`".to_owned()));
    }
    let shape = shape(e, call, &["mask", "other"])?;
    let other = other.map(|other| other.read(e, |e, value| e.lanes(value, dtype.into()))).transpose()?;
    let pointer = e.ir.broadcast_to(pointer, &shape);
    Ok(Value::Tensor(e.ir.load(pointer, mask, other, access)))
}

fn store(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let access = access(e, call, STORE_MODIFIERS)?;
    if let Some(view) = call[0].block_pointer() {
        return block_pointers::store(e, call, view, access);
    }
    let ((pointer, dtype), mask) = (pointer(e, call)?, mask(e, call)?);
    call[1].ty(e)?;
    check_one_address_each(e, call, &["value", "mask"])?;
    let value = call[1].read(e, |e, value| e.lanes(value, dtype.into()))?;
    e.ir.store(pointer, value, mask, access);
    Ok(Value::None)
}

/// The pointers, and the type that they point to.
pub(super) fn pointer(e: &mut Evaluator, call: &Call) -> Result<(ValueId, DType)> {
    for option in ["boundary_check", "padding_option"].into_iter().filter_map(|name| call.get(name)) {
        if matches!(option.value(), Value::Int(_)) || option.read(e, Evaluator::truth)? {
            let error = option.blame("this option is only for block pointers".to_owned());
            return Err(error.help("use `mask`".to_owned()));
        }
    }
    if let Value::Tensor(pointer) = *call[0].value()
        && let Some(pointee) = e.ir.ty(pointer).element.pointee()
    {
        return Ok((pointer, pointee));
    }
    Err(call[0].expected(e, "a pointer or a tile of pointers"))
}

/// A mask that is known to be true is none.
pub(super) fn mask(e: &mut Evaluator, call: &Call) -> Result<Option<ValueId>> {
    let Some(mask) = call.get("mask") else { return Ok(None) };
    if mask.ty(e)?.element != DType::Bool.into() {
        return Err(mask.expected(e, "booleans").help("compare, as in `mask != 0`".to_owned()));
    }
    if mask.value().as_int() == Some(1) { Ok(None) } else { mask.tensor(e).map(Some) }
}

/// The shape to which the pointers and the named arguments broadcast.
pub(super) fn shape(e: &mut Evaluator, call: &Call, names: &[&str]) -> Result<Shape> {
    let (mut operands, mut shape) = (vec![call[0].value()], call[0].ty(e)?.shape);
    for argument in names.iter().filter_map(|name| call.get(name)) {
        operands.push(argument.value());
        shape = argument.read(e, |e, _| e.common_shape(operands.iter().copied()))?;
    }
    Ok(shape)
}

/// Refuses a write in which the named arguments have more lanes than there are pointers.
pub(super) fn check_one_address_each(e: &mut Evaluator, call: &Call, names: &[&str]) -> Result<()> {
    let shape = shape(e, call, names)?;
    if shape != call[0].ty(e)?.shape {
        let help = "give each lane an address of its own, or reduce the value first".to_owned();
        return Err(call[0].expected(e, &format!("pointers of shape {shape:?}")).help(help));
    }
    Ok(())
}

fn access(e: &mut Evaluator, call: &Call, modifiers: &[(&str, bool)]) -> Result<Access> {
    let uncached = call.get("cache_modifier").map_or(Ok(false), |modifier| modifier.choice(e, modifiers))?;
    let eviction = call.get("eviction_policy").map_or(Ok(Eviction::Normal), |policy| policy.choice(e, EVICTIONS))?;
    Ok(Access { eviction, volatile: uncached || call.flag(e, "volatile")? })
}

//! Python's own functions, as far as they make sense in a kernel. `range` is with the other ranges.

use ruff_python_ast::{CmpOp, Operator};

use super::math::{Extremum, abs, extremum, nan_wins};
use super::{Builtin, Call, function};
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::view::ViewKind;
use crate::{Object, ObjectKind, Value};

pub(super) const ROWS: &[Builtin] = &[
    function("min", "*args, propagate_nan?", |e, call| extreme(e, call, Extremum::Least)),
    function("max", "*args, propagate_nan?", |e, call| extreme(e, call, Extremum::Greatest)),
    function("abs", "x", |e, call| if call[0].value().is_tensor() { abs(e, call) } else { on_host(e, call) }),
    function("pow", "base, exp", |e, call| e.operator(Operator::Pow, call[0].value(), call[1].value())),
    function("divmod", "x, y", |e, call| {
        let (x, y) = (call[0].value(), call[1].value());
        Value::tuple([e.operator(Operator::FloorDiv, x, y)?, e.operator(Operator::Mod, x, y)?])
    }),
    function("round", "number", on_host),
    function("int", "x", |e, call| call[0].value().as_int().map_or_else(|| on_host(e, call), |x| Ok(Value::Int(x)))),
    function("float", "x", float),
    function("bool", "x", |e, call| call[0].read(e, Evaluator::truth).map(Value::Bool)),
    function("str", "object", |e, call| Value::string(&e.display(call[0].value())?)),
    function("len", "obj", |e, call| match call[0].value() {
        Value::Tuple(tuple) => Ok(Value::Int(tuple.items.len() as i128)),
        tensor if tensor.is_tensor() => refuse!("a tensor has no `len`"; help "use `.shape[0]` or `.numel`"),
        _ => on_host(e, call),
    }),
    function("tuple", "iterable?", sequence),
    function("tl.tuple", "args, type?", sequence),
    function("list", "iterable?", sequence),
    function("reversed", "sequence", |e, call| Value::tuple(items(e, call)?.into_iter().rev())),
    function("enumerate", "iterable", |e, call| {
        let pairs = (0..).zip(items(e, call)?).map(|(index, item)| Value::tuple([Value::Int(index), item]));
        Value::tuple(pairs.collect::<Result<Vec<_>>>()?)
    }),
    function("zip", "*iterables", zip),
    function("sum", "iterable", |e, call| {
        items(e, call)?.iter().try_fold(Value::Int(0), |total, item| e.operator(Operator::Add, &total, item))
    }),
    function("all", "iterable", |e, call| Ok(Value::Bool(!truths(e, call)?.contains(&false)))),
    function("any", "iterable", |e, call| Ok(Value::Bool(truths(e, call)?.contains(&true)))),
    function("isinstance", "obj, class", |e, call| is_instance(e, call[0].value(), call[1].value()).map(Value::Bool)),
    function("hasattr", "obj, name", |e, call| Ok(Value::Bool(attribute(e, call)?.is_some()))),
    function("getattr", "obj, name, default?", |e, call| match attribute(e, call)? {
        Some(found) => Ok(found),
        None if call[2].was_given => Ok(call[2].value().clone()),
        None => e.display(call[1].value()).and_then(|name| Err(e.no_attribute(call[0].value(), &name))),
    }),
    function("slice", "start, stop?, step?", slice),
    function("tl.slice", "start, stop, step", slice),
];

fn on_host(e: &mut Evaluator, call: &Call) -> Result<Value> {
    if call[0].value().is_dynamic() {
        let error = call[0].expected(e, "a value known at compile time");
        return Err(error.help("convert a tensor with `.to(...)`".to_owned()));
    }
    call[0].read(e, |e, value| e.python(call.name, std::slice::from_ref(value)))
}

fn float(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let known = if let Value::Str(text) = call[0].value() { text.parse().ok() } else { call[0].value().as_float() };
    known.map_or_else(|| on_host(e, call), |known| Ok(Value::Float(known)))
}

fn items(e: &mut Evaluator, call: &Call) -> Result<Vec<Value>> {
    call[0].read(e, Evaluator::items)
}

fn truths(e: &mut Evaluator, call: &Call) -> Result<Vec<bool>> {
    items(e, call)?.iter().map(|item| e.truth(item)).collect()
}

fn sequence(e: &mut Evaluator, call: &Call) -> Result<Value> {
    Value::tuple(if call[0].was_given { items(e, call)? } else { Vec::new() })
}

fn slice(_: &mut Evaluator, call: &Call) -> Result<Value> {
    let order = if call[1].was_given { [0, 1, 2] } else { [1, 0, 2] };
    Ok(Value::Slice(order.map(|position| call[position].value().clone()).into()))
}

fn zip(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let columns = items(e, call)?.iter().map(|iterable| e.items(iterable)).collect::<Result<Vec<_>>>()?;
    let rows = 0..columns.iter().map(Vec::len).min().unwrap_or(0);
    let rows = rows.map(|row| Value::tuple(columns.iter().map(|column| column[row].clone())));
    Value::tuple(rows.collect::<Result<Vec<_>>>()?)
}

fn extreme(e: &mut Evaluator, call: &Call, which: Extremum) -> Result<Value> {
    let mut candidates = items(e, call)?;
    if let [only] = &candidates[..] {
        if only.is_tensor() {
            refuse!("`{}` needs two or more values", call.name; help "reduce a tile with `tl.{}`", call.name);
        }
        candidates = e.items(only)?;
    }
    let Some((first, rest)) = candidates.split_first() else { refuse!("`{}` needs at least one value", call.name) };
    let nan_wins = nan_wins(e, call)?;
    rest.iter().try_fold(first.clone(), |best, next| {
        if best.is_tensor() || next.is_tensor() {
            return extremum(e, which, &best, next, nan_wins);
        }
        let is_better = e.comparison(if which == Extremum::Least { CmpOp::Lt } else { CmpOp::Gt }, next, &best)?;
        Ok(if e.truth(&is_better)? { next.clone() } else { best })
    })
}

fn attribute(e: &mut Evaluator, call: &Call) -> Result<Option<Value>> {
    match call[1].value() {
        Value::Str(name) => e.attribute(call[0].value(), name),
        _ => Err(call[1].expected(e, "a string")),
    }
}

fn is_instance(e: &mut Evaluator, value: &Value, class: &Value) -> Result<bool> {
    Ok(match class {
        Value::Tuple(classes) => {
            return classes.items.iter().try_fold(false, |any, class| Ok(any || is_instance(e, value, class)?));
        }
        Value::Builtin(class) => match class.name {
            "tl.tensor" => {
                value.is_tensor() || matches!(value, Value::View(view) if view.kind == ViewKind::BlockPointer)
            }
            "tl.tensor_descriptor" => matches!(value, Value::View(view) if view.kind != ViewKind::BlockPointer),
            "tl.constexpr" => !value.is_tensor() && !value.is_dynamic(),
            "bool" => matches!(value, Value::Bool(_)),
            "int" => matches!(value, Value::Bool(_) | Value::Int(_)),
            "float" => matches!(value, Value::Float(_)),
            "str" => matches!(value, Value::Str(_)),
            "tuple" | "list" | "tl.tuple" => matches!(value, Value::Tuple(tuple) if !tuple.record.is_aggregate()),
            name => refuse!("`isinstance` expects a class, found the function `{name}`"),
        },
        Value::Object(class @ Object { kind: ObjectKind::NamedTuple | ObjectKind::Aggregate, .. }) => {
            matches!(value, Value::Tuple(tuple) if tuple.record.class == Some(*class))
        }
        Value::Object(Object { kind: ObjectKind::Other, .. }) if value.is_tensor() || value.is_dynamic() => false,
        _ => matches!(e.python("isinstance", &[value.clone(), class.clone()])?, Value::Bool(true)),
    })
}

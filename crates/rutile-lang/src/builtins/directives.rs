//! Functions that compute nothing: assertions, printing, and promises to the compiler.

use ruff_python_ast::{Operator, UnaryOp};
use rutile_ir::{DType, HintKind, Op};

use super::{Builtin, Call, function};
use crate::diagnostic::{Diagnostic, Result};
use crate::eval::Evaluator;
use crate::{ErrorKind, Value};

pub(super) const ROWS: &[Builtin] = &[
    function("tl.multiple_of", "input, values", |e, call| hint(e, call, HintKind::MultipleOf)),
    function("tl.max_contiguous", "input, values", |e, call| hint(e, call, HintKind::Contiguous)),
    function("tl.max_constancy", "input, values", |e, call| hint(e, call, HintKind::Constant)),
    // A promise that no analysis uses changes no result.
    function("tl.assume", "cond", |e, call| call[0].ty(e).map(|_| Value::None)),
    function("tl.condition", "arg1, disable_licm?", |_, call| Ok(call[0].value().clone())),
    // A program's accesses take place in source order anyway.
    function("tl.debug_barrier", "", |_, _| Ok(Value::None)),
    function("tl.static_assert", "cond, msg?", static_assert),
    function("tl.device_assert", "cond, msg?, mask?", device_assert),
    function("tl.device_print", "prefix, *args, hex?", device_print),
    function("print", "prefix?, *args, hex?, sep?, end?, flush?", print),
    function("tl.static_print", "*values, sep?, end?, file?, flush?", static_print),
];

/// The IR takes powers of two, and each figure implies the greatest that divides it.
fn hint(e: &mut Evaluator, call: &Call, kind: HintKind) -> Result<Value> {
    let (ty, figures) = (call[0].ty(e)?, call[1].ints(e)?);
    if figures.len() != ty.rank().max(1) || figures.iter().any(|&figure| figure < 1) {
        return Err(call[1].expected(e, &format!("one positive figure for each of {} axes", ty.rank().max(1))));
    }
    let value = match *call[0].value() {
        Value::Tensor(value) if ty.dtype().is_int() && ty.dtype() != DType::Bool => value,
        ref other => return Ok(other.clone()),
    };
    let figures = figures.iter().map(|figure| 1 << figure.trailing_zeros().min(30)).collect();
    let hinted = e.ir.value(Op::Hint(kind, figures, value), ty);
    // Kernels also write a hint as a statement of its own, and expect the variable to carry it.
    e.rebind(value, hinted);
    Ok(Value::Tensor(hinted))
}

fn text(e: &mut Evaluator, call: &Call, name: &str, default: &str) -> Result<String> {
    call.get(name).map_or_else(|| Ok(default.to_owned()), |argument| argument.read(e, Evaluator::display))
}

fn static_assert(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let help = "check it at run time with `tl.device_assert`".to_owned();
    if call[0].read(e, Evaluator::truth).map_err(|error| error.help(help))? {
        return Ok(Value::None);
    }
    let message = text(e, call, "msg", "")?;
    let separator = if message.is_empty() { "" } else { ": " };
    Err(Diagnostic::from(format!("a static assertion failed{separator}{message}")).kind(ErrorKind::Assertion))
}

fn device_assert(e: &mut Evaluator, call: &Call) -> Result<Value> {
    if !e.options.debug {
        return Ok(Value::None);
    }
    let mut holds = call[0].read(e, |e, condition| e.convert(condition, DType::Bool.into()))?;
    if let Some(mask) = call.get("mask") {
        let is_off = mask.read(e, |e, mask| e.unary_operator(UnaryOp::Not, mask))?;
        holds = e.operator(Operator::BitOr, &holds, &is_off)?;
    }
    let message = text(e, call, "msg", "`tl.device_assert` failed")?;
    e.assertion(&holds, &message).map(|()| Value::None)
}

fn static_print(e: &mut Evaluator, call: &Call) -> Result<Value> {
    if let Some(file) = call.get("file") {
        return Err(file.expected(e, "`None`"));
    }
    let values = e.items(call[0].value())?;
    let texts = values.iter().map(|value| e.display(value)).collect::<Result<Vec<_>>>()?;
    let (separator, end) = (text(e, call, "sep", " ")?, text(e, call, "end", "\n")?);
    e.spend(texts.iter().map(|text| (text.len() + separator.len() + end.len()) / 16).sum())?;
    e.printed += &(texts.join(&separator) + &end);
    Ok(Value::None)
}

/// Triton's interpreter runs Python's own `print`, so this takes any arguments. Each run-time value has for its label the
/// text since the one before.
fn print(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (rest, hex) = (call[1].value().as_items(), call.flag(e, "hex")?);
    if matches!(call[0].value(), Value::Str(_)) && rest.iter().all(|value| e.type_of(value).is_ok()) {
        return device_print(e, call);
    }
    let (separator, mut label, mut is_silent) = (text(e, call, "sep", " ")?, String::new(), true);
    let mut pending = Vec::from_iter(rest.iter().rev().cloned());
    pending.extend(call[0].was_given.then(|| call[0].value().clone()));
    while let Some(value) = pending.pop() {
        match value {
            Value::Tensor(value) => {
                let stem = label.trim();
                let joint = if stem.is_empty() || stem.ends_with('=') { "" } else { ": " };
                e.ir.print(format!(" {}{joint}", stem.trim_end_matches(':')), Some(value), hex);
                (label, is_silent) = (String::new(), false);
            }
            Value::Tuple(ref tuple) if value.is_dynamic() => pending.extend(tuple.items.iter().rev().cloned()),
            _ => {
                let shown = e.display(&value)?;
                e.spend((shown.len() + separator.len()) / 16)?;
                label = if label.is_empty() { shown } else { label + &separator + &shown };
            }
        }
    }
    if is_silent || !label.trim().is_empty() {
        e.ir.print(format!(" {}", label.trim()), None, hex);
    }
    Ok(Value::None)
}

/// The labels are Triton's, since scripts read them.
fn device_print(e: &mut Evaluator, call: &Call) -> Result<Value> {
    let (prefix, values, hex) = (call[0].text(e)?, call[1].value().as_items(), call.flag(e, "hex")?);
    let prefix = format!(" {}", prefix.strip_prefix(' ').unwrap_or(&prefix));
    if values.is_empty() {
        e.ir.print(prefix.as_str(), None, hex);
    }
    let stem = prefix.strip_suffix(' ').unwrap_or(&prefix);
    let stem = stem.strip_suffix(':').unwrap_or(stem);
    for (index, value) in values.iter().enumerate() {
        let which = if values.len() > 1 { format!("(operand {index}) ") } else { String::new() };
        let value = call[1].read(e, |e, _| e.materialize(value))?;
        e.ir.print(format!("{stem}: {which}"), Some(value), hex);
    }
    Ok(Value::None)
}

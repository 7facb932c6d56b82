//! Python's arithmetic on numbers, strings and tuples that are known at compile time.

use ruff_python_ast::Operator;

use crate::diagnostic::{Result, refuse};
use crate::{Value, limits};

/// Gives none if the operator does not apply to such operands.
pub(super) fn binary(operator: Operator, left: &Value, right: &Value) -> Result<Option<Value>> {
    use Operator::*;
    let count = |sequence: usize, times: &Value| -> Result<Option<usize>> {
        let Some(times) = times.as_int() else { return Ok(None) };
        if times.saturating_mul(sequence as i128) > limits::ITEMS as i128 {
            refuse!("a tuple or a string may hold at most {} items", limits::ITEMS);
        }
        Ok(Some(times.clamp(0, limits::ITEMS as i128) as usize))
    };
    match (operator, left, right) {
        (Add, Value::Tuple(a), Value::Tuple(b)) => Value::tuple(a.items.iter().chain(&b.items).cloned()).map(Some),
        (Add, Value::Str(a), Value::Str(b)) => Value::string(&format!("{a}{b}")).map(Some),
        (Mult, Value::Tuple(tuple), times) | (Mult, times, Value::Tuple(tuple)) => {
            let repeat = |times| Value::tuple(std::iter::repeat_n(&tuple.items, times).flatten().cloned());
            count(tuple.items.len(), times)?.map(repeat).transpose()
        }
        (Mult, Value::Str(text), times) | (Mult, times, Value::Str(text)) => {
            count(text.len(), times)?.map(|times| Value::string(&text.repeat(times))).transpose()
        }
        (BitAnd, Value::Bool(a), Value::Bool(b)) => Ok(Some(Value::Bool(a & b))),
        (BitOr, Value::Bool(a), Value::Bool(b)) => Ok(Some(Value::Bool(a | b))),
        (BitXor, Value::Bool(a), Value::Bool(b)) => Ok(Some(Value::Bool(a ^ b))),
        _ => match (left.as_int().zip(right.as_int()), left.as_float().zip(right.as_float())) {
            (Some((a, b)), _) if operator != Div && (operator != Pow || b >= 0) => integers(operator, a, b),
            (_, Some((a, b))) => floats(operator, a, b),
            _ => Ok(None),
        },
    }
}

fn integers(operator: Operator, a: i128, b: i128) -> Result<Option<Value>> {
    use Operator::*;
    // Python rounds a quotient down, where Rust rounds it towards zero.
    let rounds_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    let result = match operator {
        FloorDiv | Mod if b == 0 => refuse!("division by zero"),
        LShift | RShift if b < 0 => refuse!("a shift's count cannot be negative"),
        Add => a.checked_add(b),
        Sub => a.checked_sub(b),
        Mult => a.checked_mul(b),
        FloorDiv => a.checked_div(b).map(|quotient| quotient - i128::from(rounds_up())),
        Mod => Some(a.wrapping_rem(b) + if rounds_up() { b } else { 0 }),
        // Past 128, only the exponent's parity matters to a base that does not overflow.
        Pow => a.checked_pow(b.min(128 + b % 2) as u32),
        LShift if a == 0 => Some(0),
        LShift => 2i128.checked_pow(b.min(128) as u32).and_then(|factor| a.checked_mul(factor)),
        RShift => Some(a >> b.min(127)),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
        Div | MatMult => return Ok(None),
    };
    let Some(result) = result else { refuse!("an integer constant must fit in 128 bits") };
    Ok(Some(Value::Int(result)))
}

fn floats(operator: Operator, a: f64, b: f64) -> Result<Option<Value>> {
    use Operator::*;
    let remainder = || match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    Ok(Some(Value::Float(match operator {
        Div | FloorDiv | Mod if b == 0.0 => refuse!("division by zero"),
        Pow if a == 0.0 && b < 0.0 => refuse!("division by zero"),
        Pow if a < 0.0 && a.is_finite() && b.is_finite() && b.fract() != 0.0 => {
            refuse!("a negative number to a fractional power is not a real number")
        }
        Add => a + b,
        Sub => a - b,
        Mult => a * b,
        Div => a / b,
        FloorDiv => ((a - a % b) / b).round() - f64::from(a % b != 0.0 && (a % b < 0.0) != (b < 0.0)),
        Mod => remainder(),
        Pow => a.powf(b),
        _ => return Ok(None),
    })))
}

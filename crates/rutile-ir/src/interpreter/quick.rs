//! The common lane-wise operations as loops of their own, which Rust turns into vector code. The test below holds
//! each to its definition in `lanes`.

use super::lanes::Lanes;
use crate::*;

/// Applies a function to the same lanes of three tiles. The loop is bare for the reason that `each` gives, and shows
/// that no index is out of bounds.
#[inline(always)]
pub(crate) fn threewise(a: &[u64], b: &[u64], c: &[u64], lane: impl Fn(u64, u64, u64) -> u64) -> Lanes {
    let count = a.len();
    let mut lanes = vec![0; count];
    let (slots, b, c, mut index) = (&mut lanes[..count], &b[..count], &c[..count], 0);
    while index < count {
        slots[index] = lane(a[index], b[index], c[index]);
        index += 1;
    }
    lanes
}

#[inline(always)]
pub(crate) fn pairwise(a: &[u64], b: &[u64], lane: impl Fn(u64, u64) -> u64) -> Lanes {
    threewise(a, b, b, |a, b, _| lane(a, b))
}

#[inline(always)]
fn lanewise(a: &[u64], lane: impl Fn(u64) -> u64) -> Lanes {
    threewise(a, a, a, |a, _, _| lane(a))
}

#[inline(always)]
fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline(always)]
fn bits(float: f32) -> u64 {
    float.to_bits() as u64
}

pub(super) fn evaluate(op: &Op, from: DType, to: DType, operands: &[&[u64]]) -> Option<Lanes> {
    use DType::{BF16, F32, I32, I64};
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    let (mask, wide) = (u64::MAX >> (64 - to.bits()), |bits: u64| bits as i32 as i64);
    Some(match (op, from, to) {
        (Op::Select(..), ..) => {
            threewise(a, operands[1], b, |condition, a, b| b ^ ((a ^ b) & condition.wrapping_neg()))
        }
        (&Op::Binary(op, ..), F32, _) => return floats(op, a, b),
        (&Op::Binary(op, ..), ..) if from.is_int() => match op {
            BinaryOp::Add => pairwise(a, b, |a, b| a.wrapping_add(b) & mask),
            BinaryOp::Sub => pairwise(a, b, |a, b| a.wrapping_sub(b) & mask),
            BinaryOp::Mul if from.bits() <= 32 => pairwise(a, b, |a, b| (a as u32 as u64 * b as u32 as u64) & mask),
            BinaryOp::Mul => pairwise(a, b, u64::wrapping_mul),
            BinaryOp::Div if from == I32 => {
                pairwise(a, b, |a, b| wide(a).checked_div(wide(b)).unwrap_or(0) as u64 & mask)
            }
            BinaryOp::Rem if from == I32 => {
                pairwise(a, b, |a, b| wide(a).checked_rem(wide(b)).unwrap_or(0) as u64 & mask)
            }
            BinaryOp::And => pairwise(a, b, |a, b| a & b),
            BinaryOp::Or => pairwise(a, b, |a, b| a | b),
            BinaryOp::Xor => pairwise(a, b, |a, b| a ^ b),
            _ => return None,
        },
        (&Op::Compare(how, ..), F32, _) => compare(how, a, b, float),
        (&Op::Compare(how, ..), I32, _) => compare(how, a, b, |bits| bits as i32),
        (&Op::Compare(how, ..), I64, _) => compare(how, a, b, |bits| bits as i64),
        (Op::Math(MathFn::Exp | MathFn::FastExp, _), F32, _) => lanewise(a, |a| exp2(a, std::f64::consts::LOG2_E)),
        (Op::Math(MathFn::Exp2 | MathFn::FlushExp2, _), F32, _) => lanewise(a, |a| exp2(a, 1.0)),
        (Op::Math(MathFn::FastDiv, _), F32, _) => return floats(BinaryOp::Div, a, b),
        (Op::Cast(_), I32, I64) => lanewise(a, |a| wide(a) as u64),
        (Op::Cast(_), I32, F32) => lanewise(a, |a| bits(a as i32 as f32)),
        (Op::Cast(_), BF16, F32) => lanewise(a, |a| a << 16),
        _ => return None,
    })
}

fn floats(op: BinaryOp, a: &[u64], b: &[u64]) -> Option<Lanes> {
    // Of two zeros, the greater has the bits that both have, and the lesser those that either has.
    let extreme = |a: u64, b: u64, is_first: bool, tie: u64| {
        let unequal = if is_first | float(b).is_nan() { a } else { b };
        if float(a) == float(b) { tie } else { unequal }
    };
    Some(match op {
        BinaryOp::Add => pairwise(a, b, |a, b| bits(float(a) + float(b))),
        BinaryOp::Sub => pairwise(a, b, |a, b| bits(float(a) - float(b))),
        BinaryOp::Mul => pairwise(a, b, |a, b| bits(float(a) * float(b))),
        BinaryOp::Div => pairwise(a, b, |a, b| bits(float(a) / float(b))),
        BinaryOp::Max => pairwise(a, b, |a, b| extreme(a, b, float(a) > float(b), a & b)),
        BinaryOp::Min => pairwise(a, b, |a, b| extreme(a, b, float(a) < float(b), a | b)),
        _ => return None,
    })
}

fn compare<T: PartialOrd>(how: Comparison, a: &[u64], b: &[u64], number: impl Fn(u64) -> T) -> Lanes {
    match how {
        Comparison::Eq => pairwise(a, b, |a, b| (number(a) == number(b)) as u64),
        Comparison::Ne => pairwise(a, b, |a, b| (number(a) != number(b)) as u64),
        Comparison::Lt => pairwise(a, b, |a, b| (number(a) < number(b)) as u64),
        Comparison::Le => pairwise(a, b, |a, b| (number(a) <= number(b)) as u64),
        Comparison::Gt | Comparison::Ge => compare(how.mirrored(), b, a, number),
    }
}

/// Two to the power of an `f32` times `scale`. The error before it is rounded is below a millionth of the last place.
#[inline(always)]
fn exp2(lane: u64, scale: f64) -> u64 {
    // Adding this rounds to a whole number, which is left in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let power = (float(lane) as f64 * scale).clamp(-200.0, 200.0);
    let shifted = power + ROUNDER;
    let x = (power - (shifted - ROUNDER)) * std::f64::consts::LN_2;
    // Taylor's series to the eleventh power, in three parts that do not wait for each other.
    let (square, fourth) = (x * x, (x * x) * (x * x));
    let low = (1.0 + x) + square * (1.0 / 2.0 + x * (1.0 / 6.0));
    let middle = (1.0 / 24.0 + x * (1.0 / 120.0)) + square * (1.0 / 720.0 + x * (1.0 / 5040.0));
    let high = (1.0 / 40320.0 + x * (1.0 / 362880.0)) + square * (1.0 / 3628800.0 + x * (1.0 / 39916800.0));
    let series = low + fourth * (middle + fourth * high);
    bits((series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interpreter::lanes::defined;

    #[test]
    fn each_loop_agrees_with_the_definition() {
        let value = ValueId::from_u32(0);
        let mut ops = vec![Op::Cast(value)];
        ops.extend(BinaryOp::ALL.iter().map(|&op| Op::Binary(op, value, value)));
        ops.extend(Comparison::ALL.iter().map(|&how| Op::Compare(how, value, value)));
        ops.extend(MathFn::ALL.iter().map(|&function| Op::Math(function, Values::new())));
        let edges =
            [0.0, 1.0, 2.5, 0.3, 17.0, 88.7, 89.0, 103.9, 127.0, 149.0, 1e-40, 2e9, 1e30, f64::INFINITY, f64::NAN];
        for (op, from, to) in
            ops.iter().flat_map(|op| DType::ALL.map(|from| DType::ALL.map(|to| (op, from, to)))).flatten()
        {
            let numbers = edges.iter().flat_map(|&edge| [edge, -edge].map(|number| Scalar::float(from, number).bits()));
            let numbers: Lanes = numbers.collect();
            let (a, b): (Lanes, Lanes) = numbers.iter().flat_map(|&a| numbers.iter().map(move |&b| (a, b))).unzip();
            let is_typed =
                matches!(op, Op::Cast(_)) || to == if matches!(op, Op::Compare(..)) { DType::Bool } else { from };
            let Some(quick) = is_typed.then(|| evaluate(op, from, to, &[&a, &b])).flatten() else { continue };
            for (lane, (&got, want)) in quick.iter().zip(defined(op, from.into(), to.into(), &[&a, &b])).enumerate() {
                let are_nan = [got, want].iter().all(|&bits| Scalar::from_bits(to, bits).as_f64().is_nan());
                assert!(got == want || are_nan, "{op:?} of {from} {:#x} and {:#x} gave {got:#x}", a[lane], b[lane]);
            }
        }
    }
}

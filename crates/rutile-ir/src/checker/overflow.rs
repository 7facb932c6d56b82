//! Marks the lanes in which 32-bit arithmetic wrapped, for as long as they differ from what wider integers would hold.
//!
//! So a wrap that a later one undoes is no fault. Nor is that of a hash: a bitwise operation clears the mark, and
//! where the arithmetic was unsigned, so does anything that folds the number back into a range.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::marks::{Cause, Mark, Marks};
use super::{Checker, Tile};
use crate::interpreter::lanes::each;
use crate::*;

/// The integers from which a mark of wrapping may come to an address.
pub fn addressing(function: &Function) -> EntitySet<ValueId> {
    let (mut pending, mut feeders) = (Vec::new(), SecondaryMap::<ValueId, Values>::new());
    function.walk(function.body, &mut |inst| {
        let Inst { op, results, .. } = &function[inst];
        let mut feed = |from: &[ValueId], to: &[ValueId]| {
            from.iter().rev().zip(to.iter().rev()).for_each(|(&from, &to)| feeders[to].push(from));
        };
        match op {
            Op::LoadWindow { window, .. } | Op::StoreWindow { window, .. } => pending.extend(window.operands()),
            Op::If { .. } => op.blocks().iter().for_each(|&block| feed(&function[block].yields, results)),
            Op::For { initial, body, .. } | Op::While { initial, body, .. } => {
                for to in op.blocks().iter().map(|&block| &function[block].params).chain([results]) {
                    feed(initial, to);
                    feed(&function[*body].yields, to);
                }
                if let Op::For { start, .. } = *op {
                    feed(&[start], &function[*body].params[..1]);
                }
            }
            Op::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, ..) | Op::Compare(..) => {}
            _ => {
                pending.extend(op.reads_through().or(op.writes_through()));
                results.iter().for_each(|&result| feeders[result] = op.operands());
            }
        }
    });
    let mut addressing = EntitySet::new();
    while let Some(value) = pending.pop() {
        if addressing.insert(value) {
            pending.extend(&feeders[value]);
        }
    }
    addressing
}

/// The result in integers that do not wrap, if the operation passes a mark on.
pub fn exactly(op: &Op, [from, to]: [&Type; 2], [a, b]: [i128; 2], is_signed: bool) -> Option<i128> {
    let shift = u32::try_from(b).ok().filter(|&count| count < 64);
    Some(match *op {
        _ if to.dtype().is_float() => return None,
        Op::Binary(BinaryOp::Add, ..) => a.wrapping_add(b),
        Op::Binary(BinaryOp::Sub, ..) => a.wrapping_sub(b),
        Op::Binary(BinaryOp::Mul, ..) => a.wrapping_mul(b),
        Op::Binary(BinaryOp::Shl, ..) => a << shift?,
        Op::Unary(UnaryOp::Neg, _) => a.wrapping_neg(),
        Op::Offset(..) => a.wrapping_add(b.wrapping_mul(to.element.pointee()?.bytes().into())),
        Op::Cast(_) if to.dtype().bits() >= 32 && (to.dtype().is_signed() || !from.dtype().is_signed()) => a,
        Op::Bitcast(_) if from.dtype().bits() == 64 => a,
        Op::Hint(..) => a,
        _ if !is_signed => return None,
        Op::Binary(BinaryOp::Div, ..) => a.checked_div(b)?,
        Op::Binary(BinaryOp::Rem, ..) => a.checked_rem(b)?,
        Op::Binary(BinaryOp::Shr, ..) => a >> shift?,
        Op::Binary(BinaryOp::Min, ..) => a.min(b),
        Op::Binary(BinaryOp::Max, ..) => a.max(b),
        Op::Unary(UnaryOp::Abs, _) => a.wrapping_abs(),
        _ => return None,
    })
}

/// Whether the operation wraps at 32 bits in some lane. It may say so of one that does not.
fn may_wrap(op: &Op, [from, to]: [DType; 2], [a, b]: [&[u64]; 2]) -> bool {
    // How many bits the lanes' magnitudes take, by a loop that becomes vector code.
    let width = |lanes: &[u64]| match from {
        DType::I32 => 32 - lanes.iter().fold(0, |all, &lane| all | (lane as i32 ^ (lane as i32 >> 31))).leading_zeros(),
        _ => 64 - lanes.iter().fold(0, |all, lane| all | lane).leading_zeros(),
    };
    match (op, to) {
        (Op::Binary(BinaryOp::Add, ..), DType::I32 | DType::U32) | (Op::Binary(BinaryOp::Sub, ..), DType::I32) => {
            width(a).max(width(b)) > 29
        }
        (Op::Binary(BinaryOp::Mul, ..), DType::I32 | DType::U32) => width(a) + width(b) > 30,
        (Op::Binary(BinaryOp::Sub | BinaryOp::Shl, ..), DType::I32 | DType::U32) => true,
        (Op::Cast(_), DType::I32) => from == DType::I64 && width(a) > 31,
        _ => false,
    }
}

impl Checker<'_, '_> {
    /// Brings the marks that a result has inherited up to date.
    pub(super) fn follow_wrapping(&mut self, inst: InstId, operands: &[&Tile], result: &[u64], marks: Marks) -> Marks {
        let (function, Inst { op, results, .. }) = (self.function, &self.function[inst]);
        if !op.is_lanewise() || matches!(op, Op::Select(..)) {
            return marks;
        }
        let (values, last) = (op.operands(), operands.len() - 1);
        let (sides, types) = ([operands[0], operands[last]], [values[0], values[last]].map(|value| function.ty(value)));
        let (ty, lanes) = (function.ty(results[0]), sides.map(|tile| &tile.lanes[..]));
        let may_begin = self.addressing.contains(results[0]) && may_wrap(op, [types[0].dtype(), ty.dtype()], lanes);
        if !may_begin && (marks.is_none() || self.causes.is_empty()) {
            return marks;
        }
        let mut is_marked = false;
        let marks = each(result.len(), |lane| {
            let cause = |side: usize| match Mark::of(&sides[side].shadow.marks, lane) {
                Mark::Wrapped(cause) => Some(self.causes[cause]),
                _ => None,
            };
            let (mark, earlier, bits) = (Mark::of(&marks, lane), cause(0).or(cause(1)), lanes.map(|lanes| lanes[lane]));
            let first = earlier.or(may_begin.then_some(Cause { inst, lane, operands: bits, excess: 0 }));
            let wrapped = first.filter(|_| !matches!(mark, Mark::Unspecified(_))).and_then(|first| {
                let number = |side: usize| {
                    let held = Scalar::from_bits(types[side].dtype(), bits[side]).as_int();
                    held.wrapping_add(cause(side).map_or(0, |cause| cause.excess))
                };
                let is_signed = function.ty(function[first.inst].results[0]).dtype().is_signed();
                let exact = exactly(op, [types[0], ty], [0, 1].map(number), is_signed)?;
                let excess = exact.wrapping_sub(Scalar::from_bits(ty.dtype(), result[lane]).as_int());
                // Addresses and 64-bit integers themselves wrap at 2^64.
                (excess as i64 != 0).then_some(Cause { excess, ..first })
            });
            self.causes.extend(wrapped);
            let bits = match mark {
                _ if wrapped.is_some() => Mark::Wrapped(self.causes.len() - 1).bits(),
                Mark::Wrapped(_) => 0,
                mark => mark.bits(),
            };
            is_marked |= bits != 0;
            bits
        });
        is_marked.then(|| marks.into())
    }
}

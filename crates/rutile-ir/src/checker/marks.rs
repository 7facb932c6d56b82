//! An operation and its operands' marks in, its result's marks out.
//!
//! A lane takes the gravest mark of the lanes that it depends on. It does not depend on what a choice passes over,
//! nor on what is joined by `and` to a sound zero, or by `or` to a sound `True`.

use std::rc::Rc;

use super::{Checker, Tile};
use crate::interpreter::accesses::Reach;
use crate::interpreter::folds::Folding;
use crate::interpreter::lanes::{Lanes, each};
use crate::interpreter::moves;
use crate::interpreter::quick::{pairwise, threewise};
use crate::*;

/// The bits of a [`Mark`] for each lane, or nothing if all are sound.
pub type Marks = Option<Rc<Lanes>>;

/// In the order of their bits, so that the greater of two marks is the graver.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Sound,
    /// This load had no `other` for it.
    Unset(InstId),
    /// It would be another number if no arithmetic had wrapped. This and the next have the index of a [`Cause`].
    Wrapped(usize),
    /// It comes of a division by zero, or of a gather outside its tile.
    Unspecified(usize),
}

const KIND_SHIFT: u32 = 60;

impl Mark {
    pub fn bits(self) -> u64 {
        match self {
            Mark::Sound => 0,
            Mark::Unset(load) => 1 << KIND_SHIFT | u64::from(load.as_u32()),
            Mark::Wrapped(cause) => 2 << KIND_SHIFT | cause as u64,
            Mark::Unspecified(cause) => 3 << KIND_SHIFT | cause as u64,
        }
    }

    pub fn from_bits(bits: u64) -> Mark {
        let rest = bits % (1 << KIND_SHIFT);
        match bits >> KIND_SHIFT {
            0 => Mark::Sound,
            1 => Mark::Unset(InstId::from_u32(rest as u32)),
            2 => Mark::Wrapped(rest as usize),
            _ => Mark::Unspecified(rest as usize),
        }
    }

    pub fn of(marks: &Marks, lane: usize) -> Mark {
        marks.as_ref().map_or(Mark::Sound, |marks| Mark::from_bits(marks[lane]))
    }
}

/// The lane of an instruction in which something went wrong.
#[derive(Clone, Copy)]
pub struct Cause {
    pub inst: InstId,
    pub lane: usize,
    /// The bits of its first operand and its last.
    pub operands: [u64; 2],
    /// What the marked lane lacks of the number that it would be if nothing had wrapped, in bytes for a pointer.
    pub excess: i128,
}

fn if_any(marks: Lanes) -> Marks {
    (marks.iter().fold(0, |any, mark| any | mark) != 0).then(|| marks.into())
}

fn or_sound(tile: &Tile) -> Rc<Lanes> {
    tile.shadow.marks.clone().unwrap_or_else(|| vec![0; tile.lanes.len()].into())
}

fn gravest(a: Marks, b: Marks) -> Marks {
    match (a, b) {
        (Some(a), Some(b)) if !Rc::ptr_eq(&a, &b) => Some(pairwise(&a, &b, u64::max).into()),
        (a, b) => a.or(b),
    }
}

fn merged(operands: &[&Tile]) -> Marks {
    operands.iter().map(|tile| tile.shadow.marks.clone()).fold(None, gravest)
}

/// The marks without those of wrapping, whose excess means nothing once lanes are folded together.
fn unwrapped(marks: &[u64]) -> Lanes {
    each(marks.len(), |i| if matches!(Mark::from_bits(marks[i]), Mark::Wrapped(_)) { 0 } else { marks[i] })
}

fn folded(marks: &[u64], shape: &[u32], axis: Axis, scan: Option<Direction>) -> Lanes {
    let (marks, folding) = (unwrapped(marks), Folding::new(shape, axis));
    let combine = |sides: Vec<Lanes>| vec![pairwise(&sides[0], &sides[1], u64::max)];
    scan.map_or_else(|| folding.reduce(&[&marks], &combine), |way| folding.scan(&[&marks], way, &combine)).remove(0)
}

/// The marks of what an access reads.
pub fn of_load(inst: InstId, op: &Op, operands: &[&Tile], reach: &Reach) -> Marks {
    let Op::Load { mask: Some(_), other, .. } = op else { return None };
    let (mask, count) = (operands[1], reach.ty.lanes() as usize);
    let masked_off = match other {
        _ if reach.runs.iter().map(|run| run.count).sum::<usize>() == count => None,
        Some(_) => operands[2].shadow.marks.as_ref().map(|marks| marks.to_vec()),
        None => Some(vec![Mark::Unset(inst).bits(); count]),
    };
    let masked_off = masked_off.map(|mut marks| {
        reach.runs.iter().for_each(|run| marks[run.lane..][..run.count].fill(0));
        marks.into()
    });
    gravest(masked_off, mask.shadow.marks.clone())
}

impl Checker<'_, '_> {
    pub(super) fn derive_marks(&mut self, inst: InstId, operands: &[&Tile], result: &[u64]) -> Marks {
        let (function, Inst { op, results, .. }) = (self.function, &self.function[inst]);
        let is_marked = operands.iter().any(|tile| tile.shadow.marks.is_some());
        let inherited = is_marked.then(|| inherit(function, op, function.ty(results[0]), operands)).flatten();
        let marks = self.follow_wrapping(inst, operands, result, inherited);
        let (Some(first), Some(last)) = (operands.first(), operands.last()) else { return marks };
        let sound = match *op {
            Op::Binary(BinaryOp::Div | BinaryOp::Rem, a, _) if function.ty(a).dtype().is_int() => 1..=u64::MAX,
            Op::Gather { source, axis, .. } => 0..=u64::from(function.ty(source).shape[axis.0] - 1),
            _ => return marks,
        };
        if last.lanes.iter().all(|bits| sound.contains(bits)) {
            return marks;
        }
        let own = each(result.len(), |lane| {
            if sound.contains(&last.lanes[lane]) {
                return 0;
            }
            let operands = [first.lanes.get(lane).copied().unwrap_or(0), last.lanes[lane]];
            self.causes.push(Cause { inst, lane, operands, excess: 0 });
            Mark::Unspecified(self.causes.len() - 1).bits()
        });
        gravest(marks, Some(own.into()))
    }
}

fn inherit(function: &Function, op: &Op, ty: &Type, operands: &[&Tile]) -> Marks {
    let marks = |index: usize| or_sound(operands[index]);
    match *op {
        Op::ExpandDims(..) | Op::Reshape(_) => merged(operands),
        Op::Select(..) => {
            let chosen = threewise(&operands[0].lanes, &marks(1), &marks(2), |bit, a, b| if bit == 1 { a } else { b });
            gravest(operands[0].shadow.marks.clone(), if_any(chosen))
        }
        Op::Binary(op @ (BinaryOp::And | BinaryOp::Or), ..) if op == BinaryOp::And || ty.dtype() == DType::Bool => {
            let (decisive, [a, b]) = (u64::from(op == BinaryOp::Or), [0, 1].map(marks));
            let decides =
                |side: usize, marks: &[u64], lane: usize| marks[lane] == 0 && operands[side].lanes[lane] == decisive;
            if_any(each(a.len(), |i| if decides(0, &a, i) || decides(1, &b, i) { 0 } else { a[i].max(b[i]) }))
        }
        _ if op.is_lanewise() => merged(operands),
        Op::Reduce { ref inputs, axis, .. } | Op::Scan { ref inputs, axis, .. } => {
            let scan = if let Op::Scan { direction, .. } = *op { Some(direction) } else { None };
            if_any(folded(&merged(operands)?, &function.ty(inputs[0]).shape, axis, scan))
        }
        Op::Dot { a, b, .. } => {
            let (last, sums) = (ty.rank() - 1, unwrapped(&marks(2)));
            let of_rows = folded(&marks(0), &function.ty(a).shape, Axis(last), None);
            let of_columns = folded(&marks(1), &function.ty(b).shape, Axis(last - 1), None);
            let [rows, columns] = [last - 1, last].map(|axis| ty.shape[axis] as usize);
            let of_column = |lane: usize| of_columns[lane / columns / rows * columns + lane % columns];
            if_any(each(sums.len(), |i| sums[i].max(of_rows[i / columns]).max(of_column(i))))
        }
        Op::Gather { source, axis, .. } => {
            let picked = moves::pick(&marks(0), &operands[1].lanes, [function.ty(source), ty], axis);
            if_any(pairwise(&picked, &unwrapped(&marks(1)), u64::max))
        }
        Op::Histogram(_) => if_any(vec![unwrapped(&marks(0)).into_iter().max()?; ty.lanes() as usize]),
        _ => {
            let marks: Vec<Rc<Lanes>> = (0..operands.len()).map(marks).collect();
            if_any(moves::rearrange(function, op, ty, &marks.iter().map(|marks| &marks[..]).collect::<Vec<_>>()))
        }
    }
}

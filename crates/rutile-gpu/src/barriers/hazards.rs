//! Whether two accesses need a barrier between them: whether different threads may reach one byte, and one write it.

use rustc_hash::FxHashMap;
use rutile_ir::{Axis, BinaryOp, BlockId, Function, InstId, Op, ValueId};

use super::{Footprint, Use};
use crate::Analyses;
use crate::layout::{Layout, index};

/// A direction in which addresses move: `count` places, `stride` elements apart.
#[derive(Clone, Copy)]
struct Run {
    stride: i128,
    count: i128,
}

/// Whether no two combinations of places meet, because each stride clears all that the smaller ones span.
fn never_meet(mut runs: Vec<Run>) -> bool {
    runs.retain(|run| run.count > 1);
    runs.sort_by_key(|run| run.stride.abs());
    let widen = |span: i128, run: &Run| {
        (run.stride.abs() > span).then(|| span.saturating_add(run.stride.abs().saturating_mul(run.count - 1)))
    };
    runs.iter().try_fold(0, widen).is_some()
}

/// How the values of a loop change from trip to trip.
struct Trips {
    /// At least the number of trips.
    count: i128,
    /// For each value that the loop defines, what a trip adds to all its lanes, if that is a constant. Where the
    /// step is not known, the trips are some of those of a loop whose step divides it.
    advances: FxHashMap<ValueId, Option<i64>>,
}

impl Trips {
    fn of(function: &Function, analyses: &Analyses, inst: InstId) -> Trips {
        let mut trips = Trips { count: i128::MAX, advances: FxHashMap::default() };
        let constant = |value: ValueId| analyses.ranges.get(value).single().and_then(|value| i64::try_from(value).ok());
        let op = &function[inst].op;
        let mut blocks = op.blocks();
        op.blocks()
            .into_iter()
            .for_each(|block| function.walk(block, &mut |inner| blocks.extend(function[inner].op.blocks())));
        trips.advances.extend(blocks.iter().flat_map(|&block| &function[block].params).map(|&param| (param, None)));
        if let Op::For { step, body, .. } = *op {
            let (counter, known_step) = (function[body].params[0], constant(step));
            let step = known_step.unwrap_or_else(|| analyses.axes.divisibility(step, Axis(0)).into());
            let bounds = analyses.ranges.get(counter);
            trips.count = (bounds.greatest - bounds.least) / i128::from(step).abs().max(1) + 1;
            trips.advances.insert(counter, Some(step));
            if known_step.is_some() {
                trips.carry(function, body, constant);
            }
        }
        for block in op.blocks() {
            function.walk(block, &mut |inner| {
                let advance = trips.of_op(function, &function[inner].op, constant);
                trips.advances.extend(function[inner].results.iter().map(|&result| (result, advance)));
            });
        }
        trips
    }

    /// The carried values that each trip moves by a constant.
    fn carry(&mut self, function: &Function, body: BlockId, constant: impl Fn(ValueId) -> Option<i64>) {
        for (&param, &next) in function[body].params[1..].iter().zip(&function[body].yields) {
            if let Some(&(Op::Offset(base, added) | Op::Binary(BinaryOp::Add, base, added))) =
                function.defining_op(next)
                && base == param
                && function.ty(param).dtype().bits() >= 32
            {
                self.advances.insert(param, constant(added));
            }
        }
    }

    fn advance(&self, value: ValueId) -> Option<i64> {
        self.advances.get(&value).copied().unwrap_or(Some(0))
    }

    /// It takes it that nothing overflows, since an address whose offset did may not be accessed.
    fn of_op(&self, function: &Function, op: &Op, constant: impl Fn(ValueId) -> Option<i64>) -> Option<i64> {
        let is_wide = |value: ValueId| function.ty(value).dtype().is_int() && function.ty(value).dtype().bits() >= 32;
        let scaled = |a: ValueId, factor: ValueId| self.advance(a)?.checked_mul(constant(factor)?);
        match *op {
            Op::Load { .. }
            | Op::Atomic { .. }
            | Op::Assembly(..)
            | Op::If { .. }
            | Op::For { .. }
            | Op::While { .. }
            | Op::Reduce { .. }
            | Op::Scan { .. } => None,
            _ if op.operands().iter().all(|&operand| self.advance(operand) == Some(0)) => Some(0),
            _ if !op.operands().into_iter().all(is_wide) => None,
            Op::Offset(a, b) | Op::Binary(BinaryOp::Add, a, b) => self.advance(a)?.checked_add(self.advance(b)?),
            Op::Binary(BinaryOp::Sub, a, b) => self.advance(a)?.checked_sub(self.advance(b)?),
            Op::Binary(BinaryOp::Mul, a, b) => scaled(a, b).or_else(|| scaled(b, a)),
            // A narrow result is turned down where it is used. A wide one keeps every difference that fits 32 bits.
            Op::Cast(a) => self.advance(a).filter(|&advance| i32::try_from(advance).is_ok()),
            Op::Splat(a)
            | Op::Broadcast(a)
            | Op::ExpandDims(a, _)
            | Op::Reshape(a)
            | Op::Permute(a, _)
            | Op::Hint(_, _, a) => self.advance(a),
            _ => None,
        }
    }
}

pub struct Hazards<'a> {
    function: &'a Function,
    analyses: &'a Analyses,
    loops: FxHashMap<InstId, Trips>,
}

impl<'a> Hazards<'a> {
    pub fn new(function: &'a Function, analyses: &'a Analyses) -> Self {
        let mut loops = FxHashMap::default();
        function.walk(function.body, &mut |inst| {
            if let Op::For { .. } | Op::While { .. } = function[inst].op {
                loops.insert(inst, Trips::of(function, analyses, inst));
            }
        });
        Hazards { function, analyses, loops }
    }

    /// `earlier_trip` is the loop whose trips lie between the two, if any do.
    pub fn between(&self, earlier: &Footprint, later: &Footprint, earlier_trip: Option<InstId>) -> bool {
        use Footprint::*;
        match (earlier, later) {
            (Shared { kind, bytes }, Shared { kind: other_kind, bytes: other }) => {
                [*kind, *other_kind].contains(&Use::Write) && bytes.start < other.end && other.start < bytes.end
            }
            (
                Global { kind, pointer, layout, volatile },
                Global { kind: other_kind, pointer: other, layout: other_layout, volatile: other_volatile },
            ) => {
                if is_first_thread_alone(earlier) && is_first_thread_alone(later) {
                    return false;
                }
                let may_meet = || {
                    let has_one_user = layout == other_layout && (layout.copies() == 0 || kind == other_kind);
                    self.analyses.effects.may_overlap(*pointer, *other)
                        && !self.leave_each_address_to_one_thread([*pointer, *other], has_one_user, earlier_trip)
                };
                *volatile || *other_volatile || [*kind, *other_kind].contains(&Use::Write) && may_meet()
            }
            (Assertion | Unknown, Global { .. } | Unknown) | (Global { .. }, Unknown) => true,
            _ => false,
        }
    }

    /// `has_one_user` says whether they do so for each lane.
    fn leave_each_address_to_one_thread(
        &self,
        pointers: [ValueId; 2],
        has_one_user: bool,
        earlier_trip: Option<InstId>,
    ) -> bool {
        let [(terms, shift), (other_terms, other_shift)] = pointers.map(|pointer| self.terms(pointer));
        let (pointer, shape) = (pointers[0], &self.function.ty(pointers[0]).shape);
        let along = |axis: Axis| {
            Some(Run { stride: self.analyses.axes.stride(pointer, axis)?.into(), count: shape[axis.0].into() })
        };
        let Some(mut runs) = index::axes(shape).map(along).collect::<Option<Vec<_>>>() else { return false };
        if shift != other_shift {
            runs.push(Run { stride: shift - other_shift, count: 2 });
        }
        match earlier_trip.map(|inst| &self.loops[&inst]).map(|trips| (trips.advance(pointer), trips.count)) {
            Some((None, _)) => return false,
            None | Some((Some(0), _)) if shift == other_shift && !has_one_user => return false,
            None | Some((Some(0), _)) => {}
            Some((Some(advance), count)) => runs.push(Run { stride: advance.into(), count }),
        }
        terms == other_terms && never_meet(runs)
    }

    /// A pointer as the values that it is the sum of, and a constant number of elements.
    fn terms(&self, mut pointer: ValueId) -> (Vec<ValueId>, i128) {
        let (mut terms, mut shift) = (Vec::new(), 0);
        let constant = |value: ValueId| self.analyses.ranges.get(value).single();
        while let Some(&Op::Offset(base, mut count)) = self.function.defining_op(pointer) {
            while let Some(&Op::Binary(BinaryOp::Add, rest, added)) = self.function.defining_op(count)
                && let Some(added) = constant(added)
            {
                (count, shift) = (rest, shift + added);
            }
            match constant(count) {
                Some(added) => shift += added,
                None => terms.push(count),
            }
            pointer = base;
        }
        terms.push(pointer);
        (terms, shift)
    }
}

/// Of the threads that hold copies, only the first stores them or reads them as volatile.
fn is_first_thread_alone(access: &Footprint) -> bool {
    let is_held_whole = |layout: &Layout| layout.threads().reach() == 0;
    matches!(access, Footprint::Global { kind, layout, volatile, .. } if is_held_whole(layout) && (*kind == Use::Write || *volatile))
}

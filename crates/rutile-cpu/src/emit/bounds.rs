//! Finds where along the vector axis a nest's masks stop being all true, and where they become all false.
//!
//! A mask is taken as a conjunction. A *bound* in it is true for a prefix of the row: a comparison such as `col < n`,
//! or something that is the same for the whole row.

use rutile_ir::{BinaryOp, Comparison, Op};

use super::arithmetic::predicate;
use super::lanes::{Lanewise, Line};
use super::nest::Values;
use super::position::Position;
use crate::llvm::{Code, Node, Ty};
use crate::schedule::{Sink, Source, StepId};

pub struct Bounds {
    /// Before this many lanes, every one of `bounds` is true.
    pub full: Node,
    pub bounds: Vec<StepId>,
    /// And these pointers lie on lines that start at the row's first lane.
    pub lines: Vec<(StepId, Line)>,
    /// Whether every access has such a line, and is contiguous or constant.
    pub is_streaming: bool,
    /// From this many lanes on, every one of `masks` is false.
    pub live: Node,
    pub masks: Vec<StepId>,
}

/// A bound is true before `full` and false from `live` on. They are equal unless its index may wrap.
#[derive(Clone, Copy)]
struct Bound {
    step: StepId,
    full: Node,
    live: Node,
}

struct Row<'a> {
    /// At the row's first vector.
    at: Position<'a>,
    axis: usize,
    lanewise: Lanewise<'a>,
    /// What does not vary along the row, and its index arithmetic as lines that span it.
    values: Values,
    zero: Node,
    extent: Node,
}

pub fn find(code: &mut Code, outside: &Position, axis: usize, values: &Values) -> Bounds {
    let row = Row::new(code, outside, axis, values);
    let mut found = Bounds {
        full: row.extent,
        bounds: Vec::new(),
        lines: Vec::new(),
        is_streaming: !outside.nest.sinks.iter().any(Sink::is_serial),
        live: row.zero,
        masks: Vec::new(),
    };
    let (of_accesses, of_selects) = row.masks();
    let mut varying_bounds = 0;
    for (index, &mask) in of_accesses.iter().chain(&of_selects).enumerate() {
        let bounds = row.bounds_of(code, mask);
        let varying: Vec<StepId> = bounds.iter().map(|bound| bound.step).filter(|&step| row.varies(step)).collect();
        // A choice follows the accesses' bounds, but must not cut the row short with one of its own.
        let is_known = |step: &StepId| varying_bounds == 0 || found.bounds.contains(step);
        if index < of_accesses.len() {
            varying_bounds += varying.len();
        } else if varying.is_empty() || !varying.iter().all(is_known) {
            continue;
        }
        if bounds.is_empty() || found.masks.contains(&mask) {
            continue;
        }
        let live = bounds.iter().fold(row.extent, |live, bound| extreme(code, "ult", live, bound.live, row.extent));
        found.live = extreme(code, "ugt", found.live, live, row.zero);
        found.masks.push(mask);
        for bound in bounds {
            if !found.bounds.contains(&bound.step) {
                found.full = extreme(code, "ult", found.full, bound.full, row.extent);
                found.bounds.push(bound.step);
            }
        }
    }
    if found.masks.is_empty() {
        found.live = row.extent;
    }
    row.add_lines(code, &mut found);
    found
}

/// Whether the operation is likely to keep a whole row on a line. A remainder along one axis of several only wraps the
/// tile at the tensor's edge, but that of a flat index takes it apart, and is better checked vector by vector.
fn spans_rows(op: &Op, rank: usize) -> bool {
    use BinaryOp::{Add, Mul, Rem, Shl, Sub};
    match op {
        Op::Binary(Add | Sub | Mul | Shl, ..) | Op::Cast(_) | Op::Bitcast(_) | Op::Offset(..) => true,
        Op::Binary(Rem, ..) => rank > 1,
        _ => false,
    }
}

fn extreme(code: &mut Code, predicate: &str, so_far: Node, next: Node, start: Node) -> Node {
    if so_far == start { next } else { code.pick(predicate, so_far, next) }
}

impl<'a> Row<'a> {
    fn new(code: &mut Code, outside: &Position<'a>, axis: usize, values: &Values) -> Row<'a> {
        let reach = outside.nest.shape[axis];
        let (zero, extent) = (code.constant(Ty::I64, 0), code.constant(Ty::I64, reach.into()));
        let at = outside.inside(axis, zero);
        let lanewise = Lanewise { kernel: at.kernel, width: at.width, reach };
        let mut row = Row { at, axis, lanewise, values: values.clone(), zero, extent };
        for (id, step) in outside.nest.steps.iter().filter(|(_, step)| step.varies_along(axis)) {
            let operands: Option<Vec<_>> = step.operands.iter().map(|&operand| row.values[operand]).collect();
            row.values[id] = match (&step.source, row.op(id), operands) {
                (Source::Index(_), ..) => Some(row.at.index(code, axis)),
                (_, Some(op), Some(operands)) if spans_rows(op, outside.nest.shape.len()) => {
                    Some(row.lanewise.apply(code, op, step.value, &operands))
                }
                _ => None,
            };
        }
        row
    }

    fn op(&self, step: StepId) -> Option<&'a Op> {
        let Source::Inst(inst) = self.at.nest.steps[step].source else { return None };
        Some(&self.at.kernel.function[inst].op)
    }

    fn varies(&self, step: StepId) -> bool {
        self.at.nest.steps[step].varies_along(self.axis)
    }

    /// The masks of the innermost loop's accesses, and the conditions of its choices.
    fn masks(&self) -> (Vec<StepId>, Vec<StepId>) {
        let (mut accesses, mut selects) = (Vec::new(), Vec::new());
        for (id, step) in self.at.nest.steps.iter().filter(|&(id, _)| self.varies(id)) {
            match self.op(id) {
                Some(Op::Load { .. }) => accesses.extend(step.operands.get(1)),
                Some(Op::Select(..)) => selects.push(step.operands[0]),
                _ => {}
            }
        }
        accesses.extend(self.at.nest.sinks.iter().filter_map(|sink| sink.access()?.1));
        (accesses, selects)
    }

    fn add_lines(&self, code: &mut Code, found: &mut Bounds) {
        let nest = self.at.nest;
        let loads = nest.steps.iter().filter(|&(id, _)| matches!(self.op(id), Some(Op::Load { .. })));
        let sinks = nest.sinks.iter().filter_map(|sink| Some(sink.access()?.0));
        for pointer in loads.map(|(_, load)| load.operands[0]).chain(sinks).filter(|&pointer| self.varies(pointer)) {
            let line = self.values[pointer].and_then(|lanes| lanes.line(code));
            let step = line.and_then(|line| code.known(line.step));
            let pointee = self.at.kernel.function.ty(nest.steps[pointer].value).element.pointee();
            found.is_streaming &= step == Some(0) || step == pointee.map(|dtype| dtype.bytes().into());
            if let (Some(line), Some(_)) = (line, step) {
                found.full = code.select(line.holds, found.full, self.zero);
                found.lines.push((pointer, line));
            }
        }
    }

    fn bounds_of(&self, code: &mut Code, mask: StepId) -> Vec<Bound> {
        let (mut terms, mut bounds) = (vec![mask], Vec::new());
        let mut next = 0;
        while let Some(&step) = terms.get(next) {
            next += 1;
            match self.op(step) {
                _ if !self.varies(step) => bounds.extend(self.values[step].map(|truth| {
                    let lanes = code.select(truth.node, self.extent, self.zero);
                    Bound { step, full: lanes, live: lanes }
                })),
                Some(Op::Binary(BinaryOp::And, ..)) => {
                    for operand in &self.at.nest.steps[step].operands {
                        if !terms.contains(operand) {
                            terms.push(*operand);
                        }
                    }
                }
                Some(&Op::Compare(how, ..)) => bounds.extend(self.comparison(code, step, how)),
                _ => {}
            }
        }
        bounds
    }

    fn comparison(&self, code: &mut Code, step: StepId, how: Comparison) -> Option<Bound> {
        let steps = &self.at.nest.steps;
        let (index, limit, how) = match (&steps[step].operands[..], how) {
            (&[a, b], Comparison::Lt | Comparison::Le) => (a, b, how),
            (&[a, b], Comparison::Gt | Comparison::Ge) => (b, a, how.mirrored()),
            _ => return None,
        };
        let ty = self.at.kernel.function.ty(steps[index].value);
        let limit = self.values[limit].filter(|_| !self.varies(limit) && !ty.is_pointer())?.node;
        let line = self.values[index]?.line(code)?;
        let stride = code.known_signed(line.step).filter(|&stride| stride > 0)?;
        let in_range = self.lanewise.stays_in_range(code, steps[index].value, line)?;
        let is_sure = code.and(line.holds, in_range);

        // If the first lane passes, the gap to the last value that does is exact as an unsigned number.
        let any = code.compare(predicate(how, ty.dtype()), line.first, limit);
        let gap = code.binary("sub", limit, line.first);
        let gap = code.binary_by("sub", gap, (how == Comparison::Lt).into());
        let gap = code.resize(gap, 64, false);
        let (last, end) = (code.binary_by("udiv", gap, stride), code.binary_by("sub", self.extent, 1));
        let last = code.pick("ult", last, end);
        let count = code.binary_by("add", last, 1);
        let count = code.select(any, count, self.zero);
        Some(Bound {
            step,
            full: code.select(is_sure, count, self.zero),
            live: code.select(is_sure, count, self.extent),
        })
    }
}

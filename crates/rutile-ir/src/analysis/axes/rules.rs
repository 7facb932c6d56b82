//! An operation and its operands' patterns in, its result's pattern out.

use super::pattern::{ALL_ZEROS, Bit, Pattern, trailing_zeros};
use crate::analysis::dataflow::{Known, Rules};
use crate::analysis::ranges::{Ranges, Runs};
use crate::*;

pub struct AxisRules<'a> {
    pub function: &'a Function,
    pub ranges: Ranges,
    pub runs: Runs,
    /// What holds in all runs, while the rules speak of fewer.
    pub proved: Option<&'a Known<Pattern>>,
}

impl Rules for AxisRules<'_> {
    type Fact = Pattern;

    fn unknown(&self, ty: &Type) -> Pattern {
        Pattern::scattered(ty, 0)
    }

    fn param(&self, index: usize) -> Pattern {
        let Param { value, facts, .. } = &self.function.params[index];
        let ty = self.function.ty(*value);
        let stated = facts.multiple_of.max(ty.element.pointee().map_or(1, DType::bytes)).trailing_zeros();
        Pattern::uniform(ty, self.ranges.get(*value).single().map_or(stated, trailing_zeros))
    }

    fn result(&self, op: &Op, result: ValueId, known: &Known<Pattern>) -> Pattern {
        let ty = self.function.ty(result);
        if let Some(value) = self.ranges.get(result).single() {
            return Pattern::uniform(ty, trailing_zeros(value));
        }
        match *op {
            Op::Iota => Pattern::new(ty, 0, |_, place| {
                let only_first = ty.lanes() <= 2 << place;
                Bit { step: Some(1 << place), zeros: if only_first { ALL_ZEROS } else { place as u32 + 1 } }
            }),
            Op::Splat(a) => Pattern::uniform(ty, known[a].zeros),
            Op::Broadcast(a) => known[a].rearranged(ty, Some),
            Op::Permute(a, ref order) => known[a].rearranged(ty, |axis| Some(order[axis.0])),
            Op::ExpandDims(a, _) | Op::Reshape(a) => known[a].reshaped(ty),
            Op::Hint(kind, ref figures, a) => hinted(kind, figures, &known[a]),
            Op::Load { access: Access { volatile: true, .. }, .. } | Op::LoadWindow { .. } | Op::Dot { .. } => {
                self.unknown(ty)
            }
            Op::Gather { .. } | Op::Histogram(_) | Op::Atomic { .. } | Op::Assembly(..) => self.unknown(ty),
            Op::Slice(a, axis, start) => known[a].sliced(ty, axis, start),
            Op::Concat(a, b, axis) => known[a].followed_by(&known[b], ty, axis),
            Op::Select(condition, a, b) => {
                let either = known[a].join(&known[b]);
                Pattern::new(ty, either.zeros, |axis, place| {
                    let Bit { step, zeros } = either.bit(axis, place);
                    Bit { step: step.filter(|_| known[condition].bit(axis, place).step == Some(0)), zeros }
                })
            }
            _ => {
                // Equal operands give equal results, whatever the operation.
                let (mut pattern, operands) = (self.arithmetic(op, ty, known), op.operands());
                for (axis, bits) in pattern.axes.iter_mut().enumerate() {
                    for (place, bit) in bits.iter_mut().enumerate() {
                        if operands.iter().all(|&operand| known[operand].bit(Axis(axis), place).step == Some(0)) {
                            bit.step = Some(0);
                        }
                    }
                }
                pattern
            }
        }
    }

    fn counter(&self, [start, _, step]: [ValueId; 3], known: &Known<Pattern>) -> Pattern {
        known[start].join(&known[step])
    }

    fn join(&self, a: &Pattern, b: &Pattern) -> Pattern {
        a.join(b)
    }

    fn shuffled(&self, fact: &Pattern, ty: &Type) -> Pattern {
        Pattern::scattered(ty, fact.zeros)
    }
}

fn hinted(kind: HintKind, figures: &[u32], a: &Pattern) -> Pattern {
    let promised = |axis: Axis| if figures[axis.0] == 0 { 0 } else { figures[axis.0].trailing_zeros() };
    let contiguous = |axis: Axis| a.linear_bits(axis, a.unit()) > 0;
    let axes = || (0..figures.len()).map(Axis);
    // Where each lane is known to be a run of its own, the promise is of every lane.
    let no_runs =
        a.axes.iter().filter_map(|bits| bits.first()).all(|bit| bit.step.is_some_and(|step| step != a.unit()));
    let of_every_lane = kind == HintKind::MultipleOf && no_runs;
    let zeros = if of_every_lane { axes().map(promised).fold(a.zeros, u32::max) } else { a.zeros };
    Pattern::new(&a.ty, zeros, |axis, place| {
        let bit = a.bit(axis, place);
        let grouped = (place as u32) < promised(axis) || figures[axis.0] >= a.ty.shape[axis.0];
        match kind {
            HintKind::Contiguous if grouped => Bit { step: Some(a.unit() << place), ..bit },
            HintKind::Constant if grouped => Bit { step: Some(0), ..bit },
            // Authors give every axis a figure, and mean the one along which the runs lie.
            HintKind::MultipleOf if !contiguous(axis) && axes().any(contiguous) => bit,
            HintKind::MultipleOf => {
                // The runs may be longer than is known. However long they are, a lane that lies a multiple of the
                // figure from the axis's start is a multiple of the figure from the start of its run.
                let spacing = place as u32 + 1 + a.unit().trailing_zeros();
                let starts = spacing >= promised(axis) || place + 1 == a.axes[axis.0].len();
                Bit { zeros: if starts { bit.zeros.max(promised(axis)) } else { bit.zeros }, ..bit }
            }
            _ => bit,
        }
    })
}

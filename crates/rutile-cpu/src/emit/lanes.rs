//! A vector's worth of a value, with what is known of how its lanes differ.
//!
//! Each operation is built twice: exactly, on vectors, and as a line of scalars where that may describe it. An access
//! uses the line when it can, and whichever of the two goes unused is dropped.

use rutile_ir::{BinaryOp, DType, Op, ValueId};

use super::Kernel;
use super::arithmetic::{self, by_type};
use crate::llvm::{Code, Kind, Node, Nodes, Ty};

#[derive(Clone, Copy)]
pub struct Lanes {
    /// A scalar if all lanes are equal.
    pub node: Node,
    line: Option<Line>,
}

/// If `holds`, lane `i` is `first + i * step`, with wrapping. A pointer's step is in bytes.
#[derive(Clone, Copy)]
pub struct Line {
    pub first: Node,
    pub step: Node,
    pub holds: Node,
}

impl From<Node> for Lanes {
    fn from(node: Node) -> Lanes {
        Lanes { node, line: None }
    }
}

impl Lanes {
    pub fn with_line(code: &mut Code, node: Node, line: Option<Line>) -> Lanes {
        if let Some(bits) = code.known(node) {
            return code.constant(code.ty(node).kind.times(1), bits as i64).into();
        }
        match line.filter(|line| !code.is_zero(line.holds)) {
            Some(line) if code.is_all_ones(line.holds) && code.is_zero(line.step) => line.first.into(),
            line => Lanes { node, line },
        }
    }

    /// Integers that count from `first`.
    pub fn counting(code: &mut Code, first: Node, step: i64, width: u32) -> Lanes {
        let line = Line { first, step: code.like(first, step), holds: code.truth(true) };
        let offsets = code.sequence(code.ty(first).kind, (0..width.into()).map(|lane: i64| lane.wrapping_mul(step)));
        let firsts = code.splat(first, width);
        let node = code.binary("add", firsts, offsets);
        Lanes::with_line(code, node, Some(line))
    }

    /// Pointers that are `step` bytes apart.
    pub fn stepping(code: &mut Code, first: Node, step: i64, width: u32) -> Lanes {
        let offsets = code.sequence(Kind::Int(64), (0..width.into()).map(|lane: i64| lane.wrapping_mul(step)));
        let line = Line { first, step: code.constant(Ty::I64, step), holds: code.truth(true) };
        let node = code.advance(first, offsets, 1);
        Lanes::with_line(code, node, Some(line))
    }

    pub fn is_uniform(self, code: &Code) -> bool {
        code.lanes(self.node) == 1
    }

    pub fn vector(self, code: &mut Code, width: u32) -> Node {
        if self.is_uniform(code) { code.splat(self.node, width) } else { self.node }
    }

    pub fn line(self, code: &mut Code) -> Option<Line> {
        if self.is_uniform(code) { Some(Line::level(code, self.node)) } else { self.line }
    }
}

impl Line {
    pub fn level(code: &mut Code, first: Node) -> Line {
        Line { first, step: code.constant(Ty::I64, 0), holds: code.truth(true) }
    }
}

/// Applies lane-wise operations to vectors of `width` lanes. Their lines must describe `reach` lanes.
pub struct Lanewise<'a> {
    pub kernel: &'a Kernel<'a>,
    pub width: u32,
    pub reach: u32,
}

impl Lanewise<'_> {
    pub fn apply(&self, code: &mut Code, op: &Op, result: ValueId, operands: &[Lanes]) -> Lanes {
        if let (Op::Select(..), Some(bit)) = (op, code.known(operands[0].node)) {
            return operands[if bit == 1 { 1 } else { 2 }];
        }
        let mut nodes: Nodes = operands.iter().map(|operand| operand.node).collect();
        if operands.iter().all(|operand| operand.is_uniform(code)) {
            return arithmetic::apply(code, self.kernel, op, result, &nodes).into();
        }
        // A scalar base with a vector of offsets is the form that a gather takes.
        if !matches!(op, Op::Offset(..)) {
            nodes = operands.iter().map(|operand| operand.vector(code, self.width)).collect();
        }
        let line = self.line(code, op, result, operands);
        if let Some(Line { first, step, holds }) = line
            && let Some(step) = code.known_signed(step).filter(|&step| step != 0)
            && code.is_all_ones(holds)
            && !self.kernel.function.ty(result).is_pointer()
        {
            return Lanes::counting(code, first, step, self.width);
        }
        let node = arithmetic::apply(code, self.kernel, op, result, &nodes);
        Lanes::with_line(code, node, line)
    }

    fn line(&self, code: &mut Code, op: &Op, result: ValueId, operands: &[Lanes]) -> Option<Line> {
        let lines: Vec<Line> = operands.iter().map(|operand| operand.line(code)).collect::<Option<_>>()?;
        let firsts: Nodes = lines.iter().map(|line| line.first).collect();
        let first = arithmetic::apply(code, self.kernel, op, result, &firsts);
        let mut line = Line::level(code, first);
        if !lines.iter().all(|line| code.is_zero(line.step)) {
            (line.step, line.holds) = self.slope(code, op, result, &lines)?;
        }
        line.holds = lines.iter().fold(line.holds, |holds, operand| code.and(holds, operand.holds));
        Some(line)
    }

    /// The result's step, and on what further condition it has one.
    fn slope(&self, code: &mut Code, op: &Op, result: ValueId, lines: &[Line]) -> Option<(Node, Node)> {
        let function = self.kernel.function;
        let (element, always) = (function.ty(result).element, code.truth(true));
        let dtype = element.dtype();
        if dtype.is_float() || dtype.bits() < 32 {
            return None;
        }
        let steps: Nodes = lines.iter().map(|line| code.resize(line.step, dtype.bits(), true)).collect();
        let is_level: Vec<bool> = lines.iter().map(|line| code.is_zero(line.step)).collect();
        let step = match *op {
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), ..) => {
                arithmetic::binary(code, op, dtype, steps[0], steps[1])
            }
            Op::Binary(op @ (BinaryOp::Mul | BinaryOp::Shl), ..) if is_level[1] => {
                arithmetic::binary(code, op, dtype, steps[0], lines[1].first)
            }
            Op::Binary(BinaryOp::Mul, ..) if is_level[0] => code.binary("mul", steps[1], lines[0].first),
            Op::Binary(op, a, b) if is_level[1] => {
                return self.within_period(code, op, [a, b], lines[0], lines[1].first);
            }
            Op::Select(..) if is_level[0] => code.select(lines[0].first, steps[1], steps[2]),
            // A count that wraps between two lanes has overflowed, and its address may not be accessed.
            Op::Offset(..) => {
                let bytes = code.binary_by("mul", steps[1], element.pointee()?.bytes().into());
                code.binary("add", steps[0], bytes)
            }
            Op::Cast(a) if function.ty(a).dtype().bits() < dtype.bits() => {
                return Some((steps[0], self.stays_in_range(code, a, lines[0])?));
            }
            Op::Cast(_) | Op::Bitcast(_) => steps[0],
            _ => return None,
        };
        Some((step, always))
    }

    /// The step and condition for a quotient or a remainder, whose lanes may all lie between two multiples of the divisor.
    fn within_period(
        &self,
        code: &mut Code,
        op: BinaryOp,
        [a, b]: [ValueId; 2],
        line: Line,
        by: Node,
    ) -> Option<(Node, Node)> {
        let dtype = self.kernel.function.ty(a).dtype();
        let span = code.known_signed(line.step)?.checked_mul((self.reach - 1).into())?;
        let span = i32::try_from(span).ok().filter(|&span| span > 0)?.into();
        let (period, dtype, mut holds) = match op {
            BinaryOp::Div | BinaryOp::Rem => (by, dtype, self.stays_in_range(code, a, line)?),
            BinaryOp::Shr => {
                (code.like(by, 1 << code.known(by).filter(|&count| count < 31)?), dtype.unsigned(), code.truth(true))
            }
            BinaryOp::And => {
                let period =
                    code.known(by)?.checked_add(1).filter(|&period| period.is_power_of_two() && period < 1 << 31)?;
                (code.like(by, period as i64), dtype.unsigned(), code.truth(true))
            }
            _ => return None,
        };
        let ranges = &self.kernel.ranges;
        if dtype.is_signed() && !ranges.get(a).is_nonnegative() {
            let is_natural = code.compare_to("sge", line.first, 0);
            holds = code.and(holds, is_natural);
        }
        let is_aligned = self.is_aligned(code, line) && code.zeros(period) >= self.reach.next_power_of_two().ilog2();
        if !is_aligned || code.known(period).is_some() || ranges.get(b).least <= 0 {
            let is_long = code.compare_to(by_type(dtype, ["", "sgt", "ugt"]), period, span);
            holds = code.and(holds, is_long);
        }
        if !is_aligned {
            let (phase, room) = (
                arithmetic::binary(code, BinaryOp::Rem, dtype, line.first, period),
                code.binary_by("sub", period, span),
            );
            let fits = code.compare("ult", phase, room);
            holds = code.and(holds, fits);
        }
        Some((if matches!(op, BinaryOp::Rem | BinaryOp::And) { line.step } else { code.like(line.step, 0) }, holds))
    }

    /// Whether the line counts by one from a multiple of its own length.
    fn is_aligned(&self, code: &Code, line: Line) -> bool {
        code.known(line.step) == Some(1) && code.zeros(line.first) >= self.reach.next_power_of_two().ilog2()
    }

    /// The condition on which the line of an integer does not wrap.
    pub fn stays_in_range(&self, code: &mut Code, value: ValueId, line: Line) -> Option<Node> {
        let dtype: DType = self.kernel.function.ty(value).dtype();
        let ((least, greatest), bounds) = (dtype.int_bounds(), self.kernel.ranges.get(value));
        let step = i128::from(code.known_signed(line.step)?);
        let span = step * i128::from(self.reach - 1);
        if self.is_aligned(code, line) || bounds.greatest - bounds.least + step.abs() <= greatest - least {
            Some(code.truth(true))
        } else if span.abs() > (greatest - least) / 2 {
            None
        } else if step > 0 {
            Some(code.compare_to(by_type(dtype, ["", "sle", "ule"]), line.first, (greatest - span) as i64))
        } else {
            Some(code.compare_to(by_type(dtype, ["", "sge", "uge"]), line.first, (least - span) as i64))
        }
    }
}

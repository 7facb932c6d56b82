//! Reductions and scans: a combiner applied from vector to vector, and between the lanes of one vector.

use rustc_hash::FxHashMap;
use rutile_ir::{BinaryOp, Block, DType, Op, Scalar, ValueId};

use super::position::Position;
use super::scalars::Scalars;
use super::{Kernel, arithmetic, convert};
use crate::llvm::{Code, Kind, Node, Nodes};
use crate::schedule::{Fold, Home};

pub struct Combiner<'a> {
    kernel: &'a Kernel<'a>,
    pub fold: &'a Fold,
    block: &'a Block,
    /// The scalars that it reads from outside.
    captured: FxHashMap<ValueId, Node>,
    /// If it is one operation with an identity, these two.
    simple: Option<(BinaryOp, Scalar)>,
}

fn identity(op: BinaryOp, dtype: DType) -> Option<Scalar> {
    use BinaryOp::*;
    Some(match (op, dtype.is_float()) {
        (Add, true) => Scalar::float(dtype, -0.0),
        (Min | Max, true) => Scalar::float(dtype, f64::NAN),
        (MinNan, true) => Scalar::float(dtype, f64::INFINITY),
        (MaxNan, true) => Scalar::float(dtype, f64::NEG_INFINITY),
        (Add | Or | Xor, false) => Scalar::int(dtype, 0),
        (Mul, _) => Scalar::int(dtype, 1),
        (And, false) => Scalar::int(dtype, -1),
        (Min, false) => Scalar::int(dtype, dtype.int_bounds().1),
        (Max, false) => Scalar::int(dtype, dtype.int_bounds().0),
        _ => return None,
    })
}

/// Takes each lane from `then` where the mask is true. The mask may be a scalar.
fn blend(code: &mut Code, mask: Node, then: &[Node], otherwise: &[Node]) -> Nodes {
    let mask = if code.lanes(mask) == 1 { code.splat(mask, code.lanes(then[0])) } else { mask };
    then.iter().zip(otherwise).map(|(&then, &otherwise)| code.select(mask, then, otherwise)).collect()
}

fn shuffled(code: &mut Code, vectors: &[Node], picks: impl Iterator<Item = u32> + Clone) -> Nodes {
    vectors.iter().map(|&vector| code.shuffle(vector, vector, picks.clone())).collect()
}

impl<'a> Combiner<'a> {
    pub fn new(code: &mut Code, kernel: &'a Kernel<'a>, scalars: &mut Scalars, fold: &'a Fold) -> Combiner<'a> {
        let function = kernel.function;
        let block = &function[fold.combiner];
        let mut inside = block.params.to_vec();
        inside.extend(block.insts.iter().flat_map(|&inst| &function[inst].results));
        let read =
            block.insts.iter().flat_map(|&inst| function[inst].op.operands()).chain(block.yields.iter().copied());
        let outside = read.filter(|value| !inside.contains(value));
        let captured = outside.map(|value| (value, scalars.get(code, kernel, value))).collect();
        let simple = match (&block.params[..], function.defining_op(block.yields[0])) {
            (&[left, right], Some(&Op::Binary(op, a, b))) if [a, b] == [left, right] || [b, a] == [left, right] => {
                identity(op, function.ty(a).dtype()).map(|identity| (op, identity))
            }
            _ => None,
        };
        Combiner { kernel, fold, block, captured, simple }
    }

    pub fn has_identity(&self) -> bool {
        self.simple.is_some()
    }

    pub fn combine(&self, code: &mut Code, left: &[Node], right: &[Node]) -> Nodes {
        if let Some((op, identity)) = self.simple {
            return Nodes::from_slice(&[arithmetic::binary(code, op, identity.dtype(), left[0], right[0])]);
        }
        let (function, width) = (self.kernel.function, code.lanes(left[0]));
        let mut values = self.captured.clone();
        values.extend(self.block.params.iter().copied().zip(left.iter().chain(right).copied()));
        let widened = |code: &mut Code, node| if code.lanes(node) == 1 { code.splat(node, width) } else { node };
        for &inst in &self.block.insts {
            let (op, result) = (&function[inst].op, function[inst].results[0]);
            let operands: Nodes = op.operands().iter().map(|operand| widened(code, values[operand])).collect();
            values.insert(result, arithmetic::apply(code, self.kernel, op, result, &operands));
        }
        self.block.yields.iter().map(|value| widened(code, values[value])).collect()
    }

    /// Accumulators that have seen nothing. Without an identity their value is never used.
    pub fn empty(&self, code: &mut Code, width: u32) -> Nodes {
        let bits = self.simple.map_or(0, |(_, identity)| identity.bits() as i64);
        let kinds = self.block.yields.iter().map(|&value| Kind::of(self.kernel.function.ty(value).element));
        kinds.map(|kind| code.constant(kind.times(width), bits)).collect()
    }

    /// Combines, unless the fold has only just begun.
    fn extend(&self, code: &mut Code, at: &Position, so_far: &[Node], inputs: &[Node]) -> Nodes {
        let (combined, counter) = (self.combine(code, so_far, inputs), at.counter(code, self.fold.axis));
        let has_begun = code.compare_to("ne", counter, 0);
        blend(code, has_begun, &combined, inputs)
    }

    /// As `extend`, for accumulators that began as `empty`.
    fn extend_empty(&self, code: &mut Code, at: &Position, so_far: &[Node], inputs: &[Node]) -> Nodes {
        if self.has_identity() { self.combine(code, so_far, inputs) } else { self.extend(code, at, so_far, inputs) }
    }

    /// One step along an axis other than the vector axis. The totals are in scratch, and it gives their new values.
    pub fn fold_across(&self, code: &mut Code, at: &Position, inputs: &[Node]) -> Nodes {
        let accesses: Vec<_> =
            self.fold.totals.iter().filter_map(Home::place).map(|place| at.access(code, place)).collect();
        let so_far: Nodes = accesses.iter().map(|access| access.load(code, None).vector(code, at.width)).collect();
        let totals = self.extend(code, at, &so_far, inputs);
        accesses.iter().zip(&totals).for_each(|(access, &total)| access.store(code, total.into()));
        totals
    }

    /// One step of a reduction along the vector axis, in which each lane keeps a total of its own.
    pub fn accumulate(&self, code: &mut Code, at: &Position, totals: &[Node], inputs: &[Node]) -> Nodes {
        let next = self.extend_empty(code, at, totals, inputs);
        blend(code, at.active.node, &next, totals)
    }

    /// Folds the first `count` lanes down to `width`, by halves.
    pub fn across_lanes(&self, code: &mut Code, mut totals: Nodes, mut count: u32, width: u32) -> Nodes {
        while code.lanes(totals[0]) > width {
            let half = code.lanes(totals[0]) / 2;
            let (low, high) = (shuffled(code, &totals, 0..half), shuffled(code, &totals, half..2 * half));
            let combined = self.combine(code, &low, &high);
            let is_paired =
                code.sequence(Kind::Int(1), (half..2 * half).map(|lane| (lane < count || self.has_identity()).into()));
            (totals, count) = (blend(code, is_paired, &combined, &low), half);
        }
        totals
    }

    /// Folds each vector to a scalar, in the order of [`Combiner::across_lanes`]. Two vectors share each step, so their
    /// count must be a power of two and no more than their lanes. The combiner must have an identity.
    pub fn across_lanes_of_each(&self, code: &mut Code, mut vectors: Nodes) -> Vec<Nodes> {
        let (count, width) = (vectors.len() as u32, code.lanes(vectors[0]));
        for half in (0..width.ilog2()).rev().map(|power| 1 << power) {
            let merge = |pair: &[Node]| {
                // Each run of twice `half` lanes takes its first half from one vector, and its second from the other.
                let picks = (0..width).map(|lane| if lane & half == 0 { lane } else { width + lane - half });
                let [low, high] = [0, half]
                    .map(|start| code.shuffle(pair[0], pair[pair.len() - 1], picks.clone().map(|at| at + start)));
                self.combine(code, &[low], &[high])[0]
            };
            vectors = vectors.chunks(2).map(merge).collect();
        }
        let lanes = (0..count).map(|place| place.reverse_bits() >> (u32::BITS - width.ilog2()));
        lanes.map(|lane| shuffled(code, &vectors, lane..lane + 1)).collect()
    }

    /// Whether [`Combiner::repeated`] applies.
    pub fn has_closed_form(&self) -> bool {
        self.simple.is_some_and(|(op, _)| !matches!(op, BinaryOp::Mul | BinaryOp::Xor))
    }

    /// Folds `count` copies of a scalar into a total. The count is signed, and below one means none.
    pub fn repeated(&self, code: &mut Code, total: Node, mut value: Node, count: Node) -> Node {
        if let Some((BinaryOp::Add, identity)) = self.simple {
            let copies = convert::cast(code, self.kernel.machine, count, DType::I64, identity.dtype());
            value = arithmetic::binary(code, BinaryOp::Mul, identity.dtype(), value, copies);
        }
        let (any, combined) = (code.compare_to("sgt", count, 0), self.combine(code, &[total], &[value]));
        code.select(any, combined[0], total)
    }

    /// Scans a vector in log2(width) steps and puts `carry` before it. Gives the results and the next carry.
    pub fn scan_along(&self, code: &mut Code, at: &Position, carry: &[Node], inputs: &[Node]) -> (Nodes, Nodes) {
        let (width, mut totals) = (at.width, Nodes::from_slice(inputs));
        for distance in (0..width.ilog2()).map(|power| 1 << power) {
            totals = if self.has_identity() {
                let empty = self.empty(code, width)[0];
                let earlier = code.shuffle(empty, totals[0], width - distance..2 * width - distance);
                self.combine(code, &[earlier], &totals)
            } else {
                let earlier = shuffled(code, &totals, (0..width).map(|lane| (lane + width - distance) % width));
                let combined = self.combine(code, &earlier, &totals);
                let has_earlier = code.sequence(Kind::Int(1), (0..width).map(|lane| (lane >= distance).into()));
                blend(code, has_earlier, &combined, &totals)
            };
        }
        let results = self.extend_empty(code, at, carry, &totals);
        let last = std::iter::repeat_n(width - 1, width as usize);
        if !self.has_identity() {
            let carry = shuffled(code, &results, last);
            return (results, carry);
        }
        // This way the next vector waits for one operation, and not for a shuffle as well.
        let sum = shuffled(code, &totals, last);
        (results, self.combine(code, carry, &sum))
    }
}

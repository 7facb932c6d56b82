//! What reductions and scans share: partial results that may be empty, and the combiner that joins them.

use rustc_hash::FxHashMap;
use rutile_ir::{Axis, BinaryOp, BlockId, DType, Function, Op, Scalar, ValueId};

use super::lanewise::{Args, immediate};
use super::{Lanes, Lowering};
use crate::emit::{FALSE, TRUE, ZERO, class_of};
use crate::layout::Layout;
use crate::thread::{Operand, Shuffle};

/// The fold of some elements: a lane for each input, and last a predicate that is false if there were none.
pub type Partial = Args;

/// A partial result for each register of a layout.
pub struct Partials {
    pub layout: Layout,
    pub each: Vec<Partial>,
}

pub struct Combiner {
    block: BlockId,
    /// Those of a [`Partial`].
    dtypes: Vec<DType>,
    /// Known only of single commutative operations. It then stands for an empty result, which saves the predicate.
    identity: Option<Operand>,
}

impl Combiner {
    pub fn new(function: &Function, block: BlockId) -> Combiner {
        let dtypes = function[block].yields.iter().map(|&value| function.ty(value).dtype());
        Combiner {
            block,
            dtypes: dtypes.chain([DType::Bool]).collect(),
            identity: identity(function, block).map(immediate),
        }
    }

    /// Whether swapping the sides is known to give the same bits.
    pub fn commutes(&self) -> bool {
        self.identity.is_some()
    }

    pub fn empty(&self) -> Partial {
        Partial::from_elem(ZERO, self.dtypes.len())
    }

    /// One tile for each part of a [`Partial`].
    pub fn split(&self, partials: &[Partial]) -> Vec<(DType, Lanes)> {
        let part = |(at, &dtype): (usize, &DType)| (dtype, partials.iter().map(|partial| partial[at]).collect());
        self.dtypes.iter().enumerate().map(part).collect()
    }
}

/// The inverse of [`Combiner::split`].
pub fn join(tiles: &[Lanes]) -> Vec<Partial> {
    (0..tiles[0].len()).map(|register| tiles.iter().map(|lanes| lanes[register]).collect()).collect()
}

fn identity(function: &Function, block: BlockId) -> Option<Scalar> {
    let (&[left, right], &[result]) = (&function[block].params[..], &function[block].yields[..]) else { return None };
    let Op::Binary(op, a, b) = *function.defining_op(result)? else { return None };
    let dtype = function.ty(result).dtype();
    let identity = match (op, dtype.is_float()) {
        _ if [a, b] != [left, right] && [a, b] != [right, left] => return None,
        (BinaryOp::Add, true) => Scalar::float(dtype, -0.0),
        (BinaryOp::Min | BinaryOp::Max, true) => Scalar::float(dtype, f64::NAN),
        (BinaryOp::MinNan, _) => Scalar::float(dtype, f64::INFINITY),
        (BinaryOp::MaxNan, _) => Scalar::float(dtype, f64::NEG_INFINITY),
        (BinaryOp::Add | BinaryOp::Or | BinaryOp::Xor, _) => Scalar::int(dtype, 0),
        (BinaryOp::Mul, _) => Scalar::int(dtype, 1),
        (BinaryOp::And, _) => Scalar::int(dtype, -1),
        (BinaryOp::Min, _) => Scalar::int(dtype, dtype.int_bounds().1),
        (BinaryOp::Max, _) => Scalar::int(dtype, dtype.int_bounds().0),
        _ => return None,
    };
    Some(identity)
}

/// How many results of other warps a thread takes into its own registers before lanes share the work instead.
const PARTIALS_PER_THREAD: usize = 16;

/// The layout in which every warp holds all the partial results that the index bits `across` tell apart. `rest` is
/// the layout of what remains without them.
pub fn gathered(rest: &Layout, across: u32) -> Layout {
    let fits = rest.registers() << across.count_ones() <= PARTIALS_PER_THREAD;
    rest.with(across, if fits { 0 } else { usize::MAX })
}

impl Lowering<'_> {
    /// Each element on its own. The padding of `skipped` is empty.
    pub(super) fn partials(
        &mut self,
        combiner: &Combiner,
        inputs: &[ValueId],
        layout: &Layout,
        skipped: Option<Axis>,
    ) -> Partials {
        let mut tiles: Vec<Lanes> = inputs.iter().map(|&input| self.get(input, layout)).collect();
        tiles.push(vec![TRUE; layout.registers()].into());
        let inside = self.is_element(&self.function.ty(inputs[0]).shape, layout, skipped);
        let each =
            join(&tiles).into_iter().zip(inside).map(|(partial, inside)| self.only_if(combiner, partial, inside));
        Partials { each: each.collect(), layout: layout.clone() }
    }

    /// `partial` where `condition` holds, and elsewhere an empty result.
    pub(super) fn only_if(&mut self, combiner: &Combiner, mut partial: Partial, condition: Operand) -> Partial {
        let last = partial.len() - 1;
        match combiner.identity {
            Some(identity) => {
                partial[0] = self.emit.select(class_of(combiner.dtypes[0]), condition, partial[0], identity)
            }
            None => partial[last] = self.emit.both(partial[last], condition),
        }
        partial
    }

    pub(super) fn shuffle_partial(&mut self, mode: Shuffle, partial: &Partial, lane: Operand) -> Partial {
        partial.iter().map(|&part| self.emit.shuffle(mode, part, lane)).collect()
    }

    pub(super) fn combine(&mut self, combiner: &Combiner, left: &Partial, right: &Partial) -> Partial {
        let last = left.len() - 1;
        if left[last] == FALSE || right[last] == FALSE {
            return if left[last] == FALSE { right } else { left }.clone();
        }
        let mut combined = self.run_combiner(combiner.block, left[..last].iter().chain(&right[..last]).copied());
        for (at, lane) in combined.iter_mut().enumerate() {
            let class = class_of(combiner.dtypes[at]);
            let given_left = self.emit.select(class, right[last], *lane, left[at]);
            *lane = self.emit.select(class, left[last], given_left, right[at]);
        }
        combined.push(self.emit.either(left[last], right[last]));
        combined
    }

    fn run_combiner(&mut self, block: BlockId, args: impl Iterator<Item = Operand>) -> Args {
        let function = self.function;
        let mut local: FxHashMap<ValueId, Operand> = function[block].params.iter().copied().zip(args).collect();
        let read = |lowering: &Self, local: &FxHashMap<_, _>, values: &[ValueId]| -> Args {
            values.iter().map(|value| local.get(value).copied().unwrap_or_else(|| lowering.scalar(*value))).collect()
        };
        for &inst in &function[block].insts {
            let (op, result) = (&function[inst].op, function[inst].results[0]);
            let args = read(self, &local, &op.operands());
            local.insert(result, self.lanewise(op, result, &args));
        }
        read(self, &local, &function[block].yields)
    }
}

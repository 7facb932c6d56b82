//! Emits contractions: the loops around `dot` of a matrix product and of attention.
//!
//! Each tile here has two of the domain's axes, so its expressions are emitted with only those in sight.

use rutile_ir::{
    Access, Axis, BinaryOp, Comparison, DType, MathFn, Op, Padding, Precision, Scalar, ValueId, Values, Window,
};

use super::indices::width;
use super::{AxisSet, Emitter, Scope};
use crate::Expr;
use crate::body::{Guard, Kind, Load, NodeId};
use crate::contraction::{Contraction, Form};
use crate::expr::VarId;
use crate::tensor::Lanewise;

/// For each query, the greatest score so far, the sum of the weights and the weighted sum of the values. The last two
/// are relative to the first.
struct Softmax {
    greatest: ValueId,
    total: ValueId,
    sums: ValueId,
}

fn both([a, b]: [usize; 2]) -> AxisSet {
    1 << a | 1 << b
}

impl Emitter<'_> {
    /// Computes the program's contractions, which are all of one form, and leaves the axes of their results in sight.
    pub(super) fn contract(&mut self, how: &Contraction) {
        self.builder.function_mut().num_stages = how.num_stages;
        let nodes = self.program.body.nodes.iter().filter_map(|(id, node)| match &node.kind {
            Kind::Contract(_, operands) => Some((id, &operands[..])),
            _ => None,
        });
        let (nodes, operands): (Vec<NodeId>, Vec<&[NodeId]>) = nodes.unzip();
        let tiled: Vec<usize> = self.axes(self.tiled()).collect();
        let results = match (how.form, &tiled[..]) {
            (Form::Product(precision), &[rows, depth, columns]) => {
                self.products(&operands, [rows, depth, columns], precision)
            }
            (Form::Attention { scale, turns_scores }, &[queries, width, keys, columns]) => operands
                .iter()
                .map(|it| self.attention(it, [queries, width, keys, columns], scale, turns_scores))
                .collect(),
            _ => unreachable!("a contraction's tile has the axes of its form"),
        };
        self.in_sight = !self.reduced;
        nodes.into_iter().zip(results).for_each(|(node, result)| self.scope.nodes[node] = Some(result));
    }

    /// Builds a whole tile over two axes.
    fn matrix(&mut self, axes: [usize; 2], build: impl FnOnce(&mut Self) -> ValueId) -> ValueId {
        let inside = Scope { blocks: self.scope.blocks.clone(), ..Scope::default() };
        let outside = (std::mem::replace(&mut self.scope, inside), std::mem::replace(&mut self.in_sight, both(axes)));
        let tile = build(self);
        (self.scope, self.in_sight) = outside;
        self.builder.broadcast_to(tile, &axes.map(|axis| self.extents[axis]))
    }

    fn filled(&mut self, value: f64, shape: &[u32]) -> ValueId {
        let value = self.builder.float(DType::F32, value);
        self.builder.broadcast_to(value, shape)
    }

    /// An operand of `dot`, which is zero past the ends of the reduced axes. Padding with zeros becomes the mask of
    /// its load, since the back ends have faster ways to multiply what is only loaded.
    fn factor(&mut self, node: NodeId, axes: [usize; 2]) -> ValueId {
        let nodes = &self.program.body.nodes;
        let (mut inner, mut guard) = (node, Guard::new());
        while let Kind::Apply(Lanewise::Select, choice) = &nodes[inner].kind
            && let (Kind::Test(test), Kind::Constant(otherwise)) = (&nodes[choice[0]].kind, &nodes[choice[2]].kind)
            && *otherwise == Scalar::int(otherwise.dtype(), 0)
        {
            guard.push(test.clone());
            inner = choice[1];
        }
        self.matrix(axes, |this| {
            let Kind::Load(load) = &nodes[inner].kind else {
                this.compute([node]);
                let Some(mask) = this.mask(both(axes) & this.reduced, &[]) else { return this.value(node) };
                let zero = this.builder.int(nodes[node].dtype, 0);
                return this.builder.select(mask, this.value(node), zero);
            };
            guard.extend(load.guard.iter().cloned());
            if let Some(tile) = guard.is_empty().then(|| this.window(load, axes)).flatten() {
                return tile;
            }
            let (pointer, mask) =
                (this.pointer(this.parameters[load.buffer], &load.address), this.mask(both(axes), &guard));
            this.builder.load(pointer, mask, None, Access::PLAIN)
        })
    }

    /// Loads a tile of a whole matrix as a window, if the matrix lies as a window's tensor must.
    fn window(&mut self, load: &Load<usize>, axes: [usize; 2]) -> Option<ValueId> {
        self.program.contraction()?.loads_windows.then_some(())?;
        let (base, varying) = (self.parameters[load.buffer], load.address.by_variables().1);
        let stride = |axis: usize| {
            let lane = Expr::var(VarId::Lane(axis), &i64::from(self.extents[axis]).into());
            varying.iter().find(|(factors, _)| factors.len() == 1 && lane.as_atom() == factors.first()).map(|it| &it.1)
        };
        let is_turned = stride(axes[0])?.is(1);
        let [outer, inner] = if is_turned { [axes[1], axes[0]] } else { axes };
        let (pitch, extents) = (stride(outer)?.clone(), [outer, inner].map(|axis| &self.program.axes[axis].extent));
        let [row, column] = [outer, inner].map(|axis| &self.program.axes[axis].extent - &self.inside[axis] - 1);
        let bytes = u64::from(self.builder.ty(base).element.pointee()?.bytes());
        let is_aligned = self.builder.function().params[load.buffer].facts.multiple_of >= Window::ALIGNMENT
            && (pitch.content() * bytes).is_multiple_of(Window::ALIGNMENT.into());
        let is_whole = load.address == &row * &pitch + &column && extents[1].is_at_most(&pitch);
        (is_aligned && is_whole && width(&[&row, &column, &pitch]) == DType::I32).then_some(())?;

        let start = |axis: usize| Expr::var(VarId::Block(axis), &self.counts[axis]) * i64::from(self.extents[axis]);
        let offsets = [outer, inner].map(start).iter().map(|start| self.integer(start, DType::I32)).collect();
        let extents = extents.iter().map(|extent| self.integer(extent, DType::I32)).collect();
        let window =
            Window { base, extents, strides: Values::from_slice(&[self.integer(&pitch, DType::I64)]), offsets };
        let tile = self.builder.load_window(window, &[outer, inner].map(|axis| self.extents[axis]), Padding::Zero);
        Some(if is_turned { self.turned(tile) } else { tile })
    }

    /// Runs `body` on each block of the reduced axes.
    fn each_block(&mut self, initial: &[ValueId], body: impl FnOnce(&mut Self, &[ValueId]) -> Values) -> Values {
        if self.block_count(self.reduced).is(1) { body(self, initial) } else { self.pass(&[], initial, body) }
    }

    fn products(&mut self, factors: &[&[NodeId]], [rows, depth, columns]: [usize; 3], precision: Precision) -> Values {
        let zero = self.filled(0.0, &[self.extents[rows], self.extents[columns]]);
        self.each_block(&vec![zero; factors.len()], |this, sums| {
            let add = |(factors, &sum): (&&[NodeId], &ValueId)| {
                let (left, right) = (this.factor(factors[0], [rows, depth]), this.factor(factors[1], [depth, columns]));
                this.builder.dot(left, right, sum, precision)
            };
            factors.iter().zip(sums).map(add).collect()
        })
    }

    fn turned(&mut self, tile: ValueId) -> ValueId {
        self.builder.permute(tile, &[Axis(1), Axis(0)])
    }

    /// One pass over the keys, which rescales its sums whenever it meets a greater score.
    fn attention(&mut self, operands: &[NodeId], axes: [usize; 4], scale: Scalar, turns_scores: bool) -> ValueId {
        let [queries, width, keys, columns] = axes;
        let [height, _, length, breadth] = axes.map(|axis| self.extents[axis]);
        let query = self.factor(operands[0], [queries, width]);
        let query = if turns_scores { self.turned(query) } else { query };
        let initial = [(f64::NEG_INFINITY, 1), (0.0, 1), (0.0, breadth)];
        let initial = initial.map(|(value, extent)| self.filled(value, &[height, extent]));
        let last = self.each_block(&initial, |this, before| {
            let (visible, bias) = this.visibility(operands.get(3).copied(), [queries, keys]);
            let step = |this: &mut Self| {
                let key = this.factor(operands[1], [width, keys]);
                let scores = if turns_scores {
                    let (key, zero) = (this.turned(key), this.filled(0.0, &[length, height]));
                    let scores = this.builder.dot(key, query, zero, Precision::Ieee);
                    this.turned(scores)
                } else {
                    let zero = this.filled(0.0, &[height, length]);
                    this.builder.dot(query, key, zero, Precision::Ieee)
                };
                let scale = this.builder.constant(scale);
                let mut scores = this.builder.mul(scores, scale);
                scores = bias.map_or(scores, |bias| this.builder.add(scores, bias));
                if let Some(visible) = visible {
                    let hidden = this.builder.float(DType::F32, f64::NEG_INFINITY);
                    scores = this.builder.select(visible, scores, hidden);
                }
                let value = this.factor(operands[2], [keys, columns]);
                let before = Softmax { greatest: before[0], total: before[1], sums: before[2] };
                let Softmax { greatest, total, sums } = this.weigh(before, scores, value);
                Values::from_slice(&[greatest, total, sums])
            };
            match visible.filter(|_| operands.len() > 3 && !this.counts[keys].is(1)) {
                Some(visible) => this.unless_dead(visible, before, step),
                None => step(this),
            }
        });
        // A query that sees no key gives zeros, as in eager mode.
        let builder = &mut self.builder;
        let [zero, one] = [0.0, 1.0].map(|number| builder.float(DType::F32, number));
        let is_blind = builder.compare(Comparison::Eq, last[1], zero);
        let total = builder.select(is_blind, one, last[1]);
        let share = builder.div(one, total);
        builder.mul(last[2], share)
    }

    /// Which scores of a block count, unless all do, and what is added to them.
    fn visibility(&mut self, mask: Option<NodeId>, axes: [usize; 2]) -> (Option<ValueId>, Option<ValueId>) {
        let given = mask.map(|mask| {
            self.matrix(axes, |this| {
                this.compute([mask]);
                this.value(mask)
            })
        });
        let bias = given.filter(|&given| self.builder.dtype(given) != DType::Bool);
        let visible = bias.map_or(given, |bias| {
            let hidden = self.builder.float(DType::F32, f64::NEG_INFINITY);
            Some(self.builder.compare(Comparison::Ne, bias, hidden))
        });
        let inside = self.inside[axes[1]].clone();
        let inside = (!inside.is_nonnegative()).then(|| self.matrix(axes, |this| this.test(&inside)));
        (visible.into_iter().chain(inside).reduce(|a, b| self.builder.and(a, b)), bias)
    }

    /// Takes `step` only if some lane is visible.
    fn unless_dead(&mut self, visible: ValueId, before: &[ValueId], step: impl FnOnce(&mut Self) -> Values) -> Values {
        let lanes = self.builder.cast(visible, DType::I32);
        let any =
            [Axis(1), Axis(0)].into_iter().fold(lanes, |any, axis| self.builder.reduce_by(BinaryOp::Or, any, axis));
        let condition = self.builder.cast(any, DType::Bool);
        let (then, otherwise) = (self.builder.new_block([]), self.builder.block(Vec::new(), |_, _| before.into()));
        self.builder.enter(then);
        self.builder.function_mut()[then].yields = step(self);
        self.builder.leave();
        let types: Vec<_> = before.iter().map(|&value| self.builder.ty(value).clone()).collect();
        self.builder.inst(Op::If { condition, then, otherwise }, types)
    }

    fn weigh(&mut self, before: Softmax, scores: ValueId, value: ValueId) -> Softmax {
        let builder = &mut self.builder;
        let greatest = builder.reduce_by(BinaryOp::Max, scores, Axis(1));
        let greatest = builder.expand_dims(greatest, Axis(1));
        let greatest = builder.max(before.greatest, greatest);
        // Until a key is visible there is no greatest score to subtract.
        let [nothing, zero] = [f64::NEG_INFINITY, 0.0].map(|number| builder.float(DType::F32, number));
        let is_blind = builder.compare(Comparison::Eq, greatest, nothing);
        let shift = builder.select(is_blind, zero, greatest);
        let [decay, weights] = [before.greatest, scores].map(|scores| {
            let shifted = builder.sub(scores, shift);
            builder.math(MathFn::Exp, &[shifted])
        });
        let total = builder.reduce_by(BinaryOp::Add, weights, Axis(1));
        let total = builder.expand_dims(total, Axis(1));
        let (total, sums) = (builder.fma(before.total, decay, total), builder.mul(before.sums, decay));
        let weights = builder.cast(weights, builder.dtype(value));
        Softmax { greatest, total, sums: builder.dot(weights, value, sums, Precision::Ieee) }
    }
}

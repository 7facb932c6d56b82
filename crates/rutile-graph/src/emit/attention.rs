//! Emits attention: one pass over the keys, which rescales its sums whenever it meets a greater score.

use std::f64::consts::LOG2_E;

use rutile_ir::{Axis, BinaryOp, Comparison, DType, MathFn, Op, Precision, Scalar, ValueId, Values};

use super::Emitter;
use super::indices::width;
use crate::Expr;
use crate::body::{Kind, NodeId};
use crate::contraction::Attention;
use crate::expr::{Var, VarId};
use crate::tensor::Lanewise;

/// One attention of a program.
#[derive(Clone, Copy)]
struct Pass {
    how: Attention,
    /// The queries, the width, the keys and the columns.
    axes: [usize; 4],
    query: ValueId,
    key: NodeId,
    value: NodeId,
    mask: Option<NodeId>,
    live: Option<NodeId>,
    score: Option<NodeId>,
    /// Whether the scores are scaled to be powers of two, which saves a multiplication. An added mask might overflow so.
    is_binary: bool,
}

impl Emitter<'_> {
    pub(super) fn attention(&mut self, operands: &[NodeId], axes: [usize; 4], how: Attention) -> ValueId {
        let [queries, width, _, columns] = axes;
        let query = self.factor(operands[0], [queries, width]);
        let query = if how.turns_scores { self.turned(query) } else { query };
        let mut extras = operands[3..].iter().copied();
        let [mask, live, score] = how.extras.map(|is_given| is_given.then(|| extras.next()).flatten());
        let adds = mask.is_some_and(|mask| self.program.body.nodes[mask].dtype != DType::Bool);
        let is_binary = !how.turns_scores && !adds && score.is_none() && how.scale.as_f64().abs() * LOG2_E <= 1.0;
        let pass = Pass { how, axes, query, key: operands[1], value: operands[2], mask, live, score, is_binary };

        // For each query, the greatest score so far, the sum of the weights and the weighted sum of the values. The last
        // two are relative to the first.
        let initial = [(f64::NEG_INFINITY, 1), (0.0, 1), (0.0, self.extents[columns])];
        let initial = initial.map(|(value, extent)| self.filled(value, &[self.extents[queries], extent]));
        let last = match self.clear_and_seen(&pass).filter(|_| !how.turns_scores) {
            Some([clear, seen]) => {
                let sums =
                    self.between([&Expr::ZERO, &clear], &initial, |this, sums| this.step(&pass, sums, None, None));
                self.between([&clear, &seen], &sums, |this, sums| this.masked_step(&pass, sums))
            }
            None => self.each_block(&initial, |this, sums| this.masked_step(&pass, sums)),
        };
        // A query that sees no key gives zeros, as in eager mode.
        let builder = &mut self.builder;
        let [zero, one] = [0.0, 1.0].map(|number| builder.float(DType::F32, number));
        let is_blind = builder.compare(Comparison::Eq, last[1], zero);
        let total = builder.select(is_blind, one, last[1]);
        let share = builder.div(one, total);
        builder.mul(last[2], share)
    }

    /// If each query sees the keys up to some place: how many blocks of them all of a tile's queries see whole, and how
    /// many any of them sees at all.
    fn clear_and_seen(&self, pass: &Pass) -> Option<[Expr; 2]> {
        let [queries, _, keys, _] = pass.axes;
        let (extent, length) = (&self.program.axes[keys].extent, Expr::from(i64::from(self.extents[keys])));
        let (whole, all) = (extent.floor_div(&length), self.counts[keys].clone());
        (pass.live.is_none() && pass.score.is_none() && !all.is(1)).then_some(())?;
        let Some(mask) = pass.mask else { return Some([whole, all]) };
        let Kind::Test(test) = &self.program.body.nodes[mask].kind else { return None };
        let last_key = test + (extent - &self.inside[keys] - 1);
        let at_lane = |lane: u32| {
            last_key.substitute(&|var: &Var| match var.id == VarId::Lane(queries) {
                true => i64::from(lane).into(),
                false => var.into(),
            })
        };
        let [first, last] = [0, self.extents[queries] - 1].map(at_lane);
        let is_between = first.is_at_most(&last_key) && last_key.is_at_most(&last);
        (self.dependence(&last_key) & self.reduced == 0 && is_between).then_some(())?;
        let blocks = [(first + 1).floor_div(&length).lesser(&whole), (last + 1).ceil_div(&length).lesser(&all)];
        Some(blocks.map(|count| count.greater(&Expr::ZERO)))
    }

    /// Runs `body` on some blocks of the keys.
    fn between(
        &mut self,
        ends: [&Expr; 2],
        initial: &[ValueId],
        body: impl FnOnce(&mut Self, &[ValueId]) -> Values,
    ) -> Values {
        if ends[0] == ends[1] {
            return initial.into();
        }
        let dtype = width(&[&self.block_count(self.reduced)]);
        let ([start, stop], step) = (ends.map(|end| self.exactly(end, dtype)), self.builder.int(dtype, 1));
        self.counted([start, stop, step], initial, |this, block, sums| {
            this.enter_blocks(block, this.reduced);
            body(this, sums)
        })
    }

    /// A step that hides what the mask does, and is skipped if that is the whole block.
    fn masked_step(&mut self, pass: &Pass, before: &[ValueId]) -> Values {
        let axes = [pass.axes[0], pass.axes[2]];
        if let Some(live) = pass.live {
            let is_live = self.of_whole_tile(live, axes);
            return self.only_if(is_live, before, |this| {
                let (visible, bias) = this.visibility(pass.mask, axes);
                this.step(pass, before, visible, bias)
            });
        }
        let (visible, bias) = self.visibility(pass.mask, axes);
        // On a GPU a fold in the loop would keep other warps from loading ahead.
        let Some(lanes) =
            visible.filter(|_| pass.how.turns_scores && pass.mask.is_some() && !self.counts[axes[1]].is(1))
        else {
            return self.step(pass, before, visible, bias);
        };
        let lanes = self.builder.cast(lanes, DType::I32);
        let any =
            [Axis(1), Axis(0)].into_iter().fold(lanes, |any, axis| self.builder.reduce_by(BinaryOp::Or, any, axis));
        let is_live = self.builder.cast(any, DType::Bool);
        self.only_if(is_live, before, |this| this.step(pass, before, visible, bias))
    }

    /// The scalar of a node that is the same in every lane of a tile, whose first lane always lies inside.
    fn of_whole_tile(&mut self, node: NodeId, axes: [usize; 2]) -> ValueId {
        let inside = self.inside.clone();
        axes.iter().for_each(|&axis| self.inside[axis] = Expr::ZERO);
        let value = self.with_sight(0, |this| {
            this.compute([node]);
            this.value(node)
        });
        self.inside = inside;
        value
    }

    pub(super) fn only_if(
        &mut self,
        condition: ValueId,
        before: &[ValueId],
        step: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let (then, otherwise) = (self.builder.new_block([]), self.builder.block(Vec::new(), |_, _| before.into()));
        let outside = self.scope.clone();
        self.builder.enter(then);
        self.builder.function_mut()[then].yields = step(self);
        self.builder.leave();
        self.scope = outside;
        let types: Vec<_> = before.iter().map(|&value| self.builder.ty(value).clone()).collect();
        self.builder.inst(Op::If { condition, then, otherwise }, types)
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

    /// Takes one block of keys into the sums.
    fn step(&mut self, pass: &Pass, before: &[ValueId], visible: Option<ValueId>, bias: Option<ValueId>) -> Values {
        let [queries, width, keys, columns] = pass.axes;
        let (key, [height, length]) =
            (self.factor(pass.key, [width, keys]), [queries, keys].map(|it| self.extents[it]));
        let scores = if pass.how.turns_scores {
            let (key, zero) = (self.turned(key), self.filled(0.0, &[length, height]));
            let scores = self.builder.dot(key, pass.query, zero, Precision::Ieee);
            self.turned(scores)
        } else {
            let zero = self.filled(0.0, &[height, length]);
            self.builder.dot(pass.query, key, zero, Precision::Ieee)
        };
        let scale = pass.how.scale.as_f64() * if pass.is_binary { LOG2_E } else { 1.0 };
        let scale = self.builder.constant(Scalar::float(DType::F32, scale));
        let mut scores = self.builder.mul(scores, scale);
        scores = bias.map_or(scores, |bias| self.builder.add(scores, bias));
        scores = pass.score.map_or(scores, |score| self.modified(score, scores, [queries, keys]));
        if let Some(visible) = visible {
            let hidden = self.builder.float(DType::F32, f64::NEG_INFINITY);
            scores = self.builder.select(visible, scores, hidden);
        }
        let value = self.factor(pass.value, [keys, columns]);
        self.weigh(pass, before, scores, value)
    }

    /// What the user's function makes of the scores. The checks that depend on the key are made here.
    fn modified(&mut self, score: NodeId, scores: ValueId, axes: [usize; 2]) -> ValueId {
        self.matrix(axes, |this| {
            let mut roots = vec![score];
            for (id, node) in &this.program.body.nodes {
                match node.kind {
                    Kind::Apply(Lanewise::Score, _) => this.scope.nodes[id] = Some(scores),
                    Kind::Check { .. } if this.depends[id] & this.reduced != 0 => roots.push(id),
                    _ => {}
                }
            }
            this.compute(roots);
            this.value(score)
        })
    }

    fn weigh(&mut self, pass: &Pass, before: &[ValueId], scores: ValueId, value: ValueId) -> Values {
        let builder = &mut self.builder;
        let greatest = builder.reduce_by(BinaryOp::Max, scores, Axis(1));
        let greatest = builder.expand_dims(greatest, Axis(1));
        let greatest = builder.max(before[0], greatest);
        // Until a key is visible there is no greatest score to subtract.
        let [nothing, zero] = [f64::NEG_INFINITY, 0.0].map(|number| builder.float(DType::F32, number));
        let is_blind = builder.compare(Comparison::Eq, greatest, nothing);
        let shift = builder.select(is_blind, zero, greatest);
        let [decay, weights] = [before[0], scores].map(|scores| {
            let shifted = builder.sub(scores, shift);
            if pass.how.turns_scores {
                return builder.math(MathFn::FastExp, &[shifted]);
            }
            let base = builder.float(DType::F32, LOG2_E);
            let power = if pass.is_binary { shifted } else { builder.mul(shifted, base) };
            builder.math(MathFn::FlushExp2, &[power])
        });
        let total = builder.reduce_by(BinaryOp::Add, weights, Axis(1));
        let total = builder.expand_dims(total, Axis(1));
        let (total, sums) = (builder.fma(before[1], decay, total), builder.mul(before[2], decay));
        let weights = builder.cast(weights, builder.dtype(value));
        Values::from_slice(&[greatest, total, builder.dot(weights, value, sums, Precision::Ieee)])
    }
}

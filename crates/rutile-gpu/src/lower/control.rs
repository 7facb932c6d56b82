//! Branches and loops. A value that control flow merges lives in registers that each path writes.

use rustc_hash::FxHashSet;
use rutile_ir::{BlockId, Comparison, CompileError, DType, GpuArch, InstId, ValueId};

use super::{Lanes, Lowering};
use crate::barriers::Footprint;
use crate::emit::{FALSE, TRUE, ZERO, class_of};
use crate::thread::{Arithmetic, Class, Op, Operand, Reg, Stmt};

/// The registers of merged values, each value in its home layout.
struct Variables<'a> {
    values: &'a [ValueId],
    regs: Vec<Vec<Reg>>,
    /// Whether narrow lanes share registers. What is bound to them then holds only until they are next written.
    packs: bool,
}

impl<'a> Lowering<'a> {
    fn lanes_per_register(&self, value: ValueId, packs: bool) -> usize {
        let each = if packs && self.dtype(value) != DType::Bool { 4 / self.dtype(value).bytes() as usize } else { 1 };
        each.clamp(1, self.assignment.home(value).registers())
    }

    fn variables(&mut self, values: &'a [ValueId], packs: bool) -> Variables<'a> {
        let registers = |&value: &ValueId| {
            let class = class_of(self.dtype(value));
            let count = self.assignment.home(value).registers() / self.lanes_per_register(value, packs);
            (0..count).map(|_| self.emit.fresh(class)).collect()
        };
        Variables { values, regs: values.iter().map(registers).collect(), packs }
    }

    /// Makes `values` stand for what the variables hold.
    fn bind(&mut self, values: &[ValueId], variables: &Variables) {
        for ((&value, &owner), regs) in values.iter().zip(variables.values).zip(&variables.regs) {
            let (dtype, each) = (self.dtype(owner), self.lanes_per_register(owner, variables.packs));
            let lane = |at: usize| match (regs[at / each].into(), each) {
                (lane, 1) => lane,
                (word, _) => self.emit.extract(dtype, word, at % each),
            };
            let lanes: Lanes = (0..regs.len() * each).map(lane).collect();
            self.define(value, self.assignment.home(owner), lanes);
        }
    }

    /// Writes all the variables at once, so that they may swap their values.
    fn assign(&mut self, variables: &Variables, sources: &[ValueId]) {
        let mut moves = Vec::new();
        for ((&source, &owner), regs) in sources.iter().zip(variables.values).zip(&variables.regs) {
            let (dtype, lanes) = (self.dtype(owner), self.get(source, self.assignment.home(owner)));
            let words = lanes.chunks(self.lanes_per_register(owner, variables.packs));
            let words = words.map(|lanes| if let [only] = *lanes { only } else { self.emit.pack(dtype, lanes) });
            moves.extend(regs.iter().copied().zip(words));
        }
        moves.retain(|&(dst, src)| src != dst.into());
        let written: FxHashSet<Operand> = moves.iter().map(|&(dst, _)| dst.into()).collect();
        for (dst, src) in moves.iter_mut().filter(|(_, src)| written.contains(src)) {
            *src = self.emit.variable(self.emit.regs[*dst], *src).into();
        }
        for (dst, src) in moves {
            self.emit.push(Op::Move { dst, src });
        }
    }

    pub(super) fn branch(
        &mut self,
        inst: InstId,
        condition: ValueId,
        blocks: [BlockId; 2],
    ) -> Result<(), CompileError> {
        let function = self.function;
        let condition = self.emit.in_register(Class::Pred, self.scalar(condition));
        let variables = self.variables(&function[inst].results, false);
        let mut lower = |block: BlockId| {
            self.nested(|lowering| lowering.insts(block).map(|()| lowering.assign(&variables, &function[block].yields)))
        };
        let (then, otherwise) = (lower(blocks[0])?.0, lower(blocks[1])?.0);
        self.emit.statement(Stmt::If { condition, then, otherwise });
        self.bind(variables.values, &variables);
        Ok(())
    }

    /// Converts, before a loop, the tiles that it would otherwise convert on every trip.
    fn convert_invariants(&mut self, inst: InstId) {
        let function = self.function;
        for block in function[inst].op.blocks() {
            function.walk(block, &mut |inner| {
                for operand in function[inner].op.operands() {
                    if !self.tiles[operand].is_empty() {
                        self.assignment.wanted(operand).iter().for_each(|layout| drop(self.get(operand, layout)));
                    }
                }
            });
        }
    }

    pub(super) fn while_loop(
        &mut self,
        inst: InstId,
        initial: &[ValueId],
        test: BlockId,
        body: BlockId,
    ) -> Result<(), CompileError> {
        let function = self.function;
        self.convert_invariants(inst);
        let variables = self.variables(&function[body].params, false);
        self.assign(&variables, initial);
        for values in [&function[test].params, &function[body].params, &function[inst].results] {
            self.bind(values, &variables);
        }
        self.announce(Footprint::Loop(inst));
        let (head, repeat) = self.nested(|lowering| {
            lowering.insts(test)?;
            Ok(lowering.emit.in_register(Class::Pred, lowering.scalar(function[test].yields[0])))
        })?;
        let (tail, ()) =
            self.nested(|lowering| lowering.insts(body).map(|()| lowering.assign(&variables, &function[body].yields)))?;
        self.emit.statement(Stmt::Loop { head, repeat, tail });
        Ok(())
    }

    pub(super) fn for_loop(
        &mut self,
        inst: InstId,
        range: [ValueId; 3],
        initial: &[ValueId],
        body: BlockId,
    ) -> Result<(), CompileError> {
        let function = self.function;
        let (counted, carried) = (function[body].params[0], &function[body].params[1..]);
        self.convert_invariants(inst);
        // AMD's loops carry the factors that they have loaded ahead.
        let variables = self.variables(carried, matches!(self.arch, GpuArch::Amd(_)));
        self.assign(&variables, initial);

        let count = self.count(range);
        let counter = self.emit.variable(class_of(count.ty), self.scalar(range[0]));
        // The facts hold on every trip, and the counter is not read after the last.
        self.assume_facts(counter, counted);
        self.define(counted, self.assignment.home(counted), [counter.into()]);
        let (unreleased, overlaps) = (self.unreleased.len(), self.prepare_overlap(&function[body].insts));
        let enters = (count.enters != TRUE).then(|| self.emit.in_register(Class::Pred, count.enters));
        let skippable = enters.map(|condition| (condition, self.emit.enter()));
        self.announce(Footprint::Loop(inst));
        let (head, repeat) = self.nested(|lowering| {
            lowering.bind(carried, &variables);
            lowering.insts(body)?;
            let next = lowering.emit.integer(Arithmetic::Add, count.ty, counter.into(), count.step);
            let repeat = lowering.has_another_trip(&count, counter.into(), next);
            lowering.assign(&variables, &function[body].yields);
            lowering.emit.push(Op::Move { dst: counter, src: next });
            Ok(lowering.emit.in_register(Class::Pred, repeat))
        })?;
        self.emit.statement(Stmt::Loop { head, repeat, tail: Vec::new() });
        if overlaps {
            self.await_products(0);
            self.unreleased.truncate(unreleased);
        }
        if let Some((condition, outer)) = skippable {
            let then = self.emit.leave(outer);
            self.emit.statement(Stmt::If { condition, then, otherwise: Vec::new() });
        }
        self.bind(&function[inst].results, &variables);
        Ok(())
    }

    fn count(&mut self, range: [ValueId; 3]) -> Count {
        let (ty, [start, stop, step]) = (self.dtype(range[0]), range.map(|value| self.scalar(value)));
        let [_, stops, steps] = range.map(|value| self.analyses.ranges.get(value));
        let rises = if steps.least > 0 { TRUE } else { self.emit.compare(Comparison::Gt, ty, step, ZERO) };
        let falls = if steps.least >= 0 { FALSE } else { self.emit.compare(Comparison::Lt, ty, step, ZERO) };
        let [below, above] = [Comparison::Lt, Comparison::Gt].map(|side| self.emit.compare(side, ty, start, stop));
        let (climbs, descends) = (self.emit.both(rises, below), self.emit.both(falls, above));
        let cannot_overflow = steps.least >= 0 && stops.greatest - 1 + steps.greatest <= ty.int_bounds().1;
        Count { ty, stop, step, falls, enters: self.emit.either(climbs, descends), cannot_overflow }
    }

    fn has_another_trip(&mut self, count: &Count, counter: Operand, next: Operand) -> Operand {
        let Count { ty, stop, step, falls, .. } = *count;
        if count.cannot_overflow {
            return self.emit.compare(Comparison::Lt, ty, next, stop);
        }
        // The distance left and the size of a step both fit the unsigned type.
        let mut magnitude = |from: Operand, to: Operand| {
            let [back, on] = [(from, to), (to, from)].map(|(a, b)| self.emit.integer(Arithmetic::Sub, ty, a, b));
            self.emit.select(class_of(ty), falls, back, on)
        };
        let (left, stride) = (magnitude(counter, stop), magnitude(ZERO, step));
        self.emit.compare(Comparison::Gt, ty.unsigned(), left, stride)
    }
}

/// How a `For` counts.
struct Count {
    ty: DType,
    stop: Operand,
    step: Operand,
    /// Whether the step is negative.
    falls: Operand,
    /// Whether there is a first trip.
    enters: Operand,
    /// Whether it counts up, and a step past the stop still fits the type.
    cannot_overflow: bool,
}

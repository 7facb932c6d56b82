//! A function in, its rewritten copy out. The rules that need the old function's ranges or control flow are here.

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use smallvec::smallvec;

use super::emit::{Emitter, Frequency};
use crate::analysis::{Bounds, Ranges};
use crate::*;

pub fn copy(old: &Function) -> Function {
    let mut builder = Builder::new(&old.name);
    let new = builder.function_mut();
    (new.num_warps, new.num_stages, new.starts_early) = (old.num_warps, old.num_stages, old.starts_early);
    (new.locations, new.faults) = (old.locations.clone(), old.faults.clone());
    let mut copier =
        Copier { old, ranges: Ranges::of(old), copies: SecondaryMap::new(), emitter: Emitter::new(builder) };
    for Param { name, value, facts } in &old.params {
        let param = copier.emitter.builder.param(name, old.ty(*value).element, facts.clone());
        copier.bind(&[*value], &[param]);
    }
    copier.inline(old.body);
    copier.emitter.builder.finish()
}

struct Copier<'a> {
    old: &'a Function,
    ranges: Ranges,
    copies: SecondaryMap<ValueId, PackedOption<ValueId>>,
    emitter: Emitter,
}

impl Copier<'_> {
    fn get(&self, old: ValueId) -> ValueId {
        self.copies[old].expect("a verified function defines each value before its use")
    }

    fn all(&self, old: &[ValueId]) -> Values {
        old.iter().map(|&value| self.get(value)).collect()
    }

    fn types(&self, old: &[ValueId]) -> Vec<Type> {
        old.iter().map(|&value| self.old.ty(value).clone()).collect()
    }

    /// Records what stands for each old value from now on: its copy, or the one number that it can be.
    fn bind(&mut self, old: &[ValueId], new: &[ValueId]) {
        for (&old, &new) in old.iter().zip(new) {
            let ty = self.old.ty(old);
            let single = self.ranges.get(old).single();
            self.copies[old] =
                single.map_or(new, |value| self.emitter.constant(Scalar::int(ty.dtype(), value), &ty.shape)).into();
        }
    }

    /// Copies a block's instructions into the current block, and gives what it yields.
    fn inline(&mut self, block: BlockId) -> Values {
        for inst in self.old[block].insts.iter().map(|&inst| &self.old[inst]) {
            self.emitter.builder.location = inst.location;
            let results = self.inst(inst);
            self.bind(&inst.results, &results);
        }
        self.all(&self.old[block].yields)
    }

    /// Copies a block. `fixed` has the values of those of its last parameters that never change.
    fn nested(&mut self, block: BlockId, frequency: Frequency, fixed: &[Option<ValueId>]) -> BlockId {
        let (old, location) = (&self.old[block].params, self.emitter.builder.location);
        let mut params = self.emitter.enter(self.types(old), frequency);
        overlay(&mut params, fixed);
        self.bind(old, &params);
        let yields = self.inline(block);
        self.emitter.builder.location = location;
        self.emitter.leave(yields)
    }

    fn inst(&mut self, inst: &Inst) -> Values {
        let mut op = inst.op.clone();
        op.map_operands(|operand| self.get(operand));
        self.emitter.normalise(&mut op);
        let bits = |value| self.emitter.function().constant(value).map(Scalar::bits);
        match op {
            Op::Store { mask: Some(mask), .. } if bits(mask) == Some(0) => Values::new(),
            Op::Assert { condition, .. } if bits(condition) == Some(1) => Values::new(),
            Op::If { condition, then, otherwise } => match bits(condition) {
                Some(bit) => self.inline(if bit == 1 { then } else { otherwise }),
                None => self.branch(condition, [then, otherwise], inst),
            },
            Op::Reduce { .. } | Op::Scan { .. } => self.fold(op, inst),
            Op::For { .. } | Op::While { .. } => self.unrolled(&inst.op).unwrap_or_else(|| self.repeat(op, inst)),
            _ if op.has_effect() || matches!(op, Op::Assembly(..)) => self.emitter.inst(op, self.types(&inst.results)),
            _ => {
                let ty = self.old.ty(inst.results[0]);
                smallvec![self.bounded(&inst.op, ty).unwrap_or_else(|| self.emitter.value(op, ty))]
            }
        }
    }

    fn branch(&mut self, condition: ValueId, blocks: [BlockId; 2], inst: &Inst) -> Values {
        let [then, otherwise] = blocks.map(|block| self.nested(block, Frequency::AtMostOnce, &[]));
        let new = self.emitter.function();
        let pairs: Vec<_> = new[then].yields.iter().copied().zip(new[otherwise].yields.iter().copied()).collect();
        let (idle, types) = (new[then].insts.is_empty() && new[otherwise].insts.is_empty(), self.types(&inst.results));
        if idle && types.iter().all(Type::is_scalar) {
            return pairs
                .iter()
                .zip(&types)
                .map(|(&(a, b), ty)| self.emitter.value(Op::Select(condition, a, b), ty))
                .collect();
        }
        let results = self.emitter.inst(Op::If { condition, then, otherwise }, types);
        results.into_iter().zip(pairs).map(|(result, (a, b))| if a == b { a } else { result }).collect()
    }

    fn fold(&mut self, mut op: Op, inst: &Inst) -> Values {
        let (inputs, types) = (op.operands(), self.types(&inst.results));
        if let Op::Reduce { axis, .. } | Op::Scan { axis, .. } = op
            && self.emitter.function().ty(inputs[0]).shape[axis.0] == 1
        {
            return inputs.iter().zip(&types).map(|(&input, ty)| self.emitter.value(Op::Reshape(input), ty)).collect();
        }
        op.map_blocks(|combiner| self.nested(combiner, Frequency::Repeatedly, &[]));
        self.emitter.inst(op, types)
    }

    /// The results of a counted loop that is known to make no trip or one.
    fn unrolled(&mut self, op: &Op) -> Option<Values> {
        let Op::For { start, stop, step, ref initial, body, .. } = *op else { return None };
        let (from, to, step) = (self.ranges.get(start), self.ranges.get(stop), self.ranges.get(step).single()?);
        let (least, greatest) = (to.least - from.greatest, to.greatest - from.least);
        let distance = if step < 0 { Bounds::new(-greatest, -least) } else { Bounds::new(least, greatest) };
        if step == 0 || distance.greatest <= 0 {
            return Some(self.all(initial));
        }
        (distance.least > 0 && distance.greatest <= step.abs()).then(|| {
            self.bind(&self.old[body].params, &self.all(&[&[start], &initial[..]].concat()));
            self.inline(body)
        })
    }

    /// Copies a loop. A carried value that never changes is replaced by its initial one, and so becomes dead.
    fn repeat(&mut self, mut op: Op, inst: &Inst) -> Values {
        let (Op::For { ref initial, body, .. } | Op::While { ref initial, body, .. }) = inst.op else {
            return Values::new();
        };
        let Block { params, yields, .. } = &self.old[body];
        let slots = initial.iter().zip(&params[params.len() - initial.len()..]).zip(yields);
        let fixed: Vec<_> =
            slots.map(|((first, param), next)| (next == param || next == first).then(|| self.get(*first))).collect();
        op.map_blocks(|block| {
            self.emitter.forget_memory();
            self.nested(block, Frequency::Repeatedly, &fixed)
        });
        let mut results = self.emitter.inst(op, self.types(&inst.results));
        overlay(&mut results, &fixed);
        results
    }

    /// A simpler form of an old operation on integers, which its operands' bounds allow.
    fn bounded(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        if let Op::Unary(UnaryOp::Abs, a) = *op {
            return self.ranges.get(a).is_nonnegative().then(|| self.get(a));
        }
        let Op::Binary(op, a, b) = *op else { return None };
        let (left, right, a, b) = (self.ranges.get(a), self.ranges.get(b), self.get(a), self.get(b));
        let power = |value: i128| (value > 0 && value.count_ones() == 1 && left.is_nonnegative()).then_some(value);
        let (op, constant) = match op {
            BinaryOp::Min => return left.decide(Comparison::Le, right).map(|less| if less { a } else { b }),
            BinaryOp::Max => return left.decide(Comparison::Ge, right).map(|greater| if greater { a } else { b }),
            BinaryOp::Rem if left.is_nonnegative() && left.greatest < right.least => return Some(a),
            BinaryOp::And => return (left.greatest < power(right.single()? + 1)?).then_some(a),
            BinaryOp::Rem => (BinaryOp::And, power(right.single()?)? - 1),
            BinaryOp::Div => (BinaryOp::Shr, power(right.single()?)?.ilog2().into()),
            _ => return None,
        };
        let constant = self.emitter.constant(Scalar::int(ty.dtype(), constant), &ty.shape);
        Some(self.emitter.value(Op::Binary(op, a, constant), ty))
    }
}

/// Replaces the last of `values` by those of `fixed` that there are.
fn overlay(values: &mut [ValueId], fixed: &[Option<ValueId>]) {
    for (value, fixed) in values.iter_mut().rev().zip(fixed.iter().rev()) {
        *value = fixed.unwrap_or(*value);
    }
}

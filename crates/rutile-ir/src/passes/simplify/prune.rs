//! Removes what no effect depends on: instructions, and the slots of those that have blocks.
//!
//! A *slot* is one result of such an instruction, with the operand, the block parameters and the yields that feed it.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::*;

/// Gives the number of instructions and results that remain.
pub fn prune(function: &mut Function) -> usize {
    let mut liveness = Liveness::default();
    liveness.find_effects(function, function.body, None);
    liveness.spread(function);
    liveness.sweep(function, function.body)
}

#[derive(Default)]
struct Liveness {
    insts: EntitySet<InstId>,
    values: EntitySet<ValueId>,
    /// Live values whose own needs are yet to be marked.
    pending: Vec<ValueId>,
    parents: SecondaryMap<InstId, Option<InstId>>,
    holders: SecondaryMap<BlockId, Option<InstId>>,
}

/// The operands that belong to slots, which come last.
fn slot_operands(op: &Op) -> &[ValueId] {
    match op {
        Op::Reduce { inputs, .. } | Op::Scan { inputs, .. } => inputs,
        Op::For { initial, .. } | Op::While { initial, .. } => initial,
        _ => &[],
    }
}

/// The slot of a block's parameter. A loop's counter has none.
fn slot_of_param(holder: &Inst, index: usize) -> Option<usize> {
    if matches!(holder.op, Op::For { .. }) { index.checked_sub(1) } else { Some(index % holder.results.len()) }
}

fn yields_slots(holder: &Op, block: BlockId) -> bool {
    !matches!(*holder, Op::While { test, .. } if test == block)
}

impl Liveness {
    fn find_effects(&mut self, function: &Function, block: BlockId, holder: Option<InstId>) {
        self.holders[block] = holder;
        for &inst in &function[block].insts {
            self.parents[inst] = holder;
            if function[inst].op.has_effect() {
                self.keep(function, inst);
            }
            for nested in function[inst].op.blocks() {
                self.find_effects(function, nested, Some(inst));
            }
        }
    }

    /// Marks an instruction, those around it, and what they need whichever slots are live.
    fn keep(&mut self, function: &Function, inst: InstId) {
        if !self.insts.insert(inst) {
            return;
        }
        let (op, operands) = (&function[inst].op, function[inst].op.operands());
        self.pending.extend(&operands[..operands.len() - slot_operands(op).len()]);
        if let Op::While { test, .. } = *op {
            self.pending.extend(&function[test].yields);
        }
        if let Some(parent) = self.parents[inst] {
            self.keep(function, parent);
        }
    }

    fn spread(&mut self, function: &Function) {
        while let Some(value) = self.pending.pop() {
            if !self.values.insert(value) {
                continue;
            }
            match function[value].definition {
                Definition::Param(_) => {}
                Definition::BlockParam(block, index) => {
                    let holder = self.holders[block].map(|holder| &function[holder]);
                    self.pending.extend(holder.and_then(|holder| Some(holder.results[slot_of_param(holder, index)?])));
                }
                Definition::Result(inst, slot) => {
                    self.keep(function, inst);
                    let op = &function[inst].op;
                    self.pending.extend(slot_operands(op).get(slot));
                    let blocks = op.blocks().into_iter().filter(|&block| yields_slots(op, block));
                    self.pending.extend(blocks.map(|block| function[block].yields[slot]));
                }
            }
        }
    }

    fn sweep(&self, function: &mut Function, block: BlockId) -> usize {
        function[block].insts.retain(|&inst| self.insts.contains(inst));
        let mut size = 0;
        for inst in function[block].insts.clone() {
            for nested in function[inst].op.blocks() {
                size += self.sweep(function, nested);
            }
            if !function[inst].op.blocks().is_empty() {
                self.sweep_slots(function, inst);
            }
            size += 1 + function[inst].results.len();
        }
        size
    }

    fn sweep_slots(&self, function: &mut Function, id: InstId) {
        let old = function[id].clone();
        let retain = |values: &mut Values, slot_of: &dyn Fn(usize) -> Option<usize>| {
            let live = |index| slot_of(index).is_none_or(|slot| self.values.contains(old.results[slot]));
            *values = values.iter().enumerate().filter(|&(index, _)| live(index)).map(|(_, &value)| value).collect();
        };
        for block in old.op.blocks() {
            retain(&mut function[block].params, &|index| slot_of_param(&old, index));
            retain(&mut function[block].yields, &|index| yields_slots(&old.op, block).then_some(index));
            for (index, param) in function[block].params.clone().into_iter().enumerate() {
                function[param].definition = Definition::BlockParam(block, index);
            }
        }
        match &mut function[id].op {
            Op::Reduce { inputs, .. } | Op::Scan { inputs, .. } => retain(inputs, &Some),
            Op::For { initial, .. } | Op::While { initial, .. } => retain(initial, &Some),
            _ => {}
        }
        retain(&mut function[id].results, &Some);
        for (index, result) in function[id].results.clone().into_iter().enumerate() {
            function[result].definition = Definition::Result(id, index);
        }
    }
}

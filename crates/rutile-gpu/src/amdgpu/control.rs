//! Branches, loops and guards as basic blocks. A register that two paths write becomes a `phi` of integers.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::values::{Body, Ty, Value};
use crate::thread::{self, Inst, Reg, Stmt};

/// The values of some registers at the end of a block.
struct Exit {
    label: u32,
    values: Vec<Option<Value>>,
}

fn written(blocks: [&[Stmt]; 2]) -> Vec<Reg> {
    let mut regs = BTreeSet::new();
    blocks.into_iter().for_each(|block| thread::walk(block, &mut |inst| regs.extend(inst.op.destinations())));
    regs.into_iter().collect()
}

impl Body<'_> {
    pub(super) fn block(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Inst(inst) => self.instruction(inst),
                Stmt::If { condition, then, otherwise } => {
                    let (condition, regs) = (self.bits(*condition), written([then, otherwise]));
                    self.branch(&condition, &regs, |body| body.block(then), |body| body.block(otherwise));
                }
                Stmt::Loop { head, repeat, tail } => self.repeat(head, *repeat, tail),
            }
        }
        self.flush_stores();
    }

    pub(super) fn start(&mut self, label: u32) {
        let _ = writeln!(self.text, "b{label}:");
        self.label = label;
    }

    fn jump(&mut self, to: u32, regs: &[Reg]) -> Exit {
        let values = regs.iter().map(|&reg| self.registers[reg].is_some().then(|| self.bits(reg))).collect();
        self.line(format_args!("br label %b{to}"));
        Exit { label: self.label, values }
    }

    fn phi(into: &mut String, result: &Value, place: usize, exits: [&Exit; 2]) {
        let [first, second] = exits.map(|exit| {
            format!("[{}, %b{}]", exit.values[place].as_ref().map_or("poison", |value| &value.name), exit.label)
        });
        let _ = writeln!(into, "  {} = phi {} {first}, {second}", result.name, result.ty);
    }

    /// `regs` are all that the two sides write.
    pub(super) fn branch(
        &mut self,
        condition: &Value,
        regs: &[Reg],
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        self.flush_stores();
        let [first, second, end] = [(); 3].map(|()| self.number());
        let before: Vec<_> = regs.iter().map(|&reg| self.registers[reg].clone()).collect();
        self.line(format_args!("br {condition}, label %b{first}, label %b{second}"));
        self.start(first);
        then(self);
        let first = self.jump(end, regs);
        regs.iter().zip(before).for_each(|(&reg, value)| self.registers[reg] = value);
        self.start(second);
        otherwise(self);
        let second = self.jump(end, regs);
        self.start(end);
        for (place, &reg) in regs.iter().enumerate() {
            // What only one side has written is not read afterwards.
            let both = first.values[place].as_ref().and(second.values[place].as_ref());
            self.registers[reg] = both.map(|value| {
                let result = self.fresh(value.ty);
                Self::phi(&mut self.text, &result, place, [&first, &second]);
                result
            });
        }
    }

    /// Runs an instruction that has an effect, in the threads whose guard is true.
    pub(super) fn guarded(&mut self, inst: &Inst, act: impl FnOnce(&mut Self)) {
        match inst.guard.map(|guard| self.bits(guard)) {
            Some(condition) => self.branch(&condition, inst.op.destinations(), act, |_| {}),
            None => {
                self.flush_stores();
                act(self)
            }
        }
    }

    fn repeat(&mut self, head: &[Stmt], repeat: Reg, tail: &[Stmt]) {
        self.flush_stores();
        let mut carried = written([head, tail]);
        carried.retain(|&reg| self.registers[reg].is_some());
        let [top, middle, end] = [(); 3].map(|()| self.number());
        let entry = self.jump(top, &carried);
        self.start(top);
        let phis: Vec<Value> = carried.iter().map(|&reg| self.fresh(Ty::of(self.kernel.regs[reg]))).collect();
        carried.iter().zip(&phis).for_each(|(&reg, phi)| self.write(reg, phi.clone()));
        let place_of_phis = self.text.len();

        self.block(head);
        let (condition, at_end) = (self.bits(repeat), self.registers.clone());
        self.line(format_args!("br {condition}, label %b{middle}, label %b{end}"));
        self.start(middle);
        self.block(tail);
        let again = self.jump(top, &carried);
        let mut text = String::new();
        phis.iter().enumerate().for_each(|(place, phi)| Self::phi(&mut text, phi, place, [&entry, &again]));
        self.text.insert_str(place_of_phis, &text);
        self.start(end);
        self.registers = at_end;
    }
}

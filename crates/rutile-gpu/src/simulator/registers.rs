//! The registers of all threads of a program, and which of them have been written.

use std::rc::Rc;

use cranelift_entity::EntityRef;

use super::Stop;
use crate::thread::{Kernel, Operand, Reg};

/// The numbers of some threads, in order.
pub(super) type Threads = Rc<[usize]>;

/// A value for each thread, with zeros above its bits. One entry stands for all threads, so scalars cost little.
#[derive(Clone)]
pub(super) struct Lanes(Rc<Vec<u64>>);

impl Lanes {
    pub fn uniform(bits: u64) -> Lanes {
        Lanes::each(vec![bits])
    }

    pub fn each(bits: Vec<u64>) -> Lanes {
        Lanes(Rc::new(bits))
    }

    /// The entries, and what to `&` a thread's number with to find its own.
    pub fn entries(&self) -> (&[u64], usize) {
        (&self.0, if self.0.len() == 1 { 0 } else { usize::MAX })
    }

    pub fn get(&self, thread: usize) -> u64 {
        let (entries, mask) = self.entries();
        entries[thread & mask]
    }

    /// The value that these threads all have, if there is one.
    pub fn common(&self, threads: &[usize]) -> Option<u64> {
        let first = self.get(*threads.first()?);
        (self.0.len() == 1 || threads.iter().all(|&thread| self.0[thread] == first)).then_some(first)
    }

    /// Those of the threads in which this predicate is true.
    pub fn among(&self, threads: &Threads) -> Threads {
        match self.common(threads) {
            Some(1) => threads.clone(),
            _ => threads.iter().copied().filter(|&thread| self.get(thread) != 0).collect(),
        }
    }

    /// Applies a function to one, two or three sources. It must ignore the operands that there is no source for.
    pub fn map(sources: &[Lanes], function: impl Fn(u64, u64, u64) -> u64) -> Lanes {
        let source = |index: usize| sources[index.min(sources.len() - 1)].entries();
        let ((a, a_mask), (b, b_mask), (c, c_mask)) = (source(0), source(1), source(2));
        let count = a.len().max(b.len()).max(c.len());
        let mut results = vec![0; count];
        // Tests spend their time here, in builds where an iterator costs several calls for each thread.
        let (slots, mut thread) = (&mut results[..], 0);
        while thread < count {
            slots[thread] = function(a[thread & a_mask], b[thread & b_mask], c[thread & c_mask]);
            thread += 1;
        }
        Lanes::each(results)
    }
}

#[derive(Clone)]
struct Register {
    value: Lanes,
    /// True in the threads that have written it.
    written: Lanes,
}

/// Those of one group of warps. What they hold for the program's other threads means nothing.
#[derive(Clone)]
pub(super) struct Registers {
    all: Vec<Option<Register>>,
    everyone: Lanes,
}

impl Registers {
    pub fn new(kernel: &Kernel) -> Registers {
        Registers { all: vec![None; kernel.regs.len()], everyone: Lanes::uniform(1) }
    }

    /// The operand's value, which means something only in these threads.
    pub fn read(&self, operand: Operand, threads: &[usize]) -> Result<Lanes, Stop> {
        let reg = match operand {
            Operand::Imm(bits) => return Ok(Lanes::uniform(bits)),
            Operand::Reg(reg) => reg,
        };
        let register = self.all[reg.index()].as_ref();
        if let Some(Register { value, .. }) = register.filter(|register| register.written.common(threads) == Some(1)) {
            return Ok(value.clone());
        }
        let thread = threads.iter().find(|&&thread| register.is_none_or(|register| register.written.get(thread) == 0));
        Err(format!("thread {} reads the unwritten register {reg}", thread.unwrap_or(&0)).into())
    }

    /// The threads whose guard is false keep what they had.
    pub fn write(&mut self, reg: Reg, value: Lanes, guard: Option<&Lanes>) {
        let (slot, new) = (&mut self.all[reg.index()], Some(Register { value, written: self.everyone.clone() }));
        *slot = match guard {
            Some(guard) => choose(guard, new, slot.take()),
            None => new,
        };
    }

    /// Takes in the registers of the threads in which `theirs` is true.
    pub fn merge(&mut self, other: Registers, theirs: &Lanes) {
        for (slot, register) in self.all.iter_mut().zip(other.all) {
            *slot = choose(theirs, register, slot.take());
        }
    }
}

fn choose(condition: &Lanes, then: Option<Register>, otherwise: Option<Register>) -> Option<Register> {
    let unwritten = Register { written: Lanes::uniform(0), ..then.clone().or_else(|| otherwise.clone())? };
    let [then, otherwise] = [then, otherwise].map(|register| register.unwrap_or_else(|| unwritten.clone()));
    let select = |a: Lanes, b: Lanes| match a.0 == b.0 {
        true => a,
        false => Lanes::map(&[condition.clone(), a, b], |condition, a, b| if condition != 0 { a } else { b }),
    };
    Some(Register { value: select(then.value, otherwise.value), written: select(then.written, otherwise.written) })
}

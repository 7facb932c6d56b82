//! The registers of all threads of a program, and which of them have been written.

use std::rc::Rc;

use cranelift_entity::EntityRef;

use super::Stop;
use crate::thread::{Kernel, Operand, Reg};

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

    /// The value that all threads have, if there is one.
    pub fn common(&self) -> Option<u64> {
        (self.0[1..] == self.0[..self.0.len() - 1]).then_some(self.0[0])
    }

    pub fn compacted(self) -> Lanes {
        self.common().map_or(self, Lanes::uniform)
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
    /// True in the threads that have written it. `None` once all have.
    written: Option<Lanes>,
}

pub(super) struct Registers(Vec<Option<Register>>);

impl Registers {
    pub fn new(kernel: &Kernel) -> Registers {
        Registers(vec![None; kernel.regs.len()])
    }

    pub fn forget(&mut self) {
        self.0.fill(None);
    }

    /// The operand's value, which means something only in the active threads.
    pub fn read(&self, operand: Operand, active: &Lanes) -> Result<Lanes, Stop> {
        let reg = match operand {
            Operand::Imm(bits) => return Ok(Lanes::uniform(bits)),
            Operand::Reg(reg) => reg,
        };
        let unwritten = |thread| Stop::Undefined(format!("thread {thread} reads the unwritten register {reg}"));
        let Some(Register { value, written }) = &self.0[reg.index()] else { return Err(unwritten(0)) };
        if let Some(written) = written {
            let missing = Lanes::map(&[active.clone(), written.clone()], |active, written, _| active & !written);
            if let Some(thread) = missing.0.iter().position(|&missing| missing != 0) {
                return Err(unwritten(thread));
            }
        }
        Ok(value.clone())
    }

    /// The threads that are not active keep what they had.
    pub fn write(&mut self, reg: Reg, value: Lanes, active: &Lanes) {
        let slot = &mut self.0[reg.index()];
        *slot = Some(match slot.take() {
            _ if active.common() == Some(1) => Register { value, written: None },
            None => Register { value, written: Some(active.clone()) },
            Some(old) => {
                let choose = |active, new, old| if active != 0 { new } else { old };
                let written = old.written.map(|written| Lanes::map(&[written, active.clone()], |a, b, _| a | b));
                Register {
                    value: Lanes::map(&[active.clone(), value, old.value], choose),
                    written: written.filter(|written| written.common() != Some(1)),
                }
            }
        });
    }
}

//! From thread IR to the bound, if any, that the assembler is given on each thread's registers.
//!
//! Given any bound, ptxas spends up to half as many registers again on relocatable code, which is what the driver's
//! linker asks it for, and fewer programs fit side by side. So there is none where any number would fit, and elsewhere
//! the tightest that the kernel is likely to meet.

use cranelift_entity::{PrimaryMap, SecondaryMap};

use crate::thread::{self, Class, Operand, Reg, Stmt};

/// From the CUDA C++ Programming Guide, "Technical Specifications per Compute Capability".
pub const MULTIPROCESSOR_REGISTERS: u32 = 1 << 16;
const THREAD_REGISTERS: u32 = 256;

/// The assembler reorders instructions to need somewhat fewer registers than the text does.
const SLACK: u32 = 8;

pub fn register_limit(body: &[Stmt], regs: &PrimaryMap<Reg, Class>, threads: u32) -> Option<u32> {
    let alone = MULTIPROCESSOR_REGISTERS / threads / 8 * 8;
    let two_fit = alone / 2 >= 64 && peak(body, regs) <= alone / 2 + SLACK;
    (alone < THREAD_REGISTERS).then_some(if two_fit { alone / 2 } else { alone })
}

/// The most 32-bit words that are between their first and last mention at any place in the text.
fn peak(body: &[Stmt], regs: &PrimaryMap<Reg, Class>) -> u32 {
    let (mut spans, mut count): (SecondaryMap<Reg, Option<(usize, usize)>>, usize) = Default::default();
    thread::walk(body, &mut |inst| {
        let sources = inst.op.sources().into_iter().filter_map(Operand::reg);
        for reg in sources.chain(inst.op.destinations().iter().copied()) {
            spans[reg].get_or_insert((count, count)).1 = count;
        }
        count += 1;
    });
    let mut changes = vec![0i32; count];
    for (reg, span) in spans.iter() {
        if let Some((first, last)) = *span {
            let words = (regs[reg].bits() / 32) as i32;
            changes[first] += words;
            changes[last] -= words;
        }
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0) as u32
}

//! Which registers the `wgmma`s in flight own, and the fences and waits that hand them over (PTX ISA, "wgmma.fence"
//! and "wgmma.wait_group").

use std::collections::VecDeque;

use cranelift_entity::EntityRef;

use super::Stop;
use super::order::{Order, Time};
use crate::thread::nvidia::{Left, Op as Nvidia, Wgmma};
use crate::thread::{Kernel, Op, Operand};

/// When each kind of use of a register last took place.
#[derive(Clone, Copy, Default)]
struct Uses {
    read: Time,
    written: Time,
    multiplied: Time,
    accumulated: Time,
    /// How many accumulators that `wgmma` had. Only those of one shape may follow each other without a wait.
    accumulators: usize,
}

#[derive(Clone)]
pub(super) struct Products {
    uses: Vec<Uses>,
    fenced: Time,
    /// When each pending group was committed, oldest first.
    groups: VecDeque<Time>,
    /// The `wgmma`s before this time are over.
    completed: Time,
}

impl Products {
    pub fn new(kernel: &Kernel) -> Products {
        Products { uses: vec![Uses::default(); kernel.regs.len()], fenced: 0, groups: VecDeque::new(), completed: 0 }
    }

    /// Takes note of any instruction, and checks that it leaves alone what is in flight.
    pub fn follow(&mut self, op: &Op, order: &mut Order, threads: &[usize]) -> Result<(), Stop> {
        match op {
            Op::Nvidia(Nvidia::Wgmma(wgmma)) => return self.start(wgmma, order.now),
            Op::Nvidia(Nvidia::WgmmaFence) => self.fenced = order.now,
            Op::Nvidia(Nvidia::WgmmaCommit) => self.groups.push_back(order.now),
            Op::Nvidia(Nvidia::WgmmaWait(pending)) => {
                let mut over = self.groups.drain(..self.groups.len().saturating_sub(*pending as usize));
                self.completed = over.next_back().unwrap_or(self.completed);
                order.await_products(threads, self.completed);
            }
            _ => {}
        }
        for reg in op.sources().into_iter().filter_map(Operand::reg) {
            let uses = &mut self.uses[reg.index()];
            if uses.accumulated > self.completed {
                return Err(format!("{reg} is read while a wgmma is in flight that writes it").into());
            }
            uses.read = order.now;
        }
        for reg in op.destinations() {
            let uses = &mut self.uses[reg.index()];
            if uses.accumulated.max(uses.multiplied) > self.completed {
                return Err(format!("{reg} is written while a wgmma is in flight that uses it").into());
            }
            uses.written = order.now;
        }
        Ok(())
    }

    fn start(&mut self, Wgmma { d, a, .. }: &Wgmma, now: Time) -> Result<(), Stop> {
        let factors = if let Left::Registers(regs) = a { &regs[..] } else { &[] };
        for (index, reg) in factors.iter().chain(d).enumerate() {
            let (uses, is_factor) = (&mut self.uses[reg.index()], index < factors.len());
            let is_busy = uses.accumulated > self.completed && (is_factor || uses.accumulators != d.len());
            if is_busy || (!is_factor && uses.multiplied > self.completed) {
                return Err(format!("{reg} is taken while another wgmma is in flight that uses it").into());
            }
            if self.fenced <= if is_factor { uses.written } else { uses.written.max(uses.read) } {
                return Err(format!("no wgmma.fence follows the last use of {reg}").into());
            }
            match is_factor {
                true => uses.multiplied = now,
                false => (uses.accumulated, uses.accumulators) = (now, d.len()),
            }
        }
        Ok(())
    }
}

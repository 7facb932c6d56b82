//! Runs thread IR without a GPU, and reports what hardware would leave undefined.
//!
//! Control flow is the same in all threads of a program, so they take each instruction together, and programs run
//! in ascending order. That is only one of the schedules that hardware may choose. It stands for all the others
//! because [`races`] refuses any two accesses whose order the schedule could change.
//!
//! Each instruction's meaning comes from the PTX ISA manual. Nothing here is shared with layouts, lowering or the
//! interpreter, or it would share their mistakes.

mod arithmetic;
mod convert;
mod memory;
mod nvidia;
mod races;
mod registers;
#[cfg(test)]
mod tests;
mod widths;

use rutile_ir::{FaultId, Grid, LocationId, Memory, OutOfBounds, RunError};

use self::memory::{Memories, SHARED_BASE};
use self::registers::{Lanes, Registers};
use crate::thread::{self, Class, Inst, Kernel, Op, Operand, Reg, Shuffle, Special, Stmt};

/// The most threads that a program may have (CUDA C++ Programming Guide, "Technical Specifications").
const MAX_THREADS: u32 = 1024;

/// Runs every program of the grid. Each argument is an address, or the bits of a number.
pub fn simulate(kernel: &Kernel, grid: Grid, args: &[u64], memory: &mut dyn Memory) -> Result<(), RunError> {
    let bug = |what: String| RunError::Bug(format!("in {}, {what}", kernel.symbol));
    if args.len() != kernel.params.len() {
        return Err(bug(format!("{} arguments are given for {} parameters", args.len(), kernel.params.len())));
    }
    let whole_warps = kernel.warp_size.is_power_of_two() && kernel.threads.is_multiple_of(kernel.warp_size);
    if !whole_warps || !(1..=MAX_THREADS).contains(&kernel.threads) {
        return Err(bug(format!("no program has {} threads in warps of {}", kernel.threads, kernel.warp_size)));
    }
    widths::check(kernel, &kernel.body).map_err(bug)?;

    let (registers, memories) = (Registers::new(kernel), Memories::new(kernel, memory));
    let mut machine = Machine { kernel, grid, place: [0; 3], args, registers, memories };
    for place in grid.places() {
        machine.place = place;
        machine.registers.forget();
        machine.memories.start_program();
        machine.block(&kernel.body)?;
    }
    Ok(())
}

/// Why an instruction did not complete.
enum Stop {
    Fault(FaultId),
    OutOfBounds(OutOfBounds),
    Undefined(String),
}

/// The bits of a number `bits` wide.
fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

struct Machine<'a> {
    kernel: &'a Kernel,
    grid: Grid,
    place: [u32; 3],
    args: &'a [u64],
    registers: Registers,
    memories: Memories<'a>,
}

impl Machine<'_> {
    fn block(&mut self, body: &[Stmt]) -> Result<(), RunError> {
        for stmt in body {
            match stmt {
                Stmt::Inst(inst) => self.execute(inst).map_err(|stop| self.report(stop, inst, inst.location))?,
                Stmt::If { condition, then, otherwise } => {
                    let taken = self.condition(*condition)?;
                    self.block(if taken { then } else { otherwise })?;
                }
                Stmt::Loop { head, repeat, tail } => loop {
                    self.memories.end_tile_store();
                    self.block(head)?;
                    if !self.condition(*repeat)? {
                        break;
                    }
                    self.block(tail)?;
                },
            }
        }
        Ok(())
    }

    /// A branch is printed as `bra.uni`, and the shuffles and barriers behind it need every thread.
    fn condition(&self, reg: Reg) -> Result<bool, RunError> {
        let diverges = || Stop::Undefined("the threads of a program diverge".into());
        let lanes = self.registers.read(reg.into(), &Lanes::uniform(1));
        let value = lanes.and_then(|lanes| lanes.common().ok_or_else(diverges));
        value.map(|bits| bits != 0).map_err(|stop| self.report(stop, &format_args!("the branch on {reg}"), None))
    }

    fn report(&self, stop: Stop, culprit: &dyn std::fmt::Debug, location: Option<LocationId>) -> RunError {
        match stop {
            Stop::Fault(fault) => RunError::Fault(fault),
            Stop::OutOfBounds(access) => RunError::OutOfBounds { access, location },
            Stop::Undefined(what) => {
                let source = location.and_then(|location| self.kernel.locations.get(location));
                let source = source.map_or(String::new(), |source| format!(" ({source})"));
                let (symbol, place) = (&self.kernel.symbol, self.place);
                RunError::Bug(format!("in program {place:?} of {symbol}{source}, {what}, at {culprit:?}"))
            }
        }
    }

    fn execute(&mut self, inst: &Inst) -> Result<(), Stop> {
        let everyone = Lanes::uniform(1);
        let active = match inst.guard {
            Some(guard) => self.registers.read(guard.into(), &everyone)?.compacted(),
            None => everyone,
        };
        if active.common() == Some(0) {
            return Ok(());
        }
        let read = |operand: &Operand| self.registers.read(*operand, &active);
        let sources = inst.op.sources().iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let results = match &inst.op {
            Op::Load { ty, dsts, address, caching } => {
                let access = memory::Access::new(*ty, dsts.len(), address, &sources[0], &active);
                self.memories.load(&access, *caching)?
            }
            Op::Store { ty, srcs, address, .. } => {
                let access = memory::Access::new(*ty, srcs.len(), address, &sources[srcs.len()], &active);
                return self.memories.store(&access, &sources[..srcs.len()], inst.location);
            }
            Op::Barrier => {
                self.memories.barrier();
                return Ok(());
            }
            Op::Prefetch(_) => return Ok(()),
            Op::Fail(fault) => return Err(Stop::Fault(*fault)),
            Op::Unpack { halves, .. } => {
                let half = self.kernel.regs[halves[0]].bits();
                vec![Lanes::map(&sources, |a, _, _| a & ones(half)), Lanes::map(&sources, |a, _, _| a >> half)]
            }
            op => vec![self.compute(op, &sources).ok_or(Stop::Undefined("PTX has no such instruction".into()))?],
        };
        for (&dst, result) in inst.op.destinations().iter().zip(results) {
            self.registers.write(dst, result, &active);
        }
        Ok(())
    }

    /// The result of an instruction that has one result and no effect.
    fn compute(&self, op: &Op, sources: &[Lanes]) -> Option<Lanes> {
        Some(match *op {
            Op::Move { .. } => sources[0].clone(),
            Op::Param { index, .. } => Lanes::uniform(self.args[index] & ones(self.kernel.params[index].bits())),
            Op::Special { special, .. } => match special {
                Special::ThreadId => Lanes::each((0..self.kernel.threads.into()).collect()),
                Special::ProgramId(axis) => Lanes::uniform((*self.place.get(axis.0)?).into()),
                Special::NumPrograms(axis) => Lanes::uniform((*self.grid.0.get(axis.0)?).into()),
                Special::SharedBase => Lanes::uniform(SHARED_BASE),
            },
            Op::Arithmetic { function, ty, .. } => Lanes::map(sources, arithmetic::function(function, ty)?),
            Op::Compare { comparison, ty, .. } => Lanes::map(sources, arithmetic::comparison(comparison, ty)?),
            Op::Select { .. } => Lanes::map(sources, |condition, a, b| if condition != 0 { a } else { b }),
            Op::Convert { rounding, to, from, .. } => {
                let convert = convert::function(rounding, to, from)?;
                Lanes::map(sources, |a, _, _| convert(a))
            }
            Op::Pack { dst, .. } => {
                let half = if self.kernel.regs[dst] == Class::B64 { 32 } else { 16 };
                Lanes::map(sources, |low, high, _| low | high << half)
            }
            Op::Shuffle { mode, .. } => self.shuffle(mode, &sources[0], &sources[1]),
            Op::Nvidia(thread::nvidia::Op::Compute { function, .. }) => {
                Lanes::map(sources, nvidia::function(function)?)
            }
            Op::Nvidia(_) => return None,
            Op::Unpack { .. } | Op::Load { .. } | Op::Store { .. } | Op::Prefetch(_) | Op::Barrier | Op::Fail(_) => {
                return None;
            }
        })
    }

    /// `shfl.sync`, which reads only as many bits of its lane operand as a lane's number has.
    fn shuffle(&self, mode: Shuffle, values: &Lanes, operands: &Lanes) -> Lanes {
        let warp_size = self.kernel.warp_size as usize;
        let mut results = vec![0; self.kernel.threads as usize];
        for (thread, result) in results.iter_mut().enumerate() {
            let (lane, operand) = (thread % warp_size, operands.get(thread) as usize % warp_size);
            let other = match mode {
                Shuffle::Butterfly => lane ^ operand,
                Shuffle::Up => lane.wrapping_sub(operand),
                Shuffle::Down => lane + operand,
                Shuffle::Index => operand,
            };
            *result = values.get(if other < warp_size { thread - lane + other } else { thread });
        }
        Lanes::each(results)
    }
}

//! One instruction of one group of warps: reads its sources, finds its meaning, and writes its results.

use rutile_ir::Axis;

use super::mbarriers;
use super::memory::{Access, SHARED_BASE};
use super::printf::printf;
use super::races::Store;
use super::registers::Lanes;
use super::schedule::{Group, Warps};
use super::{Machine, Stop, arithmetic, convert, functions, ones};
use crate::thread::nvidia::Op as Nvidia;
use crate::thread::{Address, Class, Inst, Op, Operand, Shuffle, Space, Special};

/// An instruction's operands, and the threads whose guard is true.
pub(super) struct Issue<'a> {
    pub inst: &'a Inst,
    pub sources: Vec<Lanes>,
    pub threads: &'a [usize],
    /// That of its writes, if it has any.
    pub store: Store,
}

impl Machine<'_> {
    /// Gives the warps that are ready for the instruction. It is carried out only if that is all of the group's.
    pub(super) fn execute(&mut self, group: &mut Group, inst: &Inst) -> Result<Warps, Stop> {
        let guard = match inst.guard {
            Some(guard) => group.registers.read(guard.into(), &group.threads)?,
            None => Lanes::uniform(1),
        };
        let store = match &inst.op {
            Op::Store { address: Address { space: Space::Global, .. }, .. }
            | Op::Atomic(_)
            | Op::Nvidia(Nvidia::StoreBlock(_)) => group.stores.enter(inst.location),
            _ => Store::Instruction(self.order.now + 1),
        };
        let threads = guard.among(&group.threads);
        if threads.is_empty() {
            return Ok(group.warps);
        }
        let read = |operand: &Operand| group.registers.read(*operand, &threads);
        let sources = inst.op.sources().iter().map(read).collect::<Result<_, _>>()?;
        let issue = Issue { inst, sources, threads: &threads, store };
        self.order.now += 1;
        let ready = self.wait(group, &issue)?;
        if ready != group.warps {
            return Ok(ready);
        }
        if let Some(products) = &mut group.products {
            products.follow(&inst.op, &mut self.order, &threads)?;
        }
        let guard = (threads.len() < group.threads.len()).then_some(&guard);
        for (&dst, result) in inst.op.destinations().iter().zip(self.results(&issue)?) {
            group.registers.write(dst, result, guard);
        }
        Ok(ready)
    }

    /// Carries out an instruction that need not wait, and gives a value for each destination.
    fn results(&mut self, issue: &Issue) -> Result<Vec<Lanes>, Stop> {
        let Issue { inst, sources, threads, .. } = issue;
        match &inst.op {
            Op::Load { ty, dsts, address, caching } => {
                let access = Access::new(address, &sources[0], dsts.len() * ty.bytes() as usize);
                return self.load(&access, *ty, *caching, threads);
            }
            Op::Store { ty, srcs, address, .. } => {
                let access = Access::new(address, &sources[srcs.len()], srcs.len() * ty.bytes() as usize);
                self.store(&access, *ty, issue)?;
            }
            Op::Unpack { halves, .. } => {
                let half = self.kernel.regs[halves[0]].bits();
                let [low, high] = [0, half].map(|shift| Lanes::map(sources, |a, _, _| a >> shift & ones(half)));
                return Ok(vec![low, high]);
            }
            Op::Fail(fault) => return Err(Stop::Fault(*fault)),
            Op::Atomic(atomic) => return self.atomic(atomic, issue),
            Op::Print { format, .. } => {
                let line = |&thread: &usize| printf(format, sources.iter().map(|source| source.get(thread)));
                let lines: Option<String> = threads.iter().map(line).collect();
                self.memories.print(&lines.ok_or("the format does not suit its arguments")?);
            }
            // Programs run one after another, so a fence has nothing to order.
            Op::Barrier | Op::Fence(_) | Op::Prefetch(_) => {}
            Op::Mfma(mfma) => return Ok(self.mfma(mfma, issue)),
            Op::Nvidia(op) => return self.nvidia_results(op, issue),
            op => return Ok(vec![self.compute(op, sources).ok_or_else(|| Stop::from("PTX has no such instruction"))?]),
        }
        Ok(Vec::new())
    }

    fn nvidia_results(&mut self, op: &Nvidia, issue: &Issue) -> Result<Vec<Lanes>, Stop> {
        match op {
            Nvidia::Assembly(_) => return Err(Stop::Assembly),
            Nvidia::Elect(_) => {
                return Ok(vec![self.of_each_thread(|thread| thread.is_multiple_of(self.kernel.warp_size).into())]);
            }
            Nvidia::InProgram { .. } => return Ok(vec![Lanes::map(&issue.sources, mbarriers::in_program)]),
            Nvidia::StoreMatrices { srcs, address } => self.store_matrices(address, srcs.len(), issue)?,
            Nvidia::StoreBlock(block) => self.store_block(block, issue)?,
            Nvidia::CommitStores => self.order.commit_stores(issue.threads),
            Nvidia::AwaitStores { written } => self.order.await_stores(issue.threads, *written),
            Nvidia::PrefetchMap(_) => {}
            Nvidia::AwaitEarlierGrids => self.memories.await_earlier_grids(issue.threads),
            Nvidia::Mma(mma) => return Ok(self.mma(mma, issue)),
            Nvidia::Wgmma(wgmma) => return self.wgmma(wgmma, issue),
            Nvidia::LoadMatrices { dsts, address, transposed } => {
                return self.load_matrices(address, dsts.len(), *transposed, issue);
            }
            Nvidia::CopyAsync { to, from, bytes, .. } => self.copy_async(to, from, *bytes as usize, issue)?,
            Nvidia::AwaitCopies => self.order.await_copies(issue.threads),
            Nvidia::LoadBlock { block, barrier, multicast } => self.load_block(block, barrier, *multicast, issue)?,
            Nvidia::ProxyFence => self.order.fence_proxies(issue.threads),
            Nvidia::InitBarrier { barrier, arrivals } => self.init_mbarrier(barrier, *arrivals, issue)?,
            Nvidia::Arrive { barrier, expected_bytes } => self.arrive(barrier, expected_bytes.unwrap_or(0), issue)?,
            Nvidia::ArriveAfterCopies(barrier) | Nvidia::ArriveInCluster(barrier) => self.arrive(barrier, 0, issue)?,
            // Their whole meaning is in when they let a thread go on.
            Nvidia::AwaitPhase { .. }
            | Nvidia::NamedBarrier { .. }
            | Nvidia::ClusterArrive
            | Nvidia::ClusterWait
            | Nvidia::SetRegisters { .. }
            | Nvidia::WgmmaFence
            | Nvidia::WgmmaCommit
            | Nvidia::WgmmaWait(_) => {}
        }
        Ok(Vec::new())
    }

    fn of_each_thread(&self, value: impl Fn(u32) -> u32) -> Lanes {
        Lanes::each((0..self.kernel.cluster_threads()).map(|thread| value(thread).into()).collect())
    }

    /// The result of an instruction that has one result and no effect.
    fn compute(&self, op: &Op, sources: &[Lanes]) -> Option<Lanes> {
        Some(match *op {
            Op::Move { .. } => sources[0].clone(),
            Op::Param { index, .. } => {
                Lanes::uniform(self.args[index] & ones(self.kernel.params[index].dtype().unsigned().bits()))
            }
            Op::Special { special, .. } => match special {
                Special::ThreadId => self.of_each_thread(|thread| thread % self.kernel.threads),
                Special::ProgramId(Axis(0)) if self.kernel.cluster > 1 => {
                    self.of_each_thread(|thread| self.place[0] + thread / self.kernel.threads)
                }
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
            Op::Compute { function, .. } => Lanes::map(sources, functions::function(function)?),
            _ => return None,
        })
    }

    /// `shfl.sync`, which reads only as many bits of its lane operand as a lane's number has.
    fn shuffle(&self, mode: Shuffle, values: &Lanes, operands: &Lanes) -> Lanes {
        let warp_size = self.kernel.warp_size as usize;
        let mut results = vec![0; self.kernel.cluster_threads() as usize];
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

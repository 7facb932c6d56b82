//! What warps wait for: `bar.sync`, the rest of their cluster or their warpgroup, and registers (PTX ISA, "bar",
//! "barrier.cluster" and "setmaxnreg").

use std::cmp::Ordering;

use super::execute::Issue;
use super::order::Clock;
use super::registers::Lanes;
use super::schedule::{Group, Warps};
use super::{Machine, Stop, WARPGROUP_THREADS, nvidia};
use crate::thread::nvidia::Op as Nvidia;
use crate::thread::{Kernel, Op};

const BARRIERS: usize = 16;

/// One of a program's numbered barriers, since it last let threads go.
#[derive(Default)]
struct Barrier {
    expected: usize,
    arrived: usize,
    waiting: Vec<usize>,
    clock: Clock,
}

pub(super) struct Barriers {
    /// For each program, and then the cluster's own, which serves once.
    all: Vec<[Barrier; BARRIERS]>,
    of_cluster: Barrier,
    /// The warps that have arrived at the instruction that they stand at, and those of them that may go on.
    arrived: Warps,
    released: Warps,
    /// Counts up, so that an arrival can be told from standing still.
    pub arrivals: u64,
    /// How many registers each thread of each warpgroup has, and how many a warpgroup of each program
    /// could take for each thread.
    registers: Vec<u32>,
    spare_registers: Vec<u32>,
}

impl Barriers {
    pub fn new(kernel: &Kernel) -> Barriers {
        let registers = vec![kernel.register_limit.unwrap_or(0); kernel.cluster_threads() as usize / WARPGROUP_THREADS];
        let all = (0..kernel.cluster).map(|_| Default::default()).collect();
        let spare_registers = vec![0; kernel.cluster as usize];
        Barriers {
            all,
            of_cluster: Barrier::default(),
            arrived: 0,
            released: 0,
            arrivals: 0,
            registers,
            spare_registers,
        }
    }
}

impl Machine<'_> {
    /// The warps of the group that need not wait at the instruction, or no longer.
    pub(super) fn wait(&mut self, group: &Group, issue: &Issue) -> Result<Warps, Stop> {
        match issue.inst.op {
            Op::Barrier => self.barrier(group, &Lanes::uniform(0), self.kernel.threads, true),
            Op::Nvidia(Nvidia::NamedBarrier { threads, waits, .. }) => {
                self.barrier(group, &issue.sources[0], threads, waits)
            }
            Op::Nvidia(Nvidia::AwaitPhase { ref barrier, .. }) => self.await_phase(group, barrier, issue),
            Op::Nvidia(Nvidia::ClusterArrive) => {
                self.barriers.of_cluster.arrived += group.threads.len();
                self.order.release(&group.threads, &mut self.barriers.of_cluster.clock);
                Ok(group.warps)
            }
            Op::Nvidia(Nvidia::ClusterWait) => {
                match self.barriers.of_cluster.arrived.cmp(&(self.kernel.cluster_threads() as usize)) {
                    Ordering::Less => Ok(0),
                    Ordering::Equal => {
                        self.order.acquire(&group.threads, &self.barriers.of_cluster.clock);
                        Ok(group.warps)
                    }
                    Ordering::Greater => Err("threads arrive twice at the cluster's barrier".into()),
                }
            }
            Op::Nvidia(ref op) if nvidia::needs_whole_warpgroups(op) => match (op, group.whole_warpgroups()) {
                (&Nvidia::SetRegisters { count, grows }, all) if all == group.warps => {
                    self.set_registers(group, count, grows)
                }
                (_, whole) => Ok(whole),
            },
            _ => Ok(group.warps),
        }
    }

    pub(super) fn warps_of(&self, threads: &[usize]) -> Warps {
        threads.iter().fold(0, |warps, thread| warps | 1 << (thread / self.kernel.warp_size as usize))
    }

    fn barrier(&mut self, group: &Group, ids: &Lanes, expected: u32, waits: bool) -> Result<Warps, Stop> {
        let warp_size = self.kernel.warp_size as usize;
        if self.barriers.arrived & group.warps == 0 {
            let program_threads = self.kernel.threads as usize;
            let barrier_of = |thread: usize| (thread / program_threads, ids.get(thread));
            for threads in group.threads.chunk_by(|&a, &b| barrier_of(a) == barrier_of(b)) {
                if !threads.len().is_multiple_of(warp_size) {
                    return Err("the threads of a warp name different barriers".into());
                }
                self.arrive_at(ids.get(threads[0]) as usize, expected as usize, threads, waits)?;
            }
            self.barriers.arrived |= group.warps;
        }
        let ready = if waits { self.barriers.released & group.warps } else { group.warps };
        if ready == group.warps {
            self.barriers.arrived &= !ready;
            self.barriers.released &= !ready;
        }
        Ok(ready)
    }

    fn arrive_at(&mut self, id: usize, expected: usize, threads: &[usize], waits: bool) -> Result<(), Stop> {
        let rank = self.rank_of(threads[0]);
        let barrier = self.barriers.all[rank].get_mut(id).ok_or_else(|| format!("there is no barrier {id}"))?;
        if (barrier.arrived > 0 && barrier.expected != expected) || barrier.arrived + threads.len() > expected {
            return Err(format!("the threads at barrier {id} are not as many as it expects").into());
        }
        (barrier.expected, barrier.arrived) = (expected, barrier.arrived + threads.len());
        self.order.release(threads, &mut barrier.clock);
        barrier.waiting.extend_from_slice(if waits { threads } else { &[] });
        self.barriers.arrivals += 1;
        if barrier.arrived == expected {
            let Barrier { waiting, clock, .. } = std::mem::take(barrier);
            self.order.adopt(&waiting, clock);
            self.barriers.released |= self.warps_of(&waiting);
        }
        Ok(())
    }

    /// Growing waits until other warpgroups have given up enough.
    fn set_registers(&mut self, group: &Group, count: u32, grows: bool) -> Result<Warps, Stop> {
        let mut ready = 0;
        for threads in group.threads.chunks(WARPGROUP_THREADS) {
            let rank = self.rank_of(threads[0]);
            let spare_registers = &mut self.barriers.spare_registers[rank];
            let held = &mut self.barriers.registers[threads[0] / WARPGROUP_THREADS];
            if count != *held && (count > *held) != grows {
                return Err(format!("a warpgroup with {held} registers for each thread cannot go that way").into());
            }
            if let Some(spare) = (*spare_registers + *held).checked_sub(count) {
                (*held, *spare_registers) = (count, spare);
                ready |= self.warps_of(threads);
            }
        }
        Ok(ready)
    }
}

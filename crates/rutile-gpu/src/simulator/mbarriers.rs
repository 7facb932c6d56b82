//! Barriers in shared memory, and their phases (PTX ISA, "mbarrier").
//!
//! A thread names a phase only by its parity, so some other schedule could take one phase for another. Three checks
//! rule that out: an arrival must follow the end of the phase before its own, a wait must follow the end of the phase
//! before the one that it awaits, and it must precede the end of the phase after that.

use rustc_hash::FxHashMap;

use super::execute::Issue;
use super::memory::{Access, Place};
use super::order::{Agent, Clock, Time};
use super::races::Read;
use super::schedule::{Group, Warps};
use super::{Machine, Stop, WARPGROUP_THREADS, ones};
use crate::thread::nvidia::Op as Nvidia;
use crate::thread::{Address, Op};

pub(super) const MBARRIER_BYTES: usize = 8;

/// Stands in an mbarrier's bytes, so that anything written over them shows.
const INTACT: u128 = 0x6d62_6172_7269_6572;

/// What `mapa` gives is an address with a rank from this bit on. It counts from 1, so that no plain access can use it.
const RANK_SHIFT: u64 = 24;

pub(super) fn in_program(address: u64, rank: u64, _: u64) -> u64 {
    (address + ((rank + 1) << RANK_SHIFT)) & ones(32)
}

#[derive(Default)]
struct Mbarrier {
    /// Of its program.
    rank: usize,
    arrivals: u32,
    /// What the current phase still lacks.
    pending_arrivals: u32,
    pending_bytes: i64,
    phase: u64,
    /// When the last phase ended, and the one before it.
    ends: [Time; 2],
    /// What has been released into it by now, and by the end of the last phase.
    gathered: Clock,
    published: Clock,
    /// For each wait that the last phase has satisfied, a thread of each warp, and the time.
    waits: Vec<(usize, Time)>,
    /// When a tensor copy or another program last reached it.
    last_visit: Time,
}

#[derive(Default)]
pub(super) struct Mbarriers {
    all: Vec<Mbarrier>,
    numbers: FxHashMap<(usize, u64), usize>,
}

impl Machine<'_> {
    pub(super) fn init_mbarrier(&mut self, address: &Address, arrivals: u32, issue: &Issue) -> Result<(), Stop> {
        let access = Access::new(address, &issue.sources[0], MBARRIER_BYTES);
        for &thread in issue.threads {
            self.memories.write_shared(&self.order.view(Agent::Thread(thread), thread), access.of(thread), INTACT)?;
            let rank = self.rank_of(thread);
            self.mbarriers.numbers.insert((rank, access.of(thread).address), self.mbarriers.all.len());
            self.mbarriers.all.push(Mbarrier { rank, arrivals, pending_arrivals: arrivals, ..Mbarrier::default() });
        }
        Ok(())
    }

    /// The number of the mbarrier that these threads use in a program, which must follow its initialisation.
    pub(super) fn mbarrier(&mut self, rank: usize, place: Place, threads: &[usize]) -> Result<usize, Stop> {
        let mut is_intact = true;
        // The last of the threads with one clock stands for them all, since the first initialises as a rule.
        for &thread in self.order.alike(threads).into_iter().filter_map(<[usize]>::last) {
            let view = self.order.view(Agent::Thread(thread), thread).reaching(rank);
            is_intact &= self.memories.read(&view, place, Read::Private)? == INTACT;
        }
        let number = self.mbarriers.numbers.get(&(rank, place.address)).filter(|_| is_intact);
        number.copied().ok_or_else(|| "the place holds no mbarrier".into())
    }

    /// Checks that these threads know that a phase ended, as they must if it is not to be mistaken for another.
    fn check_known(&self, number: usize, end: Time, threads: &[usize], deed: &str) -> Result<(), Stop> {
        match threads.iter().find(|&&thread| self.order.time_known_to(thread, Agent::Mbarrier(number)) < end) {
            Some(thread) => Err(format!("thread {thread} may {deed} before the mbarrier's previous phase ends").into()),
            None => Ok(()),
        }
    }

    pub(super) fn arrive(&mut self, address: &Address, expected_bytes: u32, issue: &Issue) -> Result<(), Stop> {
        let access = Access::new(address, &issue.sources[0], MBARRIER_BYTES);
        let (is_mapped, kernel) = (matches!(issue.inst.op, Op::Nvidia(Nvidia::ArriveInCluster(_))), self.kernel);
        let target = |thread: usize| match access.addresses.get(thread) {
            address if is_mapped => {
                (((address >> RANK_SHIFT) as usize).wrapping_sub(1), address & ones(RANK_SHIFT as u32))
            }
            address => (thread / kernel.threads as usize, address),
        };
        for threads in issue.threads.chunk_by(|&a, &b| target(a) == target(b)) {
            let (rank, address) = target(threads[0]);
            if rank >= kernel.cluster as usize {
                return Err("the address lies in no program of the cluster".into());
            }
            let number = self.mbarrier(rank, Place::shared(address, MBARRIER_BYTES), threads)?;
            if threads.iter().any(|&thread| self.rank_of(thread) != rank) {
                self.mbarriers.all[number].last_visit = self.order.now;
            }
            self.check_known(number, self.mbarriers.all[number].ends[0], threads, "arrive")?;
            let mbarrier = &mut self.mbarriers.all[number];
            let pending = mbarrier.pending_arrivals.checked_sub(threads.len() as u32);
            mbarrier.pending_arrivals = pending.ok_or("more threads arrive than the mbarrier's phase expects")?;
            mbarrier.pending_bytes += i64::from(expected_bytes) * threads.len() as i64;
            match issue.inst.op {
                Op::Nvidia(Nvidia::ArriveAfterCopies(_)) => self.order.release_copies(threads, &mut mbarrier.gathered),
                _ => self.order.release(threads, &mut mbarrier.gathered),
            }
            self.end_phase_if_complete(number)?;
        }
        Ok(())
    }

    /// A tensor copy that `thread` started reports its bytes.
    pub(super) fn complete_bytes(&mut self, number: usize, bytes: u64, thread: usize) -> Result<(), Stop> {
        self.check_known(number, self.mbarriers.all[number].ends[0], &[thread], "copy")?;
        let mbarrier = &mut self.mbarriers.all[number];
        // The copy cannot end before it starts, and so before what its thread has waited for.
        self.order.pass_on(&[thread], &mut mbarrier.gathered);
        (mbarrier.pending_bytes, mbarrier.last_visit) = (mbarrier.pending_bytes - bytes as i64, self.order.now);
        self.end_phase_if_complete(number)
    }

    fn end_phase_if_complete(&mut self, number: usize) -> Result<(), Stop> {
        let (mbarrier, order) = (&mut self.mbarriers.all[number], &self.order);
        if mbarrier.pending_arrivals != 0 || mbarrier.pending_bytes != 0 {
            return Ok(());
        }
        // A warp waits together, so anything that one of its threads did afterwards vouches for all of them.
        let warp_size = self.kernel.warp_size as usize;
        for (thread, time) in std::mem::take(&mut mbarrier.waits) {
            let first = thread - thread % warp_size;
            let agents = [Agent::Warp(thread / warp_size), Agent::Products(thread / WARPGROUP_THREADS)];
            let mut agents = agents.into_iter().chain((first..first + warp_size).map(Agent::Copies));
            if agents.all(|agent| order.time_in(&mbarrier.gathered, agent) < time) {
                return Err(format!("the mbarrier may end a phase before thread {thread} has seen the last one").into());
            }
        }
        order.complete(Agent::Mbarrier(number), &mut mbarrier.gathered);
        (mbarrier.phase, mbarrier.pending_arrivals) = (mbarrier.phase + 1, mbarrier.arrivals);
        (mbarrier.ends, mbarrier.published) = ([order.now, mbarrier.ends[0]], mbarrier.gathered.clone());
        Ok(())
    }

    /// Gives the warps for which the phase has ended. A fresh mbarrier counts as having ended a phase of parity 1.
    pub(super) fn await_phase(&mut self, group: &Group, address: &Address, issue: &Issue) -> Result<Warps, Stop> {
        let (access, parities) = (Access::new(address, &issue.sources[0], MBARRIER_BYTES), &issue.sources[1]);
        let program_threads = self.kernel.threads as usize;
        let awaited = |thread| (thread / program_threads, access.addresses.get(thread), parities.get(thread));
        let (mut ready, mut waits) = (group.warps, Vec::new());
        for threads in issue.threads.chunk_by(|&a, &b| awaited(a) == awaited(b)) {
            let number = self.mbarrier(self.rank_of(threads[0]), access.of(threads[0]), threads)?;
            match parities.get(threads[0]) {
                2.. => return Err("a parity is neither 0 nor 1".into()),
                parity if parity == self.mbarriers.all[number].phase % 2 => ready &= !self.warps_of(threads),
                _ => waits.push((number, threads)),
            }
        }
        for (number, threads) in waits.into_iter().filter(|_| ready == group.warps) {
            self.check_known(number, self.mbarriers.all[number].ends[1], threads, "wait")?;
            let (mbarrier, warp_size) = (&mut self.mbarriers.all[number], self.kernel.warp_size as usize);
            let warps = threads.chunk_by(|a, b| a / warp_size == b / warp_size);
            mbarrier.waits.extend(warps.map(|warp| (warp[0], self.order.now)));
            self.order.acquire(threads, &mbarrier.published);
        }
        Ok(ready)
    }

    /// A tensor copy or an arrival that outlived a program would write to the next one's shared memory.
    pub(super) fn check_outlived(&self) -> Result<(), Stop> {
        let threads = self.kernel.threads as usize;
        let is_outlived = |(number, mbarrier): (usize, &Mbarrier)| {
            let known = |thread| self.order.time_known_to(mbarrier.rank * threads + thread, Agent::Mbarrier(number));
            (0..threads).any(|thread| known(thread) >= mbarrier.last_visit)
        };
        let all_outlived = self.mbarriers.all.iter().enumerate().all(is_outlived);
        if all_outlived {
            Ok(())
        } else {
            Err("no thread waits for a tensor copy, or for another program's arrival".into())
        }
    }
}

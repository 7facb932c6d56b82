//! What happens before what in a program, by vector clocks (PTX ISA, "Memory Consistency Model").
//!
//! Each access has an agent and a time. Each thread has a clock that holds, for every agent, the time up to which
//! that agent's accesses are sure to be over. A release hands the clock on, and an acquire takes one in. Asynchronous
//! work has agents of its own, which enter a clock only through the wait that is meant for them.

use std::fmt;
use std::rc::Rc;

use super::{MAX_CLUSTER_THREADS, Stop, WARPGROUP_THREADS};
use crate::thread::Kernel;

pub(super) type Time = u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Agent {
    Thread(usize),
    /// A warp's `ldmatrix`es, which are over for all its threads at once.
    Warp(usize),
    /// A warpgroup's `wgmma`s.
    Products(usize),
    /// A thread's `cp.async`s.
    Copies(usize),
    /// The tensor copies that report to the mbarrier with this number. Its time is that of a completed phase.
    Mbarrier(usize),
    /// A thread's tensor stores, as they read shared memory and as they write the tensor.
    StoresReading(usize),
    StoresWriting(usize),
}

impl Agent {
    /// Whether it works in the asynchronous proxy, which only a fence orders with other accesses.
    fn is_proxied(self) -> bool {
        !matches!(self, Agent::Thread(_) | Agent::Warp(_) | Agent::Copies(_))
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Agent::Thread(thread) => write!(out, "thread {thread}"),
            Agent::Warp(warp) => write!(out, "warp {warp}"),
            Agent::Products(warpgroup) => write!(out, "a wgmma of warpgroup {warpgroup}"),
            Agent::Copies(thread) => write!(out, "a cp.async of thread {thread}"),
            Agent::Mbarrier(_) => out.write_str("a tensor copy"),
            Agent::StoresReading(thread) | Agent::StoresWriting(thread) => {
                write!(out, "a tensor store of thread {thread}")
            }
        }
    }
}

/// A time for each agent's slot. Slots past the end have the time zero.
#[derive(Clone, Default)]
struct Times(Vec<Time>);

impl Times {
    fn get(&self, slot: usize) -> Time {
        if slot < self.0.len() { self.0[slot] } else { 0 }
    }

    fn raise(&mut self, slot: usize, time: Time) {
        if time > self.get(slot) {
            self.0.resize(self.0.len().max(slot + 1), 0);
            self.0[slot] = time;
        }
    }

    fn join(&mut self, other: &Times) {
        let shared = self.0.len().min(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, &time)| *own = time.max(*own));
        self.0.extend_from_slice(&other.0[shared..]);
    }
}

#[derive(Clone, Default)]
pub(super) struct Clock {
    over: Times,
    /// Up to when a proxy fence has also followed.
    fenced: Times,
}

impl Clock {
    fn join(&mut self, other: &Clock) {
        self.over.join(&other.over);
        self.fenced.join(&other.fenced);
    }
}

/// What a thread knows of its own work. It is kept out of its clock, so that threads can share one.
#[derive(Clone, Copy, Default)]
struct Own {
    copied: Time,
    fenced: Time,
    fenced_copies: Time,
    /// When it last started a tensor store, and the last one that it has committed.
    stored: Time,
    committed: Time,
}

pub(super) struct Order {
    /// Advances at each instruction.
    pub now: Time,
    warp_size: usize,
    program_threads: usize,
    clocks: Vec<Rc<Clock>>,
    own: Vec<Own>,
}

impl Order {
    pub fn new(kernel: &Kernel) -> Order {
        let (threads, clock) = (kernel.cluster_threads() as usize, Rc::default());
        let (clocks, own) = (std::iter::repeat_n(clock, threads).collect(), vec![Own::default(); threads]);
        Order { now: 0, warp_size: kernel.warp_size as usize, program_threads: kernel.threads as usize, clocks, own }
    }

    /// The commonest agents come first, so that clocks stay short.
    fn slot(&self, agent: Agent) -> usize {
        let (threads, warps) = (self.own.len(), MAX_CLUSTER_THREADS as usize / 32);
        match agent {
            Agent::Thread(thread) => thread,
            Agent::Warp(warp) => threads + warp,
            Agent::Products(warpgroup) => threads + warps + warpgroup,
            Agent::Copies(thread) => threads + 2 * warps + thread,
            Agent::Mbarrier(number) => 2 * threads + 2 * warps + 3 * number,
            Agent::StoresReading(thread) => 2 * threads + 2 * warps + 3 * thread + 1,
            Agent::StoresWriting(thread) => 2 * threads + 2 * warps + 3 * thread + 2,
        }
    }

    /// Runs of the threads that have one clock.
    pub fn alike<'a>(&self, threads: &'a [usize]) -> Vec<&'a [usize]> {
        threads.chunk_by(|&a, &b| Rc::ptr_eq(&self.clocks[a], &self.clocks[b])).collect()
    }

    fn update(&mut self, threads: &[usize], change: impl Fn(&mut Clock)) {
        for run in self.alike(threads) {
            let mut clock = Clock::clone(&self.clocks[run[0]]);
            change(&mut clock);
            let clock = Rc::new(clock);
            run.iter().for_each(|&thread| self.clocks[thread] = clock.clone());
        }
    }

    pub fn acquire(&mut self, threads: &[usize], from: &Clock) {
        self.update(threads, |clock| clock.join(from));
    }

    /// Gives threads a clock that they have all released into, and so one that holds all of theirs.
    pub fn adopt(&mut self, threads: &[usize], clock: Clock) {
        let clock = Rc::new(clock);
        threads.iter().for_each(|&thread| self.clocks[thread] = clock.clone());
    }

    /// Hands on what the threads know to be over, but not their own accesses.
    pub fn pass_on(&self, threads: &[usize], into: &mut Clock) {
        self.alike(threads).iter().for_each(|run| into.join(&self.clocks[run[0]]));
    }

    pub fn release(&self, threads: &[usize], into: &mut Clock) {
        self.pass_on(threads, into);
        for &thread in threads.iter().rev() {
            into.over.raise(self.slot(Agent::Warp(thread / self.warp_size)), self.now);
            into.over.raise(thread, self.now);
            let (own, copies) = (self.own[thread], self.slot(Agent::Copies(thread)));
            if own.copied != 0 || own.fenced != 0 {
                into.over.raise(copies, own.copied);
                into.fenced.raise(self.slot(Agent::Warp(thread / self.warp_size)), own.fenced);
                into.fenced.raise(thread, own.fenced);
                into.fenced.raise(copies, own.fenced_copies);
            }
        }
    }

    /// The release that follows the threads' copies, which does not cover their other accesses.
    pub fn release_copies(&self, threads: &[usize], into: &mut Clock) {
        self.pass_on(threads, into);
        threads.iter().for_each(|&thread| self.complete(Agent::Copies(thread), into));
    }

    /// Enters in a clock that all of an agent's work so far is over.
    pub fn complete(&self, agent: Agent, into: &mut Clock) {
        into.over.raise(self.slot(agent), self.now);
    }

    pub fn time_in(&self, clock: &Clock, agent: Agent) -> Time {
        clock.over.get(self.slot(agent))
    }

    pub fn time_known_to(&self, thread: usize, agent: Agent) -> Time {
        self.time_in(&self.clocks[thread], agent)
    }

    pub fn await_copies(&mut self, threads: &[usize]) {
        threads.iter().for_each(|&thread| self.own[thread].copied = self.now);
    }

    pub fn start_store(&mut self, thread: usize) {
        self.own[thread].stored = self.now;
    }

    pub fn commit_stores(&mut self, threads: &[usize]) {
        threads.iter().for_each(|&thread| self.own[thread].committed = self.own[thread].stored);
    }

    pub fn await_stores(&mut self, threads: &[usize], written: bool) {
        for &thread in threads {
            let time = self.own[thread].committed;
            let agents =
                [Agent::StoresReading(thread)].into_iter().chain(written.then_some(Agent::StoresWriting(thread)));
            for slot in agents.filter(|_| time != 0).map(|agent| self.slot(agent)).collect::<Vec<_>>() {
                self.update(&[thread], |clock| clock.over.raise(slot, time));
            }
        }
    }

    /// A tensor store that outlived its program would read the next one's shared memory.
    pub fn check_stores_read(&self) -> Result<(), Stop> {
        let is_reading =
            |&thread: &usize| self.time_known_to(thread, Agent::StoresReading(thread)) < self.own[thread].stored;
        (0..self.own.len())
            .find(is_reading)
            .map_or(Ok(()), |thread| Err(format!("thread {thread} does not wait for its tensor store").into()))
    }

    /// Whole warpgroups learn that their `wgmma`s up to a time are over.
    pub fn await_products(&mut self, threads: &[usize], time: Time) {
        for warpgroup in threads.chunks(WARPGROUP_THREADS) {
            let slot = self.slot(Agent::Products(warpgroup[0] / WARPGROUP_THREADS));
            self.update(warpgroup, |clock| clock.over.raise(slot, time));
        }
    }

    pub fn fence_proxies(&mut self, threads: &[usize]) {
        self.update(threads, |clock| clock.fenced = clock.over.clone());
        for &thread in threads {
            let own = &mut self.own[thread];
            (own.fenced, own.fenced_copies) = (self.now, own.copied);
        }
    }

    /// The standpoint of an access that `thread` starts now, and that `agent` makes.
    pub fn view(&self, agent: Agent, thread: usize) -> View<'_> {
        View { order: self, agent, thread, rank: thread / self.program_threads }
    }
}

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub order: &'a Order,
    pub agent: Agent,
    pub thread: usize,
    /// Of the program whose memory it reaches.
    pub rank: usize,
}

impl View<'_> {
    pub fn reaching(self, rank: usize) -> Self {
        View { rank, ..self }
    }

    /// An instruction of many threads does not come after what just one of them did before it.
    fn own(&self) -> Option<&Own> {
        (!matches!(self.agent, Agent::Warp(_) | Agent::Products(_))).then(|| &self.order.own[self.thread])
    }

    /// Whether an earlier access is sure to be over.
    pub fn follows(&self, agent: Agent, time: Time) -> bool {
        time <= self.order.time_known_to(self.thread, agent)
            || match agent {
                Agent::Thread(thread) => thread == self.thread && self.own().is_some(),
                Agent::Warp(warp) => warp == self.thread / self.order.warp_size,
                Agent::Copies(thread) => thread == self.thread && self.own().is_some_and(|own| time <= own.copied),
                Agent::Products(_) | Agent::Mbarrier(_) | Agent::StoresReading(_) | Agent::StoresWriting(_) => false,
            }
    }

    /// Whether an access that this follows is also in order with it across the proxies.
    pub fn sees(&self, agent: Agent, time: Time) -> bool {
        let by_own_fence = |own: &Own| {
            (agent == Agent::Thread(self.thread) && time <= own.fenced)
                || (agent == Agent::Copies(self.thread) && time <= own.fenced_copies)
        };
        !self.agent.is_proxied()
            || agent.is_proxied()
            || time <= self.order.clocks[self.thread].fenced.get(self.order.slot(agent))
            || self.own().is_some_and(by_own_fence)
    }
}

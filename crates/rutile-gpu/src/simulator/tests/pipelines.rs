//! A ring of buffers between a producer and a consumer, which must be reported when any one of its safeguards is
//! left out.

use super::*;
use crate::thread::nvidia::{Block, Factor, Left, Op as Nvidia, Wgmma};

const WARPGROUP: u64 = 128;
const TRIPS: u64 = 3;

/// The buffer holds eight rows of 32 bytes. Its descriptor repeats them for all 64 rows of `a`.
const BUFFER_BYTES: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Copier {
    Threads,
    TensorUnit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Omit {
    Nothing,
    BarrierAfterInit,
    FenceAfterInit,
    AwaitEmpty,
    ArriveAfterCopies,
    SomeExpectedBytes,
    AwaitFull,
    ChangeOfParity,
    ProxyFence,
    WgmmaFence,
    Commit,
    WaitBeforeRelease,
    FenceAfterLoad,
    Release,
    GivingUpRegisters,
}

struct Ring {
    copier: Copier,
    omit: Omit,
    buffer: Address,
    full: Address,
    empty: Address,
}

impl Ring {
    fn unless(&self, p: &mut Program, omit: Omit, op: Nvidia) {
        if self.omit != omit {
            p.nvidia(op);
        }
    }

    fn build(p: &mut Program, copier: Copier, omit: Omit) {
        (p.kernel.threads, p.kernel.register_limit) = (2 * WARPGROUP as u32, Some(128));
        p.describe(false);
        let base = p.special(Special::SharedBase);
        let [buffer, full, empty] = [0, 256, 264].map(|offset| Address { space: Shared, base, offset });
        let ring = Ring { copier, omit, buffer, full, empty };
        p.elect(1, 256, |p| {
            p.nvidia(Nvidia::InitBarrier { barrier: full, arrivals: WARPGROUP as u32 });
            p.nvidia(Nvidia::InitBarrier { barrier: empty, arrivals: 4 });
            ring.unless(p, Omit::FenceAfterInit, Nvidia::ProxyFence);
        });
        if omit != Omit::BarrierAfterInit {
            p.push(Op::Barrier);
        }
        let consumes = p.below(p.thread, WARPGROUP);
        p.branch(consumes, |p| ring.consume(p), |p| ring.produce(p));
    }

    fn produce(&self, p: &mut Program) {
        self.unless(p, Omit::GivingUpRegisters, Nvidia::SetRegisters { count: 40, grows: false });
        p.repeat(TRIPS, |p, trip| {
            let phase = p.apply(And, trip, 1);
            let parity = p.apply(Xor, phase, 1).into();
            self.unless(p, Omit::AwaitEmpty, Nvidia::AwaitPhase { barrier: self.empty, parity });
            let arrive = |expected_bytes| Nvidia::Arrive { barrier: self.full, expected_bytes };
            if self.copier == Copier::Threads {
                let (to, from) = (p.neighbour(Shared, WARPGROUP), p.neighbour(Global, WARPGROUP));
                p.elect(64, WARPGROUP, |p| p.nvidia(Nvidia::CopyAsync { to, from, bytes: 4, read: Imm(4) }));
                p.nvidia(if self.omit == Omit::ArriveAfterCopies {
                    arrive(None)
                } else {
                    Nvidia::ArriveAfterCopies(self.full)
                });
            } else {
                let bytes = BUFFER_BYTES / WARPGROUP as u32;
                p.nvidia(arrive(Some(if self.omit == Omit::SomeExpectedBytes { 0 } else { bytes })));
                let block = Block { map: 0, coordinates: smallvec![Imm(0); 2], shared: self.buffer };
                p.elect(1, WARPGROUP, |p| p.nvidia(Nvidia::LoadBlock { block, barrier: self.full, multicast: false }));
            }
        });
    }

    fn consume(&self, p: &mut Program) {
        p.nvidia(Nvidia::SetRegisters { count: 216, grows: true });
        let d: Vec<Reg> = (0..4).map(|_| p.define(Class::B32, |dst| Op::Move { dst, src: Imm(0) })).collect();
        let start = p.apply(Shr, self.buffer.base, 4);
        let b = p.define(Class::B64, |dst| Op::Pack { dst, halves: [start.into(), Imm(3 << 30)] });
        p.repeat(TRIPS, |p, trip| {
            let parity = p.apply(And, trip, (self.omit != Omit::ChangeOfParity).into()).into();
            self.unless(p, Omit::AwaitFull, Nvidia::AwaitPhase { barrier: self.full, parity });
            if self.copier == Copier::Threads {
                self.unless(p, Omit::ProxyFence, Nvidia::ProxyFence);
            }
            self.unless(p, Omit::WgmmaFence, Nvidia::WgmmaFence);
            let (factors, a, transposed) = ([Factor::I8; 2], Left::Shared(b), [false; 2]);
            p.nvidia(Nvidia::Wgmma(Wgmma { factors, d: d.clone(), a, b, accumulates: true, transposed }));
            self.unless(p, Omit::Commit, Nvidia::WgmmaCommit);
            p.nvidia(Nvidia::WgmmaWait((self.omit == Omit::WaitBeforeRelease).into()));
            let release = Nvidia::Arrive { barrier: self.empty, expected_bytes: None };
            p.elect(1, 32, |p| {
                if self.copier == Copier::TensorUnit {
                    p.load_as(U32, self.buffer, Caching::PLAIN);
                    self.unless(p, Omit::FenceAfterLoad, Nvidia::ProxyFence);
                }
                self.unless(p, Omit::Release, release);
            });
        });
        p.store(Global, 0, d[0]);
    }
}

#[test]
fn a_sound_ring_sums_every_trip() {
    for copier in [Copier::Threads, Copier::TensorUnit] {
        let words = launch([1; 3], |p| Ring::build(p, copier, Omit::Nothing)).unwrap();
        // Threads 0 and 4 hold the products of rows 0 and 1 with row 0, and the rows hold the bytes 0 to 7 and 8 to 15.
        let product = |row: u32| TRIPS as u32 * (0..8).map(|k| (8 * row + k) * k).sum::<u32>();
        assert_eq!([words[0], words[4], words[100]], [0, 1, 1].map(product), "{copier:?}");
    }
}

#[test]
fn each_safeguard_of_a_ring_is_missed() {
    let both = [Copier::Threads, Copier::TensorUnit];
    for (omit, copiers, words) in [
        (Omit::BarrierAfterInit, &both[..], "races with thread 0"),
        (Omit::FenceAfterInit, &both[1..], "no proxy fence after thread 0"),
        (Omit::AwaitEmpty, &both[..1], "races with a cp.async"),
        (Omit::AwaitEmpty, &both[1..], "may arrive before"),
        (Omit::ArriveAfterCopies, &both[..1], "races with a cp.async"),
        (Omit::SomeExpectedBytes, &both[1..], "may copy before"),
        (Omit::AwaitFull, &both[..], "races with"),
        (Omit::ChangeOfParity, &both[..], "may arrive before"),
        (Omit::ProxyFence, &both[..1], "no proxy fence after a cp.async"),
        (Omit::WgmmaFence, &both[..], "no wgmma.fence"),
        (Omit::Commit, &both[..], "races with a wgmma"),
        (Omit::WaitBeforeRelease, &both[..], "races with a wgmma"),
        (Omit::FenceAfterLoad, &both[1..], "which read there"),
        (Omit::Release, &both[..], "wait for ever"),
        (Omit::GivingUpRegisters, &both[..], "wait for ever"),
    ] {
        copiers.iter().for_each(|&copier| assert_reports(words, |p| Ring::build(p, copier, omit)));
    }
}

#[test]
fn registers_of_a_wgmma_in_flight_are_left_alone() {
    let start = |p: &mut Program| {
        p.store(Shared, 0, Imm(0));
        p.nvidia(Nvidia::ProxyFence);
        p.push(Op::Barrier);
        let (d, base): (Vec<_>, _) =
            ((0..4).map(|_| p.kernel.regs.push(Class::B32)).collect(), p.special(Special::SharedBase));
        let start = p.apply(Shr, base, 4);
        let b = p.define(Class::B64, |dst| Op::Pack { dst, halves: [start.into(), Imm(3 << 30)] });
        let (factors, a, transposed) = ([Factor::F16; 2], Left::Registers([base; 4]), [false; 2]);
        let wgmma = Wgmma { factors, d: d.clone(), a, b, accumulates: false, transposed };
        [Nvidia::WgmmaFence, Nvidia::Wgmma(wgmma), Nvidia::WgmmaCommit].into_iter().for_each(|op| p.nvidia(op));
        (base, d[0])
    };
    assert_reports("is read while", |p| {
        let (_, sum) = start(p);
        p.apply(Add, sum, 1);
    });
    assert_reports("is written while", |p| {
        let (dst, _) = start(p);
        p.push(Op::Move { dst, src: Imm(0) });
    });
    assert_words(
        |_| 1,
        |p| {
            // The warps part ways, and must find each other again.
            let (is_first, one) = (p.below(p.thread, 32), p.kernel.regs.push(Class::B32));
            let set = |p: &mut Program| p.push(Op::Move { dst: one, src: Imm(1) });
            p.branch(is_first, set, set);
            let (_, sum) = start(p);
            p.nvidia(Nvidia::WgmmaWait(0));
            let args = smallvec![sum.into(), one.into()];
            let result = p.define(Class::B32, |dst| Op::Arithmetic { function: Add, ty: U32, dst, args });
            p.store(Global, 0, result);
        },
    );
}

#[test]
fn a_copy_is_its_own_threads_only_after_the_wait_and_others_after_a_barrier() {
    let copy_then = |p: &mut Program, steps: &[Op], flip| {
        let (to, from) = (p.neighbour(Shared, 0), p.neighbour(Global, 0));
        p.nvidia(Nvidia::CopyAsync { to, from, bytes: 4, read: Imm(4) });
        steps.iter().for_each(|op| p.push(op.clone()));
        let value = p.load(Shared, flip);
        p.store(Global, 0, value);
    };
    let wait = || Op::Nvidia(Nvidia::AwaitCopies);
    assert_words(|thread| thread, |p| copy_then(p, &[wait()], 0));
    assert_words(|thread| thread ^ 33, |p| copy_then(p, &[wait(), Op::Barrier], 33));
    assert_reports("races with a cp.async", |p| copy_then(p, &[Op::Barrier], 0));
    assert_reports("races with a cp.async", |p| copy_then(p, &[Op::Barrier, wait()], 33));
}

#[test]
fn a_named_barrier_orders_only_the_threads_that_wait_at_it() {
    let hand_over = |p: &mut Program, reader_waits, threads| {
        let (reads, barrier) = (p.below(p.thread, 64), |waits| Nvidia::NamedBarrier { id: Imm(3), threads, waits });
        let read = |p: &mut Program| {
            p.nvidia(barrier(reader_waits));
            let value = p.load(Shared, 64);
            p.store(Global, 0, value);
        };
        p.branch(reads, read, |p| {
            p.store(Shared, 0, p.thread);
            p.nvidia(barrier(false));
        });
    };
    assert_words(|thread| thread | 64, |p| hand_over(p, true, 128));
    assert_reports("unwritten", |p| hand_over(p, false, 128));
    assert_reports("wait for ever", |p| hand_over(p, true, 160));
    assert_reports("not as many", |p| hand_over(p, true, 96));
}

#[test]
fn a_warp_that_no_phase_waits_for_may_miss_one() {
    assert_reports("has seen the last one", |p| {
        let barrier = Address { space: Shared, base: p.special(Special::SharedBase), offset: 0 };
        p.elect(1, 128, |p| p.nvidia(Nvidia::InitBarrier { barrier, arrivals: 1 }));
        p.push(Op::Barrier);
        for parity in [Imm(0), Imm(1)] {
            p.elect(1, 128, |p| p.nvidia(Nvidia::Arrive { barrier, expected_bytes: None }));
            p.nvidia(Nvidia::AwaitPhase { barrier, parity });
        }
    });
}

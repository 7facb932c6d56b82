//! Tensor stores, and a ring that two programs fill together. Each must be reported when a safeguard is left out.

use super::*;
use crate::thread::nvidia::{Block, Op as Nvidia};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Omit {
    Nothing,
    ProxyFence,
    Commit,
    WaitBeforeReuse,
    WaitForWrites,
    WaitAtEnd,
    ClusterWait,
    AwaitEmpty,
    ReleaseToOther,
}

impl Program {
    fn nvidia_unless(&mut self, is_omitted: bool, op: Nvidia) {
        if !is_omitted {
            self.nvidia(op);
        }
    }
}

/// Stores a block of each trip's number at one row.
fn store_twice(p: &mut Program, omit: Omit, row: i32) {
    p.describe(true);
    let shared = Address { space: Shared, base: p.special(Special::SharedBase), offset: 0 };
    p.repeat(2, |p, trip| {
        p.nvidia_unless(omit == Omit::WaitBeforeReuse, Nvidia::AwaitStores { written: omit != Omit::WaitForWrites });
        p.push(Op::Barrier);
        p.store(Shared, 0, trip);
        p.nvidia_unless(omit == Omit::ProxyFence, Nvidia::ProxyFence);
        p.push(Op::Barrier);
        p.elect(1, 128, |p| {
            let coordinates = smallvec![Imm(0), Imm(row.cast_unsigned().into())];
            p.nvidia(Nvidia::StoreBlock(Block { map: 0, coordinates, shared }));
            p.nvidia_unless(omit == Omit::Commit, Nvidia::CommitStores);
        });
    });
    p.nvidia_unless(omit == Omit::WaitAtEnd, Nvidia::AwaitStores { written: false });
}

#[test]
fn a_tensor_store_stops_at_the_tensors_end() {
    assert_words(|word| if word < 96 { word } else { 1 }, |p| store_twice(p, Omit::Nothing, 12));
    assert_reports("negative", |p| store_twice(p, Omit::Nothing, -1));
}

#[test]
fn each_safeguard_of_a_tensor_store_is_missed() {
    for (omit, words) in [
        (Omit::ProxyFence, "no proxy fence after thread"),
        (Omit::Commit, "races with a tensor store of thread 0, which read"),
        (Omit::WaitBeforeReuse, "races with a tensor store of thread 0, which read"),
        (Omit::WaitForWrites, "races with a tensor store of thread 0, which wrote"),
        (Omit::WaitAtEnd, "does not wait for its tensor store"),
    ] {
        assert_reports(words, |p| store_twice(p, omit, 0));
    }
}

/// In each of two trips, each program copies half of the buffer to both. Each thread checks that it finds its word.
fn share(p: &mut Program, omit: Omit) {
    (p.kernel.cluster, p.kernel.shared_bytes) = (2, 4 * THREADS + 16);
    p.describe(false);
    let (base, rank) = (p.special(Special::SharedBase), p.special(Special::ProgramId(Axis(0))));
    let [full, empty] = [512, 520].map(|offset| Address { space: Shared, base, offset });
    let releasers = if omit == Omit::ReleaseToOther { 1 } else { 2 };
    p.elect(1, 128, |p| {
        p.nvidia(Nvidia::InitBarrier { barrier: full, arrivals: 1 });
        p.nvidia(Nvidia::InitBarrier { barrier: empty, arrivals: releasers });
        p.nvidia(Nvidia::ProxyFence);
    });
    p.nvidia(Nvidia::ClusterArrive);
    p.nvidia_unless(omit == Omit::ClusterWait, Nvidia::ClusterWait);
    p.push(Op::Barrier);
    let args = smallvec![rank.into(), Imm(256), base.into()];
    let half = p.define(Class::B32, |dst| Op::Arithmetic { function: MulAdd, ty: U32, dst, args });
    let (row, other) = (p.apply(Mul, rank, 8), p.apply(Xor, rank, 1));
    let block = Block {
        map: 0,
        coordinates: smallvec![Imm(0), row.into()],
        shared: Address { space: Shared, base: half, offset: 0 },
    };
    p.repeat(2, |p, trip| {
        let parity = p.apply(Xor, trip, 1).into();
        p.elect(1, 128, |p| {
            p.nvidia_unless(omit == Omit::AwaitEmpty, Nvidia::AwaitPhase { barrier: empty, parity });
            p.nvidia(Nvidia::Arrive { barrier: full, expected_bytes: Some(512) });
            p.nvidia(Nvidia::LoadBlock { block, barrier: full, multicast: true });
        });
        p.nvidia(Nvidia::AwaitPhase { barrier: full, parity: trip.into() });
        // The swizzle swaps the halves of the last four rows of eight.
        let (is_swapped, word) = (p.apply(And, p.thread, 32), p.load(Shared, 0));
        let flip = p.apply(Shr, is_swapped, 3);
        let args = smallvec![word.into(), flip.into()];
        let (a, b) =
            (p.define(Class::B32, |dst| Op::Arithmetic { function: Xor, ty: U32, dst, args }).into(), p.thread.into());
        p.guard = Some(p.define(Class::Pred, |dst| Op::Compare { comparison: Comparison::Ne, ty: U32, dst, a, b }));
        p.push(Op::Fail(FaultId::new(0)));
        p.guard = None;
        p.nvidia(Nvidia::ProxyFence);
        p.push(Op::Barrier);
        for rank in [rank, other].into_iter().take(releasers as usize) {
            let base =
                p.define(Class::B32, |dst| Op::Nvidia(Nvidia::InProgram { dst, address: base, rank: rank.into() }));
            p.elect(1, 128, |p| p.nvidia(Nvidia::ArriveInCluster(Address { base, ..empty })));
        }
    });
    p.elect(1, 128, |p| {
        p.nvidia_unless(omit == Omit::WaitAtEnd, Nvidia::AwaitPhase { barrier: empty, parity: Imm(1) })
    });
}

#[test]
fn both_programs_of_a_cluster_get_both_halves() {
    assert!(launch([2, 2, 1], |p| share(p, Omit::Nothing)).is_ok());
    assert!(matches!(launch([3, 1, 1], |p| share(p, Omit::Nothing)), Err(RunError::Bug(_))));
}

#[test]
fn each_safeguard_of_a_cluster_is_missed() {
    for (omit, words) in [
        (Omit::ClusterWait, "races with thread 128"),
        (Omit::AwaitEmpty, "races with thread"),
        (Omit::ReleaseToOther, "races with thread"),
        (Omit::WaitAtEnd, "another program's arrival"),
    ] {
        assert_reports(words, |p| share(p, omit));
    }
}

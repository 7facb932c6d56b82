//! Each kind of report, beside the nearest code that is sound.

use super::*;

#[test]
fn a_barrier_lets_threads_exchange_values() {
    for space in [Global, Shared] {
        assert_words(
            |thread| (thread ^ 65) * 3,
            |p| {
                let value = p.apply(Mul, p.thread, 3);
                p.store(space, 0, value);
                p.push(Op::Barrier);
                let other = p.load(space, 65);
                p.push(Op::Barrier);
                p.store(Global, 0, other);
            },
        );
    }
}

#[test]
fn a_missing_barrier_is_a_race_even_within_a_warp() {
    for (space, flip) in [(Global, 1), (Global, 64), (Shared, 1), (Shared, 64)] {
        assert_reports("which wrote", |p| {
            p.store(space, 0, Imm(1));
            p.load(space, flip);
        });
        assert_reports("which wrote", |p| {
            p.store(space, 0, Imm(1));
            p.store(space, flip, Imm(1));
        });
        assert_reports("which read", |p| {
            p.store(space, 0, Imm(1));
            p.push(Op::Barrier);
            p.load(space, flip);
            p.load(space, 0);
            p.store(space, 0, Imm(2));
        });
    }
}

#[test]
fn a_thread_needs_no_barrier_for_its_own_words() {
    assert_words(
        |thread| thread + 20,
        |p| {
            p.repeat(2, |p, _| {
                let value = p.load(Global, 3);
                let value = p.apply(Add, value, 10);
                p.store(Global, 3, value);
            })
        },
    );
}

#[test]
fn two_trips_of_one_store_race() {
    assert_reports("which wrote", |p| {
        p.repeat(2, |p, trip| {
            let args = smallvec![p.thread.into(), trip.into()];
            let index = p.define(Class::B32, |dst| Op::Arithmetic { function: Xor, ty: U32, dst, args });
            let address = p.word(Global, index);
            p.store_at(address, trip);
        })
    });
}

#[test]
fn lanes_of_one_store_may_share_an_address() {
    let store_to_pairs = |p: &mut Program, space, value: Operand| {
        let index = p.apply(And, p.thread, 126);
        let address = p.word(space, index);
        p.store_at(address, value);
        address
    };
    assert_words(
        |thread| thread,
        |p| {
            store_to_pairs(p, Global, p.thread.into());
            store_to_pairs(p, Global, p.thread.into());
            store_to_pairs(p, Shared, Imm(7));
        },
    );
    assert_reports("another value", |p| _ = store_to_pairs(p, Shared, p.thread.into()));
    assert_reports("which wrote", |p| {
        let address = store_to_pairs(p, Global, Imm(7));
        p.load_as(U32, address, Caching::PLAIN);
    });
}

#[test]
fn shared_memory_and_registers_start_unwritten_in_each_program() {
    let only_in_the_first = |p: &mut Program| {
        let program = p.special(Special::ProgramId(Axis(0)));
        p.guard = Some(p.below(program, 1));
    };
    assert_reports("program [1, 0, 0] of test, the access by thread 0 of 4 bytes at offset 0", |p| {
        only_in_the_first(p);
        p.store(Shared, 0, Imm(1));
        p.guard = None;
        p.load(Shared, 0);
    });
    assert_reports("program [1, 0, 0] of test, thread 0 reads the unwritten register", |p| {
        only_in_the_first(p);
        let value = p.load(Global, 0);
        p.guard = None;
        p.store(Global, 0, value);
    });
}

#[test]
fn a_guard_keeps_the_other_threads_registers() {
    assert_words(
        |thread| if thread < 5 { thread + 100 } else { 9 },
        |p| {
            let value = p.define(Class::B32, |dst| Op::Move { dst, src: Imm(9) });
            p.guard = Some(p.below(p.thread, 5));
            let partial = p.apply(Add, p.thread, 100);
            p.push(Op::Move { dst: value, src: partial.into() });
            p.guard = None;
            p.store(Global, 0, value);
        },
    );
    assert_reports("thread 5 reads the unwritten register", |p| {
        p.guard = Some(p.below(p.thread, 5));
        let partial = p.apply(Add, p.thread, 100);
        p.guard = None;
        p.store(Global, 0, partial);
    });
}

#[test]
fn accesses_must_be_aligned_and_in_bounds() {
    assert_reports("the access by thread 1 of 8 bytes", |p| {
        let address = p.neighbour(Global, 0);
        p.push(Op::Store { ty: U32, srcs: smallvec![Imm(0); 2], address, caching: Caching::PLAIN });
    });
    for offset in [-4, 4] {
        let shifted = |p: &mut Program, space| {
            let address = p.neighbour(space, 0);
            p.store_at(Address { offset, ..address }, Imm(0));
        };
        assert_reports("out of bounds", |p| shifted(p, Shared));
        assert!(matches!(launch([1; 3], |p| shifted(p, Global)), Err(RunError::OutOfBounds { .. })));
    }
}

#[test]
fn a_non_coherent_load_may_meet_no_store() {
    let load = |p: &mut Program| {
        let address = p.neighbour(Global, 0);
        p.load_as(U32, address, Caching::ReadOnly(Eviction::Normal));
    };
    assert_reports("non-coherent", |p| {
        load(p);
        p.push(Op::Barrier);
        p.store(Global, 0, Imm(0));
    });
    assert_reports("non-coherent", |p| {
        p.store(Global, 0, Imm(0));
        p.push(Op::Barrier);
        load(p);
    });
}

#[test]
fn the_threads_of_a_warp_may_not_diverge() {
    assert_reports("diverge", |p| {
        let condition = p.below(p.thread, 33);
        let then = p.block(|p| p.push(Op::Barrier));
        p.kernel.body.push(Stmt::If { condition, then, otherwise: Vec::new() });
    });
    for op in [Op::Barrier, Op::Shuffle { mode: Shuffle::Up, dst: Reg::new(0), src: Reg::new(0), lane: Imm(1) }] {
        assert_reports("malformed", |p| {
            p.guard = Some(p.below(p.thread, 32));
            p.push(op);
        });
    }
}

#[test]
fn operands_must_have_their_instructions_widths() {
    assert_reports("malformed", |p| _ = p.apply(Add, p.thread, 1 << 32));
    assert_reports("malformed", |p| _ = p.apply(Add, Reg::new(99), 1));
    assert_reports("malformed", |p| _ = p.apply(Not, p.thread, 1));
    assert_reports("malformed", |p| p.store_at(Address { space: Global, base: p.thread, offset: 0 }, Imm(0)));
    assert_reports("no such instruction", |p| {
        p.define(Class::B32, |dst| Op::Convert { rounding: Rounding::Exact, to: F32, from: I32, dst, src: Imm(0) });
    });
}

#[test]
fn a_failure_stops_the_launch_only_if_a_thread_reaches_it() {
    for (bound, fails) in [(0, false), (1, true)] {
        let result = launch([1; 3], |p| {
            p.guard = Some(p.below(p.thread, bound));
            p.push(Op::Fail(FaultId::new(3)));
        });
        assert_eq!(result.err(), fails.then_some(RunError::Fault(FaultId::new(3))));
    }
}

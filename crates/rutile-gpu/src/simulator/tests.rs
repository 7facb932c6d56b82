//! Hand-built thread IR: what instructions compute, and each kind of report.

use cranelift_entity::EntityRef;
use rutile_ir::DType::{self, *};
use rutile_ir::{Axis, Buffers, Comparison, Eviction, FaultId, Grid, LocationId, RunError};
use smallvec::{SmallVec, smallvec};

use super::{arithmetic, convert, nvidia, simulate};
use crate::thread::Arithmetic::{self, *};
use crate::thread::Operand::{self, Imm};
use crate::thread::Space::{self, Global, Shared};
use crate::thread::nvidia::Function;
use crate::thread::{Address, Caching, Class, Inst, Kernel, Op, Reg, Rounding, Shuffle, Special, Stmt};

const THREADS: u32 = 128;

/// A kernel over one buffer that holds the words 0, 1, 2, …, with as many words of shared memory.
struct Program {
    kernel: Kernel,
    thread: Reg,
    guard: Option<Reg>,
    location: Option<LocationId>,
}

impl Program {
    fn new() -> Program {
        let kernel = Kernel {
            symbol: "test".into(),
            params: vec![U64],
            threads: THREADS,
            warp_size: 32,
            shared_bytes: 4 * THREADS,
            regs: Default::default(),
            body: Vec::new(),
            faults: Default::default(),
            locations: Default::default(),
        };
        let mut program = Program { kernel, thread: Reg::new(0), guard: None, location: None };
        program.thread = program.special(Special::ThreadId);
        program
    }

    fn push(&mut self, op: Op) {
        self.kernel.body.push(Stmt::Inst(Inst { guard: self.guard, op, location: self.location }));
    }

    fn define(&mut self, class: Class, op: impl FnOnce(Reg) -> Op) -> Reg {
        let dst = self.kernel.regs.push(class);
        self.push(op(dst));
        dst
    }

    fn special(&mut self, special: Special) -> Reg {
        self.define(Class::B32, |dst| Op::Special { dst, special })
    }

    fn apply(&mut self, function: Arithmetic, a: Reg, b: u64) -> Reg {
        self.define(Class::B32, |dst| Op::Arithmetic { function, ty: U32, dst, args: smallvec![a.into(), Imm(b)] })
    }

    fn below(&mut self, a: Reg, b: u64) -> Reg {
        self.define(Class::Pred, |dst| Op::Compare { comparison: Comparison::Lt, ty: U32, dst, a: a.into(), b: Imm(b) })
    }

    fn word(&mut self, space: Space, index: Reg) -> Address {
        let (class, ty, scale, start) = match space {
            Global => (Class::B64, U64, MulWide, self.define(Class::B64, |dst| Op::Param { dst, index: 0 })),
            Shared => (Class::B32, U32, Mul, self.special(Special::SharedBase)),
        };
        let args = smallvec![index.into(), Imm(4)];
        let bytes = self.define(class, |dst| Op::Arithmetic { function: scale, ty: U32, dst, args });
        let args = smallvec![start.into(), bytes.into()];
        Address { space, base: self.define(class, |dst| Op::Arithmetic { function: Add, ty, dst, args }), offset: 0 }
    }

    /// The word of the thread whose number is this one's xor `flip`.
    fn neighbour(&mut self, space: Space, flip: u64) -> Address {
        let index = self.apply(Xor, self.thread, flip);
        self.word(space, index)
    }

    fn load_as(&mut self, ty: DType, address: Address, caching: Caching) -> Reg {
        self.define(Class::B32, |dst| Op::Load { ty, dsts: smallvec![dst], address, caching })
    }

    fn load(&mut self, space: Space, flip: u64) -> Reg {
        let address = self.neighbour(space, flip);
        self.load_as(U32, address, Caching::PLAIN)
    }

    fn store_at(&mut self, address: Address, value: impl Into<Operand>) {
        self.push(Op::Store { ty: U32, srcs: smallvec![value.into()], address, caching: Caching::PLAIN });
    }

    /// Each is a store of its own in the source.
    fn store(&mut self, space: Space, flip: u64, value: impl Into<Operand>) {
        self.location = Some(LocationId::new(self.kernel.regs.len()));
        let address = self.neighbour(space, flip);
        self.store_at(address, value);
    }

    fn block(&mut self, build: impl FnOnce(&mut Program)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.kernel.body);
        build(self);
        std::mem::replace(&mut self.kernel.body, outer)
    }

    /// Runs `build` for the trips 0 and 1.
    fn twice(&mut self, build: impl FnOnce(&mut Program, Reg)) {
        let trip = self.define(Class::B32, |dst| Op::Move { dst, src: Imm(0) });
        let mut repeat = trip;
        let head = self.block(|p| repeat = p.below(trip, 2));
        let tail = self.block(|p| {
            build(p, trip);
            let next = p.apply(Add, trip, 1);
            p.push(Op::Move { dst: trip, src: next.into() });
        });
        self.kernel.body.push(Stmt::Loop { head, repeat, tail });
    }
}

fn launch(grid: [u32; 3], build: impl FnOnce(&mut Program)) -> Result<Vec<u32>, RunError> {
    let (mut program, mut memory) = (Program::new(), Buffers::default());
    build(&mut program);
    let words = memory.add((0..THREADS).flat_map(u32::to_le_bytes).collect());
    simulate(&program.kernel, Grid(grid), &[words], &mut memory)?;
    Ok(memory.bytes(words).as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
}

#[track_caller]
fn assert_words(want: impl Fn(u32) -> u32, build: impl FnOnce(&mut Program)) {
    assert_eq!(launch([1; 3], build), Ok((0..THREADS).map(want).collect()));
}

#[track_caller]
fn assert_reports(words: &str, build: impl FnOnce(&mut Program)) {
    match launch([2, 1, 1], build) {
        Err(RunError::Bug(message)) => assert!(message.contains(words), "{message}"),
        other => panic!("no report of {words:?}, but {other:?}"),
    }
}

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
            p.twice(|p, _| {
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
        p.twice(|p, trip| {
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
    assert_reports("several threads", |p| {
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
    assert_reports("program [1, 0, 0] of test, thread 0's access of 4 bytes at offset 0", |p| {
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
    assert_reports("thread 1's access of 8 bytes", |p| {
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
fn threads_may_not_diverge() {
    assert_reports("diverge", |p| {
        let condition = p.below(p.thread, 32);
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

#[test]
fn shuffles_stay_within_warps_of_any_size() {
    for (size, mode) in [32, 64]
        .into_iter()
        .flat_map(|size| [Shuffle::Butterfly, Shuffle::Up, Shuffle::Down, Shuffle::Index].map(|mode| (size, mode)))
    {
        let want = |thread: u32| match mode {
            Shuffle::Butterfly => thread ^ 5,
            Shuffle::Up if thread % size >= 5 => thread - 5,
            Shuffle::Down if thread % size < size - 5 => thread + 5,
            Shuffle::Index => thread / size * size + 5,
            _ => thread,
        };
        assert_words(want, |p| {
            let src = p.thread;
            p.kernel.warp_size = size;
            let value = p.define(Class::B32, |dst| Op::Shuffle { mode, dst, src, lane: Imm(64 + 5) });
            p.store(Global, 0, value);
        });
    }
}

#[test]
fn programs_run_in_ascending_order() {
    let words = launch([2, 2, 1], |p| {
        let mut digits = p.load(Global, 0);
        for axis in [1, 0] {
            let args = smallvec![digits.into(), Imm(2), p.special(Special::ProgramId(Axis(axis))).into()];
            digits = p.define(Class::B32, |dst| Op::Arithmetic { function: MulAdd, ty: U32, dst, args });
        }
        p.store(Global, 0, digits);
    });
    assert_eq!(words.unwrap()[0], 0b00_01_10_11);
}

#[test]
fn narrow_vectors_are_little_endian_and_extend_by_their_type() {
    for (ty, want) in [(I8, 0xffff_ff82), (U8, 0x82)] {
        assert_words(
            |_| want,
            |p| {
                let (address, caching) = (p.neighbour(Shared, 0), Caching::PLAIN);
                p.push(Op::Store { ty: U16, srcs: smallvec![Imm(0xaa_8201), Imm(0x0403)], address, caching });
                let dsts: SmallVec<_> = (0..4).map(|_| p.kernel.regs.push(Class::B32)).collect();
                p.push(Op::Load { ty, dsts: dsts.clone(), address, caching });
                p.store(Global, 0, dsts[1]);
            },
        );
    }
}

#[test]
fn halves_are_listed_from_the_low_one() {
    assert_words(
        |thread| thread << 16 | 0xabcd,
        |p| {
            let halves = [(); 2].map(|()| p.kernel.regs.push(Class::B16));
            p.push(Op::Unpack { halves, src: p.thread });
            let value = p.define(Class::B32, |dst| Op::Pack { dst, halves: [Imm(0xabcd), halves[0].into()] });
            p.store(Global, 0, value);
        },
    );
}

fn f(value: f32) -> u64 {
    value.to_bits().into()
}

#[test]
fn arithmetic_at_its_edges() {
    let (minus, least) = (|value: u32| u64::from(value.wrapping_neg()), 1 << 31);
    for (function, ty, [a, b, c], want) in [
        (Div, I32, [least, minus(1), 0], least),
        (Div, I32, [minus(7), 2, 0], minus(3)),
        (Rem, I32, [minus(7), 2, 0], minus(1)),
        (Abs, I32, [minus(7), 0, 0], 7),
        (MulHigh, I32, [minus(1), 2, 0], minus(1)),
        (MulHigh, U64, [u64::MAX, u64::MAX, 0], u64::MAX - 1),
        (Shl, U32, [1, 32, 0], 0),
        (Shr, I32, [least, 200, 0], minus(1)),
        (Shr, U64, [u64::MAX, 64, 0], 0),
        (Min, I32, [minus(1), 1, 0], minus(1)),
        (Min, U32, [minus(1), 1, 0], 1),
        (MulWide, I32, [minus(1), 4, 0], -4i64 as u64),
        (MulWide, U32, [minus(1), 4, 0], (1 << 34) - 4),
        (LeadingZeros, U32, [0, 0, 0], 32),
        (Not, Bool, [1, 0, 0], 0),
        (Min, F32, [f(0.0), f(-0.0), 0], f(-0.0)),
        (Max, F32, [f(f32::NAN), f(-1.0), 0], f(-1.0)),
        (MulAdd, F32, [f(1.0 + f32::EPSILON), f(1.0 - f32::EPSILON), f(-1.0)], f(-f32::EPSILON * f32::EPSILON)),
    ] {
        assert_eq!(arithmetic::function(function, ty).unwrap()(a, b, c), want, "{function:?} {ty}");
    }
    let of_nan = Comparison::ALL.iter().map(|&is| arithmetic::comparison(is, F32).unwrap()(f(f32::NAN), 0, 0));
    assert_eq!(of_nan.collect::<Vec<_>>(), [0, 1, 0, 0, 0, 0]);
}

#[test]
fn conversions_at_their_edges() {
    for (rounding, to, from, bits, want) in [
        (Rounding::Exact, I32, I8, 0x1280, 0xffff_ff80),
        (Rounding::Exact, U64, I32, 0xffff_ffff, u64::MAX),
        (Rounding::Exact, I64, U32, 0xffff_ffff, 0xffff_ffff),
        (Rounding::Exact, F32, F16, 1, f(1.0 / 16_777_216.0)),
        (Rounding::Nearest, F32, U64, (1 << 62) + (1 << 38) + 1, 0x5e80_0001),
        (Rounding::NearestInteger, F32, F32, f(2.5), f(2.0)),
        (Rounding::Trunc, I32, F32, f(3e9), 0x7fff_ffff),
        (Rounding::Trunc, U32, F32, f(-5.0), 0),
        (Rounding::Trunc, I32, F32, f(f32::NAN), 0),
        (Rounding::Trunc, I64, F32, f(f32::NAN), 1 << 63),
        (Rounding::Floor, I32, F32, f(-0.5), 0xffff_ffff),
    ] {
        assert_eq!(convert::function(rounding, to, from).unwrap()(bits), want, "{rounding:?} {to} {from}");
    }
}

#[test]
fn nvidias_own_instructions() {
    for (function, [a, b, c], want) in [
        (Function::Permute, [0x8322_1100, 0x7766_5544, 0xb714], 0xff77_1144),
        (Function::NarrowPair(BF16), [f(1.0), f(f32::NAN), 0], 0x3f80_7fff),
        (Function::NarrowPair(F16), [f(65520.0), f(-2.0), 0], 0x7c00_c000),
        (Function::MaxPair(F16), [0x7fff_3c00, 0xc000_4000, 0], 0xc000_4000),
        (Function::MinNan, [f(1.0), f(f32::NAN), 0], 0x7fff_ffff),
        (Function::Exp2Approx, [f(-149.0), 0, 0], 1),
    ] {
        assert_eq!(nvidia::function(function).unwrap()(a, b, c), want, "{function:?}");
    }
}

//! Hand-built thread IR: a small builder of kernels, and ways to check what they do.

mod blocks;
mod instructions;
mod pipelines;
mod reports;

use cranelift_entity::EntityRef;
use rutile_ir::DType::{self, *};
use rutile_ir::{Axis, Buffers, Comparison, Eviction, FaultId, Grid, LocationId, RunError};
use smallvec::{SmallVec, smallvec};

use super::simulate;
use crate::thread::Arithmetic::{self, *};
use crate::thread::Operand::{self, Imm};
use crate::thread::Space::{self, Global, Shared};
use crate::thread::nvidia::Op as Nvidia;
use crate::thread::{
    Address, Caching, Class, Formula, Inst, Kernel, Op, Reg, Rounding, Shuffle, Special, Stmt, TensorMap,
};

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
            params: vec![U64.into()],
            threads: THREADS,
            warp_size: 32,
            cluster: 1,
            shared_bytes: 4 * THREADS,
            register_limit: None,
            tensor_maps: Vec::new(),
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

    /// The buffer as 16 rows of 32 bytes, in blocks of eight rows.
    fn describe(&mut self, is_written: bool) {
        let number = |value| Formula::Const(rutile_ir::Scalar::int(I32, value));
        let (base, extents, strides) = (Formula::Param(0, U64), vec![number(8), number(16)], vec![number(8)]);
        let block = vec![8, 8];
        self.kernel.tensor_maps.push(TensorMap {
            element_bytes: 4,
            base,
            extents,
            strides,
            block,
            swizzle_bytes: 32,
            is_written,
        });
    }

    fn nvidia(&mut self, op: Nvidia) {
        self.push(Op::Nvidia(op));
    }

    fn branch(&mut self, condition: Reg, then: impl FnOnce(&mut Program), otherwise: impl FnOnce(&mut Program)) {
        let (then, otherwise) = (self.block(then), self.block(otherwise));
        self.kernel.body.push(Stmt::If { condition, then, otherwise });
    }

    /// Only the first `count` threads of each `period` take the instructions.
    fn elect(&mut self, count: u64, period: u64, build: impl FnOnce(&mut Program)) {
        let lane = self.apply(And, self.thread, period - 1);
        self.guard = Some(self.below(lane, count));
        build(self);
        self.guard = None;
    }

    fn repeat(&mut self, trips: u64, build: impl FnOnce(&mut Program, Reg)) {
        let trip = self.define(Class::B32, |dst| Op::Move { dst, src: Imm(0) });
        let mut repeat = trip;
        let head = self.block(|p| repeat = p.below(trip, trips));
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

//! Writes the thread IR of one warpgroup that has an input, an output and shared memory.

use rutile_gpu::thread::Operand::Imm;
use rutile_gpu::thread::nvidia::Op as Nvidia;
use rutile_gpu::thread::*;
use rutile_ir::{Comparison, DType};
use smallvec::smallvec;

pub const THREADS: u32 = 128;
pub const SHARED_BYTES: u32 = 16 << 10;

#[derive(Clone, Copy)]
pub enum Buffer {
    Input,
    Output,
    Shared,
}

pub struct Writer {
    pub kernel: Kernel,
    pub guard: Option<Reg>,
    pub output_bytes: u32,
    /// Where in the output this program's part starts, if there are several.
    pub output_start: Option<Reg>,
}

impl Writer {
    pub fn new() -> Writer {
        let kernel = Kernel {
            symbol: "recorded".into(),
            params: vec![DType::U64.into(); 2],
            threads: THREADS,
            warp_size: 32,
            cluster: 1,
            shared_bytes: SHARED_BYTES,
            register_limit: None,
            tensor_maps: Vec::new(),
            regs: Default::default(),
            body: Vec::new(),
            faults: Default::default(),
            locations: Default::default(),
        };
        Writer { kernel, guard: None, output_bytes: 0, output_start: None }
    }

    pub fn push(&mut self, op: Op) {
        self.kernel.body.push(Stmt::Inst(Inst { guard: self.guard, op, location: None }));
    }

    pub fn nvidia(&mut self, op: Nvidia) {
        self.push(Op::Nvidia(op));
    }

    pub fn fresh<const COUNT: usize>(&mut self) -> [Reg; COUNT] {
        [(); COUNT].map(|()| self.kernel.regs.push(Class::B32))
    }

    pub fn define(&mut self, class: Class, op: impl FnOnce(Reg) -> Op) -> Reg {
        let dst = self.kernel.regs.push(class);
        self.push(op(dst));
        dst
    }

    pub fn apply(&mut self, function: Arithmetic, ty: DType, a: Reg, b: Operand) -> Reg {
        let class = if ty == DType::U64 { Class::B64 } else { Class::B32 };
        self.define(class, |dst| Op::Arithmetic { function, ty, dst, args: smallvec![a.into(), b] })
    }

    pub fn special(&mut self, special: Special) -> Reg {
        self.define(Class::B32, |dst| Op::Special { dst, special })
    }

    pub fn widen(&mut self, word: Reg) -> Reg {
        self.define(Class::B64, |dst| Op::Pack { dst, halves: [word.into(), Imm(0)] })
    }

    pub fn thread_is_below(&mut self, bound: u64) -> Reg {
        let a = self.special(Special::ThreadId).into();
        self.define(Class::Pred, |dst| Op::Compare {
            comparison: Comparison::Lt,
            ty: DType::U32,
            dst,
            a,
            b: Imm(bound),
        })
    }

    /// `offset + stride * thread` bytes into a buffer.
    pub fn address(&mut self, buffer: Buffer, offset: u32, stride: u64) -> Address {
        let (thread, offset) = (self.special(Special::ThreadId), offset as i32);
        let bytes = self.apply(Arithmetic::Mul, DType::U32, thread, Imm(stride));
        if let Buffer::Shared = buffer {
            let start = self.special(Special::SharedBase);
            let base = self.apply(Arithmetic::Add, DType::U32, start, bytes.into());
            return Address { space: Space::Shared, base, offset };
        }
        let (start, bytes) =
            (self.define(Class::B64, |dst| Op::Param { dst, index: buffer as usize }), self.widen(bytes));
        let part = self.output_start.filter(|_| matches!(buffer, Buffer::Output));
        let start = part.map_or(start, |part| self.apply(Arithmetic::Add, DType::U64, start, part.into()));
        Address { space: Space::Global, base: self.apply(Arithmetic::Add, DType::U64, start, bytes.into()), offset }
    }

    /// The threads' words lie one after another from `offset` on.
    pub fn load(&mut self, buffer: Buffer, offset: u32) -> [Reg; 4] {
        let (dsts, address) = (self.fresh(), self.address(buffer, offset, 16));
        self.push(Op::Load { ty: DType::U32, dsts: dsts.into(), address, caching: Caching::PLAIN });
        dsts
    }

    fn store(&mut self, buffer: Buffer, offset: u32, words: &[Reg]) {
        let (srcs, address) =
            (words.iter().map(|&word| word.into()).collect(), self.address(buffer, offset, 4 * words.len() as u64));
        self.push(Op::Store { ty: DType::U32, srcs, address, caching: Caching::PLAIN });
    }

    pub fn output(&mut self, words: &[Reg]) {
        self.store(Buffer::Output, self.output_bytes, words);
        self.output_bytes += 4 * THREADS * words.len() as u32;
    }

    /// Fills shared memory with the start of the input, for every thread and proxy to see.
    pub fn fill_shared(&mut self) {
        for offset in (0..SHARED_BYTES).step_by(16 * THREADS as usize) {
            let words = self.load(Buffer::Input, offset);
            self.store(Buffer::Shared, offset, &words);
        }
        self.nvidia(Nvidia::ProxyFence);
        self.push(Op::Barrier);
    }
}

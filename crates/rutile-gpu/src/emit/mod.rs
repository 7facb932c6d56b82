//! Builds thread IR one instruction at a time, giving equal computations one register and folding what it can.
//!
//! Lowering asks for far more than it keeps, since it works a register at a time and later finds that a vector needs
//! only its first address. What is left over goes in [`crate::dead_code`].

mod bytes;
mod divide;
mod integer;

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use rutile_ir::{Comparison, DType, LocationId};

use crate::layout::linear::LinearMap;
use crate::thread::{Arithmetic, Class, Function, Inst, Op, Operand, Reg, Rounding, Shuffle, Special, Stmt, nvidia};

pub use divide::Bounded;

pub const FALSE: Operand = Operand::Imm(0);
pub const TRUE: Operand = Operand::Imm(1);
pub const ZERO: Operand = Operand::Imm(0);

/// The register that holds a lane of this type. Integers of 8 and 16 bits are kept extended to 32 as they are signed
/// or not, and floats of 16 bits as their bits with zeros above.
pub fn class_of(dtype: DType) -> Class {
    match dtype.bits() {
        1 => Class::Pred,
        64 => Class::B64,
        _ => Class::B32,
    }
}

fn all_ones(class: Class) -> u64 {
    u64::MAX >> (64 - class.bits())
}

pub struct Emitter {
    pub regs: PrimaryMap<Reg, Class>,
    /// Given to each instruction from now on.
    pub location: Option<LocationId>,
    /// How many run the kernel.
    pub threads: u32,
    block: Vec<Stmt>,
    /// The register of each pure instruction that the current block can see. A key's destination is a placeholder.
    numbered: FxHashMap<(Class, Op), Reg>,
    /// Those registers, in order.
    visible: Vec<Reg>,
    definitions: SecondaryMap<Reg, Option<Op>>,
    /// The bits of each register that are known to be zero.
    zeros: SecondaryMap<Reg, u64>,
    /// For an `f32` that was widened from 16 bits, where those lie.
    widened: FxHashMap<Operand, bytes::Half>,
}

/// A block that is set aside while one inside it is built.
pub struct Outer {
    block: Vec<Stmt>,
    visible: usize,
}

impl Emitter {
    pub fn new(threads: u32) -> Emitter {
        Emitter {
            regs: PrimaryMap::new(),
            location: None,
            threads,
            block: Vec::new(),
            numbered: FxHashMap::default(),
            visible: Vec::new(),
            definitions: SecondaryMap::new(),
            zeros: SecondaryMap::new(),
            widened: FxHashMap::default(),
        }
    }

    pub fn enter(&mut self) -> Outer {
        Outer { block: std::mem::take(&mut self.block), visible: self.visible.len() }
    }

    /// Gives the block built since `outer` was set aside, and forgets what it computed. So nothing computed from a
    /// register that a loop carries is reused once that register has changed.
    pub fn leave(&mut self, outer: Outer) -> Vec<Stmt> {
        for reg in self.visible.drain(outer.visible..) {
            if let Some(op) = &self.definitions[reg] {
                self.numbered.remove(&(self.regs[reg], op.clone()));
            }
        }
        std::mem::replace(&mut self.block, outer.block)
    }

    pub fn statement(&mut self, stmt: Stmt) {
        self.block.push(stmt);
    }

    pub fn push(&mut self, op: Op) {
        self.push_if(TRUE, op);
    }

    pub fn push_if(&mut self, guard: Operand, op: Op) {
        let guard = match guard {
            FALSE => return,
            Operand::Imm(_) => None,
            Operand::Reg(guard) => Some(guard),
        };
        self.block.push(Stmt::Inst(Inst { guard, op, location: self.location }));
    }

    /// A register of which nothing is known, for the caller to write.
    pub fn fresh(&mut self, class: Class) -> Reg {
        self.regs.push(class)
    }

    /// A fresh register that starts as `src`.
    pub fn variable(&mut self, class: Class, src: Operand) -> Reg {
        let dst = self.fresh(class);
        self.push(Op::Move { dst, src });
        dst
    }

    /// Records that these bits of a register are zero whenever it is read.
    pub fn assume_zeros(&mut self, reg: Reg, zeros: u64) {
        self.zeros[reg] |= zeros;
    }

    /// The bits that may be set.
    pub fn ones(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(reg) => all_ones(self.regs[reg]) & !self.zeros[reg],
            Operand::Imm(bits) => bits,
        }
    }

    /// The pure instruction that gave an operand.
    fn definition(&self, operand: Operand) -> Option<&Op> {
        match operand {
            Operand::Reg(reg) => self.definitions[reg].as_ref(),
            Operand::Imm(_) => None,
        }
    }

    /// The result of a pure instruction, which `make` gives for a destination.
    fn pure(&mut self, class: Class, make: impl Fn(Reg) -> Op) -> Reg {
        let key = (class, make(Reg::new(0)));
        if let Some(&known) = self.numbered.get(&key) {
            return known;
        }
        let dst = self.fresh(class);
        self.push(make(dst));
        self.zeros[dst] = !self.possible_ones(&key.1);
        self.definitions[dst] = Some(key.1.clone());
        self.numbered.insert(key, dst);
        self.visible.push(dst);
        dst
    }

    pub fn in_register(&mut self, class: Class, src: Operand) -> Reg {
        match src {
            Operand::Reg(reg) => reg,
            Operand::Imm(_) => self.variable(class, src),
        }
    }

    pub fn special(&mut self, special: Special) -> Operand {
        self.pure(Class::B32, |dst| Op::Special { dst, special }).into()
    }

    /// The instruction as it stands, with no folding.
    pub fn arithmetic(&mut self, function: Arithmetic, ty: DType, args: &[Operand]) -> Operand {
        let class = match function {
            Arithmetic::LeadingZeros | Arithmetic::CountOnes => Class::B32,
            Arithmetic::MulWide => Class::B64,
            _ => class_of(ty),
        };
        self.pure(class, |dst| Op::Arithmetic { function, ty, dst, args: args.into() }).into()
    }

    pub fn compute(&mut self, function: Function, args: &[Operand]) -> Operand {
        self.pure(Class::B32, |dst| Op::Compute { function, dst, args: args.into() }).into()
    }

    pub fn convert(&mut self, rounding: Rounding, to: DType, from: DType, src: Operand) -> Operand {
        self.pure(class_of(to), |dst| Op::Convert { rounding, to, from, dst, src }).into()
    }

    pub fn compare(&mut self, comparison: Comparison, ty: DType, a: Operand, b: Operand) -> Operand {
        if ty.is_int()
            && let Some(holds) = self.decide(comparison, ty, a, b)
        {
            return Operand::Imm(holds.into());
        }
        self.pure(Class::Pred, |dst| Op::Compare { comparison, ty, dst, a, b }).into()
    }

    pub fn select(&mut self, class: Class, condition: Operand, then: Operand, otherwise: Operand) -> Operand {
        match condition {
            FALSE => otherwise,
            Operand::Reg(_) if then != otherwise && class == Class::Pred => {
                let opposite = self.not(condition);
                let (then, otherwise) = (self.both(condition, then), self.both(opposite, otherwise));
                self.either(then, otherwise)
            }
            Operand::Reg(condition) if then != otherwise => {
                self.pure(class, |dst| Op::Select { dst, condition, then, otherwise }).into()
            }
            _ => then,
        }
    }

    pub fn not(&mut self, a: Operand) -> Operand {
        match (a, self.definition(a)) {
            (Operand::Imm(bit), _) => Operand::Imm(bit ^ 1),
            (_, Some(Op::Arithmetic { function: Arithmetic::Not, args, .. })) => args[0],
            _ => self.arithmetic(Arithmetic::Not, DType::Bool, &[a]),
        }
    }

    pub fn both(&mut self, a: Operand, b: Operand) -> Operand {
        self.integer(Arithmetic::And, DType::Bool, a, b)
    }

    pub fn either(&mut self, a: Operand, b: Operand) -> Operand {
        self.integer(Arithmetic::Or, DType::Bool, a, b)
    }

    /// A predicate as the number 0 or 1.
    pub fn count_of(&mut self, predicate: Operand) -> Operand {
        self.select(Class::B32, predicate, Operand::Imm(1), ZERO)
    }

    pub fn is_nonzero(&mut self, ty: DType, a: Operand) -> Operand {
        self.compare(Comparison::Ne, ty, a, ZERO)
    }

    /// The halves of a register, each of the class `half`.
    pub fn unpack(&mut self, half: Class, src: Reg) -> [Operand; 2] {
        if let Some(Op::Pack { halves, .. }) = self.definition(src.into()) {
            return *halves;
        }
        // The second half is made straight after the first, so one number stands for both.
        let second_of = |first: Reg| Reg::new(first.index() + 1);
        let first = self.pure(half, |first| Op::Unpack { halves: [first, second_of(first)], src });
        if !self.regs.is_valid(second_of(first)) {
            self.fresh(half);
        }
        [first.into(), second_of(first).into()]
    }

    /// Two words as a 64-bit register, the low one first.
    pub fn join(&mut self, halves: [Operand; 2]) -> Reg {
        self.pure(Class::B64, |dst| Op::Pack { dst, halves })
    }

    /// A 16-bit register as a word, with zeros above it.
    pub fn zero_extend(&mut self, half: Reg) -> Operand {
        let word = self.pure(Class::B32, |dst| Op::Pack { dst, halves: [half.into(), ZERO] });
        self.assume_zeros(word, !0xffff);
        word.into()
    }

    /// The low half of a word, in a 16-bit register.
    pub fn low_half(&mut self, word: Operand) -> Operand {
        let word = self.in_register(Class::B32, word);
        self.unpack(Class::B16, word)[0]
    }

    /// A value of any class as another lane of the warp has it.
    pub fn shuffle(&mut self, mode: Shuffle, value: Operand, lane: Operand) -> Operand {
        let Operand::Reg(src) = value else { return value };
        match self.regs[src] {
            Class::Pred => {
                let count = self.count_of(value);
                let count = self.shuffle(mode, count, lane);
                self.is_nonzero(DType::U32, count)
            }
            Class::B64 => {
                let halves = self.unpack(Class::B32, src).map(|half| self.shuffle(mode, half, lane));
                self.join(halves).into()
            }
            Class::B16 | Class::B32 => self.pure(Class::B32, |dst| Op::Shuffle { mode, dst, src, lane }).into(),
        }
    }

    /// True in one lane of each warp, from sm_90 on.
    pub fn elect(&mut self) -> Operand {
        let leads = self.fresh(Class::Pred);
        self.push(Op::Nvidia(nvidia::Op::Elect(leads)));
        leads.into()
    }

    /// The bits of the thread's number that lie under `mask`, in place.
    pub fn thread_bits(&mut self, mask: u32) -> Operand {
        let thread = self.special(Special::ThreadId);
        self.integer(Arithmetic::And, DType::U32, thread, Operand::Imm(mask.into()))
    }

    /// Whether the thread's number has none of the bits of `mask`.
    pub fn thread_lacks(&mut self, mask: u32) -> Operand {
        let bits = self.thread_bits(mask);
        self.compare(Comparison::Eq, DType::U32, bits, ZERO)
    }

    /// A linear map of the thread's number.
    pub fn of_thread(&mut self, map: &LinearMap) -> Operand {
        let thread = if map.reach() == 0 { ZERO } else { self.special(Special::ThreadId) };
        self.linear(map, thread)
    }

    /// A linear map of a word. The bits that move by one distance move together.
    pub fn linear(&mut self, map: &LinearMap, word: Operand) -> Operand {
        let mut sum = ZERO;
        for distance in -(map.images().len() as i32)..32 {
            let moves = |(place, image): (usize, &u32)| {
                let to = u32::try_from(place as i32 + distance).ok()?;
                Some((image.checked_shr(to)? & 1) << place)
            };
            let mask: u32 = map.images().iter().enumerate().filter_map(moves).sum();
            if mask != 0 {
                let shift = if distance < 0 { Arithmetic::Shr } else { Arithmetic::Shl };
                let bits = self.integer(Arithmetic::And, DType::U32, word, Operand::Imm(mask.into()));
                let moved = self.integer(shift, DType::U32, bits, Operand::Imm(distance.unsigned_abs().into()));
                sum = self.integer(Arithmetic::Xor, DType::U32, sum, moved);
            }
        }
        sum
    }
}

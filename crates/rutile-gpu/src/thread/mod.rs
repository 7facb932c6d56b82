//! Thread IR: what one thread of a program does. Lowering produces it; printers and the simulator consume it.
//!
//! Every thread runs the same [`Kernel::body`] on its own registers. As in PTX, a register may be written many
//! times, holds bits of a fixed width, and gets its meaning from the type of the instruction that reads it. No
//! register is read before it is written. Control flow is structured, and its conditions are the same in every
//! thread of a warp, so whole warps reach each shuffle. Within a warp threads differ only through the guards of single
//! instructions. Warps part ways only where some of them copy for the others, and then meet at named barriers and
//! mbarriers rather than at [`Op::Barrier`].

pub mod amd;
pub mod nvidia;
mod op;
mod tensor_map;

use cranelift_entity::{PrimaryMap, entity_impl};
use rutile_ir::{Element, Fault, FaultId, Location, LocationId};

pub use op::{Address, Arithmetic, Atomic, Caching, Function, Op, Rounding, Shuffle, Space, Special};
pub use tensor_map::{Formula, TensorMap};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(u32);
entity_impl!(Reg, "r");

/// The width of a register: PTX's `.pred`, `.b16`, `.b32` and `.b64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Class {
    Pred,
    B16,
    B32,
    B64,
}

impl Class {
    pub fn bits(self) -> u32 {
        [1, 16, 32, 64][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operand {
    Reg(Reg),
    /// The bits of a number of the width that the instruction expects, with zeros above them.
    Imm(u64),
}

impl Operand {
    pub fn reg(self) -> Option<Reg> {
        if let Operand::Reg(reg) = self { Some(reg) } else { None }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Operand::Reg(reg)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inst {
    /// `@p`: a thread in which this predicate is false does nothing, and its destinations keep their bits.
    pub guard: Option<Reg>,
    pub op: Op,
    pub location: Option<LocationId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stmt {
    Inst(Inst),
    If {
        condition: Reg,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Runs `head`, leaves unless `repeat` is then true, runs `tail`, and starts again.
    Loop {
        head: Vec<Stmt>,
        repeat: Reg,
        tail: Vec<Stmt>,
    },
}

#[derive(Clone, Debug)]
pub struct Kernel {
    /// An identifier of ASCII letters, digits and underscores.
    pub symbol: String,
    /// Those of the function. Only their sizes matter, and which are pointers.
    pub params: Vec<Element>,
    pub tensor_maps: Vec<TensorMap>,
    /// How many threads run one program, all along x: a multiple of `warp_size`.
    pub threads: u32,
    pub warp_size: u32,
    /// How many programs, neighbours along x, run at once and can reach each other's shared memory. A program's rank
    /// is its x modulo this, which must divide the grid's.
    pub cluster: u32,
    /// The shared memory of each program, which on NVIDIA's GPUs a launch must ask for. It starts undefined.
    pub shared_bytes: u32,
    /// The most hardware registers that each thread may be given at launch, unless the assembler is to choose.
    pub register_limit: Option<u32>,
    pub regs: PrimaryMap<Reg, Class>,
    pub body: Vec<Stmt>,
    /// The function's own tables.
    pub faults: PrimaryMap<FaultId, Fault>,
    pub locations: PrimaryMap<LocationId, Location>,
}

impl Kernel {
    pub(crate) fn cluster_threads(&self) -> u32 {
        self.cluster * self.threads
    }

    /// Whether it has no limit of its own, and too many threads for each to have all 255 registers.
    pub(crate) fn threads_bound_registers(&self) -> bool {
        self.register_limit.is_none() && self.threads > 256
    }

    /// Whether it waits by itself for the grids before it, and so may be launched before they end.
    pub fn starts_early(&self) -> bool {
        let mut found = false;
        walk(&self.body, &mut |inst| found |= inst.op == Op::Nvidia(nvidia::Op::AwaitEarlierGrids));
        found
    }

    /// In relocatable code ptxas drops `setmaxnreg`, and spends all the registers that the count of threads allows.
    pub fn is_assembled_whole(&self) -> bool {
        let mut found = self.threads_bound_registers();
        walk(&self.body, &mut |inst| found |= matches!(inst.op, Op::Nvidia(nvidia::Op::SetRegisters { .. })));
        found
    }
}

/// As [`walk`].
pub(crate) fn walk_mut(body: &mut [Stmt], visit: &mut impl FnMut(&mut Inst)) {
    for stmt in body {
        match stmt {
            Stmt::Inst(inst) => visit(inst),
            Stmt::If { then: first, otherwise: second, .. } | Stmt::Loop { head: first, tail: second, .. } => {
                walk_mut(first, visit);
                walk_mut(second, visit);
            }
        }
    }
}

/// Visits every instruction of `body`, in the order of the text.
pub fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Inst)) {
    for stmt in body {
        match stmt {
            Stmt::Inst(inst) => visit(inst),
            Stmt::If { then: first, otherwise: second, .. } | Stmt::Loop { head: first, tail: second, .. } => {
                walk(first, visit);
                walk(second, visit);
            }
        }
    }
}

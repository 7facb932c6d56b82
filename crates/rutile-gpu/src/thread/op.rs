//! The instructions that every GPU has, each defined by the PTX instruction that it is printed as for NVIDIA.
//!
//! A type is `Bool` (PTX's `.pred`), `I32`, `U32`, `I64`, `U64`, `F32` or `F64` unless an instruction says otherwise,
//! and registers have its width. Floats keep subnormals. An instruction reads all its sources before it writes.

use std::sync::Arc;

use rutile_ir::{AtomicOp, Axis, Comparison, DType, Eviction, FaultId, Ordering, Scope};
use smallvec::SmallVec;

use super::{Operand, Reg, amd, nvidia};

/// A function of one to three operands `a`, `b` and `c`. They and the result have the instruction's type, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// `neg`, of signed integers and floats.
    Neg,
    /// `abs`, of signed integers and floats.
    Abs,
    /// `not`, of integers and predicates.
    Not,
    /// `clz`. The result is a `U32`.
    LeadingZeros,
    /// `popc`. The result is a `U32`.
    CountOnes,
    /// `sqrt.rn`.
    Sqrt,
    /// `add`, `add.rn`.
    Add,
    /// `sub`, `sub.rn`.
    Sub,
    /// `mul.lo`, `mul.rn`.
    Mul,
    /// `mul.hi`.
    MulHigh,
    /// `div`, `div.rn`. An integer divisor of zero gives an unspecified value, and the least value over -1 wraps.
    Div,
    /// `rem`, with the dividend's sign. A divisor of zero gives an unspecified value.
    Rem,
    /// `and`, of integers and predicates.
    And,
    /// `or`, of integers and predicates.
    Or,
    /// `xor`, of integers and predicates.
    Xor,
    /// `shl`. `b` is a `U32`, and counts above the width are clamped to it.
    Shl,
    /// `shr`, arithmetic for signed types. `b` is as for `Shl`.
    Shr,
    /// `min`. A NaN loses to a number, and -0 is below +0.
    Min,
    /// `max`. A NaN loses to a number, and -0 is below +0.
    Max,
    /// `mad.lo`, `fma.rn`: `a * b + c`.
    MulAdd,
    /// `mul.wide`: the full product of 32-bit integers, in 64 bits.
    MulWide,
}

/// A function of one to three 32-bit operands `a`, `b` and `c`, with a 32-bit result. Subnormals are kept, but for `ftz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `ex2.approx.f32`.
    Exp2Approx,
    /// `ex2.approx.ftz.f32`, which takes one machine instruction where the other takes four.
    Exp2Flushed,
    /// `rcp.approx.ftz.f32`.
    ReciprocalFlushed,
    /// `tanh.approx.f32`.
    TanhApprox,
    /// `sqrt.approx.f32`.
    SqrtApprox,
    /// `rsqrt.approx.f32`.
    RsqrtApprox,
    /// `div.full.f32`.
    DivFull,
    /// `min.NaN.f32`: a NaN wins.
    MinNan,
    /// `max.NaN.f32`: a NaN wins.
    MaxNan,
    /// `prmt.b32` in its default mode: nibble `i` of `c` picks byte `i` of the result from the eight of `b:a` with
    /// its low three bits, and with its high bit fills that byte with the picked one's sign.
    Permute,
    /// `cvt.rn.f16x2.f32` or `cvt.rn.bf16x2.f32`: `a` goes to the upper half and `b` to the lower.
    NarrowPair(DType),
    /// `cvt.rn.satfinite.e4m3x2.f32` or `.e5m2x2`, of sm_89: `a` goes to the second byte and `b` to the first, with
    /// zeros above them.
    ToFp8Pair(DType),
    /// `cvt.rn.f16x2.e4m3x2` or `.e5m2x2`, of sm_89: the two low bytes of `a`, as halves.
    FromFp8Pair(DType),
    /// `min.f16x2` or `min.bf16x2`, of each half, and NVIDIA's alone. A NaN loses to a number.
    MinPair(DType),
    /// `max.f16x2` or `max.bf16x2`, of each half, and NVIDIA's alone. A NaN loses to a number.
    MaxPair(DType),
}

/// The rounding modifier of `cvt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// None: between integers, or to a wider float.
    Exact,
    /// `.rn`: to the nearest float, ties to even.
    Nearest,
    /// `.rni`: to the nearest whole number, ties to even.
    NearestInteger,
    /// `.rzi`: to a whole number, towards zero.
    Trunc,
    /// `.rmi`.
    Floor,
    /// `.rpi`.
    Ceil,
}

/// A 32-bit value that the hardware gives each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    /// `%tid.x`. Its quotient and remainder by the warp size are the thread's warp and lane.
    ThreadId,
    /// `%ctaid`.
    ProgramId(Axis),
    /// `%nctaid`.
    NumPrograms(Axis),
    /// The address at which the program's shared memory starts: some multiple of 1,024.
    SharedBase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// `.global`, with 64-bit addresses.
    Global,
    /// `.shared`, with 32-bit addresses.
    Shared,
}

/// `[base + offset]`, which wraps at the width of `base`. It must be a multiple of the size of the whole access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caching {
    /// With `.L1::evict_first` or `.L1::evict_last` unless the eviction is normal.
    Coherent(Eviction),
    /// `ld.global.nc`: undefined if any thread of the launch writes these bytes, earlier or later.
    ReadOnly(Eviction),
    /// `.volatile`.
    Volatile,
}

impl Caching {
    pub const PLAIN: Caching = Caching::Coherent(Eviction::Normal);
}

/// Which lane of its warp a thread reads. Where that lies outside the warp, the thread reads itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    /// `.bfly`: its own lane xor the operand.
    Butterfly,
    /// `.up`: its own lane minus the operand.
    Up,
    /// `.down`: its own lane plus the operand.
    Down,
    /// `.idx`: the operand, modulo the warp size.
    Index,
}

/// `atom`, or `red` if it has no destinations, on one lane or on neighbouring ones, each of which is updated on its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Atomic {
    /// Only `Add` takes floats, and only it takes several lanes.
    pub op: AtomicOp,
    /// A lane of 16 bits has a register of that width if it is alone, and otherwise shares one with its neighbour.
    pub ty: DType,
    pub lanes: u32,
    /// What it found. An exchange, and whatever acquires, must have them.
    pub dsts: SmallVec<[Reg; 4]>,
    pub values: SmallVec<[Operand; 4]>,
    pub expected: Option<Operand>,
    pub address: Address,
    pub ordering: Ordering,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `mov`, at the width of `dst`.
    Move {
        dst: Reg,
        src: Operand,
    },
    /// `ld.param`, zero-extended to the width of `dst`.
    Param {
        dst: Reg,
        index: usize,
    },
    /// `mov.u32` from a special register.
    Special {
        dst: Reg,
        special: Special,
    },
    Arithmetic {
        function: Arithmetic,
        ty: DType,
        dst: Reg,
        args: SmallVec<[Operand; 3]>,
    },
    Compute {
        function: Function,
        dst: Reg,
        args: SmallVec<[Operand; 3]>,
    },
    /// `setp`, of numbers. `Ne` of floats is `.neu`, and so true of a NaN; the others are false of one.
    Compare {
        comparison: Comparison,
        ty: DType,
        dst: Reg,
        a: Operand,
        b: Operand,
    },
    /// `selp`, at the width of `dst`, which is no predicate.
    Select {
        dst: Reg,
        condition: Reg,
        then: Operand,
        otherwise: Operand,
    },
    /// `cvt`. `from` may also be `F16`, in a 16-bit register, or an integer of 8 or 16 bits, in the low bits of a
    /// 32-bit one. Between integers it extends as `from` is signed or not, or drops high bits; from a float to an
    /// integer it saturates on NVIDIA's GPUs, and elsewhere gives any value for what is out of range.
    Convert {
        rounding: Rounding,
        to: DType,
        from: DType,
        dst: Reg,
        src: Operand,
    },
    /// `mov dst, {low, high}`: joins two halves.
    Pack {
        dst: Reg,
        halves: [Operand; 2],
    },
    /// `mov {low, high}, src`: splits a register.
    Unpack {
        halves: [Reg; 2],
        src: Reg,
    },
    /// `ld`, with `.v2` or `.v4` for several registers, of at most 16 bytes in all. `ty` is any integer type but
    /// `Bool`; one of 8 or 16 bits is extended into a 32-bit register as it is signed or not.
    Load {
        ty: DType,
        dsts: SmallVec<[Reg; 4]>,
        address: Address,
        caching: Caching,
    },
    /// `st`, shaped as `Load`. A type of 8 or 16 bits takes the low bits of a 32-bit register.
    Store {
        ty: DType,
        srcs: SmallVec<[Operand; 4]>,
        address: Address,
        caching: Caching,
    },
    Atomic(Box<Atomic>),
    /// `fence.acq_rel`: makes a release of the relaxed atomics after it, and an acquire of those before it.
    Fence(Scope),
    /// A call of `vprintf`, whose format takes the 32-bit `numbers` and then the 64-bit `value`.
    Print {
        format: Arc<str>,
        numbers: Vec<Operand>,
        value: Option<Operand>,
    },
    /// `prefetch.global.L2`: starts to fetch the address into the second cache. It changes no result and never faults.
    Prefetch(Address),
    /// `shfl.sync.b32` over the whole warp, never guarded. It orders no memory access.
    Shuffle {
        mode: Shuffle,
        dst: Reg,
        src: Reg,
        lane: Operand,
    },
    /// `bar.sync 0`, never guarded: waits for all the program's threads, and orders their accesses to shared and
    /// global memory before it with those after it.
    Barrier,
    /// A call of `__assertfail`, which reports the fault and stops the launch.
    Fail(FaultId),
    Nvidia(nvidia::Op),
    Mfma(Box<amd::Mfma>),
}

impl Op {
    /// The registers that the instruction writes.
    pub fn destinations(&self) -> &[Reg] {
        match self {
            Op::Move { dst, .. }
            | Op::Param { dst, .. }
            | Op::Special { dst, .. }
            | Op::Arithmetic { dst, .. }
            | Op::Compute { dst, .. }
            | Op::Compare { dst, .. }
            | Op::Select { dst, .. }
            | Op::Convert { dst, .. }
            | Op::Pack { dst, .. }
            | Op::Shuffle { dst, .. } => std::slice::from_ref(dst),
            Op::Nvidia(op) => op.destinations(),
            Op::Mfma(mfma) => &mfma.d,
            Op::Unpack { halves, .. } => halves,
            Op::Load { dsts, .. } => dsts,
            Op::Atomic(atomic) => &atomic.dsts,
            Op::Store { .. } | Op::Fence(_) | Op::Print { .. } | Op::Prefetch(_) | Op::Barrier | Op::Fail(_) => &[],
        }
    }

    /// What the instruction reads, without its guard.
    pub fn sources(&self) -> SmallVec<[Operand; 5]> {
        match self {
            Op::Param { .. } | Op::Special { .. } | Op::Fence(_) | Op::Barrier | Op::Fail(_) => SmallVec::new(),
            Op::Atomic(atomic) => {
                atomic.values.iter().copied().chain(atomic.expected).chain([atomic.address.base.into()]).collect()
            }
            Op::Print { numbers, value, .. } => numbers.iter().copied().chain(*value).collect(),
            Op::Move { src, .. } | Op::Convert { src, .. } => SmallVec::from_slice(&[*src]),
            Op::Arithmetic { args, .. } | Op::Compute { args, .. } => SmallVec::from_slice(args),
            Op::Nvidia(op) => op.sources(),
            Op::Mfma(mfma) => [&mfma.a, &mfma.b, &mfma.c].into_iter().flatten().copied().collect(),
            Op::Compare { a, b, .. } | Op::Pack { halves: [a, b], .. } => SmallVec::from_slice(&[*a, *b]),
            Op::Select { condition, then, otherwise, .. } => {
                SmallVec::from_slice(&[(*condition).into(), *then, *otherwise])
            }
            Op::Unpack { src, .. } => SmallVec::from_slice(&[(*src).into()]),
            Op::Load { address, .. } | Op::Prefetch(address) => SmallVec::from_slice(&[address.base.into()]),
            Op::Store { srcs, address, .. } => srcs.iter().copied().chain([address.base.into()]).collect(),
            Op::Shuffle { src, lane, .. } => SmallVec::from_slice(&[(*src).into(), *lane]),
        }
    }
}

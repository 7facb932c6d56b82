//! NVIDIA's own instructions, one to one with PTX. All of them exist from sm_80 on.

use rutile_ir::DType;
use smallvec::SmallVec;

use super::{Operand, Reg};

/// A function of one to three 32-bit operands `a`, `b` and `c`, with a 32-bit result. Subnormals are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `ex2.approx.f32`.
    Exp2Approx,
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
    /// `min.f16x2` or `min.bf16x2`, of each half. A NaN loses to a number.
    MinPair(DType),
    /// `max.f16x2` or `max.bf16x2`, of each half. A NaN loses to a number.
    MaxPair(DType),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Compute { function: Function, dst: Reg, args: SmallVec<[Operand; 3]> },
}

//! AMD's own instructions: those of the matrix cores (CDNA2 and CDNA3 Instruction Set Architecture, "Matrix Arithmetic
//! Instructions").

use rutile_ir::{Cdna, DType};

use super::{Operand, Reg};

/// A `v_mfma` that multiplies one block of `edge` x `depth` by one of `depth` x `edge`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MfmaShape {
    pub generation: Cdna,
    /// `F16`, `BF16` and `F32` are summed in `f32`, `F64` in itself, and `I8` in an `i32` that wraps.
    pub factor: DType,
    pub edge: u32,
    pub depth: u32,
}

impl MfmaShape {
    /// Whether it is an `xf32` instruction, which has twice the depth of an `f32` one and keeps ten bits of fraction.
    pub fn is_reduced(self) -> bool {
        self.factor == DType::F32 && self.edge * self.depth == 128
    }
}

/// `d = a * b + c` over a whole wave, never guarded. Registers have 64 bits for `F64`, and otherwise 32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mfma {
    pub shape: MfmaShape,
    pub d: Vec<Reg>,
    pub a: Vec<Operand>,
    pub b: Vec<Operand>,
    pub c: Vec<Operand>,
}

//! The tensor maps that a launch must encode for a kernel, as functions of its arguments.

use rutile_ir::{BinaryOp, DType, Scalar};
use serde::{Deserialize, Serialize};

/// An integer that the host can work out at launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Formula {
    Const(Scalar),
    /// The argument with this index. A pointer is a `U64`.
    Param(usize, DType),
    Cast(Box<Formula>, DType),
    Add(Box<[Formula; 2]>),
    Sub(Box<[Formula; 2]>),
    Mul(Box<[Formula; 2]>),
}

impl Formula {
    pub fn binary(op: BinaryOp, a: Formula, b: Formula) -> Option<Formula> {
        let make = match op {
            BinaryOp::Add => Formula::Add,
            BinaryOp::Sub => Formula::Sub,
            BinaryOp::Mul => Formula::Mul,
            _ => return None,
        };
        Some(make(Box::new([a, b])))
    }

    /// Arithmetic wraps, as in tile IR.
    pub fn evaluate(&self, args: &[u64]) -> Scalar {
        let of_both = |sides: &[Formula; 2], op: fn(u64, u64) -> u64| {
            let [a, b] = [&sides[0], &sides[1]].map(|side| side.evaluate(args));
            Scalar::from_bits(a.dtype(), op(a.bits(), b.bits()))
        };
        match self {
            Formula::Const(scalar) => *scalar,
            Formula::Param(index, dtype) => Scalar::from_bits(*dtype, args[*index]),
            Formula::Cast(formula, dtype) => formula.evaluate(args).cast(*dtype),
            Formula::Add(sides) => of_both(sides, u64::wrapping_add),
            Formula::Sub(sides) => of_both(sides, u64::wrapping_sub),
            Formula::Mul(sides) => of_both(sides, u64::wrapping_mul),
        }
    }
}

/// The arguments of `cuTensorMapEncodeTiled`, with no interleaving, element strides of 1 and a fill of zeros. Every
/// list starts at the innermost dimension, as CUDA's do. The kernel takes each map as a parameter of 128 bytes,
/// aligned to 64, after the function's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    pub element_bytes: u32,
    pub base: Formula,
    /// One to five. If any is zero or less, every element lies outside.
    pub extents: Vec<Formula>,
    /// In elements, for each dimension but the innermost.
    pub strides: Vec<Formula>,
    /// The extents of what one instruction copies.
    pub block: Vec<u32>,
    /// 32, 64 or 128, which is also the size of a row of the block.
    pub swizzle_bytes: u32,
    /// Whether blocks are stored through it, rather than loaded.
    pub is_written: bool,
}

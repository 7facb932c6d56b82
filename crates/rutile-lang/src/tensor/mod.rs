//! Triton's rules for run-time values: promotion, conversion, broadcasting and arithmetic.
//!
//! Operands are checked here, since the IR's builder trusts its caller. Known scalars are folded where that is exact,
//! so that a variable computed from constants can still size a tile or rule out a branch.

mod arithmetic;
mod conversion;
mod promotion;
mod shapes;

pub(crate) use promotion::{Kind, Promotion, common_dtype};

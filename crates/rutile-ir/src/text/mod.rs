//! The text form of a function, which is also its key in the cache.
//!
//! ```text
//! kernel "double" warps 4 (
//!   %0 "x": *f32 multiple_of 16 storage 1
//!   %1 "n": i32 range 0 4096
//! ) {
//!   %2 = iota : i32[8]
//!   %3 = splat %0 : *f32[8]
//!   %4 = offset %3, %2 : *f32[8]
//!   %5 = load %4 : f32[8]
//!   %6 = reduce 0 %5 : f32 { (%7: f32, %8: f32)
//!     %9 = add %7, %8 : f32
//!     yield %9
//!   }
//!   store %0, %6
//! }
//! ```
//!
//! An instruction is its results, name, attributes, operands, result types and blocks. The text holds all that
//! affects code and nothing else: no locations, and no trace of the arenas' order or of their dead entries.

mod parse;
mod print;
mod tokens;

pub use parse::parse;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("line {line}: expected {expected}, found {found:?}")]
    Syntax { line: usize, expected: &'static str, found: String },
    #[error(transparent)]
    Invalid(#[from] crate::CompileError),
}

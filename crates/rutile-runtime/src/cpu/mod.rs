//! Kernels on the CPU: from tile IR to linked machine code, and from a grid to PyTorch's threads.

mod compile;
mod launch;

pub(crate) use compile::compile;
pub use compile::{Assembler, Linked};
pub(crate) use launch::Code;

//! Tile IR to vector loops to LLVM IR.

#![forbid(unsafe_code)]

use rutile_ir::{CompileError, CpuTarget, Function};

/// LLVM text, with one entry for each function that was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub llvm: String,
    pub kernels: Vec<Entry>,
}

/// A compiled kernel. Its symbol has the type
/// `extern "C" fn(args: *const u64, grid: *const [u32; 3], first: u64, last: u64, scratch: *mut u8) -> u32`.
///
/// It runs the programs `first..last`, numbered with x fastest, and gives 0, or 1 + the index of the fault that
/// stopped it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub symbol: String,
    /// The size of `scratch`, which is aligned to 64 bytes and belongs to one thread.
    pub scratch_bytes: u64,
    /// A rough count of the lane-operations in one program.
    pub cost: u64,
}

pub fn compile(functions: &[Function], target: &CpuTarget) -> Result<Module, CompileError> {
    let _ = (functions, target);
    Err(CompileError::Bug("the CPU back end generates no code yet".into()))
}

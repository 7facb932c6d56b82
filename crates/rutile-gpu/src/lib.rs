//! Tile IR to layouts, thread IR and PTX, and a simulator for thread IR.

#![forbid(unsafe_code)]

pub mod ptx;
mod simulator;
pub mod thread;

use rutile_ir::{CompileError, Function, GpuTarget};

pub use simulator::simulate;

/// Compiles one program of a grid into what each of its threads does.
pub fn compile(_function: &Function, _target: &GpuTarget) -> Result<thread::Kernel, CompileError> {
    Err(CompileError::Refused { message: "the GPU back end cannot lower tile IR yet".into(), location: None })
}

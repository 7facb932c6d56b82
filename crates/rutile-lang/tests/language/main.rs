//! Kernels as text, compiled with a mock host and run by the interpreter.

mod control_flow;
mod definitions;
mod diagnostics;
mod limits;
mod mock;
mod values;

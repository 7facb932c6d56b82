//! Tensor graphs to plans and tile IR.
//!
//! | stage | takes | gives |
//! |---|---|---|
//! | `lower` | a [`Graph`] of PyTorch's operators | primitives (`tensor`), and the calls that remain |
//! | `fuse` | primitives | groups of them that share a kernel, in order with the calls |
//! | `emit` | a group's program (`body`) | a function of tile IR |
//! | `memory` | groups and calls | a [`Plan`] |
//!
//! Sizes and indices are [`Expr`]s throughout, so one plan serves every value of its symbols.

#![forbid(unsafe_code)]

mod body;
mod contraction;
mod emit;
mod expr;
mod foreach;
mod fuse;
mod graph;
mod layout;
mod lower;
mod memory;
mod plan;
mod settings;
mod tensor;

use rutile_ir::{CompileError, Target};

pub use expr::{Expr, Size, Symbol};
pub use graph::{Argument, DeviceId, Effect, Graph, Handle, Operator, TensorType, ValueId, ValueType};
pub use plan::{
    Allocation, Boundary, Call, CallKind, Kernel, KernelArgument, Launch, Measure, Operand, Plan, Receiver, Slot, Step,
    View, Work,
};
pub use settings::{Choice, Settings};

/// Compiles a graph. `targets` has an entry for each [`DeviceId`]: `None` where only calls can run.
pub fn compile(graph: &Graph, targets: &[Option<Target>]) -> Result<Plan, CompileError> {
    let mut lowered = lower::lower(graph, targets);
    fuse::relay(&mut lowered);
    let stages = fuse::stages(&lowered, &graph.settings);
    let tasks = fuse::schedule(&lowered, &stages);
    memory::plan(graph, &lowered, &tasks, targets)
}

//! Tile IR: what both front ends produce and every back end consumes.
//!
//! A [`Function`] is one program of a grid, in SSA form with structured control flow. Its values are scalars or
//! tiles of any extents. [`Op`] states what each operation means, and the interpreter is the reference for it.

#![forbid(unsafe_code)]

pub mod analysis;
mod attributes;
mod builder;
mod checker;
mod error;
mod fp8;
mod function;
mod interpreter;
mod memory;
mod op;
pub mod passes;
mod printed;
pub mod routines;
mod scalar;
mod target;
pub mod text;
mod types;
mod verify;
mod window;

pub use attributes::{
    Access, Assembly, AtomicOp, BinaryOp, Comparison, Direction, Eviction, HintKind, LoopOptions, MathFn, MemoryOrder,
    Ordering, Padding, Precision, Scope, UnaryOp,
};
pub use builder::Builder;
pub use checker::{Checks, Finding, check};
pub use error::{CompileError, RunError};
pub use function::{
    Block, BlockId, Definition, Facts, Fault, FaultId, FaultKind, Function, Inst, InstId, Location, LocationId, Param,
    StorageId, Value, ValueId, Values,
};
pub use interpreter::{interpret, interpret_observing};
pub use memory::{Buffers, Grid, Memory, OutOfBounds};
pub use op::Op;
pub use printed::Printed;
pub use scalar::Scalar;
pub use target::{Cdna, CpuTarget, GpuArch, GpuTarget, Isa, Target};
pub use types::{Axis, DType, Element, Shape, Type, broadcast_shapes};
pub use verify::{MAX_NESTING, verify};
pub use window::Window;

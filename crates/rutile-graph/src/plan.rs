//! What the compiler gives: kernels, and the steps that run them. A plan is plain data and never changes.
//!
//! A run has a table of symbols, as [`Size::evaluate`] takes it, and a table of slots, each holding one of the
//! host's objects. It fills slots from `constants`, from what `setup` left and from its arguments, takes each of
//! `steps` in order, and returns `outputs`.

use std::collections::BTreeSet;

use cranelift_entity::entity_impl;
use rutile_ir::{DType, Function};

use crate::{Argument, DeviceId, Graph, Handle, Operator, Size, Symbol, TensorType};

/// A place for one tensor or other object during a run. It is filled once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(u32);
entity_impl!(Slot, "slot");

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The length of the table of symbols.
    pub symbols: usize,
    /// The length of the table of slots.
    pub slots: usize,
    /// Where each argument goes. Its sizes and strides are as traced, which the host's guards ensure.
    pub inputs: Vec<Receiver>,
    pub constants: Vec<(Slot, Handle)>,
    /// No two are equal.
    pub kernels: Vec<Kernel>,
    /// Steps that read no input, constant or symbol, to be taken once. The slots that they leave filled serve every
    /// run; `steps` neither writes, frees nor returns them.
    pub setup: Vec<Step>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Argument<Operand>>,
    /// Whether runs should replay the steps on a GPU as CUDA graphs.
    pub cuda_graphs: bool,
}

#[derive(Clone, Debug)]
pub struct Kernel {
    pub function: Function,
    pub device: DeviceId,
    /// The operators fused in its first launch, each named once.
    pub operators: Vec<Operator>,
}

/// What to do with an argument of the run, or with a result of a call.
#[derive(Clone, Debug)]
pub struct Receiver {
    pub slot: Slot,
    /// The symbols that the object defines.
    pub bindings: Vec<(Symbol, Measure)>,
    /// For a tensor, what later steps assume once `bindings` are made. A call's result whose strides differ, on an
    /// axis longer than 1 of a tensor that is not empty, must be copied into these.
    pub expected: Option<TensorType>,
}

/// A number that is read from an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The object is an integer.
    Itself,
    Size(usize),
    Stride(usize),
}

#[derive(Clone, Debug)]
pub enum Step {
    Allocate(Allocation),
    Launch(Launch),
    Call(Call),
    /// Drops the slot's reference, after its last use.
    Free(Slot),
}

/// A new tensor, as `empty_strided` makes it. Its address is a multiple of 16.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub slot: Slot,
    pub dtype: DType,
    pub device: DeviceId,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// A place in [`Plan::kernels`].
    pub kernel: usize,
    /// The count of programs along x; y and z are 1. If it is 0, nothing is launched.
    pub programs: Size,
    /// One for each parameter.
    pub arguments: Vec<KernelArgument>,
    pub work: Work,
}

/// What a launch does at typical sizes. It is for people, and no run reads it.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// The places in the graph of the nodes whose work it is.
    pub nodes: BTreeSet<usize>,
    /// What it must read and write.
    pub bytes: u64,
    /// The multiplications and additions of its products.
    pub flops: u64,
    /// The type that they multiply.
    pub factors: Option<DType>,
    pub boundaries: Vec<Boundary>,
}

impl Graph {
    /// The place that the next node will have in a [`Work`].
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }
}

impl Work {
    /// The work of one launch that stands for several.
    pub(crate) fn joined<'a>(parts: impl Iterator<Item = &'a Work>) -> Work {
        parts.fold(Work::default(), |mut whole, part| {
            whole.nodes.extend(&part.nodes);
            whole.bytes = whole.bytes.saturating_add(part.bytes);
            whole.flops = whole.flops.saturating_add(part.flops);
            whole.factors = whole.factors.or(part.factors);
            whole.boundaries.extend(part.boundaries.iter().cloned());
            whole
        })
    }
}

/// An earlier step whose result a kernel reads from memory, and why the two are not one kernel.
#[derive(Clone, Debug)]
pub enum Boundary {
    /// The kernel of these nodes.
    Kernel(BTreeSet<usize>, String),
    Call(Operator, String),
}

#[derive(Clone, Debug)]
pub enum KernelArgument {
    /// The address of the first element of the slot's tensor, plus `offset` bytes.
    Pointer {
        slot: Slot,
        offset: i64,
        /// The kernel takes the first element's address for a multiple of 16. Where it is not, the launch needs an
        /// aligned copy with the same strides. That can only befall a tensor that the kernel does not write.
        aligned: bool,
        written: bool,
    },
    /// An `i64`.
    Int(Size),
    /// The slot's Python float, or the one element of its tensor in the host's memory, as an `f64`.
    Float(Slot),
}

/// A call through PyTorch's dispatcher.
#[derive(Clone, Debug)]
pub struct Call {
    /// One that the graph holds, or another of ATen's.
    pub operator: Operator,
    /// Every argument of the schema, in its order.
    pub arguments: Vec<Argument<Operand>>,
    /// One for each leaf of what it returns.
    pub results: Vec<Receiver>,
    pub kind: CallKind,
    /// The place in the graph of the node that it stands for, if there is one.
    pub node: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// A matrix product, a convolution or attention.
    Library,
    Fallback {
        reason: String,
    },
}

/// A slot's object, or a view of its tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub slot: Slot,
    pub view: Option<View>,
}

/// The arguments of `as_strided`, but that `offset` counts from the tensor's own first element.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub offset: Size,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
}

//! What lowering gives: primitives, the calls and writes between them, and what must lie in memory for those.

use cranelift_entity::SecondaryMap;

use crate::tensor::{TensorId, Tensors};
use crate::{Argument, CallKind, Handle, Operator, Receiver, Slot, View};

/// Why a root must lie in memory. A later variant asks more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// It is read there, as by a library call, and nothing of it is kept.
    Read,
    /// It is copied into an input.
    Written,
    /// It is returned, or given to a fallback, which may keep, alias or change it.
    Escapes,
}

/// A value as a call or an output takes it.
#[derive(Clone, Debug)]
pub enum Passed {
    Object(Slot),
    Tensor { root: TensorId, view: Option<View> },
}

/// A copy from a view of a root into a view of an input, of the same sizes and dtype.
pub struct Write {
    pub from: (TensorId, View),
    pub to: (TensorId, View),
    /// Its place in the graph.
    pub node: usize,
}

/// What keeps its place in the graph's order.
pub enum Event {
    Call {
        operator: Operator,
        arguments: Vec<Argument<Passed>>,
        results: Vec<Receiver>,
        kind: CallKind,
        node: Option<usize>,
    },
    Write(Write),
}

#[derive(Default)]
pub struct Lowered {
    pub tensors: Tensors,
    pub demand: SecondaryMap<TensorId, Option<Demand>>,
    /// The buffers that library calls made, which alias nothing.
    pub library_results: SecondaryMap<TensorId, bool>,
    /// The inputs and the host's constants, which outlive a run.
    pub persistent: SecondaryMap<TensorId, bool>,
    /// The results of convolutions, and the copies that they read, whose second axis should be innermost.
    pub channels_last: Vec<TensorId>,
    /// The tensors that had better not be stored, however often that has them computed.
    pub inlined: SecondaryMap<TensorId, bool>,
    pub slots: usize,
    pub inputs: Vec<Receiver>,
    pub constants: Vec<(Slot, Handle)>,
    pub events: Vec<Event>,
    pub outputs: Vec<Argument<Passed>>,
}

impl Lowered {
    /// Whether nothing outside the plan can see the tensor's memory through it.
    pub fn is_private(&self, tensor: TensorId) -> bool {
        self.demand[tensor] != Some(Demand::Escapes)
    }

    pub(super) fn require(&mut self, tensor: TensorId, demand: Demand) {
        self.demand[tensor] = self.demand[tensor].max(Some(demand));
    }
}

//! The primitives that operators are lowered to. A tensor is a function of its indices, and nothing here says
//! whether it ever lies in memory.

mod fold;
mod formula;
mod reindex;
mod scatter;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rutile_ir::routines::Special;
use rutile_ir::{BinaryOp, Comparison, DType, FaultKind, MathFn, Scalar, UnaryOp};
use smallvec::SmallVec;

pub use formula::Formula;
pub use reindex::Index;
pub use scatter::{Clashes, Scatter, Scattering, atomic};

use crate::contraction::Contraction;
use crate::{DeviceId, Expr, Size, Slot, View, layout};

/// A tensor's operands have lesser ids than it has.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(u32);
entity_impl!(TensorId, "t");

pub type Sizes = Rc<[Size]>;
pub type Tensors = PrimaryMap<TensorId, Tensor>;

/// What a kernel raises on bad data. The kind decides the exception's type, which is eager mode's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fault(pub FaultKind, pub &'static str);

impl Fault {
    pub const INDEX: Fault = Fault(FaultKind::IndexOutOfBounds, "index out of bounds");
    /// For the operators that raise a `RuntimeError` for an index, not an `IndexError`.
    pub const PLACE: Fault = Fault::invalid("index out of bounds");
    pub const DIVISION: Fault = Fault(FaultKind::DivisionByZero, "ZeroDivisionError");

    pub const fn invalid(message: &'static str) -> Fault {
        Fault(FaultKind::Assertion, message)
    }
}

/// A function of one element of each operand. Those named after an operation of tile IR have its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lanewise {
    Copy,
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    Math(MathFn),
    Special(Special),
    Fma,
    Select,
    Cast,
    Bitcast,
    /// One of the four `u32` that Philox makes of a seed and an offset.
    Philox(usize),
    /// The cast of an operator's `f32` result to 16 bits, which a [`Lanewise::Widen`] in the same kernel skips.
    Narrow,
    /// The cast of a 16-bit operand of arithmetic to `f32`.
    Widen,
    /// The first operand, and a fault unless the second is true.
    Require(Fault),
    /// The scaled score of a query and a key, in the attention that reads this. It has no operands.
    Score,
}

/// How a tensor's elements come about. Expressions are over the tensor's own axes.
#[derive(Clone, Debug)]
pub enum Def {
    /// An input, a constant of the host's or a call's result.
    Buffer(Slot),
    /// An `f64` that kernels take by value.
    Float(Slot),
    Constant(Scalar),
    /// An `i64`.
    Index(Expr),
    /// Whether the expression is at least zero.
    Test(Expr),
    /// Each operand has the tensor's sizes, or none.
    Map(Lanewise, SmallVec<[TensorId; 3]>),
    /// `source` at other indices. `VarId::Lookup(i)` in them is the element of `lookups[i]`, an `i64` tensor of this
    /// one's sizes that never leaves the variable's range.
    Reindex {
        source: TensorId,
        indices: Vec<Expr>,
        lookups: Vec<TensorId>,
    },
    /// The element that `source`'s strides put at an address.
    View {
        source: TensorId,
        address: Expr,
    },
    /// `then` where the condition is at least zero, else `otherwise`. The one not chosen may index out of bounds.
    Choose {
        condition: Expr,
        then: TensorId,
        otherwise: TensorId,
    },
    /// The fold over some axes, which stay with size 1.
    Reduce {
        op: BinaryOp,
        source: TensorId,
        axes: Vec<usize>,
    },
    Scan {
        op: BinaryOp,
        source: TensorId,
        axis: usize,
    },
    /// Each operand has the sizes of the domain. The reduced `axes` stay with size 1.
    Contract {
        how: Rc<Contraction>,
        operands: SmallVec<[TensorId; 3]>,
        axes: Vec<usize>,
    },
    Scatter(Rc<Scatter>),
    /// The `i64` place of each of `values` in a row of `sorted`, which runs along its last axis. A row has more than one
    /// element, so `sorted` never shares the kernel.
    Search {
        sorted: TensorId,
        /// The indices of the row's first element.
        row: Vec<Expr>,
        values: TensorId,
        /// The place is that of the first element that compares so with the value.
        stop: Comparison,
    },
}

impl Def {
    pub fn operands(&self) -> SmallVec<[TensorId; 3]> {
        match self {
            Self::Buffer(_) | Self::Float(_) | Self::Constant(_) | Self::Index(_) | Self::Test(_) => SmallVec::new(),
            Self::Map(_, operands) | Self::Contract { operands, .. } => operands.clone(),
            Self::Reindex { source, lookups, .. } => lookups.iter().chain([source]).copied().collect(),
            Self::Choose { then, otherwise, .. } => SmallVec::from_slice(&[*then, *otherwise]),
            Self::Scatter(scatter) => {
                scatter.base.iter().chain(&scatter.lookups).chain([&scatter.updates]).copied().collect()
            }
            Self::Search { sorted, values, .. } => SmallVec::from_slice(&[*sorted, *values]),
            Self::View { source, .. } | Self::Reduce { source, .. } | Self::Scan { source, .. } => {
                SmallVec::from_slice(&[*source])
            }
        }
    }
}

/// Where in the graph a tensor was defined.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub device: DeviceId,
    /// The node whose arithmetic it is.
    pub node: Option<usize>,
    /// How many calls and writes come before it.
    pub epoch: usize,
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub def: Def,
    pub dtype: DType,
    pub sizes: Sizes,
    /// Its strides if it is stored, where the trace gave any. Only a buffer's may overlap.
    pub traced_strides: Option<Sizes>,
    pub origin: Origin,
}

impl Tensor {
    pub fn strides(&self) -> Sizes {
        self.traced_strides.clone().unwrap_or_else(|| layout::row_major(&self.sizes).into())
    }

    /// The view that covers it.
    pub fn whole(&self) -> View {
        View { offset: Size::ZERO, sizes: self.sizes.to_vec(), strides: self.strides().to_vec() }
    }

    /// The typical size in memory.
    pub fn bytes(&self) -> i64 {
        layout::hinted_count(&self.sizes).saturating_mul(self.dtype.bytes().into())
    }
}

/// The value with which a fold starts.
pub fn identity(op: BinaryOp, dtype: DType) -> Scalar {
    match op {
        BinaryOp::Mul | BinaryOp::And => Scalar::int(dtype, 1),
        BinaryOp::Max | BinaryOp::MaxNan if dtype != DType::Bool => Scalar::float(dtype, f64::NEG_INFINITY),
        BinaryOp::Min | BinaryOp::MinNan => Scalar::float(dtype, f64::INFINITY),
        _ => Scalar::int(dtype, 0),
    }
}

/// Collects tensors. It is shared by every [`Formula`], so that lowerings read as arithmetic.
pub struct Arena {
    tensors: RefCell<Tensors>,
    /// Given to each tensor defined from now on.
    pub origin: Cell<Origin>,
}

impl Arena {
    pub fn new() -> Arena {
        Arena { tensors: RefCell::default(), origin: Cell::new(Origin { device: DeviceId(0), node: None, epoch: 0 }) }
    }

    pub fn finish(self) -> Tensors {
        self.tensors.into_inner()
    }

    pub fn next_id(&self) -> TensorId {
        self.tensors.borrow().next_key()
    }

    fn get(&self, id: TensorId) -> Ref<'_, Tensor> {
        Ref::map(self.tensors.borrow(), |tensors| &tensors[id])
    }

    pub fn formula(&self, id: TensorId) -> Formula<'_> {
        Formula { arena: self, id }
    }

    pub fn define(&self, def: Def, dtype: DType, sizes: impl Into<Sizes>) -> Formula<'_> {
        let def = fold::normalise(def);
        let tensor = Tensor { def, dtype, sizes: sizes.into(), traced_strides: None, origin: self.origin.get() };
        let id = self.tensors.borrow_mut().push(tensor);
        self.formula(id)
    }

    pub fn set_strides(&self, id: TensorId, strides: &[Size]) {
        self.tensors.borrow_mut()[id].traced_strides = Some(strides.into());
    }

    pub fn constant(&self, scalar: Scalar) -> Formula<'_> {
        self.filled(scalar, &[])
    }

    pub fn filled(&self, scalar: Scalar, sizes: &[Size]) -> Formula<'_> {
        self.define(Def::Constant(scalar), scalar.dtype(), sizes)
    }

    pub fn index(&self, expr: Expr, sizes: &[Size]) -> Formula<'_> {
        self.define(Def::Index(expr), DType::I64, sizes)
    }

    pub fn test(&self, expr: Expr, sizes: &[Size]) -> Formula<'_> {
        self.define(Def::Test(expr), DType::Bool, sizes)
    }
}

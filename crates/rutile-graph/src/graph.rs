//! What the compiler takes: a traced graph of PyTorch operators, in the order in which they ran.

use std::fmt;
use std::ops::RangeInclusive;

use cranelift_entity::{PrimaryMap, entity_impl};
use rutile_ir::DType;
use serde::{Deserialize, Serialize};

use crate::{Settings, Size, Symbol, foreach};

/// An input, a constant or a node's result.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ValueId(u32);
entity_impl!(ValueId, "v");

/// A place in the list of targets that [`compile`](crate::compile) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceId(pub usize);

/// An object in a table of the host's. The compiler only hands it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Handle(pub usize);

/// A strided tensor as it was traced. Strides count elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorType {
    /// `None` where kernels cannot read the elements (complex, fp8, a lazy negation), so only fallbacks take it.
    pub dtype: Option<DType>,
    pub device: DeviceId,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
}

/// What a value holds.
///
/// A size, stride or integer that is a bare symbol, not met in an earlier input or result, defines that symbol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ValueType {
    Tensor(TensorType),
    Int(Size),
    /// A Python float that is known only at run time.
    Float,
    /// Any other object, `None` included. It is only passed to fallbacks, or returned.
    Opaque,
}

/// An argument of an operator, or an output. `V` names what is computed at run time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument<V = ValueId> {
    Value(V),
    /// An integer, constant or symbolic.
    Int(Size),
    Float(f64),
    Bool(bool),
    None,
    DType(DType),
    Text(String),
    List(Vec<Argument<V>>),
    /// Anything else: a device, a layout, a memory format, a complex number or dtype. Lowerings take devices and
    /// layouts from the traced results.
    Handle(Handle),
}

impl<V> Argument<V> {
    pub fn each_value<'a>(&'a self, visit: &mut impl FnMut(&'a V)) {
        match self {
            Self::Value(value) => visit(value),
            Self::List(items) => items.iter().for_each(|item| item.each_value(visit)),
            _ => {}
        }
    }

    /// Puts another argument in place of each value.
    pub fn map<W>(&self, map: &mut impl FnMut(&V) -> Argument<W>) -> Argument<W> {
        match self {
            Self::Value(value) => map(value),
            Self::List(items) => Argument::List(items.iter().map(|item| item.map(map)).collect()),
            Self::Int(size) => Argument::Int(size.clone()),
            Self::Float(number) => Argument::Float(*number),
            Self::Bool(flag) => Argument::Bool(*flag),
            Self::None => Argument::None,
            Self::DType(dtype) => Argument::DType(*dtype),
            Self::Text(text) => Argument::Text(text.clone()),
            Self::Handle(handle) => Argument::Handle(*handle),
        }
    }
}

/// An operator as PyTorch prints it, with its overload: `aten.add.Tensor`, `aten.relu.default`. The host may give
/// any other callable a name of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operator(pub String);

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a node does besides giving its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// Nothing, so it may be dropped if unused.
    Pure,
    /// It draws random numbers, checks, prints or communicates. It is kept, in order with its like.
    Ordered,
    /// It also writes to its arguments, as the `copy_` into an input at the end of a graph does.
    Mutates,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    pub operator: Operator,
    pub arguments: Vec<Argument>,
    pub results: Vec<ValueId>,
    pub effect: Effect,
}

/// A table as the list of its entries.
mod in_order {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(table: &PrimaryMap<ValueId, ValueType>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(table.values())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<PrimaryMap<ValueId, ValueType>, D::Error> {
        Vec::deserialize(from).map(PrimaryMap::from_iter)
    }
}

/// A graph, which is its own builder. It is serialised so that a later process need not trace it again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    pub(crate) symbols: usize,
    #[serde(with = "in_order")]
    pub(crate) values: PrimaryMap<ValueId, ValueType>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) constants: Vec<(ValueId, Handle)>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Argument>,
    pub settings: Settings,
}

impl Graph {
    /// `None` if the graph holds something that has no saved form.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(self).ok()
    }

    /// Takes what [`Graph::to_bytes`] gave, in the same build.
    pub fn from_bytes(bytes: &[u8]) -> Option<Graph> {
        postcard::from_bytes(bytes).ok()
    }

    /// A new symbol, with the values that it may have (`2..=i64::MAX` for most sizes) and a typical one.
    pub fn symbol(&mut self, range: RangeInclusive<i64>, hint: i64) -> Size {
        self.symbols += 1;
        Symbol { index: self.symbols - 1, min: *range.start(), max: *range.end(), hint }.into()
    }

    /// PyTorch builds strides from `max(1, size)`. That is the size unless the tensor is empty, and then strides
    /// mean nothing, so they are kept in the form in which they divide each other.
    fn value(&mut self, mut ty: ValueType) -> ValueId {
        if let ValueType::Tensor(TensorType { sizes, strides, .. }) = &mut ty {
            let is_factor = |size: &Size| {
                sizes.contains(size) || (size.is_nonnegative() && Size::product(&*sizes).exact_div(size).is_some())
            };
            for stride in strides.iter_mut().filter(|stride| stride.has_symbols()) {
                let plain = stride.given_positive(is_factor);
                // A bare symbol would be read from the real stride.
                if plain.as_symbol().is_none() || sizes.contains(&plain) {
                    *stride = plain;
                }
            }
        }
        self.values.push(ty)
    }

    /// Adds the next argument of the compiled function.
    pub fn input(&mut self, ty: ValueType) -> ValueId {
        let value = self.value(ty);
        self.inputs.push(value);
        value
    }

    /// Adds an object that the host keeps, such as a tensor that the traced code closed over.
    pub fn constant(&mut self, handle: Handle, ty: ValueType) -> ValueId {
        let value = self.value(ty);
        self.constants.push((value, handle));
        value
    }

    /// Has an object of the host's stand for the tensor that is given at `place`, unless that defines a symbol.
    pub fn make_constant(&mut self, place: usize, handle: Handle) {
        let Some(&value) = self.inputs.get(place) else { return };
        let ValueType::Tensor(TensorType { sizes, strides, .. }) = &self.values[value] else { return };
        if !sizes.iter().chain(strides).any(Size::has_symbols) {
            self.constants.push((value, handle));
            self.inputs[place] = self.values.push(ValueType::Opaque);
        }
    }

    /// Adds a call. `arguments` holds every argument of the schema in its order, keyword-only ones and defaults
    /// included. `results` holds the leaves of what it returned, with tuples and lists flattened.
    pub fn node(
        &mut self,
        operator: Operator,
        arguments: Vec<Argument>,
        results: Vec<ValueType>,
        effect: Effect,
    ) -> Vec<ValueId> {
        let results: Vec<ValueId> = results.into_iter().map(|ty| self.value(ty)).collect();
        match foreach::split(&operator, &arguments, results.len()) {
            Some((operator, items)) => {
                self.nodes.extend(items.into_iter().zip(&results).map(|(arguments, &result)| Node {
                    operator: operator.clone(),
                    arguments,
                    results: vec![result],
                    effect,
                }))
            }
            None => self.nodes.push(Node { operator, arguments, results: results.clone(), effect }),
        }
        results
    }

    /// Adds the next result of the compiled function.
    pub fn output(&mut self, output: Argument) {
        self.outputs.push(output);
    }
}

//! What an expression evaluates to: something known at compile time, an IR value, or a tuple of either.

use std::rc::Rc;

use rutile_ir::{DType, Element, LoopOptions, Scalar, Type, ValueId};

use crate::builtins::{self, Builtin};
use crate::diagnostic::{Result, refuse};
use crate::{Object, ObjectKind, View, limits};

#[derive(Clone, Debug)]
pub enum Value {
    None,
    Ellipsis,
    /// Python's numbers follow Python's arithmetic, and are *weak*: beside a tensor they take its type.
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Rc<str>),
    /// A scalar tensor whose number is known. It behaves as a run-time value does, and may also stand where a
    /// compile-time number must. Assigning a Python number to a variable makes one.
    Scalar(Scalar),
    /// A scalar or a tile that only a launch knows.
    Tensor(ValueId),
    /// A tuple, a list, a named tuple or an aggregate.
    Tuple(Rc<Tuple>),
    /// A dtype, a pointer type or a block type.
    Type(Type),
    /// Start, stop and step.
    Slice(Rc<[Value; 3]>),
    Range(Rc<Range>),
    /// A block pointer or a tensor descriptor.
    View(Rc<View>),
    Builtin(&'static Builtin),
    /// A function, and the value that is its first argument.
    Method(Rc<[Value; 2]>),
    Object(Object),
}

#[derive(Debug)]
pub struct Tuple {
    pub items: Vec<Value>,
    pub record: Record,
    /// The items at every level. Sharing would otherwise let a short program build one too large to walk.
    weight: usize,
    depth: usize,
}

/// What a named tuple or an aggregate has beyond its items. A plain tuple has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub class: Option<Object>,
    /// The items' names.
    pub fields: Vec<Rc<str>>,
}

impl Record {
    pub(crate) fn place_of(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| **field == *name)
    }

    pub(crate) fn is_aggregate(&self) -> bool {
        self.class.is_some_and(|class| class.kind == ObjectKind::Aggregate)
    }

    /// Whether one variable may hold either, by a run-time choice. A plain tuple passes for a named one.
    pub(crate) fn is_like(&self, other: &Record) -> bool {
        self == other || self.class.xor(other.class).is_some_and(|only| only.kind != ObjectKind::Aggregate)
    }
}

#[derive(Debug)]
pub struct Range {
    /// Start, stop and step: integer scalars.
    pub bounds: [Value; 3],
    pub unrolled: bool,
    pub options: LoopOptions,
}

impl Value {
    /// The function that the package `rutile.language` declares under this name, such as `tl.load`.
    pub fn builtin(name: &str) -> Option<Value> {
        builtins::find(name).map(Value::Builtin)
    }

    /// A tuple, if it is within the limits on size and nesting.
    pub fn record(items: Vec<Value>, record: Record) -> Result<Value, String> {
        let weight = items.iter().map(|item| 1 + item.weight()).sum();
        let depth_of = |item: &Value| if let Value::Tuple(tuple) = item { tuple.depth } else { 0 };
        let depth = 1 + items.iter().map(depth_of).max().unwrap_or(0);
        if weight > limits::ITEMS {
            return Err(format!("a tuple may hold at most {} items in all", limits::ITEMS));
        }
        if depth > limits::TUPLE_DEPTH {
            return Err(format!("tuples may nest at most {} deep", limits::TUPLE_DEPTH));
        }
        Ok(Value::Tuple(Rc::new(Tuple { items, record, weight, depth })))
    }

    pub(crate) fn tuple(items: impl IntoIterator<Item = Value>) -> Result<Value> {
        Ok(Value::record(items.into_iter().collect(), Record::default())?)
    }

    pub(crate) fn method(builtin: &'static Builtin, receiver: Value) -> Value {
        Value::Method(Rc::new([Value::Builtin(builtin), receiver]))
    }

    pub(crate) fn string(text: &str) -> Result<Value> {
        if text.len() > limits::ITEMS {
            refuse!("a string may be at most {} bytes long", limits::ITEMS);
        }
        Ok(Value::Str(text.into()))
    }

    pub(crate) fn weight(&self) -> usize {
        if let Value::Tuple(tuple) = self { tuple.weight } else { 0 }
    }

    /// A tuple's items, or any other value as the only one.
    pub(crate) fn as_items(&self) -> &[Value] {
        if let Value::Tuple(tuple) = self { &tuple.items } else { std::slice::from_ref(self) }
    }

    pub(crate) fn is_python_number(&self) -> bool {
        matches!(self, Value::Bool(_) | Value::Int(_) | Value::Float(_))
    }

    pub(crate) fn is_tensor(&self) -> bool {
        matches!(self, Value::Scalar(_) | Value::Tensor(_))
    }

    pub(crate) fn is_numeric(&self) -> bool {
        self.is_python_number() || self.is_tensor()
    }

    /// Whether a run-time value is any part of this one.
    pub(crate) fn is_dynamic(&self) -> bool {
        match self {
            Value::Tensor(_) | Value::View(_) => true,
            Value::Method(parts) => parts[1].is_dynamic(),
            Value::Tuple(tuple) => tuple.items.iter().any(Value::is_dynamic),
            Value::Slice(bounds) => bounds.iter().any(Value::is_dynamic),
            Value::Range(range) => range.bounds.iter().any(Value::is_dynamic),
            _ => false,
        }
    }

    /// A known scalar as a Python number. Anything else stays as it is.
    pub fn untyped(&self) -> Value {
        match *self {
            Value::Scalar(scalar) if scalar.dtype() == DType::Bool => Value::Bool(scalar.bits() != 0),
            Value::Scalar(scalar) if scalar.dtype().is_float() => Value::Float(scalar.as_f64()),
            Value::Scalar(scalar) => Value::Int(scalar.as_int()),
            _ => self.clone(),
        }
    }

    /// The value of an integer or a bool that is known at compile time.
    pub(crate) fn as_int(&self) -> Option<i128> {
        match *self {
            Value::Bool(value) => Some(value.into()),
            Value::Int(value) => Some(value),
            Value::Scalar(scalar) if scalar.dtype().is_int() => Some(scalar.as_int()),
            _ => None,
        }
    }

    /// The value of any number that is known at compile time.
    pub(crate) fn as_float(&self) -> Option<f64> {
        match *self {
            Value::Float(value) => Some(value),
            Value::Scalar(scalar) => Some(scalar.as_f64()),
            _ => self.as_int().map(|value| value as f64),
        }
    }

    /// A known number converted to `dtype`. A Python number is converted straight from its exact value.
    pub(crate) fn as_scalar(&self, dtype: DType) -> Option<Scalar> {
        match *self {
            Value::Scalar(scalar) => Some(scalar.cast(dtype)),
            Value::Float(value) => Some(Scalar::float(dtype, value)),
            _ => self.as_int().map(|value| Scalar::int(dtype, value)),
        }
    }

    /// The type that a known number has when nothing else gives it one, if any holds it.
    pub(crate) fn own_dtype(&self) -> Option<DType> {
        match *self {
            Value::Scalar(scalar) => Some(scalar.dtype()),
            Value::Bool(_) => Some(DType::Bool),
            Value::Int(value) => [DType::I32, DType::U32, DType::I64, DType::U64].into_iter().find(|&dtype| {
                let (least, greatest) = dtype.int_bounds();
                (least..=greatest).contains(&value)
            }),
            Value::Float(value) => {
                let normal = f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX);
                let fits = value == 0.0 || !value.is_finite() || normal.contains(&value.abs());
                Some(if fits { DType::F32 } else { DType::F64 })
            }
            _ => None,
        }
    }

    /// What a variable holds once this is assigned to it: Python's numbers become scalar tensors, as in Triton.
    pub(crate) fn typed(self) -> Value {
        if let Value::Tuple(tuple) = &self
            && !tuple.record.is_aggregate()
        {
            let items = tuple.items.iter().cloned().map(Value::typed).collect();
            return Value::Tuple(Rc::new(Tuple { items, record: tuple.record.clone(), ..**tuple }));
        }
        self.own_dtype().and_then(|dtype| self.as_scalar(dtype)).map_or(self, Value::Scalar)
    }

    /// Whether either could stand for the other everywhere.
    pub(crate) fn is_same(&self, other: &Value) -> bool {
        let all = |a: &[Value], b: &[Value]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_same(b));
        match (self, other) {
            (Value::None, Value::None) | (Value::Ellipsis, Value::Ellipsis) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Int(a), Value::Int(b)) => a == b,
            (Value::Float(a), Value::Float(b)) => a.to_bits() == b.to_bits(),
            (Value::Str(a), Value::Str(b)) => a == b,
            (Value::Scalar(a), Value::Scalar(b)) => a == b,
            (Value::Tensor(a), Value::Tensor(b)) => a == b,
            (Value::Tuple(a), Value::Tuple(b)) => Rc::ptr_eq(a, b) || (a.record == b.record && all(&a.items, &b.items)),
            (Value::Type(a), Value::Type(b)) => a == b,
            (Value::Slice(a), Value::Slice(b)) => all(&a[..], &b[..]),
            (Value::Range(a), Value::Range(b)) => {
                (a.unrolled, a.options) == (b.unrolled, b.options) && all(&a.bounds, &b.bounds)
            }
            (Value::View(a), Value::View(b)) => a.is_like(b) && a.scalars().zip(b.scalars()).all(|(a, b)| a.is_same(b)),
            (Value::Builtin(a), Value::Builtin(b)) => a.name == b.name,
            (Value::Method(a), Value::Method(b)) => all(&a[..], &b[..]),
            (Value::Object(a), Value::Object(b)) => a == b,
            _ => false,
        }
    }
}

/// A type as `tl` spells it, such as `float32[4, 8]` or `pointer<int8>`.
pub(crate) fn spell(ty: &Type) -> String {
    let number = |dtype: DType| match dtype {
        DType::Bool => "int1".to_owned(),
        DType::BF16 => "bfloat16".to_owned(),
        DType::F8E4M3 => "float8e4nv".to_owned(),
        DType::F8E5M2 => "float8e5".to_owned(),
        DType::F8E4M3Fnuz => "float8e4b8".to_owned(),
        DType::F8E5M2Fnuz => "float8e5b16".to_owned(),
        DType::F8E4M3B15 => "float8e4b15".to_owned(),
        _ if dtype.is_float() => format!("float{}", dtype.bits()),
        _ if dtype.is_signed() => format!("int{}", dtype.bits()),
        _ => format!("uint{}", dtype.bits()),
    };
    let element = match ty.element {
        Element::Number(dtype) => number(dtype),
        Element::Pointer(pointee) => format!("pointer<{}>", number(pointee)),
    };
    if ty.is_scalar() { element } else { format!("{element}{:?}", ty.shape) }
}

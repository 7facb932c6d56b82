//! Names, attributes and subscripts to values.

use ruff_python_ast::{ExprAttribute, ExprSubscript};
use ruff_text_size::Ranged;
use rutile_ir::{Axis, DType, Element, Type, ValueId, routines};

use super::{Evaluator, Variable};
use crate::diagnostic::{Diagnostic, Result, did_you_mean, refuse};
use crate::{Object, ObjectKind, Tuple, Value, builtins};

const TENSOR_FIELDS: [&str; 5] = ["dtype", "type", "shape", "numel", "T"];

impl Evaluator<'_> {
    pub(super) fn name(&mut self, name: &str) -> Result<Value> {
        match self.frame.state.variables.get(name) {
            Some(Variable::Bound(value)) => return Ok(value.clone()),
            Some(Variable::Lost(reason)) => refuse!("`{name}` {reason}";
                help "give it a value beforehand, and keep one type and shape on every path"),
            None => {}
        }
        if let Some(value) = self.host.global(self.frame.function, name)? {
            return Ok(value);
        }
        if let Some(builtin) = builtins::find(name) {
            return Ok(Value::Builtin(builtin));
        }
        let mut known = self.host.names(self.frame.function);
        known.extend(self.frame.state.variables.keys().map(ToString::to_string));
        known.extend(builtins::builtins().map(|builtin| builtin.name.to_owned()).filter(|name| !name.contains('.')));
        let in_tl = builtins::find(&format!("tl.{name}")).map(|builtin| format!("did you mean `{}`?", builtin.name));
        Err(Diagnostic::from(format!("`{name}` is not defined")).help(in_tl.or_else(|| did_you_mean(name, known))))
    }

    pub(super) fn attribute_expression(&mut self, access: &ExprAttribute) -> Result<Value> {
        let owner = self.expression(&access.value)?;
        if owner.is_tensor() {
            self.locate(access.range());
        }
        let found = self.attribute(&owner, &access.attr)?;
        found.ok_or_else(|| self.no_attribute(&owner, &access.attr).at(access.attr.range()))
    }

    pub fn attribute(&mut self, owner: &Value, name: &str) -> Result<Option<Value>> {
        let own = match owner {
            _ if owner.is_numeric() => self.tensor_attribute(owner, name)?,
            Value::View(view) => view.attribute(name)?,
            Value::Type(ty) => type_attribute(ty, name).map(Value::Type),
            Value::Tuple(tuple) => self.record_attribute(tuple, name)?,
            _ => None,
        };
        if own.is_some() || owner.is_dynamic() {
            return Ok(own);
        }
        // A `tl.constexpr` was unwrapped on its way in, so its `.value` is the value itself.
        let unwraps = name == "value" && !matches!(owner, Value::Object(Object { kind: ObjectKind::Module, .. }));
        Ok(self.host.attribute(owner, name)?.or_else(|| unwraps.then(|| owner.clone())))
    }

    fn tensor_attribute(&mut self, tensor: &Value, name: &str) -> Result<Option<Value>> {
        if let Some(method) = builtins::method(name) {
            return Ok(Some(Value::method(method, tensor.clone())));
        }
        // The `type` of a Python number is its value, which the host gives.
        if !TENSOR_FIELDS.contains(&name) || (name == "type" && tensor.is_python_number()) {
            return Ok(None);
        }
        let ty = self.type_of(tensor)?;
        Ok(Some(match name {
            "dtype" => Value::Type(Type::scalar(ty.element)),
            "shape" => Value::tuple(ty.shape.iter().map(|&extent| Value::Int(extent.into())))?,
            "numel" => Value::Int(ty.lanes().into()),
            "T" => self.transpose(tensor)?,
            _ => Value::Type(ty),
        }))
    }

    pub fn no_attribute(&mut self, owner: &Value, name: &str) -> Diagnostic {
        let known: Vec<String> = match owner {
            Value::Object(object) => self.host.names(*object),
            Value::Type(_) => vec!["element_ty".to_owned(), "primitive_bitwidth".to_owned()],
            Value::Tuple(tuple) => tuple.record.fields.iter().map(ToString::to_string).collect(),
            _ if owner.is_tensor() => builtins::method_names().chain(TENSOR_FIELDS).map(str::to_owned).collect(),
            _ => Vec::new(),
        };
        let as_function = builtins::find(&format!("tl.{name}")).filter(|_| owner.is_tensor());
        let help = as_function.map(|builtin| format!("call it as a function: `{}(...)`", builtin.name));
        Diagnostic::from(format!("{} has no attribute `{name}`", self.describe(owner)))
            .help(help.or_else(|| did_you_mean(name, known)))
    }

    pub(super) fn subscript_expression(&mut self, access: &ExprSubscript) -> Result<Value> {
        let (owner, index) = (self.expression(&access.value)?, self.expression(&access.slice)?);
        self.locate(access.range());
        if let Some(item) = self.special_method(&owner, "__getitem__", &index)? {
            return Ok(item);
        }
        let item = match &owner {
            Value::Tuple(tuple) => self.tuple_item(tuple, &index),
            _ if owner.is_numeric() => self.index_tile(&owner, &index),
            _ => return self.python("getitem", &[owner, index]),
        };
        item.map_err(|error| error.at(access.slice.range()))
    }

    fn tuple_item(&mut self, tuple: &Tuple, index: &Value) -> Result<Value> {
        let length = tuple.items.len() as i128;
        if let Value::Slice(bounds) = index {
            return Value::tuple(self.slice_places(length, bounds)?.iter().map(|&place| tuple.items[place].clone()));
        }
        let index = self.known_int(index, "a tuple's index")?;
        if !(-length..length).contains(&index) {
            refuse!("index {index} is outside a tuple of {length} items");
        }
        Ok(tuple.items[index.rem_euclid(length) as usize].clone())
    }

    /// The places that Python's slice picks of a sequence.
    fn slice_places(&mut self, length: i128, bounds: &[Value; 3]) -> Result<Vec<usize>> {
        let mut known = [None; 3];
        for (known, bound) in known.iter_mut().zip(bounds).filter(|(_, bound)| !matches!(bound, Value::None)) {
            *known = Some(self.known_int(bound, "a slice's bound")?);
        }
        let [start, stop, step] = known;
        let step = step.unwrap_or(1).clamp(-length - 1, length + 1);
        if step == 0 {
            refuse!("a slice's step cannot be zero");
        }
        let (least, greatest) = if step > 0 { (0, length) } else { (-1, length - 1) };
        let place = |at: i128| (if at < 0 { at + length } else { at }).clamp(least, greatest);
        let (first, last) = if step > 0 { (least, greatest) } else { (greatest, least) };
        let (start, stop) = (start.map_or(first, place), stop.map_or(last, place));
        let places = (0..).map(|count| start + count * step);
        let places: Vec<_> = places.take_while(|&at| (stop - at).signum() == step.signum()).collect();
        self.spend(places.len() / 256)?;
        Ok(places.into_iter().map(|at| at as usize).collect())
    }

    /// Indexes a tile with `None`, `...`, and slices and integers that are known. As in Triton, a `:` beyond the last
    /// axis does nothing.
    pub fn index_tile(&mut self, tensor: &Value, index: &Value) -> Result<Value> {
        let indices = index.as_items();
        let (ty, mut value, mut axis) = (self.type_of(tensor)?, self.materialize(tensor)?, 0);
        let named = indices.iter().filter(|index| !matches!(index, Value::None | Value::Ellipsis)).count();
        for index in indices {
            match (index, self.ir.ty(value).shape.get(axis).copied()) {
                (Value::None, _) if axis > self.ir.ty(value).rank() && !ty.is_scalar() => {
                    refuse!("there are more `:` here than {} has axes", self.describe(tensor));
                }
                (Value::None, _) => value = self.expand_dims(value, Axis(axis))?,
                (Value::Ellipsis, _) => {
                    axis += ty.rank().saturating_sub(named);
                    continue;
                }
                (Value::Slice(all), _) if all.iter().all(|at| matches!(at, Value::None)) => {}
                (_, None) if ty.is_pointer() && ty.is_scalar() => {
                    refuse!("a pointer cannot be indexed"; help "use `tl.load(pointer + index)`")
                }
                (_, None) => refuse!("there are more indices here than {} has axes", self.describe(tensor)),
                (Value::Slice(bounds), Some(extent)) => value = self.slice_tile(value, Axis(axis), extent, bounds)?,
                (_, Some(extent)) => {
                    value = self.lane_of_tile(value, Axis(axis), extent, index)?;
                    continue;
                }
            }
            axis += 1;
        }
        Ok(Value::Tensor(value))
    }

    fn slice_tile(&mut self, tile: ValueId, axis: Axis, extent: u32, bounds: &[Value; 3]) -> Result<ValueId> {
        let places = self.slice_places(extent.into(), bounds)?;
        let (Some(&first), count) = (places.first(), places.len() as u32) else {
            refuse!("this slice picks none of the {extent} lanes along axis {}, and a tile cannot be empty", axis.0);
        };
        let step = places.get(1).map_or(1, |&second| second as i32 - first as i32);
        Ok(routines::strided(&mut self.ir, tile, axis, first as u32, step, count))
    }

    fn lane_of_tile(&mut self, tile: ValueId, axis: Axis, extent: u32, index: &Value) -> Result<ValueId> {
        let Some(place) = index.as_int().filter(|_| index.own_dtype() != Some(DType::Bool)) else {
            refuse!("a tile's index must be an integer known at compile time, found {}", self.describe(index);
                help "pick lanes by run-time indices with `tl.gather`");
        };
        if !(-i128::from(extent)..extent.into()).contains(&place) {
            refuse!("index {place} is outside the {extent} lanes along axis {}", axis.0);
        }
        let lanes = routines::strided(&mut self.ir, tile, axis, place.rem_euclid(extent.into()) as u32, 1, 1);
        let mut shape = self.ir.ty(lanes).shape.clone();
        shape.remove(axis.0);
        Ok(self.ir.reshape(lanes, &shape))
    }
}

/// The attributes that kernels read most. The host's own class answers the rest.
fn type_attribute(ty: &Type, name: &str) -> Option<Type> {
    match (name, ty.element) {
        ("scalar", _) => Some(Type::scalar(ty.element)),
        ("element_ty", _) if !ty.is_scalar() => Some(Type::scalar(ty.element)),
        ("element_ty", Element::Pointer(pointee)) => Some(Type::scalar(pointee)),
        _ => None,
    }
}

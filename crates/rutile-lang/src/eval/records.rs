//! Named tuples and aggregates: a class and arguments in, a tuple that remembers its class and its fields out.
//!
//! An aggregate's `__init__` is evaluated with `self` as such a tuple. Nothing else may assign to a field.

use std::rc::Rc;

use ruff_python_ast::ExprAttribute;

use super::{Arguments, Evaluator, Parameter, Passing, bind};
use crate::diagnostic::{Result, refuse};
use crate::{Object, ObjectKind, Record, Tuple, Value};

/// What a field holds until `__init__` assigns to it.
const UNSET: Value = Value::Ellipsis;

impl Evaluator<'_> {
    /// The record of a class that has `_fields`.
    pub(super) fn record_of(&mut self, class: Object) -> Result<Record> {
        let names = self.host.attribute(&Value::Object(class), "_fields")?.unwrap_or(Value::None);
        let fields = names.as_items().iter().map(|name| self.display(name).map(Rc::from)).collect::<Result<_>>()?;
        Ok(Record { class: Some(class), fields })
    }

    pub(super) fn make_named_tuple(&mut self, class: Object, arguments: Arguments) -> Result<Value> {
        let (record, name) = (self.record_of(class)?, self.name_of(class).unwrap_or_default());
        let defaults = self.host.attribute(&Value::Object(class), "_field_defaults")?.unwrap_or(Value::None);
        let mut parameters = Vec::new();
        for field in &record.fields {
            let has_default = self.python("contains", &[defaults.clone(), Value::Str(field.clone())])?;
            parameters.push(Parameter { name: field, passing: Passing::Either, required: !self.truth(&has_default)? });
        }
        let items = bind(&name, &parameters, arguments)?.into_iter().zip(&record.fields).map(|(given, field)| {
            let default = || self.python("getitem", &[defaults.clone(), Value::Str(field.clone())]);
            given.map_or_else(default, |given| Ok(given.value))
        });
        Ok(Value::record(items.collect::<Result<_>>()?, record)?)
    }

    pub(super) fn make_aggregate(&mut self, class: Object, mut arguments: Arguments) -> Result<Value> {
        let init = match self.host.attribute(&Value::Object(class), "__init__")? {
            Some(Value::Object(init)) if init.kind.is_function() => init,
            _ => return self.call_host(&Value::Object(class), arguments),
        };
        if init.kind == ObjectKind::Constexpr && arguments.dynamic().is_none() {
            return self.call_host(&Value::Object(class), arguments);
        }
        let record = self.record_of(class)?;
        arguments.positional.insert(0, Value::record(vec![UNSET; record.fields.len()], record.clone())?.into());
        let made = self.inline(init, arguments, true)?;
        if let Some((field, _)) = record.fields.iter().zip(made.as_items()).find(|(_, item)| item.is_same(&UNSET)) {
            refuse!("`{}.__init__` leaves `{field}` without a value", self.name_of(class).unwrap_or_default());
        }
        Ok(made)
    }

    pub(super) fn assign_field(&mut self, target: &ExprAttribute, value: Value) -> Result<()> {
        let name = target.value.as_name_expr().map(|name| name.id.as_str());
        let (Some(name), Value::Tuple(made)) =
            (name.filter(|&name| self.frame.builds.as_deref() == Some(name)), self.expression(&target.value)?)
        else {
            refuse!("only a variable can be assigned to in a kernel, and `self`'s fields in an aggregate's `__init__`";
                help "make a new value with the field changed");
        };
        let Some(place) = made.record.place_of(&target.attr) else {
            refuse!("the class has no field `{}`", target.attr; help "annotate each field in the class's body");
        };
        let mut items = made.items.clone();
        items[place] = value;
        self.set(name, Value::record(items, made.record.clone())?);
        Ok(())
    }

    /// A field, or what the class has under that name, with a function bound to the record.
    pub(super) fn record_attribute(&mut self, tuple: &Rc<Tuple>, name: &str) -> Result<Option<Value>> {
        if let Some(place) = tuple.record.place_of(name) {
            return Ok(Some(tuple.items[place].clone()));
        }
        if name == "values" && !tuple.record.is_aggregate() {
            return Value::tuple(tuple.items.iter().cloned()).map(Some);
        }
        let Some(class) = tuple.record.class else { return Ok(None) };
        Ok(match self.host.attribute(&Value::Object(class), name)? {
            Some(Value::Object(function)) if function.kind.is_function() => {
                Some(Value::Method(Rc::new([Value::Object(function), Value::Tuple(tuple.clone())])))
            }
            // The host binds the methods and properties of plain Python.
            Some(Value::Object(Object { kind: ObjectKind::Other, .. })) => None,
            constant => constant,
        })
    }

    /// Calls the special method of this name, such as `__add__`, if `owner` is of a class that defines it for kernels.
    pub(super) fn special_method(&mut self, owner: &Value, name: &str, operand: &Value) -> Result<Option<Value>> {
        let Value::Tuple(tuple) = owner else { return Ok(None) };
        let Some(method) = self.record_attribute(tuple, name)? else { return Ok(None) };
        self.call(&method, Arguments { positional: vec![operand.clone().into()], keywords: Vec::new() }).map(Some)
    }
}

//! A builtin's arguments by name, each read as what it must be, with refusals that point at the argument.

use std::ops::Index;

use rutile_ir::{Axis, DType, Element, Shape, Type, ValueId};

use super::Builtin;
use crate::diagnostic::{Diagnostic, Result, refuse};
use crate::eval::{Arguments, Evaluator, Given, Parameter, Passing, bind};
use crate::{Object, ObjectKind, Value};

pub(crate) struct Call {
    pub name: &'static str,
    /// One for each parameter, in order.
    pub arguments: Vec<Argument>,
}

/// An argument that was left out is `None`.
pub(crate) struct Argument {
    callee: &'static str,
    name: &'static str,
    given: Given,
    pub was_given: bool,
}

impl Call {
    pub fn bind(builtin: &'static Builtin, arguments: Arguments) -> Result<Call> {
        let mut passing = Passing::Either;
        let parameter = |written: &'static str| {
            let name = written.trim_matches(['*', '?']);
            if written.starts_with('*') {
                passing = Passing::Keyword;
                return Parameter { name, passing: Passing::Variadic, required: false };
            }
            Parameter { name, passing, required: !written.ends_with('?') }
        };
        let parameters: Vec<_> = builtin.signature.split_terminator(", ").map(parameter).collect();
        let bound = parameters.iter().zip(bind(builtin.name, &parameters, arguments)?);
        let arguments = bound.map(|(parameter, given)| Argument {
            callee: builtin.name,
            name: parameter.name,
            was_given: given.is_some(),
            given: given.unwrap_or_else(|| Value::None.into()),
        });
        Ok(Call { name: builtin.name, arguments: arguments.collect() })
    }

    /// The argument for a parameter that the builtin may lack, unless it is `None`.
    pub fn get(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == name && !matches!(argument.value(), Value::None))
    }

    /// The axis of the first argument that `dim` names, or else its last.
    pub fn dim(&self, e: &mut Evaluator) -> Result<Axis> {
        let rank = self[0].ty(e)?.rank();
        self.get("dim").map_or_else(|| self[0].axis_among(-1, rank), |dim| dim.axis(e, rank))
    }

    /// An option that is false unless it is given.
    pub fn flag(&self, e: &mut Evaluator, name: &str) -> Result<bool> {
        self.get(name).map_or(Ok(false), |argument| argument.read(e, Evaluator::truth))
    }
}

/// The parameters that a builtin requires are read by position.
impl Index<usize> for Call {
    type Output = Argument;

    fn index(&self, position: usize) -> &Argument {
        &self.arguments[position]
    }
}

impl Argument {
    pub fn value(&self) -> &Value {
        &self.given.value
    }

    pub fn blame(&self, error: impl Into<Diagnostic>) -> Diagnostic {
        self.given.blame(error)
    }

    /// Applies `read` to the value, and points its refusal at this argument.
    pub fn read<'h, T>(
        &self,
        e: &mut Evaluator<'h>,
        read: impl FnOnce(&mut Evaluator<'h>, &Value) -> Result<T>,
    ) -> Result<T> {
        read(e, self.value()).map_err(|error| self.blame(error))
    }

    pub fn expected(&self, e: &mut Evaluator, what: &str) -> Diagnostic {
        self.blame(format!("`{}` expects {what} as `{}`, found {}", self.callee, self.name, e.describe(self.value())))
    }

    /// The type of a tensor or a number.
    pub fn ty(&self, e: &mut Evaluator) -> Result<Type> {
        if !self.value().is_numeric() {
            return Err(self.expected(e, "a tensor or a number"));
        }
        self.read(e, Evaluator::type_of)
    }

    pub fn tensor(&self, e: &mut Evaluator) -> Result<ValueId> {
        self.ty(e)?;
        e.materialize(self.value())
    }

    /// The dtype of a tensor of numbers, or of a number.
    pub fn dtype(&self, e: &mut Evaluator) -> Result<DType> {
        self.ty(e)?;
        self.read(e, Evaluator::number_dtype)
    }

    pub fn integer_dtype(&self, e: &mut Evaluator) -> Result<DType> {
        Some(self.dtype(e)?).filter(|dtype| dtype.is_int()).ok_or_else(|| self.expected(e, "integers"))
    }

    pub fn word_dtype(&self, e: &mut Evaluator) -> Result<DType> {
        let is_word = |dtype: &DType| dtype.is_int() && dtype.bits() >= 32;
        Some(self.dtype(e)?).filter(is_word).ok_or_else(|| self.expected(e, "32- or 64-bit integers"))
    }

    pub fn text(&self, e: &mut Evaluator) -> Result<String> {
        if let Value::Str(text) = self.value() { Ok(text.to_string()) } else { Err(self.expected(e, "a string")) }
    }

    fn known_int(&self, e: &mut Evaluator, value: &Value) -> Result<i128> {
        let refusal = |e: &mut Evaluator| e.known_int(value, &format!("`{}` of `{}`", self.name, self.callee));
        value.as_int().map_or_else(|| refusal(e), Ok).map_err(|error| self.blame(error))
    }

    pub fn int(&self, e: &mut Evaluator) -> Result<i128> {
        self.known_int(e, self.value())
    }

    /// One integer, or a tuple of them, which may be the only item of a variadic parameter.
    pub fn ints(&self, e: &mut Evaluator) -> Result<Vec<i128>> {
        let items = match self.value() {
            Value::Tuple(outer) => match &outer.items[..] {
                [Value::Tuple(inner)] => &inner.items,
                items => items,
            },
            only => std::slice::from_ref(only),
        };
        items.iter().map(|item| self.known_int(e, item)).collect()
    }

    pub fn shape(&self, e: &mut Evaluator) -> Result<Shape> {
        let extents = self.ints(e)?;
        self.read(e, |e, _| {
            if let Some(extent) = extents.iter().find(|&&extent| !(1..=Type::MAX_LANES.into()).contains(&extent)) {
                refuse!("a tile's extents must be between 1 and {}, found {extent}", Type::MAX_LANES);
            }
            let shape: Shape = extents.iter().map(|&extent| extent as u32).collect();
            e.check_shape(&shape).map(|()| shape)
        })
    }

    /// One of `rank` axes, counted from the end if it is negative.
    pub fn axis_among(&self, axis: i128, rank: usize) -> Result<Axis> {
        let rank = rank as i128;
        if !(-rank..rank).contains(&axis) {
            return Err(self.blame(format!("there is no axis {axis} in a value of rank {rank}")));
        }
        Ok(Axis(axis.rem_euclid(rank) as usize))
    }

    pub fn axis(&self, e: &mut Evaluator, rank: usize) -> Result<Axis> {
        self.axis_among(self.int(e)?, rank)
    }

    /// The element type that a dtype, a pointer type or a block type names.
    pub fn element(&self, e: &mut Evaluator) -> Result<Element> {
        match self.value() {
            Value::Type(ty) => Ok(ty.element),
            Value::Object(Object { kind: ObjectKind::UnsupportedType, .. }) => {
                Err(self.blame(format!("no value of a kernel can have {}", e.describe(self.value()))))
            }
            _ => Err(self.expected(e, "a dtype such as `tl.float32`")),
        }
    }

    /// What the string stands for, among `choices`.
    pub fn choice<T: Copy>(&self, e: &mut Evaluator, choices: &[(&str, T)]) -> Result<T> {
        let chosen = choices.iter().find(|(name, _)| matches!(self.value(), Value::Str(text) if **text == **name));
        chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
            self.expected(e, &format!("one of {}", names.join(", ")))
        })
    }
}

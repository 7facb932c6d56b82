//! Where paths meet, a value's *form* says which of its parts stay as they are and which pass through the IR's block.

use std::rc::Rc;

use rutile_ir::{DType, Element, Scalar, Type, ValueId, Values};

use super::Evaluator;
use crate::diagnostic::Result;
use crate::tensor::{Kind, common_dtype};
use crate::{Record, Value, View};

#[derive(Clone)]
pub(super) enum Form {
    /// The same on every path.
    Fixed(Value),
    Dynamic(Type),
    Tuple(Vec<Form>, Record),
    /// The forms of its scalars, and a view that is like it.
    View(Vec<Form>, Rc<View>),
}

impl Form {
    /// The types of the parts that pass through the block, in order.
    pub fn types(&self) -> Vec<Type> {
        match self {
            Form::Fixed(_) => Vec::new(),
            Form::Dynamic(ty) => vec![ty.clone()],
            Form::Tuple(items, _) | Form::View(items, _) => items.iter().flat_map(Form::types).collect(),
        }
    }

    /// The value whose run-time parts are the next of `passed`.
    pub fn rebuild(&self, passed: &mut impl Iterator<Item = ValueId>) -> Result<Value> {
        Ok(match self {
            Form::Fixed(value) => value.clone(),
            Form::Dynamic(_) => passed.next().map_or(Value::None, Value::Tensor),
            Form::Tuple(items, record) => {
                let items = items.iter().map(|item| item.rebuild(passed)).collect::<Result<_>>()?;
                Value::record(items, record.clone())?
            }
            Form::View(scalars, like) => {
                let scalars = scalars.iter().map(|scalar| scalar.rebuild(passed)).collect::<Result<_>>()?;
                Value::View(Rc::new(like.with_scalars(scalars)))
            }
        })
    }
}

/// Whether a known number can take `element` as its type without becoming another number or a lesser kind of one.
fn fits(constant: &Value, element: Element) -> bool {
    let (Element::Number(dtype), Some(own)) = (element, constant.own_dtype()) else { return false };
    let keeps = |scalar: Scalar| scalar.cast(own) == constant.as_scalar(own).unwrap_or(scalar);
    let exact = constant.as_scalar(dtype).is_some_and(|scalar| match constant.as_int() {
        Some(value) => scalar.as_int() == value,
        None => keeps(scalar) || constant.is_python_number(),
    });
    exact && Kind::of(own) <= Kind::of(dtype)
}

impl Evaluator<'_> {
    /// The form of `value` in which just the tensors that `passes` picks are run-time parts. There is none if such a
    /// tensor is held by something other than a tuple or a view.
    pub(super) fn form_of(&self, value: &Value, passes: &impl Fn(&Value) -> bool) -> Option<Form> {
        Some(match value {
            Value::Tuple(tuple) => {
                let items = tuple.items.iter().map(|item| self.form_of(item, passes)).collect::<Option<_>>()?;
                Form::Tuple(items, tuple.record.clone())
            }
            Value::View(view) => Form::View(
                view.scalars().map(|scalar| self.form_of(scalar, passes)).collect::<Option<_>>()?,
                view.clone(),
            ),
            Value::Tensor(id) if passes(value) => Form::Dynamic(self.ir.ty(*id).clone()),
            Value::Scalar(scalar) if passes(value) => Form::Dynamic(Type::scalar(scalar.dtype())),
            _ if value.is_dynamic() && !value.is_tensor() => return None,
            _ => Form::Fixed(value.clone()),
        })
    }

    /// The first guess at what a loop changes of a value: its tensors, but of a view only the offsets.
    pub(super) fn carried_form(&self, value: &Value) -> Form {
        match value {
            Value::Tuple(tuple) => {
                Form::Tuple(tuple.items.iter().map(|item| self.carried_form(item)).collect(), tuple.record.clone())
            }
            Value::View(view) => {
                let fixed = view.scalars().take(view.scalars().count() - view.offsets.len()).cloned().map(Form::Fixed);
                Form::View(
                    fixed.chain(view.offsets.iter().map(|offset| self.carried_form(offset))).collect(),
                    view.clone(),
                )
            }
            _ => self.form_of(value, &|_| true).unwrap_or_else(|| Form::Fixed(value.clone())),
        }
    }

    /// A form that both values have. A known number takes the type of the tensor that it meets.
    pub(super) fn common_form(&self, a: &Value, b: &Value) -> Option<Form> {
        let ty = match (a, b) {
            _ if a.is_same(b) => return Some(Form::Fixed(a.clone())),
            (Value::Tuple(a), Value::Tuple(b)) if a.items.len() == b.items.len() && a.record.is_like(&b.record) => {
                let items = a.items.iter().zip(&b.items).map(|(a, b)| self.common_form(a, b)).collect::<Option<_>>()?;
                return Some(Form::Tuple(items, a.record.clone()));
            }
            (Value::View(a), Value::View(b)) if a.is_like(b) => {
                let scalars =
                    a.scalars().zip(b.scalars()).map(|(a, b)| self.common_form(a, b)).collect::<Option<_>>()?;
                return Some(Form::View(scalars, a.clone()));
            }
            (Value::Tensor(id), _) | (_, Value::Tensor(id)) => self.ir.ty(*id).clone(),
            _ => {
                let promoted = common_dtype(a.own_dtype()?, b.own_dtype()?);
                let candidates = [promoted, if promoted.is_float() { DType::F64 } else { DType::I64 }];
                Type::scalar(candidates.into_iter().find(|&dtype| fits(a, dtype.into()) && fits(b, dtype.into()))?)
            }
        };
        Some(Form::Dynamic(ty)).filter(|form| self.has_form(a, form) && self.has_form(b, form))
    }

    pub(super) fn has_form(&self, value: &Value, form: &Form) -> bool {
        match (form, value) {
            (Form::Fixed(fixed), _) => fixed.is_same(value),
            (Form::Dynamic(ty), Value::Tensor(id)) => self.ir.ty(*id) == ty,
            (Form::Dynamic(ty), _) => fits(value, ty.element),
            (Form::Tuple(forms, record), Value::Tuple(tuple)) => {
                record.is_like(&tuple.record)
                    && forms.len() == tuple.items.len()
                    && tuple.items.iter().zip(forms).all(|(a, b)| self.has_form(a, b))
            }
            (Form::View(forms, like), Value::View(view)) => {
                like.is_like(view) && view.scalars().zip(forms).all(|(scalar, form)| self.has_form(scalar, form))
            }
            (Form::Tuple(..) | Form::View(..), _) => false,
        }
    }

    /// Appends the run-time parts of a value of this form. A path on which nothing will read it gives no value.
    pub(super) fn flatten(&mut self, form: &Form, value: Option<&Value>, parts: &mut Values) -> Result<()> {
        match (form, value) {
            (Form::Fixed(_), _) => {}
            (Form::Dynamic(ty), _) => {
                let part = self.lanes(value.unwrap_or(&Value::Int(0)), ty.element)?;
                parts.push(self.ir.broadcast_to(part, &ty.shape));
            }
            (Form::Tuple(forms, _) | Form::View(forms, _), _) => {
                let items: Vec<&Value> = match value {
                    Some(Value::Tuple(tuple)) => tuple.items.iter().collect(),
                    Some(Value::View(view)) => view.scalars().collect(),
                    _ => Vec::new(),
                };
                for (index, form) in forms.iter().enumerate() {
                    self.flatten(form, items.get(index).copied(), parts)?;
                }
            }
        }
        Ok(())
    }
}

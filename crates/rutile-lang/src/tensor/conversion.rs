//! Values to IR values of a given element type.

use rutile_ir::{Comparison, DType, Element, Scalar, Type, UnaryOp, ValueId};

use crate::Value;
use crate::diagnostic::{Result, refuse};
use crate::eval::Evaluator;
use crate::value::spell;

impl Evaluator<'_> {
    /// The type of a tensor, or the one that a Python number has on its own.
    pub fn type_of(&mut self, value: &Value) -> Result<Type> {
        match (value, value.own_dtype()) {
            (Value::Tensor(id), _) => Ok(self.ir.ty(*id).clone()),
            (_, Some(dtype)) => Ok(Type::scalar(dtype)),
            (Value::Int(number), _) => refuse!("{number} does not fit in any integer type"),
            _ => refuse!("expected a number or a tensor, found {}", self.describe(value)),
        }
    }

    /// An integer that must be known at compile time. `what` names it in a refusal.
    pub fn known_int(&mut self, value: &Value, what: &str) -> Result<i128> {
        match value.as_int() {
            Some(known) => Ok(known),
            None if value.is_dynamic() => {
                refuse!("{what} must be known at compile time, found {}", self.describe(value);
                help "annotate the parameter that it comes from with `tl.constexpr`, or count with `tl.static_range`")
            }
            None => refuse!("{what} must be an integer, found {}", self.describe(value)),
        }
    }

    pub fn materialize(&mut self, value: &Value) -> Result<ValueId> {
        let element = self.type_of(value)?.element;
        self.lanes(value, element)
    }

    /// As [`Evaluator::lanes`], but a known number stays known.
    pub fn convert(&mut self, value: &Value, element: Element) -> Result<Value> {
        match (element, value.as_scalar(element.dtype())) {
            (Element::Number(_), Some(scalar)) => Ok(Value::Scalar(scalar)),
            _ => self.lanes(value, element).map(Value::Tensor),
        }
    }

    /// The value converted to `element`, in the shape that it has.
    pub fn lanes(&mut self, value: &Value, element: Element) -> Result<ValueId> {
        let id = match (value, value.as_scalar(element.dtype())) {
            (Value::Tensor(id), _) => *id,
            (_, Some(scalar)) if element.pointee().is_none() || value.as_int().is_some() => self.ir.constant(scalar),
            _ => self.materialize(value)?,
        };
        match (self.ir.ty(id).element, element) {
            (Element::Number(_), Element::Number(dtype)) => Ok(self.ir.cast(id, dtype)),
            (Element::Pointer(_), Element::Pointer(_) | Element::Number(DType::I64 | DType::U64)) => {
                Ok(self.ir.bitcast(id, element))
            }
            (Element::Pointer(_), Element::Number(DType::Bool)) => {
                let address = self.ir.bitcast(id, DType::U64);
                Ok(self.ir.cast(address, DType::Bool))
            }
            (Element::Number(dtype), Element::Pointer(_)) if dtype.is_int() => {
                let address = self.ir.cast(id, DType::U64);
                Ok(self.ir.bitcast(address, element))
            }
            _ => refuse!("cannot convert {} to {}", self.describe(value), spell(&Type::scalar(element));
                help "pointers convert only to and from other pointers and 64-bit integers"),
        }
    }

    pub fn bitcast(&mut self, value: &Value, element: Element) -> Result<Value> {
        let from = self.type_of(value)?.element;
        let (Element::Number(from), Element::Number(to)) = (from, element) else { return self.convert(value, element) };
        if from.bits() != to.bits() {
            let (found, wanted) = (self.describe(value), spell(&Type::scalar(to)));
            refuse!("cannot read {found} as {wanted}, since their lanes have {} and {} bits", from.bits(), to.bits());
        }
        if let Some(scalar) = value.as_scalar(from) {
            return Ok(Value::Scalar(Scalar::from_bits(to, scalar.bits())));
        }
        let id = self.materialize(value)?;
        Ok(Value::Tensor(self.ir.bitcast(id, to)))
    }

    /// Narrows a float towards zero: to nearest, and then one step back wherever that went away from zero.
    pub fn narrow_towards_zero(&mut self, wide: ValueId, dtype: DType) -> ValueId {
        let (ir, integer) = (&mut self.ir, dtype.unsigned());
        let nearest = ir.cast(wide, dtype);
        let widened = ir.cast(nearest, ir.dtype(wide));
        let [rounded, exact] = [widened, wide].map(|value| ir.unary(UnaryOp::Abs, value));
        let overshot = ir.compare(Comparison::Gt, rounded, exact);
        let (bits, step) = (ir.bitcast(nearest, integer), ir.cast(overshot, integer));
        let bits = ir.sub(bits, step);
        ir.bitcast(bits, dtype)
    }
}

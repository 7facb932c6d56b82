//! Operators on tensors to lane-wise instructions.

use ruff_python_ast::Operator;
use rutile_ir::{BinaryOp, Comparison, DType, Element, FaultKind, MathFn, Scalar, UnaryOp};

use super::Promotion;
use crate::diagnostic::{Diagnostic, Result, refuse};
use crate::eval::Evaluator;
use crate::value::spell;
use crate::{ErrorKind, Value};

impl Evaluator<'_> {
    /// A binary operator of numbers, tensors or pointers. `//` and `%` are C's.
    pub fn arithmetic(&mut self, operator: Operator, left: &Value, right: &Value) -> Result<Value> {
        use Operator::*;
        if self.is_pointer(left) || self.is_pointer(right) {
            return self.pointer_arithmetic(operator, left, right);
        }
        let divides = matches!(operator, Div | FloorDiv | Mod);
        let dtype = self.promote(left, right, if divides { Promotion::Division } else { Promotion::Weak })?;
        let op = match operator {
            Add => BinaryOp::Add,
            Sub => BinaryOp::Sub,
            Mult => BinaryOp::Mul,
            Div => return self.true_divide(dtype, left, right),
            Mod if dtype.is_float() => return self.math(MathFn::Fmod, dtype, left, right),
            Pow => refuse!("tensors have no `**`"; help "multiply, or use `libdevice.pow` or `tl.exp2`"),
            MatMult => refuse!("tensors have no `@`"),
            FloorDiv if dtype.is_float() => refuse!("`//` needs integers"; help "for floats, use `tl.floor(x / y)`"),
            _ if dtype.is_float() => {
                let [left, right] = [self.type_of(left)?, self.type_of(right)?].map(|ty| spell(&ty));
                refuse!("invalid operands of type {left} and {right}, since `{operator}` needs integers";
                    help "put comparisons in parentheses, or read a float's bits with `.to(..., bitcast=True)`")
            }
            FloorDiv => BinaryOp::Div,
            Mod => BinaryOp::Rem,
            BitAnd => BinaryOp::And,
            BitOr => BinaryOp::Or,
            BitXor => BinaryOp::Xor,
            LShift => BinaryOp::Shl,
            // The sign of what is shifted decides, whatever the count's type made of the result's.
            RShift if left.is_tensor() && self.number_dtype(left)?.is_signed() => {
                let shifted = self.lanewise(BinaryOp::Shr, dtype.signed(), left, right)?;
                return self.convert(&shifted, dtype.into());
            }
            RShift => BinaryOp::Shr,
        };
        self.lanewise(op, dtype, left, right)
    }

    fn is_pointer(&self, value: &Value) -> bool {
        matches!(value, Value::Tensor(id) if self.ir.ty(*id).is_pointer())
    }

    /// One operation on operands converted to `dtype`. `Bool` is an integer of one bit, as in Triton.
    pub fn lanewise(&mut self, op: BinaryOp, dtype: DType, left: &Value, right: &Value) -> Result<Value> {
        use BinaryOp::*;
        if let Some(folded) = left.as_scalar(dtype).zip(right.as_scalar(dtype)).and_then(|(a, b)| fold(op, a, b)) {
            return Ok(Value::Scalar(folded));
        }
        let op = match op {
            _ if dtype != DType::Bool => op,
            Add | Sub | Xor => Xor,
            Mul | Min | And => And,
            Max | Or => Or,
            _ => {
                let wide = self.lanewise(op, DType::U8, left, right)?;
                let lowest = self.lanewise(And, DType::U8, &wide, &Value::Int(1))?;
                return self.convert(&lowest, dtype.into());
            }
        };
        self.common_shape([left, right])?;
        let (a, b) = (self.lanes(left, dtype.into())?, self.lanes(right, dtype.into())?);
        Ok(Value::Tensor(self.ir.binary(op, a, b)))
    }

    fn math(&mut self, function: MathFn, dtype: DType, left: &Value, right: &Value) -> Result<Value> {
        self.common_shape([left, right])?;
        let operands = [self.lanes(left, dtype.into())?, self.lanes(right, dtype.into())?];
        Ok(Value::Tensor(self.ir.math(function, &operands)))
    }

    fn true_divide(&mut self, dtype: DType, left: &Value, right: &Value) -> Result<Value> {
        if dtype == DType::F64 {
            return self.lanewise(BinaryOp::Div, dtype, left, right);
        }
        if !left.is_dynamic() && !right.is_dynamic() {
            return self.lanewise(BinaryOp::Div, DType::F32, left, right);
        }
        self.math(MathFn::FastDiv, DType::F32, left, right)
    }

    fn pointer_arithmetic(&mut self, operator: Operator, left: &Value, right: &Value) -> Result<Value> {
        let (pointer, count) = if self.is_pointer(left) { (left, right) } else { (right, left) };
        let moves = operator == Operator::Add || (operator == Operator::Sub && self.is_pointer(left));
        let dtype = match self.type_of(count)?.element {
            Element::Number(dtype) if moves && dtype.is_int() => dtype,
            _ => refuse!("cannot apply `{operator}` to {} and {}", self.describe(left), self.describe(right);
                help "only an integer can be added to a pointer or taken from it; `tl.load` reads what it points to"),
        };
        let mut count = count.clone();
        if operator == Operator::Sub {
            let wide = if dtype.int_bounds().1 <= i32::MAX.into() { DType::I32 } else { DType::I64 };
            count = self.lanewise(BinaryOp::Sub, wide, &Value::Int(0), &count)?;
        }
        self.common_shape([left, right])?;
        let (pointer, count) = (self.materialize(pointer)?, self.materialize(&count)?);
        Ok(Value::Tensor(self.ir.offset(pointer, count)))
    }

    /// The element type in which two operands meet, which may both be pointers of one type.
    pub fn common_element(&mut self, left: &Value, right: &Value, promotion: Promotion) -> Result<Element> {
        if !self.is_pointer(left) && !self.is_pointer(right) {
            return self.promote(left, right, promotion).map(Element::Number);
        }
        let element = self.type_of(left)?.element;
        if element != self.type_of(right)?.element {
            refuse!(
                "a pointer meets only pointers of its own type, found {} and {}",
                self.describe(left),
                self.describe(right)
            );
        }
        Ok(element)
    }

    pub fn compare(&mut self, comparison: Comparison, left: &Value, right: &Value) -> Result<Value> {
        let element = self.common_element(left, right, Promotion::Strong)?;
        if let Some((a, b)) = left.as_scalar(element.dtype()).zip(right.as_scalar(element.dtype())) {
            let holds = match a.dtype().is_float() {
                true => comparison.holds(a.as_f64(), b.as_f64()),
                false => comparison.holds(a.as_int(), b.as_int()),
            };
            return Ok(Value::Scalar(Scalar::bool(holds)));
        }
        self.common_shape([left, right])?;
        let (a, b) = (self.lanes(left, element)?, self.lanes(right, element)?);
        Ok(Value::Tensor(self.ir.compare(comparison, a, b)))
    }

    pub fn select(&mut self, condition: &Value, then: &Value, otherwise: &Value) -> Result<Value> {
        let element = self.common_element(then, otherwise, Promotion::Weak)?;
        let shape = self.common_shape([condition, then, otherwise])?;
        if shape.is_empty()
            && let Some(truth) = self.known_truth(condition)?
        {
            return self.convert(if truth { then } else { otherwise }, element);
        }
        let condition = self.lanes(condition, DType::Bool.into())?;
        let (then, otherwise) = (self.lanes(then, element)?, self.lanes(otherwise, element)?);
        Ok(Value::Tensor(self.ir.select(condition, then, otherwise)))
    }

    pub fn negate(&mut self, operand: &Value) -> Result<Value> {
        let dtype = self.number_dtype(operand)?;
        if dtype.is_int() {
            return self.lanewise(BinaryOp::Sub, dtype, &Value::Int(0), operand);
        }
        if dtype.has_negative_zero() && (dtype.is_fp8() || !operand.is_dynamic()) {
            return self.on_bits(BinaryOp::Xor, operand, 1 << (dtype.bits() - 1));
        }
        let operand = self.materialize(operand)?;
        Ok(Value::Tensor(self.ir.unary(UnaryOp::Neg, operand)))
    }

    /// Combines a float's bits with a mask. Arithmetic on 8-bit floats would turn an infinity into the greatest number.
    pub fn on_bits(&mut self, op: BinaryOp, float: &Value, mask: i128) -> Result<Value> {
        let dtype = self.number_dtype(float)?;
        let bits = self.bitcast(float, dtype.unsigned().into())?;
        let bits = self.lanewise(op, dtype.unsigned(), &bits, &Value::Int(mask))?;
        self.bitcast(&bits, dtype.into())
    }

    pub fn invert(&mut self, operand: &Value) -> Result<Value> {
        let dtype = self.number_dtype(operand)?;
        if dtype.is_float() {
            refuse!("`~` needs integers, found {}", self.describe(operand));
        }
        if let Some(known) = operand.as_scalar(dtype) {
            return Ok(Value::Scalar(Scalar::from_bits(dtype, !known.bits())));
        }
        let operand = self.materialize(operand)?;
        Ok(Value::Tensor(self.ir.unary(UnaryOp::Not, operand)))
    }

    /// Stops the launch unless every lane is true, or the compile if that is sure to happen.
    pub fn assertion(&mut self, condition: &Value, message: &str) -> Result<()> {
        let condition = match self.known_truth(condition)? {
            Some(true) => return Ok(()),
            Some(false) if self.is_unconditional() => {
                return Err(
                    Diagnostic::from(format!("this assertion always fails: {message}")).kind(ErrorKind::Assertion)
                );
            }
            Some(false) => self.ir.constant(Scalar::bool(false)),
            None => self.lanes(condition, DType::Bool.into())?,
        };
        self.ir.assert(condition, FaultKind::Assertion, message);
        Ok(())
    }
}

/// The result of the simpler operations on known scalars. The IR's passes fold the rest.
fn fold(op: BinaryOp, a: Scalar, b: Scalar) -> Option<Scalar> {
    use BinaryOp::*;
    let dtype = a.dtype();
    if dtype.is_float() {
        // Each of these is exact enough in `f64` that rounding twice changes nothing.
        let (a, b) = (a.as_f64(), b.as_f64());
        let exact =
            [(Add, a + b), (Sub, a - b), (Mul, a * b), (Div, a / b)].into_iter().find(|(known, _)| *known == op);
        return exact.map(|(_, result)| Scalar::float(dtype, result));
    }
    let (a, b) = (a.as_int(), b.as_int());
    let count = u32::try_from(b).map_or(64, |count| count.min(64));
    let result = match op {
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a.checked_div(b)?,
        Rem => a.checked_rem(b)?,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << count,
        Shr => a >> count,
        Min => a.min(b),
        Max => a.max(b),
        MulHigh | MinNan | MaxNan => return None,
    };
    Some(Scalar::from_bits(dtype, result as u64))
}

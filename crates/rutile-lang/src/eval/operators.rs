//! Operators: each goes to Triton's rules if an operand is a tensor, and otherwise to Python's.

use ruff_python_ast::{BoolOp, CmpOp, Expr, ExprBoolOp, ExprCompare, Operator, UnaryOp};
use ruff_text_size::{Ranged, TextRange};
use rutile_ir::{BinaryOp, Comparison, DType, Op};

use super::{Evaluator, constants};
use crate::diagnostic::{Result, refuse};
use crate::{Object, ObjectKind, Value};

/// The name that Python's module `operator` gives an operator's function.
fn python_name(operator: Operator) -> &'static str {
    match operator {
        Operator::BitAnd => "and_",
        Operator::BitOr => "or_",
        _ => operator.dunder().trim_matches('_'),
    }
}

fn is_opaque(value: &Value) -> bool {
    matches!(value, Value::Object(Object { kind: ObjectKind::Other | ObjectKind::UnsupportedType, .. }))
}

impl Evaluator<'_> {
    pub fn operator(&mut self, operator: Operator, left: &Value, right: &Value) -> Result<Value> {
        let on_tensors = left.is_numeric() && right.is_numeric() && (left.is_tensor() || right.is_tensor());
        // Tensors have no `**`, so that of known ones can only mean Python's.
        if on_tensors && (operator != Operator::Pow || left.is_dynamic() || right.is_dynamic()) {
            return self.arithmetic(operator, left, right);
        }
        if let Some(result) = self.special_method(left, operator.dunder(), right)? {
            return Ok(result);
        }
        if let Some(result) = constants::binary(operator, left, right)? {
            return Ok(result);
        }
        if is_opaque(left) || is_opaque(right) || (matches!(left, Value::Str(_)) && operator == Operator::Mod) {
            return self.python(python_name(operator), &[left.clone(), right.clone()]);
        }
        refuse!("cannot apply `{operator}` to {} and {}", self.describe(left), self.describe(right))
    }

    pub fn unary_operator(&mut self, operator: UnaryOp, operand: &Value) -> Result<Value> {
        match (operator, operand) {
            (UnaryOp::Not, Value::Tensor(_)) => {
                let truth = self.convert(operand, DType::Bool.into())?;
                self.invert(&truth)
            }
            (UnaryOp::Not, _) => Ok(Value::Bool(!self.truth(operand)?)),
            (UnaryOp::UAdd, _) if operand.is_numeric() => Ok(operand.clone()),
            (UnaryOp::USub, _) if operand.is_tensor() => self.negate(operand),
            (UnaryOp::Invert, _) if operand.is_tensor() => self.invert(operand),
            (UnaryOp::USub, Value::Float(value)) => Ok(Value::Float(-value)),
            (UnaryOp::USub, Value::Int(_) | Value::Bool(_)) => self.operator(Operator::Sub, &Value::Int(0), operand),
            (UnaryOp::Invert, Value::Int(_) | Value::Bool(_)) => self.operator(Operator::Sub, &Value::Int(-1), operand),
            _ => refuse!("cannot apply `{operator}` to {}", self.describe(operand)),
        }
    }

    /// Python's truth of a value, unless only a launch knows it.
    pub fn known_truth(&mut self, value: &Value) -> Result<Option<bool>> {
        Ok(Some(match value {
            Value::Tensor(_) => return Ok(None),
            Value::None => false,
            Value::Str(text) => !text.is_empty(),
            Value::Tuple(tuple) => !tuple.items.is_empty() || tuple.record.is_aggregate(),
            Value::Range(_) | Value::Object(Object { kind: ObjectKind::Other, .. }) => {
                matches!(self.python("bool", std::slice::from_ref(value))?, Value::Bool(true))
            }
            _ => value.as_float() != Some(0.0),
        }))
    }

    pub fn truth(&mut self, value: &Value) -> Result<bool> {
        match self.known_truth(value)? {
            Some(truth) => Ok(truth),
            None => refuse!("expected a condition known at compile time, found {}", self.describe(value)),
        }
    }

    pub(super) fn comparison_chain(&mut self, chain: &ExprCompare) -> Result<Value> {
        let (mut left, mut all) = (self.expression(&chain.left)?, Value::Bool(true));
        for (&operator, right) in chain.ops.iter().zip(&chain.comparators) {
            if self.known_truth(&all)? == Some(false) {
                break;
            }
            let right = self.expression(right)?;
            self.locate(chain.range());
            let holds = self.comparison(operator, &left, &right)?;
            all = if all.is_dynamic() { self.lanewise(BinaryOp::And, DType::Bool, &all, &holds)? } else { holds };
            left = right;
        }
        Ok(all)
    }

    pub fn comparison(&mut self, operator: CmpOp, left: &Value, right: &Value) -> Result<Value> {
        let comparison = match operator {
            CmpOp::Is => return Ok(Value::Bool(left.untyped().is_same(&right.untyped()))),
            CmpOp::In => return self.contains(right, left),
            CmpOp::IsNot | CmpOp::NotIn => {
                let opposite = self.comparison(operator.negate(), left, right)?;
                return self.unary_operator(UnaryOp::Not, &opposite);
            }
            CmpOp::Eq => Comparison::Eq,
            CmpOp::NotEq => Comparison::Ne,
            CmpOp::Lt => Comparison::Lt,
            CmpOp::LtE => Comparison::Le,
            CmpOp::Gt => Comparison::Gt,
            CmpOp::GtE => Comparison::Ge,
        };
        if left.is_numeric() && right.is_numeric() && (left.is_tensor() || right.is_tensor()) {
            return self.compare(comparison, left, right);
        }
        Ok(Value::Bool(match (left.as_int().zip(right.as_int()), left.as_float().zip(right.as_float())) {
            (Some((a, b)), _) => comparison.holds(a, b),
            (_, Some((a, b))) => comparison.holds(a, b),
            _ if matches!(operator, CmpOp::Eq | CmpOp::NotEq) => self.equal(left, right)? == (operator == CmpOp::Eq),
            _ if left.is_dynamic() || right.is_dynamic() => {
                refuse!("cannot compare {} with {}", self.describe(left), self.describe(right))
            }
            _ => return self.python(comparison.name(), &[left.clone(), right.clone()]),
        }))
    }

    /// Python's `==` of values that are not both numbers.
    fn equal(&mut self, left: &Value, right: &Value) -> Result<bool> {
        match (left, right) {
            (Value::Tuple(a), Value::Tuple(b)) if a.items.len() == b.items.len() => {
                for (a, b) in a.items.iter().zip(&b.items) {
                    let equal = self.comparison(CmpOp::Eq, a, b)?;
                    if !self.truth(&equal)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            _ if is_opaque(left) || is_opaque(right) => {
                let equal = self.python("eq", &[left.clone(), right.clone()])?;
                self.truth(&equal)
            }
            _ => Ok(left.is_same(right)),
        }
    }

    fn contains(&mut self, container: &Value, item: &Value) -> Result<Value> {
        let Value::Tuple(tuple) = container else { return self.python("contains", &[container.clone(), item.clone()]) };
        let mut any = Value::Bool(false);
        for candidate in &tuple.items {
            let equal = self.comparison(CmpOp::Eq, item, candidate)?;
            any = self.operator(Operator::BitOr, &any, &equal)?;
        }
        Ok(any)
    }

    pub(super) fn logical_chain(&mut self, chain: &ExprBoolOp) -> Result<Value> {
        let decisive = chain.op == BoolOp::Or;
        let mut left = Value::Bool(!decisive);
        for operand in &chain.values {
            left = match self.known_truth(&left)? {
                Some(truth) if truth == decisive && left.is_tensor() => self.in_shape_of(left, operand)?,
                Some(truth) if truth == decisive => break,
                Some(_) => self.expression(operand)?,
                None => self.logical(chain.op, &left, operand, chain.range())?,
            };
        }
        Ok(left)
    }

    /// A known scalar that decides the outcome still takes the shape of a tile beside it, as an unknown one would.
    /// The skipped operand is evaluated only to learn that, so its instructions and its refusals are dropped.
    fn in_shape_of(&mut self, scalar: Value, skipped: &Expr) -> Result<Value> {
        let (unused, printed) = (self.ir.new_block([]), self.printed.len());
        let skipped = self.within(unused, |this| this.expression(skipped));
        self.printed.truncate(printed);
        let shape = match skipped {
            Ok(Value::Tensor(tile)) if !self.ir.ty(tile).is_scalar() => self.ir.ty(tile).shape.clone(),
            _ => return Ok(scalar),
        };
        let scalar = self.materialize(&scalar)?;
        Ok(Value::Tensor(self.ir.broadcast_to(scalar, &shape)))
    }

    /// `and` or `or` after a run-time value. Between scalars, what touches memory is skipped as Python would skip it.
    fn logical(&mut self, operator: BoolOp, left: &Value, right: &Expr, span: TextRange) -> Result<Value> {
        let (block, first_new) = (self.ir.new_block([]), self.ir.function().insts.len());
        let right = self.within(block, |this| this.expression(right))?;
        self.locate(span);
        let has_effect = |op: &Op| op.reads_through().is_some() || op.has_effect();
        let skips = self.ir.function().insts.values().as_slice()[first_new..].iter().any(|inst| has_effect(&inst.op));
        let skips = skips && right.is_dynamic() && self.type_of(left)?.is_scalar() && self.type_of(&right)?.is_scalar();
        let truth = self.convert(left, DType::Bool.into())?;
        if !skips {
            self.splice(block);
            return self.logical_lanes(operator, &truth, left, &right);
        }
        let both = self.within(block, |this| this.logical_lanes(operator, &truth, left, &right))?;
        let element = self.type_of(&both)?.element;
        let (evaluated, skipped) = ((block, both), (self.ir.new_block([]), self.convert(left, element)?));
        let condition = self.materialize(&truth)?;
        self.choose(condition, if operator == BoolOp::And { [evaluated, skipped] } else { [skipped, evaluated] })
    }

    /// Each lane is that of `left` if its `truth` decides the outcome, and else that of `right`.
    fn logical_lanes(&mut self, operator: BoolOp, truth: &Value, left: &Value, right: &Value) -> Result<Value> {
        let left_is_bool = truth.is_same(left);
        match self.known_truth(right)?.filter(|_| !right.is_tensor()) {
            Some(known) if left_is_bool && known == (operator == BoolOp::Or) => return Ok(right.clone()),
            Some(_) if left_is_bool => return Ok(left.clone()),
            _ => {}
        }
        match (operator, left_is_bool && self.type_of(right)?.element == DType::Bool.into()) {
            (BoolOp::And, true) => self.lanewise(BinaryOp::And, DType::Bool, left, right),
            (BoolOp::Or, true) => self.lanewise(BinaryOp::Or, DType::Bool, left, right),
            (BoolOp::And, false) => self.select(truth, right, left),
            (BoolOp::Or, false) => self.select(truth, left, right),
        }
    }
}

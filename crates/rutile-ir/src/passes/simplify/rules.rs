//! The rewrite rules: an operation on values of the new function in; out, a simpler value equal to it, if any.

use crate::interpreter::lanes::evaluate;
use crate::*;

use super::emit::Emitter;

impl Emitter {
    /// Puts an operation in the form that the rules expect.
    pub(super) fn normalise(&self, op: &mut Op) {
        let bits = |value| self.function().constant(value).map(Scalar::bits);
        match op {
            Op::Binary(op, a, b) if op.commutes() && bits(*a).is_some() => std::mem::swap(a, b),
            Op::Load { mask, other, .. } => {
                mask.take_if(|mask| bits(*mask) == Some(1));
                other.take_if(|other| mask.is_none() || bits(*other) == Some(0));
            }
            Op::Store { mask, .. } | Op::Atomic { mask, .. } => drop(mask.take_if(|mask| bits(*mask) == Some(1))),
            _ => {}
        }
    }

    pub(super) fn rewrite(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        match op {
            Op::Splat(_) | Op::Broadcast(_) | Op::ExpandDims(..) | Op::Reshape(_) | Op::Permute(..) | Op::Slice(..) => {
                self.moved(op, ty)
            }
            _ if op.is_lanewise() || matches!(op, Op::Load { .. }) => {
                self.folded(op, ty).or_else(|| self.identity(op, ty)).or_else(|| self.shrunk(op, ty))
            }
            _ => None,
        }
    }

    fn definition(&self, value: ValueId) -> Option<Op> {
        self.function().defining_op(value).cloned()
    }

    fn folded(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        if ty.is_pointer() {
            return None;
        }
        let constants: Vec<Scalar> =
            op.operands().iter().map(|&operand| self.function().constant(operand)).collect::<Option<_>>()?;
        let lanes: Vec<[u64; 1]> = constants.iter().map(|constant| [constant.bits()]).collect();
        let operands: Vec<&[u64]> = lanes.iter().map(|lane| &lane[..]).collect();
        let bits = evaluate(op, constants[0].dtype().into(), ty.element, &operands)[0];
        Some(self.constant(Scalar::from_bits(ty.dtype(), bits), &ty.shape))
    }

    /// Does an operation on splats and broadcasts once for each distinct lane, and broadcasts the result.
    fn shrunk(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        let source = |emitter: &Self, value| match emitter.function().defining_op(value) {
            Some(&(Op::Splat(source) | Op::Broadcast(source))) => source,
            _ => value,
        };
        let mut shape = Shape::new();
        for operand in op.operands() {
            shape = broadcast_shapes(&shape, &self.function().ty(source(self, operand)).shape)?;
        }
        if shape == ty.shape || matches!(op, Op::Hint(..)) {
            return None;
        }
        let mut op = op.clone();
        op.map_operands(|operand| self.spread(source(self, operand), &shape));
        let small = self.value(op, &ty.with_shape(&shape));
        Some(self.spread(small, &ty.shape))
    }

    /// The rules for operations that move lanes.
    fn moved(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        let a = *op.operands().first()?;
        let in_place = !matches!(op, Op::Permute(_, order) if !order.is_sorted());
        if in_place && self.function().ty(a) == ty {
            return Some(a);
        }
        let op = match (op, self.definition(a)?) {
            (Op::Splat(_), _) => return None,
            (_, Op::Splat(scalar)) => return Some(self.spread(scalar, &ty.shape)),
            (Op::Broadcast(_), Op::Broadcast(source)) => Op::Broadcast(source),
            (Op::Reshape(_), Op::Reshape(source) | Op::ExpandDims(source, _)) => Op::Reshape(source),
            (Op::Permute(_, outer), Op::Permute(source, inner)) => {
                Op::Permute(source, outer.iter().map(|axis| inner[axis.0]).collect())
            }
            (&Op::Slice(_, axis, start), Op::Slice(source, inner, first)) if axis == inner => {
                Op::Slice(source, axis, first + start)
            }
            (&Op::Slice(_, axis, start), Op::Concat(left, right, inner)) if axis == inner => {
                let border = self.function().ty(left).shape[axis.0];
                if start + ty.shape[axis.0] <= border {
                    Op::Slice(left, axis, start)
                } else {
                    Op::Slice(right, axis, start.checked_sub(border)?)
                }
            }
            _ => return None,
        };
        Some(self.value(op, ty))
    }

    fn identity(&mut self, op: &Op, ty: &Type) -> Option<ValueId> {
        let bits = |value| self.function().constant(value).map(Scalar::bits);
        match *op {
            // Rounding to this type makes an infinity finite.
            Op::Unary(..) | Op::Binary(..) | Op::Math(..) if ty.dtype() == DType::F8E5M2 => None,
            Op::Unary(op @ (UnaryOp::Neg | UnaryOp::Not), a) => match self.definition(a)? {
                Op::Unary(inner, source) if inner == op => Some(source),
                _ => None,
            },
            Op::Binary(op, a, b) if ty.dtype().is_float() => self.float_identity(op, a, b, ty),
            Op::Binary(op, a, b) => self.int_identity(op, a, b, ty),
            Op::Math(MathFn::FastDiv, ref operands) => self.float_identity(BinaryOp::Div, operands[0], operands[1], ty),
            Op::Compare(comparison, a, b) if a == b && self.function().ty(a).dtype().is_int() => {
                Some(self.constant(Scalar::bool(comparison.holds(0, 0)), &ty.shape))
            }
            Op::Compare(Comparison::Ne, a, zero) if bits(zero) == Some(0) => {
                let flag = if let Some(Op::Cast(source)) = self.definition(a) { source } else { a };
                (self.function().ty(flag) == ty).then_some(flag)
            }
            Op::Select(condition, a, b) => self.select_identity(condition, a, b, ty),
            Op::Cast(a) | Op::Bitcast(a) if self.function().ty(a) == ty => Some(a),
            Op::Cast(a) => self.cast_identity(a, ty),
            Op::Bitcast(a) => match self.definition(a)? {
                Op::Bitcast(source) => Some(self.value(Op::Bitcast(source), ty)),
                _ => None,
            },
            Op::Offset(pointer, count) if bits(count) == Some(0) => Some(pointer),
            Op::Load { mask: Some(mask), other, .. } if bits(mask) == Some(0) => {
                Some(other.unwrap_or_else(|| self.constant(Scalar::from_bits(ty.dtype(), 0), &ty.shape)))
            }
            _ => None,
        }
    }

    /// Adding +0 is not among them, since it changes -0.
    fn float_identity(&mut self, op: BinaryOp, a: ValueId, b: ValueId, ty: &Type) -> Option<ValueId> {
        let right = self.function().constant(b)?.as_f64();
        let is = |value: f64| right.to_bits() == value.to_bits();
        match op {
            BinaryOp::Add if is(-0.0) => Some(a),
            BinaryOp::Sub if is(0.0) => Some(a),
            BinaryOp::Mul | BinaryOp::Div if is(1.0) => Some(a),
            BinaryOp::MaxNan if is(f64::NEG_INFINITY) => Some(a),
            BinaryOp::MinNan if is(f64::INFINITY) => Some(a),
            BinaryOp::Div if right.is_normal() && right.to_bits() << 12 == 0 => {
                let reciprocal =
                    Some(Scalar::float(ty.dtype(), 1.0 / right)).filter(|it| it.as_f64() * right == 1.0)?;
                let reciprocal = self.constant(reciprocal, &ty.shape);
                Some(self.value(Op::Binary(BinaryOp::Mul, a, reciprocal), ty))
            }
            _ => None,
        }
    }

    fn int_identity(&mut self, op: BinaryOp, a: ValueId, b: ValueId, ty: &Type) -> Option<ValueId> {
        use BinaryOp::*;
        let right = self.function().constant(b);
        let all_ones = right == Some(Scalar::from_bits(ty.dtype(), u64::MAX));
        match (op, right.map(Scalar::as_int)) {
            (And | Or | Min | Max, _) if a == b => Some(a),
            (Sub | Xor, _) if a == b => Some(self.constant(Scalar::int(ty.dtype(), 0), &ty.shape)),
            (Add | Sub | Or | Xor | Shl | Shr, Some(0)) | (Mul | Div, Some(1)) => Some(a),
            (Mul | And, Some(0)) => Some(b),
            (And, _) if all_ones => Some(a),
            (Or, _) if all_ones => Some(b),
            _ => None,
        }
    }

    fn select_identity(&mut self, condition: ValueId, a: ValueId, b: ValueId, ty: &Type) -> Option<ValueId> {
        let constant = |value| self.function().constant(value);
        if let Some(condition) = constant(condition) {
            return Some(if condition.bits() == 1 { a } else { b });
        }
        if a == b {
            return Some(a);
        }
        if constant(a) == Some(Scalar::bool(true)) && constant(b) == Some(Scalar::bool(false)) {
            return Some(condition);
        }
        let op = match (self.definition(a), self.definition(b)) {
            (Some(Op::Select(inner, a, _)), _) if inner == condition => Op::Select(condition, a, b),
            (_, Some(Op::Select(inner, _, b))) if inner == condition => Op::Select(condition, a, b),
            _ => return None,
        };
        Some(self.value(op, ty))
    }

    /// A cast of a cast. No new conversion of floats comes of it, since a target may have none for the pair.
    fn cast_identity(&mut self, a: ValueId, ty: &Type) -> Option<ValueId> {
        let Op::Cast(source) = self.definition(a)? else { return None };
        let (from, via, to) = (self.function().ty(source).dtype(), self.function().ty(a).dtype(), ty.dtype());
        let direct = if [from, via, to].iter().all(|dtype| dtype.is_int()) {
            let truncates = to != DType::Bool && to.bits() <= via.bits();
            truncates || analysis::Bounds::of(from).fits(via)
        } else {
            from == to && from != DType::F8E5M2 && from.is_float() && via.is_float() && via.bits() > from.bits()
        };
        direct.then(|| self.value(Op::Cast(source), ty))
    }
}

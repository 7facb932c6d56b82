//! A tensor's operators under the names of Python's special methods, as in `x.__rshift__(2)`.

use ruff_python_ast::{CmpOp, Operator, UnaryOp};

use super::{Builtin, Call, method_too};
use crate::Value;
use crate::diagnostic::Result;
use crate::eval::Evaluator;

const BINARY: &str = "self, other";

/// These are only methods, so the package declares no function for them.
pub(super) const ROWS: &[Builtin] = &[
    method_too("__add__", BINARY, |e, call| forward(e, call, Operator::Add)),
    method_too("__sub__", BINARY, |e, call| forward(e, call, Operator::Sub)),
    method_too("__mul__", BINARY, |e, call| forward(e, call, Operator::Mult)),
    method_too("__truediv__", BINARY, |e, call| forward(e, call, Operator::Div)),
    method_too("__floordiv__", BINARY, |e, call| forward(e, call, Operator::FloorDiv)),
    method_too("__mod__", BINARY, |e, call| forward(e, call, Operator::Mod)),
    method_too("__and__", BINARY, |e, call| forward(e, call, Operator::BitAnd)),
    method_too("__or__", BINARY, |e, call| forward(e, call, Operator::BitOr)),
    method_too("__xor__", BINARY, |e, call| forward(e, call, Operator::BitXor)),
    method_too("__lshift__", BINARY, |e, call| forward(e, call, Operator::LShift)),
    method_too("__rshift__", BINARY, |e, call| forward(e, call, Operator::RShift)),
    method_too("__radd__", BINARY, |e, call| reflected(e, call, Operator::Add)),
    method_too("__rsub__", BINARY, |e, call| reflected(e, call, Operator::Sub)),
    method_too("__rmul__", BINARY, |e, call| reflected(e, call, Operator::Mult)),
    method_too("__rtruediv__", BINARY, |e, call| reflected(e, call, Operator::Div)),
    method_too("__rfloordiv__", BINARY, |e, call| reflected(e, call, Operator::FloorDiv)),
    method_too("__rmod__", BINARY, |e, call| reflected(e, call, Operator::Mod)),
    method_too("__rand__", BINARY, |e, call| reflected(e, call, Operator::BitAnd)),
    method_too("__ror__", BINARY, |e, call| reflected(e, call, Operator::BitOr)),
    method_too("__rxor__", BINARY, |e, call| reflected(e, call, Operator::BitXor)),
    method_too("__rlshift__", BINARY, |e, call| reflected(e, call, Operator::LShift)),
    method_too("__rrshift__", BINARY, |e, call| reflected(e, call, Operator::RShift)),
    method_too("__eq__", BINARY, |e, call| compare(e, call, CmpOp::Eq)),
    method_too("__ne__", BINARY, |e, call| compare(e, call, CmpOp::NotEq)),
    method_too("__lt__", BINARY, |e, call| compare(e, call, CmpOp::Lt)),
    method_too("__le__", BINARY, |e, call| compare(e, call, CmpOp::LtE)),
    method_too("__gt__", BINARY, |e, call| compare(e, call, CmpOp::Gt)),
    method_too("__ge__", BINARY, |e, call| compare(e, call, CmpOp::GtE)),
    method_too("__neg__", "self", |e, call| e.unary_operator(UnaryOp::USub, call[0].value())),
    method_too("__invert__", "self", |e, call| e.unary_operator(UnaryOp::Invert, call[0].value())),
    method_too("__not__", "self", |e, call| e.unary_operator(UnaryOp::Not, call[0].value())),
    method_too("__getitem__", "self, slices", |e, call| e.index_tile(call[0].value(), call[1].value())),
];

fn forward(e: &mut Evaluator, call: &Call, operator: Operator) -> Result<Value> {
    e.operator(operator, call[0].value(), call[1].value())
}

fn reflected(e: &mut Evaluator, call: &Call, operator: Operator) -> Result<Value> {
    e.operator(operator, call[1].value(), call[0].value())
}

fn compare(e: &mut Evaluator, call: &Call, operator: CmpOp) -> Result<Value> {
    e.comparison(operator, call[0].value(), call[1].value())
}

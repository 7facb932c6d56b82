//! Keeps what is computed from indices alone in closed form: a constant, an expression, or a test of one.
//!
//! A mask that a model builds from `arange` so ends as one test of its row and column, whatever its sizes.

use rutile_ir::{BinaryOp, Comparison, DType, Scalar, UnaryOp};

use super::{Def, Formula, Lanewise};
use crate::Expr;

pub fn normalise(def: Def) -> Def {
    let constant = match &def {
        Def::Index(expr) => expr.as_constant().map(|value| Scalar::int(DType::I64, value)),
        Def::Test(expr) => expr.decide().map(Scalar::bool),
        _ => None,
    };
    constant.map_or(def, Def::Constant)
}

impl Def {
    /// The closed form with other indices in place of its axes.
    pub(super) fn closed_at(&self, indices: impl FnOnce() -> Vec<Expr>) -> Option<Def> {
        match self {
            Def::Constant(_) => Some(self.clone()),
            Def::Index(expr) => Some(Def::Index(expr.at(&indices()))),
            Def::Test(expr) => Some(Def::Test(expr.at(&indices()))),
            _ => None,
        }
    }
}

impl Formula<'_> {
    pub fn as_constant(self) -> Option<Scalar> {
        if let Def::Constant(scalar) = self.tensor().def { Some(scalar) } else { None }
    }

    /// The expression of an `i64` tensor.
    pub fn as_index(self) -> Option<Expr> {
        match &self.tensor().def {
            Def::Index(expr) => Some(expr.clone()),
            Def::Constant(scalar) if scalar.dtype() == DType::I64 => Some((scalar.as_int() as i64).into()),
            _ => None,
        }
    }

    /// What is at least zero where a `Bool` tensor is true.
    pub fn as_test(self) -> Option<Expr> {
        match &self.tensor().def {
            Def::Test(expr) => Some(expr.clone()),
            Def::Constant(scalar) if scalar.dtype() == DType::Bool => Some((scalar.as_int() as i64 - 1).into()),
            _ => None,
        }
    }

    /// An expression whose numbers are so small that one more step cannot overflow them.
    fn as_small_index(self) -> Option<Expr> {
        let small = |number: i64| number.unsigned_abs() < 1 << 24;
        self.as_index()
            .filter(|expr| small(expr.constant_term()) && expr.terms().iter().all(|term| small(term.coefficient)))
    }

    fn as_bool(self) -> Option<bool> {
        self.as_constant().filter(|scalar| scalar.dtype() == DType::Bool).map(|scalar| scalar.bits() != 0)
    }
}

/// The closed form of a lane-wise operation on operands that are already broadcast.
pub fn closed_form(op: Lanewise, dtype: DType, operands: &[Formula]) -> Option<Def> {
    match (op, operands) {
        (Lanewise::Copy, [a]) => a.tensor().def.closed_at(|| Expr::axes(&a.sizes())),
        (Lanewise::Cast, &[a]) if dtype == DType::I64 && a.as_constant().is_none() => scaled_down(a).map(Def::Index),
        (Lanewise::Cast | Lanewise::Narrow | Lanewise::Widen, [a]) => Some(Def::Constant(a.as_constant()?.cast(dtype))),
        (Lanewise::Unary(UnaryOp::Not), [a]) => Some(Def::Test(-&a.as_test()? - 1)),
        (Lanewise::Unary(UnaryOp::Neg), [a]) => Some(Def::Index(-&a.as_small_index()?)),
        (Lanewise::Binary(op), [a, b]) => arithmetic(op, &a.as_small_index()?, &b.as_small_index()?).map(Def::Index),
        (Lanewise::Compare(how), [a, b]) => comparison(how, &(a.as_small_index()? - b.as_small_index()?)),
        _ => None,
    }
}

/// The quotient that `(index + shift) * scale` in `f32` truncates to, as in nearest upsampling by a whole number. Each
/// value of the index is tried, so that no rounding is overlooked.
fn scaled_down(product: Formula) -> Option<Expr> {
    const MOST_TRIED: i128 = 1 << 14;
    let step = |formula: Formula, op: BinaryOp| {
        let Def::Map(Lanewise::Binary(own), operands) = formula.def() else { return None };
        let number =
            formula.arena.formula(operands[1]).as_constant().filter(|it| own == op && it.dtype() == DType::F32)?;
        Some((operands[0], number.as_f64() as f32))
    };
    let (sum, scale) = step(product, BinaryOp::Mul)?;
    let (cast, shift) = step(product.arena.formula(sum), BinaryOp::Add)?;
    let Def::Map(Lanewise::Cast, operands) = product.arena.formula(cast).def() else { return None };
    let (index, divisor) = (product.arena.formula(operands[0]).as_index()?, scale.recip().round() as i64);
    let range = Some(index.interval()).filter(|range| range.low >= 0 && range.high < MOST_TRIED && divisor > 0)?;
    let agrees = |value: i64| ((value as f32 + shift) * scale) as i64 == value / divisor;
    (range.low as i64..=range.high as i64).all(agrees).then(|| index.floor_div(&divisor.into()))
}

fn arithmetic(op: BinaryOp, a: &Expr, b: &Expr) -> Option<Expr> {
    match op {
        BinaryOp::Add => Some(a + b),
        BinaryOp::Sub => Some(a - b),
        BinaryOp::Mul if a.as_constant().is_some() || b.as_constant().is_some() => Some(a * b),
        _ => None,
    }
}

fn comparison(how: Comparison, difference: &Expr) -> Option<Def> {
    let equal = || match difference.as_constant() {
        Some(difference) => Some(difference == 0),
        None => ((difference - 1).is_nonnegative() || difference.decide() == Some(false)).then_some(false),
    };
    Some(match how {
        Comparison::Ge => Def::Test(difference.clone()),
        Comparison::Gt => Def::Test(difference - 1),
        Comparison::Le => Def::Test(-difference),
        Comparison::Lt => Def::Test(-difference - 1),
        Comparison::Eq => Def::Constant(Scalar::bool(equal()?)),
        Comparison::Ne => Def::Constant(Scalar::bool(!equal()?)),
    })
}

/// The operand that an operation on a constant `Bool` comes down to.
pub fn sole_operand<'a>(op: Lanewise, operands: &[Formula<'a>]) -> Option<Formula<'a>> {
    match (op, operands) {
        (Lanewise::Binary(op @ (BinaryOp::And | BinaryOp::Or)), &[a, b]) => {
            let (constant, other) = if a.as_bool().is_some() { (a, b) } else { (b, a) };
            Some(if constant.as_bool()? == (op == BinaryOp::And) { other } else { constant })
        }
        (Lanewise::Select, &[condition, then, otherwise]) => match condition.as_bool() {
            Some(holds) => Some(if holds { then } else { otherwise }),
            None => (then.as_bool()? && !otherwise.as_bool()?).then_some(condition),
        },
        (Lanewise::Require(_), &[value, condition]) => condition.as_bool()?.then_some(value),
        _ => None,
    }
}

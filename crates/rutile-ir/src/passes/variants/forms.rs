//! A function in; out, its addresses, indices and masks as polynomials, with the premises on which they are so.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::polynomial::Polynomial;
use super::premises::{Foreseen, Premise};
use crate::*;

/// The most comparisons in a mask.
const MAX_COMPARISONS: usize = 2;

struct Form {
    /// One for an integer, and one in elements for a pointer, of which a parameter is a term. For a mask, pairs of
    /// which each first is less than its second.
    sides: Vec<Polynomial>,
    premises: Vec<Premise>,
    /// The values from whose forms this was made.
    sources: Values,
}

pub struct Forms<'a> {
    function: &'a Function,
    foreseen: Foreseen,
    forms: FxHashMap<ValueId, Form>,
}

impl Forms<'_> {
    pub fn of(function: &Function) -> Forms<'_> {
        let mut forms = Forms { function, foreseen: Foreseen::of(function), forms: FxHashMap::default() };
        function.params.iter().for_each(|param| forms.opaque(param.value));
        function.walk(function.body, &mut |inst| match (&function[inst].op, &function[inst].results[..]) {
            (&Op::For { start, step, ref initial, body, .. }, _) => {
                let Block { params, yields, .. } = &function[body];
                for ((&first, &param), &next) in initial.iter().zip(&params[1..]).zip(yields) {
                    let form = forms.carried([start, step, params[0]], [first, param, next]);
                    forms.forms.extend(form.map(|form| (param, form)));
                }
                forms.opaque(params[0]);
            }
            (op, &[result]) if function.ty(result).is_pointer() || forms.foreseen.contains(result) => {
                match forms.result(op, result) {
                    Some(form) => drop(forms.forms.insert(result, form)),
                    None => forms.opaque(result),
                }
            }
            _ => {}
        });
        forms
    }

    pub fn sides(&self, value: ValueId) -> Option<&[Polynomial]> {
        Some(&self.forms.get(&value)?.sides)
    }

    pub fn polynomial(&self, value: ValueId) -> Option<&Polynomial> {
        self.sides(value)?.first()
    }

    /// All on which the forms of the values rest.
    pub fn premises(&self, mut values: Vec<ValueId>) -> Vec<Premise> {
        let (mut seen, mut premises) = (FxHashSet::default(), Vec::new());
        while let Some(value) = values.pop() {
            if let Some(form) = self.forms.get(&value).filter(|_| seen.insert(value)) {
                premises.extend(&form.premises);
                values.extend(&form.sources);
            }
        }
        premises
    }

    fn is_index(&self, value: ValueId) -> bool {
        self.foreseen.contains(value) && self.function.ty(value).dtype().is_signed()
    }

    /// Lets a scalar stand for itself.
    fn opaque(&mut self, value: ValueId) {
        let Value { ty, definition } = &self.function[value];
        if ty.is_scalar() && (self.is_index(value) || (ty.is_pointer() && matches!(definition, Definition::Param(_)))) {
            let sides = vec![Polynomial::term(1, None, &[value])];
            self.forms.insert(value, Form { sides, premises: Vec::new(), sources: Values::new() });
        }
    }

    /// A pointer that each trip moves by the same amount. Only what precedes the loop has a form as yet.
    fn carried(&self, [start, step, counter]: [ValueId; 3], [first, param, next]: [ValueId; 3]) -> Option<Form> {
        let Op::Offset(from, amount) = *self.function.defining_op(next)? else { return None };
        let (pace, rest) = self.polynomial(amount)?.divided(self.polynomial(step)?);
        let travelled = Polynomial::term(1, None, &[counter]).minus(self.polynomial(start)?)?.times(&pace)?;
        let sides = vec![self.polynomial(first)?.plus(&travelled)?];
        (from == param && self.is_index(counter) && rest.is_zero()).then(|| Form {
            sides,
            premises: Vec::new(),
            sources: smallvec![start, step, first, amount],
        })
    }

    fn result(&self, op: &Op, result: ValueId) -> Option<Form> {
        let moved =
            |a, place: &dyn Fn(Axis) -> Axis| Some(self.sides(a)?.iter().map(|side| side.moved(place)).collect());
        let (index, mut premises) = (|value| self.polynomial(value).filter(|_| self.is_index(value)), Vec::new());
        let sides = match *op {
            Op::Splat(a) | Op::Broadcast(a) | Op::Hint(_, _, a) => self.sides(a)?.to_vec(),
            Op::ExpandDims(a, new) => moved(a, &|axis| Axis(axis.0 + usize::from(axis >= new)))?,
            Op::Permute(a, ref order) => moved(a, &|axis| Axis(order.iter().take_while(|&&old| old != axis).count()))?,
            Op::Offset(pointer, count) => vec![self.polynomial(pointer)?.plus(index(count)?)?],
            Op::Compare(Comparison::Lt, a, b) | Op::Compare(Comparison::Gt, b, a) => {
                vec![index(a)?.clone(), index(b)?.clone()]
            }
            Op::Binary(BinaryOp::And, a, b) if self.function.ty(a).dtype() == DType::Bool => {
                Some([self.sides(a)?, self.sides(b)?].concat()).filter(|sides| sides.len() <= 2 * MAX_COMPARISONS)?
            }
            _ if !self.is_index(result) => return None,
            Op::Const(scalar) => vec![Polynomial::term(scalar.as_int() as i64, None, &[])],
            Op::Iota => vec![Polynomial::term((self.function.ty(result).lanes() > 1).into(), Some(Axis(0)), &[])],
            // Authors keep the last tile's lanes in bounds so. Where tiles fit evenly it does nothing.
            Op::Binary(BinaryOp::Rem, a, b) if !self.function.ty(a).is_scalar() => {
                premises = vec![Premise::Natural(a), Premise::Less(a, b)];
                vec![index(a)?.clone()]
            }
            _ => {
                premises.push(Premise::Exact(result));
                vec![match *op {
                    Op::Cast(a) if self.function.ty(a).dtype().bits() < self.function.ty(result).dtype().bits() => {
                        index(a)?.clone()
                    }
                    Op::Binary(BinaryOp::Add, a, b) => index(a)?.plus(index(b)?)?,
                    Op::Binary(BinaryOp::Sub, a, b) => index(a)?.minus(index(b)?)?,
                    Op::Binary(BinaryOp::Mul, a, b) => index(a)?.times(index(b)?)?,
                    _ => return None,
                }]
            }
        };
        Some(Form { sides, premises, sources: op.operands() })
    }
}

//! Integer expressions in canonical form: the sizes of tensors, and indices into them.
//!
//! An expression is a polynomial over atoms. Each atom carries its own range, so that every constructor simplifies
//! without a context, and equal polynomials compare equal. Arithmetic wraps at 64 bits.

mod bounds;
mod divide;
mod ring;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

/// An expression over symbols alone.
pub type Size = Expr;

/// An integer that is known only when a plan runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Symbol {
    /// Its place in the values that [`Expr::evaluate`] takes.
    pub index: usize,
    pub(crate) min: i64,
    pub(crate) max: i64,
    /// A typical value, which may steer a heuristic but never a result.
    pub(crate) hint: i64,
}

/// What an index variable counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum VarId {
    /// An axis of the tensor being defined, or of a kernel's domain.
    Axis(usize),
    /// An index that is read from data.
    Lookup(usize),
    /// Which tile along an axis of a kernel's domain.
    Block(usize),
    /// Which lane of that tile.
    Lane(usize),
}

/// An index from 0 to below its extent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Var {
    pub id: VarId,
    pub extent: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Operation {
    FloorDiv,
    Mod,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Atom {
    Symbol(Symbol),
    Var(Var),
    Apply(Operation, Arc<[Expr; 2]>),
}

/// A sorted product of atoms.
pub(crate) type Factors = SmallVec<[Atom; 1]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(Vec<Atom>, i64)", into = "(Vec<Atom>, i64)")]
pub(crate) struct Term {
    pub factors: Factors,
    pub coefficient: i64,
}

impl From<(Vec<Atom>, i64)> for Term {
    fn from((factors, coefficient): (Vec<Atom>, i64)) -> Term {
        Term { factors: factors.into(), coefficient }
    }
}

impl From<Term> for (Vec<Atom>, i64) {
    fn from(term: Term) -> Self {
        (term.factors.into_vec(), term.coefficient)
    }
}

/// A sum of products, built with `+`, `-`, `*` and the methods below.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expr {
    constant: i64,
    /// By ascending degree, then by their factors. None has a zero coefficient or lacks factors.
    terms: Option<Arc<[Term]>>,
}

impl Operation {
    /// Python's meaning. Only an empty tensor's indices divide by zero, and nothing reads what they give.
    fn apply(self, a: i64, b: i64) -> i64 {
        let inexact_and_negative = b != 0 && a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
        let quotient = if b == 0 { 0 } else { a.wrapping_div(b) - i64::from(inexact_and_negative) };
        match self {
            Self::FloorDiv => quotient,
            Self::Mod => a.wrapping_sub(quotient.wrapping_mul(b)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }

    fn build(self, a: &Expr, b: &Expr) -> Expr {
        match self {
            Self::FloorDiv => a.floor_div(b),
            Self::Mod => a.modulo(b),
            Self::Min => a.lesser(b),
            Self::Max => a.greater(b),
        }
    }
}

impl Atom {
    pub fn has_vars(&self) -> bool {
        match self {
            Self::Symbol(_) => false,
            Self::Var(_) => true,
            Self::Apply(_, operands) => operands.iter().any(Expr::has_vars),
        }
    }
}

impl Expr {
    pub const ZERO: Expr = Expr { constant: 0, terms: None };
    pub const ONE: Expr = Expr { constant: 1, terms: None };

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn as_symbol(&self) -> Option<Symbol> {
        if let Some(Atom::Symbol(symbol)) = self.as_atom() { Some(*symbol) } else { None }
    }

    /// The value, given each symbol's at its index.
    pub fn evaluate(&self, symbols: &[i64]) -> i64 {
        self.as_constant().unwrap_or_else(|| {
            self.evaluate_with(&|atom| if let Atom::Symbol(symbol) = atom { symbols[symbol.index] } else { 0 })
        })
    }

    /// The lesser of the two.
    pub fn lesser(&self, other: &Expr) -> Expr {
        match () {
            () if self.is_at_most(other) => self.clone(),
            () if other.is_at_most(self) => other.clone(),
            () => Expr::opaque(Operation::Min, self.min(other), self.max(other)),
        }
    }

    /// The greater of the two.
    pub fn greater(&self, other: &Expr) -> Expr {
        match () {
            () if self.is_at_most(other) => other.clone(),
            () if other.is_at_most(self) => self.clone(),
            () => Expr::opaque(Operation::Max, self.min(other), self.max(other)),
        }
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Expr>) -> Expr {
        factors.into_iter().fold(Expr::ONE, |product, factor| product * factor)
    }

    pub(crate) fn var(id: VarId, extent: &Size) -> Expr {
        if extent.is(1) { Expr::ZERO } else { Atom::Var(Var { id, extent: extent.clone() }).into() }
    }

    /// One variable for each axis of a tensor.
    pub(crate) fn axes(sizes: &[Size]) -> Vec<Expr> {
        sizes.iter().enumerate().map(|(axis, size)| Expr::var(VarId::Axis(axis), size)).collect()
    }

    pub(crate) fn dot(indices: &[Expr], strides: &[Size]) -> Expr {
        indices.iter().zip(strides).fold(Expr::ZERO, |sum, (index, stride)| sum + index * stride)
    }

    fn opaque(operation: Operation, a: &Expr, b: &Expr) -> Expr {
        Atom::Apply(operation, Arc::new([a.clone(), b.clone()])).into()
    }

    pub(crate) fn is(&self, value: i64) -> bool {
        self.as_constant() == Some(value)
    }

    pub(crate) fn constant_term(&self) -> i64 {
        self.constant
    }

    pub(crate) fn terms(&self) -> &[Term] {
        self.terms.as_deref().unwrap_or_default()
    }

    pub(crate) fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    pub(crate) fn has_vars(&self) -> bool {
        self.terms().iter().any(|term| term.factors.iter().any(Atom::has_vars))
    }

    pub(crate) fn has_symbols(&self) -> bool {
        let mut found = false;
        self.each_atom(&mut |atom| match atom {
            Atom::Symbol(_) => found = true,
            Atom::Var(var) => found |= var.extent.as_constant().is_none(),
            Atom::Apply(..) => {}
        });
        found
    }

    pub(crate) fn all_symbols(&self, holds: impl Fn(&Symbol) -> bool) -> bool {
        let mut all = true;
        self.each_atom(&mut |atom| all &= !matches!(atom, Atom::Symbol(symbol) if !holds(symbol)));
        all
    }

    /// Visits every atom, each after those inside it.
    pub(crate) fn each_atom(&self, visit: &mut impl FnMut(&Atom)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            if let Atom::Apply(_, operands) = atom {
                operands.iter().for_each(|operand| operand.each_atom(visit));
            }
            visit(atom);
        }
    }

    pub(crate) fn each_var(&self, visit: &mut impl FnMut(VarId)) {
        self.each_atom(&mut |atom| {
            if let Atom::Var(var) = atom {
                visit(var.id);
            }
        });
    }

    pub(crate) fn mentions(&self, id: VarId) -> bool {
        let mut found = false;
        self.each_var(&mut |other| found |= other == id);
        found
    }

    /// The value at the symbols' typical values.
    pub(crate) fn hint(&self) -> i64 {
        self.evaluate_with(&|atom| if let Atom::Symbol(symbol) = atom { symbol.hint } else { 0 })
    }

    pub(crate) fn evaluate_with(&self, leaf: &impl Fn(&Atom) -> i64) -> i64 {
        let value = |atom: &Atom| match atom {
            Atom::Apply(operation, both) => operation.apply(both[0].evaluate_with(leaf), both[1].evaluate_with(leaf)),
            _ => leaf(atom),
        };
        let product = |term: &Term| term.factors.iter().map(value).fold(term.coefficient, i64::wrapping_mul);
        self.terms().iter().map(product).fold(self.constant, i64::wrapping_add)
    }

    /// Puts an expression in place of each atom that is not inside another.
    fn map_atoms(&self, map: &mut impl FnMut(&Atom) -> Expr) -> Expr {
        if let Some(atom) = self.as_atom() {
            return map(atom);
        }
        let (mut constant, mut terms) = (self.constant, Vec::new());
        for term in self.terms() {
            let product = term.factors.iter().fold(Expr::from(term.coefficient), |product, atom| product * map(atom));
            constant = constant.wrapping_add(product.constant);
            terms.extend_from_slice(product.terms());
        }
        Expr::from_terms(constant, terms)
    }

    /// Replaces all variables at once, and simplifies.
    pub(crate) fn substitute(&self, replace: &impl Fn(&Var) -> Expr) -> Expr {
        let substituted = self.map_atoms(&mut |atom| match atom {
            Atom::Var(var) => replace(var),
            Atom::Apply(operation, both) if atom.has_vars() => {
                operation.build(&both[0].substitute(replace), &both[1].substitute(replace))
            }
            _ => atom.clone().into(),
        });
        substituted.recombined()
    }

    /// The value with `indices` in place of the axes.
    pub(crate) fn at(&self, indices: &[Expr]) -> Expr {
        self.substitute(&|var| if let VarId::Axis(axis) = var.id { indices[axis].clone() } else { var.into() })
    }

    /// Splits the sum into a part without variables, and products of atoms with variables, each with its multiplier.
    pub(crate) fn by_variables(&self) -> (Size, Vec<(Factors, Size)>) {
        let mut fixed = Expr::from(self.constant);
        let mut varying: Vec<(Factors, Size)> = Vec::new();
        for term in self.terms() {
            let (variables, factors): (Factors, Factors) = term.factors.iter().cloned().partition(Atom::has_vars);
            let multiplier = Expr::from(Term { factors, coefficient: term.coefficient });
            match varying.iter_mut().find(|(known, _)| *known == variables) {
                Some((_, sum)) => *sum = &*sum + multiplier,
                None if variables.is_empty() => fixed = fixed + multiplier,
                None => varying.push((variables, multiplier)),
            }
        }
        (fixed, varying)
    }

    /// The offset and the stride of each of `rank` axes, if this is such a sum.
    pub(crate) fn as_strided(&self, rank: usize) -> Option<(Size, Vec<Size>)> {
        let (offset, varying) = self.by_variables();
        let mut strides = vec![Expr::ZERO; rank];
        for (factors, stride) in varying {
            let [Atom::Var(Var { id: VarId::Axis(axis), .. })] = factors[..] else { return None };
            *strides.get_mut(axis)? = stride;
        }
        Some((offset, strides))
    }
}

impl From<i64> for Expr {
    fn from(constant: i64) -> Expr {
        Expr { constant, terms: None }
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

impl From<Symbol> for Expr {
    fn from(symbol: Symbol) -> Expr {
        Atom::Symbol(symbol).into()
    }
}

impl From<&Var> for Expr {
    fn from(var: &Var) -> Expr {
        Atom::Var(var.clone()).into()
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Expr {
        Expr { constant: 0, terms: Some(Arc::new([Term { factors: smallvec![atom], coefficient: 1 }])) }
    }
}

impl From<Term> for Expr {
    fn from(term: Term) -> Expr {
        if term.factors.is_empty() { term.coefficient.into() } else { Expr::from_terms(0, vec![term]) }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => format!("s{}", symbol.index),
            Atom::Var(var) => format!("{:?}", var.id),
            Atom::Apply(operation, both) => format!("{operation:?}({}, {})", both[0], both[1]),
        };
        let term = |term: &Term| {
            let coefficient = (term.coefficient != 1).then(|| term.coefficient.to_string());
            coefficient.into_iter().chain(term.factors.iter().map(atom)).collect::<Vec<_>>().join("*")
        };
        let constant = (self.constant != 0 || self.terms.is_none()).then(|| self.constant.to_string());
        f.write_str(&self.terms().iter().rev().map(term).chain(constant).collect::<Vec<_>>().join(" + "))
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

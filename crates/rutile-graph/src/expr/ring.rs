//! Sums and products of polynomials, kept in canonical form.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Neg, Sub};

use super::{Expr, Factors, Term};

/// An order of products that multiplication keeps, as long division needs.
fn graded(a: &Factors, b: &Factors) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

impl Expr {
    pub(crate) fn from_terms(mut constant: i64, mut terms: Vec<Term>) -> Expr {
        terms.sort_by(|a, b| graded(&a.factors, &b.factors));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                kept.coefficient = kept.coefficient.wrapping_add(next.coefficient);
            }
            alike
        });
        if terms.first().is_some_and(|term| term.factors.is_empty()) {
            constant = constant.wrapping_add(terms.remove(0).coefficient);
        }
        terms.retain(|term| term.coefficient != 0);
        Expr { constant, terms: (!terms.is_empty()).then(|| terms.into()) }
    }

    fn plus(&self, other: &Expr) -> Expr {
        let constant = self.constant.wrapping_add(other.constant);
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => Expr { constant, terms: terms.clone() },
            _ => Expr::from_terms(constant, [self.terms(), other.terms()].concat()),
        }
    }

    fn minus(&self, other: &Expr) -> Expr {
        self.plus(&-other)
    }

    fn scaled_terms(&self, by: i64) -> Vec<Term> {
        let scale =
            |term: &Term| Term { factors: term.factors.clone(), coefficient: term.coefficient.wrapping_mul(by) };
        self.terms().iter().filter(|_| by != 0).map(scale).collect()
    }

    fn times(&self, other: &Expr) -> Expr {
        if self.is(1) || other.is(1) {
            return if self.is(1) { other.clone() } else { self.clone() };
        }
        let mut terms = self.scaled_terms(other.constant);
        terms.extend(other.scaled_terms(self.constant));
        for (a, b) in self.terms().iter().flat_map(|a| other.terms().iter().map(move |b| (a, b))) {
            let mut factors: Factors = a.factors.iter().chain(&b.factors).cloned().collect();
            factors.sort();
            terms.push(Term { factors, coefficient: a.coefficient.wrapping_mul(b.coefficient) });
        }
        Expr::from_terms(self.constant.wrapping_mul(other.constant), terms)
    }
}

macro_rules! operators {
    ($($operator:ident :: $method:ident = $meaning:ident),*) => {$(
        impl<T: Into<Expr>> $operator<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.$meaning(&other.into())
            }
        }

        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.$meaning(&other.into())
            }
        }
    )*};
}

operators!(Add::add = plus, Sub::sub = minus, Mul::mul = times);

impl Neg for &Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.times(&Expr::from(-1))
    }
}

//! Sums of products of scalar values and lanes' indices, in arithmetic that does not wrap.

use std::collections::BTreeMap;

use crate::*;

/// The most terms of a sum, and the most factors of a term.
const MAX_SIZE: usize = 16;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monomial {
    /// The axis along which a lane's index is a factor.
    pub lane: Option<Axis>,
    /// Sorted.
    pub factors: Values,
}

/// Each monomial with its coefficient, which is not zero. What would grow too large is `None`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Polynomial(BTreeMap<Monomial, i64>);

impl Polynomial {
    pub fn term(coefficient: i64, lane: Option<Axis>, factors: &[ValueId]) -> Polynomial {
        Polynomial(
            (coefficient != 0).then(|| (Monomial { lane, factors: factors.into() }, coefficient)).into_iter().collect(),
        )
    }

    pub fn terms(&self) -> impl Iterator<Item = (&Monomial, i64)> {
        self.0.iter().map(|(monomial, &coefficient)| (monomial, coefficient))
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    fn add_term(mut self, monomial: Monomial, coefficient: i64) -> Option<Polynomial> {
        let sum = self.0.remove(&monomial).unwrap_or(0).checked_add(coefficient)?;
        self.0.extend((sum != 0).then_some((monomial, sum)));
        (self.0.len() <= MAX_SIZE).then_some(self)
    }

    pub fn plus(&self, other: &Polynomial) -> Option<Polynomial> {
        other.terms().try_fold(self.clone(), |sum, (monomial, coefficient)| sum.add_term(monomial.clone(), coefficient))
    }

    pub fn minus(&self, other: &Polynomial) -> Option<Polynomial> {
        self.plus(&other.times(&Polynomial::term(-1, None, &[]))?)
    }

    /// No term may have two indices.
    pub fn times(&self, other: &Polynomial) -> Option<Polynomial> {
        let mut pairs = self.terms().flat_map(|left| other.terms().map(move |right| (left, right)));
        pairs.try_fold(Polynomial::default(), |sum, ((left, a), (right, b))| {
            let mut factors: Values = left.factors.iter().chain(&right.factors).copied().collect();
            factors.sort_unstable();
            let fits = left.lane.and(right.lane).is_none() && factors.len() <= MAX_SIZE;
            sum.add_term(Monomial { lane: left.lane.or(right.lane), factors }, a.checked_mul(b).filter(|_| fits)?)
        })
    }

    /// The quotient of the terms that `divisor` divides, if it is a single term, and the other terms.
    pub fn divided(&self, divisor: &Polynomial) -> (Polynomial, Polynomial) {
        let (mut quotient, mut rest) = (BTreeMap::new(), BTreeMap::new());
        for (monomial, coefficient) in self.terms() {
            match divisor.divides(monomial, coefficient) {
                Some((monomial, coefficient)) => quotient.insert(monomial, coefficient),
                None => rest.insert(monomial.clone(), coefficient),
            };
        }
        (Polynomial(quotient), Polynomial(rest))
    }

    fn divides(&self, monomial: &Monomial, coefficient: i64) -> Option<(Monomial, i64)> {
        let (by, unit) = self.terms().next().filter(|_| self.0.len() == 1)?;
        let mut factors = monomial.factors.clone();
        for factor in &by.factors {
            factors.remove(factors.iter().position(|other| other == factor)?);
        }
        let divides = coefficient.checked_rem(unit)? == 0 && by.lane.is_none_or(|axis| monomial.lane == Some(axis));
        divides.then(|| (Monomial { lane: monomial.lane.xor(by.lane), factors }, coefficient / unit))
    }

    /// The terms of which `chosen` holds, and the others.
    pub fn split(&self, chosen: impl Fn(&Monomial) -> bool) -> (Polynomial, Polynomial) {
        let (those, others) = self.0.clone().into_iter().partition(|(monomial, _)| chosen(monomial));
        (Polynomial(those), Polynomial(others))
    }

    /// The same in a tile whose axes have moved.
    pub fn moved(&self, place: impl Fn(Axis) -> Axis) -> Polynomial {
        let moved = |(monomial, coefficient): (&Monomial, i64)| {
            (Monomial { lane: monomial.lane.map(&place), factors: monomial.factors.clone() }, coefficient)
        };
        Polynomial(self.terms().map(moved).collect())
    }

    /// Computes one that has no index, as an `i64`.
    pub fn build(&self, b: &mut Builder) -> ValueId {
        self.terms().fold(b.int(DType::I64, 0), |sum, (monomial, coefficient)| {
            let term = monomial.factors.iter().fold(b.int(DType::I64, coefficient), |product, &factor| {
                let factor = b.cast(factor, DType::I64);
                b.mul(product, factor)
            });
            b.add(sum, term)
        })
    }
}

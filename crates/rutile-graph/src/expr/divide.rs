//! Floor division and remainder, simplified with known ranges. Every rule takes the divisor to be nonzero.

use super::{Atom, Expr, Operation, Term};

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Term {
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        let exact = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        exact.then(|| Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Expr {
    /// Python's `//`.
    pub fn floor_div(&self, divisor: &Expr) -> Expr {
        self.divide(divisor, Operation::FloorDiv)
    }

    /// Python's `%`.
    pub fn modulo(&self, divisor: &Expr) -> Expr {
        self.divide(divisor, Operation::Mod)
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn ceil_div(&self, divisor: &Expr) -> Expr {
        (self + divisor - 1).floor_div(divisor)
    }

    /// The quotient, if the polynomials divide.
    pub(crate) fn exact_div(&self, divisor: &Expr) -> Option<Expr> {
        let (quotient, rest) = self.long_division(divisor);
        (rest.is(0) && !divisor.is(0)).then_some(quotient)
    }

    /// The greatest number that divides every coefficient.
    pub(crate) fn content(&self) -> u64 {
        self.terms().iter().map(|term| term.coefficient.unsigned_abs()).fold(self.constant.unsigned_abs(), gcd)
    }

    /// A quotient and a rest such that `self = quotient * divisor + rest`.
    fn long_division(&self, divisor: &Expr) -> (Expr, Expr) {
        let Some(leading) = divisor.terms().last() else {
            let by = Term { factors: Default::default(), coefficient: divisor.constant };
            let whole = self.terms().iter().filter_map(|term| term.divided_by(&by)).collect();
            let quotient = Expr::from_terms(Operation::FloorDiv.apply(self.constant, divisor.constant), whole);
            let rest = self - &quotient * divisor;
            return (quotient, rest);
        };
        let (mut quotient, mut rest) = (Expr::ZERO, self.clone());
        while let Some(part) = rest.terms().iter().rev().find_map(|term| term.divided_by(leading)) {
            let part = Expr::from(part);
            rest = rest - &part * divisor;
            quotient = quotient + part;
        }
        (quotient, rest)
    }

    fn divide(&self, divisor: &Expr, operation: Operation) -> Expr {
        if let (Some(a), Some(b)) = (self.as_constant(), divisor.as_constant()) {
            return operation.apply(a, b).into();
        }
        if divisor.is(0) {
            return if operation == Operation::Mod { self.clone() } else { Expr::ZERO };
        }
        let (quotient, rest) = self.long_division(divisor);
        let part = match rest.sole_quotient(divisor) {
            Some(whole) if operation == Operation::Mod => rest - divisor * whole,
            Some(whole) => whole.into(),
            None => (rest.divide_nested(divisor, operation))
                .or_else(|| rest.divide_by_common_factor(divisor, operation))
                .unwrap_or_else(|| Expr::opaque(operation, &rest, divisor)),
        };
        if operation == Operation::Mod { part } else { quotient + part }
    }

    /// The quotient, if the range leaves only one.
    fn sole_quotient(&self, divisor: &Expr) -> Option<i64> {
        let Some(divisor) = divisor.as_constant().filter(|&divisor| divisor > 0) else {
            return [0, -1].into_iter().find(|&whole| self.is(0) || (self - divisor * whole).is_within(divisor));
        };
        let interval = self.interval();
        let [low, high] = [interval.low, interval.high].map(|end| end.div_euclid(divisor.into()));
        i64::try_from(low).ok().filter(|_| low == high)
    }

    /// Divides what is itself a quotient or a remainder.
    fn divide_nested(&self, divisor: &Expr, operation: Operation) -> Option<Expr> {
        let Atom::Apply(inner, both) = self.as_atom()? else { return None };
        let [a, b] = &**both;
        (b.is_nonnegative() && divisor.is_nonnegative()).then_some(())?;
        match (inner, operation) {
            (Operation::FloorDiv, Operation::FloorDiv) => {
                let small = |expr: &Expr| expr.content() < 1 << 31;
                (small(b) && small(divisor)).then(|| a.floor_div(&(b * divisor)))
            }
            (Operation::Mod, Operation::FloorDiv) => Some(a.floor_div(divisor).modulo(&b.exact_div(divisor)?)),
            (Operation::Mod, Operation::Mod) => b.exact_div(divisor).map(|_| a.modulo(divisor)),
            _ => None,
        }
    }

    /// Divides `high * factor + low` by a multiple of `factor`, where `low` is less than `factor`.
    fn divide_by_common_factor(&self, divisor: &Expr, operation: Operation) -> Option<Expr> {
        divisor.is_nonnegative().then_some(())?;
        let numbers = self.terms().iter().map(|term| gcd(term.coefficient.unsigned_abs(), divisor.content()));
        let numbers = numbers.filter_map(|number| i64::try_from(number).ok()).map(Expr::from);
        let multipliers = self.by_variables().1.into_iter().map(|(_, multiplier)| multiplier);
        multipliers.chain(numbers).filter(|factor| !factor.is(1)).find_map(|factor| {
            let smaller = divisor.exact_div(&factor)?;
            let (high, low) = self.long_division(&factor);
            low.is_within(&factor).then_some(())?;
            let part = high.divide(&smaller, operation);
            Some(if operation == Operation::Mod { part * factor + low } else { part })
        })
    }

    /// Writes each remainder as `a - a // b * b`. Digits of one number then cancel, whatever their grouping.
    fn without_remainders(&self) -> Expr {
        self.map_atoms(&mut |atom| match atom {
            Atom::Apply(Operation::Mod, both) if atom.has_vars() => {
                both[0].without_remainders() - both[0].floor_div(&both[1]) * &both[1]
            }
            _ => atom.clone().into(),
        })
    }

    /// How many divisions, remainders and the like of variables this takes.
    pub(crate) fn divisions(&self) -> usize {
        let mut count = 0;
        self.each_atom(&mut |atom| count += usize::from(matches!(atom, Atom::Apply(..)) && atom.has_vars()));
        count
    }

    /// Puts the digits of a number together again: `a // 4 * 4 + a % 4` is `a`.
    pub(crate) fn recombined(self) -> Expr {
        let divisions = self.divisions();
        if divisions < 2 {
            return self;
        }
        let expanded = self.without_remainders();
        if expanded.divisions() < divisions { expanded } else { self }
    }

    /// Whether the two are proved equal.
    pub(crate) fn equals(&self, other: &Expr) -> bool {
        self == other || (self - other).without_remainders().is(0)
    }
}

//! What can be proved of an expression's range. `false` and `None` mean "not proved".

use super::{Atom, Expr, Operation, Size, Term};

/// The least and greatest value, in exact arithmetic. The ends saturate far outside 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    /// An end of this magnitude stands for infinity.
    const FAR: i128 = 1 << 100;
    const ALL: Interval = Interval { low: -Self::FAR, high: Self::FAR };

    fn new(low: i128, high: i128) -> Interval {
        // A finite end that is far away is loosened, so that a sum of ends never cancels an infinity.
        let limit = Self::FAR >> 20;
        Interval {
            low: if low < -limit { -Self::FAR } else { low.min(limit) },
            high: if high > limit { Self::FAR } else { high.max(-limit) },
        }
    }

    fn point(value: i64) -> Interval {
        Interval::new(value.into(), value.into())
    }

    fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low + other.low, self.high + other.high)
    }

    fn corners(self, other: Interval, combine: fn(i128, i128) -> i128) -> Interval {
        let [a, b] = [self.low, self.high].map(|end| [combine(end, other.low), combine(end, other.high)]);
        Interval::new(a[0].min(a[1]).min(b[0]).min(b[1]), a[0].max(a[1]).max(b[0]).max(b[1]))
    }

    fn times(self, other: Interval) -> Interval {
        self.corners(other, i128::saturating_mul)
    }

    pub fn fits_i32(self) -> bool {
        self.low >= i32::MIN.into() && self.high <= i32::MAX.into()
    }
}

impl Atom {
    pub fn interval(&self) -> Interval {
        let (operation, a, b) = match self {
            Atom::Symbol(symbol) => return Interval::new(symbol.min.into(), symbol.max.into()),
            Atom::Var(var) => return Interval::new(0, (var.extent.interval().high - 1).max(0)),
            Atom::Apply(operation, both) => (operation, both[0].interval(), both[1].interval()),
        };
        let positive = Interval::new(b.low.max(1), b.high.max(1));
        match operation {
            Operation::FloorDiv | Operation::Mod if b.low < 0 => Interval::ALL,
            Operation::FloorDiv => {
                a.corners(positive, |a, b| if a.abs() == Interval::FAR { a } else { a.div_euclid(b) })
            }
            Operation::Mod => Interval::new(0, positive.high - 1),
            Operation::Min => Interval::new(a.low.min(b.low), a.high.min(b.high)),
            Operation::Max => Interval::new(a.low.max(b.low), a.high.max(b.high)),
        }
    }

    /// The least and greatest value over all variables.
    fn extremes(&self) -> Option<[Size; 2]> {
        let (operation, a, b) = match self {
            Atom::Var(var) => return Some([Expr::ZERO, &var.extent - 1]),
            Atom::Apply(operation, both) if self.has_vars() => (operation, &both[0], &both[1]),
            _ => return Some([self.clone().into(), self.clone().into()]),
        };
        match operation {
            Operation::FloorDiv | Operation::Mod if b.has_vars() || !b.is_nonnegative() => None,
            Operation::Mod => Some([Expr::ZERO, b - 1]),
            _ => {
                let (a, b) = (a.extremes()?, b.extremes()?);
                Some([operation.build(&a[0], &b[0]), operation.build(&a[1], &b[1])])
            }
        }
    }
}

impl Term {
    pub fn interval(&self) -> Interval {
        self.factors.iter().map(Atom::interval).fold(Interval::point(self.coefficient), Interval::times)
    }
}

impl Expr {
    pub(crate) fn interval(&self) -> Interval {
        self.terms().iter().map(Term::interval).fold(Interval::point(self.constant), Interval::plus)
    }

    /// Bounds over all variables, in terms of symbols.
    fn extremes(&self) -> Option<[Size; 2]> {
        let (fixed, varying) = self.by_variables();
        let [mut low, mut high] = [fixed.clone(), fixed];
        for (factors, multiplier) in varying {
            let [atom] = &factors[..] else { return None };
            let [mut least, mut greatest] = atom.extremes()?;
            if !multiplier.is_nonnegative() {
                (-&multiplier).is_nonnegative().then_some(())?;
                std::mem::swap(&mut least, &mut greatest);
            }
            low = low + least * &multiplier;
            high = high + greatest * &multiplier;
        }
        Some([low, high])
    }

    pub(crate) fn is_nonnegative(&self) -> bool {
        let interval = self.interval();
        if interval.low >= 0 || interval.high < 0 {
            return interval.low >= 0;
        }
        match self.has_symbols() {
            false => false,
            true if self.has_vars() => self.extremes().is_some_and(|[low, _]| low.is_nonnegative()),
            true => self.grows_from_nonnegative(),
        }
    }

    /// Writes each atom as its least value plus a rest, and looks for a negative coefficient. This proves
    /// `a*b - a >= 0` for a positive `b`, which intervals cannot.
    fn grows_from_nonnegative(&self) -> bool {
        const SMALL: i128 = 1 << 10;
        let modest = |term: &Term| term.factors.len() <= 4 && term.coefficient.unsigned_abs() < 1 << 20;
        let mut bounded = self.terms().iter().all(modest) && self.constant.unsigned_abs() < 1 << 60;
        let shifted = self.map_atoms(&mut |atom| {
            let low = atom.interval().low.min(SMALL);
            bounded &= low >= -SMALL;
            Expr::from(atom.clone()) + low.max(-SMALL) as i64
        });
        bounded && shifted.constant >= 0 && shifted.terms().iter().all(|term| term.coefficient > 0)
    }

    pub(crate) fn is_at_most(&self, other: &Expr) -> bool {
        let (a, b) = (self.interval(), other.interval());
        // Far apart, the difference of two constants would wrap.
        let far = |expr: &Expr| expr.constant.unsigned_abs() >= 1 << 62;
        a.high <= b.low || (a.low <= b.high && !far(self) && !far(other) && (other - self).is_nonnegative())
    }

    /// Whether this lies from 0 to below `extent`.
    pub(crate) fn is_within(&self, extent: &Size) -> bool {
        self.is_nonnegative() && (self + 1).is_at_most(extent)
    }

    /// The value with `a` in place of each `max(1, a)` for which `is_positive` vouches.
    pub(crate) fn given_positive(&self, is_positive: impl Fn(&Expr) -> bool) -> Expr {
        self.map_atoms(&mut |atom| match atom {
            Atom::Apply(Operation::Max, both) => match &**both {
                [one, other] | [other, one] if one.is(1) && is_positive(other) => other.clone(),
                _ => atom.clone().into(),
            },
            _ => atom.clone().into(),
        })
    }

    /// Whether this is at least zero, if that is the same everywhere.
    pub(crate) fn decide(&self) -> Option<bool> {
        if self.is_nonnegative() { Some(true) } else { self.is_at_most(&Expr::from(-1)).then_some(false) }
    }
}

//! Takes expressions over blocks and lanes, and gives integers, masks and pointers.
//!
//! Terms are summed at the smallest shape that they share and in 32 bits where their range allows. A pointer is so
//! a scalar base, plus a column of row offsets, plus a run of lanes, even in a tensor of any size.

use cranelift_entity::EntityRef;
use rutile_ir::{BinaryOp, Comparison, DType, Facts, ValueId, routines};

use super::{AxisSet, Emitter};
use crate::body::NodeId;
use crate::expr::{Atom, Operation, Term, VarId};
use crate::{Expr, Size};

/// The narrower index type that holds every one of the expressions.
pub(super) fn width(exprs: &[&Expr]) -> DType {
    if exprs.iter().all(|expr| expr.interval().fits_i32()) { DType::I32 } else { DType::I64 }
}

impl Emitter<'_> {
    /// Takes the blocks of some axes from the digits of `number`.
    pub(super) fn enter_blocks(&mut self, mut number: ValueId, set: AxisSet) {
        let axes: Vec<usize> = self.axes(set).filter(|&axis| !self.counts[axis].is(1)).collect();
        for &axis in axes.iter().rev() {
            let mut block = number;
            if axis != axes[0] {
                let count = self.integer(&self.counts[axis].clone(), self.builder.dtype(number));
                block = self.builder.rem(number, count);
                number = self.builder.div(number, count);
            }
            self.scope.blocks.insert(axis, block);
        }
    }

    /// A constant, or a parameter that the host works out.
    fn size(&mut self, size: &Size, dtype: DType) -> ValueId {
        if let Some(constant) = size.as_constant() {
            return self.builder.int(dtype, constant);
        }
        let known = self.sizes.iter().find(|(known, _)| known == size).map(|&(_, value)| value);
        let value = known.unwrap_or_else(|| {
            let interval = size.interval();
            let [low, high] =
                [interval.low, interval.high].map(|end| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
            let multiple_of = 1 << size.content().trailing_zeros().min(16);
            let facts = Facts { multiple_of, range: Some(low..=high), ..Facts::default() };
            let value = self.builder.param(format!("size{}", self.sizes.len()), DType::I64, facts);
            self.sizes.push((size.clone(), value));
            value
        });
        self.builder.cast(value, dtype)
    }

    /// The tiled axes along which an expression's lanes differ.
    pub(super) fn spread(&self, expr: &Expr) -> AxisSet {
        let mut set = 0;
        expr.each_var(&mut |id| match id {
            VarId::Lane(axis) => set |= 1 << axis,
            VarId::Lookup(node) => set |= self.depends[NodeId::new(node)],
            VarId::Axis(_) | VarId::Block(_) => {}
        });
        set & self.tiled()
    }

    /// Splits a sum by the shapes of its terms: the scalar part first, and what has the innermost axis last.
    fn parts(&self, expr: &Expr) -> Vec<Expr> {
        let mut parts: Vec<(AxisSet, Expr)> = vec![(0, expr.constant_term().into())];
        for term in expr.terms().iter().cloned().map(Expr::from) {
            let spread = self.spread(&term);
            match parts.iter_mut().find(|(set, _)| *set == spread) {
                Some((_, sum)) => *sum = &*sum + term,
                None => parts.push((spread, term)),
            }
        }
        parts.sort_by_key(|(set, _)| *set);
        parts.into_iter().map(|(_, part)| part).collect()
    }

    /// The value, computed at the width that it needs and then converted.
    pub(super) fn exactly(&mut self, expr: &Expr, dtype: DType) -> ValueId {
        let value = self.integer(expr, width(&[expr]));
        self.builder.cast(value, dtype)
    }

    /// The value, wrapped to `dtype`.
    pub(super) fn integer(&mut self, expr: &Expr, dtype: DType) -> ValueId {
        if let Some(&value) = self.scope.integers.get(&(expr.clone(), dtype)) {
            return value;
        }
        let value = match expr.as_atom() {
            _ if !expr.has_vars() => self.size(expr, dtype),
            Some(atom) => {
                let value = self.atom(atom);
                self.builder.cast(value, dtype)
            }
            None => self.sum(expr, dtype),
        };
        self.scope.integers.insert((expr.clone(), dtype), value);
        value
    }

    fn sum(&mut self, expr: &Expr, dtype: DType) -> ValueId {
        let (fixed, mut varying) = expr.by_variables();
        varying
            .sort_by_cached_key(|(factors, _)| self.spread(&Term { factors: factors.clone(), coefficient: 1 }.into()));
        let mut terms = Vec::from_iter((!fixed.is(0)).then(|| self.integer(&fixed, dtype)));
        for (factors, multiplier) in varying {
            let factors = factors.into_iter().map(Expr::from).chain((!multiplier.is(1)).then_some(multiplier));
            let factors: Vec<ValueId> = factors.map(|factor| self.integer(&factor, dtype)).collect();
            terms.extend(factors.into_iter().reduce(|a, b| self.builder.mul(a, b)));
        }
        terms.into_iter().reduce(|a, b| self.builder.add(a, b)).unwrap_or_else(|| self.builder.int(dtype, 0))
    }

    fn atom(&mut self, atom: &Atom) -> ValueId {
        match atom {
            Atom::Symbol(symbol) => self.size(&(*symbol).into(), DType::I64),
            Atom::Apply(operation, both) => self.operation(*operation, &both[0], &both[1]),
            Atom::Var(var) => match var.id {
                VarId::Axis(axis) | VarId::Block(axis) => self.scope.blocks[&axis],
                VarId::Lookup(node) => self.value(NodeId::new(node)),
                VarId::Lane(axis) => {
                    let mut lanes = self.builder.iota(self.extents[axis]);
                    for other in self.axes(self.tiled()).filter(|&other| other != axis) {
                        lanes = self.builder.expand_dims(lanes, self.tile_axis(other));
                    }
                    lanes
                }
            },
        }
    }

    fn operation(&mut self, operation: Operation, left: &Expr, right: &Expr) -> ValueId {
        let dtype = width(&[left, right]);
        let (a, b) = (self.integer(left, dtype), self.integer(right, dtype));
        let builder = &mut self.builder;
        let op = match operation {
            Operation::Min => return builder.min(a, b),
            Operation::Max => return builder.max(a, b),
            Operation::FloorDiv => BinaryOp::Div,
            Operation::Mod => BinaryOp::Rem,
        };
        if left.is_nonnegative() && right.is_nonnegative() {
            return routines::of_naturals(builder, op, a, b);
        }
        let truncated = builder.binary(op, a, b);
        let (rest, signs, zero) = (builder.rem(a, b), builder.xor(a, b), builder.int(dtype, 0));
        let inexact = builder.compare(Comparison::Ne, rest, zero);
        let negative = builder.compare(Comparison::Lt, signs, zero);
        let rounded_up = builder.and(inexact, negative);
        let step = if operation == Operation::Mod { b } else { builder.int(dtype, -1) };
        let floored = builder.add(truncated, step);
        builder.select(rounded_up, floored, truncated)
    }

    /// Whether the expression is at least zero, as a comparison of lanes with a scalar.
    pub(super) fn test(&mut self, expr: &Expr) -> ValueId {
        if let Some(&value) = self.scope.tests.get(expr) {
            return value;
        }
        let scalar = self.parts(expr).swap_remove(0);
        let lanes = expr - &scalar;
        let falling = lanes.terms().iter().all(|term| term.coefficient < 0);
        let (how, lanes, mut limit) =
            if falling { (Comparison::Lt, -&lanes, scalar + 1) } else { (Comparison::Ge, lanes, -&scalar) };
        let range = lanes.interval();
        if range.fits_i32() && !limit.interval().fits_i32() {
            // Beyond the lanes' range the limit makes no difference, and within it 32 bits are enough.
            limit = limit.lesser(&(range.high as i64 + 1).into()).greater(&(range.low as i64).into());
        }
        let dtype = width(&[&lanes, &limit]);
        let (lanes, limit) = (self.integer(&lanes, dtype), self.integer(&limit, dtype));
        let value = self.builder.compare(how, lanes, limit);
        self.scope.tests.insert(expr.clone(), value);
        value
    }

    /// The lanes that lie inside the axes of `set` and pass `guard`. `None` if that is all of them.
    pub(super) fn mask(&mut self, set: AxisSet, guard: &[Expr]) -> Option<ValueId> {
        let inside = self.axes(set).map(|axis| self.inside[axis].clone());
        let mut tests: Vec<Expr> = inside.chain(guard.iter().cloned()).filter(|test| !test.is_nonnegative()).collect();
        tests.sort_by_cached_key(|test| self.spread(test));
        let tests: Vec<ValueId> = tests.iter().map(|test| self.test(test)).collect();
        tests.into_iter().reduce(|a, b| self.builder.and(a, b))
    }

    pub(super) fn pointer(&mut self, base: ValueId, address: &Expr) -> ValueId {
        self.parts(address).iter().filter(|part| !part.is(0)).fold(base, |pointer, part| {
            let count = self.integer(part, width(&[part]));
            self.builder.offset(pointer, count)
        })
    }
}

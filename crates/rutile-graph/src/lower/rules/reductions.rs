//! Sums, extremes, moments and running totals.

use rutile_ir::{BinaryOp, DType, MathFn, UnaryOp};

use super::arithmetic::floats;
use super::over::{Over, finite};
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula};
use crate::{Argument, Expr, Size};

pub const RULES: Table = &[
    ("sum.default", |s| Over::all(s)?.give(|over| Ok([over.sum(s.operand(0)?)]))),
    ("sum.dim_IntList", |s| Over::listed(s, 1)?.give(|over| Ok([over.sum(s.operand(0)?)]))),
    ("mean.default", |s| Over::all(s)?.give(|over| Ok([over.mean(floats(s, 0)?)]))),
    ("mean.dim", |s| Over::listed(s, 1)?.give(|over| Ok([over.mean(floats(s, 0)?)]))),
    ("prod.default", |s| product(Over::all(s)?)),
    ("prod.dim_int", |s| product(Over::listed(s, 1)?)),
    ("max.default amax.default", |s| extremes(s, |over| Ok([over.fold(BinaryOp::Max, s.operand(0)?)]))),
    ("min.default amin.default", |s| extremes(s, |over| Ok([over.fold(BinaryOp::Min, s.operand(0)?)]))),
    ("max.dim", |s| extremes(s, |over| over.extreme(BinaryOp::Max))),
    ("min.dim", |s| extremes(s, |over| over.extreme(BinaryOp::Min))),
    ("argmax.default", |s| extremes(s, |over| Ok([over.extreme(BinaryOp::Max)?[1]]))),
    ("argmin.default", |s| extremes(s, |over| Ok([over.extreme(BinaryOp::Min)?[1]]))),
    ("any.default any.dim any.dims", |s| logical(s, BinaryOp::Or)),
    ("all.default all.dim all.dims", |s| logical(s, BinaryOp::And)),
    ("var.correction", |s| moments(s, |variance, _| [variance])),
    ("std.correction", |s| moments(s, |variance, _| [variance.unary(UnaryOp::Sqrt)])),
    ("var_mean.correction", |s| moments(s, |variance, mean| [variance, mean])),
    ("std_mean.correction", |s| moments(s, |variance, mean| [variance.unary(UnaryOp::Sqrt), mean])),
    ("linalg_vector_norm.default norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", vector_norm),
    ("dist.default", distance),
    ("trace.default", trace),
    ("aminmax.default", |s| {
        let x = s.operand(0)?;
        extremes(s, |over| Ok([BinaryOp::Min, BinaryOp::Max].map(|op| over.fold(op, x))))
    }),
    ("nansum.default", |s| {
        let x = s.tensor(0)?;
        Over::listed(s, 1)?.give(|over| Ok([over.sum(x.when(!x.widen().is_nan(), 0.0).cast(s.dtype()).widen())]))
    }),
    ("count_nonzero.default count_nonzero.dim_IntList", |s| {
        Over::listed(s, 1)?.give(|over| Ok([over.sum(s.tensor(0)?.cast(DType::Bool).cast(DType::I64))]))
    }),
    ("logsumexp.default", logsumexp),
    ("cumsum.default", |s| running(s, BinaryOp::Add)),
    ("cumprod.default", |s| running(s, BinaryOp::Mul)),
    ("cummax.default", |s| running_extreme(s, BinaryOp::Max)),
    ("cummin.default", |s| running_extreme(s, BinaryOp::Min)),
];

impl<'a> Over<'_, 'a> {
    /// The results, with or without the reduced axes as the trace has them.
    fn give<const N: usize>(&self, compute: impl FnOnce(&Self) -> Or<[Formula<'a>; N]>) -> Results<'a> {
        Ok(compute(self)?.map(|result| result.reshape(self.site.sizes())).into())
    }

    /// The extreme, and the first place that holds it. A NaN is more extreme than any number.
    fn extreme(&self, op: BinaryOp) -> Or<[Formula<'a>; 2]> {
        let x = self.site.tensor(0)?.widen_exactly();
        let (best, sizes) = (self.fold(op, x), x.sizes());
        let indices = Expr::axes(&sizes);
        let place = self.axes.iter().fold(Expr::ZERO, |place, &axis| place * &sizes[axis] + &indices[axis]);
        let dtype = if self.count.interval().fits_i32() { DType::I32 } else { DType::I64 };
        let holds = if x.dtype().is_float() { x.eq(best) | x.is_nan() } else { x.eq(best) };
        let places = x.arena.index(place, &sizes).cast(dtype).when(holds, &self.count);
        Ok([best, self.fold(BinaryOp::Min, places)])
    }
}

fn product<'a>(over: Over<'_, 'a>) -> Results<'a> {
    over.give(|over| Ok([over.fold(BinaryOp::Mul, over.site.operand(0)?)]))
}

/// No elements have no extreme, and tracing does not always say so.
fn extremes<'s, 'a, const N: usize>(
    site: &'s Site<'a>,
    compute: impl FnOnce(&Over<'s, 'a>) -> Or<[Formula<'a>; N]>,
) -> Results<'a> {
    let over = Over::listed(site, 1)?;
    Refusal::FORM.unless(!over.count.is(0))?;
    let results = over.give(compute)?;
    if Size::ONE.is_at_most(&over.count) {
        return Ok(results);
    }
    let has_elements = site.arena.index(over.count, &[]).gt(0.0);
    let fault = Fault::invalid("an empty tensor has no maximum or minimum");
    Ok(results.into_iter().map(|result| result.require(has_elements, fault)).collect())
}

fn logical<'a>(site: &Site<'a>, op: BinaryOp) -> Results<'a> {
    let x = site.tensor(0)?.cast(DType::Bool);
    // Here alone an empty list means no axis.
    if *site.argument(1) == Argument::List(Vec::new()) {
        return one(x);
    }
    Over::listed(site, 1)?.give(|over| Ok([over.fold(op, x)]))
}

fn moments<'a, const N: usize>(
    site: &Site<'a>,
    results: fn(Formula<'a>, Formula<'a>) -> [Formula<'a>; N],
) -> Results<'a> {
    let (x, correction) = (site.floats(0)?, site.optional(2, Site::number)?.unwrap_or(1.0));
    Over::listed(site, 1)?.give(|over| {
        let [mean, _, squares] = over.spread(x);
        Ok(results(squares / (x.number(-correction) + &over.count).maximum(0.0), mean))
    })
}

fn vector_norm<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, order) = (site.floats(0).and(floats(site, 0))?, site.optional(1, Site::number)?.unwrap_or(2.0));
    Over::listed(site, 2)?.give(|over| Ok([over.norm(x, order)]))
}

fn distance<'a>(site: &Site<'a>) -> Results<'a> {
    let difference = floats(site, 0)? - site.operand(1)?;
    Over::new(site, &difference.sizes(), 0..difference.rank()).give(|over| Ok([over.norm(difference, site.number(2)?)]))
}

fn trace<'a>(site: &Site<'a>) -> Results<'a> {
    let x = site.operand(0)?;
    let [rows, columns] = &x.sizes()[..] else { return Err(Refusal::FORM) };
    let length = [rows.lesser(columns)];
    let diagonal = x.reindex(&length, vec![Expr::axes(&length).remove(0); 2]);
    Over::new(site, &length, [0]).give(|over| Ok([over.sum(diagonal)]))
}

fn logsumexp<'a>(site: &Site<'a>) -> Results<'a> {
    let x = floats(site, 0)?;
    Over::listed(site, 1)?.give(|over| {
        let [shift, _, total] = over.exponentials(x, finite);
        Ok([total.math(MathFn::Log) + shift])
    })
}

fn running<'a>(site: &Site<'a>, op: BinaryOp) -> Results<'a> {
    Refusal::DTYPE.unless(site.dtype() != DType::Bool)?;
    one(site.operand(0)?.scan(op, site.axis(1, site.sizes().len())?))
}

/// The extreme so far, and the last place that held it. A NaN is more extreme than any number.
fn running_extreme<'a>(site: &Site<'a>, op: BinaryOp) -> Results<'a> {
    let (x, axis) = (site.tensor(0)?.widen_exactly(), site.axis(1, site.sizes().len())?);
    let (best, place) = (x.scan(op, axis), Expr::axes(site.sizes()).get(axis).cloned().unwrap_or_default());
    let places = site.arena.index(place, site.sizes()).when(x.eq(best) | x.is_nan(), 0.0);
    Ok(vec![best, places.scan(BinaryOp::Max, axis)])
}

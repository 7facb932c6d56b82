//! Sums, extremes, moments and running totals.

use rutile_ir::{BinaryOp, DType, MathFn, Target, UnaryOp};

use super::arithmetic::floats;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula, identity};
use crate::{Argument, Expr, Size, layout};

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

/// Some axes of tensors of one shape, to reduce over.
pub struct Over<'s, 'a> {
    site: &'s Site<'a>,
    rank: usize,
    axes: Vec<usize>,
    /// How many elements each result takes in.
    pub count: Size,
}

impl<'s, 'a> Over<'s, 'a> {
    pub fn new(site: &'s Site<'a>, sizes: &[Size], axes: impl IntoIterator<Item = usize>) -> Self {
        let mut axes: Vec<usize> = axes.into_iter().filter(|&axis| axis < sizes.len()).collect();
        axes.sort_unstable();
        axes.dedup();
        Over { site, rank: sizes.len(), count: Size::product(axes.iter().map(|&axis| &sizes[axis])), axes }
    }

    fn all(site: &'s Site<'a>) -> Or<Self> {
        let sizes = site.tensor(0)?.sizes();
        Ok(Self::new(site, &sizes, 0..sizes.len()))
    }

    /// The axes of the first argument that another names, or all if it names none.
    pub fn listed(site: &'s Site<'a>, place: usize) -> Or<Self> {
        let sizes = site.tensor(0)?.sizes();
        let axes = site.list(place, |items, item| items.axis(item, sizes.len()))?;
        if axes.is_empty() { Self::all(site) } else { Ok(Self::new(site, &sizes, axes)) }
    }

    /// The results, with or without the reduced axes as the trace has them.
    fn give<const N: usize>(&self, compute: impl FnOnce(&Self) -> Or<[Formula<'a>; N]>) -> Results<'a> {
        Ok(compute(self)?.map(|result| result.reshape(self.site.sizes())).into())
    }

    pub fn fold(&self, op: BinaryOp, x: Formula<'a>) -> Formula<'a> {
        let Some((place, chunks)) = self.split(&x.sizes()) else { return x.reduce(op, &self.axes) };
        // The split axis becomes the chunks, and a new axis after it runs through each.
        let (axis, whole) = (self.axes[place], x.sizes());
        let mut sizes = whole.to_vec();
        let length = match whole[axis].ceil_div(&chunks.into()) {
            length if length.hint() >= 256 => length.ceil_div(&64.into()) * 64,
            length => length,
        };
        sizes.splice(axis..=axis, [chunks.into(), length.clone()]);
        let mut indices = Expr::axes(&sizes);
        indices[axis] = &indices[axis] * length + indices.remove(axis + 1);
        let inside = &whole[axis] - &indices[axis] - 1;
        let neutral = x.arena.constant(identity(op, x.dtype()));
        let inner: Vec<usize> = self.axes[place..].iter().map(|axis| axis + 1).collect();
        let partial = x.reindex(&sizes, indices).within(inside, neutral).reduce(op, &inner);
        let total = partial.reduce(op, &self.axes[..=place]);
        let mut sizes = total.sizes().to_vec();
        sizes.remove(axis + 1);
        total.reshape(&sizes)
    }

    /// For a long reduction with too few results to occupy the device: which of its axes to cut, and in how many
    /// chunks. The reduced axes before that one are left to the second step too.
    fn split(&self, sizes: &[Size]) -> Option<(usize, i64)> {
        /// The columns that one program takes when the innermost axis is kept.
        const COLUMNS: i64 = 64;
        let (wanted, least_work) = match self.site.target().ok()? {
            Target::Gpu(gpu) => (4 * i64::from(gpu.multiprocessors), 1 << 13),
            Target::Cpu(_) => (64, 1 << 15),
        };
        let (elements, innermost) = (layout::hinted_count(sizes), sizes.iter().rposition(|size| !size.is(1))?);
        let columns = if self.axes.contains(&innermost) { 1 } else { sizes[innermost].hint().clamp(1, COLUMNS) };
        let programs = (elements / self.count.hint().max(1) / columns).max(1);
        let work = elements / programs;
        (programs * 4 <= wanted && work >= 8 * least_work).then_some(())?;
        let mut chunks = (wanted / programs).min(work / least_work);
        for (place, &axis) in self.axes.iter().enumerate() {
            let size = sizes[axis].hint().max(1);
            if size * 2 > chunks {
                return Some((place, chunks.min(size)));
            }
            chunks /= size;
        }
        None
    }

    pub fn sum(&self, x: Formula<'a>) -> Formula<'a> {
        // Even a sum of one term starts from a positive zero.
        if self.count.is(1) { x + 0.0 } else { self.fold(BinaryOp::Add, x) }
    }

    pub fn mean(&self, x: Formula<'a>) -> Formula<'a> {
        self.sum(x) / &self.count
    }

    pub fn norm(&self, x: Formula<'a>, order: f64) -> Formula<'a> {
        match order {
            0.0 => self.sum(x.ne(0.0).cast(x.dtype())),
            1.0 => self.sum(x.abs()),
            _ if self.count.is(1) => x.abs(),
            2.0 => self.sum(x * x).unary(UnaryOp::Sqrt),
            f64::INFINITY => self.fold(BinaryOp::Max, x.abs()),
            f64::NEG_INFINITY => self.fold(BinaryOp::Min, x.abs()),
            _ => self.sum(x.abs().math_with(MathFn::Pow, order)).math_with(MathFn::Pow, 1.0 / order),
        }
    }

    /// A result without the reduced axes, or one that broadcasts to that.
    pub fn dropped(&self, result: Formula<'a>) -> Formula<'a> {
        let sizes = result.sizes();
        let first = self.rank - sizes.len();
        let kept = sizes.iter().enumerate().filter(|(axis, _)| !self.axes.contains(&(first + axis)));
        result.reshape(&Vec::from_iter(kept.map(|(_, size)| size.clone())))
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

/// Takes the mean first and then the squares of the distances from it, so that no digits cancel.
fn moments<'a, const N: usize>(
    site: &Site<'a>,
    results: fn(Formula<'a>, Formula<'a>) -> [Formula<'a>; N],
) -> Results<'a> {
    let (x, correction) = (site.floats(0)?, site.optional(2, Site::number)?.unwrap_or(1.0));
    Over::listed(site, 1)?.give(|over| {
        let mean = over.mean(x);
        let (distance, freedom) = (x - mean, (x.number(-correction) + &over.count).maximum(0.0));
        Ok(results(over.sum(distance * distance) / freedom, mean))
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
        let greatest = over.fold(BinaryOp::Max, x);
        let shift = greatest.when(greatest.abs().ne(f64::INFINITY), 0.0);
        Ok([over.sum((x - shift).exp()).math(MathFn::Log) + shift])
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

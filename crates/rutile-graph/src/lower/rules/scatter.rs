//! Elements put at indices that are read from tensors, in place of what is there or combined with it.

use rutile_ir::{BinaryOp, DType, Scalar, Target};

use super::arithmetic::floor_quotient;
use super::indexing::{Picks, can_pick, indices, is_guarded, spread, wrapped};
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Clashes, Fault, Formula, Index, Scattering, atomic, identity};
use crate::{Expr, Size, layout};

pub const RULES: Table = &[
    ("index_put.default _unsafe_index_put.default _index_put_impl.default", index_put),
    ("put.default", put),
    ("scatter.src scatter.value", |s| one(elements(s)?.set(s.tensor(0)?)?)),
    ("scatter_add.default", |s| elements(s)?.reduce("sum", true)),
    ("scatter.reduce scatter.value_reduce", |s| elements(s)?.reduce(s.text(4)?, true)),
    ("scatter_reduce.two", |s| elements(s)?.reduce(s.text(4)?, s.flag(5)?)),
    ("index_copy.default", |s| one(slices(s, indices(s, 2)?, s.tensor(3)?)?.set(s.tensor(0)?)?)),
    ("index_fill.int_Scalar index_fill.int_Tensor", index_fill),
    ("index_add.default", index_add),
    ("index_reduce.default", |s| slices(s, indices(s, 2)?, s.tensor(3)?)?.reduce(s.text(4)?, s.flag(5)?)),
    ("embedding_dense_backward.default", embedding_backward),
    ("masked_scatter.default", masked_scatter),
];

/// From so many updates on, eager mode shares those that replace elements among its threads, in no order.
const SHARED_AMONG_THREADS: i64 = 1 << 18;

/// Updates, and where each goes.
#[derive(Clone)]
pub struct Updates<'s, 'a> {
    pub site: &'s Site<'a>,
    pub values: Formula<'a>,
    /// One for each axis of what is updated.
    pub indices: Vec<Index<'a>>,
    pub fault: Fault,
}

impl<'a> Updates<'_, 'a> {
    /// A processor takes clashing updates in turn, as eager mode does. A GPU lets them race, where that is allowed.
    fn clashes(&self, combine: Option<BinaryOp>) -> Or<Clashes> {
        let dtype = self.values.dtype();
        let any_order = match combine {
            Some(op) => dtype.is_int() || op != BinaryOp::Add,
            None => self.values.as_constant().is_some(),
        };
        let may_race = any_order || !self.site.is_deterministic();
        if let Target::Cpu(_) = self.site.target()? {
            let many = layout::hinted_count(&self.values.sizes()) >= SHARED_AMONG_THREADS;
            let shared = combine.is_none() && self.fault == Fault::INDEX && many && may_race;
            return Ok(if shared { Clashes::Race } else { Clashes::InTurn });
        }
        Refusal("deterministic algorithms are asked for").unless(may_race)?;
        Refusal::DTYPE.unless(combine.is_none_or(|op| atomic(op).is_some_and(|atomic| atomic.takes(dtype))))?;
        Ok(Clashes::Race)
    }

    fn onto(&self, base: Formula<'a>, combine: Option<BinaryOp>) -> Or<Formula<'a>> {
        let (sizes, result) = (base.sizes(), self.site.results[0]);
        if sizes.is_empty() {
            return Ok(self.onto(base.reshape(&[Size::ONE]), combine)?.reshape(&[]));
        }
        Refusal::FORM.unless(base.dtype() == self.values.dtype())?;
        if layout::is_empty(&self.values.sizes()) {
            return Ok(base);
        }
        let is_read = |axis: &usize| !matches!(self.indices.get(*axis), Some(Index::Computed(_)));
        (0..sizes.len()).filter(is_read).try_for_each(|axis| can_pick(&sizes[axis]))?;
        let how = Scattering { combine, clashes: self.clashes(combine)? };
        let nan = match combine {
            Some(BinaryOp::Max) => Some(f64::NAN),
            Some(BinaryOp::Min) => Some(-f64::NAN),
            _ => None,
        };
        let nan = nan.filter(|_| how.clashes == Clashes::Race && base.dtype().is_float());
        let [base, values] = [base, self.values].map(|x| nan.map_or(x, |nan| x.when(x.eq(x), nan)));
        let strides = if *sizes == result.sizes { result.strides.clone() } else { layout::row_major(&sizes) };
        Ok(base.scatter(&strides, values, self.indices.clone(), how, self.fault))
    }

    pub fn set(&self, base: Formula<'a>) -> Or<Formula<'a>> {
        self.onto(base, None)
    }

    pub fn add(&self, base: Formula<'a>) -> Or<Formula<'a>> {
        self.onto(base, Some(BinaryOp::Add))
    }

    /// The sum of the updates at each element of a tensor of `sizes`.
    pub fn sum(&self, sizes: &[Size]) -> Or<Formula<'a>> {
        self.add(self.values.number(0.0).broadcast(sizes))
    }

    fn of(&self, values: Formula<'a>) -> Self {
        Updates { values: values.broadcast(&self.values.sizes()), ..self.clone() }
    }

    /// Folds the updates into the first argument. Without `include_self`, an element that gets any forgets its value.
    fn reduce(&self, how: &str, include_self: bool) -> Results<'a> {
        let op = match how {
            "sum" | "add" | "mean" => BinaryOp::Add,
            "prod" | "multiply" => BinaryOp::Mul,
            "amax" => BinaryOp::Max,
            "amin" => BinaryOp::Min,
            _ => return Err(Refusal::FORM),
        };
        // Eager mode adds 16-bit floats as they are on a GPU, and in `f32` on a processor.
        let narrow = how == "sum" && matches!(self.site.target()?, Target::Gpu(_));
        let [mut base, values] = [self.site.tensor(0)?, self.values].map(|x| if narrow { x } else { x.widen() });
        if !include_self {
            base = self.of(base.arena.constant(identity(op, base.dtype()))).set(base)?;
        }
        let total = self.of(values).onto(base, Some(op))?;
        if how != "mean" {
            return one(total);
        }
        Refusal::DTYPE.unless(total.dtype() != DType::Bool)?;
        let counts = self.of(total.number(1.0)).sum(&total.sizes())?;
        let counts = if include_self { counts + 1.0 } else { counts.maximum(1.0) };
        one(if total.dtype().is_float() { total / counts } else { floor_quotient(total, counts) })
    }

    /// As `index_put` adds: 16-bit floats in `f32` on a GPU, and as they are on a processor.
    fn accumulate(&self, base: Formula<'a>) -> Or<Formula<'a>> {
        let wide = matches!(self.site.target()?, Target::Gpu(_));
        if wide { self.of(self.values.widen()).add(base.widen()) } else { self.add(base) }
    }
}

/// The sizes, with one axis for a scalar.
fn at_least_a_vector(x: Formula) -> Vec<Size> {
    if x.rank() == 0 { vec![Size::ONE] } else { x.sizes().to_vec() }
}

/// The updates of `scatter`: one for each element of the index.
fn elements<'s, 'a>(site: &'s Site<'a>) -> Or<Updates<'s, 'a>> {
    let (whole, picks, source) =
        (at_least_a_vector(site.tensor(0)?), indices(site, 2)?, site.exactly(3, site.dtype())?);
    let (axis, sizes) = (site.axis(1, whole.len())?, at_least_a_vector(picks));
    let holds = |outer: &[Size], free: Option<usize>| {
        // Tracing compares these, which leaves a guard unless one depends on data.
        let traced = |a: &Size, b: &Size| is_guarded(a) && is_guarded(b) && a.hint() <= b.hint();
        let fits = |it: usize| Some(it) == free || sizes[it].is_at_most(&outer[it]) || traced(&sizes[it], &outer[it]);
        outer.len() == sizes.len() && (0..sizes.len()).all(fits)
    };
    let is_number = site.typed(3).is_err();
    Refusal::FORM.unless(holds(&whole, Some(axis)) && (is_number || holds(&at_least_a_vector(source), None)))?;
    let values = source.reindex(&sizes, Expr::axes(&sizes)[..source.rank()].to_vec());
    let mut indices: Vec<Index> = Expr::axes(&sizes).into_iter().map(Index::Computed).collect();
    indices[axis] = Index::Read(picks);
    Ok(Updates { site, values, indices, fault: Fault::PLACE })
}

/// The updates of `index_add` and its kin: a slice of `source` for each element of a vector.
fn slices<'s, 'a>(site: &'s Site<'a>, picks: Formula<'a>, source: Formula<'a>) -> Or<Updates<'s, 'a>> {
    let mut sizes = at_least_a_vector(site.tensor(0)?);
    let axis = site.axis(1, sizes.len())?;
    sizes[axis] = Size::product(picks.sizes().iter());
    let hints = |sizes: &[Size]| Vec::from_iter(sizes.iter().map(Size::hint));
    Refusal::FORM.unless(picks.rank() <= 1 && hints(&sizes) == hints(&at_least_a_vector(source)))?;
    let mut indices: Vec<Index> = Expr::axes(&sizes).into_iter().map(Index::Computed).collect();
    indices[axis] = Index::Read(picks.along(axis, sizes.len()));
    Ok(Updates { site, values: spread(source, &sizes)?, indices, fault: Fault::INDEX })
}

fn index_add<'a>(site: &Site<'a>) -> Results<'a> {
    let (source, plain) = (site.tensor(3)?, site.number(4).is_ok_and(|alpha| alpha == 1.0));
    let scaled = if plain { source } else { (source.widen() * site.operand(4)?).narrow(source.dtype()) };
    // Eager mode hands these to `scatter_add`, and so raises what that does.
    let (rank, axis) = (source.rank(), site.axis(1, source.rank())?);
    let fault = if plain && rank > 1 && (axis == 0 || axis == rank - 1) { Fault::PLACE } else { Fault::INDEX };
    Updates { fault, ..slices(site, indices(site, 2)?, scaled)? }.reduce("sum", true)
}

fn index_fill<'a>(site: &Site<'a>) -> Results<'a> {
    let (base, picks) = (site.tensor(0)?, indices(site, 2)?);
    let mut sizes = at_least_a_vector(base);
    let axis = site.axis(1, sizes.len())?;
    let picks = wrapped(picks, &std::mem::replace(&mut sizes[axis], Size::product(picks.sizes().iter())));
    one(slices(site, picks, spread(site.exactly(3, site.dtype())?, &[])?.broadcast(&sizes))?.set(base)?)
}

fn index_put<'a>(site: &Site<'a>) -> Results<'a> {
    let (base, values, accumulates) = (site.tensor(0)?, site.exactly(2, site.dtype())?, site.flag(3)?);
    Refusal::DTYPE.unless(site.typed(2)?.1.dtype == Some(site.dtype()))?;
    if let Ok(mask) = lone_mask(site) {
        let value = spread(values, &[])?;
        let value = if accumulates { (base.widen() + value.widen()).narrow(base.dtype()) } else { value };
        return one(value.when(mask, base));
    }
    let mut picks = Picks::listed(site)?;
    let sizes = picks.conform(&base.sizes())?;
    let indices = picks.indices(base.rank(), &sizes)?;
    let updates = Updates { site, values: spread(values, &sizes)?, indices, fault: Fault::INDEX };
    one(if accumulates { updates.accumulate(base)? } else { updates.set(base)? })
}

/// The only index of `index_put`, if that is a mask, laid along the axes that it covers.
fn lone_mask<'a>(site: &Site<'a>) -> Or<Formula<'a>> {
    let masks = site.list(1, |items, item| items.optional(item, Site::tensor))?;
    let mut given = masks.iter().enumerate().filter_map(|(axis, mask)| Some((axis, (*mask)?)));
    let (Some((axis, mask)), None) = (given.next(), given.next()) else { return Err(Refusal::FORM) };
    let (covered, after) =
        site.sizes().get(axis..).and_then(|it| it.split_at_checked(mask.rank())).ok_or(Refusal::FORM)?;
    Refusal::FORM.unless(mask.dtype() == DType::Bool && *covered == *mask.sizes())?;
    Ok(mask.reshape(&[covered, &vec![Size::ONE; after.len()]].concat()))
}

fn put<'a>(site: &Site<'a>) -> Results<'a> {
    let (base, [picks, values]) = (site.tensor(0)?, [indices(site, 1)?, site.tensor(2)?].map(|x| x.along(0, 1)));
    Refusal::FORM.unless(picks.sizes() == values.sizes())?;
    let indices = vec![Index::Across(wrapped(picks, &Size::product(site.sizes())))];
    let updates = Updates { site, values, indices, fault: Fault::INDEX };
    one(if site.flag(3)? { updates.add(base)? } else { updates.set(base)? })
}

fn embedding_backward<'a>(site: &Site<'a>) -> Results<'a> {
    let (gradient, picks, [rows, columns]) = (site.tensor(0)?, indices(site, 1)?, site.sizes()) else {
        return Err(Refusal::FORM);
    };
    let sizes = [&picks.sizes()[..], std::slice::from_ref(columns)].concat();
    let picks = picks.reshape(&[&picks.sizes()[..], &[Size::ONE]].concat());
    let (padding, mut values) = (site.size(3)?, spread(gradient, &sizes)?);
    if !padding.is(-1) {
        values = values.when(picks.ne(&padding), 0.0);
    }
    if site.flag(4)? {
        let (indices, ones) = (vec![Index::Read(picks)], site.arena.filled(Scalar::int(DType::I32, 1), &picks.sizes()));
        let counts = Updates { site, values: ones, indices: indices.clone(), fault: Fault::INDEX };
        let counts = counts.sum(std::slice::from_ref(rows))?.gather(&picks.sizes(), indices, Fault::INDEX);
        values = (values.widen() / counts.cast(values.widen().dtype())).narrow(values.dtype());
    }
    let indices = vec![Index::Read(picks), Index::Computed(Expr::axes(&sizes).remove(sizes.len() - 1))];
    one(Updates { site, values, indices, fault: Fault::INDEX }
        .accumulate(values.number(0.0).broadcast(site.sizes()))?)
}

/// Each true element of the mask takes the next of the source, so a running count of them makes this a gather.
fn masked_scatter<'a>(site: &Site<'a>) -> Results<'a> {
    let (mask, source) = (spread(site.tensor(1)?, site.sizes())?, site.tensor(2)?.along(0, 1));
    Refusal::DTYPE.unless(mask.dtype() == DType::Bool && source.dtype() == site.dtype())?;
    can_pick(&source.sizes()[0])?;
    let places = (mask.along(0, 1).cast(DType::I64).scan(BinaryOp::Add, 0) - 1.0).maximum(0.0).reshape(site.sizes());
    let fault = Fault::invalid("masked_scatter has fewer elements in its source than ones in its mask");
    one(source.gather(site.sizes(), vec![Index::Read(places)], fault).when(mask, site.tensor(0)?))
}

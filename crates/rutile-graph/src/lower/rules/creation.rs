//! Tensors made from numbers, and copies in another dtype or layout.

use rutile_ir::{DType, MathFn, Scalar};

use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Expr, Size};

/// `pin_memory` is the fourth option of an operator that makes a tensor.
const PIN_MEMORY: usize = 3;

pub const RULES: Table = &[
    ("clone.default lift_fresh_copy.default", |s| one(s.tensor(0)?)),
    ("prims.convert_element_type.default", |s| one(s.tensor(0)?.cast(s.dtype()))),
    ("_to_copy.default", |s| {
        // `vmap` converts a Python number so.
        let source = if s.number(0).is_ok() { s.exactly(0, s.dtype()) } else { s.tensor(0) };
        unpinned(s, 1).and_then(|()| one(source?.cast(s.dtype())))
    }),
    ("copy.default", |s| one(s.tensor(1)?.cast(s.dtype()))),
    ("fill.Scalar fill.Tensor", |s| one(s.exactly(1, s.dtype())?)),
    ("zero.default", |s| constant(s, 0, 1)),
    ("zeros.default zeros_like.default empty.memory_format empty_like.default", |s| constant(s, 0, 1)),
    ("new_zeros.default new_empty.default empty_strided.default empty_permuted.default", |s| constant(s, 0, 2)),
    ("new_empty_strided.default", |s| constant(s, 0, 3)),
    ("ones.default ones_like.default", |s| constant(s, 1, 1)),
    ("new_ones.default", |s| constant(s, 1, 2)),
    ("scalar_tensor.default", |s| full(s, 0)),
    ("full.default full_like.default", |s| full(s, 1)),
    ("new_full.default", |s| full(s, 2)),
    ("arange.default", |s| arange(s, 1)),
    ("arange.start", |s| arange(s, 2)),
    ("arange.start_step", |s| arange(s, 3)),
    ("linspace.default linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor", |s| {
        one(evenly_spaced(s, 3)?)
    }),
    ("logspace.default", |s| {
        one(s.exactly(3, DType::F64)?.math_with(MathFn::Pow, evenly_spaced(s, 4)?).cast(s.dtype()))
    }),
    ("eye.default", |s| eye(s, 1)),
    ("eye.m", |s| eye(s, 2)),
    ("tril.default", |s| triangle(s, |above_diagonal| -above_diagonal)),
    ("triu.default", |s| triangle(s, Clone::clone)),
];

/// `options` is the place of the first option, here and below.
pub fn unpinned(site: &Site, options: usize) -> Or<()> {
    Refusal("it pins memory").unless(!site.flag(options + PIN_MEMORY)?)
}

fn constant<'a>(site: &Site<'a>, value: i64, options: usize) -> Results<'a> {
    unpinned(site, options)?;
    one(site.arena.constant(Scalar::int(site.dtype(), value)))
}

fn full<'a>(site: &Site<'a>, value: usize) -> Results<'a> {
    unpinned(site, value + 1)?;
    one(site.exactly(value, site.dtype())?)
}

fn arange<'a>(site: &Site<'a>, options: usize) -> Results<'a> {
    unpinned(site, options)?;
    let (start, step) = ((options > 1).then_some(0), (options > 2).then_some(2));
    let index = Expr::axes(site.sizes()).pop().ok_or(Refusal::FORM)?;
    let whole = |place: Option<usize>, usual: Size| place.map_or(Ok(usual), |place| site.size(place));
    if let (Ok(start), Ok(step)) = (whole(start, Size::ZERO), whole(step, Size::ONE)) {
        return one(site.arena.index(index * step + start, site.sizes()).cast(site.dtype()));
    }
    Refusal::FORM.unless(site.dtype().is_float())?;
    let index = site.arena.index(index, site.sizes()).cast(DType::F64);
    let real = |place: Option<usize>, usual| place.map_or(Ok(index.number(usual)), |it| site.exactly(it, DType::F64));
    one((index * real(step, 1.0)? + real(start, 0.0)?).cast(site.dtype()))
}

/// In `f64`. Each half is measured from its own end, so that both ends are met exactly.
fn evenly_spaced<'a>(site: &Site<'a>, options: usize) -> Or<Formula<'a>> {
    unpinned(site, options)?;
    let ([count], true) = (site.sizes(), site.dtype().is_float()) else { return Err(Refusal::DTYPE) };
    let (start, end, index) =
        (site.exactly(0, DType::F64)?, site.exactly(1, DType::F64)?, Expr::axes(site.sizes()).remove(0));
    let step = (end - start) / &(count - 1).greater(&Size::ONE);
    let from = |origin, steps: Expr| site.arena.index(steps, site.sizes()).cast(DType::F64) * step + origin;
    let is_early = site.arena.test(count.floor_div(&2.into()).greater(&Size::ONE) - &index - 1, site.sizes());
    Ok(from(start, index.clone()).when(is_early, from(end, index + 1 - count)))
}

/// The column less the row.
fn above_diagonal(site: &Site) -> Or<Expr> {
    if let [.., row, column] = &Expr::axes(site.sizes())[..] { Ok(column - row) } else { Err(Refusal::FORM) }
}

fn eye<'a>(site: &Site<'a>, options: usize) -> Results<'a> {
    unpinned(site, options)?;
    one(site.arena.index(above_diagonal(site)?, site.sizes()).eq(0.0).cast(site.dtype()))
}

/// Keeps the elements at whose distance above the chosen diagonal `keep` is at least zero.
fn triangle<'a>(site: &Site<'a>, keep: fn(&Expr) -> Expr) -> Results<'a> {
    let diagonal = site.size(1)?;
    Refusal::FORM.unless(diagonal.constant_term().unsigned_abs() < 1 << 60)?;
    let kept = site.arena.test(keep(&(above_diagonal(site)? - diagonal)), site.sizes());
    one(site.tensor(0)?.when(kept, 0.0))
}

//! Elements picked by indices that are read from tensors, or put in another order.

use rutile_ir::{DType, FaultKind};

use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Formula, Index};
use crate::{Expr, Size};

pub const RULES: Table = &[
    ("embedding.default", |s| take(s, 0, indices(s, 1)?)),
    ("index_select.default", index_select),
    ("index.Tensor _unsafe_index.Tensor", index),
    ("gather.default", gather),
    ("flip.default", flip),
    ("roll.default", roll),
    ("repeat.default", repeat),
];

fn indices<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    let tensor = site.tensor(place)?;
    Refusal("its result's size depends on a mask").unless(matches!(tensor.dtype(), DType::I32 | DType::I64))?;
    Ok(tensor.cast(DType::I64))
}

/// A lane with a faulty index reads element 0 in its place, so there must be one.
fn can_pick(size: &Size) -> Or<()> {
    Refusal("it indexes an axis that may be empty").unless(Size::ONE.is_at_most(size))
}

/// Gathers by one tensor for each axis that has one. Their common axes stand at `first` in the result, and the
/// source's other axes keep their order around them.
fn advanced<'a>(site: &Site<'a>, picks: &[Option<Formula<'a>>], first: usize) -> Results<'a> {
    let (source, sizes) = (site.tensor(0)?, site.sizes());
    let whole = source.rank().checked_sub(picks.iter().flatten().count()).ok_or(Refusal::FORM)?;
    Refusal::FORM.unless(first <= whole && whole <= sizes.len() && picks.len() <= source.rank())?;
    source.sizes().iter().zip(picks).filter(|(_, pick)| pick.is_some()).try_for_each(|(size, _)| can_pick(size))?;
    let mut axes = Expr::axes(sizes);
    axes.drain(first..first + sizes.len() - whole);
    let mut axes = axes.into_iter();
    let index = |axis: usize| match picks.get(axis).copied().flatten() {
        Some(pick) => Index::Read(pick.reshape(&[&pick.sizes()[..], &vec![Size::ONE; whole - first]].concat())),
        None => Index::Computed(axes.next().unwrap_or_default()),
    };
    one(source.gather(sizes, (0..source.rank()).map(index).collect(), FaultKind::IndexOutOfBounds))
}

fn take<'a>(site: &Site<'a>, axis: usize, pick: Formula<'a>) -> Results<'a> {
    advanced(site, &[vec![None; axis], vec![Some(pick)]].concat(), axis)
}

fn index_select<'a>(site: &Site<'a>) -> Results<'a> {
    take(site, site.axis(1, site.sizes().len())?, indices(site, 2)?.along(0, 1))
}

fn index<'a>(site: &Site<'a>) -> Results<'a> {
    let (sizes, mut picks) = (site.tensor(0)?.sizes(), site.list(1, |items, item| items.optional(item, indices))?);
    for (pick, size) in picks.iter_mut().zip(sizes.iter()) {
        *pick = pick.map(|pick| (pick + size).when(pick.lt(0.0), pick));
    }
    let picked: Vec<usize> = (0..picks.len()).filter(|&axis| picks[axis].is_some()).collect();
    let adjacent = picked.windows(2).all(|pair| pair[1] == pair[0] + 1);
    advanced(site, &picks, picked.first().copied().filter(|_| adjacent).unwrap_or(0))
}

fn gather<'a>(site: &Site<'a>) -> Results<'a> {
    let (source, picks) = (site.tensor(0)?, indices(site, 2)?);
    let axis = site.axis(1, source.rank())?;
    Refusal::FORM.unless(picks.rank() == source.rank() && axis < source.rank())?;
    can_pick(&source.sizes()[axis])?;
    let mut indices: Vec<Index> = Expr::axes(site.sizes()).into_iter().map(Index::Computed).collect();
    indices[axis] = Index::Read(picks);
    // Eager mode raises a `RuntimeError` here, not an `IndexError`.
    one(source.gather(site.sizes(), indices, FaultKind::Assertion))
}

fn flip<'a>(site: &Site<'a>) -> Results<'a> {
    let (sizes, axes) = (site.sizes(), site.list(1, |items, item| items.axis(item, site.sizes().len()))?);
    let index = |(axis, index): (usize, Expr)| if axes.contains(&axis) { &sizes[axis] - 1 - index } else { index };
    one(site.tensor(0)?.reindex(sizes, Expr::axes(sizes).into_iter().enumerate().map(index).collect()))
}

fn roll<'a>(site: &Site<'a>) -> Results<'a> {
    let (mut x, shifts) = (site.tensor(0)?, site.list(1, Site::size)?);
    let mut axes = site.list(2, |items, item| items.axis(item, x.rank()))?;
    if axes.is_empty() || x.rank() == 0 {
        (x, axes) = (x.along(0, 1), vec![0]);
    }
    for (axis, shift) in axes.into_iter().zip(shifts) {
        let size = &x.sizes()[axis];
        x = x.reindex_axis(axis, size, |index| (index + size - shift.modulo(size)).modulo(size));
    }
    one(x.reshape(site.sizes()))
}

fn repeat<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, axes) = (site.tensor(0)?, Expr::axes(site.sizes()));
    let own = axes.get(axes.len().wrapping_sub(x.rank())..).ok_or(Refusal::FORM)?;
    one(x.reindex(site.sizes(), own.iter().zip(x.sizes().iter()).map(|(index, size)| index.modulo(size)).collect()))
}

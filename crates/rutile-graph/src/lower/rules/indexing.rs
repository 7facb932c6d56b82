//! Elements picked by indices that are read from tensors, or found by a search.

use rutile_ir::{BinaryOp, Comparison, DType, Scalar};

use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula, Index};
use crate::{Expr, Size};

pub const RULES: Table = &[
    ("embedding.default", |s| Picks::along(0, indices(s, 1)?).gather(s.tensor(0)?, s.sizes())),
    ("index_select.default", index_select),
    ("index.Tensor _unsafe_index.Tensor", |s| Picks::listed(s)?.gather(s.tensor(0)?, s.sizes())),
    ("take.default", take),
    ("bucketize.Tensor bucketize.Scalar", |s| search(s, 1, 0, s.flag(3)?)),
    ("searchsorted.Tensor searchsorted.Scalar", search_sorted),
    ("gather.default", gather),
    ("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", is_in),
    ("repeat_interleave.Tensor", repeat_interleave),
];

pub fn indices<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    let tensor = site.tensor(place)?;
    Refusal("its result's size depends on a mask").unless(matches!(tensor.dtype(), DType::I32 | DType::I64))?;
    Ok(tensor.cast(DType::I64))
}

/// Indices that count from the end if they are negative.
pub fn wrapped<'a>(picks: Formula<'a>, size: &Size) -> Formula<'a> {
    (picks + size).when(picks.lt(0.0), picks)
}

/// A lane with a faulty index takes element 0 in its place, so there must be one.
pub fn can_pick(size: &Size) -> Or<()> {
    Refusal("it indexes an axis that may be empty").unless(Size::ONE.is_at_most(size))
}

/// Whether a size is one that guards hold. Those are at least 2, while one that depends on data may be anything.
pub fn is_guarded(size: &Size) -> bool {
    Size::from(2).is_at_most(size)
}

/// `x` broadcast to `sizes`, for the operators whose tracing does not check that it can be. Sizes that are not proved
/// equal are compared when the kernel runs.
pub fn spread<'a>(x: Formula<'a>, sizes: &[Size]) -> Or<Formula<'a>> {
    let (own, axes, mut result) = (x.sizes(), Expr::axes(sizes), x.broadcast(sizes));
    Refusal::FORM.unless(own.iter().rev().skip(sizes.len()).all(|size| size.is(1)))?;
    for ((own, size), index) in own.iter().rev().zip(sizes.iter().rev()).zip(axes.iter().rev()) {
        if !own.is(1) && own != size {
            Refusal::FORM.unless(is_guarded(own) && is_guarded(size) && own.hint() == size.hint())?;
            let (agree, fault) = (x.arena.index(own - size, &[]).eq(0.0), Fault::invalid("the sizes do not match"));
            result = result.within(own - index - 1, x.number(0.0)).require(agree, fault);
        }
    }
    Ok(result)
}

/// A tensor of indices for some of a source's first axes. The axes that those tensors have in common stand at
/// `first` among the elements picked, and the source's other axes keep their order around them.
pub struct Picks<'a> {
    tensors: Vec<Option<Formula<'a>>>,
    first: usize,
}

impl<'a> Picks<'a> {
    fn along(axis: usize, tensor: Formula<'a>) -> Self {
        Picks { tensors: [vec![None; axis], vec![Some(tensor)]].concat(), first: axis }
    }

    /// The second argument, as Python's subscripts have it.
    pub fn listed(site: &Site<'a>) -> Or<Self> {
        let (sizes, mut tensors) =
            (site.tensor(0)?.sizes(), site.list(1, |items, item| items.optional(item, indices))?);
        for (tensor, size) in tensors.iter_mut().zip(sizes.iter()) {
            *tensor = tensor.map(|tensor| wrapped(tensor, size));
        }
        let picked: Vec<usize> = (0..tensors.len()).filter(|&axis| tensors[axis].is_some()).collect();
        let adjacent = picked.windows(2).all(|pair| pair[1] == pair[0] + 1);
        Ok(Picks { tensors, first: picked.first().copied().filter(|_| adjacent).unwrap_or(0) })
    }

    fn of(&self, axis: usize) -> Option<Formula<'a>> {
        self.tensors.get(axis).copied().flatten()
    }

    /// Makes sure that the tensors broadcast, and gives the sizes of the elements picked from a source.
    pub fn conform(&mut self, source: &[Size]) -> Or<Vec<Size>> {
        let tensors: Vec<Formula> = self.tensors.iter().copied().flatten().collect();
        let common = Formula::common_sizes(&tensors);
        Refusal::FORM.unless(!tensors.is_empty() && self.tensors.len() <= source.len())?;
        for tensor in self.tensors.iter_mut().flatten() {
            *tensor = spread(*tensor, &common)?;
        }
        let whole = source.iter().enumerate().filter(|&(axis, _)| self.of(axis).is_none());
        let mut sizes: Vec<Size> = whole.map(|(_, size)| size.clone()).collect();
        sizes.splice(self.first..self.first, common);
        Ok(sizes)
    }

    /// An index for each axis of a source, over the `sizes` of the elements picked.
    pub fn indices(&self, rank: usize, sizes: &[Size]) -> Or<Vec<Index<'a>>> {
        let (first, whole) =
            (self.first, rank.checked_sub(self.tensors.iter().flatten().count()).ok_or(Refusal::FORM)?);
        Refusal::FORM.unless(first <= whole && whole <= sizes.len() && self.tensors.len() <= rank)?;
        let mut axes = Expr::axes(sizes);
        axes.drain(first..first + sizes.len() - whole);
        let mut axes = axes.into_iter();
        let index = |axis: usize| match self.of(axis) {
            Some(pick) => Index::Read(pick.reshape(&[&pick.sizes()[..], &vec![Size::ONE; whole - first]].concat())),
            None => Index::Computed(axes.next().unwrap_or_default()),
        };
        Ok((0..rank).map(index).collect())
    }

    fn gather(&self, source: Formula<'a>, sizes: &[Size]) -> Results<'a> {
        let extents = source.sizes();
        (0..extents.len()).filter(|&axis| self.of(axis).is_some()).try_for_each(|axis| can_pick(&extents[axis]))?;
        one(source.gather(sizes, self.indices(source.rank(), sizes)?, Fault::INDEX))
    }
}

fn index_select<'a>(site: &Site<'a>) -> Results<'a> {
    Picks::along(site.axis(1, site.sizes().len())?, indices(site, 2)?.along(0, 1)).gather(site.tensor(0)?, site.sizes())
}

fn take<'a>(site: &Site<'a>) -> Results<'a> {
    let flat = site.tensor(0)?.along(0, 1);
    Picks::along(0, wrapped(indices(site, 1)?, &flat.sizes()[0])).gather(flat, site.sizes())
}

/// The place of each value in a sorted row, before its equals or after them.
fn search<'a>(site: &Site<'a>, sorted: usize, values: usize, right: bool) -> Results<'a> {
    let (dtype, rows) = (site.common_dtype([sorted, values])?, site.tensor(sorted)?.sizes());
    let (length, outer) = rows.split_last().ok_or(Refusal::FORM)?;
    Refusal::FORM.unless(outer.is_empty() || site.sizes().split_last().is_some_and(|(_, own)| own == outer))?;
    if length.is(0) {
        return one(site.arena.constant(Scalar::int(site.dtype(), 0)));
    }
    can_pick(length)?;
    let values = site.exactly(values, dtype)?.broadcast(site.sizes());
    let (sorted, stop) = (site.exactly(sorted, dtype)?, if right { Comparison::Gt } else { Comparison::Ge });
    one(values.search(sorted, stop))
}

fn search_sorted<'a>(site: &Site<'a>) -> Results<'a> {
    let right = match (site.flag(3)?, site.optional(4, Site::text)?) {
        (false, None | Some("left")) => false,
        (true, None) | (_, Some("right")) => true,
        _ => return Err(Refusal::FORM),
    };
    Refusal("it takes a sorter").unless(!site.is_given(5))?;
    search(site, 0, 1, right)
}

fn gather<'a>(site: &Site<'a>) -> Results<'a> {
    let (source, picks) = (site.tensor(0)?, indices(site, 2)?);
    let axis = site.axis(1, source.rank())?;
    Refusal::FORM.unless(picks.rank() == source.rank() && axis < source.rank())?;
    can_pick(&source.sizes()[axis])?;
    let mut indices: Vec<Index> = Expr::axes(site.sizes()).into_iter().map(Index::Computed).collect();
    indices[axis] = Index::Read(picks);
    one(source.gather(site.sizes(), indices, Fault::PLACE))
}

/// The index of the run that each place lies in, given the runs' lengths.
fn repeat_interleave<'a>(site: &Site<'a>) -> Results<'a> {
    let (lengths, [total]) = (indices(site, 0)?, site.sizes()) else { return Err(Refusal::FORM) };
    let [runs] = &lengths.sizes()[..] else { return Err(Refusal::FORM) };
    can_pick(runs)?;
    let ends = lengths.require(lengths.ge(0.0), Fault::invalid("repeats can not be negative")).scan(BinaryOp::Add, 0);
    let agrees = ends.reindex(&[], vec![runs - 1]).eq(total);
    let places = site.arena.index(Expr::axes(site.sizes()).remove(0), site.sizes());
    one(places.search(ends, Comparison::Gt).require(agrees, Fault::invalid("output_size is not the sum of repeats")))
}

/// Compares each element with all of a short list.
fn is_in<'a>(site: &Site<'a>) -> Results<'a> {
    const SHORT: i64 = 64;
    let (dtype, rank) = (site.common_dtype([0, 1])?, site.sizes().len());
    let (elements, list) = (site.exactly(0, dtype)?, site.exactly(1, dtype)?.along(0, rank + 1));
    Refusal::DTYPE.unless(dtype != DType::Bool)?;
    Refusal("its list is long").unless(list.sizes()[0].is_at_most(&SHORT.into()))?;
    let found = elements.widen_exactly().eq(list.widen_exactly()).reduce(BinaryOp::Or, &[0]).reshape(site.sizes());
    one(if site.flag(3)? { !found } else { found })
}

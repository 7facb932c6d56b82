//! Tensors pieced together from others: concatenation, padding, and the functional form of writing to a slice.
//! The backward forms of slices and of padding are such tensors too.

use std::collections::BTreeSet;

use rutile_ir::Target;

use super::rearranging::zeros;
use super::scatter::Updates;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::lower::views::{selected, slice_start};
use crate::tensor::{Fault, Formula, Index};
use crate::{Expr, Size, View, layout};

pub const RULES: Table = &[
    ("cat.default", cat),
    ("stack.default", stack),
    ("slice_scatter.default", |s| slice_scatter(s, s.tensor(0)?, s.tensor(1)?)),
    ("slice_backward.default", |s| slice_scatter(s, zeros(s, 0)?, s.tensor(0)?)),
    ("select_scatter.default", |s| select_scatter(s, s.tensor(0)?, s.tensor(1)?)),
    ("select_backward.default", |s| select_scatter(s, zeros(s, 0)?, s.tensor(0)?)),
    ("constant_pad_nd.default", constant_pad),
    ("reflection_pad1d.default reflection_pad2d.default reflection_pad3d.default", |s| edge_pad(s, reflected)),
    ("replication_pad1d.default replication_pad2d.default replication_pad3d.default", |s| edge_pad(s, nearest)),
    ("reflection_pad1d_backward.default reflection_pad2d_backward.default reflection_pad3d_backward.default", |s| {
        edge_pad_backward(s, reflected)
    }),
    ("replication_pad1d_backward.default replication_pad2d_backward.default replication_pad3d_backward.default", |s| {
        edge_pad_backward(s, nearest)
    }),
    ("unfold_backward.default", unfold_backward),
];

/// Every lane does some work for each piece, so more than this are written one by one. That takes a kernel for each
/// shape that they have, and this also bounds those.
const MOST_PIECES: usize = 16;
/// On a processor, the elements of a piece that repay a launch of its own.
const WORTH_A_LAUNCH: i64 = 1 << 13;

fn cat<'a>(site: &Site<'a>) -> Results<'a> {
    let mut pieces = site.list(0, Site::tensor)?;
    pieces.retain(|piece| !layout::is_empty(&piece.sizes()));
    join(site, pieces)
}

fn stack<'a>(site: &Site<'a>) -> Results<'a> {
    let mut sizes = site.sizes().to_vec();
    *sizes.get_mut(site.axis(1, site.sizes().len())?).ok_or(Refusal::FORM)? = Size::ONE;
    join(site, site.list(0, Site::tensor)?.into_iter().map(|piece| piece.reshape(&sizes)).collect())
}

/// Whether a loop for each piece is faster than one that chooses, as it is on a processor with nothing to fuse.
fn is_best_in_pieces(site: &Site, pieces: usize) -> Or<bool> {
    let large = layout::hinted_count(site.sizes()) / WORTH_A_LAUNCH >= pieces as i64;
    Ok(large && site.is_last() && matches!(site.target()?, Target::Cpu(_)))
}

fn assembled<'a>(site: &Site<'a>, pieces: &[Formula<'a>], axis: usize) -> Results<'a> {
    let whole = View { offset: Size::ZERO, sizes: site.sizes().to_vec(), strides: site.results[0].strides.clone() };
    let pieces: Vec<Formula> = pieces.iter().map(|piece| piece.cast(site.dtype())).collect();
    Formula::assembled(&pieces, axis, &whole).ok_or(Refusal::FORM).and_then(one)
}

fn join<'a>(site: &Site<'a>, pieces: Vec<Formula<'a>>) -> Results<'a> {
    let (sizes, axis) = (site.sizes(), site.axis(1, site.sizes().len())?);
    Refusal::FORM.unless(axis < sizes.len() && pieces.iter().all(|piece| piece.rank() == sizes.len()))?;
    if pieces.len() > MOST_PIECES || is_best_in_pieces(site, pieces.len())? {
        let shapes: BTreeSet<_> = pieces.iter().map(|piece| (piece.sizes(), piece.strides())).collect();
        Refusal("it joins tensors of very many shapes").unless(shapes.len() <= MOST_PIECES)?;
        return assembled(site, &pieces, axis);
    }
    let mut placed: Vec<(Formula, Size, Size)> = Vec::new();
    for piece in pieces {
        let start = placed.last().map_or(Size::ZERO, |(.., end)| end.clone());
        let mut indices = Expr::axes(sizes);
        indices[axis] = &indices[axis] - &start;
        let end = &start + &piece.sizes()[axis];
        placed.push((piece.cast(site.dtype()).reindex(sizes, indices), start, end));
    }
    // One expression of the indices may serve all pieces, as when a count is extended at an end.
    let serves = |whole: &Formula| {
        placed.iter().all(|(piece, start, end)| {
            let there =
                |formula: &Formula| formula.reindex_axis(axis, &(end - start), |index| index + start).as_index();
            there(piece).is_some_and(|own| Some(own) == there(whole))
        })
    };
    if let Some(whole) = placed.iter().map(|(piece, ..)| *piece).filter(|it| it.as_index().is_some()).find(serves) {
        return one(whole);
    }
    Refusal::FORM.unless(!placed.is_empty())?;
    one(choose(&placed, &Expr::axes(sizes)[axis]))
}

/// Finds the piece that holds `index` by halving.
fn choose<'a>(placed: &[(Formula<'a>, Size, Size)], index: &Expr) -> Formula<'a> {
    let (before, after) = placed.split_at(placed.len() / 2);
    let (piece, start, _) = &after[0];
    if before.is_empty() { *piece } else { choose(before, index).within(start - index - 1, choose(after, index)) }
}

/// `base` with `piece` at every `step`th index of an axis from `start` on.
fn overlay<'a>(base: Formula<'a>, piece: Formula<'a>, axis: usize, start: &Size, step: &Size) -> Results<'a> {
    Refusal::FORM.unless(axis < base.rank() && piece.rank() == base.rank())?;
    let (sizes, length) = (base.sizes(), &piece.sizes()[axis]);
    let mut indices = Expr::axes(&sizes);
    let distance = &indices[axis] - start;
    indices[axis] = distance.floor_div(step);
    let piece = piece.cast(base.dtype()).reindex(&sizes, indices);
    let tests = [-&distance.modulo(step), (length - 1) * step - &distance, distance];
    one(tests.into_iter().fold(piece, |piece, test| piece.within(test, base)))
}

fn slice_scatter<'a>(site: &Site<'a>, base: Formula<'a>, piece: Formula<'a>) -> Results<'a> {
    let axis = site.axis(2, site.sizes().len())?;
    let start = slice_start(site, 3, site.sizes().get(axis).ok_or(Refusal::FORM)?)?;
    overlay(base, piece, axis, &start, &site.size(5)?)
}

fn select_scatter<'a>(site: &Site<'a>, base: Formula<'a>, piece: Formula<'a>) -> Results<'a> {
    let (axis, mut sizes) = (site.axis(2, site.sizes().len())?, site.sizes().to_vec());
    let size = std::mem::replace(sizes.get_mut(axis).ok_or(Refusal::FORM)?, Size::ONE);
    overlay(base, piece.reshape(&sizes), axis, &selected(site.size(3)?, &size)?, &Size::ONE)
}

/// The source's index for each axis of a tensor padded as the argument at `place` says, out of bounds in the padding.
fn unpadded(site: &Site, place: usize, padded: &[Size]) -> Or<Vec<Expr>> {
    let mut indices = Expr::axes(padded);
    for (index, pad) in indices.iter_mut().rev().zip(site.list(place, Site::size)?.chunks(2)) {
        *index = &*index - &pad[0];
    }
    Ok(indices)
}

/// `x` at `indices`, and `fill` where one is out of bounds.
pub fn padded<'a>(x: Formula<'a>, sizes: &[Size], indices: Vec<Expr>, fill: Formula<'a>) -> Formula<'a> {
    let own = x.sizes();
    let tests = indices.iter().zip(own.iter()).flat_map(|(index, size)| [index.clone(), size - index - 1]);
    tests.fold(x.reindex(sizes, indices.clone()), |x, test| x.within(test, fill))
}

fn constant_pad<'a>(site: &Site<'a>) -> Results<'a> {
    one(padded(site.tensor(0)?, site.sizes(), unpadded(site, 1, site.sizes())?, site.exactly(2, site.dtype())?))
}

/// Takes an index and the greatest that is in bounds, and gives one that is.
type Edge = fn(Expr, &Size) -> Expr;

fn reflected(index: Expr, last: &Size) -> Expr {
    let distance = |to: Expr| to.greater(&-&to);
    last - distance(last - distance(index))
}

fn nearest(index: Expr, last: &Size) -> Expr {
    index.greater(&Expr::ZERO).lesser(last)
}

fn inside(indices: Vec<Expr>, sizes: &[Size], edge: Edge) -> impl Iterator<Item = Expr> {
    indices
        .into_iter()
        .zip(sizes)
        .map(move |(index, size)| if index.is_within(size) { index } else { edge(index, &(size - 1)) })
}

fn edge_pad<'a>(site: &Site<'a>, edge: Edge) -> Results<'a> {
    let (x, pads) = (site.tensor(0)?, site.list(1, Site::size)?);
    let padded = x.reindex(site.sizes(), inside(unpadded(site, 1, site.sizes())?, &x.sizes(), edge).collect());
    let (Some(last), [before, after, ..]) = (x.rank().checked_sub(1), &pads[..]) else { return Err(Refusal::FORM) };
    if !(before.is_nonnegative()
        && after.is_nonnegative()
        && site.results[0].strides[last].is(1)
        && is_best_in_pieces(site, 3)?)
    {
        return one(padded);
    }
    // The middle of each row is then read as the run that it is, and not gathered.
    let width = &x.sizes()[last];
    let parts =
        [(Size::ZERO, before), (before.clone(), width), (before + width, after)].into_iter().filter(|it| !it.1.is(0));
    assembled(
        site,
        &Vec::from_iter(parts.map(|(start, length)| padded.reindex_axis(last, length, |index| index + start))),
        last,
    )
}

/// Adds each element of the first argument to the result at the indices that it was read from.
fn sent_back<'a>(site: &Site<'a>, indices: impl IntoIterator<Item = Expr>) -> Results<'a> {
    let indices = indices.into_iter().map(Index::Computed).collect();
    one(Updates { site, values: site.floats(0)?, indices, fault: Fault::INDEX }.sum(site.sizes())?)
}

fn edge_pad_backward<'a>(site: &Site<'a>, edge: Edge) -> Results<'a> {
    sent_back(site, inside(unpadded(site, 2, &site.tensor(0)?.sizes())?, site.sizes(), edge))
}

fn unfold_backward<'a>(site: &Site<'a>) -> Results<'a> {
    let (mut indices, axis) = (Expr::axes(&site.tensor(0)?.sizes()), site.axis(2, site.sizes().len())?);
    let tap = indices.pop().filter(|_| axis < indices.len()).ok_or(Refusal::FORM)?;
    indices[axis] = &indices[axis] * site.size(4)? + tap;
    sent_back(site, indices)
}

//! A tensor's elements in another order, or on a diagonal.

use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Expr, Size};

pub const RULES: Table = &[
    ("flip.default", flip),
    ("roll.default", roll),
    ("repeat.default", repeat),
    ("channel_shuffle.default", channel_shuffle),
    ("pixel_shuffle.default", pixel_shuffle),
    ("pixel_unshuffle.default", pixel_unshuffle),
    ("diagonal_copy.default", diagonal),
    ("diag_embed.default", |s| on_diagonal(s, zeros(s, 0)?, s.tensor(0)?, 1)),
    ("diagonal_backward.default", |s| on_diagonal(s, zeros(s, 0)?, s.tensor(0)?, 2)),
    ("diagonal_scatter.default", |s| on_diagonal(s, s.tensor(0)?, s.tensor(1)?, 2)),
];

/// Of the result's sizes, and an argument's type.
pub fn zeros<'a>(site: &Site<'a>, place: usize) -> Or<Formula<'a>> {
    Ok(site.tensor(place)?.number(0.0).broadcast(site.sizes()))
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

fn channel_shuffle<'a>(site: &Site<'a>) -> Results<'a> {
    let (groups, channels) = (site.size(1)?, site.sizes().get(1).ok_or(Refusal::FORM)?);
    let each = channels.floor_div(&groups);
    one(site.tensor(0)?.reindex_axis(1, channels, |index| index.modulo(&groups) * each + index.floor_div(&groups)))
}

/// The first argument, with `source` making the indices of its channel, row and column from the result's.
fn pixels<'a>(site: &Site<'a>, source: impl FnOnce(&[Expr; 3], &Size) -> [Expr; 3]) -> Results<'a> {
    let mut indices = Expr::axes(site.sizes());
    let last = indices.last_chunk_mut().ok_or(Refusal::FORM)?;
    *last = source(last, &site.size(1)?);
    one(site.tensor(0)?.reindex(site.sizes(), indices))
}

fn pixel_shuffle<'a>(site: &Site<'a>) -> Results<'a> {
    pixels(site, |[channel, row, column], factor| {
        let channel = (channel * factor + row.modulo(factor)) * factor + column.modulo(factor);
        [channel, row.floor_div(factor), column.floor_div(factor)]
    })
}

fn pixel_unshuffle<'a>(site: &Site<'a>) -> Results<'a> {
    pixels(site, |[channel, row, column], factor| {
        let (down, across) = (channel.floor_div(factor).modulo(factor), channel.modulo(factor));
        [channel.floor_div(&(factor * factor)), row * factor + down, column * factor + across]
    })
}

fn diagonal<'a>(site: &Site<'a>) -> Results<'a> {
    let (x, offset, mut indices) = (site.tensor(0)?, site.int(1)?, Expr::axes(site.sizes()));
    let along = indices.pop().ok_or(Refusal::FORM)?;
    let mut both =
        [(site.axis(2, x.rank())?, &along - offset.min(0)), (site.axis(3, x.rank())?, &along + offset.max(0))];
    both.sort_by_key(|(axis, _)| *axis);
    Refusal::FORM.unless(both[0].0 != both[1].0 && indices.len() + 2 == x.rank())?;
    both.into_iter().for_each(|(axis, index)| indices.insert(axis, index));
    one(x.reindex(site.sizes(), indices))
}

/// `base` with the last axis of `line` along a diagonal, whose offset and two axes are the arguments from `place` on.
fn on_diagonal<'a>(site: &Site<'a>, base: Formula<'a>, line: Formula<'a>, place: usize) -> Results<'a> {
    let (offset, rank) = (site.int(place)?, base.rank());
    let (rows, columns, axes) = (site.axis(place + 1, rank)?, site.axis(place + 2, rank)?, Expr::axes(site.sizes()));
    Refusal::FORM.unless(rows != columns && line.rank() + 1 == rank && offset.unsigned_abs() < 1 << 60)?;
    let mut indices: Vec<Expr> =
        (0..rank).filter(|&it| it != rows && it != columns).map(|it| axes[it].clone()).collect();
    indices.push(axes[if offset >= 0 { rows } else { columns }].clone());
    let (line, above) = (line.cast(base.dtype()).reindex(site.sizes(), indices), &axes[columns] - &axes[rows] - offset);
    one(line.within(-&above, base).within(above, base))
}

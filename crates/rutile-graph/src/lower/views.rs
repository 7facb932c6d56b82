//! The operators whose results share their first argument's memory. The trace gives each result's sizes and
//! strides, so all that a row adds is where it starts.

use super::site::{Or, Refusal, Site};
use crate::Size;

/// Gives how far each result's first element lies from the argument's.
pub type Offsets = fn(&Site) -> Or<Vec<Size>>;

pub const VIEWS: &[(&str, Offsets)] = &[
    (
        "view.default _unsafe_view.default _reshape_alias.default alias.default detach.default lift_fresh.default
         t.default transpose.int permute.default expand.default unfold.default
         unsqueeze.default squeeze.default squeeze.dim squeeze.dims",
        |_| Ok(vec![Size::ZERO]),
    ),
    ("slice.Tensor", slice),
    ("select.int", select),
    ("diagonal.default", diagonal),
    ("split.Tensor unsafe_split.Tensor split_with_sizes.default unsafe_split_with_sizes.default", split),
    ("unbind.int", unbind),
];

pub fn find(name: &str) -> Option<Offsets> {
    VIEWS.iter().find(|(names, _)| names.split_ascii_whitespace().any(|known| known == name)).map(|row| row.1)
}

/// An index that counts from the end if it is negative.
fn wrapped(index: Size, size: &Size) -> Or<Size> {
    match index.decide() {
        Some(nonnegative) => Ok(if nonnegative { index } else { index + size }),
        None => Err(Refusal("the sign of an index is not known")),
    }
}

/// An index into an axis of `size`. Tracing cannot check one that depends on data, so that is left to eager mode.
pub fn selected(index: Size, size: &Size) -> Or<Size> {
    let index = wrapped(index, size)?;
    Refusal("its index may be out of range").unless(index.is_within(size)).map(|()| index)
}

/// The first index of a slice of an axis of `size`.
pub fn slice_start(site: &Site, place: usize, size: &Size) -> Or<Size> {
    let start = site.optional(place, Site::size)?.unwrap_or(Size::ZERO);
    Ok(wrapped(start, size)?.greater(&Size::ZERO).lesser(size))
}

/// The size and the stride of the first argument along the axis that another names.
fn along<'a>(site: &Site<'a>, place: usize) -> Or<(usize, &'a Size, &'a Size)> {
    let (_, ty) = site.typed(0)?;
    let axis = site.axis(place, ty.sizes.len())?;
    ty.sizes.get(axis).zip(ty.strides.get(axis)).map(|(size, stride)| (axis, size, stride)).ok_or(Refusal::FORM)
}

fn slice(site: &Site) -> Or<Vec<Size>> {
    let (_, size, stride) = along(site, 1)?;
    Ok(vec![slice_start(site, 2, size)? * stride])
}

fn select(site: &Site) -> Or<Vec<Size>> {
    let (_, size, stride) = along(site, 1)?;
    Ok(vec![selected(site.size(2)?, size)? * stride])
}

fn diagonal(site: &Site) -> Or<Vec<Size>> {
    let offset = site.int(1)?;
    Ok(vec![if offset >= 0 { along(site, 3)?.2 * offset } else { -along(site, 2)?.2 * offset }])
}

fn split(site: &Site) -> Or<Vec<Size>> {
    let ((axis, _, stride), mut next) = (along(site, 2)?, Size::ZERO);
    let starts = site.results.iter().map(|part| {
        let end = &next + &part.sizes[axis] * stride;
        std::mem::replace(&mut next, end)
    });
    Ok(starts.collect())
}

fn unbind(site: &Site) -> Or<Vec<Size>> {
    let (.., stride) = along(site, 1)?;
    Ok((0..site.results.len() as i64).map(|index| stride * index).collect())
}

//! Lanes picked by their places: a tile and an axis in, a tile of some of its lanes out.

use crate::*;

/// Makes a tile of one axis lie along `axis` of `rank`.
pub fn along(b: &mut Builder, row: ValueId, axis: Axis, rank: usize) -> ValueId {
    (0..rank).filter(|&other| other != axis.0).fold(row, |tile, other| b.expand_dims(tile, Axis(other)))
}

/// The lanes at `places`, a tile of one axis.
pub(super) fn pick(b: &mut Builder, tile: ValueId, axis: Axis, places: ValueId) -> ValueId {
    let shape = b.ty(tile).with_extent(axis, b.ty(places).shape[0]).shape;
    let places = along(b, places, axis, shape.len());
    let index = b.broadcast_to(places, &shape);
    b.gather(tile, index, axis)
}

/// `count` lanes that lie `step` apart, from `first` on.
pub fn strided(b: &mut Builder, tile: ValueId, axis: Axis, first: u32, step: i32, count: u32) -> ValueId {
    let ty = b.ty(tile).clone();
    let (extent, stride) = (ty.shape[axis.0], step.unsigned_abs());
    if step == 1 {
        return if count == extent { tile } else { b.slice(tile, axis, first..first + count) };
    }
    if step > 0 && stride.checked_mul(count) == Some(extent) {
        let mut grouped = ty.with_extent(axis, stride).shape;
        grouped.insert(axis.0, count);
        let groups = b.reshape(tile, &grouped);
        let members = b.slice(groups, Axis(axis.0 + 1), first..first + 1);
        return b.reshape(members, &ty.with_extent(axis, count).shape);
    }
    let (counter, first_place) = (b.iota(count), b.int(DType::I32, first));
    // This is the form of a reversal that back ends turn into shuffles.
    let places = if step == -1 && count == first + 1 && count.is_power_of_two() {
        b.xor(counter, first_place)
    } else {
        let step = b.int(DType::I32, step);
        let distance = b.mul(counter, step);
        b.add(first_place, distance)
    };
    pick(b, tile, axis, places)
}

pub fn flip(b: &mut Builder, tile: ValueId, axis: Axis) -> ValueId {
    let extent = b.ty(tile).shape[axis.0];
    strided(b, tile, axis, extent - 1, -1, extent)
}

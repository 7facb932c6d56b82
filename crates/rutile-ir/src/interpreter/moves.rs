//! Operations that move lanes: tiles in, the same lanes in other places out.

use super::lanes::{Lanes, each};
use crate::*;

/// Applies a `Splat`, `Broadcast`, `Permute`, `Concat` or `Slice` whose result has the type `ty`. Any other operation
/// keeps the order of its lanes.
pub(crate) fn rearrange(function: &Function, op: &Op, ty: &Type, operands: &[&[u64]]) -> Lanes {
    // How many lanes lie within one step along the axis before this one.
    let run = |ty: &Type, axis: usize| ty.shape[axis..].iter().product::<u32>() as usize;
    let mut lanes = Lanes::with_capacity(ty.lanes() as usize);
    match *op {
        Op::Splat(_) => lanes.resize(ty.lanes() as usize, operands[0][0]),
        Op::Broadcast(a) => walk(&mut lanes, operands[0], &ty.shape, &strides(&function.ty(a).shape)),
        Op::Permute(a, ref order) => {
            let strides = strides(&function.ty(a).shape);
            walk(&mut lanes, operands[0], &ty.shape, &order.iter().map(|axis| strides[axis.0]).collect::<Vec<_>>());
        }
        Op::Concat(a, b, Axis(axis)) => {
            let [a, b] = [(a, 0), (b, 1)].map(|(value, index)| operands[index].chunks(run(function.ty(value), axis)));
            a.zip(b).flat_map(|(a, b)| [a, b]).for_each(|part| lanes.extend_from_slice(part));
        }
        Op::Slice(a, Axis(axis), start) => {
            let (first, count) = (start as usize * run(ty, axis + 1), run(ty, axis));
            operands[0]
                .chunks(run(function.ty(a), axis))
                .for_each(|row| lanes.extend_from_slice(&row[first..][..count]));
        }
        _ => lanes.extend_from_slice(operands[0]),
    }
    lanes
}

/// The lanes of `source`, of type `from`, that `index` picks for a result of type `to`.
pub(crate) fn pick(source: &[u64], index: &[u64], [from, to]: [&Type; 2], Axis(axis): Axis) -> Lanes {
    let inner = to.shape[axis + 1..].iter().product::<u32>() as usize;
    let [extent, count] = [from, to].map(|ty| ty.shape[axis] as usize);
    each(index.len(), |i| {
        source[(i / inner / count * extent + (index[i] as usize).min(extent - 1)) * inner + i % inner]
    })
}

/// Row-major strides, zero along an axis of extent 1 so that a broadcast repeats it.
fn strides(shape: &[u32]) -> Vec<usize> {
    let stride = |axis: usize| if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product::<u32>() as usize };
    (0..shape.len()).map(stride).collect()
}

/// Appends the tile of `shape` that steps through `source` by `strides`.
fn walk(lanes: &mut Lanes, source: &[u64], shape: &[u32], strides: &[usize]) {
    match (shape, strides) {
        (&[extent], [0]) => lanes.resize(lanes.len() + extent as usize, source[0]),
        (&[extent], [1]) => lanes.extend_from_slice(&source[..extent as usize]),
        (&[extent], &[stride]) => lanes.extend((0..extent as usize).map(|index| source[index * stride])),
        (&[extent, ref shape @ ..], &[stride, ref strides @ ..]) => {
            (0..extent as usize).for_each(|index| walk(lanes, &source[index * stride..], shape, strides));
        }
        _ => lanes.push(source[0]),
    }
}

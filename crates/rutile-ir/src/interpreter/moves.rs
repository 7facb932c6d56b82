//! Operations that move lanes: tiles in, the same lanes in other places out.

use super::lanes::{Lanes, each};
use crate::*;

/// Applies an operation that moves lanes, or gives `None` for another. `lanes` gives the lanes of an operand.
pub(super) fn rearrange<'a>(
    function: &Function,
    op: &Op,
    ty: &Type,
    lanes: impl Fn(ValueId) -> &'a [u64],
) -> Option<Lanes> {
    // How many lanes lie from one step along the axis before this one to the next.
    let run = |ty: &Type, axis: usize| ty.shape[axis..].iter().product::<u32>() as usize;
    Some(match *op {
        Op::Splat(a) => vec![lanes(a)[0]; ty.lanes() as usize],
        Op::ExpandDims(a, _) | Op::Reshape(a) => lanes(a).to_vec(),
        Op::Broadcast(a) => gather(lanes(a), &ty.shape, &strides(&function.ty(a).shape)),
        Op::Permute(a, ref order) => {
            let strides = strides(&function.ty(a).shape);
            gather(lanes(a), &ty.shape, &order.iter().map(|axis| strides[axis.0]).collect::<Vec<_>>())
        }
        Op::Concat(a, b, Axis(axis)) => {
            let [a, b] = [a, b].map(|value| lanes(value).chunks(run(function.ty(value), axis)));
            a.zip(b).flat_map(|(a, b)| [a, b]).collect::<Vec<_>>().concat()
        }
        Op::Slice(a, Axis(axis), start) => {
            let rows = lanes(a).chunks(run(function.ty(a), axis));
            let (first, count) = (start as usize * run(ty, axis + 1), run(ty, axis));
            rows.map(|row| &row[first..][..count]).collect::<Vec<_>>().concat()
        }
        _ => return None,
    })
}

/// The lanes of `source`, of type `from`, that `index` picks for a result of type `to`.
pub(super) fn pick(source: &[u64], index: &[u64], [from, to]: [&Type; 2], Axis(axis): Axis) -> Lanes {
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

/// The tile of `shape` that steps through `source` by `strides`.
fn gather(source: &[u64], shape: &[u32], strides: &[usize]) -> Lanes {
    let mut places = vec![0];
    for (&extent, &stride) in shape.iter().zip(strides) {
        let (outer, extent) = (&places[..], extent as usize);
        places = each(outer.len() * extent, |i| outer[i / extent] + (i % extent * stride) as u64);
    }
    let places = &places[..];
    each(places.len(), |i| source[places[i] as usize])
}

//! The index of an element: its coordinates side by side in one number, the last axis in the lowest bits.
//!
//! Each axis takes whole bits, so an extent that is no power of two is padded. Registers hold arbitrary values for
//! the padding; accesses and assertions mask it off, and folds skip it.

use rutile_ir::{Axis, Function, Op, Shape, ValueId};

use super::linear::{LinearMap, bits_of, low_bits};

fn extent_bits(extent: u32) -> u32 {
    extent.next_power_of_two().ilog2()
}

pub fn bits(shape: &[u32]) -> u32 {
    shape.iter().map(|&extent| extent_bits(extent)).sum()
}

/// The bits of an index that hold the coordinate along `axis`.
pub fn axis_mask(shape: &[u32], axis: Axis) -> u32 {
    low_bits(extent_bits(shape[axis.0])) << bits(&shape[axis.0 + 1..])
}

/// The bits in which the indices of an aligned group of `length` elements along `axis` differ.
pub fn group_mask(shape: &[u32], axis: Axis, length: u32) -> u32 {
    bits_of(axis_mask(shape, axis)).take(length.ilog2() as usize).sum()
}

pub fn axes(shape: &[u32]) -> impl DoubleEndedIterator<Item = Axis> + use<> {
    (0..shape.len()).map(Axis)
}

/// Whether reshaping from one shape to the other keeps each element's index, as it does unless padding moves.
fn pad_alike(a: &[u32], b: &[u32]) -> bool {
    let merged = |shape: &[u32]| {
        let mut merged = Shape::new();
        for &extent in shape.iter().filter(|&&extent| extent > 1) {
            match merged.last_mut() {
                Some(outer) if extent.is_power_of_two() => *outer *= extent,
                _ => merged.push(extent),
            }
        }
        merged
    };
    merged(a) == merged(b)
}

/// If `result` only shows the elements of another value: that value, and the map from the result's index to its.
pub fn view(function: &Function, result: ValueId) -> Option<(ValueId, LinearMap)> {
    let shape = &function.ty(result).shape;
    let by_axis = |source: ValueId, source_axis: &dyn Fn(Axis) -> Axis| {
        let images = axes(shape).rev().flat_map(|axis| {
            let images = bits_of(axis_mask(&function.ty(source).shape, source_axis(axis)));
            images.chain(std::iter::repeat(0)).take(extent_bits(shape[axis.0]) as usize)
        });
        (source, images.collect())
    };
    match *function.defining_op(result)? {
        Op::Splat(source) => Some((source, (0..bits(shape)).map(|_| 0).collect())),
        Op::Broadcast(source) => Some(by_axis(source, &|axis| axis)),
        Op::Permute(source, ref order) => Some(by_axis(source, &|axis| order[axis.0])),
        Op::ExpandDims(source, _) | Op::Reshape(source) if pad_alike(shape, &function.ty(source).shape) => {
            Some((source, LinearMap::identity(bits(shape))))
        }
        _ => None,
    }
}

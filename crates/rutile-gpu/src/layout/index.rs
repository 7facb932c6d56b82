//! The index of an element: its coordinates side by side in one number, the last axis in the lowest bits.
//!
//! Each axis takes whole bits, so an extent that is no power of two is padded. Registers hold arbitrary values for
//! the padding; accesses and assertions mask it off, and folds skip it.

use rutile_ir::{Axis, BinaryOp, Function, Op, Shape, ValueId};

use super::linear::{LinearMap, bits_of, deposit, extract, low_bits};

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

/// The map from the index of one shape to that of another, along whose axes the coordinates wrap.
fn wrapping(shape: &[u32], source: &[u32], source_axis: impl Fn(Axis) -> Axis) -> LinearMap {
    let images = axes(shape).rev().flat_map(|axis| {
        let images = bits_of(axis_mask(source, source_axis(axis)));
        images.chain(std::iter::repeat(0)).take(extent_bits(shape[axis.0]) as usize)
    });
    images.collect()
}

/// If `result` is a concatenation whose second part starts at a multiple of its padded extent: each part, and the map
/// from the result's index to the part's.
pub fn parts(function: &Function, result: ValueId) -> Option<[(ValueId, LinearMap); 2]> {
    let Op::Concat(first, second, axis) = *function.defining_op(result)? else { return None };
    let shape = |value| &function.ty(value).shape;
    let is_aligned = shape(first)[axis.0].is_multiple_of(shape(second)[axis.0].next_power_of_two());
    is_aligned.then(|| [first, second].map(|part| (part, wrapping(shape(result), shape(part), |axis| axis))))
}

/// If `result` is a slice that starts at a multiple of its padded extent: the bits of the source's index that it
/// fixes, and their values.
pub fn fixed_by_slice(function: &Function, result: ValueId) -> Option<(u32, u32)> {
    let Op::Slice(source, axis, start) = *function.defining_op(result)? else { return None };
    let (shape, extent) = (&function.ty(source).shape, function.ty(result).shape[axis.0].next_power_of_two());
    let along = axis_mask(shape, axis);
    start.is_multiple_of(extent).then(|| (along & !group_mask(shape, axis, extent), deposit(start, along)))
}

/// If `result` is a gather whose indices are its own coordinates xor a constant, as in a sorting network or a flip:
/// the bits in which an element's index differs from its source's.
pub fn flipped_by_gather(function: &Function, result: ValueId) -> Option<u32> {
    let Op::Gather { source, index, axis } = *function.defining_op(result)? else { return None };
    let shape = &function.ty(result).shape;
    let along = axis_mask(shape, axis);
    let (map, constant) = affine(function, index, 0).filter(|_| *shape == function.ty(source).shape)?;
    let is_coordinate = bits_of(low_bits(bits(shape))).all(|bit| map.apply(bit) == extract(bit, along));
    is_coordinate.then(|| deposit(constant, along))
}

/// An `i32` tile as a linear map of the index, xor a constant.
fn affine(function: &Function, value: ValueId, depth: u32) -> Option<(LinearMap, u32)> {
    const MAX_DEPTH: u32 = 8;
    let inner = |operand| if depth < MAX_DEPTH { affine(function, operand, depth + 1) } else { None };
    if let Some((source, view)) = view(function, value) {
        return inner(source).map(|(map, constant)| (view.then(&map), constant));
    }
    let (op, a, b) = match *function.defining_op(value)? {
        Op::Const(scalar) => return Some((LinearMap::default(), scalar.bits() as u32)),
        Op::Iota => return Some((LinearMap::identity(bits(&function.ty(value).shape)), 0)),
        Op::Binary(op, a, b) => (op, inner(a)?, inner(b)?),
        _ => return None,
    };
    // A subtraction from a constant that has every bit of the other side borrows nothing.
    let is_xor = op == BinaryOp::Xor || (op == BinaryOp::Sub && a.0.reach() == 0 && (b.0.reach() | b.1) & !a.1 == 0);
    is_xor.then(|| (a.0.images().iter().zip(b.0.images()).map(|(a, b)| a ^ b).collect(), a.1 ^ b.1))
}

/// If `result` only shows the elements of another value: that value, and the map from the result's index to its.
pub fn view(function: &Function, result: ValueId) -> Option<(ValueId, LinearMap)> {
    let shape = &function.ty(result).shape;
    let by_axis = |source: ValueId, source_axis: &dyn Fn(Axis) -> Axis| {
        (source, wrapping(shape, &function.ty(source).shape, source_axis))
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

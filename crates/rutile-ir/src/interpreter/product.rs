//! Matrix products: three tiles in, one out.
//!
//! Sums are formed in `f64` and rounded once. That holds every sum of `i8` products exactly.

use super::lanes::{Lanes, each};
use crate::*;

/// How many sums of a row are worked on together.
const STRIP: usize = 16;

type Tile<'a> = (&'a Type, &'a [u64]);

pub(super) fn dot([a, b, acc]: [Tile; 3]) -> Lanes {
    let last = |(ty, _): Tile, back: usize| ty.shape[ty.rank() - 1 - back] as usize;
    let (rows, depth, columns) = (last(a, 1), last(a, 0), last(b, 0));
    let (left, right, mut sums) = (numbers(a), numbers(b), numbers(acc));
    for (row, (sums, factors)) in sums.chunks_mut(columns).zip(left.chunks(depth)).enumerate() {
        let right = &right[row / rows * depth * columns..];
        let (strips, rest) = sums.as_chunks_mut::<STRIP>();
        for (index, strip) in strips.iter_mut().enumerate() {
            // A copy of a known length stays in registers.
            let mut local = *strip;
            add_products(&mut local, factors, &right[index * STRIP..], columns);
            *strip = local;
        }
        if !rest.is_empty() {
            add_products(rest, factors, &right[columns - columns % STRIP..], columns);
        }
    }
    let dtype = acc.0.dtype();
    match dtype {
        DType::F32 => each(sums.len(), |i| (sums[i] as f32).to_bits().into()),
        _ if dtype.is_int() => each(sums.len(), |i| Scalar::int(dtype, sums[i] as i64).bits()),
        _ => each(sums.len(), |i| Scalar::float(dtype, sums[i]).bits()),
    }
}

fn numbers((ty, lanes): Tile) -> Vec<f64> {
    match ty.dtype() {
        DType::F32 => lanes.iter().map(|&bits| f32::from_bits(bits as u32).into()).collect(),
        dtype => lanes.iter().map(|&bits| Scalar::from_bits(dtype, bits).as_f64()).collect(),
    }
}

/// Adds each factor times the start of its row of `terms`. The loops are bare, for the reason that [`each`] gives.
#[inline(always)]
fn add_products(sums: &mut [f64], factors: &[f64], terms: &[f64], pitch: usize) {
    let (count, mut row) = (sums.len(), 0);
    while row < factors.len() {
        let (factor, terms, mut index) = (factors[row], &terms[row * pitch..row * pitch + count], 0);
        while index < count {
            sums[index] += factor * terms[index];
            index += 1;
        }
        row += 1;
    }
}

//! Matrix products: three tiles in, one out.
//!
//! Sums are formed in `f64` and rounded once. That holds every sum of `i8` products exactly.

use super::lanes::{Lanes, each};
use crate::*;

type Tile<'a> = (&'a Type, &'a [u64]);

pub(super) fn dot([a, b, acc]: [Tile; 3]) -> Lanes {
    let last = |(ty, _): Tile, back: usize| ty.shape[ty.rank() - 1 - back] as usize;
    let (rows, depth, columns) = (last(a, 1), last(a, 0), last(b, 0));
    let (left, right, mut sums) = (numbers(a), numbers(b), numbers(acc));
    for (row, (sums, factors)) in sums.chunks_mut(columns).zip(left.chunks(depth)).enumerate() {
        let right = &right[row / rows * depth * columns..];
        for (&factor, terms) in factors.iter().zip(right.chunks(columns)) {
            add_scaled(sums, factor, terms);
        }
    }
    let dtype = acc.0.dtype();
    each(sums.len(), |i| {
        if dtype.is_int() { Scalar::int(dtype, sums[i] as i64) } else { Scalar::float(dtype, sums[i]) }.bits()
    })
}

fn numbers((ty, lanes): Tile) -> Vec<f64> {
    let dtype = ty.dtype();
    lanes.iter().map(|&bits| Scalar::from_bits(dtype, bits).as_f64()).collect()
}

/// A bare loop, for the reason that [`each`] gives.
fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    let (count, mut index) = (sums.len(), 0);
    while index < count {
        sums[index] += factor * terms[index];
        index += 1;
    }
}

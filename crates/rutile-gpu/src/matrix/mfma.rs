//! From a product's shape to the instruction of AMD's matrix cores that computes it, and the layouts of its tiles.
//!
//! In a `v_mfma` the low bits of a lane's number choose a row of A and a column of B and of the result, and the high
//! bits choose a run of `k` and a run of the result's rows. The product is computed transposed, with the factors
//! swapped, so that a thread's sums are neighbours along a row of the tile. They are then stored as vectors, and lie
//! where a second product wants its left factor.

use rutile_ir::{Cdna, DType, Precision};

use super::fragments::Dims;
use crate::layout::Threads;
use crate::layout::linear::bits_of;
use crate::layout::swizzle::MAX_VECTOR_BYTES;
use crate::thread::amd::MfmaShape;

const WAVE_THREADS: u32 = 64;

/// The instruction for factors of these types, unless they are too shallow for any. The larger one reads half as many
/// factors for its work, and is taken where it leaves no wave idle.
///
/// Neither generation multiplies these 8-bit floats, so they are widened: to `bf16` where an `f16` would be a subnormal
/// that the hardware drops. Only gfx942 has `tf32`.
pub fn shape(
    generation: Cdna,
    (factors, precision): ([DType; 2], Precision),
    dims: Dims,
    threads: Threads,
    whole_rows: bool,
) -> Option<MfmaShape> {
    let (factor, each) = match (factors[0], generation) {
        (DType::F8E4M3, _) | (DType::F8E5M2, Cdna::Gfx942) if factors[0] == factors[1] => (DType::F16, 4),
        (narrow, _) if narrow.is_fp8() => (DType::BF16, 4),
        (factor @ (DType::F16 | DType::BF16), _) | (factor @ DType::I8, Cdna::Gfx90a) => (factor, 4),
        (DType::I8, Cdna::Gfx942) => (DType::I8, 8),
        (DType::F32, Cdna::Gfx942) if precision == Precision::Tf32 => (DType::F32, 2),
        (factor @ (DType::F32 | DType::F64), _) => (factor, 1),
        _ => return None,
    };
    let blocks = dims.batch * (dims.m / 32) * if whole_rows { (dims.n / 32).min(1) } else { dims.n / 32 };
    let edges = match factor {
        DType::F64 => &[16][..],
        _ if blocks >> threads.warp_bits > 0 => &[32],
        _ => &[16, 32],
    };
    let mut shapes =
        edges.iter().map(|&edge| MfmaShape { generation, factor, edge, depth: each * WAVE_THREADS / edge });
    shapes.find(|shape| shape.depth <= dims.k)
}

/// How many runs of `k`, and of a row of sums, the lanes of a wave tell apart.
fn runs(shape: MfmaShape) -> u32 {
    WAVE_THREADS / shape.edge
}

/// How many of each factor's elements a lane gives one instruction.
pub fn each(shape: MfmaShape) -> u32 {
    shape.depth / runs(shape)
}

/// How many neighbours along a row of sums a lane holds.
fn run_of_sums(shape: MfmaShape) -> u32 {
    if shape.factor == DType::F64 { 1 } else { 4 }
}

/// The images of the lanes in a tile whose index `at` gives from a place along and across the runs of `length`.
fn lanes(shape: MfmaShape, length: u32, at: impl Fn(u32, u32) -> u32) -> Vec<u32> {
    let across = bits_of(shape.edge - 1).map(|line| at(0, line));
    across.chain(bits_of(runs(shape) - 1).map(|run| at(run * length, 0))).collect()
}

pub fn sum_lanes(shape: MfmaShape, dims: Dims) -> Vec<u32> {
    lanes(shape, run_of_sums(shape), |n, m| dims.sum(m, n))
}

/// The columns of a block that are told apart by the registers of an instruction's result, in their order.
pub fn sum_columns(shape: MfmaShape) -> u32 {
    (shape.edge - 1) & !((runs(shape) - 1) * run_of_sums(shape))
}

/// The terms of a sum may come in any order, so a lane takes as long a run of `k` as one access reads, and hands it
/// to several instructions. A left factor that `is_computed` may be the sums of another product, and keeps their runs.
pub fn run_of_factors(shape: MfmaShape, dims: Dims, is_computed: bool) -> u32 {
    let wanted = if is_computed { run_of_sums(shape) } else { MAX_VECTOR_BYTES / shape.factor.bytes() };
    wanted.clamp(each(shape), dims.k / runs(shape))
}

pub fn factor_lanes(shape: MfmaShape, dims: Dims, length: u32) -> [Vec<u32>; 2] {
    [lanes(shape, length, |k, m| dims.a(m, k)), lanes(shape, length, |k, n| dims.b(k, n))]
}

#[cfg(test)]
mod tests {
    use rutile_ir::GpuArch;

    use super::*;

    /// `conformance/mfma_layouts.py` describes the table, and checks it against Triton.
    #[test]
    fn instructions_and_lanes_are_those_that_triton_chooses() {
        for line in include_str!("triton_mfma.txt").lines() {
            let numbers = |part: &str| part.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<u32>>();
            let (words, parts): (Vec<_>, Vec<_>) =
                (line.split(' ').collect(), line.split(" | ").map(numbers).collect());
            let (&[m, n, k, warps, _], &[edge, _, depth, length]) = (&parts[0][..], &parts[1][..]) else {
                panic!("{line}")
            };
            let Some(GpuArch::Amd(generation)) = GpuArch::from_name(words[0]) else { panic!("{line}") };
            let factor = DType::ALL.into_iter().find(|dtype| dtype.name() == words[1].trim_start_matches('t')).unwrap();
            let precision = Precision::from_name(words[1]).unwrap_or(Precision::Ieee);
            let (dims, threads) = (Dims { batch: 1, m, n, k }, Threads { lane_bits: 6, warp_bits: warps.ilog2() });
            let chosen = shape(generation, ([factor; 2], precision), dims, threads, false).unwrap();
            assert_eq!(chosen, MfmaShape { generation, factor, edge, depth }, "{line}");
            assert_eq!(sum_lanes(chosen, dims), parts[2], "{line}");
            assert_eq!(factor_lanes(chosen, dims, length), parts[3..], "{line}");
        }
    }
}

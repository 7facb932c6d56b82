//! From a product's shape to the unit that computes it, and the layouts of its three tiles.
//!
//! Tensor cores fix which lane holds which element (PTX ISA, "Matrix Fragments for mma.m16n8k16" and its siblings).
//! A tile with fewer rows or columns than an instruction lacks those index bits, and so fills it with copies.

use rutile_ir::{DType, Function, GpuArch, GpuTarget, Op, Precision};

use super::mfma;
use crate::layout::linear::{LinearMap, bits_of, low_bits};
use crate::layout::{Layout, Threads, index};
use crate::thread::amd::MfmaShape;
use crate::thread::nvidia::Factor;

/// The rows of one `mma`, and of one `wgmma`, which the four warps of a warpgroup share.
pub const WARP_ROWS: u32 = 16;
pub const WARPGROUP_ROWS: u32 = 64;
pub const WARPGROUP_BITS: u32 = 2;
pub const MMA_COLUMNS: u32 = 8;

/// Warpgroups split no finer than a swizzled row of 16-bit elements, so that each starts at the beginning of one.
const WARPGROUP_MIN_COLUMNS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Ordinary multiply-adds, of factors that have the accumulator's type.
    Scalar,
    Mma(Factor),
    Wgmma([Factor; 2]),
    Mfma(MfmaShape),
}

/// The padded extents of `[batch, m, k] x [batch, k, n]`, and the indices of its tiles. Coordinates wrap.
#[derive(Clone, Copy)]
pub struct Dims {
    pub batch: u32,
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

impl Dims {
    fn of(a: &[u32], b: &[u32]) -> Dims {
        let from_end = |shape: &[u32], back: usize| shape.iter().rev().nth(back).map_or(1, |e| e.next_power_of_two());
        Dims { batch: from_end(a, 2), m: from_end(a, 1), k: from_end(a, 0), n: from_end(b, 0) }
    }

    pub fn a(self, m: u32, k: u32) -> u32 {
        m % self.m * self.k + k % self.k
    }

    pub fn b(self, k: u32, n: u32) -> u32 {
        k % self.k * self.n + n % self.n
    }

    pub fn sum(self, m: u32, n: u32) -> u32 {
        m % self.m * self.n + n % self.n
    }

    fn sum_bits(self) -> u32 {
        (self.batch * self.m * self.n).ilog2()
    }

    /// The maps from an element of the result to the first elements of the two factors that go into it.
    pub fn to_factors(self) -> [LinearMap; 2] {
        let of_a = |at: u32| at / self.n * self.k;
        let of_b = |at: u32| at / (self.m * self.n) * self.k * self.n + at % self.n;
        [bits_of(low_bits(self.sum_bits())).map(of_a).collect(), bits_of(low_bits(self.sum_bits())).map(of_b).collect()]
    }

    /// The index bits of each factor along `k`, and along its own axis.
    pub fn masks(self) -> [[u32; 2]; 2] {
        [[self.a(0, !0), self.a(!0, 0)], [self.b(!0, 0), self.b(0, !0)]]
    }
}

fn factor(dtype: DType, precision: Precision) -> Option<Factor> {
    Some(match dtype {
        DType::F16 => Factor::F16,
        DType::BF16 => Factor::BF16,
        DType::F32 if precision == Precision::Tf32 => Factor::Tf32,
        DType::I8 => Factor::I8,
        DType::F8E4M3 => Factor::E4M3,
        DType::F8E5M2 => Factor::E5M2,
        _ => return None,
    })
}

/// The fastest unit for a `Dot`. For 8-bit floats, `Mma` and `Mfma` name the type that they must first be widened to.
pub fn unit(
    function: &Function,
    op: &Op,
    threads: Threads,
    target: &GpuTarget,
    whole_rows: bool,
) -> Option<(Unit, Dims)> {
    let Op::Dot { a, b, precision, .. } = *op else { return None };
    let dims = Dims::of(&function.ty(a).shape, &function.ty(b).shape);
    if let GpuArch::Amd(generation) = target.arch {
        let shape = mfma::shape(
            generation,
            ([a, b].map(|factor| function.ty(factor).dtype()), precision),
            dims,
            threads,
            whole_rows,
        );
        return Some((shape.map_or(Unit::Scalar, Unit::Mfma), dims));
    }
    let [Some(left), Some(right)] = [a, b].map(|operand| factor(function.ty(operand).dtype(), precision)) else {
        return Some((Unit::Scalar, dims));
    };
    let fills_warpgroups = threads.warp_bits >= WARPGROUP_BITS && dims.m >= WARPGROUP_ROWS && dims.n >= 2 * MMA_COLUMNS;
    let of_warps = if matches!(left, Factor::E4M3 | Factor::E5M2) { Factor::F16 } else { left };
    let unit = if target.arch == GpuArch::Nvidia(90) && fills_warpgroups && dims.batch == 1 && dims.k >= left.depth() {
        Unit::Wgmma([left, right])
    } else if dims.k >= of_warps.depth() {
        Unit::Mma(of_warps)
    } else {
        Unit::Scalar
    };
    Some((unit, dims))
}

/// Hands out the highest bits of the result's batch, rows and columns, for as long as a share keeps `least` rows and
/// columns. Unless rows are to stay `whole`, it halves the longer side, so that a share reads the fewest factors.
fn shares(dims: Dims, least: [u32; 2], whole: bool) -> impl Iterator<Item = u32> {
    let Dims { mut batch, mut m, mut n, .. } = dims;
    std::iter::from_fn(move || {
        if batch > 1 {
            batch /= 2;
            Some(batch * dims.m * dims.n)
        } else if m > least[0] && (whole || m >= n || n <= least[1]) {
            m /= 2;
            Some(dims.sum(m, 0))
        } else {
            n /= 2;
            (n >= least[1]).then_some(n)
        }
    })
}

/// `whole_rows` asks that a row stay within one warp, so that it can be reduced or multiplied again where it lies.
pub fn accumulator(unit: Unit, dims: Dims, threads: Threads, whole_rows: bool) -> Layout {
    let lanes = [dims.sum(0, 2), dims.sum(0, 4), dims.sum(1, 0), dims.sum(2, 0), dims.sum(4, 0)];
    let order: Vec<u32> = match unit {
        Unit::Scalar => {
            let mut bits: Vec<_> = shares(dims, [1, 1], false).take(threads.bits() as usize).collect();
            // Lanes differ in columns where they can, and stay clear of the lowest, which make a vector.
            bits.sort();
            let columns = bits.iter().filter(|&&bit| bit < dims.n).count() as u32;
            let lowest = (dims.n >> columns).min(4);
            (0..columns).for_each(|place| bits[place as usize] = lowest << place);
            bits
        }
        Unit::Mma(_) => lanes.into_iter().chain(shares(dims, [WARP_ROWS, MMA_COLUMNS], whole_rows)).collect(),
        Unit::Mfma(shape) => {
            mfma::sum_lanes(shape, dims).into_iter().chain(shares(dims, [shape.edge; 2], whole_rows)).collect()
        }
        Unit::Wgmma(_) => {
            let warpgroups = shares(dims, [WARPGROUP_ROWS, WARPGROUP_MIN_COLUMNS], true);
            lanes.into_iter().chain([dims.sum(WARP_ROWS, 0), dims.sum(2 * WARP_ROWS, 0)]).chain(warpgroups).collect()
        }
    };
    Layout::new(threads, dims.sum_bits(), order)
}

/// A `wgmma` of any type takes any multiple of 16 columns, so it skips most padding unless warpgroups split the columns.
pub fn live_columns(unit: Unit, dims: Dims, accumulator: &Layout, right: &[u32]) -> u32 {
    match (unit, right.last()) {
        (Unit::Wgmma(_), Some(columns)) if accumulator.warp_mask() & dims.sum(0, !0) == 0 => {
            columns.next_multiple_of(2 * MMA_COLUMNS)
        }
        _ => dims.n,
    }
}

/// The layouts in which the unit takes the factors from registers. `is_computed` says that the left one is not loaded.
pub fn factors(unit: Unit, dims: Dims, threads: Threads, accumulator: &Layout, is_computed: bool) -> [Layout; 2] {
    let bits = [dims.m, dims.n].map(|extent| index::bits(&[dims.batch, extent, dims.k]));
    let maps = dims.to_factors();
    let [a, b] = [0, 1].map(|side| accumulator.through(&maps[side], bits[side]));
    let [a_lanes, b_lanes] = match unit {
        Unit::Scalar => return [a, b],
        Unit::Mma(factor) | Unit::Wgmma([factor, _]) => {
            let word = factor.depth() / 8;
            [
                vec![dims.a(0, word), dims.a(0, 2 * word), dims.a(1, 0), dims.a(2, 0), dims.a(4, 0)],
                vec![dims.b(word, 0), dims.b(2 * word, 0), dims.b(0, 1), dims.b(0, 2), dims.b(0, 4)],
            ]
        }
        Unit::Mfma(shape) => mfma::factor_lanes(shape, dims, mfma::run_of_factors(shape, dims, is_computed)),
    };
    [(a_lanes, a), (b_lanes, b)]
        .map(|(lanes, held)| Layout::new(threads, held.index_bits(), lanes.into_iter().chain(held.warps().to_vec())))
}

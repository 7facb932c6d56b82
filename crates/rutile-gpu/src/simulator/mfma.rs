//! AMD's matrix instructions: where they find their elements, by the formulas that AMD's Matrix Instruction Calculator
//! gives under "Matrix element to register mapping", and what they sum.
//!
//! AMD does not document how a sum of 16-bit floats' products is rounded, nor how `xf32` shortens a factor. Here each
//! instruction rounds once, and a factor is cut off.

use half::{bf16, f16};
use rutile_ir::{Cdna, DType};

use super::Machine;
use super::arithmetic::{single, single_bits};
use super::execute::Issue;
use super::registers::Lanes;
use crate::thread::amd::{Mfma, MfmaShape};

const WAVE_THREADS: usize = 64;

/// Whether the generation has the instruction, with this many registers.
pub(super) fn exists(Mfma { shape, d, a, b, c }: &Mfma) -> bool {
    let factors = match (shape.generation, shape.factor, shape.edge, shape.depth) {
        (_, DType::F16 | DType::BF16, 32, 8) | (_, DType::F16 | DType::BF16, 16, 16) => 2,
        (_, DType::F32, 32, 2) | (_, DType::F32 | DType::F64, 16, 4) => 1,
        (Cdna::Gfx942, DType::F32, 32, 4) | (Cdna::Gfx942, DType::F32, 16, 8) => 2,
        (Cdna::Gfx90a, DType::I8, 32, 8) | (Cdna::Gfx90a, DType::I8, 16, 16) => 1,
        (Cdna::Gfx942, DType::I8, 32, 16) | (Cdna::Gfx942, DType::I8, 16, 32) => 2,
        _ => return false,
    };
    let sums = if shape.edge == 32 { 16 } else { 4 };
    [a.len(), b.len(), c.len(), d.len()] == [factors, factors, sums, sums]
}

/// The lane, the register and the lowest bit of `A[line][k]`, and likewise of `B[k][line]`.
pub(super) fn factor_place(shape: MfmaShape, line: usize, k: usize) -> (usize, usize, usize) {
    let edge = shape.edge as usize;
    match (shape.factor, shape.generation) {
        (DType::F16 | DType::BF16, _) => (edge * (k / 4) + line, k / 2 % 2, 16 * (k % 2)),
        (DType::I8, Cdna::Gfx90a) => (edge * (k / 4) + line, 0, 8 * (k % 4)),
        (DType::I8, Cdna::Gfx942) => (edge * (k / 8) + line, k / 4 % 2, 8 * (k % 4)),
        _ if shape.is_reduced() => (edge * (k / 2) + line, k % 2, 0),
        _ => (edge * k + line, 0, 0),
    }
}

/// The lane and the register of `C[i][j]` and `D[i][j]`.
pub(super) fn sum_place(shape: MfmaShape, i: usize, j: usize) -> (usize, usize) {
    match (shape.factor, shape.edge) {
        (DType::F64, _) => (16 * (i % 4) + j, i / 4),
        (_, 16) => (16 * (i / 4) + j, i % 4),
        _ => (32 * (i / 4) % 64 + j, 4 * (i / 8) + i % 4),
    }
}

/// The MI200 series counts as zero the subnormal inputs and outputs of its instructions for 16-bit floats (PyTorch's
/// notes, "Numerical accuracy").
fn flushed(shape: MfmaShape, value: f64, least_normal: f64) -> f64 {
    let flushes = shape.generation == Cdna::Gfx90a && shape.factor.is_narrow_float();
    if flushes && value.abs() < least_normal { 0f64.copysign(value) } else { value }
}

fn factor_value(shape: MfmaShape, bits: u64) -> f64 {
    match shape.factor {
        DType::F16 => flushed(shape, f16::from_bits(bits as u16).to_f64(), f16::MIN_POSITIVE.to_f64()),
        DType::BF16 => flushed(shape, bf16::from_bits(bits as u16).to_f64(), bf16::MIN_POSITIVE.to_f64()),
        DType::F32 if shape.is_reduced() => single(bits & !0x1fff).into(),
        DType::F32 => single(bits).into(),
        DType::I8 => (bits as i8).into(),
        _ => f64::from_bits(bits),
    }
}

/// The bits of `sum + row * column`.
fn multiply_add(shape: MfmaShape, row: &[f64], column: &[f64], sum: u64) -> u64 {
    let terms = row.iter().zip(column);
    match shape.factor {
        DType::F64 => terms.fold(f64::from_bits(sum), |sum, (a, b)| a.mul_add(*b, sum)).to_bits(),
        DType::F32 => single_bits(terms.fold(single(sum), |sum, (&a, &b)| (a as f32).mul_add(b as f32, sum))),
        DType::I8 => terms.fold(sum as i32, |sum, (a, b)| sum.wrapping_add((a * b) as i32)) as u32 as u64,
        _ => {
            let flush = |value| flushed(shape, value, f32::MIN_POSITIVE.into());
            single_bits(flush(terms.fold(flush(single(sum).into()), |sum, (a, b)| sum + a * b)) as f32)
        }
    }
}

impl Machine<'_> {
    pub(super) fn mfma(&self, &Mfma { shape, ref a, ref d, .. }: &Mfma, issue: &Issue) -> Vec<Lanes> {
        let (factors, initial) = issue.sources.split_at(2 * a.len());
        let (mut sums, edge, depth) = (self.sums(initial, d.len()), shape.edge as usize, shape.depth as usize);
        for wave in issue.threads.chunks(WAVE_THREADS) {
            let lines = |regs: &[Lanes]| -> Vec<f64> {
                let places = (0..edge * depth).map(|at| factor_place(shape, at / depth, at % depth));
                places.map(|(lane, register, bit)| factor_value(shape, regs[register].get(wave[lane]) >> bit)).collect()
            };
            let (rows, columns) = (lines(&factors[..a.len()]), lines(&factors[a.len()..]));
            for (i, row) in rows.chunks(depth).enumerate() {
                for (j, column) in columns.chunks(depth).enumerate() {
                    let (lane, register) = sum_place(shape, i, j);
                    let sum = &mut sums[register][wave[lane]];
                    *sum = multiply_add(shape, row, column, *sum);
                }
            }
        }
        sums.into_iter().map(Lanes::each).collect()
    }
}

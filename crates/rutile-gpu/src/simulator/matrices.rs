//! Where the matrix instructions find their elements, in registers and in shared memory (PTX ISA, "Matrix Fragments
//! for mma.m16n8k16" and its siblings, "ldmatrix", and "Shared Memory Matrix Layout" of `wgmma`).
//!
//! A row of `a` and a column of `b` always have 32 bytes, so the layouts are stated in bytes, for every type at once.

use super::copies::{CHUNK_BYTES, swizzled};
use super::execute::Issue;
use super::memory::{Access, Place};
use super::order::Agent;
use super::races::Read;
use super::registers::Lanes;
use super::tensor_cores::Line;
use super::{Machine, Stop, WARPGROUP_THREADS};
use crate::thread::Address;
use crate::thread::nvidia::{Factor, Left, Mma, Wgmma};

const WARP_THREADS: usize = 32;

/// The lines that a warp holds, eight for each two registers. Four neighbouring threads hold one: its first half in
/// the first half of the registers, four bytes in each thread, and the rest in the second.
fn lines_in_registers(factor: Factor, regs: &[Lanes], warp: &[usize]) -> Vec<Line> {
    let line = |line: usize| {
        let word = |word: usize| regs[line / 8 + word / 4 * regs.len() / 2].get(warp[line % 8 * 4 + word % 4]) as u32;
        Line::new(factor, &std::array::from_fn(|byte| word(byte / 4).to_le_bytes()[byte % 4]))
    };
    (0..4 * regs.len()).map(line).collect()
}

/// Adds the product of a warp's 16 rows with any columns to its accumulators, four of which cover eight columns.
fn accumulate(rows: &[Line], columns: &[Line], sums: &mut [Vec<u64>], warp: &[usize]) {
    for (index, sum) in sums.iter_mut().enumerate() {
        for (lane, &thread) in warp.iter().enumerate() {
            let (row, column) = (lane / 4 + index / 2 % 2 * 8, index / 4 * 8 + lane % 4 * 2 + index % 2);
            sum[thread] = rows[row].multiply_add(&columns[column], sum[thread]);
        }
    }
}

/// The fields of a matrix descriptor, in bytes (PTX ISA, "Matrix Descriptor Format").
struct Descriptor {
    start: u64,
    leading_offset: u64,
    stride_offset: u64,
    swizzle: u64,
}

impl Descriptor {
    fn new(bits: u64) -> Result<Descriptor, Stop> {
        const FIELDS: u64 = 0xc000_3fff_3fff_3fff;
        if bits & !FIELDS != 0 || bits >> 62 == 0 {
            return Err(
                format!("the matrix descriptor {bits:#018x} has a base offset, stray bits or no swizzle").into()
            );
        }
        let field = |shift: u32| (bits >> shift & 0x3fff) * CHUNK_BYTES;
        Ok(Descriptor {
            start: field(0),
            leading_offset: field(16),
            stride_offset: field(32),
            swizzle: 256 >> (bits >> 62),
        })
    }

    /// Of a byte in one of the rows, which are as long as the swizzle and come in groups of eight.
    fn address(&self, row: u64, byte: u64) -> u64 {
        let along = byte / self.swizzle * self.leading_offset + byte % self.swizzle;
        swizzled(self.start + row / 8 * self.stride_offset + row % 8 * self.swizzle + along, self.swizzle)
    }
}

impl Machine<'_> {
    pub(super) fn sums(&self, initial: &[Lanes], count: usize) -> Vec<Vec<u64>> {
        let sum = |index| initial.get(index).cloned().unwrap_or_else(|| Lanes::uniform(0));
        (0..count)
            .map(sum)
            .map(|sum| (0..self.kernel.cluster_threads() as usize).map(|thread| sum.get(thread)).collect())
            .collect()
    }

    pub(super) fn mma(&self, mma: &Mma, issue: &Issue) -> Vec<Lanes> {
        let (a, b, mut sums) = (&issue.sources[..4], &issue.sources[4..6], self.sums(&issue.sources[6..], 4));
        for warp in issue.threads.chunks(WARP_THREADS) {
            let [rows, columns] = [a, b].map(|regs| lines_in_registers(mma.factor, regs, warp));
            accumulate(&rows, &columns, &mut sums, warp);
        }
        sums.into_iter().map(Lanes::each).collect()
    }

    pub(super) fn wgmma(&mut self, wgmma: &Wgmma, issue: &Issue) -> Result<Vec<Lanes>, Stop> {
        let Wgmma { factors, d, transposed, .. } = wgmma;
        let (initial, operands) = issue.sources.split_at(if wgmma.accumulates { d.len() } else { 0 });
        let ((a, b), mut sums) = (operands.split_at(operands.len() - 1), self.sums(initial, d.len()));
        for threads in issue.threads.chunks(WARPGROUP_THREADS) {
            let warps = threads.chunks(WARP_THREADS);
            let rows = match wgmma.a {
                Left::Shared(_) => self.lines_in_shared(factors[0], &a[0], 64, transposed[0], threads)?,
                Left::Registers(_) => warps.clone().flat_map(|warp| lines_in_registers(factors[0], a, warp)).collect(),
            };
            let columns = self.lines_in_shared(factors[1], &b[0], 2 * d.len(), transposed[1], threads)?;
            warps.zip(rows.chunks(16)).for_each(|(warp, rows)| accumulate(rows, &columns, &mut sums, warp));
        }
        Ok(sums.into_iter().map(Lanes::each).collect())
    }

    /// Each line is a row of shared memory, or if `transposed` a column of 16 rows.
    fn lines_in_shared(
        &mut self,
        factor: Factor,
        descriptors: &Lanes,
        count: usize,
        transposed: bool,
        threads: &[usize],
    ) -> Result<Vec<Line>, Stop> {
        let bits = descriptors.common(threads).ok_or("the threads of a warpgroup have different matrix descriptors")?;
        let (descriptor, agent) = (Descriptor::new(bits)?, Agent::Products(threads[0] / WARPGROUP_THREADS));
        let (rows, row_bytes) = if transposed { (16, 2 * count) } else { (count, 32) };
        let mut lines = vec![[0; 32]; count];
        for run in self.order.alike(threads) {
            let view = self.order.view(agent, run[0]);
            for (row, byte) in (0..rows).flat_map(|row| (0..row_bytes).step_by(16).map(move |byte| (row, byte))) {
                let place = Place::shared(descriptor.address(row as u64, byte as u64), 16);
                let chunk = self.memories.read(&view, place, Read::Private)?.to_le_bytes();
                if transposed {
                    let pairs = lines[byte / 2..].iter_mut().zip(chunk.chunks(2));
                    pairs.for_each(|(line, element)| line[2 * row..][..2].copy_from_slice(element));
                } else {
                    lines[row][byte..][..16].copy_from_slice(&chunk);
                }
            }
        }
        Ok(lines.iter().map(|bytes| Line::new(factor, bytes)).collect())
    }

    /// Eight threads give the rows of each matrix of 8 by 8 halves, and each thread gets two neighbours of a row, or
    /// if `transposed` of a column.
    pub(super) fn load_matrices(
        &mut self,
        address: &Address,
        count: usize,
        transposed: bool,
        issue: &Issue,
    ) -> Result<Vec<Lanes>, Stop> {
        let (access, mut results) = (Access::new(address, &issue.sources[0], 16), self.sums(&[], count));
        for warp in issue.threads.chunks(WARP_THREADS) {
            for (result, givers) in results.iter_mut().zip(warp.chunks(8)) {
                let mut rows = [0; 8];
                for (row, &thread) in rows.iter_mut().zip(givers) {
                    let view = self.order.view(Agent::Warp(thread / WARP_THREADS), thread);
                    *row = self.memories.read(&view, access.of(thread), Read::Private)?;
                }
                let at = |row: usize, column: usize| (rows[row] >> (16 * column)) as u16 as u64;
                let half = |line, along| if transposed { at(along, line) } else { at(line, along) };
                for (lane, &thread) in warp.iter().enumerate() {
                    result[thread] = half(lane / 4, lane % 4 * 2) | half(lane / 4, lane % 4 * 2 + 1) << 16;
                }
            }
        }
        Ok(results.into_iter().map(Lanes::each).collect())
    }

    /// The reverse. Each thread answers for the two neighbours that it gives.
    pub(super) fn store_matrices(&mut self, address: &Address, count: usize, issue: &Issue) -> Result<(), Stop> {
        let access = Access::new(address, &issue.sources[count], 16);
        for warp in issue.threads.chunks(WARP_THREADS) {
            for (words, givers) in issue.sources[..count].iter().zip(warp.chunks(8)) {
                for (lane, &thread) in warp.iter().enumerate() {
                    let (view, row) = (self.order.view(Agent::Thread(thread), thread), access.of(givers[lane / 4]));
                    row.check_alignment(&view)?;
                    let place = Place::shared(row.address + 4 * (lane as u64 % 4), 4);
                    self.memories.write_shared(&view, place, words.get(thread).into())?;
                }
            }
        }
        Ok(())
    }
}

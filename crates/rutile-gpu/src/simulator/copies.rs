//! Asynchronous copies into shared memory (PTX ISA, "cp.async" and "cp.async.bulk.tensor").

use super::execute::Issue;
use super::mbarriers::MBARRIER_BYTES;
use super::memory::{Access, Place};
use super::order::{Agent, View};
use super::races::Read;
use super::{Machine, Stop};
use crate::thread::nvidia::Block;
use crate::thread::{Address, Space, TensorMap};

/// The unit that a swizzle moves, and to which a tensor's address and strides are aligned.
pub(super) const CHUNK_BYTES: u64 = 16;

/// Where a byte of shared memory really lies. A swizzle of 32, 64 or 128 bytes flips one, two or three bits of the
/// chunk's number by those of the 128-byte line's (PTX ISA, "Swizzling Modes").
pub(super) fn swizzled(address: u64, swizzle_bytes: u64) -> u64 {
    address ^ (address / 128 % (swizzle_bytes / CHUNK_BYTES) * CHUNK_BYTES)
}

/// A tensor map with its figures worked out. Lists start at the innermost dimension, and strides are in bytes.
struct Tensor<'a> {
    map: &'a TensorMap,
    base: u64,
    extents: Vec<i128>,
    strides: Vec<i128>,
}

impl<'a> Tensor<'a> {
    /// Checks what `cuTensorMapEncodeTiled` does.
    fn new(map: &'a TensorMap, args: &[u64]) -> Result<Tensor<'a>, Stop> {
        let (size, rank) = (i128::from(map.element_bytes), map.extents.len());
        let extents: Vec<_> = map.extents.iter().map(|extent| extent.evaluate(args).as_int()).collect();
        let outer = map.strides.iter().map(|stride| stride.evaluate(args).as_int() * size);
        let (base, strides) = (map.base.evaluate(args).bits(), [size].into_iter().chain(outer).collect::<Vec<_>>());
        let is_shaped = (1..=5).contains(&rank)
            && (strides.len(), map.block.len()) == (rank, rank)
            && map.block.iter().all(|extent| (1..=256).contains(extent))
            && matches!((map.element_bytes, map.swizzle_bytes), (1 | 2 | 4 | 8, 32 | 64 | 128))
            && map.block[0] * map.element_bytes == map.swizzle_bytes;
        let is_stride = |(&stride, &extent): (&i128, &i128)| {
            extent == 1 || ((0..1 << 40).contains(&stride) && stride % i128::from(CHUNK_BYTES) == 0)
        };
        let is_placed = extents.iter().any(|&extent| extent <= 0)
            || (base.is_multiple_of(CHUNK_BYTES) && strides.iter().zip(&extents).skip(1).all(is_stride));
        match is_shaped && is_placed {
            true => Ok(Tensor { map, base, extents, strides }),
            false => Err(format!("no tensor map at {base:#x} has the strides {strides:?} and is {map:?}").into()),
        }
    }

    /// The address of the first element of a block's row, whose innermost coordinate is taken for zero. `None` if
    /// the row lies outside.
    fn row(&self, corner: &[i128], mut row: u64) -> Option<u64> {
        let mut address = self.base;
        for (axis, &at) in corner.iter().enumerate().skip(1) {
            let block = u64::from(self.map.block[axis]);
            let at = Some(at + i128::from(row % block)).filter(|at| (0..self.extents[axis]).contains(at))?;
            (address, row) = (address.wrapping_add((at * self.strides[axis]) as u64), row / block);
        }
        Some(address)
    }
}

impl Machine<'_> {
    pub(super) fn copy_async(&mut self, to: &Address, from: &Address, size: usize, issue: &Issue) -> Result<(), Stop> {
        let (to, from) = (Access::new(to, &issue.sources[0], size), Access::new(from, &issue.sources[1], size));
        for &thread in issue.threads {
            let view = self.order.view(Agent::Copies(thread), thread);
            let bits = match issue.sources[2].get(thread) {
                0 => 0,
                read if read == size as u64 => self.memories.read(&view, from.of(thread), Read::Coherent)?,
                read => return Err(format!("thread {thread} copies {read} of {size} bytes").into()),
            };
            self.memories.write_shared(&view, to.of(thread), bits)?;
        }
        Ok(())
    }

    pub(super) fn load_block(&mut self, block: &Block, barrier: &Address, issue: &Issue) -> Result<(), Stop> {
        let tensor = Tensor::new(&self.kernel.tensor_maps[block.map], self.args)?;
        let (coordinates, bases) = issue.sources.split_at(block.coordinates.len());
        let (starts, barriers) =
            (Access::new(&block.shared, &bases[0], 0), Access::new(barrier, &bases[1], MBARRIER_BYTES));
        let (row_bytes, rows) = (u64::from(tensor.map.swizzle_bytes), tensor.map.block[1..].iter().product::<u32>());
        for &thread in issue.threads {
            let corner: Vec<i128> = coordinates.iter().map(|at| (at.get(thread) as i32).into()).collect();
            let (start, first_byte) = (starts.of(thread).address, corner[0] * tensor.strides[0]);
            if !start.is_multiple_of(128) || first_byte % i128::from(CHUNK_BYTES) != 0 {
                return Err(format!("the copy of the block at {corner:?} to {start:#x} is misaligned").into());
            }
            let number = self.mbarrier(barriers.of(thread), &[thread])?;
            let view = self.order.view(Agent::Mbarrier(number), thread);
            // The copy reaches its mbarrier through the asynchronous proxy too.
            self.memories.read(&view, barriers.of(thread), Read::Private)?;
            for offset in (0..u64::from(rows) * row_bytes).step_by(CHUNK_BYTES as usize) {
                let byte = first_byte + i128::from(offset % row_bytes);
                let row = tensor.row(&corner, offset / row_bytes);
                let bits = row.map_or(Ok(0), |row| read_chunk(&mut self.memories, &view, &tensor, row, byte))?;
                let place = Place::shared(swizzled(start + offset, row_bytes), CHUNK_BYTES as usize);
                self.memories.write_shared(&view, place, bits)?;
            }
            self.complete_bytes(number, u64::from(rows) * row_bytes, thread)?;
        }
        Ok(())
    }
}

/// The 16 bytes from a byte of a row on, with zeros where they lie outside the tensor.
fn read_chunk(
    memories: &mut super::Memories,
    view: &View,
    tensor: &Tensor,
    row: u64,
    byte: i128,
) -> Result<u128, Stop> {
    let inside = if byte < 0 { 0 } else { (tensor.extents[0] * tensor.strides[0] - byte).clamp(0, 16) as usize };
    let size = if inside == 16 { inside } else { tensor.map.element_bytes as usize };
    (0..inside).step_by(size).try_fold(0, |bits, at| {
        let place = Place { space: Space::Global, address: row.wrapping_add(byte as u64 + at as u64), size };
        Ok(bits | memories.read(view, place, Read::Coherent)? << (8 * at))
    })
}

//! Asynchronous copies to and from shared memory (PTX ISA, "cp.async" and "cp.async.bulk.tensor").

use super::execute::Issue;
use super::mbarriers::MBARRIER_BYTES;
use super::memory::{Access, Place};
use super::order::Agent;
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

/// Sixteen bytes of a block: where they lie in shared memory and in the tensor, and how many lie inside that.
struct Chunk {
    shared: Place,
    address: u64,
    inside: usize,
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

    /// Those of the block that a thread names.
    fn chunks(&self, block: &Block, issue: &Issue, thread: usize) -> Result<Vec<Chunk>, Stop> {
        let (coordinates, bases) = issue.sources.split_at(block.coordinates.len());
        let corner: Vec<i128> = coordinates.iter().map(|at| (at.get(thread) as i32).into()).collect();
        let (start, first_byte) =
            (Access::new(&block.shared, &bases[0], 0).of(thread).address, corner[0] * self.strides[0]);
        if !start.is_multiple_of(128) || first_byte % i128::from(CHUNK_BYTES) != 0 {
            return Err(format!("the copy between the block at {corner:?} and {start:#x} is misaligned").into());
        }
        let (row_bytes, rows) = (u64::from(self.map.swizzle_bytes), self.map.block[1..].iter().product::<u32>());
        let chunk = |offset: u64| {
            let (row, byte) = (self.row(&corner, offset / row_bytes), first_byte + i128::from(offset % row_bytes));
            let inside = (self.extents[0] * self.strides[0] - byte).clamp(0, CHUNK_BYTES.into()) as usize;
            Chunk {
                shared: Place::shared(swizzled(start + offset, row_bytes), CHUNK_BYTES as usize),
                address: row.unwrap_or(0).wrapping_add(byte as u64),
                inside: if row.is_some() && byte >= 0 { inside } else { 0 },
            }
        };
        Ok((0..u64::from(rows) * row_bytes).step_by(CHUNK_BYTES as usize).map(chunk).collect())
    }

    /// The places in the tensor that a chunk has, each with the chunk's bit at which it starts.
    fn parts(&self, &Chunk { address, inside, .. }: &Chunk) -> impl Iterator<Item = (usize, Place)> + use<> {
        let size = if inside == CHUNK_BYTES as usize { inside } else { self.map.element_bytes as usize };
        let part =
            move |at: usize| (8 * at, Place { space: Space::Global, address: address.wrapping_add(at as u64), size });
        (0..inside).step_by(size).map(part)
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

    pub(super) fn load_block(
        &mut self,
        block: &Block,
        barrier: &Address,
        multicast: bool,
        issue: &Issue,
    ) -> Result<(), Stop> {
        let tensor = Tensor::new(&self.kernel.tensor_maps[block.map], self.args)?;
        let barriers = Access::new(barrier, &issue.sources[block.coordinates.len() + 1], MBARRIER_BYTES);
        for &thread in issue.threads {
            let (chunks, own) = (tensor.chunks(block, issue, thread)?, self.rank_of(thread));
            for rank in (0..self.kernel.cluster as usize).filter(|&rank| multicast || rank == own) {
                let number = self.mbarrier(rank, barriers.of(thread), &[thread])?;
                let view = self.order.view(Agent::Mbarrier(number), thread).reaching(rank);
                // The copy reaches its mbarrier through the asynchronous proxy too.
                self.memories.read(&view, barriers.of(thread), Read::Private)?;
                for chunk in &chunks {
                    let bits = tensor.parts(chunk).try_fold(0, |bits, (shift, place)| {
                        self.memories.read(&view, place, Read::Coherent).map(|part| bits | part << shift)
                    })?;
                    self.memories.write_shared(&view, chunk.shared, bits)?;
                }
                self.complete_bytes(number, chunks.len() as u64 * CHUNK_BYTES, thread)?;
            }
        }
        Ok(())
    }

    pub(super) fn store_block(&mut self, block: &Block, issue: &Issue) -> Result<(), Stop> {
        let tensor = Tensor::new(&self.kernel.tensor_maps[block.map], self.args)?;
        for &thread in issue.threads {
            if issue.sources[..block.coordinates.len()].iter().any(|at| (at.get(thread) as i32) < 0) {
                return Err("a block is stored at a negative coordinate".into());
            }
            self.order.start_store(thread);
            let [reading, writing] =
                [Agent::StoresReading, Agent::StoresWriting].map(|agent| self.order.view(agent(thread), thread));
            for chunk in tensor.chunks(block, issue, thread)? {
                let bits = self.memories.read(&reading, chunk.shared, Read::Private)?;
                // The card writes all of a chunk in which a row ends.
                let chunk = Chunk { inside: chunk.inside.next_multiple_of(CHUNK_BYTES as usize), ..chunk };
                for (shift, place) in tensor.parts(&chunk) {
                    self.memories.write_global(&writing, place, bits >> shift, issue.store)?;
                }
            }
        }
        Ok(())
    }
}

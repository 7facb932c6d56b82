//! Tensor copies of a window's blocks, into a slot of a ring or out of the place where a result is staged.

use rutile_ir::analysis::Epilogue;
use rutile_ir::{Axis, DType, Op as TileOp, ValueId, Window};

use super::{Lowering, Tile};
use crate::barriers::Footprint;
use crate::emit::{TRUE, ZERO};
use crate::matrix::storage::{ALIGNMENT, Storage};
use crate::matrix::stores::Store;
use crate::matrix::streams::Stream;
use crate::matrix::{Buffer, blocks};
use crate::thread::nvidia::{Block, Op};
use crate::thread::{Address, Arithmetic, Operand, Special, TensorMap};

impl Lowering<'_> {
    /// The blocks of a tile that starts at `start` in shared memory. If it `is_halved`, those of this program's half.
    fn blocks(
        &mut self,
        window: &Window,
        map: &TensorMap,
        (tile, storage): (ValueId, &Storage),
        start: Operand,
        is_halved: bool,
    ) -> Vec<Block> {
        let (ty, place) = (self.function.ty(tile), self.plan.tensor_maps().iter().position(|known| known == map));
        let offset_of =
            |[column, row]: [u32; 2]| storage.linear.apply(row * ty.shape[ty.rank() - 1].next_power_of_two() + column);
        let (mut corners, mut rank, mut half) = (blocks::corners(map, ty), ZERO, [0; 2]);
        if is_halved {
            let x = self.emit.special(Special::ProgramId(Axis(0)));
            rank = self.emit.integer(Arithmetic::And, DType::U32, x, Operand::Imm(1));
            half = [0, ty.shape[ty.rank() - 2] / 2];
            corners.retain(|corner| corner[1] < half[1]);
        }
        let origin: Vec<_> = window.offsets.iter().rev().map(|&offset| self.scalar(offset)).collect();
        let mut block = |corner: [u32; 2]| {
            let mut moved = |from: Operand, by: u32, by_rank: u32| {
                let own = self.emit.integer(Arithmetic::Mul, DType::I32, rank, Operand::Imm(by_rank.into()));
                let from = self.emit.integer(Arithmetic::Add, DType::I32, from, own);
                self.emit.integer(Arithmetic::Add, DType::I32, from, Operand::Imm(by.into()))
            };
            let inner = [0, 1].map(|axis| moved(origin[axis], corner[axis], half[axis]));
            let start = moved(start, 0, offset_of(half));
            Block {
                map: place.expect("the plan has the map"),
                coordinates: inner.into_iter().chain(origin[2..].iter().copied()).collect(),
                shared: self.shared_address(start, offset_of(corner)),
            }
        };
        corners.into_iter().map(&mut block).collect()
    }

    pub(super) fn load_blocks(
        &mut self,
        buffer: &Buffer,
        stream: &Stream,
        map: &TensorMap,
        start: Operand,
        full: Address,
    ) {
        let TileOp::LoadWindow { window, .. } = &self.function[stream.load].op else { unreachable!("not a window") };
        let (leads, multicast) = (self.emit.elect(), self.plan.rings[stream.ring].is_paired);
        let expected_bytes = Some(map.element_bytes * self.function.ty(buffer.tile).lanes() as u32);
        self.nvidia_if(leads, Op::Arrive { barrier: full, expected_bytes });
        for block in self.blocks(window, map, (buffer.tile, &buffer.storage), start, multicast) {
            self.nvidia_if(leads, Op::LoadBlock { block, barrier: full, multicast });
        }
    }

    pub(super) fn store_blocks(&mut self, window: &Window, store: &Store) {
        let is_repeated = store.epilogue == Epilogue::Repeated;
        let own = Operand::Imm(if is_repeated { self.places.staging } else { ALIGNMENT }.into());
        let start = store.host.map_or(own, |host| self.starts[host]);
        // The last trip's store may have gone to the same addresses, and tensor copies keep no order.
        self.nvidia_if(TRUE, Op::AwaitStores { written: is_repeated });
        self.announce(Footprint::Copy);
        let layout = store.layout.clone().unwrap_or_else(|| self.tiles[store.tile][0].layout.clone());
        // Zeros, so that nothing is computed for the padding.
        let tile = Tile { lanes: self.with_zero_padding(store.tile, &layout), layout };
        self.write_tile(self.dtype(store.tile), &tile, start, &store.storage, store.bytes);
        self.nvidia_if(TRUE, Op::ProxyFence);
        self.announce(Footprint::Copy);
        let is_first = self.serves(0);
        self.only_where(is_first, |this| {
            let leads = this.emit.elect();
            for block in this.blocks(window, &store.map, (store.tile, &store.storage), start, false) {
                this.nvidia_if(leads, Op::StoreBlock(block));
            }
            this.nvidia_if(leads, Op::CommitStores);
        });
        if store.host.is_some() {
            self.nvidia_if(TRUE, Op::AwaitStores { written: false });
        }
    }

    /// Shared memory must outlive the copies that read it.
    pub(super) fn finish_stores(&mut self) {
        if !self.produces && !self.plan.stores.is_empty() {
            self.nvidia_if(TRUE, Op::AwaitStores { written: false });
        }
    }
}

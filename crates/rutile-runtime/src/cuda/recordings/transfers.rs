//! The recorded kernels that copy asynchronously.

use rutile_gpu::thread::Operand::Imm;
use rutile_gpu::thread::nvidia::{Block, Op as Nvidia};
use rutile_gpu::thread::*;
use rutile_ir::{Axis, DType, Scalar};

use super::cases::{Case, moving};
use super::writer::{Buffer, SHARED_BYTES, THREADS, Writer};

pub fn all() -> Vec<Case> {
    let mut cases = vec![moving("cp_async".into(), copy_async), moving("tma_multicast".into(), multicast)];
    for transfer in TRANSFERS {
        cases.push(moving(format!("tma_{}", transfer.name), |writer| transfer.load(writer)));
        // Which of two rows with one address is stored last is not defined.
        if transfer.axes.iter().all(|axis| axis.1 > 0 && axis.3 >= 0) {
            cases.push(moving(format!("tma_store_{}", transfer.name), |writer| transfer.store(writer)));
        }
    }
    cases
}

/// Makes an mbarrier, starts copies that report to it, and puts out the start of shared memory once they are over.
fn copying(writer: &mut Writer, arrivals: u32, start_copies: impl FnOnce(&mut Writer, Address)) {
    writer.fill_shared();
    let (barrier, is_first) = (writer.address(Buffer::Shared, SHARED_BYTES - 8, 0), writer.thread_is_below(1));
    writer.guard = Some(is_first);
    writer.nvidia(Nvidia::InitBarrier { barrier, arrivals });
    writer.nvidia(Nvidia::ProxyFence);
    writer.guard = None;
    writer.push(Op::Barrier);
    start_copies(writer, barrier);
    writer.guard = None;
    writer.nvidia(Nvidia::AwaitPhase { barrier, parity: Imm(0) });
    let words = writer.load(Buffer::Shared, 0);
    writer.output(&words);
}

fn copy_async(writer: &mut Writer) {
    copying(writer, THREADS, |writer, barrier| {
        for (bytes, threads, offset) in [(16, 64, 0), (8, 64, 1024), (4, 128, 1536)] {
            let to = writer.address(Buffer::Shared, offset, bytes.into());
            let (from, condition) = (writer.address(Buffer::Input, 4096, 32), writer.thread_is_below(50));
            let (then, otherwise) = (Imm(bytes.into()), Imm(0));
            let read = writer.define(Class::B32, |dst| Op::Select { dst, condition, then, otherwise }).into();
            writer.guard = Some(writer.thread_is_below(threads));
            writer.nvidia(Nvidia::CopyAsync { to, from, bytes, read });
            writer.guard = None;
        }
        writer.nvidia(Nvidia::ArriveAfterCopies(barrier));
    });
}

/// One tensor copy. Each axis is its extent, its stride, the block's extent and the block's start, innermost first.
#[derive(Clone, Copy)]
struct Transfer {
    name: &'static str,
    element_bytes: u32,
    axes: &'static [(i32, i32, u32, i32)],
    target: u32,
}

const TRANSFERS: [Transfer; 8] = [
    Transfer { name: "whole", element_bytes: 2, axes: &[(200, 1, 64, 72), (30, 208, 16, 5)], target: 0 },
    Transfer { name: "ragged", element_bytes: 1, axes: &[(101, 1, 64, 48), (20, 112, 32, 3)], target: 0 },
    Transfer { name: "negative", element_bytes: 4, axes: &[(50, 1, 8, -4), (70, 52, 64, -9)], target: 0 },
    Transfer { name: "offset", element_bytes: 8, axes: &[(32, 1, 16, 2), (20, 32, 8, 1)], target: 384 },
    Transfer { name: "rank_1", element_bytes: 2, axes: &[(100, 1, 64, 56)], target: 0 },
    Transfer { name: "rank_3", element_bytes: 2, axes: &[(40, 1, 32, 16), (9, 400, 8, 2), (4, 40, 4, 1)], target: 0 },
    Transfer { name: "repeated", element_bytes: 2, axes: &[(64, 1, 64, 0), (9, 0, 8, 0), (1, 3, 2, 0)], target: 0 },
    Transfer { name: "empty", element_bytes: 2, axes: &[(64, 1, 64, 0), (0, 64, 16, 0)], target: 0 },
];

impl Transfer {
    /// Gives the kernel its tensor map. Also gives the size of a block.
    fn block(self, writer: &mut Writer, tensor: Buffer) -> (Block, u32) {
        let (axes, number) = (self.axes.iter(), |value: i32| Formula::Const(Scalar::int(DType::I32, value)));
        let block: Vec<u32> = axes.clone().map(|axis| axis.2).collect();
        let bytes = block.iter().product::<u32>() * self.element_bytes;
        writer.kernel.tensor_maps.push(TensorMap {
            element_bytes: self.element_bytes,
            base: Formula::Param(tensor as usize, DType::U64),
            extents: axes.clone().map(|axis| number(axis.0)).collect(),
            strides: axes.clone().skip(1).map(|axis| number(axis.1)).collect(),
            swizzle_bytes: block[0] * self.element_bytes,
            block,
            is_written: matches!(tensor, Buffer::Output),
        });
        let coordinates = axes.map(|axis| Imm(axis.3.cast_unsigned().into())).collect();
        (Block { map: 0, coordinates, shared: writer.address(Buffer::Shared, self.target, 0) }, bytes)
    }

    fn load(self, writer: &mut Writer) {
        let (block, bytes) = self.block(writer, Buffer::Input);
        copying(writer, 1, |writer, barrier| {
            writer.guard = Some(writer.thread_is_below(1));
            writer.nvidia(Nvidia::Arrive { barrier, expected_bytes: Some(bytes) });
            writer.nvidia(Nvidia::LoadBlock { block, barrier, multicast: false });
        });
    }

    /// The output reaches to where the block would end if the tensor did not.
    fn store(self, writer: &mut Writer) {
        let (block, _) = self.block(writer, Buffer::Output);
        let last: i32 = self.axes.iter().map(|&(_, stride, extent, start)| (start + extent as i32 - 1) * stride).sum();
        writer.output_bytes = ((last as u32 + 1) * self.element_bytes).next_multiple_of(4);
        writer.fill_shared();
        writer.guard = Some(writer.thread_is_below(1));
        for op in [Nvidia::StoreBlock(block), Nvidia::CommitStores, Nvidia::AwaitStores { written: false }] {
            writer.nvidia(op);
        }
    }
}

/// Each of two programs copies eight rows to both, and tells the other. Each puts out all sixteen.
fn multicast(writer: &mut Writer) {
    writer.kernel.cluster = 2;
    let half = Transfer { name: "", element_bytes: 2, axes: &[(200, 1, 64, 72), (13, 208, 8, 0)], target: 0 };
    let ((mut block, bytes), rank) = (half.block(writer, Buffer::Input), writer.special(Special::ProgramId(Axis(0))));
    let [row, start, output] =
        [8, bytes, 2 * bytes].map(|step| writer.apply(Arithmetic::Mul, DType::U32, rank, Imm(step.into())));
    block.coordinates[1] = row.into();
    block.shared.base = writer.apply(Arithmetic::Add, DType::U32, block.shared.base, start.into());
    writer.output_start = Some(writer.widen(output));
    copying(writer, 2, |writer, barrier| {
        let other = writer.apply(Arithmetic::Xor, DType::U32, rank, Imm(1)).into();
        let base =
            writer.define(Class::B32, |dst| Op::Nvidia(Nvidia::InProgram { dst, address: barrier.base, rank: other }));
        writer.nvidia(Nvidia::ClusterArrive);
        writer.nvidia(Nvidia::ClusterWait);
        writer.guard = Some(writer.thread_is_below(1));
        writer.nvidia(Nvidia::Arrive { barrier, expected_bytes: Some(2 * bytes) });
        writer.nvidia(Nvidia::LoadBlock { block, barrier, multicast: true });
        writer.nvidia(Nvidia::ArriveInCluster(Address { base, ..barrier }));
    });
    writer.output_bytes *= 2;
}

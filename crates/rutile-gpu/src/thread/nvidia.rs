//! NVIDIA's own instructions, one to one with PTX. They exist from sm_80 on, unless noted.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Address, Operand, Reg};

/// What tensor cores multiply. `I8` accumulates in `s32`, which wraps, and the others in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    F16,
    BF16,
    /// An `f32`, of which the low 13 bits are ignored.
    Tf32,
    I8,
    /// Only in [`Wgmma`].
    E4M3,
    /// Only in [`Wgmma`].
    E5M2,
}

impl Factor {
    /// The `k` of one instruction, which always spans 32 bytes.
    pub fn depth(self) -> u32 {
        match self {
            Factor::Tf32 => 8,
            Factor::F16 | Factor::BF16 => 16,
            Factor::I8 | Factor::E4M3 | Factor::E5M2 => 32,
        }
    }
}

/// `mma.sync.aligned.m16n8k{depth}.row.col`: `d = a * b + c`, in 32-bit registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mma {
    pub factor: Factor,
    pub d: [Reg; 4],
    pub a: [Reg; 4],
    pub b: [Reg; 2],
    pub c: [Reg; 4],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Left {
    /// A 64-bit matrix descriptor.
    Shared(Reg),
    Registers([Reg; 4]),
}

/// `wgmma.mma_async.sync.aligned.m64n{2 * d.len()}k{depth}`, of sm_90a, with both scales 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wgmma {
    pub factors: [Factor; 2],
    pub d: Vec<Reg>,
    pub a: Left,
    /// A 64-bit matrix descriptor. Descriptors have a swizzle of 32, 64 or 128 bytes and a base offset of 0.
    pub b: Reg,
    /// `scale-d`. Without it `d` is not read.
    pub accumulates: bool,
    /// `imm-trans-a` and `imm-trans-b`: whether the operand is MN-major. Only for 16-bit factors in shared memory.
    pub transposed: [bool; 2],
}

/// Where a tensor's block lies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// Among [`super::Kernel::tensor_maps`].
    pub map: usize,
    /// Signed 32-bit, innermost first.
    pub coordinates: SmallVec<[Operand; 5]>,
    pub shared: Address,
}

/// A stretch of a user's assembly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Text(String),
    /// Counts through the destinations and then the sources.
    Operand(usize),
    /// A number that no other copy of the text has.
    Unique,
}

/// PTX that a kernel's author wrote. It works on copies of its registers, so it may overwrite any of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assembly {
    pub words: Arc<[Word]>,
    pub dsts: Vec<Reg>,
    /// An `Imm` stands in the text as a number.
    pub srcs: Vec<Operand>,
    /// Each source that a destination starts as, with that destination's place.
    pub ties: Vec<(usize, usize)>,
    pub is_pure: bool,
}

/// Instructions of a warp or a warpgroup are never guarded. An mbarrier is 8 bytes of shared memory, and its
/// operations have the default semantics: arriving releases and waiting acquires, within the program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Assembly(Box<Assembly>),
    /// `elect.sync` over the whole warp, of sm_90: true in one lane, always the same. The assembler knows that it is.
    Elect(Reg),
    Mma(Mma),
    /// `ldmatrix.sync.aligned.m8n8.x{1,2,4}{.trans}.shared.b16`.
    LoadMatrices {
        dsts: SmallVec<[Reg; 4]>,
        address: Address,
        transposed: bool,
    },
    /// `stmatrix.sync.aligned.m8n8.x{1,2,4}.shared.b16`, of sm_90.
    StoreMatrices {
        srcs: SmallVec<[Reg; 4]>,
        address: Address,
    },
    /// `cp.async.cg.shared.global` of 16 bytes, or `.ca` of 4 or 8. `read` is the source's size, `bytes` or 0; with 0
    /// it writes zeros and does not touch `from`.
    CopyAsync {
        to: Address,
        from: Address,
        bytes: u32,
        read: Operand,
    },
    /// `cp.async.wait_all`.
    AwaitCopies,
    /// `cp.async.mbarrier.arrive.noinc`: arrives once this thread's earlier `CopyAsync`s are done.
    ArriveAfterCopies(Address),
    /// `mbarrier.init`.
    InitBarrier {
        barrier: Address,
        arrivals: u32,
    },
    /// `mbarrier.arrive`; with bytes to expect, `mbarrier.arrive.expect_tx` of sm_90.
    Arrive {
        barrier: Address,
        expected_bytes: Option<u32>,
    },
    /// `mapa.shared::cluster`, of sm_90: where an address of shared memory lies in the cluster's program of a rank.
    InProgram {
        dst: Reg,
        address: Reg,
        rank: Operand,
    },
    /// `mbarrier.arrive.shared::cluster`, of sm_90, at an address that `InProgram` gave. That program must have
    /// initialised the mbarrier, and must not end before it knows of the arrival.
    ArriveInCluster(Address),
    /// `barrier.cluster.arrive.aligned`, of sm_90, which releases. Every thread of the cluster takes it once.
    ClusterArrive,
    /// `barrier.cluster.wait.aligned`, which acquires.
    ClusterWait,
    /// A loop of `mbarrier.try_wait.parity`, or before sm_90 of `test_wait.parity`, until it holds.
    AwaitPhase {
        barrier: Address,
        parity: Operand,
    },
    /// `bar.sync id, threads`, or without waiting `bar.arrive`. The id is a `U32` from 1 to 15.
    NamedBarrier {
        id: Operand,
        threads: u32,
        waits: bool,
    },
    /// `fence.proxy.async`, of sm_90. Ordinary reads and writes of shared memory that happen before it, by this thread
    /// or another, are over for the `Wgmma`s and tensor copies that happen after it.
    ProxyFence,
    /// `cp.async.bulk.tensor.Nd.shared::cluster.global.tile.mbarrier::complete_tx::bytes`, of sm_90. With
    /// `.multicast::cluster`, each program of the cluster gets the block and the report at these places of its own.
    LoadBlock {
        block: Block,
        barrier: Address,
        multicast: bool,
    },
    /// `cp.async.bulk.tensor.Nd.global.shared::cta.tile.bulk_group`, of sm_90. No coordinate may be negative.
    StoreBlock(Block),
    /// `cp.async.bulk.commit_group`.
    CommitStores,
    /// `cp.async.bulk.wait_group 0`, with `.read` unless it is to wait for the writes too: waits for the `StoreBlock`s
    /// that this thread has committed.
    AwaitStores {
        written: bool,
    },
    /// `prefetch.tensormap`, of sm_90. It changes no result.
    PrefetchMap(usize),
    /// `griddepcontrol.wait`, of sm_90: waits until the grids before this one have ended and their writes are seen.
    AwaitEarlierGrids,
    Wgmma(Wgmma),
    /// `wgmma.fence.sync.aligned`.
    WgmmaFence,
    /// `wgmma.commit_group.sync.aligned`.
    WgmmaCommit,
    /// `wgmma.wait_group.sync.aligned`: waits until at most this many of the latest groups are pending.
    WgmmaWait(u32),
    /// `setmaxnreg.inc` or `.dec`, of sm_90a: each thread of the warpgroup now has this many registers.
    SetRegisters {
        count: u32,
        grows: bool,
    },
}

impl Op {
    pub fn destinations(&self) -> &[Reg] {
        match self {
            Op::Elect(dst) | Op::InProgram { dst, .. } => std::slice::from_ref(dst),
            Op::Assembly(assembly) => &assembly.dsts,
            Op::Mma(mma) => &mma.d,
            Op::LoadMatrices { dsts, .. } => dsts,
            Op::Wgmma(wgmma) => &wgmma.d,
            _ => &[],
        }
    }

    /// In the order of the fields, with an address as its base.
    pub fn sources(&self) -> SmallVec<[Operand; 5]> {
        let of = |regs: &[&[Reg]]| regs.iter().copied().flatten().map(|&reg| Operand::Reg(reg)).collect();
        match self {
            Op::Assembly(assembly) => SmallVec::from_slice(&assembly.srcs),
            Op::Mma(Mma { a, b, c, .. }) => of(&[a, b, c]),
            Op::LoadMatrices { address, .. }
            | Op::ArriveAfterCopies(address)
            | Op::ArriveInCluster(address)
            | Op::InitBarrier { barrier: address, .. }
            | Op::Arrive { barrier: address, .. } => of(&[&[address.base]]),
            Op::CopyAsync { to, from, read, .. } => SmallVec::from_slice(&[to.base.into(), from.base.into(), *read]),
            Op::AwaitPhase { barrier, parity } => SmallVec::from_slice(&[barrier.base.into(), *parity]),
            Op::NamedBarrier { id, .. } => SmallVec::from_slice(&[*id]),
            Op::StoreMatrices { srcs, address } => of(&[srcs, &[address.base]]),
            Op::InProgram { address, rank, .. } => SmallVec::from_slice(&[(*address).into(), *rank]),
            Op::StoreBlock(block) => block.coordinates.iter().copied().chain([block.shared.base.into()]).collect(),
            Op::LoadBlock { block, barrier, .. } => {
                block.coordinates.iter().copied().chain([block.shared.base.into(), barrier.base.into()]).collect()
            }
            Op::Wgmma(Wgmma { d, a, b, accumulates, .. }) => {
                let a = match a {
                    Left::Shared(descriptor) => std::slice::from_ref(descriptor),
                    Left::Registers(regs) => regs,
                };
                of(&[if *accumulates { d } else { &[] }, a, &[*b]])
            }
            Op::Elect(_)
            | Op::AwaitCopies
            | Op::ClusterArrive
            | Op::ClusterWait
            | Op::CommitStores
            | Op::AwaitStores { .. }
            | Op::PrefetchMap(_)
            | Op::AwaitEarlierGrids
            | Op::ProxyFence
            | Op::WgmmaFence
            | Op::WgmmaCommit
            | Op::WgmmaWait(_)
            | Op::SetRegisters { .. } => SmallVec::new(),
        }
    }
}

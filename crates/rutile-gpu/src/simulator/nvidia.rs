//! What NVIDIA's own instructions need of their threads.

use crate::thread::nvidia::Op;

/// Whether all threads of a warpgroup must take the instruction together.
pub(super) fn needs_whole_warpgroups(op: &Op) -> bool {
    matches!(op, Op::Wgmma(_) | Op::WgmmaFence | Op::WgmmaCommit | Op::WgmmaWait(_) | Op::SetRegisters { .. })
}

pub(super) fn needs_whole_warps(op: &Op) -> bool {
    needs_whole_warpgroups(op)
        || matches!(op, Op::Elect(_) | Op::Mma(_) | Op::LoadMatrices { .. } | Op::NamedBarrier { .. })
        || matches!(op, Op::StoreMatrices { .. } | Op::ClusterArrive | Op::ClusterWait)
}

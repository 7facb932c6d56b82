//! What a kernel with rings does first: the warps that compute initialise the mbarriers, while producers work out what to
//! load. A short kernel spends much of its time here.

use rutile_ir::{Comparison, DType};

use crate::emit::Emitter;
use crate::layout::Threads;
use crate::matrix::Plan;
use crate::matrix::streams::{BARRIER_BYTES, Places};
use crate::roles::{CONSUMERS_BARRIER, STARTING_BARRIER, plain};
use crate::thread::{Address, Class, Inst, Op, Operand, Space, Special, Stmt, nvidia};

/// `warps_first` is the number of the warp's first thread. A warp initialises its mbarriers one after another, even if
/// each lane has its own, so they are spread over the warps.
pub fn initialise(
    emit: &mut Emitter,
    plan: &Plan,
    places: &Places,
    [consumers, producers]: [Threads; 2],
    warps_first: Operand,
) {
    let base = emit.special(Special::SharedBase);
    let base = emit.in_register(Class::B32, base);
    let maps = plan.tensor_maps().len();
    let mut tasks = vec![Vec::new(); 1 << consumers.warp_bits.min(2)];
    let mut turns = (0..tasks.len()).cycle();
    for (ring, slots) in plan.rings.iter().zip(&places.rings) {
        let fillers = if ring.is_filled_by_maps { 1 } else { producers.count() };
        let releasers = if ring.is_released_by_warps { 1 << consumers.warp_bits } else { consumers.count() };
        let releasers = if ring.is_paired { releasers * plan.cluster() } else { releasers };
        for ((first, arrivals), warp) in [(slots.full, fillers), (slots.empty, releasers)].into_iter().zip(&mut turns) {
            let barrier = |slot| Address { space: Space::Shared, base, offset: (first + slot * BARRIER_BYTES) as i32 };
            tasks[warp]
                .extend((0..slots.count).map(|slot| nvidia::Op::InitBarrier { barrier: barrier(slot), arrivals }));
        }
    }
    for (warp, mut ops) in (0..).zip(tasks).filter(|(_, ops)| !ops.is_empty()) {
        if warp == 0 {
            ops.splice(0..0, (0..maps).map(nvidia::Op::PrefetchMap));
        }
        ops.extend((maps > 0).then_some(nvidia::Op::ProxyFence));
        let is_own = emit.compare(Comparison::Eq, DType::U32, warps_first, Operand::Imm(warp << consumers.lane_bits));
        let (condition, outer) = (emit.in_register(Class::Pred, is_own), emit.enter());
        let leads = if maps > 0 { emit.elect() } else { emit.thread_lacks((1 << consumers.lane_bits) - 1) };
        ops.into_iter().for_each(|op| emit.push_if(leads, Op::Nvidia(op)));
        let then = emit.leave(outer);
        emit.statement(Stmt::If { condition, then, otherwise: Vec::new() });
    }
}

/// Has each role wait for the mbarriers, as late as it can.
pub fn synchronise(emit: &mut Emitter, plan: &Plan, [consumers, producers]: [Threads; 2], roles: [&mut Vec<Stmt>; 3]) {
    if plan.cluster() > 1 {
        emit.push(Op::Nvidia(nvidia::Op::ClusterArrive));
        return roles.into_iter().for_each(|role| before_rings(role, nvidia::Op::ClusterWait));
    }
    let [computing, copying, _] = roles;
    let barrier = |id, threads, waits| nvidia::Op::NamedBarrier { id: Operand::Imm(id), threads, waits };
    let both = consumers.count() + producers.count();
    before_rings(copying, barrier(STARTING_BARRIER, both, true));
    before_rings(computing, barrier(CONSUMERS_BARRIER, consumers.count(), true));
    computing.insert(0, plain(barrier(STARTING_BARRIER, both, false)));
}

fn before_rings(role: &mut Vec<Stmt>, wait: nvidia::Op) {
    let is_plain = |stmt: &&Stmt| matches!(stmt, Stmt::Inst(Inst { op, .. }) if !matches!(op, Op::Nvidia(_)));
    role.insert(role.iter().take_while(is_plain).count(), plain(wait));
}

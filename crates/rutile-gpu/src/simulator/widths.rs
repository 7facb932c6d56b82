//! Checks, before a kernel runs, that each operand has the width that its instruction takes.

use rutile_ir::{AtomicOp, DType};
use smallvec::{SmallVec, smallvec};

use super::{functions, mfma, nvidia, ones};
use crate::thread::Class::{B16, B32, B64, Pred};
use crate::thread::nvidia::{Block, Factor, Left, Op as Nvidia, Wgmma};
use crate::thread::{
    Address, Arithmetic, Atomic, Caching, Class, Inst, Kernel, Op, Operand, Reg, Space, Stmt, TensorMap,
};

type Classes = SmallVec<[Class; 5]>;

/// The widest access, in bytes (PTX ISA, "Vectors").
const MAX_VECTOR_BYTES: usize = 16;

pub(super) fn check(kernel: &Kernel, body: &[Stmt]) -> Result<(), String> {
    for stmt in body {
        match stmt {
            // Its operands have any widths, and running it is refused.
            Stmt::Inst(Inst { op: Op::Nvidia(Nvidia::Assembly(_)), .. }) => {}
            Stmt::Inst(inst) if is_well_formed(kernel, inst) => {}
            Stmt::Inst(inst) => {
                let operands = inst.op.destinations().iter().map(|&dst| dst.into()).chain(inst.op.sources());
                let class = |operand| if let Operand::Reg(reg) = operand { kernel.regs.get(reg) } else { None };
                let classes: Vec<_> = operands.filter_map(class).collect();
                return Err(format!("{inst:?} is malformed, with registers of {classes:?}"));
            }
            Stmt::If { condition, then: first, otherwise: second }
            | Stmt::Loop { head: first, repeat: condition, tail: second } => {
                if !fits(kernel, (*condition).into(), Pred) {
                    return Err(format!("the branch on {condition} is malformed, since that is no predicate"));
                }
                check(kernel, first)?;
                check(kernel, second)?;
            }
        }
    }
    Ok(())
}

fn fits(kernel: &Kernel, operand: Operand, class: Class) -> bool {
    match operand {
        Operand::Reg(reg) => kernel.regs.get(reg) == Some(&class),
        Operand::Imm(bits) => bits <= ones(class.bits()),
    }
}

fn is_well_formed(kernel: &Kernel, inst: &Inst) -> bool {
    let Some((dst_class, source_classes)) = signature(kernel, &inst.op) else { return false };
    let needs_every_thread = match &inst.op {
        Op::Nvidia(op) => nvidia::needs_whole_warps(op),
        op => matches!(op, Op::Barrier | Op::Shuffle { .. } | Op::Mfma(_)),
    };
    let (dsts, sources) = (inst.op.destinations(), inst.op.sources());
    inst.guard.is_none_or(|guard| fits(kernel, guard.into(), Pred) && !needs_every_thread)
        && dsts.iter().all(|&dst| fits(kernel, dst.into(), dst_class))
        && sources.len() == source_classes.len()
        && sources.iter().zip(source_classes).all(|(&source, class)| fits(kernel, source, class))
}

fn class_of(ty: DType) -> Class {
    match ty {
        DType::Bool => Pred,
        DType::F16 | DType::BF16 => B16,
        _ if ty.bits() == 64 => B64,
        _ => B32,
    }
}

fn half_of(class: Class) -> Option<Class> {
    match class {
        B64 => Some(B32),
        B32 => Some(B16),
        B16 | Pred => None,
    }
}

/// The class of every destination, and that of each source in the order of [`Op::sources`].
fn signature(kernel: &Kernel, op: &Op) -> Option<(Class, Classes)> {
    let class = |reg: &Reg| kernel.regs.get(*reg).copied();
    let number = |reg: &Reg| class(reg).filter(|&class| class != Pred);
    Some(match op {
        Op::Move { dst, .. } => (class(dst)?, smallvec![class(dst)?]),
        Op::Param { dst, index } => {
            let param = kernel.params.get(*index)?;
            (number(dst).filter(|class| class.bits() >= param.dtype().bits())?, smallvec![])
        }
        Op::Arithmetic { function, ty, .. } => arithmetic_signature(*function, class_of(*ty)),
        Op::Compute { function, .. } => (B32, smallvec![B32; functions::arity(*function)]),
        Op::Mfma(mfma) => {
            let class = class_of(mfma.shape.factor).max(B32);
            (kernel.warp_size == 64 && mfma::exists(mfma)).then(|| (class, smallvec![class; op.sources().len()]))?
        }
        Op::Compare { ty, .. } => (Pred, smallvec![class_of(*ty); 2]),
        Op::Select { dst, .. } => (number(dst)?, smallvec![Pred, number(dst)?, number(dst)?]),
        Op::Convert { to, from, .. } => (class_of(*to), smallvec![class_of(*from)]),
        Op::Pack { dst, .. } => (class(dst)?, smallvec![half_of(class(dst)?)?; 2]),
        Op::Unpack { src, .. } => (half_of(class(src)?)?, smallvec![class(src)?]),
        Op::Load { ty, dsts, address, caching } => {
            (class_of(*ty), smallvec![address_class(*ty, dsts.len(), address, *caching)?])
        }
        Op::Store { caching: Caching::ReadOnly(_), .. } => return None,
        Op::Store { ty, srcs, address, caching } => {
            let mut sources: Classes = smallvec![class_of(*ty); srcs.len()];
            sources.push(address_class(*ty, srcs.len(), address, *caching)?);
            (B32, sources)
        }
        Op::Prefetch(address) => (B32, smallvec![(address.space == Space::Global).then_some(B64)?]),
        Op::Shuffle { .. } => (B32, smallvec![B32; 2]),
        Op::Atomic(atomic) => atomic_signature(atomic)?,
        Op::Print { numbers, value, .. } => (B32, numbers.iter().map(|_| B32).chain(value.map(|_| B64)).collect()),
        Op::Special { .. } | Op::Fence(_) | Op::Barrier | Op::Fail(_) => (B32, smallvec![]),
        Op::Nvidia(Nvidia::Elect(_)) => (Pred, smallvec![]),
        Op::Nvidia(op) => (B32, nvidia_sources(kernel, op)?),
    })
}

fn arithmetic_signature(function: Arithmetic, class: Class) -> (Class, Classes) {
    use Arithmetic::*;
    match function {
        Neg | Abs | Not | Sqrt => (class, smallvec![class]),
        LeadingZeros | CountOnes => (B32, smallvec![class]),
        Add | Sub | Mul | MulHigh | Div | Rem | And | Or | Xor | Min | Max => (class, smallvec![class; 2]),
        Shl | Shr => (class, smallvec![class, B32]),
        MulAdd => (class, smallvec![class; 3]),
        MulWide => (B64, smallvec![class; 2]),
    }
}

fn atomic_signature(
    Atomic { op, ty, lanes, dsts, values, expected, address, ordering }: &Atomic,
) -> Option<(Class, Classes)> {
    let bytes = lanes * ty.bytes();
    let class = if bytes == 2 { B16 } else { class_of(*ty).max(B32) };
    let can_reduce = !ordering.order.acquires() && !matches!(op, AtomicOp::Exchange | AtomicOp::CompareExchange);
    let exists = (*lanes == 1 || (*op == AtomicOp::Add && ty.is_float() && class == B32))
        && bytes as usize <= MAX_VECTOR_BYTES
        && values.len() as u32 * class.bits() == 8 * bytes
        && (dsts.len() == values.len() || (dsts.is_empty() && can_reduce))
        && expected.is_some() == (*op == AtomicOp::CompareExchange);
    let base = if address.space == Space::Global { B64 } else { B32 };
    exists.then(|| (class, values.iter().chain(expected).map(|_| class).chain([base]).collect()))
}

/// The class of the address, if there is such an access.
fn address_class(ty: DType, count: usize, address: &Address, caching: Caching) -> Option<Class> {
    let shaped = matches!(count, 1 | 2 | 4) && count * ty.bytes() as usize <= MAX_VECTOR_BYTES;
    match address.space {
        _ if !shaped || ty.is_float() || ty == DType::Bool => None,
        Space::Global => Some(B64),
        Space::Shared => (caching == Caching::PLAIN || caching == Caching::Volatile).then_some(B32),
    }
}

/// The class of each source, if PTX has the instruction in this form.
fn nvidia_sources(kernel: &Kernel, op: &Nvidia) -> Option<Classes> {
    let shared = |address: &Address| address.space == Space::Shared;
    let is_block = |block: &Block, is_written: bool| {
        let suits = |map: &TensorMap| (map.extents.len(), map.is_written) == (block.coordinates.len(), is_written);
        shared(&block.shared) && kernel.tensor_maps.get(block.map).is_some_and(suits)
    };
    let exists = match op {
        Nvidia::Wgmma(wgmma) => return wgmma_sources(wgmma).filter(|_| kernel.warp_size == 32),
        Nvidia::CopyAsync { to, from, bytes, .. } => {
            return (shared(to) && !shared(from) && matches!(bytes, 4 | 8 | 16)).then(|| smallvec![B32, B64, B32]);
        }
        Nvidia::Mma(mma) => kernel.warp_size == 32 && !matches!(mma.factor, Factor::E4M3 | Factor::E5M2),
        Nvidia::LoadMatrices { dsts, address, .. } => {
            kernel.warp_size == 32 && shared(address) && matches!(dsts.len(), 1 | 2 | 4)
        }
        Nvidia::StoreMatrices { srcs, address } => {
            kernel.warp_size == 32 && shared(address) && matches!(srcs.len(), 1 | 2 | 4)
        }
        Nvidia::LoadBlock { block, barrier, .. } => is_block(block, false) && shared(barrier),
        Nvidia::StoreBlock(block) => is_block(block, true),
        Nvidia::PrefetchMap(map) => *map < kernel.tensor_maps.len(),
        Nvidia::AwaitEarlierGrids => true,
        Nvidia::ArriveInCluster(barrier) => shared(barrier),
        Nvidia::InProgram { .. } | Nvidia::ClusterArrive | Nvidia::ClusterWait => true,
        Nvidia::CommitStores | Nvidia::AwaitStores { .. } => true,
        Nvidia::InitBarrier { barrier, arrivals } => shared(barrier) && (1..1 << 20).contains(arrivals),
        Nvidia::Arrive { barrier, expected_bytes } => shared(barrier) && expected_bytes.unwrap_or(0) < 1 << 20,
        Nvidia::ArriveAfterCopies(barrier) | Nvidia::AwaitPhase { barrier, .. } => shared(barrier),
        Nvidia::NamedBarrier { threads, .. } => *threads > 0 && threads.is_multiple_of(kernel.warp_size),
        Nvidia::SetRegisters { count, .. } => {
            kernel.register_limit.is_some() && (24..=256).contains(count) && count.is_multiple_of(8)
        }
        Nvidia::Assembly(_) | Nvidia::Elect(_) => true,
        Nvidia::AwaitCopies | Nvidia::ProxyFence | Nvidia::WgmmaFence | Nvidia::WgmmaCommit | Nvidia::WgmmaWait(_) => {
            true
        }
    };
    exists.then(|| smallvec![B32; op.sources().len()])
}

fn wgmma_sources(Wgmma { factors, d, a, accumulates, transposed, .. }: &Wgmma) -> Option<Classes> {
    let (columns, is_fp8) = (2 * d.len(), |factor: &Factor| matches!(factor, Factor::E4M3 | Factor::E5M2));
    let step = if factors[0] == Factor::I8 && columns > 32 { 16 } else { 8 };
    let transposable = [matches!(a, Left::Shared(_)), true].map(|shared| shared && factors[0].depth() == 16);
    let exists = (8..=256).contains(&columns)
        && columns.is_multiple_of(step)
        && (factors[0] == factors[1] || factors.iter().all(is_fp8))
        && transposed.iter().zip(transposable).all(|(&is, may)| may || !is);
    let mut sources: Classes = smallvec![B32; if *accumulates { d.len() } else { 0 }];
    sources.extend_from_slice(if let Left::Shared(_) = a { &[B64] } else { &[B32; 4] });
    sources.push(B64);
    exists.then_some(sources)
}

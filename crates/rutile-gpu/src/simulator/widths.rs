//! Checks, before a kernel runs, that each operand has the width that its instruction takes.

use rutile_ir::DType;
use smallvec::{SmallVec, smallvec};

use super::{nvidia, ones};
use crate::thread::Class::{B16, B32, B64, Pred};
use crate::thread::{self, Address, Arithmetic, Caching, Class, Inst, Kernel, Op, Operand, Reg, Space, Stmt};

type Classes = SmallVec<[Class; 5]>;

/// The widest access, in bytes (PTX ISA, "Vectors").
const MAX_VECTOR_BYTES: usize = 16;

pub(super) fn check(kernel: &Kernel, body: &[Stmt]) -> Result<(), String> {
    for stmt in body {
        match stmt {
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
    let needs_every_thread = matches!(inst.op, Op::Barrier | Op::Shuffle { .. });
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
            (number(dst).filter(|class| class.bits() >= param.bits())?, smallvec![])
        }
        Op::Arithmetic { function, ty, .. } => arithmetic_signature(*function, class_of(*ty)),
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
        Op::Special { .. } | Op::Barrier | Op::Fail(_) => (B32, smallvec![]),
        Op::Nvidia(thread::nvidia::Op::Compute { function, .. }) => (B32, smallvec![B32; nvidia::arity(*function)]),
        Op::Nvidia(_) => return None,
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

/// The class of the address, if there is such an access.
fn address_class(ty: DType, count: usize, address: &Address, caching: Caching) -> Option<Class> {
    let shaped = matches!(count, 1 | 2 | 4) && count * ty.bytes() as usize <= MAX_VECTOR_BYTES;
    match address.space {
        _ if !shaped || ty.is_float() || ty == DType::Bool => None,
        Space::Global => Some(B64),
        Space::Shared => (caching == Caching::PLAIN || caching == Caching::Volatile).then_some(B32),
    }
}

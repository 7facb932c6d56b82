//! The PTX of atomics (PTX ISA, "atom" and "red").

use rutile_ir::{AtomicOp, DType};

use super::Body;
use super::instruction::type_name;
use crate::thread::{Atomic, Space};

/// The first GPU that adds `bf16` atomically, or more than a word at once.
const WIDE_CAPABILITY: u32 = 90;

/// The PTX version, times ten, that has an atomic, where its GPU's first version does not.
pub(super) fn version(atomic: &Atomic) -> u32 {
    if atomic.values.len() > 1 { 81 } else { 70 }
}

/// What follows the state space in the instruction's name.
fn operation(&Atomic { op, ty, lanes, ref values, .. }: &Atomic) -> String {
    let vector = if values.len() > 1 { format!(".v{}", values.len()) } else { String::new() };
    match op {
        AtomicOp::Add if ty.is_narrow_float() => format!("add.noftz{vector}.{ty}{}", if lanes > 1 { "x2" } else { "" }),
        AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => format!("{}{vector}.{}", op.name(), type_name(ty)),
        AtomicOp::And | AtomicOp::Or | AtomicOp::Xor => format!("{}.b{}", op.name(), ty.bits()),
        AtomicOp::Exchange => format!("exch.b{}", ty.bits()),
        AtomicOp::CompareExchange => format!("cas.b{}", ty.bits()),
    }
}

impl Body<'_> {
    pub(super) fn atomic(&mut self, atomic: &Atomic) -> String {
        let Atomic { ty, dsts, values, expected, address, ordering, .. } = atomic;
        let space = if address.space == Space::Global { "global" } else { "shared" };
        let (qualifiers, address) =
            (format!("{}.{}.{space}", ordering.order.name(), ordering.scope.name()), self.address(address));
        // The constants of a float must be written as floats.
        let constants = if matches!(ty, DType::F32 | DType::F64) { *ty } else { DType::U64 };
        let values: Vec<_> = values.iter().map(|&value| self.operand(value, constants)).collect();
        let values = if let [only] = &values[..] { only.clone() } else { format!("{{{}}}", values.join(", ")) };
        if *ty == DType::BF16 && self.capability < WIDE_CAPABILITY {
            let (label, scope) = (self.label(), ordering.scope.name());
            let result: String = dsts.iter().map(|&dst| format!("mov.b16 {}, %old; ", self.reg(dst))).collect();
            return format!(
                "{{ .reg .b16 %one, %old, %new, %seen; .reg .pred %again;\n  mov.b16 %one, 0x3f80;\n  \
                 ld.relaxed.{scope}.global.b16 %old, {address};\n$L{label}:\n  fma.rn.bf16 %new, %old, %one, {values};\n  \
                 atom.{qualifiers}.cas.b16 %seen, {address}, %old, %new;\n  setp.ne.b16 %again, %seen, %old;\n  \
                 mov.b16 %old, %seen;\n  @%again bra $L{label};\n  {result}}}"
            );
        }
        let expected = expected.map_or(String::new(), |expected| self.operand(expected, DType::U64) + ", ");
        let (name, operands) =
            (format!("{qualifiers}.{}", operation(atomic)), format!("{address}, {expected}{values}"));
        match dsts.len() {
            0 => format!("red.{name} {operands}"),
            _ => format!("atom.{name} {}, {operands}", self.vector(dsts.iter().map(|&dst| dst.into()))),
        }
    }
}

//! A function in, its text out. Values are numbered in the order in which they appear.

use std::fmt::{self, Display, Formatter};

use rustc_hash::FxHashMap;

use crate::*;

impl Display for Function {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { function: self, out, numbers: FxHashMap::default() };
        write!(printer.out, "kernel {:?} warps {}", self.name, self.num_warps)?;
        if self.num_stages != Function::DEFAULT_STAGES {
            write!(printer.out, " stages {}", self.num_stages)?;
        }
        printer.out.write_str(if self.starts_early { " early (\n" } else { " (\n" })?;
        for param in &self.params {
            printer.param(param)?;
        }
        printer.out.write_str(")")?;
        printer.block(self.body, 0)?;
        printer.out.write_str("\n")
    }
}

/// A float has the fewest digits that give its bits back, and one that no digits give is its bits.
impl Display for Scalar {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.dtype() {
            dtype if dtype.is_int() => write!(out, "{}", self.as_int()),
            dtype if self.as_f64().is_nan() || (dtype.is_fp8() && self.as_f64().is_infinite()) => {
                write!(out, "{:#x}", self.bits())
            }
            DType::F64 => write!(out, "{:?}", self.as_f64()),
            _ => write!(out, "{:?}", self.as_f64() as f32),
        }
    }
}

impl Op {
    /// The operation's name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Op::Const(_) => "const",
            Op::ProgramId(_) => "program_id",
            Op::NumPrograms(_) => "num_programs",
            Op::Iota => "iota",
            Op::Unary(op, _) => op.name(),
            Op::Binary(op, ..) => op.name(),
            Op::Compare(comparison, ..) => comparison.name(),
            Op::Fma(..) => "fma",
            Op::Math(function, _) => function.name(),
            Op::Select(..) => "select",
            Op::Cast(_) => "cast",
            Op::Bitcast(_) => "bitcast",
            Op::Offset(..) => "offset",
            Op::Hint(kind, ..) => kind.name(),
            Op::Splat(_) => "splat",
            Op::Broadcast(_) => "broadcast",
            Op::ExpandDims(..) => "expand_dims",
            Op::Reshape(_) => "reshape",
            Op::Permute(..) => "permute",
            Op::Concat(..) => "concat",
            Op::Slice(..) => "slice",
            Op::Gather { .. } => "gather",
            Op::Histogram(_) => "histogram",
            Op::Dot { .. } => "dot",
            Op::Load { .. } => "load",
            Op::Store { .. } => "store",
            Op::LoadWindow { .. } => "load_window",
            Op::StoreWindow { .. } => "store_window",
            Op::Atomic { .. } => "atomic",
            Op::Print(..) => "print",
            Op::Assembly(..) => "assembly",
            Op::Assert { .. } => "assert",
            Op::Reduce { .. } => "reduce",
            Op::Scan { .. } => "scan",
            Op::If { .. } => "if",
            Op::For { .. } => "for",
            Op::While { .. } => "while",
        }
    }
}

pub(super) fn fault_name(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Assertion => "assertion",
        FaultKind::IndexOutOfBounds => "index_out_of_bounds",
        FaultKind::DivisionByZero => "division_by_zero",
    }
}

struct Printer<'a, 'b> {
    function: &'a Function,
    out: &'a mut Formatter<'b>,
    numbers: FxHashMap<ValueId, usize>,
}

impl Printer<'_, '_> {
    fn value(&mut self, value: ValueId) -> fmt::Result {
        let next = self.numbers.len();
        write!(self.out, "%{}", self.numbers.entry(value).or_insert(next))
    }

    fn ty(&mut self, value: ValueId) -> fmt::Result {
        self.function.ty(value).fmt(self.out)
    }

    /// Writes nothing, not even `before` and `after`, for no values.
    fn list(
        &mut self,
        [before, after]: [&str; 2],
        values: &[ValueId],
        item: impl Fn(&mut Self, ValueId) -> fmt::Result,
    ) -> fmt::Result {
        for (index, &value) in values.iter().enumerate() {
            self.out.write_str(if index == 0 { before } else { ", " })?;
            item(self, value)?;
        }
        self.out.write_str(if values.is_empty() { "" } else { after })
    }

    fn param(&mut self, Param { name, value, facts }: &Param) -> fmt::Result {
        self.out.write_str("  ")?;
        self.value(*value)?;
        write!(self.out, " {name:?}: {}", self.function.ty(*value))?;
        if facts.multiple_of != 1 {
            write!(self.out, " multiple_of {}", facts.multiple_of)?;
        }
        if let Some(range) = &facts.range {
            write!(self.out, " range {} {}", range.start(), range.end())?;
        }
        if facts.storage != StorageId::default() {
            write!(self.out, " storage {}", facts.storage.0)?;
        }
        self.out.write_str("\n")
    }

    fn block(&mut self, block: BlockId, indent: usize) -> fmt::Result {
        let Block { params, insts, yields } = &self.function[block];
        self.out.write_str(" {")?;
        self.list([" (", ")"], params, |printer, param| {
            printer.value(param)?;
            printer.out.write_str(": ")?;
            printer.ty(param)
        })?;
        self.out.write_str("\n")?;
        for &inst in insts {
            self.inst(&self.function[inst], indent + 2)?;
        }
        self.list([&format!("{:indent$}  yield ", ""), "\n"], yields, Self::value)?;
        write!(self.out, "{:indent$}}}", "")
    }

    fn inst(&mut self, inst: &Inst, indent: usize) -> fmt::Result {
        write!(self.out, "{:indent$}", "")?;
        self.list(["", " = "], &inst.results, Self::value)?;
        self.out.write_str(inst.op.name())?;
        self.attributes(&inst.op)?;
        self.list([" ", ""], &inst.op.operands(), Self::value)?;
        self.list([" : ", ""], &inst.results, Self::ty)?;
        for block in inst.op.blocks() {
            self.block(block, indent)?;
        }
        self.out.write_str("\n")
    }

    fn attributes(&mut self, op: &Op) -> fmt::Result {
        let out = &mut *self.out;
        match op {
            Op::Const(scalar) => write!(out, " {scalar}"),
            Op::ProgramId(axis) | Op::NumPrograms(axis) | Op::ExpandDims(_, axis) | Op::Reduce { axis, .. } => {
                write!(out, " {}", axis.0)
            }
            Op::Concat(_, _, axis) | Op::Gather { axis, .. } => write!(out, " {}", axis.0),
            Op::Slice(_, axis, start) => write!(out, " {} {start}", axis.0),
            Op::Atomic { op, ordering: Ordering { order, scope }, .. } => {
                write!(out, " {} {} {}", op.name(), order.name(), scope.name())
            }
            Op::Print(printed, _) => write!(out, " {:?}{}", printed.label, if printed.hex { " hex" } else { "" }),
            Op::Assembly(assembly, _) => {
                let Assembly { text, constraints, pack, is_pure } = &**assembly;
                write!(out, " {text:?} {constraints:?} {pack}{}", if *is_pure { " pure" } else { "" })
            }
            Op::Scan { axis, direction, .. } => write!(out, " {} {}", axis.0, direction.name()),
            Op::Hint(_, figures, _) => figures.iter().try_for_each(|figure| write!(out, " {figure}")),
            Op::Permute(_, order) => order.iter().try_for_each(|axis| write!(out, " {}", axis.0)),
            Op::Load { access, .. } | Op::Store { access, .. } => {
                if access.eviction != Eviction::Normal {
                    write!(out, " {}", access.eviction.name())?;
                }
                out.write_str(if access.volatile { " volatile" } else { "" })
            }
            Op::Dot { precision, .. } => write!(out, " {}", precision.name()),
            Op::LoadWindow { window, padding } => {
                write!(out, " {}{}", padding.name(), if window.is_paired { " paired" } else { "" })
            }
            Op::For { options, .. } => {
                options.stages.iter().try_for_each(|stages| write!(out, " stages {stages}"))?;
                out.write_str(if options.flatten { " flatten" } else { "" })
            }
            Op::Assert { fault, .. } => {
                let Fault { kind, message } = &self.function.faults[*fault];
                write!(out, " {} {} {message:?}", fault.as_u32(), fault_name(*kind))
            }
            _ => Ok(()),
        }
    }
}

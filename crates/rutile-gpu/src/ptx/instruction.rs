//! The PTX of one instruction, without its guard. One that takes several is a block in braces.

use rutile_ir::{Comparison, DType, Eviction};

use super::{Body, SHARED_SYMBOL};
use crate::thread::{
    Address, Arithmetic, Caching, Class, Function, Inst, Op, Operand, Reg, Rounding, Shuffle, Space, Special,
};

pub(super) fn class_name(class: Class) -> &'static str {
    ["pred", "b16", "b32", "b64"][class as usize]
}

pub(super) fn type_name(ty: DType) -> &'static str {
    ["pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"][ty as usize]
}

/// `.rn` is always spelled out, because ptxas may fuse a float operation that lacks it.
fn arithmetic_name(function: Arithmetic, ty: DType) -> String {
    use Arithmetic::*;
    let (of_integers, of_floats) = match function {
        Neg => ("neg", "neg"),
        Abs => ("abs", "abs"),
        Not => ("not", ""),
        LeadingZeros => ("clz", ""),
        CountOnes => ("popc", ""),
        Sqrt => ("", "sqrt.rn"),
        Add => ("add", "add.rn"),
        Sub => ("sub", "sub.rn"),
        Mul => ("mul.lo", "mul.rn"),
        MulHigh => ("mul.hi", ""),
        Div => ("div", "div.rn"),
        Rem => ("rem", ""),
        And => ("and", ""),
        Or => ("or", ""),
        Xor => ("xor", ""),
        Shl => ("shl", ""),
        Shr => ("shr", ""),
        Min => ("min", "min"),
        Max => ("max", "max"),
        MulAdd => ("mad.lo", "fma.rn"),
        MulWide => ("mul.wide", ""),
    };
    let name = if ty.is_float() { of_floats } else { of_integers };
    let is_bitwise = matches!(function, Not | LeadingZeros | CountOnes | And | Or | Xor | Shl);
    if is_bitwise && ty != DType::Bool { format!("{name}.b{}", ty.bits()) } else { format!("{name}.{}", type_name(ty)) }
}

/// The instruction's name, and the type in which its constants are written.
fn function_name(function: Function) -> (String, DType) {
    use Function::*;
    match function {
        Exp2Approx => ("ex2.approx.f32".into(), DType::F32),
        Exp2Flushed => ("ex2.approx.ftz.f32".into(), DType::F32),
        ReciprocalFlushed => ("rcp.approx.ftz.f32".into(), DType::F32),
        TanhApprox => ("tanh.approx.f32".into(), DType::F32),
        SqrtApprox => ("sqrt.approx.f32".into(), DType::F32),
        RsqrtApprox => ("rsqrt.approx.f32".into(), DType::F32),
        DivFull => ("div.full.f32".into(), DType::F32),
        MinNan => ("min.NaN.f32".into(), DType::F32),
        MaxNan => ("max.NaN.f32".into(), DType::F32),
        Permute => ("prmt.b32".into(), DType::U32),
        NarrowPair(ty) => (format!("cvt.rn.{ty}x2.f32"), DType::F32),
        ToFp8Pair(ty) => (format!("cvt.rn.satfinite.{}x2.f32", fp8_name(ty)), DType::F32),
        FromFp8Pair(ty) => (format!("cvt.rn.f16x2.{}x2", fp8_name(ty)), DType::U32),
        MinPair(ty) => (format!("min.{ty}x2"), DType::U32),
        MaxPair(ty) => (format!("max.{ty}x2"), DType::U32),
    }
}

fn fp8_name(ty: DType) -> &'static str {
    if ty == DType::F8E4M3 { "e4m3" } else { "e5m2" }
}

fn special_name(special: Special) -> String {
    let letter = |axis: rutile_ir::Axis| ["x", "y", "z"][axis.0];
    match special {
        Special::ThreadId => "%tid.x".into(),
        Special::ProgramId(axis) => format!("%ctaid.{}", letter(axis)),
        Special::NumPrograms(axis) => format!("%nctaid.{}", letter(axis)),
        Special::SharedBase => SHARED_SYMBOL.into(),
    }
}

fn rounding_name(rounding: Rounding) -> &'static str {
    match rounding {
        Rounding::Exact => "",
        Rounding::Nearest => ".rn",
        Rounding::NearestInteger => ".rni",
        Rounding::Trunc => ".rzi",
        Rounding::Floor => ".rmi",
        Rounding::Ceil => ".rpi",
    }
}

/// All that follows `ld` or `st` in the instruction's name.
fn access_name(space: Space, caching: Caching, count: usize, ty: DType) -> String {
    let space = if space == Space::Global { ".global" } else { ".shared" };
    let policy = |eviction: Eviction| match eviction {
        Eviction::Normal => String::new(),
        _ => format!(".L1::{}", eviction.name()),
    };
    let qualifiers = match caching {
        Caching::Coherent(eviction) => format!("{space}{}", policy(eviction)),
        Caching::ReadOnly(eviction) => format!("{space}.nc{}", policy(eviction)),
        Caching::Volatile => format!(".volatile{space}"),
    };
    let vector = if count > 1 { format!(".v{count}") } else { String::new() };
    format!("{qualifiers}{vector}.{}", type_name(ty))
}

impl Body<'_> {
    pub(super) fn instruction(&mut self, inst: &Inst) -> String {
        let class = |reg: &Reg| class_name(self.kernel.regs[*reg]);
        match &inst.op {
            Op::Move { dst, src } => self.plain(&format!("mov.{}", class(dst)), *dst, &[*src], DType::U64),
            Op::Param { dst, index } => {
                format!("ld.param.{} {}, [$arg{index}]", self.kernel.params[*index].dtype().unsigned(), self.reg(*dst))
            }
            Op::Special { dst, special } => format!("mov.u32 {}, {}", self.reg(*dst), special_name(*special)),
            Op::Arithmetic { function, ty, dst, args } => self.plain(&arithmetic_name(*function, *ty), *dst, args, *ty),
            Op::Compute { function, dst, args } => {
                let (name, ty) = function_name(*function);
                if !matches!(function, Function::ToFp8Pair(_) | Function::FromFp8Pair(_)) {
                    return self.plain(&name, *dst, args, ty);
                }
                // Two 8-bit floats take a register of 16 bits.
                let (dst, args) =
                    (self.reg(*dst), args.iter().map(|&arg| self.operand(arg, ty)).collect::<Vec<_>>().join(", "));
                match function {
                    Function::ToFp8Pair(_) => {
                        format!("{{ .reg .b16 %pair; {name} %pair, {args}; cvt.u32.u16 {dst}, %pair; }}")
                    }
                    _ => format!("{{ .reg .b16 %pair; cvt.u16.u32 %pair, {args}; {name} {dst}, %pair; }}"),
                }
            }
            Op::Compare { comparison, ty, dst, a, b } => {
                let name = if *comparison == Comparison::Ne && ty.is_float() { "neu" } else { comparison.name() };
                self.plain(&format!("setp.{name}.{}", type_name(*ty)), *dst, &[*a, *b], *ty)
            }
            Op::Select { dst, condition, then, otherwise } => {
                self.plain(&format!("selp.{}", class(dst)), *dst, &[*then, *otherwise, (*condition).into()], DType::U64)
            }
            Op::Convert { rounding, to, from, dst, src } => {
                let name = format!("cvt{}.{}.{}", rounding_name(*rounding), type_name(*to), type_name(*from));
                self.plain(&name, *dst, &[*src], *from)
            }
            Op::Pack { dst, halves } => format!("mov.{} {}, {}", class(dst), self.reg(*dst), self.vector(*halves)),
            Op::Unpack { halves, src } => {
                format!("mov.{} {}, {}", class(src), self.vector(halves.map(Operand::Reg)), self.reg(*src))
            }
            Op::Load { ty, dsts, address, caching } => {
                let name = access_name(address.space, *caching, dsts.len(), *ty);
                format!("ld{name} {}, {}", self.vector(dsts.iter().map(|&dst| dst.into())), self.address(address))
            }
            Op::Store { ty, srcs, address, caching } => {
                let name = access_name(address.space, *caching, srcs.len(), *ty);
                format!("st{name} {}, {}", self.address(address), self.vector(srcs.iter().copied()))
            }
            Op::Shuffle { mode, dst, src, lane } => {
                // The fourth operand is the last lane that may be read in the mode's direction.
                let (name, bound) = match mode {
                    Shuffle::Butterfly => ("bfly", 31),
                    Shuffle::Up => ("up", 0),
                    Shuffle::Down => ("down", 31),
                    Shuffle::Index => ("idx", 31),
                };
                let args = [(*src).into(), *lane, Operand::Imm(bound), Operand::Imm(u32::MAX.into())];
                self.plain(&format!("shfl.sync.{name}.b32"), *dst, &args, DType::I32)
            }
            Op::Atomic(atomic) => self.atomic(atomic),
            Op::Fence(scope) => format!("fence.acq_rel.{}", scope.name()),
            Op::Print { format, numbers, value } => self.print(format, numbers, *value),
            Op::Prefetch(address) => format!("prefetch.global.L2 {}", self.address(address)),
            Op::Barrier => "bar.sync 0".into(),
            Op::Fail(fault) => format!("bra $L{}", self.failure_label(*fault, inst.location)),
            Op::Nvidia(op) => self.nvidia(op),
            Op::Mfma(_) => unreachable!("the kernel was compiled for AMD"),
        }
    }

    pub(super) fn plain(&mut self, name: &str, dst: Reg, args: &[Operand], ty: DType) -> String {
        let mut text = format!("{name} {}", self.reg(dst));
        for &arg in args {
            text += ", ";
            text += &self.operand(arg, ty);
        }
        text
    }

    pub(super) fn operand(&mut self, operand: Operand, ty: DType) -> String {
        match (operand, ty) {
            (Operand::Reg(reg), _) => self.reg(reg),
            (Operand::Imm(bits), DType::F32) => format!("0f{bits:08X}"),
            (Operand::Imm(bits), DType::F64) => format!("0d{bits:016X}"),
            (Operand::Imm(bits), DType::I32) => (bits as i32).to_string(),
            (Operand::Imm(bits @ ..0x1000), _) => bits.to_string(),
            (Operand::Imm(bits), _) => format!("{bits:#x}"),
        }
    }

    pub(super) fn vector(&mut self, operands: impl IntoIterator<Item = Operand>) -> String {
        let operands: Vec<_> = operands.into_iter().map(|operand| self.operand(operand, DType::U64)).collect();
        if let [only] = &operands[..] { only.clone() } else { format!("{{{}}}", operands.join(", ")) }
    }

    pub(super) fn address(&mut self, address: &Address) -> String {
        let base = self.reg(address.base);
        if address.offset == 0 { format!("[{base}]") } else { format!("[{base}+{}]", address.offset) }
    }
}

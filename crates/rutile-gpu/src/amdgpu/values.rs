//! LLVM's types and values, the value that each register holds, and the text of plain instructions.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write};
use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rutile_ir::DType;

use super::memory::{Stores, releases};
use crate::thread::{Class, Kernel, Operand, Reg};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ty {
    Void,
    Int(u32),
    Float(DType),
    /// Into this address space.
    Pointer(u32),
    /// So many lanes of the bits of a number.
    Vector(usize, DType),
}

impl Ty {
    pub const I1: Ty = Ty::Int(1);
    pub const I32: Ty = Ty::Int(32);
    pub const I64: Ty = Ty::Int(64);
    pub const F32: Ty = Ty::Float(DType::F32);

    pub fn of(class: Class) -> Ty {
        Ty::Int(class.bits())
    }

    pub fn number(dtype: DType) -> Ty {
        if dtype.is_float() { Ty::Float(dtype) } else { Ty::Int(dtype.bits()) }
    }

    /// One lane is a scalar.
    pub fn lanes(count: usize, dtype: DType) -> Ty {
        if count == 1 { Ty::number(dtype) } else { Ty::Vector(count, dtype) }
    }

    pub fn bits(self) -> u32 {
        match self {
            Ty::Void => 0,
            Ty::Int(bits) => bits,
            Ty::Float(dtype) => dtype.bits(),
            Ty::Pointer(_) => 64,
            Ty::Vector(count, dtype) => count as u32 * dtype.bits(),
        }
    }

    /// The value with these bits.
    pub fn constant(self, bits: u64) -> Value {
        let spare = 64 - self.bits();
        let number = (bits << spare) as i64 >> spare;
        let text = match self {
            Ty::I1 => (bits != 0).to_string(),
            Ty::Int(_) => number.to_string(),
            _ => format!("bitcast (i{} {number} to {self})", self.bits()),
        };
        Value::named(self, text)
    }
}

impl Display for Ty {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ty::Void => out.write_str("void"),
            Ty::Int(bits) => write!(out, "i{bits}"),
            Ty::Float(DType::F16) => out.write_str("half"),
            Ty::Float(DType::BF16) => out.write_str("bfloat"),
            Ty::Float(DType::F32) => out.write_str("float"),
            Ty::Float(_) => out.write_str("double"),
            Ty::Pointer(space) => write!(out, "ptr addrspace({space})"),
            Ty::Vector(count, dtype) => write!(out, "<{count} x {}>", Ty::number(dtype)),
        }
    }
}

/// It is displayed with its type, as an operand is.
#[derive(Clone, PartialEq, Eq)]
pub struct Value {
    pub ty: Ty,
    pub name: Rc<str>,
}

impl Value {
    pub fn named(ty: Ty, name: impl Into<Rc<str>>) -> Value {
        Value { ty, name: name.into() }
    }
}

impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.ty, self.name)
    }
}

/// The text of the kernel, and the declarations that it turns out to need.
pub struct Body<'a> {
    pub kernel: &'a Kernel,
    pub text: String,
    pub declarations: BTreeSet<String>,
    pub prints: bool,
    pub releases: bool,
    /// What each register now holds, in the type that its last writer gave.
    pub registers: SecondaryMap<Reg, Option<Value>>,
    pub stores: Option<Stores>,
    /// The block that is being written.
    pub label: u32,
    numbers: u32,
}

impl<'a> Body<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let (text, declarations, registers) = Default::default();
        Body {
            kernel,
            text,
            declarations,
            prints: false,
            releases: releases(kernel),
            registers,
            stores: None,
            label: 0,
            numbers: 0,
        }
    }

    /// A number that no value or block has.
    pub fn number(&mut self) -> u32 {
        self.numbers += 1;
        self.numbers
    }

    pub fn fresh(&mut self, ty: Ty) -> Value {
        Value::named(ty, format!("%v{}", self.number()))
    }

    pub fn line(&mut self, line: fmt::Arguments) {
        let _ = writeln!(self.text, "  {line}");
    }

    pub fn define(&mut self, ty: Ty, instruction: fmt::Arguments) -> Value {
        let value = self.fresh(ty);
        self.line(format_args!("{} = {instruction}", value.name));
        value
    }

    pub fn write(&mut self, reg: Reg, value: Value) {
        self.registers[reg] = Some(value);
    }

    /// An operand in the type that it has. A constant takes `ty`.
    pub fn held(&self, operand: Operand, ty: Ty) -> Value {
        match operand {
            Operand::Reg(reg) => self.registers[reg].clone().expect("no register is read before it is written"),
            Operand::Imm(bits) => ty.constant(bits),
        }
    }

    /// An operand's bits as `ty`, which is as wide.
    pub fn read(&mut self, operand: Operand, ty: Ty) -> Value {
        self.cast("bitcast", &self.held(operand, ty), ty)
    }

    /// A register as an integer.
    pub fn bits(&mut self, reg: Reg) -> Value {
        self.read(reg.into(), Ty::of(self.kernel.regs[reg]))
    }

    pub fn cast(&mut self, name: &str, value: &Value, to: Ty) -> Value {
        if value.ty == to { value.clone() } else { self.define(to, format_args!("{name} {value} to {to}")) }
    }

    pub fn binary(&mut self, name: &str, a: &Value, b: &Value) -> Value {
        self.define(a.ty, format_args!("{name} {a}, {}", b.name))
    }

    /// `name` is such as `icmp eq`.
    pub fn test(&mut self, name: &str, a: &Value, b: &Value) -> Value {
        self.define(Ty::I1, format_args!("{name} {a}, {}", b.name))
    }

    pub fn select(&mut self, condition: &Value, then: &Value, otherwise: &Value) -> Value {
        self.define(then.ty, format_args!("select {condition}, {then}, {otherwise}"))
    }

    /// `extra` follows the arguments, as metadata does.
    pub fn call_with(&mut self, ty: Ty, name: &str, args: &[Value], extra: &str) -> Value {
        let list = |each: fn(&Value) -> String| args.iter().map(each).collect::<Vec<_>>().join(", ");
        self.declarations.insert(format!("{ty} @{name}({})", list(|arg| arg.ty.to_string())));
        let call = format!("call {ty} @{name}({}){extra}", list(Value::to_string));
        if ty == Ty::Void {
            self.line(format_args!("{call}"));
            return Value::named(ty, "");
        }
        self.define(ty, format_args!("{call}"))
    }

    pub fn call(&mut self, ty: Ty, name: &str, args: &[Value]) -> Value {
        self.call_with(ty, name, args, "")
    }

    /// Of an intrinsic that LLVM has for several types, whose result is of its first argument's.
    pub fn intrinsic(&mut self, name: &str, args: &[Value]) -> Value {
        let ty = args[0].ty;
        let letter = if matches!(ty, Ty::Float(_)) { 'f' } else { 'i' };
        self.call(ty, &format!("llvm.{name}.{letter}{}", ty.bits()), args)
    }

    /// Numbers of one type side by side. One stays as it is.
    pub fn vector(&mut self, lanes: &[Value]) -> Value {
        let dtype = match (lanes, lanes[0].ty) {
            ([only], _) => return only.clone(),
            (_, Ty::Float(dtype)) => dtype,
            (_, ty) => [DType::U8, DType::U16, DType::U32, DType::U64][ty.bits().ilog2() as usize - 3],
        };
        let ty = Ty::Vector(lanes.len(), dtype);
        lanes.iter().enumerate().fold(Value::named(ty, "poison"), |vector, (place, lane)| {
            self.define(ty, format_args!("insertelement {vector}, {lane}, i32 {place}"))
        })
    }

    /// Undoes [`Body::vector`].
    pub fn lanes(&mut self, vector: &Value) -> Vec<Value> {
        let Ty::Vector(count, dtype) = vector.ty else { return vec![vector.clone()] };
        (0..count)
            .map(|place| self.define(Ty::number(dtype), format_args!("extractelement {vector}, i32 {place}")))
            .collect()
    }
}

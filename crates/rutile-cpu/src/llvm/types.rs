//! LLVM's scalar and vector types, and how their constants are written.

use std::fmt;

use rutile_ir::{DType, Element};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Void,
    Int(u32),
    Half,
    Bfloat,
    Float,
    Double,
    Pointer,
}

impl Kind {
    /// How an element is held in a register. A narrow float is its bits, since all that happens to it is conversion.
    pub fn of(element: impl Into<Element>) -> Kind {
        match element.into() {
            Element::Pointer(_) => Kind::Pointer,
            Element::Number(DType::F32) => Kind::Float,
            Element::Number(DType::F64) => Kind::Double,
            Element::Number(dtype) => Kind::Int(dtype.bits()),
        }
    }

    pub fn bits(self) -> u32 {
        match self {
            Kind::Int(bits) => bits,
            Kind::Half | Kind::Bfloat => 16,
            Kind::Float => 32,
            Kind::Void | Kind::Double | Kind::Pointer => 64,
        }
    }

    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn times(self, lanes: u32) -> Ty {
        Ty { kind: self, lanes }
    }

    /// The text of a scalar constant.
    pub(super) fn constant(self, bits: u64) -> String {
        match self {
            Kind::Int(1) => (bits == 1).to_string(),
            Kind::Int(width) => ((bits << (64 - width)) as i64 >> (64 - width)).to_string(),
            Kind::Half => format!("0xH{bits:04X}"),
            Kind::Bfloat => format!("0xR{bits:04X}"),
            // LLVM writes a float as the double of equal value. Converting a NaN could change its bits.
            Kind::Float if f32::from_bits(bits as u32).is_nan() => {
                format!("0x{:016X}", (bits >> 31) << 63 | 0x7ff << 52 | (bits & 0x7f_ffff) << 29)
            }
            Kind::Float => format!("0x{:016X}", f64::from(f32::from_bits(bits as u32)).to_bits()),
            Kind::Double => format!("0x{bits:016X}"),
            Kind::Void | Kind::Pointer => format!("inttoptr (i64 {bits} to ptr)"),
        }
    }
}

/// A vector type, or with one lane a scalar type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ty {
    pub kind: Kind,
    pub lanes: u32,
}

impl Ty {
    pub const VOID: Ty = Ty { kind: Kind::Void, lanes: 1 };
    pub const BOOL: Ty = Ty { kind: Kind::Int(1), lanes: 1 };
    pub const I32: Ty = Ty { kind: Kind::Int(32), lanes: 1 };
    pub const I64: Ty = Ty { kind: Kind::Int(64), lanes: 1 };
    pub const POINTER: Ty = Ty { kind: Kind::Pointer, lanes: 1 };
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::Void => f.write_str("void"),
            Kind::Int(bits) => write!(f, "i{bits}"),
            Kind::Half => f.write_str("half"),
            Kind::Bfloat => f.write_str("bfloat"),
            Kind::Float => f.write_str("float"),
            Kind::Double => f.write_str("double"),
            Kind::Pointer => f.write_str("ptr"),
        }
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { write!(f, "{}", self.kind) } else { write!(f, "<{} x {}>", self.lanes, self.kind) }
    }
}

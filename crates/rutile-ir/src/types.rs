//! The types of values: an element type and a shape.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A kind of number. `Bool` counts as an unsigned integer of one bit, and takes one byte in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// Four bits of exponent and three of fraction, with no infinity and one NaN of each sign.
    F8E4M3,
    /// The upper half of an `F16`.
    F8E5M2,
    /// AMD's: as `F8E4M3` with a bias of 8, and with the one NaN in the place of negative zero.
    F8E4M3Fnuz,
    /// AMD's: five bits of exponent with a bias of 16, no infinity, and the one NaN in the place of negative zero.
    F8E5M2Fnuz,
    /// Triton's: as `F8E4M3` with a bias of 15, and no NaN.
    F8E4M3B15,
}

impl DType {
    /// All but [`DType::RARE_FP8`].
    pub const ALL: [DType; 15] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, F8E4M3, F8E5M2]
    };

    /// The 8-bit floats that are only stored and converted. `Dot` takes none of them.
    pub const RARE_FP8: [DType; 3] = [DType::F8E4M3Fnuz, DType::F8E5M2Fnuz, DType::F8E4M3B15];

    #[rustfmt::skip]
    pub fn name(self) -> &'static str {
        [
            "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64",
            "f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "f8e4m3b15",
        ][self as usize]
    }

    pub fn from_name(name: &str) -> Option<DType> {
        Self::ALL.into_iter().chain(Self::RARE_FP8).find(|dtype| dtype.name() == name)
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 8,
            Self::F8E4M3Fnuz | Self::F8E5M2Fnuz | Self::F8E4M3B15 => 8,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I64 | Self::U64 | Self::F64 => 64,
        }
    }

    /// The size in memory.
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64) || self.is_fp8()
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz | Self::F8E4M3B15)
    }

    /// Whether this is a float whose top bit is its sign whatever the others are.
    pub fn has_negative_zero(self) -> bool {
        self.is_float() && !matches!(self, Self::F8E4M3Fnuz | Self::F8E5M2Fnuz)
    }

    /// Whether this is a float that arithmetic widens to `F32`.
    pub fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
    }

    /// Whether this is an integer, `Bool` included.
    pub fn is_int(self) -> bool {
        !self.is_float()
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The signed integer of the same size in memory.
    pub fn signed(self) -> DType {
        [Self::I8, Self::I16, Self::I32, Self::I64][self.bytes().ilog2() as usize]
    }

    /// The unsigned integer of the same size in memory.
    pub fn unsigned(self) -> DType {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.bytes().ilog2() as usize]
    }

    /// The least and greatest value of an integer type.
    pub fn int_bounds(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

/// What one lane of a tile holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Number(DType),
    /// A 64-bit address of numbers of this type. On a GPU it is aligned to their size.
    Pointer(DType),
}

impl Element {
    /// The type of the lane's bits: `U64` for a pointer.
    pub fn dtype(self) -> DType {
        match self {
            Self::Number(dtype) => dtype,
            Self::Pointer(_) => DType::U64,
        }
    }

    pub fn pointee(self) -> Option<DType> {
        match self {
            Self::Number(_) => None,
            Self::Pointer(pointee) => Some(pointee),
        }
    }
}

impl From<DType> for Element {
    fn from(dtype: DType) -> Self {
        Self::Number(dtype)
    }
}

/// A dimension of a tile or of the grid, counted from the outermost of a tile and from x of the grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Axis(pub usize);

/// The extents of a tile, each at least 1. Lanes are numbered in row-major order. A scalar has no extents.
pub type Shape = SmallVec<[u32; 4]>;

/// The shape that both broadcast to by NumPy's rules, if there is one.
pub fn broadcast_shapes(a: &[u32], b: &[u32]) -> Option<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub element: Element,
    pub shape: Shape,
}

impl Type {
    /// The most lanes that a tile may have.
    pub const MAX_LANES: u64 = 1 << 20;

    pub fn scalar(element: impl Into<Element>) -> Type {
        Type::tile(element, &[])
    }

    pub fn tile(element: impl Into<Element>, shape: &[u32]) -> Type {
        Type { element: element.into(), shape: Shape::from_slice(shape) }
    }

    pub fn dtype(&self) -> DType {
        self.element.dtype()
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn is_pointer(&self) -> bool {
        self.element.pointee().is_some()
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn lanes(&self) -> u64 {
        self.shape.iter().fold(1, |lanes, &extent| lanes.saturating_mul(extent.into()))
    }

    /// The place along each axis of the lane with this number.
    pub fn index_of(&self, mut lane: usize) -> Shape {
        let mut index = self.shape.clone();
        for place in index.iter_mut().rev() {
            (*place, lane) = ((lane % *place as usize) as u32, lane / *place as usize);
        }
        index
    }

    /// The same, with another extent along an axis if it has that axis.
    pub fn with_extent(&self, axis: Axis, extent: u32) -> Type {
        let mut ty = self.clone();
        ty.shape.iter_mut().skip(axis.0).take(1).for_each(|old| *old = extent);
        ty
    }

    pub fn with_element(&self, element: impl Into<Element>) -> Type {
        Type::tile(element, &self.shape)
    }

    pub fn with_shape(&self, shape: &[u32]) -> Type {
        Type::tile(self.element, shape)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(dtype) => write!(f, "{dtype}"),
            Self::Pointer(pointee) => write!(f, "*{pointee}"),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_scalar() { write!(f, "{}", self.element) } else { write!(f, "{}{:?}", self.element, self.shape) }
    }
}

//! The closed set of operations, each with its meaning.
//!
//! Operands of a lane-wise operation have one shape, the result's: broadcasting is explicit. Integer arithmetic
//! wraps. Float arithmetic is IEEE 754 with subnormals, rounded to nearest even after each operation, and no back
//! end fuses or reassociates it; a NaN's payload and sign are unspecified. Where a result is *unspecified* it is
//! some value of its type, never a trap.

use smallvec::SmallVec;

use crate::{Axis, BlockId, FaultId, Scalar, ValueId, Values, Window};

/// Declares a plain enum with the names that the text form gives its variants.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }
    };
}

named! {
    /// An exact function of one number. Only `Not` takes `Bool`.
    UnaryOp {
        Neg = "neg",
        Abs = "abs",
        /// Flips every bit of an integer.
        Not = "not",
        /// Of 32- and 64-bit integers.
        LeadingZeros = "leading_zeros",
        /// Of 32- and 64-bit integers.
        CountOnes = "count_ones",
        Floor = "floor",
        Ceil = "ceil",
        Trunc = "trunc",
        RoundEven = "round_even",
        Sqrt = "sqrt",
    }
}

named! {
    /// An exact function of two numbers of one type. Only `And`, `Or` and `Xor` take `Bool`.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// The upper half of the full product of 32- or 64-bit integers.
        MulHigh = "mul_high",
        /// Integers round towards zero, the least value over -1 wraps, and a zero divisor gives an unspecified result.
        Div = "div",
        /// Of integers, with the dividend's sign. A zero divisor gives an unspecified result.
        Rem = "rem",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// The count is read as unsigned, and one past the width shifts every bit out.
        Shl = "shl",
        /// Arithmetic for signed types and logical for unsigned ones. The count is as for `Shl`.
        Shr = "shr",
        /// A NaN loses to a number. Either zero may come of two zeros.
        Min = "min",
        /// A NaN loses to a number. Either zero may come of two zeros.
        Max = "max",
        /// Of floats; a NaN wins.
        MinNan = "min_nan",
        /// Of floats; a NaN wins.
        MaxNan = "max_nan",
    }
}

impl BinaryOp {
    pub fn commutes(self) -> bool {
        !matches!(self, Self::Sub | Self::Div | Self::Rem | Self::Shl | Self::Shr)
    }
}

named! {
    /// With a NaN, only `Ne` holds.
    Comparison {
        Eq = "eq",
        Ne = "ne",
        Lt = "lt",
        Le = "le",
        Gt = "gt",
        Ge = "ge",
    }
}

named! {
    /// A function of floats that a shared routine computes to within a few units in the last place, with C's
    /// special cases. A target replaces the routine where it has an instruction.
    MathFn {
        Exp = "exp",
        Exp2 = "exp2",
        Expm1 = "expm1",
        Log = "log",
        Log2 = "log2",
        Log10 = "log10",
        Log1p = "log1p",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Atan2 = "atan2",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Erf = "erf",
        Erfc = "erfc",
        Pow = "pow",
        /// C's `fmod`, which is exact.
        Fmod = "fmod",
        Rsqrt = "rsqrt",
        /// `Exp2` of the rounded product with log2(e), so its error may grow with the operand.
        FastExp = "fast_exp",
        /// Division to within 2 units in the last place.
        FastDiv = "fast_div",
        /// The square root to within 2 units in the last place.
        FastSqrt = "fast_sqrt",
    }
}

impl MathFn {
    pub fn arity(self) -> usize {
        if matches!(self, Self::Atan2 | Self::Pow | Self::Fmod | Self::FastDiv) { 2 } else { 1 }
    }
}

named! {
    /// What a kernel's author promises of an integer or a pointer, with one figure for each axis.
    HintKind {
        /// The first value of each contiguous run is a multiple of the figure, in bytes for a pointer.
        MultipleOf = "multiple_of",
        /// Aligned groups of this many lanes count up by one.
        Contiguous = "contiguous",
        /// Aligned groups of this many lanes are equal.
        Constant = "constant",
    }
}

named! {
    /// The end at which a scan starts.
    Direction {
        Forward = "forward",
        Reverse = "reverse",
    }
}

named! {
    /// How soon a cache should give up the data. It changes no result.
    Eviction {
        Normal = "evict_normal",
        First = "evict_first",
        Last = "evict_last",
    }
}

named! {
    /// How much of each `f32` operand a matrix product must use. A target may always use more.
    Precision {
        Ieee = "ieee",
        /// Ten bits of fraction.
        Tf32 = "tf32",
        /// Two parts of ten bits of fraction each, without the product of the two lesser parts.
        Tf32x3 = "tf32x3",
    }
}

named! {
    /// What a window's lanes outside its tensor read as.
    Padding {
        Zero = "zero",
        /// Of floats.
        Nan = "nan",
    }
}

/// What a kernel's author asks of a counted loop. It changes no result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LoopOptions {
    /// Stands in for the function's `num_stages`.
    pub stages: Option<u32>,
    /// One pipeline should run through all the trips of this loop and of those inside it.
    pub flatten: bool,
}

/// How a load or a store treats caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub eviction: Eviction,
    /// Another program may write the place at any time, so the access is neither merged, moved nor dropped.
    pub volatile: bool,
}

impl Access {
    pub const PLAIN: Access = Access { eviction: Eviction::Normal, volatile: false };
}

/// An operation with its operands. The types of its results are in the function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A scalar number.
    Const(Scalar),
    /// This program's place in the grid, an `i32`.
    ProgramId(Axis),
    /// The grid's extent, an `i32`.
    NumPrograms(Axis),
    /// The `i32` tile 0, 1, 2, … of rank 1.
    Iota,

    Unary(UnaryOp, ValueId),
    Binary(BinaryOp, ValueId, ValueId),
    /// Of two numbers or two pointers of one type.
    Compare(Comparison, ValueId, ValueId),
    /// `a * b + c` of floats, rounded once; narrow floats round by way of `f32`.
    Fma(ValueId, ValueId, ValueId),
    Math(MathFn, Values),
    /// The second operand where the first is true, else the third.
    Select(ValueId, ValueId, ValueId),
    /// Converts a number as [`Scalar::cast`] does, but a float outside an integer's range gives an unspecified result.
    Cast(ValueId),
    /// The same bits as another element type of the same width. A pointer is 64 bits wide.
    Bitcast(ValueId),
    /// A pointer moved by an `i32` or `i64` count of elements. An address whose offset overflowed may not be accessed.
    Offset(ValueId, ValueId),
    /// Its operand, unchanged. A scalar has one figure.
    Hint(HintKind, SmallVec<[u32; 4]>, ValueId),

    /// A scalar in every lane.
    Splat(ValueId),
    /// Repeats a tile along its axes of extent 1. The rank stays.
    Broadcast(ValueId),
    /// Gives a tile a new axis of extent 1.
    ExpandDims(ValueId, Axis),
    /// The lanes of a tile in the same order and another shape. A tile of one lane may become a scalar.
    Reshape(ValueId),
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(ValueId, SmallVec<[Axis; 4]>),

    /// `a` times `b` plus `acc`, of shapes `[M, K]`, `[K, N]` and `[M, N]`, each after one batch axis or none. The
    /// result has `acc`'s type, and [`DType::multiplies_into`](crate::DType::multiplies_into) lists the types.
    ///
    /// Terms are added in any order and grouping, with or without rounding between, and a zero sum has either sign.
    /// Sums of 8-bit floats' products may keep only what the target's matrix unit keeps.
    Dot {
        a: ValueId,
        b: ValueId,
        acc: ValueId,
        /// `Ieee` unless the operands are `f32`.
        precision: Precision,
    },

    /// Reads the whole tile. A masked-off lane gives `other`, or zero. A nonzero byte is a true `Bool`.
    Load {
        pointer: ValueId,
        mask: Option<ValueId>,
        other: Option<ValueId>,
        access: Access,
    },
    /// Writes the whole tile, after every earlier access of this program and before every later one. Of lanes with
    /// one address, any may win.
    Store {
        pointer: ValueId,
        value: ValueId,
        mask: Option<ValueId>,
        access: Access,
    },
    /// A `Load` of the window, whose shape is the result's.
    LoadWindow {
        window: Box<Window>,
        padding: Padding,
    },
    /// A `Store` to the window, whose shape is the value's. Lanes outside the tensor are not written.
    StoreWindow {
        window: Box<Window>,
        value: ValueId,
    },
    /// Stops the launch with a fault unless every lane is true. No later access of a false lane takes place.
    Assert {
        condition: ValueId,
        fault: FaultId,
    },

    /// Folds `n` tiles of one shape along an axis, which the `n` results lack, in any order and grouping.
    ///
    /// The combiner takes `n` scalars for the left side, then `n` for the right, and yields `n`. It holds only
    /// constants and lane-wise operations on scalars, and may read scalars from outside.
    Reduce {
        inputs: Values,
        axis: Axis,
        combiner: BlockId,
    },
    /// The inclusive running folds along an axis, in any grouping. The combiner is as for `Reduce`; its left side
    /// holds the lanes that the scan met earlier.
    Scan {
        inputs: Values,
        axis: Axis,
        direction: Direction,
        combiner: BlockId,
    },

    /// Runs one block by a scalar condition, and gives what it yields.
    If {
        condition: ValueId,
        then: BlockId,
        otherwise: BlockId,
    },
    /// Counts as Python's `range` does, over scalars of one 32- or 64-bit integer type, with no overflow on the way.
    /// A step of zero makes no trip. The body takes the counter and the carried values, and yields the latter.
    For {
        start: ValueId,
        stop: ValueId,
        step: ValueId,
        initial: Values,
        body: BlockId,
        options: LoopOptions,
    },
    /// Both blocks take the carried values. `test` yields one scalar condition, and `body` the next carried values.
    While {
        initial: Values,
        test: BlockId,
        body: BlockId,
    },
}

/// Calls `$visit` on a reference to each operand, shared or mutable as `$op` is.
macro_rules! each_operand {
    ($op:expr, $visit:ident, $of_window:ident) => {
        match $op {
            Op::Const(_) | Op::ProgramId(_) | Op::NumPrograms(_) | Op::Iota => {}
            Op::Unary(_, a)
            | Op::Cast(a)
            | Op::Bitcast(a)
            | Op::Hint(_, _, a)
            | Op::Splat(a)
            | Op::Broadcast(a)
            | Op::ExpandDims(a, _)
            | Op::Reshape(a)
            | Op::Permute(a, _)
            | Op::Assert { condition: a, .. }
            | Op::If { condition: a, .. } => $visit(a),
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Offset(a, b) => [a, b].into_iter().for_each($visit),
            Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::Dot { a, b, acc: c, .. } => {
                [a, b, c].into_iter().for_each($visit)
            }
            Op::Math(_, all)
            | Op::Reduce { inputs: all, .. }
            | Op::Scan { inputs: all, .. }
            | Op::While { initial: all, .. } => all.into_iter().for_each($visit),
            Op::Load { pointer, mask, other, .. } => [pointer].into_iter().chain(mask).chain(other).for_each($visit),
            Op::Store { pointer, value, mask, .. } => [pointer, value].into_iter().chain(mask).for_each($visit),
            Op::LoadWindow { window, .. } => window.$of_window().for_each($visit),
            Op::StoreWindow { window, value } => window.$of_window().chain([value]).for_each($visit),
            Op::For { start, stop, step, initial, .. } => {
                [start, stop, step].into_iter().chain(initial).for_each($visit)
            }
        }
    };
}

/// Calls `$visit` on a reference to each nested block, shared or mutable as `$op` is.
macro_rules! each_block {
    ($op:expr, $visit:ident) => {
        match $op {
            Op::Reduce { combiner: a, .. } | Op::Scan { combiner: a, .. } | Op::For { body: a, .. } => $visit(a),
            Op::If { then: a, otherwise: b, .. } | Op::While { test: a, body: b, .. } => {
                [a, b].into_iter().for_each($visit)
            }
            _ => {}
        }
    };
}

impl Op {
    /// The values that the operation itself reads, without those that its blocks read.
    pub fn operands(&self) -> Values {
        let mut operands = Values::new();
        let mut visit = |value: &ValueId| operands.push(*value);
        each_operand!(self, visit, operands);
        operands
    }

    pub fn map_operands(&mut self, mut map: impl FnMut(ValueId) -> ValueId) {
        let mut visit = |value: &mut ValueId| *value = map(*value);
        each_operand!(self, visit, operands_mut);
    }

    pub fn blocks(&self) -> SmallVec<[BlockId; 2]> {
        let mut blocks = SmallVec::new();
        let mut visit = |block: &BlockId| blocks.push(*block);
        each_block!(self, visit);
        blocks
    }

    pub fn map_blocks(&mut self, mut map: impl FnMut(BlockId) -> BlockId) {
        let mut visit = |block: &mut BlockId| *block = map(*block);
        each_block!(self, visit);
    }

    /// Whether the operation itself, apart from its blocks, must take place even if its results go unused. A loop
    /// that may never end counts.
    pub fn has_effect(&self) -> bool {
        match self {
            Op::Load { access, .. } => access.volatile,
            _ => matches!(self, Op::Store { .. } | Op::StoreWindow { .. } | Op::Assert { .. } | Op::While { .. }),
        }
    }

    /// The pointer through which the operation reads memory: a window's is its base.
    pub fn reads_through(&self) -> Option<ValueId> {
        match self {
            Op::Load { pointer, .. } => Some(*pointer),
            Op::LoadWindow { window, .. } => Some(window.base),
            _ => None,
        }
    }

    /// As [`Op::reads_through`], for writes.
    pub fn writes_through(&self) -> Option<ValueId> {
        match self {
            Op::Store { pointer, .. } => Some(*pointer),
            Op::StoreWindow { window, .. } => Some(window.base),
            _ => None,
        }
    }

    /// Whether each lane of the result is a function of the same lane of the operands, and of nothing else.
    pub fn is_lanewise(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(..)
                | Binary(..)
                | Compare(..)
                | Fma(..)
                | Math(..)
                | Select(..)
                | Cast(_)
                | Bitcast(_)
                | Offset(..)
                | Hint(..)
        )
    }
}

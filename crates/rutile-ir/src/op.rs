//! The closed set of operations, each with its meaning.
//!
//! Operands of a lane-wise operation have one shape, the result's: broadcasting is explicit. Integer arithmetic
//! wraps. Float arithmetic is IEEE 754 with subnormals, rounded to nearest even after each operation, and no back
//! end fuses or reassociates it; a NaN's payload and sign are unspecified. Where a result is *unspecified* it is
//! some value of its type, never a trap.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::*;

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
    /// The first tile and then the second along an axis. Their other extents are equal.
    Concat(ValueId, ValueId, Axis),
    /// The lanes from this index on along an axis, as many as the result has.
    Slice(ValueId, Axis, u32),
    /// Each lane is that of `source` at the same place, but with its `i32` of `index` along the axis. The result has
    /// `index`'s shape, which differs from `source`'s only there. An index outside the axis gives an unspecified lane.
    Gather {
        source: ValueId,
        index: ValueId,
        axis: Axis,
    },
    /// Lane `i` counts the operand's lanes that equal `i`. Both are `i32` tiles of rank 1.
    Histogram(ValueId),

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
    /// Updates each lane's place in one indivisible step, and gives what it found there, or zero where the mask is off.
    /// Lanes with one address take their turns in any order. Within the program it is ordered as a `Store` is.
    ///
    /// [`AtomicOp::takes`] lists the types.
    Atomic {
        op: AtomicOp,
        pointer: ValueId,
        value: ValueId,
        /// There for `CompareExchange` alone.
        expected: Option<ValueId>,
        mask: Option<ValueId>,
        ordering: Ordering,
    },
    /// Writes a line for each lane to the standard output, or one line if there is no value, as [`Printed`] says.
    Print(Arc<Printed>, Option<ValueId>),
    /// Runs on groups of lanes of operands that have the results' shape. Only NVIDIA's GPUs take it. Unless it is pure
    /// it may read and write any memory.
    Assembly(Arc<Assembly>, Values),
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
            | Op::Slice(a, ..)
            | Op::Histogram(a)
            | Op::Assert { condition: a, .. }
            | Op::If { condition: a, .. } => $visit(a),
            Op::Binary(_, a, b)
            | Op::Compare(_, a, b)
            | Op::Offset(a, b)
            | Op::Concat(a, b, _)
            | Op::Gather { source: a, index: b, .. } => [a, b].into_iter().for_each($visit),
            Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::Dot { a, b, acc: c, .. } => {
                [a, b, c].into_iter().for_each($visit)
            }
            Op::Math(_, all)
            | Op::Assembly(_, all)
            | Op::Reduce { inputs: all, .. }
            | Op::Scan { inputs: all, .. }
            | Op::While { initial: all, .. } => all.into_iter().for_each($visit),
            Op::Load { pointer, mask, other, .. } => [pointer].into_iter().chain(mask).chain(other).for_each($visit),
            Op::Store { pointer, value, mask, .. } => [pointer, value].into_iter().chain(mask).for_each($visit),
            Op::Atomic { pointer, value, expected, mask, .. } => {
                [pointer, value].into_iter().chain(expected).chain(mask).for_each($visit)
            }
            Op::Print(_, value) => value.into_iter().for_each($visit),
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
            Op::Assembly(assembly, _) => !assembly.is_pure,
            Op::Assert { .. } | Op::Print(..) | Op::While { .. } => true,
            _ => self.writes_through().is_some(),
        }
    }

    /// Whether the operation may see what another program is writing.
    pub fn polls(&self) -> bool {
        matches!(self, Op::Atomic { .. } | Op::Load { access: Access { volatile: true, .. }, .. })
    }

    /// The pointer through which the operation reads memory: a window's is its base. Inline assembly has none,
    /// whatever it does.
    pub fn reads_through(&self) -> Option<ValueId> {
        match self {
            Op::Load { pointer, .. } | Op::Atomic { pointer, .. } => Some(*pointer),
            Op::LoadWindow { window, .. } => Some(window.base),
            _ => None,
        }
    }

    /// As [`Op::reads_through`], for writes.
    pub fn writes_through(&self) -> Option<ValueId> {
        match self {
            Op::Store { pointer, .. } | Op::Atomic { pointer, .. } => Some(*pointer),
            Op::StoreWindow { window, .. } => Some(window.base),
            _ => None,
        }
    }

    /// The data that an access writes, or updates memory with.
    pub fn written(&self) -> Option<ValueId> {
        match *self {
            Op::Store { value, .. } | Op::StoreWindow { value, .. } | Op::Atomic { value, .. } => Some(value),
            _ => None,
        }
    }

    pub fn mask(&self) -> Option<ValueId> {
        match *self {
            Op::Load { mask, .. } | Op::Store { mask, .. } | Op::Atomic { mask, .. } => mask,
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

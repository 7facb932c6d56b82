//! The bounds that keep a compile finite in time, memory and stack. Each lies far beyond what kernels in use need.

/// Brackets within brackets. CPython has the same limit.
pub const BRACKETS: usize = 200;

/// Levels of indentation. CPython has the same limit.
pub const INDENTS: usize = 100;

/// Operators in one chain, and so the depth of a syntax tree. CPython 3.11 gives up at about the same depth.
pub const CHAINED_OPERATORS: usize = 3000;

/// Bytes of one file or function.
pub const SOURCE_BYTES: usize = 1 << 28;

/// Calls of jitted functions within each other.
pub const CALLS: usize = 100;

/// Expressions and statements being evaluated within each other, through all calls.
pub const EVALUATION_DEPTH: usize = 5000;

/// Expressions and statements evaluated in all, which unrolling and inlining multiply.
pub const STEPS: usize = 1_000_000;

/// Instructions in a kernel.
pub const INSTRUCTIONS: usize = 250_000;

/// Items of a tuple, with those of the tuples within it, and bytes of a string.
pub const ITEMS: usize = 1 << 16;

/// Tuples within tuples.
pub const TUPLE_DEPTH: usize = 32;

/// Axes of a tile.
pub const RANK: usize = 32;

/// Stages of a loop's pipeline. A greater `num_stages` counts as this.
pub const STAGES: u32 = 16;

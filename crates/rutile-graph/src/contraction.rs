//! The sums of products that are computed with `dot`, and the tiles in which they are.
//!
//! A contraction is a reduction over a domain of its own, in which each operand is a function of only some axes. So
//! fusion gives it the element-wise work that follows it, as it does for any reduction.

use std::rc::Rc;

use rutile_ir::{Precision, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// The axes are `[batch.., rows, taps.., depth, columns]`, of which the taps and the depth are reduced. The
    /// operands are the left and the right factor.
    Product(Precision),
    /// The axes are `[batch.., queries, width, keys, columns]`, of which the width and the keys are reduced. The
    /// operands are the query, the key, the value and the extras.
    Attention(Attention),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale: Scalar,
    /// Whether the scores are computed transposed. On a processor no key is then packed, and no fold crosses a
    /// vector's lanes.
    pub turns_scores: bool,
    /// Which of three more operands it has: a mask, which is a `Bool` or an `f32` to add; a `Bool` that is the same
    /// all over a tile, and false only if the mask hides that; and what takes the place of each scaled score.
    pub extras: [bool; 3],
}

/// In which tiles are started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    Rows,
    /// Column by column within each band of so many rows of tiles.
    Bands(u32),
    /// For later rows that take longer.
    LastRowsFirst,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub form: Form,
    /// The tile's extent along each axis. It is 1 for the batch and the taps, and more for the others.
    pub blocks: Rc<[u32]>,
    pub num_warps: u32,
    pub num_stages: u32,
    /// The count of programs that go through all the tiles, unless each tile has its own.
    pub workers: Option<u32>,
    pub order: Order,
    /// How many such contractions one kernel has room for.
    pub most_joined: usize,
    /// Whether a factor had better be a window, where it can be.
    pub loads_windows: bool,
}

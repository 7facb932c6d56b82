//! Reductions and scans: input tiles in, folded tiles out.
//!
//! A combiner is lane-wise, so it runs on many pairs at once. Both folds pair neighbours, level by level.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lanes::{Lanes, each, evaluate_in};
use crate::*;

pub(crate) struct Combiner<'a> {
    pub function: &'a Function,
    pub block: BlockId,
    /// Gives the scalars that it reads from outside.
    pub outside: &'a dyn Fn(ValueId) -> u64,
}

impl Combiner<'_> {
    /// Runs on `arguments`, the left side's and then the right side's, all of one length.
    pub fn combine(&self, arguments: Vec<Lanes>) -> Vec<Lanes> {
        let (mut values, yields) = (self.trace(arguments), &self.function[self.block].yields);
        let take = |(index, value): (usize, &ValueId)| {
            if yields[index + 1..].contains(value) {
                values[value].clone()
            } else {
                values.remove(value).unwrap_or_default()
            }
        };
        yields.iter().enumerate().map(take).collect()
    }

    /// As [`Combiner::combine`], but gives every value that it defines or reads.
    pub fn trace(&self, arguments: Vec<Lanes>) -> FxHashMap<ValueId, Lanes> {
        let (function, block, count) = (self.function, &self.function[self.block], arguments[0].len());
        let mut values: FxHashMap<ValueId, Lanes> = block.params.iter().copied().zip(arguments).collect();
        for Inst { op, results, .. } in block.insts.iter().map(|&inst| &function[inst]) {
            let operands = op.operands();
            for &operand in &operands {
                values.entry(operand).or_insert_with(|| vec![(self.outside)(operand); count]);
            }
            let operands: Vec<&[u64]> = operands.iter().map(|operand| &values[operand][..]).collect();
            let lanes = match op {
                Op::Const(scalar) => vec![scalar.bits(); count],
                _ => evaluate_in(function, op, results[0], &operands),
            };
            values.insert(results[0], lanes);
        }
        for &value in &block.yields {
            values.entry(value).or_insert_with(|| vec![(self.outside)(value); count]);
        }
        values
    }
}

/// Takes the left side's tiles and then the right side's.
pub(crate) type Combine<'a> = &'a dyn Fn(Vec<Lanes>) -> Vec<Lanes>;

/// A tile seen as blocks of `extent` rows, which are folded, of `inner` lanes.
#[derive(Clone, Copy)]
pub(crate) struct Folding {
    extent: usize,
    inner: usize,
}

fn slices(tiles: &[Lanes]) -> SmallVec<[&[u64]; 4]> {
    tiles.iter().map(|lanes| &lanes[..]).collect()
}

impl Folding {
    pub fn new(shape: &[u32], Axis(axis): Axis) -> Folding {
        Folding { extent: shape[axis] as usize, inner: shape[axis + 1..].iter().product::<u32>() as usize }
    }

    fn with_extent(self, extent: usize) -> Folding {
        Folding { extent, ..self }
    }

    /// A tile whose blocks have `count` rows, each taken from the same block of `lanes`.
    fn rows(self, lanes: &[u64], count: usize, row: impl Fn(usize) -> usize) -> Lanes {
        let mut picked = Lanes::with_capacity(lanes.len() / self.extent * count);
        for block in lanes.chunks(self.extent * self.inner) {
            if self.inner == 1 {
                picked.extend((0..count).map(|index| block[row(index)]));
            } else {
                (0..count).for_each(|index| picked.extend_from_slice(&block[row(index) * self.inner..][..self.inner]));
            }
        }
        picked
    }

    /// Each block of `first` followed by that of `second`, whose blocks have `count` rows.
    fn followed(self, first: &[u64], second: &[u64], count: usize) -> Lanes {
        let blocks = first.chunks(self.extent * self.inner).zip(second.chunks(count * self.inner));
        blocks.flat_map(|(first, second)| [first, second]).collect::<Vec<_>>().concat()
    }

    /// Combines rows 0 and 1, 2 and 3, and so on.
    fn pairs(self, inputs: &[&[u64]], combine: Combine) -> Vec<Lanes> {
        let side = |side: usize, lanes: &[u64]| match (self.inner, self.extent % 2) {
            (1, 0) => each(lanes.len() / 2, |index| lanes[2 * index + side]),
            _ => self.rows(lanes, self.extent / 2, |index| 2 * index + side),
        };
        combine((0..2).flat_map(|which| inputs.iter().map(move |lanes| side(which, lanes))).collect())
    }

    pub fn reduce(self, inputs: &[&[u64]], combine: Combine) -> Vec<Lanes> {
        if self.extent == 1 {
            return inputs.iter().map(|lanes| lanes.to_vec()).collect();
        }
        let mut level = self.pairs(inputs, combine);
        for (pairs, lanes) in level.iter_mut().zip(inputs).filter(|_| self.extent % 2 == 1) {
            *pairs = self.with_extent(self.extent / 2).followed(pairs, &self.rows(lanes, 1, |_| self.extent - 1), 1);
        }
        self.with_extent(self.extent.div_ceil(2)).reduce(&slices(&level), combine)
    }

    /// Scans the pairs, which gives the odd rows, and from those the even ones (Ladner and Fischer, 1980).
    pub fn scan(self, inputs: &[&[u64]], direction: Direction, combine: Combine) -> Vec<Lanes> {
        if direction == Direction::Reverse {
            let flipped = |tiles: &[&[u64]]| -> Vec<Lanes> {
                tiles.iter().map(|lanes| self.rows(lanes, self.extent, |row| self.extent - 1 - row)).collect()
            };
            return flipped(&slices(&self.scan(&slices(&flipped(inputs)), Direction::Forward, combine)));
        }
        let mut results: Vec<Lanes> = inputs.iter().map(|lanes| lanes.to_vec()).collect();
        let (half, later_evens) = (self.with_extent(self.extent / 2), (self.extent - 1) / 2);
        if half.extent > 0 {
            let odds = half.scan(&slices(&self.pairs(inputs, combine)), direction, combine);
            let before = odds.iter().map(|lanes| half.rows(lanes, later_evens, |row| row));
            let own = inputs.iter().map(|lanes| self.rows(lanes, later_evens, |row| 2 * row + 2));
            let evens = combine(before.chain(own).collect());
            for ((result, odds), evens) in results.iter_mut().zip(&odds).zip(&evens) {
                self.scatter(result, odds, half.extent, 1);
                self.scatter(result, evens, later_evens, 2);
            }
        }
        results
    }

    /// Puts the `count` rows of each block of `rows` in every second row of `lanes`, from `first` on.
    fn scatter(self, lanes: &mut [u64], rows: &[u64], count: usize, first: usize) {
        let inner = self.inner;
        for (block, rows) in lanes.chunks_mut(self.extent * inner).zip(rows.chunks((count * inner).max(1))) {
            if inner == 1 {
                (0..count).for_each(|row| block[first + 2 * row] = rows[row]);
            } else {
                (0..count).for_each(|row| {
                    block[(first + 2 * row) * inner..][..inner].copy_from_slice(&rows[row * inner..][..inner])
                });
            }
        }
    }
}

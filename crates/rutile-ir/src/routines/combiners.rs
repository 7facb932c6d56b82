//! Reductions that carry more than one value: tiles and an axis in, the folded tiles out.

use smallvec::smallvec;

use super::term::Context;
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extremum {
    Least,
    Greatest,
}

impl Extremum {
    /// The better of two pairs of a value and its index. As in PyTorch a NaN beats every number, and a tie goes to
    /// the lesser index.
    pub fn combine(self, b: &mut Builder, left: [ValueId; 2], right: [ValueId; 2]) -> [ValueId; 2] {
        let context = Context::new(b);
        let [[x, i], [y, j]] = [left, right].map(|side| side.map(|value| context.term(value)));
        let earlier = i.lt(j);
        let mut wins = (if self == Extremum::Least { x.lt(y) } else { x.gt(y) }) | (x.eq(y) & earlier);
        if x.dtype.is_float() {
            wins = wins | (x.nan() & (y.eq(y) | earlier));
        }
        [y.unless(wins, x).value, j.unless(wins, i).value]
    }
}

/// The best of `values` along an axis by [`Extremum::combine`], and its lane of `indices`.
pub fn arg_extremum(
    b: &mut Builder,
    extremum: Extremum,
    values: ValueId,
    indices: ValueId,
    axis: Axis,
) -> [ValueId; 2] {
    let mut inputs = [values, indices];
    b.broadcast_all(&mut inputs);
    let combiner =
        b.combiner(&inputs, |b, left, right| extremum.combine(b, [left[0], left[1]], [right[0], right[1]])[..].into());
    let results = b.reduce(&inputs, axis, combiner);
    [results[0], results[1]]
}

/// Welford's summary of a sample, as floats of one type. One number `x` is `(x, 0, 1)`, and none is `(0, 0, 0)`.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub mean: ValueId,
    /// The sum of the squared distances from the mean.
    pub squares: ValueId,
    pub count: ValueId,
}

impl Moments {
    fn from_values(values: &[ValueId]) -> Moments {
        Moments { mean: values[0], squares: values[1], count: values[2] }
    }

    /// The summary of both samples together (Chan, Golub and LeVeque, 1979).
    pub fn combine(self, b: &mut Builder, other: Moments) -> Moments {
        let context = Context::new(b);
        let [[mean, squares, count], [other_mean, other_squares, other_count]] =
            [self, other].map(|side| [side.mean, side.squares, side.count].map(|value| context.term(value)));
        let (total, distance) = (count + other_count, other_mean - mean);
        let shift = (distance * (other_count / total)).unless(other_count.eq(0.0), 0.0);
        // The count comes first, so that an empty side gives zero before the square can overflow.
        let squares = squares + other_squares + count * shift * distance;
        Moments { mean: (mean + shift).value, squares: squares.value, count: total.value }
    }
}

/// Merges the summaries along an axis.
pub fn welford(b: &mut Builder, moments: Moments, axis: Axis) -> Moments {
    let mut inputs = [moments.mean, moments.squares, moments.count];
    b.broadcast_all(&mut inputs);
    let combiner = b.combiner(&inputs, |b, left, right| {
        let both = Moments::from_values(left).combine(b, Moments::from_values(right));
        smallvec![both.mean, both.squares, both.count]
    });
    Moments::from_values(&b.reduce(&inputs, axis, combiner))
}

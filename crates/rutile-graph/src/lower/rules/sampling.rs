//! Images and volumes read at points that lie between their elements, and the gradients of that.

use rutile_ir::{DType, MathFn, UnaryOp};

use super::indexing::can_pick;
use super::over::Over;
use super::scatter::Updates;
use super::{Results, Table, one};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::{Fault, Formula, Index};
use crate::{Expr, Size};

pub const RULES: Table = &[
    ("grid_sampler_2d.default grid_sampler_3d.default", sample),
    ("grid_sampler_2d_backward.default grid_sampler_3d_backward.default", sample_backward),
];

/// One of the elements along an axis that a point takes in.
#[derive(Clone, Copy)]
struct Tap<'a> {
    /// It is moved into bounds if it was not `inside` them.
    index: Formula<'a>,
    inside: Formula<'a>,
    weight: Formula<'a>,
    /// The weight's derivative by the grid's coordinate.
    slope: Formula<'a>,
}

/// An input, and the taps of each point along each of the input's last axes.
struct Grid<'a> {
    input: Formula<'a>,
    /// The sizes of the samples: the batch, the channels and the points.
    sizes: Vec<Size>,
    taps: Vec<Vec<Tap<'a>>>,
}

/// A coordinate in elements, and its derivative by the grid's, which runs from -1 to 1. The numbers of the modes are
/// those of PyTorch's `GridSamplerPadding`: zeros, border and reflection.
fn located<'a>(at: Formula<'a>, size: &Size, padding: i64, corners: bool) -> (Formula<'a>, Formula<'a>) {
    let last = at.number(-1.0) + size;
    let (span, low) = if corners { (last, 0.0) } else { (last + 1.0, -0.5) };
    let (mut place, mut slope) = ((at + 1.0) * (span / 2.0) + low, span / 2.0);
    if padding == 2 {
        let turned = (place - low).abs().math_with(MathFn::Fmod, span * 2.0);
        let back = turned.ge(span);
        slope = (-slope).when(back ^ place.lt(low), slope);
        place = ((span * 2.0 - turned).when(back, turned) + low).when(span.gt(0.0), 0.0);
    }
    if padding > 0 {
        slope = slope.when(place.gt(0.0) & place.lt(last), 0.0);
        place = place.when(place.gt(0.0), 0.0).minimum(last);
    }
    (place, slope)
}

impl<'a> Grid<'a> {
    /// The input is the argument at `place`, and the grid and the modes follow it.
    fn at(site: &Site<'a>, place: usize) -> Or<Self> {
        let (input, grid) = (site.floats(place)?, site.floats(place + 1)?);
        let (mode, padding, corners) = (site.int(place + 2)?, site.int(place + 3)?, site.flag(place + 4)?);
        let (extents, points) = (input.sizes(), grid.sizes());
        let count = extents.len().saturating_sub(2);
        Refusal("its interpolation is cubic").unless((0..2).contains(&mode))?;
        Refusal::FORM
            .unless((0..3).contains(&padding) && input.dtype() == grid.dtype() && points.len() == count + 2)?;
        Refusal::FORM.unless(points[0] == extents[0] && points[count + 1].is(count as i64))?;
        let each = [&points[..1], &[Size::ONE], &points[1..=count]].concat();
        let along = |axis: usize| {
            let (size, mut indices) = (&extents[2 + axis], Expr::axes(&each));
            can_pick(size)?;
            indices.remove(1);
            indices.push(((count - 1 - axis) as i64).into());
            let (place, slope) = located(grid.reindex(&each, indices), size, padding, corners);
            let tap = |whole: Formula<'a>, weight, slope| {
                let inside = whole.ge(0.0) & whole.lt(size);
                let index = whole.when(inside, 0.0).cast(DType::I64).minimum(&(size - 1));
                Tap { index, inside, weight, slope }
            };
            let below = place.unary(UnaryOp::Floor);
            Ok(match mode {
                0 => vec![tap(below, below + 1.0 - place, -slope), tap(below + 1.0, place - below, slope)],
                _ => vec![tap(place.unary(UnaryOp::RoundEven), place.number(1.0), place.number(0.0))],
            })
        };
        let sizes = [&extents[..2], &points[1..=count]].concat();
        Ok(Grid { input, sizes, taps: (0..count).map(along).collect::<Or<_>>()? })
    }

    /// Every choice of one tap for each axis.
    fn corners(&self) -> Vec<Vec<Tap<'a>>> {
        self.taps.iter().fold(vec![Vec::new()], |corners, taps| {
            corners.iter().flat_map(|corner| taps.iter().map(|&tap| [&corner[..], &[tap]].concat())).collect()
        })
    }

    fn indices(&self, corner: &[Tap<'a>]) -> Vec<Index<'a>> {
        let outer = Expr::axes(&self.sizes[..2]).into_iter().map(Index::Computed);
        outer.chain(corner.iter().map(|tap| Index::Inside(tap.index))).collect()
    }

    /// `x` times a corner's weight, or that weight's derivative along an axis. It is zero outside the input.
    fn weighed(x: Formula<'a>, corner: &[Tap<'a>], derived: Option<usize>) -> Formula<'a> {
        let factor = |(axis, tap): (usize, &Tap<'a>)| if Some(axis) == derived { tap.slope } else { tap.weight };
        let weight = corner.iter().enumerate().map(factor).fold(x.number(1.0), |a, b| a * b);
        (x * weight).when(corner[1..].iter().fold(corner[0].inside, |all, tap| all & tap.inside), 0.0)
    }

    fn samples(&self, derived: Option<usize>) -> Formula<'a> {
        self.corners().iter().fold(self.input.number(0.0), |total, corner| {
            total + Self::weighed(self.input.gather(&self.sizes, self.indices(corner), Fault::INDEX), corner, derived)
        })
    }
}

fn sample<'a>(site: &Site<'a>) -> Results<'a> {
    site.gains_by_fusion()?;
    one(Grid::at(site, 0)?.samples(None))
}

fn sample_backward<'a>(site: &Site<'a>) -> Results<'a> {
    let (grid, points) = (Grid::at(site, 1)?, site.tensor(2)?.sizes());
    let (g, count) = (site.floats(0)?, grid.taps.len());
    Refusal::FORM.unless(*g.sizes() == grid.sizes && g.dtype() == grid.input.dtype())?;
    let mut by_input = g.number(0.0).broadcast(&grid.input.sizes());
    for corner in grid.corners() {
        let (values, indices) = (Grid::weighed(g, &corner, None), grid.indices(&corner));
        by_input = Updates { site, values, indices, fault: Fault::INDEX }.add(by_input)?;
    }
    let (channels, coordinate) = (Over::new(site, &grid.sizes, [1]), Expr::axes(&points).remove(count + 1));
    let each = [&points[..=count], &[Size::ONE]].concat();
    let along = |axis: usize| channels.sum(g * grid.samples(Some(axis))).reshape(&each);
    // The grid lists a point's coordinates from the last axis to the first.
    let by_grid = (1..count).fold(along(0), |later, axis| {
        along(axis).when(site.arena.test(Expr::from((count - 1 - axis) as i64) - &coordinate, &points), later)
    });
    Ok(vec![by_input, by_grid])
}

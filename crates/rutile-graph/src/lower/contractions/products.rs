//! `mm`, `bmm`, `addmm` and `baddbmm`, and the product that convolutions share with them.

use rutile_ir::{BinaryOp, Target, Window};

use super::tiles::{Packing, Problem};
use super::{Attempt, SLOWER, Shared};
use crate::lower::Passed;
use crate::lower::rules::padded;
use crate::lower::site::{Or, Refusal};
use crate::tensor::Formula;
use crate::{Expr, Size, View, layout};

pub fn plain<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    product(attempt, 0)
}

/// As in BLAS, a term whose weight is zero is not read, so its NaNs do not spread.
pub fn with_addend<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    let (addend, beta, alpha) = (attempt.operand(0)?, attempt.site.number(3)?, attempt.site.number(4)?);
    Refusal::FORM.unless(alpha != 0.0)?;
    let scaled = |term: Formula<'a>, weight: f64| if weight == 1.0 { term } else { term * weight };
    let product = scaled(product(attempt, 1)?, alpha);
    Ok(if beta == 0.0 { product } else { product + scaled(addend.widen(), beta) })
}

/// A left factor that meets this many columns is read by several programs, if it is multiplied from the right.
const MANY_COLUMNS: i64 = 512;

/// The product of the argument at `first` and the next.
fn product<'a>(attempt: &mut Attempt<'a>, first: usize) -> Or<Formula<'a>> {
    let ((left, left_strides), (right, right_strides)) = (attempt.factor(first)?, attempt.factor(first + 1)?);
    let result = attempt.site.sizes();
    let [batch @ .., rows, columns] = result else { return Err(Refusal::FORM) };
    Refusal::FORM.unless(left.rank() == result.len() && right.rank() == result.len())?;
    let (depth, axis) = (left.sizes()[batch.len() + 1].clone(), batch.len() + 1);

    let sizes = [batch, &[rows.clone(), depth.clone(), columns.clone()]].concat();
    let indices = Expr::axes(&sizes);
    let spread = |left: Formula<'a>| left.reindex(&sizes, indices[..=axis].to_vec());
    let right = right.reindex(&sizes, [&indices[..batch.len()], &indices[axis..]].concat());
    if sizes[batch.len()..].iter().any(|size| size.is(1)) {
        // No element of one factor is used twice, so memory sets the pace and a plain reduction keeps up with it.
        attempt.repays_streaming(&Size::product(&sizes)).and(attempt.store(first)).and(attempt.store(first + 1))?;
        return Ok((spread(left).widen_exactly() * right.widen_exactly())
            .reduce(BinaryOp::Add, &[axis])
            .reshape(result));
    }
    // The library copies such a factor once, where each program here would gather it.
    let has_runs = |strides: &[Size]| strides[axis - 1..].iter().any(|it| it.hint() <= 2);
    SLOWER.unless(attempt.chosen.is_some() || has_runs(&left_strides) && has_runs(&right_strides))?;
    let packing = if attempt.prepacks(first + 1) {
        Packing::Once
    } else {
        attempt.store(first + 1)?;
        if right_strides[axis].is(1) { Packing::Copied } else { Packing::Turned }
    };
    let as_right = match () {
        () if left_strides[axis - 1].is(1) => Packing::Copied,
        () if columns.hint() >= MANY_COLUMNS && packing == Packing::Turned => Packing::TurnedAhead,
        () => Packing::Turned,
    };
    let (batch, rows, columns) = (batch.to_vec(), rows.clone(), columns.clone());
    let problem = Problem {
        batch,
        rows,
        taps: Vec::new(),
        depth,
        columns,
        right: packing,
        left_as_right: Some(as_right),
        is_convolution: false,
    };
    let left = spread(if as_right == Packing::TurnedAhead && attempt.tile_product(&problem).is_ok_and(|it| it.1) {
        attempt.copied(first, true, 1)?.0
    } else {
        attempt.store(first).map(|_| left)?
    });
    let parts = attempt.parts_of_depth(&problem);
    if parts == 1 {
        return Ok(attempt.multiply(&problem, left, right)?.reshape(result));
    }
    // Whatever reads the result adds up the parts, as element-wise work.
    let (problem, outer) = (problem.in_parts(parts), axis - 1);
    let (sizes, mut indices) = (problem.sizes(), Expr::axes(&problem.sizes()));
    let part = indices.remove(outer);
    indices[axis] = part * &problem.depth + &indices[axis];
    let [left, right] = [left, right].map(|factor| factor.reindex(&sizes, indices.clone()));
    let sums = attempt.multiply(&problem, left, right)?;
    let part = |part: u32| sums.reindex_axis(outer, &Size::ONE, |_| i64::from(part).into()).reshape(result);
    Ok((1..parts).map(part).fold(part(0), |sum, part| sum + part))
}

impl<'a> Attempt<'a> {
    /// A factor and its strides. Where windows are copied, one whose rows are not aligned is read from a copy whose are.
    fn factor(&mut self, place: usize) -> Or<(Formula<'a>, Vec<Size>)> {
        let (factor, (_, ty)) = (self.operand(place)?, self.site.typed(place)?);
        let (run, rank) = (i64::from(Window::ALIGNMENT / factor.dtype().bytes()), ty.sizes.len());
        let is_aligned = |axis: usize| {
            ty.sizes[axis].is(1) || ty.strides[axis].is(1) || ty.strides[axis].content().is_multiple_of(run as u64)
        };
        let is_matrix = rank >= 2 && self.site.sizes()[rank - 2..].iter().all(|size| !size.is(1));
        let copies =
            matches!(self.target, Target::Gpu(gpu) if gpu.copies_windows()) && is_matrix && !(0..rank).all(is_aligned);
        if !copies {
            return Ok((factor, ty.strides.clone()));
        }
        self.copied(place, ty.strides[rank - 2].is(1), run)
    }

    /// A factor that is read from a copy, and the strides there. Its rows are adjacent if it `is_turned`, and else its
    /// columns, and they are padded to a multiple of `run`.
    fn copied(&mut self, place: usize, is_turned: bool, run: i64) -> Or<(Formula<'a>, Vec<Size>)> {
        let (factor, (value, ty)) = (self.operand(place)?, self.site.typed(place)?);
        let (Passed::Tensor { root, view }, rank) = (&self.lowering.held(value).passed, ty.sizes.len()) else {
            return Err(Refusal::DTYPE);
        };
        // A matrix and its transpose share one copy.
        fn turn<T>(mut list: Vec<T>, is_turned: bool) -> Vec<T> {
            let rank = list.len();
            list.swap(rank - 1, if is_turned { rank - 2 } else { rank - 1 });
            list
        }
        let turned = |tensor: Formula<'a>| {
            let sizes = turn(tensor.sizes().to_vec(), is_turned);
            tensor.reindex(&sizes, turn(Expr::axes(&sizes), is_turned))
        };
        let [sizes, strides] = [&ty.sizes, &ty.strides].map(|list| turn(list.clone(), is_turned));
        let offset = view.as_ref().map_or(Size::ZERO, |view| view.offset.clone());
        let copy = self.shared(Shared::Copy(*root, View { offset, sizes, strides }), |this| {
            this.laid_out(turned(factor), |sizes| {
                layout::row_major(&[&sizes[..rank - 1], &[sizes[rank - 1].ceil_div(&run.into()) * run]].concat())
            })
        });
        Ok((turned(copy), turn(copy.strides().to_vec(), is_turned)))
    }

    /// Whether the right factor at `place` is packed when the plan is set up.
    pub(super) fn prepacks(&self, place: usize) -> bool {
        matches!(self.target, Target::Cpu(_)) && self.is_frozen(place)
    }

    /// The factors and the result have the axes `[batch.., rows, taps.., depth, columns]`.
    pub(super) fn multiply(&mut self, problem: &Problem, left: Formula<'a>, mut right: Formula<'a>) -> Or<Formula<'a>> {
        let (how, is_swapped) = self.tile_product(problem)?;
        let (rows, columns) = (problem.batch.len(), left.rank() - 1);
        let reduced = (rows + 1..columns).collect();
        if problem.right == Packing::Once {
            right = self.prepacked(right, rows, i64::from(how.blocks[columns]).into());
        }
        if !is_swapped {
            return Ok(self.contract(how, &[left, right], reduced));
        }
        let swapped = |tensor: Formula<'a>| {
            let mut sizes = tensor.sizes().to_vec();
            sizes.swap(rows, columns);
            let mut indices = Expr::axes(&sizes);
            indices.swap(rows, columns);
            tensor.reindex(&sizes, indices)
        };
        let sums = self.contract(how, &[swapped(right), swapped(left)], reduced);
        let mut order = Vec::from_iter(0..=columns);
        order.swap(rows, columns);
        sums.arena.set_strides(sums.id, &layout::in_order(&sums.sizes(), &order));
        Ok(swapped(sums))
    }

    /// The right factor, read from a copy in which each program's columns lie together. The copy has the blocks of
    /// columns where the domain has the rows.
    fn prepacked(&mut self, right: Formula<'a>, rows: usize, block: Size) -> Formula<'a> {
        let (domain, columns) = (right.sizes(), right.rank() - 1);
        let mut sizes = domain.to_vec();
        (sizes[rows], sizes[columns]) = (domain[columns].ceil_div(&block), block.clone());
        let mut indices = Expr::axes(&sizes);
        indices[columns] = std::mem::take(&mut indices[rows]) * &block + &indices[columns];
        let packed = self.laid_out(padded(right, &sizes, indices, right.number(0.0)), layout::row_major);
        let mut indices = Expr::axes(&domain);
        (indices[rows], indices[columns]) = (indices[columns].floor_div(&block), indices[columns].modulo(&block));
        packed.reindex(&domain, indices)
    }
}

//! `mm`, `bmm`, `addmm` and `baddbmm`.

use rutile_ir::BinaryOp;

use super::Attempt;
use super::tiles::Problem;
use crate::lower::site::{Or, Refusal};
use crate::tensor::Formula;
use crate::{Expr, Size};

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

/// The product of the argument at `first` and the next.
fn product<'a>(attempt: &mut Attempt<'a>, first: usize) -> Or<Formula<'a>> {
    let (left, right) = (attempt.operand(first)?, attempt.operand(first + 1)?);
    let result = attempt.site.sizes();
    let [batch @ .., rows, columns] = result else { return Err(Refusal::FORM) };
    Refusal::FORM.unless(left.rank() == result.len() && right.rank() == result.len())?;
    let (depth, axis) = (left.sizes()[batch.len() + 1].clone(), batch.len() + 1);
    let (_, strides) = (attempt.store(first)?, attempt.store(first + 1)?);

    let sizes = [batch, &[rows.clone(), depth.clone(), columns.clone()]].concat();
    let indices = Expr::axes(&sizes);
    let left = left.reindex(&sizes, indices[..=axis].to_vec());
    let right = right.reindex(&sizes, [&indices[..batch.len()], &indices[axis..]].concat());
    let problem = Problem {
        batch: batch.to_vec(),
        rows: rows.clone(),
        taps: Vec::new(),
        depth,
        columns: columns.clone(),
        turns_right: !strides[axis].is(1),
    };
    let sums = if [rows, &problem.depth, columns].into_iter().any(|size| size.is(1)) {
        // No element of one factor is used twice, so memory sets the pace and a plain reduction keeps up with it.
        attempt.repays_streaming(&Size::product(&sizes))?;
        (left.widen_exactly() * right.widen_exactly()).reduce(BinaryOp::Add, &[axis])
    } else {
        attempt.contract(attempt.tile_product(&problem)?, &[left, right], vec![axis])
    };
    Ok(sums.reshape(result))
}

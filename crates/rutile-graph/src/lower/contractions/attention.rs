//! `scaled_dot_product_attention` without dropout.

use rutile_ir::{DType, Target};

use super::{Attempt, SLOWER};
use crate::lower::Passed;
use crate::lower::library::{IS_CAUSAL, KEY, MASK, VALUE, needless_mask, visibility};
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Expr, Size};

const DROPOUT: usize = 4;
const SCALE: usize = 6;

/// A program holds whole queries and whole rows of the result.
const WIDEST: i64 = 512;

pub fn attention<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    let (query, result) = (attempt.operand(0)?, attempt.site.sizes());
    let [key, value] = keys_and_values(attempt)?;
    let ([batch @ .., queries, columns], site) = (result, &attempt.site) else { return Err(Refusal::FORM) };
    Refusal::FORM.unless([query, key, value].iter().all(|it| it.rank() == result.len()))?;
    let (width, keys) = (query.sizes()[batch.len() + 1].clone(), key.sizes()[batch.len()].clone());
    let is_narrow = |size: &Size| size.as_constant().is_some_and(|size| (2..=WIDEST).contains(&size));
    Refusal::FORM.unless(is_narrow(&width) && is_narrow(columns) && site.number(DROPOUT)? == 0.0)?;
    Refusal::FORM.unless(!(queries.is(1) || site.is_given(MASK) && site.flag(IS_CAUSAL)?))?;
    // A mask that was timed as data may prove needless, and a GPU's library is then at its best.
    SLOWER.unless(matches!(attempt.target, Target::Cpu(_)) || needless_mask(site).is_none())?;
    let scale = site.optional(SCALE, Site::number)?.unwrap_or((width.hint() as f64).sqrt().recip());

    let sizes = [batch, &[queries.clone(), width, keys, columns.clone()]].concat();
    let how = attempt.tile_attention(&sizes, scale)?;
    let indices = Expr::axes(&sizes);
    let [row, lane, place, column] = [0, 1, 2, 3].map(|axis| &indices[batch.len() + axis]);
    // An operand with fewer heads than the result shares each among a run of them.
    let spread = |operand: Formula<'a>, last: [&Expr; 2]| {
        let outer = |((own, size), index): ((&Size, &Size), &Expr)| match own.is(1) {
            true => Ok(Expr::ZERO),
            false => size.exact_div(own).map(|run| index.floor_div(&run)).ok_or(Refusal::FORM),
        };
        let outer: Vec<Expr> = operand.sizes().iter().zip(batch).zip(&indices).map(outer).collect::<Or<_>>()?;
        Ok(operand.reindex(&sizes, [outer, last.map(Expr::clone).to_vec()].concat()))
    };
    let mut operands = vec![spread(query, [row, lane])?, spread(key, [place, lane])?, spread(value, [place, column])?];
    attempt.store(0)?;
    if let Some(mask) = mask(attempt, &[batch, &[queries.clone(), sizes[batch.len() + 2].clone()]].concat())? {
        operands.push(spread(mask, [row, place])?);
    }
    Ok(attempt.contract(how, &operands, vec![batch.len() + 1, batch.len() + 2]).reshape(result))
}

/// Heads that the model repeated are read where they were before.
fn keys_and_values<'a>(attempt: &mut Attempt<'a>) -> Or<[Formula<'a>; 2]> {
    let given = [attempt.operand(KEY)?, attempt.operand(VALUE)?];
    if let Some([Passed::Tensor { root: key, view: Some(keys) }, Passed::Tensor { root: value, view: Some(values) }]) =
        attempt.lowering.shared_heads(&attempt.site)
    {
        attempt.stored.extend([key, value]);
        return Ok([(key, keys), (value, values)].map(|(root, view)| attempt.site.arena.formula(root).view(&view)));
    }
    attempt.store(KEY).and(attempt.store(VALUE)).map(|_| given)
}

/// The mask over the scores' `sizes`, unless it hides nothing. One in closed form never lies in memory.
fn mask<'a>(attempt: &mut Attempt<'a>, sizes: &[Size]) -> Or<Option<Formula<'a>>> {
    let (indices, arena) = (Expr::axes(sizes), attempt.site.arena);
    let closed = |visible: Expr| (!visible.is_nonnegative()).then(|| arena.test(visible, sizes));
    let Some(mask) = attempt.site.optional(MASK, Site::tensor)? else {
        let causal = &indices[sizes.len() - 2] - &indices[sizes.len() - 1];
        return Ok(closed(if attempt.site.flag(IS_CAUSAL)? { causal } else { Expr::ZERO }));
    };
    Refusal::FORM.unless(mask.rank() <= sizes.len())?;
    Refusal::DTYPE.unless([DType::Bool, DType::F32, attempt.site.dtype()].contains(&mask.dtype()))?;
    match visibility(mask.broadcast(sizes), indices) {
        Some(visible) => Ok(closed(visible)),
        None => attempt.store(MASK).map(|_| Some(mask.broadcast(sizes).widen())),
    }
}

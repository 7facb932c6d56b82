//! `scaled_dot_product_attention` without dropout, and the forward pass of `flex_attention`.

use rutile_ir::{BinaryOp, DType, Target};

use super::tiles::{Masking, Sight};
use super::{Attempt, Shared};
use crate::contraction::{Contraction, Form};
use crate::lower::Passed;
use crate::lower::library::{IS_CAUSAL, KEY, MASK, VALUE, visibility};
use crate::lower::rules::padded;
use crate::lower::site::{Or, Refusal, Site};
use crate::tensor::Formula;
use crate::{Expr, Size};

const DROPOUT: usize = 4;
const SCALE: usize = 6;

/// The further arguments of `rutile.attend`. A block's state is 0 if it is dead, 1 if the mask applies, and 2 if not.
const MODIFIED: usize = 4;
const STATES: usize = 5;
const BLOCK: usize = 7;

/// A program holds whole queries and whole rows of the result.
const WIDEST: i64 = 512;

/// The domain `[batch.., queries, width, keys, columns]`, with the query, the key and the value over it.
struct Domain<'a> {
    sizes: Vec<Size>,
    factors: Vec<Formula<'a>>,
}

impl<'a> Domain<'a> {
    fn of(attempt: &mut Attempt<'a>, [key, value]: [Formula<'a>; 2]) -> Or<Self> {
        let (query, result) = (attempt.operand(0)?, attempt.site.sizes());
        let [batch @ .., queries, columns] = result else { return Err(Refusal::FORM) };
        Refusal::FORM.unless([query, key, value].iter().all(|it| it.rank() == result.len()))?;
        let (width, keys) = (query.sizes()[batch.len() + 1].clone(), key.sizes()[batch.len()].clone());
        let is_narrow = |size: &Size| size.as_constant().is_some_and(|size| (2..=WIDEST).contains(&size));
        Refusal::FORM.unless(is_narrow(&width) && is_narrow(columns) && !queries.is(1))?;
        attempt.store(0)?;
        let sizes = [batch, &[queries.clone(), width, keys, columns.clone()]].concat();
        let mut domain = Domain { sizes, factors: Vec::new() };
        let [row, lane, place, column] = domain.indices();
        let factors = [(query, [row, lane.clone()]), (key, [place.clone(), lane]), (value, [place, column])];
        domain.factors = factors.into_iter().map(|(it, last)| domain.spread(it, last)).collect::<Or<_>>()?;
        Ok(domain)
    }

    /// The count of the batch's axes.
    fn outer(&self) -> usize {
        self.sizes.len() - 4
    }

    fn indices(&self) -> [Expr; 4] {
        let indices = Expr::axes(&self.sizes);
        [0, 1, 2, 3].map(|axis| indices[self.outer() + axis].clone())
    }

    /// The sizes of the scores.
    fn scores(&self) -> Vec<Size> {
        [&self.sizes[..=self.outer()], &self.sizes[self.outer() + 2..][..1]].concat()
    }

    /// An operand over the domain. One with fewer heads than the result shares each among a run of them.
    fn spread(&self, operand: Formula<'a>, last: [Expr; 2]) -> Or<Formula<'a>> {
        let outer = |((own, size), index): ((&Size, &Size), Expr)| match own.is(1) {
            true => Ok(Expr::ZERO),
            false => size.exact_div(own).map(|run| index.floor_div(&run)).ok_or(Refusal::FORM),
        };
        let (own, batch) = (operand.sizes(), &self.sizes[..self.outer()]);
        let outer: Vec<Expr> = own.iter().zip(batch).zip(Expr::axes(&self.sizes)).map(outer).collect::<Or<_>>()?;
        Ok(operand.reindex(&self.sizes, [outer, last.to_vec()].concat()))
    }

    /// The same, for one with an element for each block of so many queries and keys.
    fn spread_blocks(&self, operand: Formula<'a>, blocks: [i64; 2]) -> Or<Formula<'a>> {
        let ([row, _, place, _], own) = (self.indices(), operand.sizes());
        Refusal::FORM.unless(own.len() == self.outer() + 2)?;
        let index = |axis: usize, index: Expr| match (&own[self.outer() + axis], blocks[axis]) {
            (count, _) if count.is(1) => Expr::ZERO,
            (_, 1) => index,
            (count, block) => index.floor_div(&block.into()).lesser(&(count - 1)),
        };
        self.spread(operand, [index(0, row), index(1, place)])
    }

    /// The queries and the keys of a tile.
    fn tile(&self, how: &Contraction) -> [i64; 2] {
        [0, 2].map(|axis| how.blocks[self.outer() + axis].into())
    }

    /// `extras` are the mask, the tiles that are live and the modified score, over the domain.
    fn attend(self, attempt: &Attempt<'a>, mut how: Contraction, extras: [Option<Formula<'a>>; 3]) -> Formula<'a> {
        if let Form::Attention(attention) = &mut how.form {
            attention.extras = extras.map(|extra| extra.is_some());
        }
        let reduced = vec![self.outer() + 1, self.outer() + 2];
        let operands: Vec<Formula> = self.factors.into_iter().chain(extras.into_iter().flatten()).collect();
        attempt.contract(how, &operands, reduced).reshape(attempt.site.sizes())
    }
}

pub fn attention<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    let keys_and_values = keys_and_values(attempt)?;
    let (domain, site) = (Domain::of(attempt, keys_and_values)?, &attempt.site);
    Refusal::FORM.unless(site.number(DROPOUT)? == 0.0 && !(site.is_given(MASK) && site.flag(IS_CAUSAL)?))?;
    let width = domain.sizes[domain.outer() + 1].hint();
    let scale = site.optional(SCALE, Site::number)?.unwrap_or((width as f64).sqrt().recip());
    let (mask, masking) = mask(attempt, &domain.scores())?;
    let how = attempt.tile_attention(&Sight { sizes: &domain.sizes, masking }, scale)?;
    let has_tiles = domain.sizes[domain.outer() + 2].as_constant().is_none_or(|keys| keys > domain.tile(&how)[1]);
    let skipped = mask.filter(|_| masking == Masking::Data && has_tiles && matches!(attempt.target, Target::Gpu(_)));
    let live =
        skipped.map(|mask| domain.spread_blocks(live_tiles(attempt, mask, domain.tile(&how)), domain.tile(&how)));
    let mask = mask.map(|mask| domain.spread_blocks(mask.widen(), [1, 1]));
    let extras = [mask.transpose()?, live.transpose()?, None];
    Ok(domain.attend(attempt, how, extras))
}

/// `rutile.attend`, whose modified scores follow from `rutile.scores` of the same query and key.
pub fn flexible<'a>(attempt: &mut Attempt<'a>) -> Or<Formula<'a>> {
    Refusal::FORM.unless(attempt.lowering.fuses_scores)?;
    let keys_and_values = [attempt.operand(KEY)?, attempt.operand(VALUE)?];
    attempt.store(KEY).and(attempt.store(VALUE))?;
    let (domain, site) = (Domain::of(attempt, keys_and_values)?, &attempt.site);
    let how =
        attempt.tile_attention(&Sight { sizes: &domain.sizes, masking: Masking::Function }, site.number(SCALE)?)?;
    let [mut mask, score] = [MASK, MODIFIED].map(|place| domain.spread_blocks(site.tensor(place)?, [1, 1]));
    let mut live = None;
    if let Some(states) = site.optional(STATES, Site::tensor)? {
        let (block, tile) = ([site.int(BLOCK)?, site.int(BLOCK + 1)?], domain.tile(&how));
        Refusal::FORM.unless(block.iter().all(|&it| it > 0))?;
        let state = domain.spread_blocks(states, block)?;
        mask = Ok(mask?.when(state.eq(1.0), state.eq(2.0)));
        live = (block[0] % tile[0] == 0 && block[1] % tile[1] == 0).then(|| state.ne(0.0));
        attempt.store(STATES)?;
    }
    let mask = Some(mask?).filter(|mask| !mask.as_test().is_some_and(|test| test.is_nonnegative()));
    Ok(domain.attend(attempt, how, [mask, live, Some(score?)]))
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

/// The mask with the rank of the scores' `sizes`, unless it hides nothing. One in closed form never lies in memory.
fn mask<'a>(attempt: &mut Attempt<'a>, sizes: &[Size]) -> Or<(Option<Formula<'a>>, Masking)> {
    let (indices, arena) = (Expr::axes(sizes), attempt.site.arena);
    let closed = |visible: Expr| match visible.is_nonnegative() {
        true => (None, Masking::None),
        false => (Some(arena.test(visible, sizes)), Masking::Closed),
    };
    let Some(mask) = attempt.site.optional(MASK, Site::tensor)? else {
        let causal = &indices[sizes.len() - 2] - &indices[sizes.len() - 1];
        return Ok(closed(if attempt.site.flag(IS_CAUSAL)? { causal } else { Expr::ZERO }));
    };
    Refusal::FORM.unless(mask.rank() <= sizes.len())?;
    Refusal::DTYPE.unless([DType::Bool, DType::F32, attempt.site.dtype()].contains(&mask.dtype()))?;
    if let Some(visible) = visibility(mask.broadcast(sizes), indices) {
        return Ok(closed(visible));
    }
    // Along an axis that was expanded, one element stands for all.
    let strides = attempt.store(MASK)?.iter();
    let own =
        mask.sizes().iter().zip(strides).map(|(size, by)| if by.is(0) { Size::ONE } else { size.clone() }).collect();
    let own = [vec![Size::ONE; sizes.len() - mask.rank()], own].concat();
    Ok((Some(mask.reindex(&own, Expr::axes(&own).split_off(sizes.len() - mask.rank()))), Masking::Data))
}

/// For each tile of a mask, whether it shows any key. Layers that share a mask share this too.
fn live_tiles<'a>(attempt: &mut Attempt<'a>, mask: Formula<'a>, tile: [i64; 2]) -> Formula<'a> {
    let given = attempt.site.tensor(MASK).map_or(mask.id, |given| given.id);
    attempt.shared(Shared::LiveTiles(given, tile), |attempt| {
        let (own, outer) = (mask.sizes(), mask.rank() - 2);
        let cut = |axis: usize| {
            let block = if own[outer + axis].is(1) { Size::ONE } else { tile[axis].into() };
            [own[outer + axis].ceil_div(&block), block]
        };
        let sizes = [&own[..outer], &cut(0), &cut(1)].concat();
        let mut indices = Expr::axes(&sizes);
        let inner = indices.split_off(outer);
        indices.extend([0, 2].map(|at| &inner[at] * &sizes[outer + at + 1] + &inner[at + 1]));
        let shows = if mask.dtype() == DType::Bool { mask } else { mask.widen().ne(f64::NEG_INFINITY) };
        let any = padded(shows, &sizes, indices, shows.number(0.0)).reduce(BinaryOp::Or, &[outer + 1, outer + 3]);
        let counts = [&own[..outer], &cut(0)[..1], &cut(1)[..1]].concat();
        attempt.laid_out(any.reshape(&counts), crate::layout::row_major)
    })
}

//! Chooses the `wgmma`s that are not waited for until the next trip of their loop, so that tensor cores go from one
//! product to the next without a pause.
//!
//! Such a product sums in the registers of the value that its loop carries. Nothing may touch those, nor the
//! product's factors, before a wait: either the next thing to touch them is the product itself, or another product
//! earlier in the body has waited first.

use rutile_ir::{BinaryOp, InstId, Op, ValueId};

use super::fragments::Unit;
use super::{Plan, Scene};

pub fn choose(plan: &mut Plan, scene: Scene) {
    for &inst in &scene.outline.insts {
        if let Some(carried) = carried_by(plan, scene, inst) {
            plan.products.entry(inst).and_modify(|product| product.runs_on = Some(carried));
        }
    }
}

fn carried_by(plan: &Plan, scene: Scene, inst: InstId) -> Option<ValueId> {
    let Scene { function, outline, .. } = scene;
    let product = plan.products.get(&inst).filter(|product| matches!(product.unit, Unit::Wgmma(_)))?;
    let (block, result, acc) = (outline.block_of(inst), function[inst].results[0], function[inst].op.operands()[2]);
    let is_counted = matches!(function[outline.owner(block)?].op, Op::For { .. });
    let slot = function[block].yields.iter().position(|&value| value == result).filter(|_| is_counted)?;
    let carried = function[block].params[slot + 1];
    let (&[None], &[Some(reader)]) = (&outline.users[result][..], &outline.users[carried][..]) else { return None };

    let waits = |other: &&InstId| {
        plan.products.get(other).is_some_and(|other| matches!(other.unit, Unit::Wgmma(_)) && other.runs_on.is_none())
    };
    let first_wait = function[block].insts.iter().take_while(|&&other| other != inst).find(waits);
    let follows_wait = |value: ValueId| {
        let ranks =
            first_wait.zip(outline.definer(value)).map(|(&wait, own)| [wait, own].map(|inst| outline.rank(inst)));
        ranks.is_some_and(|[wait, own]| wait < own)
    };
    let is_rescaled = outline.definer(acc) == Some(reader)
        && matches!(function[reader].op, Op::Binary(BinaryOp::Mul, ..))
        && function.ty(acc).dtype().is_float()
        && follows_wait(acc);
    let factors_last = product.factors.iter().all(|source| match &source.shared {
        Some((buffer, _)) => {
            plan.buffers[*buffer].stream.is_some() || outline.home(plan.buffers[*buffer].tile) != block
        }
        None => follows_wait(source.value),
    });
    ((acc == carried || is_rescaled) && factors_last).then_some(carried)
}

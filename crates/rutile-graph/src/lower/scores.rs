//! The scores that a user's function modifies inside attention, which exist only in attention's kernel.
//!
//! The host traces that function as element-wise operators on a whole tensor of scores. None of them may be stored.

use cranelift_entity::SecondaryMap;
use rutile_ir::DType;

use super::site::{Or, Refusal};
use super::{Lowered, Lowering};
use crate::contraction::Form;
use crate::graph::Node;
use crate::layout;
use crate::tensor::{Def, Lanewise, TensorId};

pub const SCORES: &str = "rutile.scores.default";

impl<'a> Lowering<'a> {
    pub(super) fn scores(&mut self, index: usize, node: &'a Node) -> Or<()> {
        let ty = self.result_types(node)?[0];
        Refusal("attention could not take in what is done to them").unless(self.fuses_scores)?;
        Refusal::DTYPE.unless(ty.dtype == Some(DType::F32))?;
        self.locate(ty.device, Some(index));
        let scores = self.arena.define(Def::Map(Lanewise::Score, Default::default()), DType::F32, &ty.sizes[..]);
        self.hold_root(node.results[0], scores, ty);
        Ok(())
    }
}

/// Marks what follows from scores as inlined, and whatever else is as large and comes before their attention. Gives false
/// if some of the former is needed in any other way.
pub fn keep_inside(lowered: &mut Lowered) -> bool {
    let (mut follows, mut large) = (SecondaryMap::<TensorId, bool>::new(), None);
    for (id, tensor) in &lowered.tensors {
        let reads_scores = tensor.def.operands().into_iter().any(|operand| follows[operand]);
        match &tensor.def {
            Def::Map(Lanewise::Score, _) => {
                large = Some(layout::hinted_count(&tensor.sizes[tensor.sizes.len().saturating_sub(2)..]));
                follows[id] = true;
            }
            Def::Contract { how, .. } if matches!(how.form, Form::Attention(it) if it.extras[2]) => large = None,
            Def::Map(..) | Def::Reindex { .. } | Def::View { .. } | Def::Choose { .. } => follows[id] = reads_scores,
            _ if reads_scores => return false,
            _ => {}
        }
        if follows[id] && lowered.demand[id].is_some() {
            return false;
        }
        lowered.inlined[id] = follows[id] || large.is_some_and(|least| layout::hinted_count(&tensor.sizes) >= least);
    }
    true
}

//! Tensors that are another's with some elements replaced, or that are written piece by piece.

use std::rc::Rc;

use rutile_ir::{AtomicOp, BinaryOp};

use super::formula::for_dtype;
use super::reindex::resolve;
use super::{Def, Fault, Formula, Index, TensorId};
use crate::expr::VarId;
use crate::{Expr, Size, View};

/// What becomes of updates that fall on one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Clashes {
    /// There are none, not even with the scatters that made the base. Nothing else reads that base, and it has this
    /// tensor's strides, so all of them may write one buffer at once.
    Never,
    /// They are made one after another.
    InTurn,
    /// They are made in any order, each as a whole.
    Race,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scattering {
    /// Of the element and its update. Without one, the update replaces the element.
    pub combine: Option<BinaryOp>,
    pub clashes: Clashes,
}

/// The atomic update that combines so. For floats, a NaN wins a maximum only if its sign is plus, and a minimum only
/// if it is minus.
pub fn atomic(combine: BinaryOp) -> Option<AtomicOp> {
    match combine {
        BinaryOp::Add => Some(AtomicOp::Add),
        BinaryOp::Max | BinaryOp::MaxNan => Some(AtomicOp::Max),
        BinaryOp::Min | BinaryOp::MinNan => Some(AtomicOp::Min),
        _ => None,
    }
}

/// `base`, with each element of `updates` put at `indices`. Those are over the axes of `updates`, and have lookups
/// as a [`Def::Reindex`] does.
#[derive(Clone, Debug)]
pub struct Scatter {
    /// Without one, the elements that nothing is put at must never be read.
    pub base: Option<TensorId>,
    pub updates: TensorId,
    pub indices: Vec<Expr>,
    pub lookups: Vec<TensorId>,
    pub how: Scattering,
}

impl Scatter {
    /// The axes of `updates`, whose sizes are given, along which two may fall on one element.
    pub fn clashing_axes(&self, sizes: &[Size]) -> Vec<usize> {
        let is_kept = |axis: usize| {
            let own = Expr::var(VarId::Axis(axis), &sizes[axis]);
            own.is(0) || self.indices.iter().any(|index| !(index - &own).has_vars())
        };
        (0..sizes.len()).filter(|&axis| !is_kept(axis)).collect()
    }
}

impl<'a> Formula<'a> {
    /// This tensor with `updates` put at one index for each of its axes, laid out with `strides`. An index that is
    /// read and out of bounds is a fault.
    pub fn scatter(
        self,
        strides: &[Size],
        updates: Self,
        indices: Vec<Index<'a>>,
        how: Scattering,
        fault: Fault,
    ) -> Self {
        // What lies in memory anyway may be changed there. Anything else is computed where the result will be.
        let base = if matches!(self.def(), Def::Buffer(_) | Def::Scatter(_)) { self } else { self.copy() };
        if base.id != self.id {
            self.arena.set_strides(base.id, strides);
        }
        let (indices, lookups) = resolve(&self.sizes(), &updates.sizes(), indices, fault);
        let how = Scattering { combine: how.combine.map(|op| for_dtype(op, self.dtype())), ..how };
        let mut scatter = Scatter { base: Some(base.id), updates: updates.id, indices, lookups, how };
        if scatter.clashing_axes(&updates.sizes()).is_empty() {
            scatter.how.clashes = Clashes::InTurn;
        }
        let result = self.arena.define(Def::Scatter(Rc::new(scatter)), self.dtype(), self.sizes());
        self.arena.set_strides(result.id, strides);
        result
    }

    /// The pieces one after another along `axis`, each written to its place in `whole` by a loop of its own.
    pub fn assembled(pieces: &[Self], axis: usize, whole: &View) -> Option<Self> {
        let (mut result, mut start) = (None::<Self>, Size::ZERO);
        for piece in pieces {
            let mut indices = Expr::axes(&piece.sizes());
            indices[axis] = &indices[axis] + &start;
            start = start + &piece.sizes()[axis];
            let (base, how) = (result.map(|it| it.id), Scattering { combine: None, clashes: Clashes::Never });
            let scatter = Scatter { base, updates: piece.id, indices, lookups: Vec::new(), how };
            let so_far = piece.arena.define(Def::Scatter(Rc::new(scatter)), piece.dtype(), &whole.sizes[..]);
            piece.arena.set_strides(so_far.id, &whole.strides);
            result = Some(so_far);
        }
        result
    }
}

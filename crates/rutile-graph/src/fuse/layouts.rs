//! Lowered tensors in, the same with other strides out, so that channels stay innermost from one convolution to the
//! next.
//!
//! The trace gives each tensor eager mode's strides, but those matter only if a call or an output sees them. Any other
//! tensor that follows from a convolution has the axis along which its channels run moved innermost.

use cranelift_entity::SecondaryMap;

use crate::expr::VarId;
use crate::lower::{Demand, Event, Lowered, Passed};
use crate::tensor::{Def, Lanewise, TensorId, Tensors};
use crate::{Argument, Expr, Size, layout};

const CHANNELS: usize = 1;

pub fn relay(lowered: &mut Lowered) {
    if lowered.channels_last.is_empty() {
        return;
    }
    let mut inner: SecondaryMap<TensorId, Option<usize>> = SecondaryMap::new();
    let mut views: SecondaryMap<TensorId, Vec<TensorId>> = SecondaryMap::new();
    lowered.channels_last.iter().for_each(|&id| inner[id] = Some(CHANNELS));
    for (id, tensor) in &lowered.tensors {
        let inherited = tensor.def.operands().into_iter().find_map(|it| follow(&lowered.tensors, id, it, inner[it]?));
        inner[id] = inner[id].or(inherited).filter(|&axis| !tensor.sizes[axis].is(1));
        if let Def::View { source, .. } = tensor.def {
            views[source].push(id);
        }
    }
    for id in lowered.tensors.keys() {
        if let (Some(axis), None) = (inner[id], lowered.demand[id]) {
            move_innermost(&mut lowered.tensors, id, axis, &views[id]);
        }
    }
    let mut sources: SecondaryMap<TensorId, Option<TensorId>> = SecondaryMap::new();
    for copy in std::mem::take(&mut lowered.channels_last) {
        sources[copy] = drop_needless(lowered, copy);
    }
    for event in &mut lowered.events {
        let Event::Call { arguments, .. } = event else { continue };
        for argument in arguments {
            if let Argument::Value(Passed::Tensor { root, .. }) = argument {
                *root = sources[*root].unwrap_or(*root);
            }
        }
    }
}

/// The axis of `reader` that runs along an axis of its operand.
fn follow(tensors: &Tensors, reader: TensorId, operand: TensorId, axis: usize) -> Option<usize> {
    let index = match &tensors[reader].def {
        Def::Map(..) | Def::Choose { .. } | Def::Reduce { .. } | Def::Scan { .. } => return Some(axis),
        Def::Reindex { source, indices, .. } if *source == operand => indices[axis].clone(),
        Def::View { address, .. } => {
            layout::indices_at(address, &tensors[operand].sizes, &tensors[operand].strides()).swap_remove(axis)
        }
        _ => return None,
    };
    (0..tensors[reader].sizes.len()).rev().find(|&axis| index.mentions(VarId::Axis(axis)))
}

/// Does nothing if a view of the tensor would then need more divisions.
fn move_innermost(tensors: &mut Tensors, id: TensorId, axis: usize, views: &[TensorId]) -> Option<()> {
    let (sizes, old) = (tensors[id].sizes.clone(), tensors[id].strides());
    (layout::is_dense(&sizes, &old) && !old[axis].is(1)).then_some(())?;
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&other| (other == axis, -old[other].hint()));
    let new: Vec<Size> = layout::in_order(&sizes, &order);
    let moved = |&view: &TensorId| {
        let Def::View { address, .. } = &tensors[view].def else { return None };
        let moved = Expr::dot(&layout::indices_at(address, &sizes, &old), &new).recombined();
        (moved.divisions() <= address.divisions()).then_some(moved)
    };
    let addresses: Vec<Expr> = views.iter().map(moved).collect::<Option<_>>()?;
    views.iter().zip(addresses).for_each(|(&view, address)| tensors[view].def = Def::View { source: id, address });
    tensors[id].traced_strides = Some(new.into());
    Some(())
}

/// Stores the source of a copy in its place, and gives that, if the two now lie alike.
fn drop_needless(lowered: &mut Lowered, copy: TensorId) -> Option<TensorId> {
    let Def::Map(Lanewise::Copy, operands) = &lowered.tensors[copy].def else { return None };
    let ([old, new], source) = ([operands[0], copy].map(|id| &lowered.tensors[id]), operands[0]);
    (lowered.demand[copy].is_some() && layout::same_strides(&new.sizes, &old.strides(), &new.strides()))
        .then_some(())?;
    lowered.demand[copy] = None;
    lowered.demand[source] = lowered.demand[source].max(Some(Demand::Read));
    Some(source)
}

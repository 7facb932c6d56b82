//! Takes a kernel's program and gives an account of it for people: what it moves and computes, and why it is not one
//! kernel with what comes before it.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use rutile_ir::DType;

use super::Planner;
use crate::body::{Kind, each_lookup};
use crate::contraction::Form;
use crate::emit::Program;
use crate::expr::VarId;
use crate::fuse::{Group, Task};
use crate::lower::{Event, Lowered};
use crate::tensor::{Def, TensorId};
use crate::{Boundary, CallKind, Expr, Size, Slot, Work, layout};

/// For each kernel among `tasks`, a boundary with each other task whose result it reads.
pub fn boundaries(lowered: &Lowered, tasks: &[Task]) -> Vec<Vec<Boundary>> {
    let (mut computed, mut returned) =
        (SecondaryMap::<TensorId, Option<usize>>::new(), FxHashMap::<Slot, usize>::default());
    let (mut all, mut last_event) = (vec![Vec::new(); tasks.len()], None);
    for (time, task) in tasks.iter().enumerate() {
        match task {
            Task::Event(event) => {
                if let Event::Call { results, .. } = event {
                    returned.extend(results.iter().map(|result| (result.slot, time)));
                }
                last_event = Some(time);
            }
            Task::Kernel(group) => {
                let producer = |tensor: TensorId| match lowered.tensors[tensor].def {
                    Def::Buffer(slot) => returned.get(&slot).copied(),
                    _ => computed[tensor],
                };
                let producers: BTreeSet<usize> =
                    group.stages().flat_map(|stage| stage.reads()).filter_map(producer).collect();
                let between = |earlier: usize| last_event.filter(|&event| event > earlier).map(|event| &tasks[event]);
                all[time] = producers.into_iter().filter_map(|it| boundary(&tasks[it], between(it), group)).collect();
                group.stages().for_each(|stage| computed[stage.tensor] = Some(time));
            }
        }
    }
    all
}

fn boundary(producer: &Task, between: Option<&Task>, reader: &Group) -> Option<Boundary> {
    Some(match producer {
        Task::Event(Event::Call { operator, kind, .. }) => {
            let reason = if *kind == CallKind::Library { "it is a library call" } else { "it is a fallback" };
            Boundary::Call(operator.clone(), reason.to_owned())
        }
        Task::Event(Event::Write(_)) => return None,
        Task::Kernel(group) => {
            let reason = match between {
                _ if group.first().folded != reader.first().folded => {
                    "it depends on no input, and runs once".to_owned()
                }
                Some(Task::Event(Event::Call { operator, .. })) => format!("the call of {operator} comes between"),
                Some(_) => "a write to an input comes between".to_owned(),
                None => group.why_apart(reader).to_owned(),
            };
            Boundary::Kernel(group.stages().flat_map(|stage| &stage.origins).copied().collect(), reason)
        }
    })
}

impl Planner<'_> {
    pub(super) fn work(&self, program: &Program<TensorId>, nodes: BTreeSet<usize>) -> Work {
        let loads = program.body.loads().map(|load| ((load.buffer, false), &load.address));
        let stores = program.stores.iter().map(|store| ((store.buffer, true), &store.address));
        let mut touched: BTreeMap<(TensorId, bool), u64> = BTreeMap::new();
        for (access, address) in loads.chain(stores) {
            let elements = touched.entry(access).or_default();
            *elements = elements.saturating_add(points(program, address));
        }
        // What is read twice is counted once, as if caches were perfect.
        let bytes = touched.into_iter().map(|((id, _), elements)| {
            let tensor = &self.lowered.tensors[id];
            elements.min(layout::hinted_count(&tensor.sizes) as u64).saturating_mul(tensor.dtype.bytes().into())
        });
        let (flops, factors) = contracted(program);
        Work { nodes, bytes: bytes.fold(0, u64::saturating_add), flops, factors, boundaries: Vec::new() }
    }
}

/// At most how many addresses an access visits.
fn points(program: &Program<TensorId>, address: &Expr) -> u64 {
    let mut looks_up = false;
    each_lookup(address, |_| looks_up = true);
    let moves = |axis: usize| looks_up || address.mentions(VarId::Axis(axis));
    let extents = program.axes.iter().enumerate().filter(|&(axis, _)| moves(axis));
    layout::hinted_count(&extents.map(|(_, axis)| axis.extent.clone()).collect::<Vec<Size>>()) as u64
}

/// The multiplications and additions of its contractions, with no credit for masks, and the type of their factors.
fn contracted(program: &Program<TensorId>) -> (u64, Option<DType>) {
    let extents: Vec<f64> = program.axes.iter().map(|axis| axis.extent.hint() as f64).collect();
    let (mut flops, mut factors) = (0.0, None);
    for node in program.body.nodes.values() {
        let Kind::Contract(how, operands) = &node.kind else { continue };
        flops += 2.0
            * match (how.form, &extents[..]) {
                (Form::Attention(_), [rows @ .., width, keys, columns]) => {
                    rows.iter().product::<f64>() * keys * (width + columns)
                }
                _ => extents.iter().product(),
            };
        factors = Some(program.body.nodes[operands[0]].dtype);
    }
    (flops as u64, factors)
}

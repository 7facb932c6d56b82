//! When each tensor is last read, and so when its slot is freed.

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;

use crate::fuse::Task;
use crate::lower::{Event, Lowered, Passed};
use crate::tensor::TensorId;
use crate::{KernelArgument, Plan, Slot, Step};

/// The place in `tasks` of the last one that reads each tensor from memory.
pub fn last_reads(lowered: &Lowered, tasks: &[Task]) -> SecondaryMap<TensorId, Option<usize>> {
    let mut last_read = SecondaryMap::with_capacity(lowered.tensors.len());
    for (time, task) in tasks.iter().enumerate() {
        let mut read = |tensor: TensorId| last_read[tensor] = Some(time);
        match task {
            Task::Kernel(group) => {
                let loaded = group.stages().flat_map(|stage| stage.reads());
                loaded.filter(|&tensor| group.stages().all(|stage| stage.tensor != tensor)).for_each(read);
            }
            Task::Event(Event::Write(write)) => read(write.from.0),
            Task::Event(Event::Call { arguments, .. }) => {
                for argument in arguments {
                    argument.each_value(&mut |passed| {
                        if let Passed::Tensor { root, .. } = passed {
                            read(*root);
                        }
                    });
                }
            }
        }
    }
    last_read
}

/// Frees each input, and each slot that a step filled, after the last step that touches it.
pub fn with_frees(mut plan: Plan) -> Plan {
    let mut needed: SecondaryMap<Slot, bool> = SecondaryMap::new();
    plan.outputs.iter().for_each(|output| output.each_value(&mut |operand| needed[operand.slot] = true));
    for steps in [&mut plan.steps, &mut plan.setup] {
        let own: BTreeSet<Slot> =
            steps.iter().flat_map(filled).chain(plan.inputs.iter().map(|input| input.slot)).collect();
        let mut reversed = Vec::new();
        for step in steps.drain(..).rev() {
            let touched = filled(&step).into_iter().chain(used(&step));
            let last = touched.filter(|&slot| !std::mem::replace(&mut needed[slot], true) && own.contains(&slot));
            reversed.extend(last.map(Step::Free));
            reversed.push(step);
        }
        steps.extend(reversed.into_iter().rev());
    }
    plan
}

fn filled(step: &Step) -> Vec<Slot> {
    match step {
        Step::Allocate(allocation) => vec![allocation.slot],
        Step::Call(call) => call.results.iter().map(|result| result.slot).collect(),
        Step::Launch(_) | Step::Free(_) => Vec::new(),
    }
}

fn used(step: &Step) -> Vec<Slot> {
    let mut slots = Vec::new();
    match step {
        Step::Call(call) => call.arguments.iter().for_each(|it| it.each_value(&mut |operand| slots.push(operand.slot))),
        Step::Launch(launch) => slots.extend(launch.arguments.iter().filter_map(|argument| match argument {
            KernelArgument::Pointer { slot, .. } | KernelArgument::Float(slot) => Some(*slot),
            KernelArgument::Int(_) => None,
        })),
        Step::Allocate(_) | Step::Free(_) => {}
    }
    slots
}

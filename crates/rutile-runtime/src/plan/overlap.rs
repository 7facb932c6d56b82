//! Finds the inputs that kernels may not write in place on this run.
//!
//! A plan takes inputs that were apart when it was traced to stay so, and Dynamo does not guard that.

use std::ops::Range;

use rutile_graph::{KernelArgument, Plan, Slot, Step};
use rutile_ir::analysis::Effects;

use super::Framework;

/// The inputs that kernels write.
pub(super) fn written_inputs(plan: &Plan) -> Vec<Slot> {
    let effects: Vec<Effects> = plan.kernels.iter().map(|kernel| Effects::of(&kernel.function)).collect();
    let mut written = vec![false; plan.slots];
    for step in &plan.steps {
        let Step::Launch(launch) = step else { continue };
        for (param, argument) in launch.arguments.iter().enumerate() {
            if let KernelArgument::Pointer { slot, .. } = argument {
                written[slot.as_u32() as usize] |= effects[launch.kernel].writes(param);
            }
        }
    }
    plan.inputs.iter().map(|input| input.slot).filter(|slot| written[slot.as_u32() as usize]).collect()
}

/// Those of `written` that may share an element with another of `inputs`.
pub(super) fn overlapping<'a, F: Framework<Object: 'a>>(
    written: &[Slot],
    inputs: impl Iterator<Item = (Slot, &'a F::Object)>,
    framework: &F,
) -> Vec<Slot> {
    if written.is_empty() {
        return Vec::new();
    }
    let spans: Vec<_> = inputs.filter_map(|(slot, object)| Some((slot, span(object, framework)?))).collect();
    let meets_another = |(slot, own): &&(Slot, Range<u64>)| {
        spans.iter().any(|(other, theirs)| other != slot && own.start < theirs.end && theirs.start < own.end)
    };
    spans.iter().filter(|(slot, _)| written.contains(slot)).filter(meets_another).map(|(slot, _)| *slot).collect()
}

/// From a tensor's first byte to past its last, if it has any that a kernel could reach.
fn span<F: Framework>(object: &F::Object, framework: &F) -> Option<Range<u64>> {
    let layout = framework.layout(object).ok()?.filter(|layout| !layout.sizes.contains(&0))?;
    let memory = framework.memory(object).ok()?;
    let last: i64 = layout.sizes.iter().zip(&layout.strides).map(|(size, stride)| (size - 1) * stride).sum();
    Some(memory.address..memory.address + (last as u64 + 1) * u64::from(memory.dtype.bytes()))
}

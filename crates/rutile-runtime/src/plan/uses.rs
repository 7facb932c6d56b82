//! What a plan's steps assume of the object in each slot.

use rutile_graph::{Argument, CallKind, KernelArgument, Operand, Plan, Step};

use super::prepare::as_product;

#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    /// The object itself is handed to the framework, which sees what it is.
    pub whole: bool,
    /// A kernel or a view reaches into its memory by the traced type.
    pub addressed: bool,
    /// Its memory is handed to something that may keep it.
    pub escapes: bool,
}

impl Uses {
    pub fn any(self) -> bool {
        self.whole || self.addressed
    }
}

pub(super) fn uses(plan: &Plan) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); plan.slots];
    let mut passed: Vec<(&Argument<Operand>, bool)> = plan.outputs.iter().map(|output| (output, true)).collect();
    for step in plan.setup.iter().chain(&plan.steps) {
        match step {
            Step::Launch(launch) => launch.arguments.iter().for_each(|argument| match *argument {
                KernelArgument::Pointer { slot, .. } => uses[slot.as_u32() as usize].addressed = true,
                KernelArgument::Float(slot) => uses[slot.as_u32() as usize].whole = true,
                KernelArgument::Int(_) => {}
            }),
            Step::Call(call) => {
                passed.extend(call.arguments.iter().map(|argument| (argument, call.kind != CallKind::Library)));
                // A product's result is allocated ahead, by the traced types.
                let operands = as_product(call).into_iter().flat_map(|(_, operands, _)| operands);
                operands.for_each(|operand| uses[operand.slot.as_u32() as usize].addressed = true);
            }
            Step::Allocate(_) | Step::Free(_) => {}
        }
    }
    for (argument, escapes) in passed {
        argument.each_value(&mut |operand| {
            let uses = &mut uses[operand.slot.as_u32() as usize];
            *if operand.view.is_some() { &mut uses.addressed } else { &mut uses.whole } = true;
            uses.escapes |= escapes;
        });
    }
    uses
}

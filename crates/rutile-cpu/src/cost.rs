//! A schedule in, a rough count of one program's lane-operations out.

use rutile_ir::{Function, Op};

use crate::schedule::{Schedule, Statement, Step, op_cost};

/// The guess for a loop whose count is known only at run time.
const TRIPS: u64 = 16;

pub fn estimate(function: &Function, schedule: &Schedule, statements: &[Statement]) -> u64 {
    let cost = |statement: &Statement| match statement {
        Statement::Nest(nest) => {
            let steps = nest.steps.values().filter(|step| nest.vector_axis.is_none_or(|axis| step.varies_along(axis)));
            let cost =
                |step: &Step| function.defining_op(step.value).filter(|_| !step.operands.is_empty()).map_or(1, op_cost);
            nest.lanes() * (steps.map(cost).map(u64::from).sum::<u64>() + nest.sinks.len() as u64)
        }
        Statement::Transpose { from, .. } => {
            schedule.buffers[*from].shape.iter().map(|&extent| u64::from(extent)).product()
        }
        Statement::Control { inst, blocks } => {
            let once = blocks.iter().map(|block| estimate(function, schedule, block)).fold(1, u64::saturating_add);
            once.saturating_mul(trips(function, &function[*inst].op))
        }
    };
    statements.iter().map(cost).fold(0, u64::saturating_add)
}

fn trips(function: &Function, op: &Op) -> u64 {
    match *op {
        Op::If { .. } => 1,
        Op::For { start, stop, step, .. } => {
            match [start, stop, step].map(|value| function.constant(value).map(|c| c.as_int())) {
                [Some(start), Some(stop), Some(step)] if step != 0 => {
                    u64::try_from((stop - start) / step).unwrap_or(0).max(1)
                }
                _ => TRIPS,
            }
        }
        _ => TRIPS,
    }
}

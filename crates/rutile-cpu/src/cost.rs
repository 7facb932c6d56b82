//! A schedule in, a rough count of one program's lane-operations out.

use rutile_ir::{Function, Op};

use crate::schedule::{Schedule, Statement};

/// The guess for a loop whose count is known only at run time.
const TRIPS: u64 = 16;

pub fn estimate(function: &Function, schedule: &Schedule, statements: &[Statement]) -> u64 {
    let cost = |statement: &Statement| match statement {
        Statement::Nest(nest) => {
            let work = nest.vector_axis.map_or(0, |axis| nest.work(function, axis));
            nest.lanes() * (u64::from(work) + nest.sinks.len() as u64)
        }
        Statement::Transpose { from, .. } => {
            schedule.buffers[*from].shape.iter().map(|&extent| u64::from(extent)).product()
        }
        Statement::Product(product) => product.extents.iter().map(|&extent| u64::from(extent)).product(),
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

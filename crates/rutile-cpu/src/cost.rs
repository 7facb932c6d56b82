//! A schedule in; out, what a launch needs to share programs among threads.

use rutile_ir::{Function, Op};

use crate::schedule::{Nest, Schedule, Sink, Statement};

/// The guess for a loop whose count is known only at run time.
const TRIPS: u64 = 16;

/// In lane-operations, of which a core does some 40 in a nanosecond: one lane that is updated by itself.
const SCATTERED: u64 = 32;
/// What it adds to update a lane atomically, in a line that another core may hold. Adjacent lanes share most of it.
const ATOMIC: u64 = 1000;
const ADJACENT_ATOMIC: u64 = 150;

/// Rough counts of one program's lane-operations: those that it always takes, and those that atomic accesses add.
pub fn estimate(function: &Function, schedule: &Schedule) -> [u64; 2] {
    let sink_costs = |sink: &Sink| match sink {
        Sink::Atomic(atomic) if atomic.is_adjacent => [1, ADJACENT_ATOMIC],
        Sink::Atomic(_) => [SCATTERED, ATOMIC],
        Sink::Count { .. } => [SCATTERED, 0],
        _ => [1, 0],
    };
    let of_sinks = |nest: &Nest, which: usize| nest.sinks.iter().map(|sink| sink_costs(sink)[which]).sum::<u64>();
    let plain = |statement: &Statement| match statement {
        Statement::Nest(nest) => {
            let work = nest.vector_axis.map_or(0, |axis| nest.work(function, axis));
            nest.lanes() * (u64::from(work) + of_sinks(nest, 0))
        }
        Statement::Transpose { from, .. } => {
            schedule.buffers[*from].shape.iter().map(|&extent| u64::from(extent)).product()
        }
        Statement::Product(product) => product.extents.iter().map(|&extent| u64::from(extent)).product(),
        Statement::Control { .. } => 1,
    };
    let atomic = |statement: &Statement| match statement {
        Statement::Nest(nest) => nest.lanes() * of_sinks(nest, 1),
        _ => 0,
    };
    [total(function, &schedule.body, &plain), total(function, &schedule.body, &atomic)]
}

fn total(function: &Function, statements: &[Statement], own: &impl Fn(&Statement) -> u64) -> u64 {
    let cost = |statement: &Statement| {
        let Statement::Control { inst, blocks } = statement else { return own(statement) };
        let once = blocks.iter().map(|block| total(function, block, own)).fold(own(statement), u64::saturating_add);
        once.saturating_mul(trips(function, &function[*inst].op))
    };
    statements.iter().map(cost).fold(0, u64::saturating_add)
}

/// Whether a loop that may never end looks at what other threads write.
pub fn may_wait(function: &Function) -> bool {
    let mut may_wait = false;
    function.walk(function.body, &mut |inst| {
        if let Op::While { test, body, .. } = function[inst].op {
            for block in [test, body] {
                function.walk(block, &mut |inst| may_wait |= function[inst].op.polls());
            }
        }
    });
    may_wait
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

//! A function in; out, one that loads further ahead, for a launch that leaves each program a multiprocessor to itself.
//!
//! No other program then hides a small tile's waits for memory, or wants the shared memory.

use super::premises::{Foreseen, Premise, Premises};
use crate::*;

/// A back end takes as many of them as fit.
const STAGES: u32 = 8;

/// A shorter loop ends before further stages repay their barriers.
const MIN_TRIPS: i64 = 16;

pub fn deepen(function: &Function, target: &GpuTarget) -> Option<(Function, Premises)> {
    let multiplies =
        |body: BlockId| function[body].insts.iter().any(|&inst| matches!(function[inst].op, Op::Dot { .. }));
    let mut loops = Vec::new();
    function.walk(function.body, &mut |inst| match function[inst].op {
        Op::For { step, body, options, .. } if options.stages.is_none() && multiplies(body) => loops.push((step, body)),
        _ => {}
    });
    let &(step, body) = loops.first().filter(|_| (2..STAGES).contains(&function.num_stages))?;
    let counter = Some(function[body].params[0]).filter(|&counter| Foreseen::of(function).contains(counter))?;
    let claims = vec![Premise::AtMost(target.multiprocessors), Premise::repeats(function, counter, step, MIN_TRIPS)];
    let mut deeper = function.clone();
    deeper.num_stages = STAGES;
    Some((deeper, Premises::new(function.clone(), claims)))
}

//! A plan's steps in; out, the stretches of them that can each be one CUDA graph, with what enters and leaves each.
//!
//! A stretch has only launches and library calls on one GPU. Any other step runs as usual, between two stretches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rutile_graph::{Allocation, Call, DeviceId, KernelArgument, Plan, Receiver, Slot, Step, TensorType};

/// Fewer launches and calls than this take the host no longer than a replay does.
const FEWEST: usize = 3;
/// A stretch holds all that enters and leaves it for as long as it runs, so a longer one is cut.
const MOST: usize = 160;

pub(super) struct Stretch {
    pub steps: Range<usize>,
    pub device: DeviceId,
    /// How many launches and calls it has.
    pub length: usize,
    /// The tensors from before it that it uses, and whether it writes each.
    pub given: Vec<(Slot, bool)>,
    /// The floats that its kernels take by value.
    pub numbers: Vec<Slot>,
    /// The tensors that it makes and that outlive it.
    pub results: Vec<Allocation>,
    /// The slots from before it that it frees.
    pub freed: Vec<Slot>,
}

/// What a call's result would be allocated as.
fn allocation(Receiver { slot, bindings, expected }: &Receiver) -> Option<Allocation> {
    let TensorType { dtype, device, sizes, strides } = expected.clone().filter(|_| bindings.is_empty())?;
    Some(Allocation { slot: *slot, dtype: dtype?, device, sizes, strides })
}

fn is_work(step: &Step) -> bool {
    matches!(step, Step::Launch(_) | Step::Call(_))
}

fn operands(call: &Call) -> Vec<Slot> {
    let mut slots = Vec::new();
    call.arguments.iter().for_each(|argument| argument.each_value(&mut |operand| slots.push(operand.slot)));
    slots
}

/// `is_used` tells whether anything reads a slot, and `may_record` whether a step is a call that only queues work.
pub(super) fn find(plan: &Plan, is_used: impl Fn(Slot) -> bool, may_record: impl Fn(usize) -> bool) -> Vec<Stretch> {
    let calls = plan.steps.iter().filter_map(|step| if let Step::Call(call) = step { Some(call) } else { None });
    let received = plan.inputs.iter().chain(calls.flat_map(|call| &call.results));
    let known = |receiver: &Receiver| Some((receiver.expected.as_ref().filter(|ty| ty.dtype.is_some())?).device);
    let received: BTreeMap<Slot, Option<DeviceId>> = received.map(|it| (it.slot, known(it))).collect();
    let device_of_call = |call: &Call| {
        let mut results = call.results.iter().filter(|it| is_used(it.slot) || !it.bindings.is_empty());
        let device = allocation(results.next()?)?.device;
        let gives_tensors = results.all(|result| allocation(result).is_some_and(|it| it.device == device));
        let takes_tensors = operands(call).iter().all(|slot| received.get(slot).is_none_or(|it| *it == Some(device)));
        (gives_tensors && takes_tensors).then_some(device)
    };

    let mut runs: Vec<(Range<usize>, Option<DeviceId>)> = Vec::new();
    for (index, step) in plan.steps.iter().enumerate() {
        let device = match step {
            Step::Allocate(allocation) => Some(allocation.device),
            Step::Launch(launch) => Some(plan.kernels[launch.kernel].device),
            Step::Call(call) => device_of_call(call).filter(|_| may_record(index)),
            Step::Free(_) => runs.last().and_then(|(_, device)| *device),
        };
        match runs.last_mut() {
            Some((steps, last)) if *last == device => steps.end += 1,
            _ => runs.push((index..index + 1, device)),
        }
    }
    let runs = runs.into_iter().filter_map(|(steps, device)| Some((steps, device?)));
    let pieces = runs.flat_map(|(steps, device)| pieces(plan, steps).into_iter().map(move |steps| (steps, device)));
    pieces.map(|(steps, device)| stretch(plan, steps, device)).filter(|it| it.length >= FEWEST).collect()
}

/// Cuts a run evenly, each time after the frees that follow a launch or a call.
fn pieces(plan: &Plan, steps: Range<usize>) -> Vec<Range<usize>> {
    let work: Vec<usize> = steps.clone().filter(|&index| is_work(&plan.steps[index])).collect();
    let each = work.len().div_ceil(work.len().div_ceil(MOST).max(1)).max(1);
    let end = |chunk: &[usize]| {
        (chunk[chunk.len() - 1] + 1..steps.end).find(|&index| !matches!(plan.steps[index], Step::Free(_)))
    };
    let mut start = steps.start;
    let ends = work.chunks(each).map(|chunk| end(chunk).unwrap_or(steps.end));
    ends.map(|end| std::mem::replace(&mut start, end)..end).collect()
}

fn stretch(plan: &Plan, steps: Range<usize>, device: DeviceId) -> Stretch {
    let (mut made, mut given) = (BTreeMap::<Slot, Option<Allocation>>::new(), BTreeMap::<Slot, bool>::new());
    let (mut numbers, mut freed) = (BTreeSet::new(), Vec::new());
    for step in &plan.steps[steps.clone()] {
        let mut touch = |slot: Slot, written: bool| {
            if !made.contains_key(&slot) {
                *given.entry(slot).or_default() |= written;
            }
        };
        match step {
            Step::Allocate(allocation) => _ = made.insert(allocation.slot, Some(allocation.clone())),
            Step::Launch(launch) => launch.arguments.iter().for_each(|argument| match *argument {
                KernelArgument::Pointer { slot, written, .. } => touch(slot, written),
                KernelArgument::Float(slot) => _ = numbers.insert(slot),
                KernelArgument::Int(_) => {}
            }),
            Step::Call(call) => {
                operands(call).into_iter().for_each(|slot| touch(slot, false));
                made.extend(call.results.iter().map(|result| (result.slot, allocation(result))));
            }
            Step::Free(slot) => freed.extend(made.remove(slot).is_none().then_some(*slot)),
        }
    }
    Stretch {
        length: plan.steps[steps.clone()].iter().filter(|step| is_work(step)).count(),
        steps,
        device,
        given: given.into_iter().collect(),
        numbers: numbers.into_iter().collect(),
        results: made.into_values().flatten().collect(),
        freed,
    }
}

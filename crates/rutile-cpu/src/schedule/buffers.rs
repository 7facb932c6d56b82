//! Removes the buffers that are not needed, and gives the rest their places in scratch.

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rutile_ir::{Function, Op};

use super::{BufferId, Home, Nest, SPILLED_VECTORS, Schedule, Sink, Statement, each_nest, each_read};
use crate::machine::Machine;

/// Scratch begins with this many bytes that mean nothing, to which a masked-off scalar access is sent.
const SPARE_BYTES: u64 = 64;
const ALIGNMENT: u64 = 64;

/// A kept tile that only its own nest uses needs no buffer.
pub fn drop_unread(function: &Function, schedule: &mut Schedule) {
    let mut is_read = SecondaryMap::<BufferId, bool>::new();
    each_read(&schedule.body, &mut |buffer| is_read[buffer] = true);
    retain_sinks(&mut schedule.body, &|nest, sink| match sink {
        Sink::Keep { step, home: Home::Buffer(place) } => {
            let op = function.defining_op(nest.steps[*step].value);
            is_read[place.buffer] || matches!(op, Some(Op::Load { access, .. }) if access.volatile)
        }
        Sink::Atomic(atomic) => {
            atomic.found.take_if(|home| home.place().is_some_and(|place| !is_read[place.buffer]));
            true
        }
        _ => true,
    });
}

fn retain_sinks(statements: &mut Vec<Statement>, is_needed: &impl Fn(&Nest, &mut Sink) -> bool) {
    statements.retain_mut(|statement| {
        match statement {
            Statement::Nest(nest) => {
                let mut sinks = std::mem::take(&mut nest.sinks);
                sinks.retain_mut(|sink| is_needed(nest, sink));
                nest.sinks = sinks;
                return nest.sinks.iter().any(|sink| !matches!(sink, Sink::Prefetch { .. }));
            }
            Statement::Control { blocks, .. } => blocks.iter_mut().for_each(|block| retain_sinks(block, is_needed)),
            Statement::Transpose { .. } | Statement::Product(_) => {}
        }
        true
    });
}

/// When each buffer is in use, counted in statements, and along which axes it is accessed in vectors.
#[derive(Default)]
struct Usage {
    lives: SecondaryMap<BufferId, Range<u32>>,
    vector_axes: Vec<(BufferId, usize)>,
    /// Those of which a product reads a few columns at a time, again and again.
    in_panels: Vec<BufferId>,
    clock: u32,
}

impl Usage {
    fn touch(&mut self, buffer: BufferId, axes: impl IntoIterator<Item = usize>) {
        let life = &mut self.lives[buffer];
        *life = if life.end == 0 { self.clock } else { life.start }..self.clock + 1;
        self.vector_axes.extend(axes.into_iter().map(|axis| (buffer, axis)));
    }

    fn record(&mut self, schedule: &Schedule, statements: &[Statement]) {
        for statement in statements {
            self.clock += 1;
            match statement {
                Statement::Nest(nest) => {
                    nest.reads()
                        .chain(nest.writes())
                        .for_each(|place| self.touch(place.buffer, place.vector_axis(nest)));
                }
                &Statement::Transpose { from, to, .. } => {
                    let axes = [from, to].map(|buffer| schedule.buffers[buffer].inner);
                    [from, to].into_iter().for_each(|buffer| self.touch(buffer, axes.into_iter().flatten()));
                }
                Statement::Product(product) => {
                    product.reads().for_each(|matrix| self.touch(matrix.buffer, None));
                    product.in_vectors().for_each(|matrix| self.touch(matrix.buffer, matrix.axes[2]));
                    self.in_panels.push(product.grouped.map_or(product.right, |(_, matrix)| matrix).buffer);
                }
                Statement::Control { blocks, .. } => {
                    let start = self.clock;
                    blocks.iter().for_each(|block| self.record(schedule, block));
                    // What comes from outside a loop and is used in it must last through every trip.
                    for life in self.lives.values_mut().filter(|life| life.start < start && life.end > start) {
                        life.end = self.clock + 1;
                    }
                }
            }
        }
    }
}

/// Pads the buffers to whole vectors, and puts each in the first gap that is free for all its life.
pub fn allocate(schedule: &mut Schedule, machine: Machine) {
    let mut usage = Usage::default();
    usage.record(schedule, &schedule.body);
    for &(buffer, axis) in &usage.vector_axes {
        let buffer = &mut schedule.buffers[buffer];
        if !buffer.dense {
            buffer.padded[axis] = buffer.shape[axis].next_multiple_of(machine.width(buffer.shape[axis]));
        }
    }
    // Rows an even number of panels apart would leave a panel only a part of the first-level cache's sets.
    let conflicting = (2 * machine.panel_bytes()).max(2 * ALIGNMENT as u32);
    for &buffer in &usage.in_panels {
        let buffer = &mut schedule.buffers[buffer];
        let bytes = buffer.element.dtype().bytes();
        if let Some(inner) = buffer.inner.filter(|&inner| (buffer.padded[inner] * bytes).is_multiple_of(conflicting)) {
            buffer.padded[inner] += ALIGNMENT as u32 / bytes;
        }
    }
    let mut used: Vec<_> = usage.lives.iter().filter(|(_, life)| life.end > 0).collect();
    used.sort_by_key(|(_, life)| life.start);
    let mut taken: Vec<(Range<u64>, u32)> = Vec::new();
    schedule.scratch_bytes = SPARE_BYTES;
    for (id, life) in used {
        let buffer = &mut schedule.buffers[id];
        let elements: u64 = buffer.padded.iter().map(|&extent| u64::from(extent)).product();
        let bytes = (elements * u64::from(buffer.element.dtype().bytes())).next_multiple_of(ALIGNMENT);
        taken.retain(|(_, until)| *until > life.start);
        let gap_start = |at: usize| at.checked_sub(1).map_or(SPARE_BYTES, |before| taken[before].0.end);
        let at = (0..taken.len()).find(|&at| gap_start(at) + bytes <= taken[at].0.start).unwrap_or(taken.len());
        buffer.offset = gap_start(at);
        taken.insert(at, (buffer.offset..buffer.offset + bytes, life.end));
        schedule.scratch_bytes = schedule.scratch_bytes.max(buffer.offset + bytes);
    }
    let mut spills = false;
    each_nest(&schedule.body, &mut |nest| spills |= nest.sinks.iter().any(Sink::is_serial));
    schedule.spill_offset = schedule.scratch_bytes;
    schedule.scratch_bytes += u64::from(spills) * SPILLED_VECTORS * machine.widest_vector_bytes();
}

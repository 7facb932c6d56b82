//! Chooses each nest's vector axis and each buffer's inner axis, and transposes a buffer where the two disagree.
//!
//! A nest that touches global memory has its axis from that, and its buffers follow it. The others follow their buffers.

use cranelift_entity::PrimaryMap;

use super::{Buffer, BufferId, Nest, Place, Schedule, Statement, each_nest};
use crate::machine::Machine;

/// Costs are in vector instructions, roughly.
const ROW: u64 = 3;
const FOLD_ACROSS_LANES: u64 = 10;
const FOLD_IN_MEMORY: u64 = 3;
const TRANSPOSE: u64 = 6;

/// Smaller squares are not worth a pass through scratch.
const LEAST_SIDE: u32 = 4;

/// One access, with its stride in elements along each axis of the nest, if known.
pub struct Traffic {
    pub strides: Vec<Option<i64>>,
    pub writes: bool,
    pub may_transpose: bool,
}

impl Traffic {
    /// Whether a nest with this vector axis should have the data transposed for it.
    pub fn transposes(&self, shape: &[u32], axis: usize) -> bool {
        let is_near = self.strides[axis].is_some_and(|stride| stride.abs() <= 2);
        let is_contiguous = |other: usize| self.strides[other] == Some(1) && shape[other] >= LEAST_SIDE;
        self.may_transpose && !is_near && shape[axis] >= LEAST_SIDE && (0..shape.len()).any(is_contiguous)
    }
}

/// Adds up what a nest would cost with each axis as its vector axis.
pub struct Workload<'a> {
    shape: &'a [u32],
    machine: Machine,
    per_vector: Vec<u64>,
    per_row: Vec<u64>,
}

impl<'a> Workload<'a> {
    pub fn new(shape: &'a [u32], machine: Machine) -> Workload<'a> {
        Workload { shape, machine, per_vector: vec![1; shape.len()], per_row: vec![ROW; shape.len()] }
    }

    pub fn add_step(&mut self, varies_along: impl Fn(usize) -> bool) {
        let is_constant = !(0..self.shape.len()).any(&varies_along);
        for axis in (0..self.shape.len()).filter(|_| !is_constant) {
            *if varies_along(axis) { &mut self.per_vector[axis] } else { &mut self.per_row[axis] } += 1;
        }
    }

    pub fn add_traffic(&mut self, traffic: &Traffic) {
        for (axis, cost) in self.per_vector.iter_mut().enumerate() {
            let lanes = u64::from(self.machine.width(self.shape[axis]));
            *cost += match traffic.strides[axis] {
                Some(1 | -1) => 1,
                Some(0) if !traffic.writes => 0,
                _ if traffic.transposes(self.shape, axis) => TRANSPOSE,
                Some(stride) if self.machine.picks_stride(stride) => 2 * stride as u64,
                _ if traffic.writes => 3 * lanes,
                _ => 2 * lanes,
            };
        }
    }

    pub fn add_fold(&mut self, folded: usize) {
        self.per_row[folded] += FOLD_ACROSS_LANES;
        (0..self.shape.len()).filter(|&axis| axis != folded).for_each(|axis| self.per_vector[axis] += FOLD_IN_MEMORY);
    }

    /// Of equals, the last.
    pub fn best_axis(&self) -> Option<usize> {
        let lanes: u64 = self.shape.iter().map(|&extent| u64::from(extent)).product();
        (0..self.shape.len()).rev().min_by_key(|&axis| {
            let extent = self.shape[axis];
            let vectors = u64::from(extent.div_ceil(self.machine.width(extent)));
            lanes / u64::from(extent) * (self.per_row[axis] + vectors * self.per_vector[axis])
        })
    }
}

type Buffers = PrimaryMap<BufferId, Buffer>;

pub fn lay_out(schedule: &mut Schedule, machine: Machine) {
    each_nest(&schedule.body, &mut |nest| claim(nest, &mut schedule.buffers));
    schedule.body = settle(std::mem::take(&mut schedule.body), &mut schedule.buffers, machine);
}

impl Place {
    /// The buffer's axis that runs along the nest's vector axis.
    pub(super) fn vector_axis(&self, nest: &Nest) -> Option<usize> {
        self.axes.as_ref()?.iter().position(|&axis| Some(axis) == nest.vector_axis)
    }
}

/// Gives the nest's buffers the layout that suits it, unless they have one.
fn claim(nest: &Nest, buffers: &mut Buffers) {
    for place in nest.writes().chain(nest.reads()) {
        let inner = &mut buffers[place.buffer].inner;
        *inner = inner.or(place.vector_axis(nest));
    }
}

fn traffic(nest: &Nest, place: &Place, buffer: &Buffer, writes: bool) -> Traffic {
    let rank = nest.shape.len();
    let stride = |axis| match (&place.axes, buffer.inner) {
        (None, _) => (axis + 1 == rank).then_some(1),
        (Some(axes), _) if !axes.contains(&axis) => Some(0),
        (Some(axes), inner) => inner.is_none_or(|inner| axes[inner] == axis).then_some(1),
    };
    Traffic { strides: (0..rank).map(stride).collect(), writes, may_transpose: !writes && !buffer.dense }
}

fn follow_buffers(nest: &Nest, buffers: &Buffers, machine: Machine) -> Option<usize> {
    let mut workload = Workload::new(&nest.shape, machine);
    nest.steps.values().for_each(|step| workload.add_step(|axis| step.varies_along(axis)));
    nest.reductions().chain(&nest.scans).for_each(|fold| workload.add_fold(fold.axis));
    let whole = nest.writes().filter(|place| place.axes.as_ref().is_none_or(|axes| axes.len() == nest.shape.len()));
    for (place, writes) in nest.reads().map(|place| (place, false)).chain(whole.map(|place| (place, true))) {
        workload.add_traffic(&traffic(nest, place, &buffers[place.buffer], writes));
    }
    workload.best_axis()
}

fn settle(statements: Vec<Statement>, buffers: &mut Buffers, machine: Machine) -> Vec<Statement> {
    let mut settled = Vec::new();
    for mut statement in statements {
        match &mut statement {
            Statement::Nest(nest) => {
                nest.vector_axis = nest.vector_axis.or_else(|| follow_buffers(nest, buffers, machine));
                claim(nest, buffers);
                settled.extend(transpose_reads(nest, buffers, machine));
            }
            Statement::Control { blocks, .. } => {
                blocks.iter_mut().for_each(|block| *block = settle(std::mem::take(block), buffers, machine));
            }
            Statement::Product(product) => settled.extend(product.settle(buffers, machine)),
            Statement::Transpose { .. } => {}
        }
        settled.push(statement);
    }
    settled
}

/// Points the nest at transposed copies of the buffers that lie across its vectors, and gives the copying.
fn transpose_reads(nest: &mut Nest, buffers: &mut Buffers, machine: Machine) -> Vec<Statement> {
    let mut transposes = Vec::new();
    for id in nest.steps.keys() {
        let (Some(place), Some(axis)) = (nest.steps[id].source.place(), nest.vector_axis) else { continue };
        let mut place = place.clone();
        if let Some(inner) = place.vector_axis(nest)
            && traffic(nest, &place, &buffers[place.buffer], false).transposes(&nest.shape, axis)
        {
            transposes.push(transpose(&mut place.buffer, inner, buffers, machine));
            nest.steps[id].source.place_mut().into_iter().for_each(|old| old.buffer = place.buffer);
        }
    }
    transposes
}

/// Replaces a buffer by a copy with another inner axis, and gives the copying.
pub fn transpose(buffer: &mut BufferId, inner: usize, buffers: &mut Buffers, machine: Machine) -> Statement {
    let from = *buffer;
    let widths =
        [Some(inner), buffers[from].inner].into_iter().flatten().map(|axis| machine.width(buffers[from].shape[axis]));
    let side = widths.min().unwrap_or(1);
    *buffer = buffers.push(Buffer { inner: Some(inner), ..buffers[from].clone() });
    Statement::Transpose { from, to: *buffer, side }
}

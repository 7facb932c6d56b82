//! Takes lowered tensors and gives kernels' worth of them, in an order in which they can run.
//!
//! A *stage* is a tensor that is computed once for each of its elements; any other is recomputed inside the stages
//! that read it. A *group* is stages that share one loop nest. A stage that only its own group reads never reaches
//! memory.

mod domain;
mod group;
mod inline;
mod layouts;
mod stages;

use std::cmp::Reverse;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

pub use group::Group;
pub use inline::Stage;
pub use layouts::relay;

use crate::Settings;
use crate::lower::{Event, Lowered};
use crate::tensor::TensorId;

pub enum Task<'a> {
    Kernel(Group<'a>),
    Event(&'a Event),
}

pub fn stages(lowered: &Lowered, settings: &Settings) -> Vec<Stage> {
    let roles = stages::choose(lowered, settings.frozen);
    let staged = lowered.tensors.keys().filter(|&tensor| roles[tensor].is_stage());
    staged.map(|tensor| inline::stage(&lowered.tensors, &roles, tensor)).collect()
}

/// Groups the stages. No group reaches across a call, so that fusion keeps no tensor alive through one.
pub fn schedule<'a>(lowered: &'a Lowered, stages: &'a [Stage]) -> Vec<Task<'a>> {
    let mut scheduler = Scheduler::default();
    let mut stages = stages.iter().peekable();
    for epoch in 0..=lowered.events.len() {
        while let Some(stage) = stages.next_if(|stage| lowered.tensors[stage.tensor].origin.epoch == epoch) {
            scheduler.add(stage);
        }
        (scheduler.first_open..scheduler.groups.len()).for_each(|group| scheduler.close(group));
        scheduler.first_open = scheduler.groups.len();
        scheduler.tasks.extend(lowered.events.get(epoch).map(Task::Event));
    }
    scheduler.tasks
}

/// A group is open until something outside it reads one of its stages. No path leads from one open group to
/// another, so joining them never makes a cycle.
#[derive(Default)]
struct Scheduler<'a> {
    /// `None` once closed or merged away.
    groups: Vec<Option<Group<'a>>>,
    first_open: usize,
    producer: SecondaryMap<TensorId, Option<usize>>,
    /// The latest groups to read each tensor.
    readers: FxHashMap<TensorId, Vec<usize>>,
    tasks: Vec<Task<'a>>,
}

impl<'a> Scheduler<'a> {
    /// How many of a tensor's earlier readers a stage tries to join, which keeps the search linear.
    const SIBLINGS: usize = 4;

    fn close(&mut self, group: usize) {
        self.tasks.extend(self.groups[group].take().map(Task::Kernel));
    }

    fn add(&mut self, stage: &'a Stage) {
        let read = || stage.reads();
        let mut producers: Vec<usize> = read().filter_map(|tensor| self.producer[tensor]).collect();
        // A contraction can take in other groups, but no other can take it in.
        let contracts = |index: usize| self.groups[index].as_ref().is_some_and(|group| group.leader().is_some());
        producers.sort_unstable_by_key(|&index| Reverse((contracts(index), index)));
        producers.dedup();
        let siblings = read().filter_map(|tensor| self.readers.get(&tensor));
        let siblings = siblings.flat_map(|groups| groups.iter().rev().take(Self::SIBLINGS));
        let joined = producers.iter().chain(siblings).find_map(|&index| {
            let group = self.groups[index].as_ref().filter(|_| stage.contraction().is_none())?.joined_by(&[stage])?;
            Some((index, group))
        });
        let (index, mut group) = joined.unwrap_or_else(|| {
            self.groups.push(None);
            (self.groups.len() - 1, Group::of(stage))
        });
        for other in producers.into_iter().filter(|&other| other != index) {
            let stages: Vec<&Stage> = self.groups[other].iter().flat_map(Group::stages).collect();
            match (!stages.is_empty()).then(|| group.joined_by(&stages)).flatten() {
                Some(merged) => (group, self.groups[other]) = (merged, None),
                None => self.close(other),
            }
        }
        group.stages().for_each(|stage| self.producer[stage.tensor] = Some(index));
        self.groups[index] = Some(group);
        for tensor in read() {
            let readers = self.readers.entry(tensor).or_default();
            readers.extend((readers.last() != Some(&index)).then_some(index));
        }
    }
}

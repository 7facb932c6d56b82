//! A root in, a longer or a new nest out: finds the nest that a root may join, and adds the steps that it needs.

use rustc_hash::FxHashMap;
use rutile_ir::{BlockId, Definition, FaultId, InstId, MemoryOrder, Op, Shape, ValueId};

use super::fuse::{Fuser, Stamp};
use super::hazards::Access;

use super::uses::{Use, cone};
use super::vectorize::{Traffic, Workload};
use super::{Atomic, AxisMap, BufferId, Fold, Home, Nest, Place, Sink, Source, Step, StepId, Steps};

/// How many nests back a root looks for one to join, which keeps the search linear.
const LOOK_BACK: usize = 8;

/// Something that must happen to every lane of a shape.
pub struct Root {
    pub goal: Goal,
    pub shape: Shape,
    pub operands: Vec<Use>,
    /// Its place in source order.
    pub position: usize,
    /// A statement that it must follow for a reason other than its operands.
    pub after: Stamp,
    /// The tile that it exists to keep.
    pub defines: Option<ValueId>,
}

pub enum Goal {
    Keep(Home),
    Store { volatile: bool },
    Assert(FaultId),
    Prefetch { ahead: bool },
    Atomic { inst: InstId, is_masked: bool, found: Home, is_adjacent: bool, order: MemoryOrder },
    Count { buffer: BufferId, bins: u32 },
    Print(InstId),
    Reduce { axis: usize, combiner: BlockId, totals: Vec<Home> },
    Scan { axis: usize, reverse: bool, combiner: BlockId, totals: Vec<Home>, kept: Vec<(ValueId, Home)> },
}

/// A nest that roots may still join.
#[derive(Default)]
pub struct Draft {
    pub nest: Nest,
    pub stamp: Stamp,
    steps: FxHashMap<Use, StepId>,
    accesses: Vec<Access>,
}

/// What a root needs if it shares nothing.
struct Needs {
    /// Scalars and stored tiles.
    inputs: Vec<Use>,
    /// Its loads, then its store.
    accesses: Vec<Access>,
    vector_axis: Option<usize>,
}

impl Fuser<'_> {
    pub fn place_root(&mut self, root: Root) -> Stamp {
        let needs = self.needs(&root);
        let at = self.find_nest(&root, &needs).unwrap_or_else(|| {
            self.last_stamp += 1;
            let nest = Nest { shape: root.shape.clone(), ..Nest::default() };
            self.drafts.push(Draft { nest, stamp: self.last_stamp, ..Draft::default() });
            self.drafts.len() - 1
        });
        let nest = &mut self.drafts[at].nest;
        nest.vector_axis = nest.vector_axis.or(needs.vector_axis);
        self.join(at, root);
        self.drafts[at].stamp
    }

    pub fn join(&mut self, at: usize, root: Root) {
        let mut draft = std::mem::take(&mut self.drafts[at]);
        self.add_steps(&mut draft, &root);
        draft.accesses.extend(self.store_of(&root));
        draft.finish(root);
        self.drafts[at] = draft;
    }

    fn is_input(&self, root: &Root, value: ValueId) -> bool {
        Some(value) != root.defines && (self.function.ty(value).is_scalar() || self.stored[value].is_some())
    }

    fn load_of(&self, used: &Use) -> Option<Access> {
        let Op::Load { pointer, .. } = *self.function.defining_op(used.value)? else { return None };
        Some(Access { pointer: used.of(pointer).resolved(self.function), writes: false })
    }

    fn store_of(&self, root: &Root) -> Option<Access> {
        let writes = matches!(root.goal, Goal::Store { .. } | Goal::Atomic { .. });
        writes.then(|| Access { pointer: root.operands[0].clone(), writes: true })
    }

    fn traffic(&self, root: &Root, access: &Access) -> Traffic {
        let strides = (0..root.shape.len()).map(|axis| self.strides.along(&access.pointer, axis).guess()).collect();
        Traffic { strides, writes: access.writes, may_transpose: !access.writes }
    }

    fn needs(&self, root: &Root) -> Needs {
        let mut needs = Needs { inputs: Vec::new(), accesses: Vec::new(), vector_axis: None };
        let mut workload = Workload::new(&root.shape, self.machine);
        for (used, entered) in cone(self.function, &root.operands, |used| !self.is_input(root, used.value)) {
            workload.add_step(|axis| self.strides.along(&used, axis).guess() != Some(0));
            if !entered {
                needs.inputs.push(used);
            } else if let Some(load) = self.load_of(&used) {
                let may_transpose = Some(used.value) != root.defines;
                workload.add_traffic(&Traffic { may_transpose, ..self.traffic(root, &load) });
                needs.accesses.push(load);
            }
        }
        if let Some(store) = self.store_of(root) {
            workload.add_traffic(&self.traffic(root, &store));
            needs.accesses.push(store);
        }
        if let Goal::Reduce { axis, .. } | Goal::Scan { axis, .. } = root.goal {
            workload.add_fold(axis);
        }
        needs.vector_axis = match root.goal {
            // Lines come in the order of their lanes.
            Goal::Print(_) => root.shape.len().checked_sub(1),
            _ => workload.best_axis().filter(|_| !needs.accesses.is_empty()),
        };
        needs
    }

    /// The latest nest that the root may join, passing only nests that it has nothing to do with.
    fn find_nest(&self, root: &Root, needs: &Needs) -> Option<usize> {
        for (at, draft) in self.drafts.iter().enumerate().rev().take(LOOK_BACK) {
            let mut awaited = needs.inputs.iter().filter(|input| self.ready[input.value] == draft.stamp).peekable();
            let is_awaited = awaited.peek().is_some();
            let pairs =
                || draft.accesses.iter().flat_map(|earlier| needs.accesses.iter().map(move |later| (earlier, later)));
            if root.after == draft.stamp {
                return None;
            }
            if draft.suits(root, needs)
                && awaited.all(|input| draft.steps.contains_key(input))
                && pairs()
                    .all(|(earlier, later)| self.hazards.may_share_nest(earlier, later, root.shape.len(), self.strides))
            {
                return Some(at);
            }
            if is_awaited || pairs().any(|(earlier, later)| self.hazards.conflict(earlier, later)) {
                return None;
            }
        }
        None
    }

    /// Whether a tile that the root needs should have been kept, rather than computed in this nest.
    fn should_keep(&self, nest: &Nest, root: &Root, used: &Use) -> bool {
        let Definition::Result(inst, _) = self.function[used.value].definition else { return false };
        let rank = root.shape.len();
        let entered_loop = self.loops.iter().find(|span| span.start > self.hazards.insts[inst].start);
        let is_repeated = used.axes.len() < rank || entered_loop.is_some() || self.computed.contains(&used.value);
        if is_repeated && self.costs.is_dear(self.function, self.strides, used.value) {
            return true;
        }
        self.load_of(used).is_some_and(|load| {
            let position = entered_loop.map_or(root.position, |span| span.end);
            let transposes = |axis| self.traffic(root, &load).transposes(&root.shape, axis);
            self.hazards.is_clobbered(inst, load.pointer.value, position)
                || matches!(root.goal, Goal::Atomic { order, .. } if order.releases())
                || self
                    .store_of(root)
                    .is_some_and(|store| !self.hazards.may_share_nest(&load, &store, rank, self.strides))
                || nest.vector_axis.is_some_and(transposes)
        })
    }

    fn add_steps(&mut self, draft: &mut Draft, root: &Root) {
        let function = self.function;
        let enter = |used: &Use| {
            let is_at_hand = draft.steps.contains_key(used) || self.is_input(root, used.value);
            !is_at_hand && (Some(used.value) == root.defines || !self.should_keep(&draft.nest, root, used))
        };
        for (used, entered) in cone(function, &root.operands, enter) {
            if draft.steps.contains_key(&used) {
                continue;
            }
            let mut operands = Steps::new();
            let mut varies = used.axes.iter().fold(0, |bits, axis| bits | 1 << axis);
            let source = match (function[used.value].definition, self.stored[used.value]) {
                (_, Some(buffer)) => Source::Read(Place { buffer, axes: Some(used.axes.clone()) }),
                (Definition::Result(inst, _), _) if entered && function[inst].op == Op::Iota => {
                    Source::Index(used.axes.first().copied())
                }
                (Definition::Result(inst, _), _) if entered => {
                    operands = used.operands(function).iter().map(|operand| draft.steps[operand]).collect();
                    varies = operands.iter().fold(0, |bits, &operand| bits | draft.nest.steps[operand].varies);
                    draft.accesses.extend(self.load_of(&used));
                    self.computed.insert(used.value);
                    let lookup = self.tables.get(&used.value).map(|table| table.lookup(&used));
                    let (source, also) = lookup.unwrap_or((Source::Inst(inst), 0));
                    varies |= also;
                    source
                }
                _ => {
                    if !function.ty(used.value).is_scalar() {
                        self.regrets.insert(used.value);
                    }
                    Source::Scalar
                }
            };
            let step = draft.nest.steps.push(Step { value: used.value, source, operands, varies });
            draft.steps.insert(used, step);
        }
    }
}

impl Draft {
    pub fn pointers(&self) -> Vec<Use> {
        self.accesses.iter().map(|access| access.pointer.clone()).collect()
    }

    /// Forgets the loads that `is_taken` picks, so that no nest prefetches for them. No root may join afterwards.
    pub fn take_loads(&mut self, is_taken: impl Fn(&Use) -> bool) -> Vec<Use> {
        self.accesses
            .extract_if(.., |access| !access.writes && is_taken(&access.pointer))
            .map(|it| it.pointer)
            .collect()
    }

    fn suits(&self, root: &Root, needs: &Needs) -> bool {
        let nest = &self.nest;
        let same_axis = nest.vector_axis.zip(needs.vector_axis).is_none_or(|(ours, theirs)| ours == theirs);
        let same_direction = match root.goal {
            Goal::Scan { axis, reverse, .. } => reverse == (nest.mirrored == Some(axis)),
            _ => true,
        };
        nest.shape == root.shape && same_axis && same_direction
    }

    /// Adds the root's sinks, once its operands have their steps.
    fn finish(&mut self, root: Root) {
        let inputs: Steps = root.operands.iter().map(|operand| self.steps[operand]).collect();
        let nest = &mut self.nest;
        let sink = match root.goal {
            Goal::Keep(home) => Sink::Keep { step: inputs[0], home },
            Goal::Store { volatile } => {
                Sink::Store { pointer: inputs[0], value: inputs[1], mask: inputs.get(2).copied(), volatile }
            }
            Goal::Prefetch { ahead } => Sink::Prefetch { pointer: inputs[0], ahead },
            Goal::Atomic { inst, is_masked, found, is_adjacent, .. } => {
                let mask = inputs.last().copied().filter(|_| is_masked);
                Sink::Atomic(Atomic { inst, operands: inputs, mask, found: Some(found), is_adjacent })
            }
            Goal::Count { buffer, bins } => {
                Sink::Count { bin: inputs[0], counts: Place { buffer, axes: Some(AxisMap::new()) }, bins }
            }
            Goal::Print(inst) => Sink::Print { value: inputs[0], inst },
            Goal::Assert(fault) => Sink::Assert { condition: inputs[0], fault },
            Goal::Reduce { axis, combiner, totals } => Sink::Reduce(Fold { inputs, axis, combiner, totals }),
            Goal::Scan { axis, reverse, combiner, totals, kept } => {
                let (scan, rank) = (nest.scans.len(), nest.shape.len());
                for (result, (value, home)) in kept.into_iter().enumerate() {
                    let source = Source::Scanned { scan, result };
                    let step =
                        nest.steps.push(Step { value, source, operands: inputs.clone(), varies: (1 << rank) - 1 });
                    self.steps.insert(Use { value, axes: (0..rank).collect() }, step);
                    nest.sinks.push(Sink::Keep { step, home });
                }
                nest.mirrored = nest.mirrored.or(reverse.then_some(axis));
                return nest.scans.push(Fold { inputs, axis, combiner, totals });
            }
        };
        nest.sinks.push(sink);
    }
}

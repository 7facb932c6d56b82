//! Tile IR in, statements out: walks the function and turns whatever must happen into roots for nests.
//!
//! Which tiles to keep depends on how roots fall into nests, and the other way round. So the walk starts by keeping
//! nothing it need not, notes each tile that it then wishes it had kept, and starts again until it has no regrets.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use rutile_ir::{BlockId, Direction, Function, InstId, MemoryOrder, Op, ValueId};

use super::carry::carry;
use super::hazards::{Hazards, Span};
use super::keep::Costs;
use super::steps::{Draft, Goal, Root};
use super::strides::Strides;
use super::tables::Table;
use super::uses::{Use, squeezed, squeezed_axis, viewed};
use super::{AxisMap, Buffer, BufferId, Home, Place, Schedule, Statement};
use crate::machine::Machine;

/// Numbers the statements of a function in order, from 1.
pub type Stamp = u32;

pub struct Fuser<'a> {
    pub function: &'a Function,
    pub machine: Machine,
    pub strides: &'a Strides,
    pub hazards: &'a Hazards<'a>,
    kept: &'a FxHashSet<ValueId>,
    pub regrets: FxHashSet<ValueId>,
    pub costs: Costs,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    pub stored: SecondaryMap<ValueId, Option<BufferId>>,
    /// By the results of gathers.
    pub tables: FxHashMap<ValueId, Table>,
    /// The last statement that a scalar or a stored tile waits for.
    pub ready: SecondaryMap<ValueId, Stamp>,
    /// The tiles that some nest computes.
    pub computed: FxHashSet<ValueId>,
    /// The loops around the current block, outermost first.
    pub loops: Vec<Span>,
    /// The current block's finished statements, which nothing may join or pass.
    sealed: Vec<Statement>,
    /// The nests that follow them.
    pub drafts: Vec<Draft>,
    pub last_stamp: Stamp,
}

pub fn fuse(function: &Function, machine: Machine) -> Schedule {
    let (strides, hazards) = (&Strides::of(function), &Hazards::of(function));
    let mut kept = FxHashSet::default();
    loop {
        let (regrets, costs, buffers, stored, tables, ready, computed, loops, sealed, drafts) = Default::default();
        #[rustfmt::skip]
        let mut fuser = Fuser {
            function, machine, strides, hazards, kept: &kept,
            regrets, costs, buffers, stored, tables, ready, computed, loops, sealed, drafts, last_stamp: 0,
        };
        let body = fuser.block(function.body, &[]);
        if fuser.regrets.is_empty() {
            return Schedule { body, buffers: fuser.buffers, scratch_bytes: 0, spill_offset: 0 };
        }
        let regrets = fuser.regrets;
        kept.extend(regrets);
    }
}

impl Fuser<'_> {
    /// Schedules a block, which leaves each tile that it yields in the matching buffer.
    fn block(&mut self, block: BlockId, outputs: &[Option<BufferId>]) -> Vec<Statement> {
        self.seal();
        let outer = std::mem::take(&mut self.sealed);
        for &inst in &self.function[block].insts {
            self.inst(inst);
        }
        self.hand_over(&self.function[block].yields, outputs, self.hazards.block_ends[block]);
        self.seal();
        std::mem::replace(&mut self.sealed, outer)
    }

    pub fn seal(&mut self) {
        self.add_prefetches();
        self.sealed.extend(self.drafts.drain(..).map(|draft| Statement::Nest(draft.nest)));
    }

    /// Adds a statement that comes after all before it and before all after it.
    pub fn append(&mut self, statement: Statement) {
        self.seal();
        self.sealed.push(statement);
    }

    fn inst(&mut self, inst: InstId) {
        let function = self.function;
        let (op, results) = (&function[inst].op, &function[inst].results);
        let position = self.hazards.insts[inst].start;
        if let Op::Gather { source, axis, .. } = *op {
            self.add_table(source, axis, results[0], position);
        }
        match *op {
            Op::If { .. } | Op::For { .. } | Op::While { .. } => self.control(inst),
            _ if results.first().is_some_and(|&result| viewed(function, result).is_some()) => {
                self.ready[results[0]] = self.waits_for(&op.operands());
            }
            Op::Store { access, .. } => {
                self.add_in_order(Goal::Store { volatile: access.volatile }, &op.operands(), position, access.volatile);
            }
            Op::Assert { condition, fault } => self.add_in_order(Goal::Assert(fault), &[condition], position, true),
            Op::Load { access, .. } if access.volatile || function.ty(results[0]).is_scalar() => {
                self.keep(results[0], position, access.volatile);
            }
            Op::Atomic { pointer, mask, ordering, .. } => {
                let (found, buffer) = self.new_home(results[0]);
                let is_adjacent = self.strides.all(pointer).iter().any(|stride| stride.guess() == Some(1));
                let goal = Goal::Atomic { inst, is_masked: mask.is_some(), found, is_adjacent, order: ordering.order };
                let root = self.root(goal, &op.operands(), position);
                self.ready[results[0]] = self.add_root(root, ordering.order != MemoryOrder::Relaxed);
                self.stored[results[0]] = buffer;
            }
            Op::Histogram(values) => {
                let (buffer, bins) = (self.new_buffer(results[0]), function.ty(results[0]).shape[0]);
                let root = self.root(Goal::Count { buffer, bins }, &[values], position);
                self.ready[results[0]] = self.add_root(root, false);
                self.stored[results[0]] = Some(buffer);
            }
            Op::Print(..) => self.add_in_order(Goal::Print(inst), &op.operands(), position, true),
            Op::Dot { .. } => self.product(op, results[0], position),
            Op::Reshape(source) => self.reshape(source, results[0], position),
            Op::Reduce { .. } | Op::Scan { .. } => self.fold(inst, position),
            _ if function.ty(results[0]).is_scalar() => self.ready[results[0]] = self.waits_for(&op.operands()),
            _ if self.kept.contains(&results[0]) => self.keep(results[0], position, false),
            _ => self.costs.add(function, self.strides, results[0], op),
        }
    }

    fn waits_for(&self, values: &[ValueId]) -> Stamp {
        values.iter().map(|&value| self.ready[value]).max().unwrap_or(0)
    }

    fn root(&self, goal: Goal, operands: &[ValueId], position: usize) -> Root {
        let function = self.function;
        let shape = squeezed(function, operands[0]);
        let operands = operands.iter().map(|&value| Use::whole(function, value).resolved(function)).collect();
        Root { goal, shape, operands, position, after: 0, defines: None }
    }

    /// Adds a root. A barrier has a nest to itself, which comes after all before it and before all after it.
    fn add_root(&mut self, root: Root, is_barrier: bool) -> Stamp {
        if is_barrier {
            self.seal();
        }
        let stamp = self.place_root(root);
        if is_barrier {
            self.seal();
        }
        stamp
    }

    fn add_in_order(&mut self, goal: Goal, operands: &[ValueId], position: usize, is_barrier: bool) {
        self.add_root(self.root(goal, operands, position), is_barrier);
    }

    pub fn new_buffer(&mut self, like: ValueId) -> BufferId {
        self.buffers.push(Buffer::new(self.function.ty(like).element, squeezed(self.function, like)))
    }

    /// A buffer that holds a tile, and the axis of `whole` that runs along each of its own. A tile that is only permuted
    /// is kept where it is defined, which may be outside the loop, and read in place if its buffer `suits`.
    pub fn buffer_of(&mut self, whole: Use, position: usize, suits: fn(&Buffer) -> bool) -> (BufferId, AxisMap) {
        let source = whole.clone().resolved(self.function);
        if source.axes.len() == whole.axes.len() && !source.axes.is_empty() {
            match self.stored[source.value] {
                Some(buffer) if suits(&self.buffers[buffer]) => return (buffer, source.axes),
                Some(_) => {}
                None => drop(self.regrets.insert(source.value)),
            }
        }
        let buffer = self.new_buffer(whole.value);
        self.hand_over(&[whole.value], &[Some(buffer)], position);
        (buffer, whole.axes)
    }

    fn place(&self, buffer: BufferId) -> Place {
        Place { buffer, axes: Some((0..self.buffers[buffer].shape.len()).collect()) }
    }

    /// A place for a value: a register for a scalar, else a new buffer.
    fn new_home(&mut self, value: ValueId) -> (Home, Option<BufferId>) {
        if self.function.ty(value).is_scalar() {
            return (Home::Scalar(value), None);
        }
        let buffer = self.new_buffer(value);
        (Home::Buffer(self.place(buffer)), Some(buffer))
    }

    fn keep(&mut self, value: ValueId, position: usize, is_barrier: bool) {
        let (home, buffer) = self.new_home(value);
        let root = Root { defines: Some(value), ..self.root(Goal::Keep(home), &[value], position) };
        self.ready[value] = self.add_root(root, is_barrier);
        self.stored[value] = buffer;
    }

    fn reshape(&mut self, source: ValueId, result: ValueId, position: usize) {
        let (mut home, buffer) = self.new_home(result);
        if let Home::Buffer(place) = &mut home {
            place.axes = None;
            let buffer = &mut self.buffers[place.buffer];
            (buffer.dense, buffer.inner) = (true, buffer.shape.len().checked_sub(1));
        }
        self.ready[result] = self.add_root(self.root(Goal::Keep(home), &[source], position), false);
        self.stored[result] = buffer;
    }

    fn fold(&mut self, inst: InstId, position: usize) {
        let function = self.function;
        let (op, results) = (&function[inst].op, &function[inst].results);
        let (Op::Reduce { inputs, axis, combiner } | Op::Scan { inputs, axis, combiner, .. }) = op else { return };
        let Some(axis) = squeezed_axis(function, inputs[0], axis.0) else {
            return inputs.iter().zip(results).for_each(|(&input, &result)| self.reshape(input, result, position));
        };
        let (homes, buffers): (Vec<Home>, Vec<_>) = results.iter().map(|&result| self.new_home(result)).unzip();
        let rank = squeezed(function, inputs[0]).len();
        let across =
            |buffer| Home::Buffer(Place { buffer, axes: Some((0..rank).filter(|&other| other != axis).collect()) });
        let goal = if let Op::Scan { direction, .. } = op {
            let totals = results.iter().map(|&result| {
                let total = self.new_buffer(result);
                self.buffers[total].shape.remove(axis);
                self.buffers[total].padded.remove(axis);
                across(total)
            });
            let kept = results.iter().copied().zip(homes).collect();
            let reverse = *direction == Direction::Reverse;
            Goal::Scan { axis, reverse, combiner: *combiner, totals: totals.collect(), kept }
        } else {
            let totals = homes.into_iter().zip(&buffers).map(|(home, buffer)| buffer.map_or(home, across));
            Goal::Reduce { axis, combiner: *combiner, totals: totals.collect() }
        };
        let mut read = function[*combiner].yields.clone();
        function.walk(*combiner, &mut |inst| read.extend(function[inst].op.operands()));
        let root = Root { after: self.waits_for(&read), ..self.root(goal, inputs, position) };
        let stamp = self.add_root(root, false);
        for (&result, buffer) in results.iter().zip(buffers) {
            (self.ready[result], self.stored[result]) = (stamp, buffer);
        }
    }
}

/// Control flow.
impl Fuser<'_> {
    fn new_buffers(&mut self, values: &[ValueId]) -> Vec<Option<BufferId>> {
        values.iter().map(|&value| self.new_home(value).1).collect()
    }

    fn bind(&mut self, values: &[ValueId], buffers: &[Option<BufferId>]) {
        values.iter().zip(buffers).for_each(|(&value, &buffer)| self.stored[value] = buffer);
    }

    pub fn hand_over(&mut self, values: &[ValueId], buffers: &[Option<BufferId>], position: usize) {
        for (&value, buffer) in values.iter().zip(buffers) {
            if let Some(buffer) = *buffer {
                self.add_in_order(Goal::Keep(Home::Buffer(self.place(buffer))), &[value], position, false);
            }
        }
    }

    fn control(&mut self, inst: InstId) {
        let function = self.function;
        let (span, results) = (self.hazards.insts[inst], &function[inst].results);
        let outputs = self.new_buffers(results);
        let blocks = match &function[inst].op {
            Op::For { initial, body, .. } | Op::While { initial, body, .. } => {
                self.hand_over(initial, &outputs, span.start);
                self.loops.push(span);
                let mut blocks = Vec::new();
                for block in function[inst].op.blocks() {
                    let params = &function[block].params;
                    let carried = &params[params.len() - outputs.len()..];
                    self.bind(carried, &outputs);
                    blocks.push(if block == *body { self.loop_body(block, &outputs) } else { self.block(block, &[]) });
                }
                self.loops.pop();
                blocks
            }
            op => op.blocks().into_iter().map(|block| self.block(block, &outputs)).collect(),
        };
        self.bind(results, &outputs);
        self.append(Statement::Control { inst, blocks });
    }

    /// The next values go to buffers of their own, since the current ones may still be needed.
    fn loop_body(&mut self, body: BlockId, current: &[Option<BufferId>]) -> Vec<Statement> {
        let function = self.function;
        let yields = &function[body].yields;
        let next = self.new_buffers(yields);
        let mut statements = self.block(body, &next);
        for ((&value, next), current) in yields.iter().zip(next).zip(current) {
            if let (Some(next), Some(current)) = (next, *current) {
                carry(&mut statements, &mut self.buffers, value, next, current);
            }
        }
        statements
    }
}

//! Takes the scheduled tasks and gives the plan: what is stored and where, the launches, and when memory is freed.
//!
//! This is the only place that works in place. A kernel overwrites a buffer only if nothing else will read it, and
//! it reads each element just where it writes that element. A scatter overwrites its base only if it reads none of it.

mod abreast;
mod batches;
mod launches;
mod lifetimes;
mod work;

use std::collections::BTreeSet;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use rutile_ir::{CompileError, Target};

use crate::emit::{Program, Store};
use crate::expr::VarId;
use crate::fuse::{Group, Stage, Task};
use crate::lower::{Demand, Event, Lowered, Passed, Write};
use crate::tensor::{Clashes, Def, TensorId};
use crate::*;
use launches::{Kernels, Request};

/// Where a stored tensor lies.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Home {
    slot: Slot,
    /// The first tensor to lie there, whose sizes and strides the slot's object has.
    owner: TensorId,
}

struct Planner<'a> {
    graph: &'a Graph,
    lowered: &'a Lowered,
    targets: &'a [Option<Target>],
    plan: Plan,
    kernels: Kernels,
    /// The latest contractions, the other launches since then, and the allocations that no step has needed yet.
    abreast: Vec<Request>,
    queue: Vec<Request>,
    unallocated: FxHashMap<Slot, Allocation>,
    /// The last task that reads each tensor from memory.
    last_read: SecondaryMap<TensorId, Option<usize>>,
    homes: SecondaryMap<TensorId, Option<Home>>,
    /// The tensors that the plan's setup computes.
    folded: SecondaryMap<TensorId, bool>,
    /// For a tensor whose only purpose in memory is to replace all of an input, that input.
    replaces: SecondaryMap<TensorId, Option<TensorId>>,
}

pub fn plan(
    graph: &Graph,
    lowered: &Lowered,
    tasks: &[Task],
    targets: &[Option<Target>],
) -> Result<Plan, CompileError> {
    let (inputs, constants) = (lowered.inputs.clone(), lowered.constants.clone());
    let cuda_graphs = graph.settings.cuda_graphs;
    let plan = Plan { symbols: graph.symbols, slots: lowered.slots, inputs, constants, cuda_graphs, ..Plan::default() };
    let (kernels, abreast, queue, unallocated, homes, folded) = Default::default();
    let (last_read, replaces) = (lifetimes::last_reads(lowered, tasks), replacements(lowered));
    let mut planner = Planner {
        graph,
        lowered,
        targets,
        plan,
        kernels,
        abreast,
        queue,
        unallocated,
        last_read,
        homes,
        folded,
        replaces,
    };
    for (owner, tensor) in &lowered.tensors {
        if let Def::Buffer(slot) | Def::Float(slot) = tensor.def {
            planner.homes[owner] = Some(Home { slot, owner });
        }
    }
    for (time, (task, boundaries)) in tasks.iter().zip(work::boundaries(lowered, tasks)).enumerate() {
        match task {
            Task::Kernel(group) => planner.kernel(group, time, boundaries)?,
            Task::Event(Event::Write(write)) => {
                // An earlier kernel may read the input through a call's view of it, which no slot shows.
                if let [.., Task::Kernel(_)] = tasks[..time] {
                    planner.flush()?;
                }
                planner.write(write)?
            }
            Task::Event(Event::Call { operator, arguments, results, kind, node }) => {
                let (operator, results, kind) = (operator.clone(), results.clone(), kind.clone());
                let call = Call { operator, arguments: planner.operands(arguments), results, kind, node: *node };
                planner.flush()?;
                planner.plan.steps.push(Step::Call(call));
            }
        }
    }
    planner.flush()?;
    planner.plan.outputs = planner.operands(&lowered.outputs);
    Ok(lifetimes::with_frees(planner.plan))
}

fn replacements(lowered: &Lowered) -> SecondaryMap<TensorId, Option<TensorId>> {
    let writes =
        lowered.events.iter().filter_map(|event| if let Event::Write(write) = event { Some(write) } else { None });
    let mut mentions: SecondaryMap<TensorId, u32> = SecondaryMap::new();
    writes.clone().flat_map(|write| [write.from.0, write.to.0]).for_each(|tensor| mentions[tensor] += 1);
    // A scalar that kernels take by value is read when they are launched, which no task's reads show.
    let by_value: BTreeSet<Slot> = lowered
        .tensors
        .values()
        .filter_map(|it| if let Def::Float(slot) = it.def { Some(slot) } else { None })
        .collect();
    let mut replaces = SecondaryMap::new();
    for Write { from: (new, read), to: (old, written), .. } in writes {
        let [new_tensor, old_tensor] = [new, old].map(|&id| &lowered.tensors[id]);
        let alike = *read == new_tensor.whole() && *written == old_tensor.whole() && read == written;
        let alone = [new, old].iter().all(|&&id| mentions[id] == 1 && lowered.demand[id] != Some(Demand::Escapes));
        let unseen = matches!(old_tensor.def, Def::Buffer(slot) if !by_value.contains(&slot));
        replaces[*new] = (alike && alone && unseen).then_some(*old);
    }
    // What a scatter starts from had best lie in that input already.
    for (id, tensor) in lowered.tensors.iter().rev() {
        let Def::Scatter(scatter) = &tensor.def else { continue };
        let is_free =
            |&base: &TensorId| lowered.demand[base].is_none() && lowered.tensors[base].whole() == tensor.whole();
        if let Some(base) = scatter.base.filter(is_free) {
            replaces[base] = replaces[id];
        }
    }
    replaces
}

impl Planner<'_> {
    fn home(&self, tensor: TensorId) -> Home {
        self.homes[tensor].expect("a tensor is stored before it is read")
    }

    fn operands(&self, arguments: &[Argument<Passed>]) -> Vec<Argument<Operand>> {
        let mut operand = |passed: &Passed| {
            Argument::Value(match passed {
                Passed::Object(slot) => Operand { slot: *slot, view: None },
                Passed::Tensor { root, view } => {
                    let (Home { slot, owner }, tensors) = (self.home(*root), &self.lowered.tensors);
                    // Whoever may keep a view gets an object of its own, even if it covers the whole tensor.
                    let distinct = view.is_some() && !self.lowered.is_private(*root);
                    let view = view.clone().unwrap_or_else(|| tensors[*root].whole());
                    Operand { slot, view: Some(view).filter(|view| distinct || *view != tensors[owner].whole()) }
                }
            })
        };
        arguments.iter().map(|argument| argument.map(&mut operand)).collect()
    }

    /// Whether the kernel at `time` is the last to read `old`, and reads it only where `store` would overwrite it.
    fn may_overwrite(&self, program: &Program<TensorId>, store: &Store<TensorId>, old: TensorId, time: usize) -> bool {
        let everywhere = (0..program.axes.len()).all(|axis| store.address.mentions(VarId::Axis(axis)));
        let mut loads = program.body.loads().filter(|load| load.buffer == old);
        self.last_read[old] <= Some(time)
            && loads.all(|load| everywhere && load.address == store.address)
            && program.stores.iter().all(|other| self.homes[other.buffer] != self.homes[old])
    }

    /// Whether `old` is memory of the plan's own that could hold `new`.
    fn could_hold(&self, old: TensorId, new: TensorId) -> bool {
        let (lowered, owner) = (self.lowered, &self.lowered.tensors[self.home(old).owner]);
        let (was, will) = (&lowered.tensors[old], &lowered.tensors[new]);
        let owned = !matches!(was.def, Def::Buffer(_) | Def::Float(_)) || lowered.library_results[old];
        (owned && lowered.is_private(old) && !self.folded[old] && !lowered.persistent[self.home(old).owner])
            && (was.dtype, was.origin.device) == (will.dtype, will.origin.device)
            && [was, will].iter().all(|tensor| layout::is_dense(&tensor.sizes, &tensor.strides()))
            && Size::product(was.sizes.iter()) == Size::product(will.sizes.iter())
            // What leaves the plan is a tensor of its own, not a view of another shape.
            && (lowered.is_private(new) || owner.whole() == will.whole())
    }

    fn reused(&self, program: &Program<TensorId>, store: &Store<TensorId>, time: usize) -> Option<Home> {
        // What a kernel overwrites it can neither load ahead nor store in the background.
        let loads = program.body.loads().filter(|_| !program.is_pipelined());
        let dying = loads.map(|load| load.buffer).filter(|&old| self.could_hold(old, store.buffer));
        let mut candidates = self.replaces[store.buffer].into_iter().chain(dying);
        candidates.find(|&old| self.may_overwrite(program, store, old, time)).map(|old| self.home(old))
    }

    /// Gives a tensor a slot of its own, which is filled just before a launch first needs it.
    fn allocate(&mut self, owner: TensorId) -> Home {
        let (slot, tensor) = (Slot::new(self.plan.slots), &self.lowered.tensors[owner]);
        let (View { sizes, strides, .. }, device) = (tensor.whole(), tensor.origin.device);
        self.unallocated.insert(slot, Allocation { slot, dtype: tensor.dtype, device, sizes, strides });
        self.plan.slots += 1;
        Home { slot, owner }
    }

    /// Puts a scatter where its base lies, or else puts a copy of the base where the scatter will.
    fn start_from(&mut self, base: TensorId, stage: &Stage, time: usize) -> Result<(), CompileError> {
        let (id, home) = (stage.tensor, self.home(base));
        let [old, new] = [base, id].map(|id| (id, self.lowered.tensors[id].whole()));
        let unread =
            self.last_read[base] <= Some(time) && stage.body.loads().all(|load| self.home(load.buffer) != home);
        let alike = layout::same_strides(&new.1.sizes, &old.1.strides, &new.1.strides);
        let is_piece = stage.scattering.is_some_and(|how| how.clashes == Clashes::Never);
        if is_piece || (unread && alike && (self.replaces[id] == Some(home.owner) || self.could_hold(base, id))) {
            self.homes[id] = Some(home);
            return Ok(());
        }
        self.homes[id] = Some(self.allocate(id));
        self.copy(&old, &new, self.lowered.tensors[id].origin.node.into_iter().collect())
    }

    fn kernel(&mut self, group: &Group, time: usize, boundaries: Vec<Boundary>) -> Result<(), CompileError> {
        let first = group.first();
        let is_stored = |tensor: TensorId| self.last_read[tensor].is_some() || self.lowered.demand[tensor].is_some();
        let stored: Vec<TensorId> = group.stages().map(|stage| stage.tensor).filter(|&id| is_stored(id)).collect();
        let idle = stored.is_empty() || layout::is_empty(&first.sizes);
        let program = (!idle).then(|| group.program(is_stored));
        let mut steps = Vec::new();
        for (index, &id) in stored.iter().enumerate() {
            if let Some(base) = first.base {
                self.start_from(base, first, time)?;
                continue;
            }
            let whole = program.as_ref().filter(|_| first.scattering.is_none());
            let reused = whole.and_then(|program| self.reused(program, &program.stores[index], time));
            let home = reused.unwrap_or_else(|| self.allocate(id));
            (self.homes[id], self.folded[id]) = (Some(home), first.folded);
            if idle {
                steps.extend(self.unallocated.remove(&home.slot).map(Step::Allocate));
            }
        }
        if let Some(program) = program {
            let nodes = group.stages().flat_map(|stage| &stage.origins).copied().collect();
            let mut request = self.request(&program, first.device, nodes)?;
            request.work.boundaries = boundaries;
            if first.folded {
                let launch = self.launch(request)?;
                steps.extend(self.started(launch));
            } else if group.leader().is_some() {
                self.contraction(request)?;
            } else {
                self.queue.push(request);
            }
        }
        if first.folded { &mut self.plan.setup } else { &mut self.plan.steps }.extend(steps);
        Ok(())
    }

    fn copy(
        &mut self,
        from: &(TensorId, View),
        to: &(TensorId, View),
        nodes: BTreeSet<usize>,
    ) -> Result<(), CompileError> {
        let tensor = &self.lowered.tensors[to.0];
        let program = Program::copy(from, to, tensor.dtype).arranged();
        self.queue.push(self.request(&program, tensor.origin.device, nodes)?);
        Ok(())
    }

    /// Copies into an input, unless the new value was computed there.
    fn write(&mut self, write: &Write) -> Result<(), CompileError> {
        if self.home(write.from.0) != self.home(write.to.0) && !layout::is_empty(&write.to.1.sizes) {
            self.copy(&write.from, &write.to, BTreeSet::from([write.node]))?;
        }
        Ok(())
    }
}

//! Takes the scheduled tasks and gives the plan: what is stored and where, the launches, and when memory is freed.
//!
//! This is the only place that works in place. A kernel overwrites a buffer only if nothing else will read it, and
//! it reads each element just where it writes that element.

use std::collections::BTreeSet;

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use rutile_ir::{CompileError, Target};

use crate::emit::{self, Parameter, Program, Store};
use crate::expr::VarId;
use crate::fuse::{Group, Task};
use crate::lower::{Demand, Lowered, Passed};
use crate::tensor::{Def, Tensor, TensorId};
use crate::*;

/// The alignment of every allocation, in bytes.
const ALIGNMENT: i64 = 16;

struct Planner<'a> {
    graph: &'a Graph,
    lowered: &'a Lowered,
    targets: &'a [Option<Target>],
    plan: Plan,
    /// The last task that loads each tensor from memory.
    last_read: SecondaryMap<TensorId, Option<usize>>,
    /// Each stored tensor's slot, and the tensor whose sizes and strides the slot's object has.
    homes: SecondaryMap<TensorId, Option<(Slot, TensorId)>>,
    folded: SecondaryMap<TensorId, bool>,
    /// Each kernel's count of programs and its trailing arguments.
    launches: Vec<(Size, Vec<Size>)>,
    known: FxHashMap<(Program<usize>, Vec<Parameter>, DeviceId), usize>,
}

pub fn plan(
    graph: &Graph,
    lowered: &Lowered,
    tasks: &[Task],
    targets: &[Option<Target>],
) -> Result<Plan, CompileError> {
    let (inputs, constants) = (lowered.inputs.clone(), lowered.constants.clone());
    let plan = Plan { symbols: graph.symbols, slots: lowered.slots, inputs, constants, ..Plan::default() };
    let (homes, folded, launches, known) = Default::default();
    let last_read = last_reads(lowered, tasks);
    let mut planner = Planner { graph, lowered, targets, plan, last_read, homes, folded, launches, known };
    for (id, tensor) in &lowered.tensors {
        if let Def::Buffer(slot) | Def::Float(slot) = tensor.def {
            planner.homes[id] = Some((slot, id));
        }
    }
    for (time, task) in tasks.iter().enumerate() {
        match task {
            Task::Kernel(group) => planner.kernel(group, time)?,
            Task::Call(index) => {
                let call = &lowered.calls[*index];
                let arguments = planner.operands(&call.arguments);
                let (operator, results, kind) = (call.operator.clone(), call.results.clone(), call.kind.clone());
                planner.plan.steps.push(Step::Call(Call { operator, arguments, results, kind }));
            }
        }
    }
    planner.plan.outputs = planner.operands(&lowered.outputs);
    Ok(with_frees(planner.plan))
}

fn last_reads(lowered: &Lowered, tasks: &[Task]) -> SecondaryMap<TensorId, Option<usize>> {
    let mut last_read = SecondaryMap::new();
    for (time, task) in tasks.iter().enumerate() {
        match task {
            Task::Kernel(group) => {
                let loaded = group.stages().flat_map(|stage| stage.body.loads()).map(|load| load.buffer);
                for tensor in loaded.filter(|&tensor| group.stages().all(|stage| stage.tensor != tensor)) {
                    last_read[tensor] = Some(time);
                }
            }
            Task::Call(index) => {
                for argument in &lowered.calls[*index].arguments {
                    argument.each_value(&mut |passed| {
                        if let Passed::Tensor { root, .. } = passed {
                            last_read[*root] = Some(time);
                        }
                    });
                }
            }
        }
    }
    last_read
}

impl Planner<'_> {
    fn home(&self, tensor: TensorId) -> (Slot, TensorId) {
        self.homes[tensor].expect("a tensor is stored before it is read")
    }

    fn operands(&self, arguments: &[Argument<Passed>]) -> Vec<Argument<Operand>> {
        let mut operand = |passed: &Passed| {
            Argument::Value(match passed {
                Passed::Object(slot) => Operand { slot: *slot, view: None },
                Passed::Tensor { root, view } => {
                    let ((slot, owner), tensors) = (self.home(*root), &self.lowered.tensors);
                    let view = view.clone().unwrap_or_else(|| whole(&tensors[*root]));
                    let itself = passed.is_whole() || self.lowered.demand[*root] == Some(Demand::Library);
                    Operand { slot, view: Some(view).filter(|view| !itself || *view != whole(&tensors[owner])) }
                }
            })
        };
        arguments.iter().map(|argument| argument.map(&mut operand)).collect()
    }

    /// A buffer that dies in this kernel and that `store` may overwrite.
    fn reusable(&self, program: &Program<TensorId>, store: &Store<TensorId>, time: usize) -> Option<TensorId> {
        let (lowered, new) = (self.lowered, &self.lowered.tensors[store.buffer]);
        let everywhere = (0..program.axes.len()).all(|axis| store.address.mentions(VarId::Axis(axis)));
        let private = |tensor: TensorId| lowered.demand[tensor].is_none_or(Demand::is_private);
        program.body.loads().map(|load| load.buffer).filter(|_| everywhere).find(|&id| {
            let (old, owner) = (&lowered.tensors[id], &lowered.tensors[self.home(id).1]);
            let taken = program.stores.iter().any(|other| self.homes[other.buffer] == self.homes[id]);
            let owned = !matches!(old.def, Def::Buffer(_) | Def::Float(_)) || lowered.library_results[id];
            (owned && private(id) && !self.folded[id] && !taken && self.last_read[id] == Some(time))
                && (old.dtype, old.origin.device) == (new.dtype, new.origin.device)
                && layout::is_dense(&old.sizes, &old.strides())
                && Size::product(old.sizes.iter()) == Size::product(new.sizes.iter())
                // What leaves the plan is a tensor of its own, not a view of another shape.
                && (private(store.buffer) || whole(owner) == whole(new))
                && program.body.loads().all(|load| load.buffer != id || load.address == store.address)
        })
    }

    fn kernel(&mut self, group: &Group, time: usize) -> Result<(), CompileError> {
        let (lowered, first) = (self.lowered, group.first());
        let is_stored = |tensor: TensorId| self.last_read[tensor].is_some() || lowered.demand[tensor].is_some();
        let stored: Vec<TensorId> = group.stages().map(|stage| stage.tensor).filter(|&id| is_stored(id)).collect();
        let idle = stored.is_empty() || layout::is_empty(&first.sizes);
        let program = (!idle).then(|| group.program(is_stored).arranged());
        let mut steps = Vec::new();
        for (index, &id) in stored.iter().enumerate() {
            let reused = program.as_ref().and_then(|program| self.reusable(program, &program.stores[index], time));
            self.folded[id] = first.folded;
            self.homes[id] = Some(reused.map(|old| self.home(old)).unwrap_or_else(|| {
                let (slot, tensor) = (Slot::new(self.plan.slots), &lowered.tensors[id]);
                let View { sizes, strides, .. } = whole(tensor);
                steps.push(Step::Allocate(Allocation {
                    slot,
                    dtype: tensor.dtype,
                    device: first.device,
                    sizes,
                    strides,
                }));
                self.plan.slots += 1;
                (slot, id)
            }));
        }
        if let Some(program) = program {
            steps.push(Step::Launch(self.launch(group, &program)?));
        }
        if first.folded { &mut self.plan.setup } else { &mut self.plan.steps }.extend(steps);
        Ok(())
    }

    /// Numbers the buffers by first use and moves their constant offsets to the launch, so that kernels that differ
    /// only in those are one.
    fn parameters(
        &self,
        program: &Program<TensorId>,
        aligned: bool,
    ) -> (Program<usize>, Vec<Parameter>, Vec<KernelArgument>) {
        let loads = program.body.loads().map(|load| (load.buffer, &load.address));
        let mut buffers: Vec<(Slot, &Tensor, i64)> = Vec::new();
        let mut places = FxHashMap::default();
        for (id, address) in loads.chain(program.stores.iter().map(|store| (store.buffer, &store.address))) {
            let (slot, tensor) = (self.home(id).0, &self.lowered.tensors[id]);
            let run = if aligned { ALIGNMENT / i64::from(tensor.dtype.bytes()) } else { 1 };
            let inside = Size::from(address.constant_term()).is_within(&layout::span(&tensor.sizes, &tensor.strides()));
            let offset = if inside { address.constant_term() / run * run } else { 0 };
            let same = |&(other, known, _): &(Slot, &Tensor, i64)| other == slot && is_float(known) == is_float(tensor);
            let place = buffers.iter().position(same).unwrap_or_else(|| {
                buffers.push((slot, tensor, offset));
                buffers.len() - 1
            });
            buffers[place].2 = buffers[place].2.min(offset);
            places.insert(id, place);
        }
        let describe = |&(slot, tensor, offset): &(Slot, &Tensor, i64)| match tensor.dtype {
            _ if is_float(tensor) => (Parameter::Float, KernelArgument::Float(slot)),
            dtype => {
                let offset = offset * i64::from(dtype.bytes());
                (Parameter::Pointer { dtype, aligned }, KernelArgument::Pointer { slot, offset, aligned })
            }
        };
        let (parameters, arguments) = buffers.iter().map(describe).unzip();
        (program.with_buffers(|id, address| (places[&id], address - buffers[places[&id]].2)), parameters, arguments)
    }

    fn launch(&mut self, group: &Group, program: &Program<TensorId>) -> Result<Launch, CompileError> {
        let device = group.first().device;
        let target = self.targets.get(device.0).and_then(Option::as_ref);
        let target = target.ok_or_else(|| CompileError::Bug("an operator was lowered for no target".into()))?;
        // A processor's vector accesses need no alignment.
        let (program, parameters, mut arguments) = self.parameters(program, matches!(target, Target::Gpu(_)));
        let key = (program, parameters, device);
        if !self.known.contains_key(&key) {
            let operators = self.operators(group);
            let emitted = emit::emit(&name(&operators), &key.0, &key.1, target);
            rutile_ir::verify(&emitted.function)?;
            self.known.insert(key.clone(), self.plan.kernels.len());
            self.plan.kernels.push(Kernel { function: emitted.function, device, operators });
            self.launches.push((emitted.programs, emitted.sizes));
        }
        let kernel = self.known[&key];
        let (programs, sizes) = self.launches[kernel].clone();
        arguments.extend(sizes.into_iter().map(KernelArgument::Int));
        Ok(Launch { kernel, programs, arguments })
    }

    fn operators(&self, group: &Group) -> Vec<Operator> {
        let nodes: BTreeSet<usize> = group.stages().flat_map(|stage| &stage.origins).copied().collect();
        let mut seen = BTreeSet::new();
        nodes.into_iter().map(|node| &self.graph.nodes[node].operator).filter(|&it| seen.insert(it)).cloned().collect()
    }
}

fn is_float(tensor: &Tensor) -> bool {
    matches!(tensor.def, Def::Float(_))
}

fn whole(tensor: &Tensor) -> View {
    View { offset: Size::ZERO, sizes: tensor.sizes.to_vec(), strides: tensor.strides().to_vec() }
}

/// Names a kernel for its last few operators: `add_native_layer_norm`.
fn name(operators: &[Operator]) -> String {
    let mut words: Vec<&str> =
        operators.iter().filter_map(|it| it.0.split('.').nth(1)).map(|it| it.trim_matches('_')).collect();
    words.dedup();
    if words.is_empty() { "copy".into() } else { words[words.len().saturating_sub(4)..].join("_") }
}

/// Frees each slot that a step filled after the last step that touches it.
fn with_frees(mut plan: Plan) -> Plan {
    let mut kept: SecondaryMap<Slot, bool> = SecondaryMap::new();
    plan.outputs.iter().for_each(|output| output.each_value(&mut |operand| kept[operand.slot] = true));
    for steps in [&mut plan.steps, &mut plan.setup] {
        let filled: BTreeSet<Slot> = steps.iter().flat_map(Step::filled).collect();
        let mut reversed = Vec::new();
        for step in steps.drain(..).rev() {
            let last =
                step.filled().into_iter().chain(step.used()).filter(|&slot| !std::mem::replace(&mut kept[slot], true));
            reversed.extend(last.filter(|slot| filled.contains(slot)).map(Step::Free));
            reversed.push(step);
        }
        steps.extend(reversed.into_iter().rev());
    }
    plan
}

impl Step {
    fn filled(&self) -> Vec<Slot> {
        match self {
            Step::Allocate(allocation) => vec![allocation.slot],
            Step::Call(call) => call.results.iter().map(|result| result.slot).collect(),
            Step::Launch(_) | Step::Free(_) => Vec::new(),
        }
    }

    fn used(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        match self {
            Step::Call(call) => {
                call.arguments.iter().for_each(|it| it.each_value(&mut |operand| slots.push(operand.slot)))
            }
            Step::Launch(launch) => slots.extend(launch.arguments.iter().filter_map(|argument| match argument {
                KernelArgument::Pointer { slot, .. } | KernelArgument::Float(slot) => Some(*slot),
                KernelArgument::Int(_) => None,
            })),
            Step::Allocate(_) | Step::Free(_) => {}
        }
        slots
    }
}

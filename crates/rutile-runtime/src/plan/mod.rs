//! Runs the graph compiler's plans.
//!
//! [`Executable::new`] compiles a plan's kernels and builds ahead every object that is the same on each run.
//! [`Executable::run`] then takes the steps, and reaches tensors and operators only through a [`Framework`].

mod framework;
mod prepare;
mod recent;
mod replay;
mod run;
mod spares;
mod stretches;
mod uses;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

pub use framework::{Framework, Literal, Observer};
use prepare::{Inlet, Prepared, Preparer, Template};
use replay::Replayer;
use run::Run;
use rutile_graph::{DeviceId, Plan, Slot};

use crate::{Device, Error, Kernel, Place, Result, Runtime};

/// A plan that is ready to run, on any number of threads at once. `O` is the framework's object.
pub struct Executable<O> {
    symbols: usize,
    slots: usize,
    kernels: Vec<Kernel>,
    /// Where the tensors of each [`DeviceId`] lie.
    places: Vec<Option<Place>>,
    inputs: Vec<Inlet>,
    constants: Vec<(Slot, O)>,
    setup: Vec<Prepared<O>>,
    /// The slots as `setup` left them.
    folded: OnceLock<Vec<(Slot, O)>>,
    steps: Vec<Prepared<O>>,
    /// In the order of their stretches of `steps`.
    replayers: Vec<Replayer<O>>,
    replays: AtomicU64,
    outputs: Vec<Template<O>>,
}

impl<O: Send + Sync> Executable<O> {
    /// `devices` has the executor of each [`DeviceId`], where there is one.
    pub fn new(
        plan: &Plan,
        devices: &[Option<Device>],
        runtime: &Runtime,
        framework: &impl Framework<Object = O>,
    ) -> Result<Self> {
        let preparer = Preparer::new(plan, framework);
        let constant = |&(slot, handle)| Ok((slot, framework.literal(Literal::Handle(handle))?));
        let steps: Vec<_> = plan.steps.iter().map(|step| preparer.step(step)).collect::<Result<_>>()?;
        let may_record = |step: usize| matches!(&steps[step], Prepared::Call(callee) if callee.may_record);
        let stretches = plan.cuda_graphs.then(|| stretches::find(plan, |slot| preparer.is_used(slot), may_record));
        let mut replayers = Vec::new();
        for stretch in stretches.unwrap_or_default() {
            if let Some(Device::Cuda(ordinal)) = devices[stretch.device.0] {
                replayers.extend(runtime.graphs(ordinal)?.map(|graphs| Replayer::new(stretch, ordinal, graphs)));
            }
        }
        Ok(Executable {
            symbols: plan.symbols,
            slots: plan.slots,
            kernels: framework.unlocked(|| compile_kernels(plan, devices, runtime))?,
            places: devices.iter().map(|device| device.map(place)).collect(),
            inputs: plan.inputs.iter().map(|input| preparer.inlet(input)).collect(),
            constants: plan.constants.iter().map(constant).collect::<Result<_>>()?,
            setup: plan.setup.iter().map(|step| preparer.step(step)).collect::<Result<_>>()?,
            folded: OnceLock::new(),
            steps,
            replayers,
            replays: AtomicU64::new(0),
            outputs: plan.outputs.iter().map(|output| preparer.template(output)).collect::<Result<_>>()?,
        })
    }

    /// Takes the arguments by value, so that each is released after its last use. They are checked and mended as
    /// a call's results are, since Dynamo guards neither what hooks give for saved tensors nor what users exempt.
    ///
    /// # Safety
    /// The plan must be the graph compiler's, and its symbols must keep within their ranges. An input that it
    /// writes must overlap no other.
    pub unsafe fn run(
        &self,
        arguments: Vec<O>,
        framework: &impl Framework<Object = O>,
        observer: Option<&dyn Observer<O>>,
    ) -> Result<Vec<O>> {
        if arguments.len() != self.inputs.len() {
            return Err(Error::Bug(format!("a plan of {} inputs was given {}", self.inputs.len(), arguments.len())));
        }
        // SAFETY: the caller vouches for the plan.
        let mut run = unsafe { Run::new(self, framework) };
        run.fill(&self.constants);
        if let Some(folded) = self.folded.get() {
            run.fill(folded);
        } else if !self.setup.is_empty() {
            run.take(&self.setup, None)?;
            if framework.finish_queued_work()? {
                // Threads that raced here made equal tensors, and any one's will do.
                let _ = self.folded.set(run.filled());
            }
        }
        run.end_setup();
        for (inlet, argument) in self.inputs.iter().zip(arguments) {
            run.receive(inlet, argument, &"the caller")?;
        }
        let mut taken = 0;
        // Who observes a run expects to see its steps.
        for replayer in self.replayers.iter().filter(|_| observer.is_none()) {
            run.take(&self.steps[taken..replayer.stretch.steps.start], None)?;
            run.take_stretch(replayer)?;
            taken = replayer.stretch.steps.end;
        }
        run.take(&self.steps[taken..], observer)?;
        self.outputs.iter().map(|output| run.build(output)).collect()
    }

    /// How many CUDA graphs its runs have launched.
    pub fn replays(&self) -> u64 {
        self.replays.load(Ordering::Relaxed)
    }
}

fn place(device: Device) -> Place {
    if let Device::Cuda(ordinal) = device { Place::Cuda(ordinal) } else { Place::Host }
}

/// Each device's kernels go to the runtime together, so that they compile in parallel or as one module.
fn compile_kernels(plan: &Plan, devices: &[Option<Device>], runtime: &Runtime) -> Result<Vec<Kernel>> {
    let mut compiled = Vec::new();
    for (index, device) in devices.iter().enumerate() {
        let own = plan.kernels.iter().filter(|kernel| kernel.device == DeviceId(index));
        let functions: Vec<_> = own.map(|kernel| kernel.function.clone()).collect();
        compiled.push(device.map_or(Ok(Vec::new()), |device| runtime.compile(&functions, device))?.into_iter());
    }
    let in_order = plan.kernels.iter().map(|kernel| compiled.get_mut(kernel.device.0)?.next());
    in_order.collect::<Option<_>>().ok_or_else(|| Error::Bug("a plan has a kernel that no device runs".to_owned()))
}

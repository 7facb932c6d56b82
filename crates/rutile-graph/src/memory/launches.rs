//! Takes a program over tensors and gives a launch, of a new kernel or of an equal one.
//!
//! Buffers are numbered by first use and their constant offsets move to the launch, so kernels that differ only in
//! what they are given are one.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use rutile_ir::{CompileError, Target};

use super::Planner;
use crate::emit::{self, Parameter, Program};
use crate::tensor::{Def, TensorId};
use crate::{DeviceId, Kernel, KernelArgument, Launch, Operator, Size, Slot, Work, layout};

/// The alignment of every allocation, in bytes.
const ALIGNMENT: i64 = 16;

/// All that a kernel's code depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    pub program: Program<usize>,
    pub parameters: Vec<Parameter>,
    /// How many contractions it does, each with such parameters of its own.
    pub abreast: usize,
    pub device: DeviceId,
}

/// What [`Planner::kernel_for`] has given.
pub type Kernels = FxHashMap<(Form, usize), Launch>;

/// A launch whose kernel is yet to be made.
pub struct Request {
    pub form: Form,
    pub buffers: Vec<Buffer>,
    pub work: Work,
}

pub struct Buffer {
    pub slot: Slot,
    parameter: Parameter,
    /// In elements.
    offset: i64,
    pub written: bool,
}

impl Buffer {
    pub fn argument(&self) -> KernelArgument {
        match self.parameter {
            Parameter::Float => KernelArgument::Float(self.slot),
            Parameter::Pointer { dtype, aligned } => {
                let offset = self.offset * i64::from(dtype.bytes());
                KernelArgument::Pointer { slot: self.slot, offset, aligned, written: self.written }
            }
        }
    }
}

impl Planner<'_> {
    /// The buffer for one access that starts `start` elements into a tensor.
    fn buffer(&self, program: &Program<TensorId>, id: TensorId, start: i64, target: &Target) -> Buffer {
        let (home, tensor) = (self.home(id), &self.lowered.tensors[id]);
        if matches!(tensor.def, Def::Float(_)) {
            return Buffer { slot: home.slot, parameter: Parameter::Float, offset: 0, written: false };
        }
        // A processor's vectors need no alignment, and an input that is written cannot be swapped for an aligned copy.
        let written = program.stores.iter().any(|store| self.home(store.buffer) == home);
        let aligned = matches!(target, Target::Gpu(_)) && !(self.lowered.persistent[home.owner] && written);
        let run = if aligned { ALIGNMENT / i64::from(tensor.dtype.bytes()) } else { 1 };
        let inside = Size::from(start).is_within(&layout::span(&tensor.sizes, &tensor.strides()));
        let parameter = Parameter::Pointer { dtype: tensor.dtype, aligned };
        Buffer { slot: home.slot, parameter, offset: if inside { start / run * run } else { 0 }, written }
    }

    fn numbered(&self, program: &Program<TensorId>, target: &Target) -> (Program<usize>, Vec<Buffer>) {
        let loads = program.body.loads().map(|load| (load.buffer, &load.address));
        let (mut buffers, mut places) = (Vec::<Buffer>::new(), FxHashMap::default());
        for (id, address) in loads.chain(program.stores.iter().map(|store| (store.buffer, &store.address))) {
            let new = self.buffer(program, id, address.constant_term(), target);
            let place = buffers.iter().position(|known| (known.slot, known.parameter) == (new.slot, new.parameter));
            places.insert(id, place.unwrap_or(buffers.len()));
            match place {
                Some(place) => buffers[place].offset = buffers[place].offset.min(new.offset),
                None => buffers.push(new),
            }
        }
        (program.with_buffers(|id, address| (places[&id], address - buffers[places[&id]].offset)), buffers)
    }

    pub(super) fn request(
        &self,
        program: &Program<TensorId>,
        device: DeviceId,
        nodes: BTreeSet<usize>,
    ) -> Result<Request, CompileError> {
        let work = self.work(program, nodes);
        let (program, buffers) = self.numbered(program, self.target(device)?);
        let parameters = buffers.iter().map(|buffer| buffer.parameter).collect();
        Ok(Request { form: Form { program, parameters, abreast: 1, device }, buffers, work })
    }

    pub(super) fn target(&self, device: DeviceId) -> Result<&Target, CompileError> {
        let target = self.targets.get(device.0).and_then(Option::as_ref);
        target.ok_or_else(|| CompileError::Bug("an operator was lowered for no target".into()))
    }

    /// The launch of the kernel that does the work of `launches` of a form at once. Its count of programs and its
    /// arguments, which are only the sizes, are those of one.
    pub(super) fn kernel_for(
        &mut self,
        form: Form,
        launches: usize,
        nodes: &BTreeSet<usize>,
    ) -> Result<Launch, CompileError> {
        let key = (form, launches);
        if let Some(launch) = self.kernels.get(&key) {
            return Ok(launch.clone());
        }
        let Form { program, parameters, abreast, device } = &key.0;
        let (operators, mut seen) = (nodes.iter().map(|&node| &self.graph.nodes[node].operator), BTreeSet::new());
        let operators: Vec<Operator> = operators.filter(|&operator| seen.insert(operator)).cloned().collect();
        let emitted = emit::emit(&name(&operators), program, parameters, *abreast, self.target(*device)?);
        let function = if launches > 1 { emit::joined(emitted.function, launches) } else { emitted.function };
        rutile_ir::verify(&function)?;
        let arguments = emitted.sizes.into_iter().map(KernelArgument::Int).collect();
        let launch =
            Launch { kernel: self.plan.kernels.len(), programs: emitted.programs, arguments, work: Work::default() };
        self.plan.kernels.push(Kernel { function, device: *device, operators });
        Ok(self.kernels.entry(key).or_insert(launch).clone())
    }

    pub(super) fn launch(&mut self, request: Request) -> Result<Launch, CompileError> {
        let launch = self.kernel_for(request.form, 1, &request.work.nodes)?;
        let mut launch = Launch { work: request.work, ..launch };
        launch.arguments.splice(..0, request.buffers.iter().map(Buffer::argument));
        Ok(launch)
    }
}

/// Names a kernel for its last few operators: `add_native_layer_norm`.
fn name(operators: &[Operator]) -> String {
    let words = operators.iter().filter_map(|operator| operator.0.split('.').nth(1));
    let mut words: Vec<&str> = words.map(|word| word.trim_matches('_')).collect();
    words.dedup();
    if words.is_empty() { "copy".into() } else { words[words.len().saturating_sub(4)..].join("_") }
}

//! One run of a plan: its symbols and slots, and what each step does to them.

use std::fmt::Display;

use rutile_graph::{Allocation, KernelArgument, Launch, Measure, Operand, Size, Slot, TensorType};
use rutile_ir::Grid;
use smallvec::SmallVec;

use super::prepare::{Buffer, Callee, Inlet, Prepared, Returns, Shortcut, Template};
use super::spares::{Shape, Spares};
use super::{Executable, Framework, Literal, Observer};
use crate::{Device, Error, Extents, Layout, Place, Result, Strided, dtype_name};

const ALIGNMENT_BYTES: u64 = 16;

pub(super) struct Run<'a, F: Framework> {
    pub framework: &'a F,
    pub plan: &'a Executable<F::Object>,
    pub symbols: Vec<i64>,
    /// One that is filled before the step which makes its tensor is where that step must put it.
    slots: Vec<Option<F::Object>>,
    /// The filled slots whose buffers the run made, and nothing else can keep.
    reusable: Vec<(Slot, Shape)>,
    spares: Spares<F::Object>,
}

impl<'a, F: Framework> Run<'a, F> {
    /// # Safety
    /// Every launch that this run takes must stay within its tensors, if they have their traced types.
    pub unsafe fn new(plan: &'a Executable<F::Object>, framework: &'a F) -> Self {
        let slots = (0..plan.slots).map(|_| None).collect();
        Run { framework, plan, symbols: Vec::new(), slots, reusable: Vec::new(), spares: Spares::new() }
    }

    /// Another run at the same values of the symbols.
    pub fn with_no_slots(&self) -> Self {
        // SAFETY: whoever made this run vouched for the plan.
        Run { symbols: self.symbols.clone(), ..unsafe { Run::new(self.plan, self.framework) } }
    }

    /// There are no symbols until now, so a step of the setup that reads one fails rather than take it for zero.
    pub fn end_setup(&mut self) {
        self.symbols = vec![0; self.plan.symbols];
    }

    pub fn fill(&mut self, objects: &[(Slot, F::Object)]) {
        for (slot, object) in objects {
            self.set(*slot, Some(self.framework.share(object)));
        }
    }

    pub fn filled(&self) -> Vec<(Slot, F::Object)> {
        let slots = (0..).map(Slot::from_u32).zip(&self.slots);
        slots.filter_map(|(slot, object)| Some((slot, self.framework.share(object.as_ref()?)))).collect()
    }

    /// An aligned copy with the same strides.
    fn duplicate(&self, tensor: &F::Object) -> Result<F::Object> {
        let strides = self.framework.layout(tensor)?.map(|layout| layout.strides).unwrap_or_default();
        self.framework.copy(tensor, None, &strides)
    }

    pub fn take(&mut self, steps: &[Prepared<F::Object>], observer: Option<&dyn Observer<F::Object>>) -> Result<()> {
        for (index, step) in steps.iter().enumerate() {
            match (step, observer) {
                (Prepared::Allocate(buffer), _) => {
                    let (shape, tensor) = self.allocate(buffer)?;
                    self.own(buffer, shape, tensor);
                }
                (Prepared::Launch(launch), None) => self.launch(launch)?,
                (Prepared::Launch(launch), Some(observer)) => {
                    observer.begin(index)?;
                    self.launch(launch)?;
                    observer.end(index, None)?;
                }
                // Who observes a run expects to see its operators.
                (Prepared::Call(Callee { shortcut: Some(shortcut), .. }), None) if self.multiply(shortcut)? => {}
                (Prepared::Call(callee), _) => self.call(callee, observer.map(|observer| (observer, index)))?,
                (Prepared::Free(slot), _) => self.free(*slot),
            }
        }
        self.spares.clear();
        Ok(())
    }

    /// Gives the shape that the tensor has, which may differ from the buffer's if no step will see it.
    fn allocate(&mut self, buffer: &Buffer<F::Object>) -> Result<(Shape, F::Object)> {
        let Allocation { dtype, device, ref sizes, ref strides, .. } = buffer.allocation;
        let shape = Shape { device, dtype, sizes: self.evaluate(sizes), strides: self.evaluate(strides) };
        if let Some(home) = self.held(buffer.allocation.slot) {
            return Ok((shape, self.framework.share(home)));
        }
        if let Some(spare) = self.spares.take(&shape, buffer.uses.whole) {
            return Ok(spare);
        }
        Ok((shape, self.framework.allocate(device, dtype, self.build(&buffer.sizes)?, self.build(&buffer.strides)?)?))
    }

    fn own(&mut self, buffer: &Buffer<F::Object>, shape: Shape, tensor: F::Object) {
        self.set(buffer.allocation.slot, Some(tensor));
        self.reusable.extend((!buffer.uses.escapes).then_some((buffer.allocation.slot, shape)));
    }

    fn free(&mut self, slot: Slot) {
        let tensor = self.slots[slot.as_u32() as usize].take();
        if let (Some(tensor), Some(place)) = (tensor, self.reusable.iter().rposition(|(own, _)| *own == slot)) {
            self.spares.keep(self.reusable.swap_remove(place).1, tensor);
        }
    }

    /// Gives false if the product is still to be done, by its call.
    fn multiply(&mut self, Shortcut { product, operands, result }: &Shortcut<F::Object>) -> Result<bool> {
        let Allocation { device, sizes, strides, .. } = &result.allocation;
        let Some(place) = self.plan.places[device.0] else { return Ok(false) };
        let (shape, out) = self.allocate(result)?;
        let whole = self.strided(&Size::ZERO, sizes, strides);
        let mut tensors = SmallVec::<[_; 4]>::new();
        tensors.push((&out, (whole.sizes != shape.sizes || whole.strides != shape.strides).then_some(whole)));
        for Operand { slot, view } in operands {
            let view = view.as_ref().map(|view| self.strided(&view.offset, &view.sizes, &view.strides));
            tensors.push((self.get(*slot)?, view));
        }
        // SAFETY: each tensor was allocated with its traced type or checked for it, and the plan's views lie within.
        let done = unsafe { self.framework.multiply(*product, place, &tensors) }?;
        drop(tensors);
        if done {
            self.own(result, shape, out);
        }
        Ok(done)
    }

    fn call(&mut self, call: &Callee<F::Object>, observer: Option<(&dyn Observer<F::Object>, usize)>) -> Result<()> {
        // What the call allocates is unknown, so a spare might raise the peak.
        self.spares.clear();
        let arguments = self.build_all(&call.arguments)?;
        observer.map(|(observer, step)| observer.begin(step)).transpose()?;
        let returned = self.framework.call(&call.callee, &arguments)?;
        observer.map(|(observer, step)| observer.end(step, Some((&arguments, &returned)))).transpose()?;
        drop(arguments);
        self.receive_all(&call.results, call.returns, returned, &call.operator)
    }

    pub fn build(&self, template: &Template<F::Object>) -> Result<F::Object> {
        let framework = self.framework;
        match template {
            Template::Fixed(object) => Ok(framework.share(object)),
            Template::Slot(slot) => Ok(framework.share(self.get(*slot)?)),
            Template::Int(size) => framework.literal(Literal::Int(size.evaluate(&self.symbols))),
            Template::Extents(sizes) => framework.literal(Literal::Extents(&self.evaluate(sizes))),
            Template::List(items) => framework.list(self.build_all(items)?),
            Template::View { slot, sizes, strides, offset } => {
                let offset = offset.evaluate(&self.symbols);
                framework.view(self.get(*slot)?, self.build(sizes)?, self.build(strides)?, offset)
            }
        }
    }

    fn build_all(&self, templates: &[Template<F::Object>]) -> Result<Vec<F::Object>> {
        let mut objects = Vec::with_capacity(templates.len());
        for template in templates {
            objects.push(self.build(template)?);
        }
        Ok(objects)
    }

    fn receive_all(&mut self, inlets: &[Inlet], returns: Returns, object: F::Object, from: &dyn Display) -> Result<()> {
        let mut leaves = Vec::with_capacity(inlets.len());
        match returns {
            Returns::Nothing => {}
            Returns::Itself => leaves.push(object),
            Returns::Leaves => self.framework.flatten(object, &mut leaves),
        }
        if leaves.len() != inlets.len() {
            return Err(Error::Untraced(format!("{from} gave {} results, not {}", leaves.len(), inlets.len())));
        }
        inlets.iter().zip(leaves).try_for_each(|(inlet, leaf)| self.receive(inlet, leaf, from))
    }

    /// Reads the symbols that an object defines, and puts it in its slot with the strides that were traced.
    pub fn receive(&mut self, inlet: &Inlet, mut object: F::Object, from: &dyn Display) -> Result<()> {
        let measured = inlet.bindings.iter().any(|(_, measure)| *measure != Measure::Itself);
        let layout = if measured || inlet.expected.is_some() { self.framework.layout(&object)? } else { None };
        for (symbol, measure) in &inlet.bindings {
            let number = match *measure {
                Measure::Itself => Some(self.framework.as_int(&object)?),
                Measure::Size(axis) => layout.as_ref().and_then(|layout| layout.sizes.get(axis).copied()),
                Measure::Stride(axis) => layout.as_ref().and_then(|layout| layout.strides.get(axis).copied()),
            };
            self.symbols[symbol.index] = number
                .ok_or_else(|| Error::Untraced(format!("{from} gave {}, which is not", describe(layout.as_ref()))))?;
        }
        if let Some(traced) = inlet.expected.as_ref().map(|ty| self.layout_of(ty)) {
            let addressed = inlet.uses.addressed;
            let home = self.held(inlet.slot);
            let has_dtype = |real: &Layout| traced.dtype.is_none() || real.dtype == traced.dtype;
            match layout.as_ref().filter(|real| real.sizes == traced.sizes && real.place == traced.place) {
                Some(real) if let Some(home) = home.filter(|_| has_dtype(real) || addressed && inlet.may_convert) => {
                    return self.framework.overwrite(home, &object);
                }
                Some(real) if has_dtype(real) && has_same_strides(real, &traced) => {}
                Some(real) if has_dtype(real) => object = self.framework.copy(&object, None, &traced.strides)?,
                Some(_) if addressed && inlet.may_convert => {
                    object = self.framework.copy(&object, traced.dtype, &traced.strides)?;
                }
                _ if addressed => {
                    let (real, traced) = (describe(layout.as_ref()), describe(Some(&traced)));
                    return Err(Error::Untraced(format!("{from} gave {real}, not {traced}")));
                }
                // Some of PyTorch's operators are traced with placeholders for what only their derivatives read.
                _ => {}
            }
        }
        self.set(inlet.slot, inlet.uses.any().then_some(object));
        Ok(())
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let (framework, kernel) = (self.framework, &self.plan.kernels[launch.kernel]);
        let programs = launch.programs.evaluate(&self.symbols);
        if programs <= 0 {
            return Ok(());
        }
        let grid = Grid([u32::try_from(programs).unwrap_or(u32::MAX), 1, 1]);
        let (mut words, mut storages) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 16]>::new());
        let mut copies = Vec::new();
        for argument in &launch.arguments {
            words.push(match *argument {
                KernelArgument::Int(ref size) => size.evaluate(&self.symbols) as u64,
                KernelArgument::Float(slot) => framework.as_float(self.get(slot)?)?.to_bits(),
                KernelArgument::Pointer { slot, offset, aligned, .. } => {
                    let tensor = self.get(slot)?;
                    let mut memory = framework.memory(tensor)?;
                    if aligned && !memory.address.is_multiple_of(ALIGNMENT_BYTES) {
                        let copy = self.duplicate(tensor)?;
                        memory = framework.memory(&copy)?;
                        copies.push(copy);
                    }
                    storages.push(memory.storage);
                    memory.address.wrapping_add_signed(offset)
                }
            });
        }
        let stream = framework.stream(kernel.device())?;
        // SAFETY: each tensor was allocated with its traced type or checked for it, and is aligned where
        // the kernel assumes so. It lives through this call, and its memory is reused only later on the same stream.
        let start = || unsafe { kernel.launch(grid, &words, stream, &storages) };
        if let Device::Cuda(_) = kernel.device() { start() } else { framework.unlocked(start) }
    }

    pub fn evaluate(&self, sizes: &[Size]) -> Extents {
        sizes.iter().map(|size| size.evaluate(&self.symbols)).collect()
    }

    fn strided(&self, offset: &Size, sizes: &[Size], strides: &[Size]) -> Strided {
        Strided { offset: offset.evaluate(&self.symbols), sizes: self.evaluate(sizes), strides: self.evaluate(strides) }
    }

    fn layout_of(&self, ty: &TensorType) -> Layout {
        let (sizes, strides) = (self.evaluate(&ty.sizes), self.evaluate(&ty.strides));
        Layout { dtype: ty.dtype, place: self.plan.places[ty.device.0], sizes, strides }
    }

    fn held(&self, slot: Slot) -> Option<&F::Object> {
        self.slots[slot.as_u32() as usize].as_ref()
    }

    pub fn get(&self, slot: Slot) -> Result<&F::Object> {
        self.held(slot).ok_or_else(|| Error::Bug(format!("a plan read the empty {slot}")))
    }

    pub fn set(&mut self, slot: Slot, object: Option<F::Object>) {
        self.slots[slot.as_u32() as usize] = object;
    }
}

/// A stride that no index is multiplied by does not count.
fn has_same_strides(real: &Layout, traced: &Layout) -> bool {
    let mut axes = real.sizes.iter().zip(real.strides.iter().zip(&traced.strides));
    axes.all(|(&size, (real, traced))| size == 1 || real == traced) || real.sizes.contains(&0)
}

fn describe(layout: Option<&Layout>) -> String {
    let Some(Layout { dtype, place, sizes, .. }) = layout else { return "no strided tensor".to_owned() };
    let place = match place {
        Some(Place::Host) => "cpu".to_owned(),
        Some(Place::Cuda(ordinal)) => format!("cuda:{ordinal}"),
        None => "another device".to_owned(),
    };
    format!("a tensor {}{sizes:?} on {place}", dtype.map_or("", dtype_name))
}

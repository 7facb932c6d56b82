//! A plan's steps to steps whose constant arguments are already the framework's objects.

use rutile_graph::{
    Argument, Call, DeviceId, KernelArgument, Launch, Measure, Operand, Operator, Plan, Receiver, Size, Slot, Step,
    Symbol, TensorType,
};
use rutile_ir::DType;

use super::{Framework, Literal};
use crate::{Extents, Result};

/// How a run makes an object.
pub(super) enum Template<O> {
    Fixed(O),
    Slot(Slot),
    Int(Size),
    Extents(Vec<Size>),
    List(Vec<Template<O>>),
    View { slot: Slot, sizes: Box<Template<O>>, strides: Box<Template<O>>, offset: Size },
}

pub(super) enum Prepared<O> {
    Allocate { slot: Slot, device: DeviceId, dtype: DType, sizes: Template<O>, strides: Template<O> },
    Launch(Launch),
    Call { operator: Operator, callee: O, arguments: Vec<Template<O>>, results: Vec<Inlet>, returns: Returns },
    Free(Slot),
}

/// What a call's results are of the object that it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Returns {
    Nothing,
    Itself,
    Leaves,
}

/// The most that any step assumes of a slot's object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Unused,
    /// It is only handed to the framework, which sees for itself what it is.
    Whole,
    /// A kernel or a view reaches into its memory by the traced type.
    Addressed,
}

/// Where an object from outside enters a run.
pub(super) struct Inlet {
    pub slot: Slot,
    pub bindings: Vec<(Symbol, Measure)>,
    /// `None` where there is nothing to check.
    pub expected: Option<TensorType>,
    pub usage: Use,
    /// Whether another dtype than the traced one is converted rather than refused. PyTorch traces a few of its own
    /// results, such as a batch norm's running statistics, wider than it computes them.
    pub may_convert: bool,
}

pub(super) struct Preparer<'a, F> {
    framework: &'a F,
    uses: Vec<Use>,
}

impl<'a, F: Framework> Preparer<'a, F> {
    pub fn new(plan: &Plan, framework: &'a F) -> Self {
        Preparer { framework, uses: uses(plan) }
    }

    pub fn inlet(&self, receiver: &Receiver) -> Inlet {
        let usage = self.uses[receiver.slot.as_u32() as usize];
        let expected = receiver.expected.clone().filter(|_| usage != Use::Unused);
        Inlet { slot: receiver.slot, bindings: receiver.bindings.clone(), expected, usage, may_convert: false }
    }

    pub fn step(&self, step: &Step) -> Result<Prepared<F::Object>> {
        Ok(match step {
            Step::Allocate(allocation) => Prepared::Allocate {
                slot: allocation.slot,
                device: allocation.device,
                dtype: allocation.dtype,
                sizes: self.extents(&allocation.sizes)?,
                strides: self.extents(&allocation.strides)?,
            },
            Step::Launch(launch) => Prepared::Launch(launch.clone()),
            Step::Call(call) => self.call(call)?,
            Step::Free(slot) => Prepared::Free(*slot),
        })
    }

    fn call(&self, call: &Call) -> Result<Prepared<F::Object>> {
        let mut arguments =
            call.arguments.iter().map(|argument| self.template(argument)).collect::<Result<Vec<_>>>()?;
        let fixed: Vec<_> = arguments.iter().map(Template::fixed).collect();
        let (callee, taken) = self.framework.bind(&call.operator, &fixed)?;
        arguments.truncate(taken);
        let returns = match &call.results[..] {
            [] => Returns::Nothing,
            [Receiver { expected: None, .. }] => Returns::Itself,
            _ => Returns::Leaves,
        };
        let may_convert = call.operator.0.starts_with("aten.");
        let results = call.results.iter().map(|receiver| Inlet { may_convert, ..self.inlet(receiver) }).collect();
        Ok(Prepared::Call { operator: call.operator.clone(), callee, arguments, results, returns })
    }

    pub fn template(&self, argument: &Argument<Operand>) -> Result<Template<F::Object>> {
        let literal = match argument {
            Argument::Value(operand) => return self.operand(operand),
            Argument::List(items) => return self.list(items),
            Argument::Int(size) => match size.as_constant() {
                Some(number) => Literal::Int(number),
                None => return Ok(Template::Int(size.clone())),
            },
            Argument::Float(number) => Literal::Float(*number),
            Argument::Bool(flag) => Literal::Bool(*flag),
            Argument::None => Literal::None,
            Argument::DType(dtype) => Literal::DType(*dtype),
            Argument::Text(text) => Literal::Text(text),
            Argument::Handle(handle) => Literal::Handle(*handle),
        };
        self.framework.literal(literal).map(Template::Fixed)
    }

    fn operand(&self, &Operand { slot, ref view }: &Operand) -> Result<Template<F::Object>> {
        let Some(view) = view else { return Ok(Template::Slot(slot)) };
        let (sizes, strides) = (self.extents(&view.sizes)?.into(), self.extents(&view.strides)?.into());
        Ok(Template::View { slot, sizes, strides, offset: view.offset.clone() })
    }

    fn list(&self, items: &[Argument<Operand>]) -> Result<Template<F::Object>> {
        let items = items.iter().map(|item| self.template(item)).collect::<Result<Vec<_>>>()?;
        match items.iter().map(|item| Some(self.framework.share(item.fixed()?))).collect() {
            Some(objects) => self.framework.list(objects).map(Template::Fixed),
            None => Ok(Template::List(items)),
        }
    }

    fn extents(&self, sizes: &[Size]) -> Result<Template<F::Object>> {
        match sizes.iter().map(Size::as_constant).collect::<Option<Extents>>() {
            Some(numbers) => self.framework.literal(Literal::Extents(&numbers)).map(Template::Fixed),
            None => Ok(Template::Extents(sizes.to_vec())),
        }
    }
}

impl<O> Template<O> {
    fn fixed(&self) -> Option<&O> {
        if let Template::Fixed(object) = self { Some(object) } else { None }
    }
}

fn uses(plan: &Plan) -> Vec<Use> {
    let mut uses = vec![Use::Unused; plan.slots];
    let mut note = |slot: Slot, usage: Use| {
        let known = &mut uses[slot.as_u32() as usize];
        *known = usage.max(*known);
    };
    let mut passed: Vec<&Argument<Operand>> = plan.outputs.iter().collect();
    for step in plan.setup.iter().chain(&plan.steps) {
        match step {
            Step::Launch(launch) => launch.arguments.iter().for_each(|argument| match *argument {
                KernelArgument::Pointer { slot, .. } => note(slot, Use::Addressed),
                KernelArgument::Float(slot) => note(slot, Use::Whole),
                KernelArgument::Int(_) => {}
            }),
            Step::Call(call) => passed.extend(&call.arguments),
            Step::Allocate(_) | Step::Free(_) => {}
        }
    }
    for argument in passed {
        argument.each_value(&mut |operand| {
            note(operand.slot, if operand.view.is_some() { Use::Addressed } else { Use::Whole });
        });
    }
    uses
}

//! A plan's steps to steps whose constant arguments are already the framework's objects.

use rutile_graph::{
    Allocation, Argument, Call, CallKind, Launch, Measure, Operand, Operator, Plan, Receiver, Size, Slot, Step, Symbol,
    TensorType,
};

use super::uses::{Uses, uses};
use super::{Framework, Literal};
use crate::{Extents, Product, Result};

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
    Allocate(Buffer<O>),
    Launch(Launch),
    Call(Callee<O>),
    Free(Slot),
}

pub(super) struct Buffer<O> {
    pub allocation: Allocation,
    pub sizes: Template<O>,
    pub strides: Template<O>,
    pub uses: Uses,
}

pub(super) struct Callee<O> {
    pub operator: Operator,
    pub callee: O,
    pub arguments: Vec<Template<O>>,
    pub results: Vec<Inlet>,
    pub returns: Returns,
    pub shortcut: Option<Box<Shortcut<O>>>,
    pub may_record: bool,
}

/// A matrix product that needs no object but its result's.
pub(super) struct Shortcut<O> {
    pub product: Product,
    pub operands: Vec<Operand>,
    pub result: Buffer<O>,
}

/// What a call's results are of the object that it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Returns {
    Nothing,
    Itself,
    Leaves,
}

/// Where an object from outside enters a run.
pub(super) struct Inlet {
    pub slot: Slot,
    pub bindings: Vec<(Symbol, Measure)>,
    /// `None` where there is nothing to check.
    pub expected: Option<TensorType>,
    pub uses: Uses,
    /// Whether another dtype than the traced one is converted rather than refused. PyTorch traces a few of its own
    /// results, such as a batch norm's running statistics, wider than it computes them.
    pub may_convert: bool,
}

pub(super) struct Preparer<'a, F> {
    framework: &'a F,
    uses: Vec<Uses>,
    cuda_graphs: bool,
}

impl<'a, F: Framework> Preparer<'a, F> {
    pub fn new(plan: &Plan, framework: &'a F) -> Self {
        Preparer { framework, uses: uses(plan), cuda_graphs: plan.cuda_graphs }
    }

    pub fn is_used(&self, slot: Slot) -> bool {
        self.uses[slot.as_u32() as usize].any()
    }

    pub fn inlet(&self, receiver: &Receiver) -> Inlet {
        let uses = self.uses[receiver.slot.as_u32() as usize];
        let expected = receiver.expected.clone().filter(|_| uses.any());
        Inlet { slot: receiver.slot, bindings: receiver.bindings.clone(), expected, uses, may_convert: false }
    }

    pub fn step(&self, step: &Step) -> Result<Prepared<F::Object>> {
        Ok(match step {
            Step::Allocate(allocation) => Prepared::Allocate(self.buffer(allocation.clone())?),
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
        let may_record = self.cuda_graphs && self.framework.may_record(&call.operator, &fixed)?;
        arguments.truncate(taken);
        let returns = match &call.results[..] {
            [] => Returns::Nothing,
            [Receiver { expected: None, .. }] => Returns::Itself,
            _ => Returns::Leaves,
        };
        let may_convert = call.operator.0.starts_with("aten.");
        let results = call.results.iter().map(|receiver| Inlet { may_convert, ..self.inlet(receiver) }).collect();
        let (operator, shortcut) = (call.operator.clone(), self.shortcut(call)?);
        Ok(Prepared::Call(Callee { operator, callee, arguments, results, returns, shortcut, may_record }))
    }

    fn buffer(&self, allocation: Allocation) -> Result<Buffer<F::Object>> {
        let (sizes, strides) = (self.extents(&allocation.sizes)?, self.extents(&allocation.strides)?);
        Ok(Buffer { sizes, strides, uses: self.uses[allocation.slot.as_u32() as usize], allocation })
    }

    fn shortcut(&self, call: &Call) -> Result<Option<Box<Shortcut<F::Object>>>> {
        let Some((product, operands, allocation)) = as_product(call) else { return Ok(None) };
        let is_stock = self.framework.is_stock(&call.operator, allocation.device)?;
        let shortcut = Shortcut { product, operands, result: self.buffer(allocation)? };
        Ok(is_stock.then(|| shortcut.into()))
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

/// The product of floats that a call is, with its operands and its result.
pub(super) fn as_product(call: &Call) -> Option<(Product, Vec<Operand>, Allocation)> {
    let number = |argument: &Argument<Operand>| match argument {
        Argument::Int(size) => Some(size.as_constant()? as f64),
        Argument::Float(number) => Some(*number),
        _ => None,
    };
    let name = call.operator.0.strip_prefix("aten.")?.strip_suffix(".default")?;
    let (operands, scales) = match (name, &call.arguments[..]) {
        ("mm" | "bmm", operands) => (operands, None),
        ("addmm" | "baddbmm", [operands @ .., beta, alpha]) => (operands, Some([number(beta)?, number(alpha)?])),
        _ => return None,
    };
    let operand =
        |argument: &Argument<Operand>| if let Argument::Value(it) = argument { Some(it.clone()) } else { None };
    let [Receiver { slot, bindings, expected: Some(ty) }] = &call.results[..] else { return None };
    let TensorType { dtype, device, sizes, strides } = ty.clone();
    let dtype = dtype.filter(|dtype| dtype.is_float() && call.kind == CallKind::Library && bindings.is_empty())?;
    let (product, operands) = (Product { batched: sizes.len() == 3, scales }, operands.iter().map(operand));
    Some((product, operands.collect::<Option<_>>()?, Allocation { slot: *slot, dtype, device, sizes, strides }))
}

//! A node as its rule sees it: arguments by their place in the schema, converted by PyTorch's rules.

use rutile_ir::{DType, Scalar, Target};
use smallvec::smallvec;

use super::{Lowering, Passed};
use crate::graph::Node;
use crate::tensor::{Arena, Def, Formula, Lanewise};
use crate::{Argument, Size, TensorType, ValueId, ValueType, layout};

/// Why a node is left to the dispatcher.
#[derive(Clone, Copy, Debug)]
pub struct Refusal(pub &'static str);

impl Refusal {
    pub const DTYPE: Refusal = Refusal("it is not lowered for this dtype");
    pub const FORM: Refusal = Refusal("it is not lowered for these arguments");
    const DEVICES: Refusal = Refusal("its tensors are on different devices");
    const UNKNOWN_SIZE: Refusal = Refusal("it has a size that depends on data");

    pub fn unless(self, holds: bool) -> Result<(), Refusal> {
        if holds { Ok(()) } else { Err(self) }
    }
}

pub type Or<T> = Result<T, Refusal>;

/// The most axes of a lowered tensor, which keeps those of a kernel within a bit set.
const MOST_AXES: usize = 12;

/// The type in which arithmetic on `dtype` runs.
pub fn wide(dtype: DType) -> DType {
    if dtype.is_narrow_float() { DType::F32 } else { dtype }
}

/// PyTorch's `promote_types`.
fn promote(a: DType, b: DType) -> Or<DType> {
    let plain = |dtype: DType| !matches!(dtype, DType::U16 | DType::U32 | DType::U64);
    Ok(match () {
        () if a == b || b == DType::Bool || (a.is_float() && b.is_int()) => a,
        () if a == DType::Bool || (b.is_float() && a.is_int()) => b,
        () if !plain(a) || !plain(b) => return Err(Refusal::DTYPE),
        () if a.bits() != b.bits() => std::cmp::max_by_key(a, b, |dtype| dtype.bits()),
        () if a.is_float() => DType::F32,
        () => DType::I16,
    })
}

/// Whether every integer compares with a Python float alike in each float type. Eager mode uses the default dtype,
/// which a graph does not record.
fn compares_alike(number: f64) -> bool {
    let keeps_fraction = |dtype| Scalar::float(dtype, number).as_f64().fract() != 0.0;
    number.abs() < 256.0 && (number.fract() == 0.0 || [DType::F16, DType::BF16].into_iter().all(keeps_fraction))
}

pub struct Site<'a> {
    lowering: &'a Lowering<'a>,
    pub arena: &'a Arena,
    arguments: &'a [Argument],
    first_result: ValueId,
    /// At least one, each with a dtype.
    pub results: Vec<&'a TensorType>,
}

impl<'a> Site<'a> {
    pub(super) fn new(lowering: &'a Lowering<'a>, node: &'a Node) -> Or<Site<'a>> {
        let results = lowering.result_types(node)?;
        Refusal::FORM.unless(!results.is_empty())?;
        Refusal::DEVICES.unless(results.iter().all(|ty| ty.device == results[0].device))?;
        Ok(Site { lowering, arena: lowering.arena, arguments: &node.arguments, first_result: node.results[0], results })
    }

    pub fn target(&self) -> Or<&'a Target> {
        let target = self.lowering.targets.get(self.results[0].device.0).and_then(Option::as_ref);
        target.ok_or(Refusal("Rutile has no back end for its device"))
    }

    /// Eager mode's kernels for GPUs treat a few corners differently from those for processors.
    pub fn is_on_gpu(&self) -> bool {
        self.target().is_ok_and(|target| !matches!(target, Target::Cpu(_)))
    }

    /// Whether its result has 16 bits and is made on a GPU, whose quickest instructions then lose nothing that shows.
    pub fn may_be_rough(&self) -> bool {
        self.is_on_gpu() && self.dtype().is_narrow_float()
    }

    /// Whether equal inputs must give equal bits.
    pub fn is_deterministic(&self) -> bool {
        self.lowering.graph.settings.deterministic
    }

    /// Whether the first result goes only to calls and outputs, so that nothing is fused after it.
    pub fn is_last(&self) -> bool {
        !self.lowering.fused[self.first_result]
    }

    /// Whether the first result is returned, or goes to a fallback.
    pub fn escapes(&self) -> bool {
        self.lowering.escapes[self.first_result]
    }

    /// For a lowering that on a processor is slower than PyTorch's kernel: refuses a large result if its tensors are
    /// in memory anyway and nothing is fused after it.
    pub fn gains_by_fusion(&self) -> Or<()> {
        const LARGE: i64 = 1 << 15;
        let mut tensors = (0..self.arguments.len()).filter_map(|place| self.tensor(place).ok());
        let alone = self.is_last() && tensors.all(|tensor| matches!(tensor.def(), Def::Buffer(_)));
        let loses = alone && matches!(self.target()?, Target::Cpu(_)) && layout::hinted_count(self.sizes()) >= LARGE;
        Refusal("with nothing to fuse, PyTorch's kernel is faster").unless(!loses)
    }

    pub fn seed(&self) -> Or<Formula<'a>> {
        self.lowering.seeds[self.first_result].map(|seed| self.arena.formula(seed)).ok_or(Refusal::FORM)
    }

    /// The dtype of the first result.
    pub fn dtype(&self) -> DType {
        self.results[0].dtype.expect("a site's results have dtypes")
    }

    /// The sizes of the first result.
    pub fn sizes(&self) -> &'a [Size] {
        &self.results[0].sizes
    }

    pub fn argument(&self, place: usize) -> &'a Argument {
        self.arguments.get(place).unwrap_or(&Argument::None)
    }

    pub fn is_given(&self, place: usize) -> bool {
        *self.argument(place) != Argument::None
    }

    /// What `read` makes of an argument, or `None` if it is `None`.
    pub fn optional<T>(&self, place: usize, read: impl FnOnce(&Self, usize) -> Or<T>) -> Or<Option<T>> {
        self.is_given(place).then(|| read(self, place)).transpose()
    }

    /// The items of a list as the arguments of a site of their own, and their count. A lone item is a list of one.
    pub fn items(&self, place: usize) -> (Site<'a>, usize) {
        let arguments = match self.argument(place) {
            Argument::List(items) => &items[..],
            Argument::None => &[],
            item => std::slice::from_ref(item),
        };
        (Site { arguments, results: self.results.clone(), ..*self }, arguments.len())
    }

    pub fn list<T>(&self, place: usize, read: impl Fn(&Self, usize) -> Or<T>) -> Or<Vec<T>> {
        let (items, count) = self.items(place);
        (0..count).map(|item| read(&items, item)).collect()
    }

    pub fn size(&self, place: usize) -> Or<Size> {
        let size = match self.argument(place) {
            Argument::Int(size) => size,
            &Argument::Value(value) => match &self.lowering.graph.values[value] {
                ValueType::Int(size) => size,
                _ => return Err(Refusal::FORM),
            },
            _ => return Err(Refusal::FORM),
        };
        Refusal::UNKNOWN_SIZE.unless(self.lowering.is_bound(size)).map(|()| size.clone())
    }

    pub fn int(&self, place: usize) -> Or<i64> {
        self.size(place)?.as_constant().ok_or(Refusal::FORM)
    }

    /// A number that is known now.
    pub fn number(&self, place: usize) -> Or<f64> {
        match *self.argument(place) {
            Argument::Float(number) => Ok(number),
            Argument::Bool(flag) => Ok(f64::from(u8::from(flag))),
            _ => self.int(place).map(|number| number as f64),
        }
    }

    /// A `bool`, for which `None` is false.
    pub fn flag(&self, place: usize) -> Or<bool> {
        Ok(self.optional(place, Self::number)?.is_some_and(|number| number != 0.0))
    }

    pub fn text(&self, place: usize) -> Or<&'a str> {
        if let Argument::Text(text) = self.argument(place) { Ok(text) } else { Err(Refusal::FORM) }
    }

    /// An axis of a tensor of `rank` axes, counted from the end if it is negative. A scalar has axis 0.
    pub fn axis(&self, place: usize, rank: usize) -> Or<usize> {
        let (axis, rank) = (self.int(place)?, rank.max(1) as i64);
        Refusal::FORM.unless((-rank..rank).contains(&axis)).map(|()| axis.rem_euclid(rank) as usize)
    }

    /// A tensor argument's value and traced type.
    pub fn typed(&self, place: usize) -> Or<(ValueId, &'a TensorType)> {
        let &Argument::Value(value) = self.argument(place) else { return Err(Refusal::FORM) };
        Ok((value, self.lowering.readable(value)?))
    }

    /// A tensor argument as it is.
    pub fn tensor(&self, place: usize) -> Or<Formula<'a>> {
        let (value, ty) = self.typed(place)?;
        Refusal::DEVICES.unless(ty.device == self.results[0].device)?;
        self.lowering.held(value).tensor.map(|id| self.arena.formula(id)).ok_or(Refusal::DTYPE)
    }

    /// A tensor argument of floats, ready for arithmetic.
    pub fn floats(&self, place: usize) -> Or<Formula<'a>> {
        let tensor = self.tensor(place)?;
        Refusal::DTYPE.unless(tensor.dtype().is_float()).map(|()| tensor.widen())
    }

    /// A tensor or a number, as `dtype` holds it.
    pub fn exactly(&self, place: usize, dtype: DType) -> Or<Formula<'a>> {
        let (least, greatest) = dtype.int_bounds();
        let fits = |number: i128| dtype.is_float() || dtype == DType::Bool || (least..=greatest).contains(&number);
        let constant = |scalar: Scalar| {
            Refusal("a number is out of its dtype's range").unless(fits(scalar.as_int()))?;
            Ok(self.arena.constant(scalar.cast(dtype)))
        };
        let value = match *self.argument(place) {
            Argument::Bool(flag) => return constant(Scalar::bool(flag)),
            Argument::Float(number) => return constant(Scalar::float(DType::F64, number)),
            Argument::Value(value) if !matches!(self.lowering.graph.values[value], ValueType::Int(_)) => value,
            _ => {
                let integer = self.integer(self.size(place)?);
                return integer.as_constant().map_or_else(|| Ok(integer.cast(dtype)), constant);
            }
        };
        let held = self.lowering.held(value);
        let formula = match (&self.lowering.graph.values[value], &held.passed, held.tensor) {
            (ValueType::Float, &Passed::Object(slot), _) => self.arena.define(Def::Float(slot), DType::F64, []),
            (ValueType::Tensor(ty), _, Some(id)) if ty.sizes.is_empty() && ty.device != self.results[0].device => {
                self.by_value(self.arena.formula(id), 8)?
            }
            _ => self.tensor(place)?,
        };
        Ok(formula.cast(dtype))
    }

    /// Closed forms take no account of overflow. That suits the sizes of tensors, but any other symbol may be as
    /// large as `sys.maxsize`, so it is hidden from them.
    fn integer(&self, value: Size) -> Formula<'a> {
        let modest = value.all_symbols(|symbol| self.lowering.sized[symbol.index]);
        let closed = self.arena.index(value, &[]);
        if modest { closed } else { self.arena.define(Def::Map(Lanewise::Copy, smallvec![closed.id]), DType::I64, []) }
    }

    /// The host's scalar tensor among a device's tensors, which is how a traced Python float arrives. Its few steps
    /// of arithmetic on an input are taken again on the device.
    fn by_value(&self, scalar: Formula<'a>, steps: usize) -> Or<Formula<'a>> {
        match scalar.def() {
            Def::Buffer(slot) if scalar.dtype().is_float() && self.lowering.lowered.persistent[scalar.id] => {
                Ok(self.arena.define(Def::Float(slot), DType::F64, []).cast(scalar.dtype()))
            }
            def @ (Def::Constant(_) | Def::Index(_) | Def::Float(_)) => Ok(self.arena.define(def, scalar.dtype(), [])),
            Def::Map(op, operands) if steps > 0 => {
                let operands = operands.iter().map(|&operand| self.by_value(self.arena.formula(operand), steps - 1));
                Ok(Formula::map(op, scalar.dtype(), &operands.collect::<Or<Vec<_>>>()?))
            }
            _ => Err(Refusal::DEVICES),
        }
    }

    /// A tensor or a number as an operand of arithmetic whose result is a `dtype`. A scalar keeps the precision
    /// that the arithmetic has.
    pub fn operand_of(&self, place: usize, dtype: DType) -> Or<Formula<'a>> {
        match self.typed(place) {
            Ok((_, ty)) if !ty.sizes.is_empty() || ty.dtype == Some(dtype) => Ok(self.exactly(place, dtype)?.widen()),
            _ => self.exactly(place, wide(dtype)),
        }
    }

    /// An operand of the arithmetic that gives the first result.
    pub fn operand(&self, place: usize) -> Or<Formula<'a>> {
        self.operand_of(place, self.dtype())
    }

    /// PyTorch's `result_type` of two arguments that are compared: a scalar counts only if it is of a higher kind.
    pub fn common_dtype(&self, places: [usize; 2]) -> Or<DType> {
        let describe = |place: usize| match (self.argument(place), self.typed(place)) {
            (_, Ok((_, ty))) => Ok((if ty.sizes.is_empty() { 1 } else { 2 }, ty.dtype.ok_or(Refusal::DTYPE)?)),
            (Argument::Bool(_), _) => Ok((0, DType::Bool)),
            _ if self.size(place).is_ok() => Ok((0, DType::I64)),
            _ => self.exactly(place, DType::F64).map(|_| (0, DType::F32)),
        };
        let (a, b) = (describe(places[0])?, describe(places[1])?);
        let kind = |dtype: DType| (dtype.is_float(), dtype != DType::Bool);
        let (high, low) = if a.0 >= b.0 { (a, b) } else { (b, a) };
        if low.0 == 0 && low.1.is_float() && high.1.is_int() {
            let number = self.number(places[usize::from(a.0 >= b.0)])?;
            Refusal("its result depends on the default dtype").unless(compares_alike(number))?;
        }
        if high.0 == low.0 || kind(low.1) > kind(high.1) { promote(high.1, low.1) } else { Ok(high.1) }
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn result_types(&self, node: &Node) -> Or<Vec<&'a TensorType>> {
        node.results.iter().filter(|&&result| !self.absent[result]).map(|&result| self.readable(result)).collect()
    }

    /// The type of a tensor that kernels can read or write here.
    fn readable(&self, value: ValueId) -> Or<&'a TensorType> {
        let ValueType::Tensor(ty) = &self.graph.values[value] else { return Err(Refusal::FORM) };
        Refusal::DTYPE.unless(ty.dtype.is_some())?;
        Refusal("it has too many dimensions").unless(ty.sizes.len() <= MOST_AXES)?;
        Refusal::UNKNOWN_SIZE.unless(ty.sizes.iter().chain(&ty.strides).all(|size| self.is_bound(size)))?;
        Ok(ty)
    }
}

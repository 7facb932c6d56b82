//! A function in; out, whether it keeps the rules of the IR. Passes and back ends rely on those that it checks.

use crate::*;

/// How deeply blocks may nest, which bounds the recursion of everything that walks a function.
pub const MAX_NESTING: usize = 64;

pub fn verify(function: &Function) -> Result<(), CompileError> {
    let visible = vec![false; function.values.len()];
    let mut verifier = Verifier { function, defined: visible.clone(), visible };
    verifier.signature().map_err(|rule| CompileError::Bug(format!("invalid IR in {:?}: {rule}", function.name)))?;
    verifier.block(function.body, 0)
}

/// The error is the rule that was broken.
type Check = Result<(), &'static str>;

fn require(holds: bool, rule: &'static str) -> Check {
    if holds { Ok(()) } else { Err(rule) }
}

struct Verifier<'a> {
    function: &'a Function,
    defined: Vec<bool>,
    visible: Vec<bool>,
}

/// Structure and scopes.
impl Verifier<'_> {
    fn signature(&mut self) -> Check {
        let function = self.function;
        require(function.num_warps.is_power_of_two(), "num_warps is a power of two")?;
        for (index, Param { value, facts, .. }) in function.params.iter().enumerate() {
            self.define(*value, Definition::Param(index))?;
            let ty = function.ty(*value);
            require(ty.is_scalar(), "a parameter is a scalar")?;
            require(facts.multiple_of.is_power_of_two(), "multiple_of is a power of two")?;
            require(facts.range.as_ref().is_none_or(|range| !range.is_empty()), "a range is not empty")?;
        }
        let body = function.blocks.get(function.body).ok_or("the body exists")?;
        require(body.params.is_empty() && body.yields.is_empty(), "the body takes and yields nothing")
    }

    fn define(&mut self, value: ValueId, expected: Definition) -> Check {
        let Value { ty, definition } = self.function.values.get(value).ok_or("a value exists")?;
        let index = value.as_u32() as usize;
        require(*definition == expected && !self.defined[index], "a value is defined once, where it says")?;
        (self.defined[index], self.visible[index]) = (true, true);
        require((1..=Type::MAX_LANES).contains(&ty.lanes()), "a tile has between 1 and 2^20 lanes")
    }

    fn in_scope(&self, values: &[ValueId]) -> Check {
        let visible = |value: &ValueId| self.visible.get(value.as_u32() as usize) == Some(&true);
        require(values.iter().all(visible), "a value is defined before its use, in this block or one around it")
    }

    fn block(&mut self, id: BlockId, depth: usize) -> Result<(), CompileError> {
        let function = self.function;
        let broken = |rule| CompileError::Bug(format!("invalid IR in {:?}, {id}: {rule}", function.name));
        let block = function.blocks.get(id).ok_or_else(|| broken("a block exists"))?;
        for (index, &param) in block.params.iter().enumerate() {
            self.define(param, Definition::BlockParam(id, index)).map_err(broken)?;
        }
        for &inst in &block.insts {
            function.insts.get(inst).ok_or_else(|| broken("an instruction exists"))?;
            self.inst(inst, depth)?;
        }
        self.in_scope(&block.yields).map_err(broken)?;
        for value in block.insts.iter().flat_map(|&inst| &function[inst].results).chain(&block.params) {
            self.visible[value.as_u32() as usize] = false;
        }
        Ok(())
    }

    fn inst(&mut self, id: InstId, depth: usize) -> Result<(), CompileError> {
        let (function, inst) = (self.function, &self.function[id]);
        let broken = |rule| CompileError::Bug(describe(function, inst, rule));
        self.in_scope(&inst.op.operands()).map_err(broken)?;
        for block in inst.op.blocks() {
            if depth == MAX_NESTING {
                let message = format!("loops and branches nest more than {MAX_NESTING} deep");
                return Err(CompileError::Refused { message, location: inst.location });
            }
            self.block(block, depth + 1)?;
        }
        for (index, &result) in inst.results.iter().enumerate() {
            self.define(result, Definition::Result(id, index)).map_err(broken)?;
        }
        self.types(inst).map_err(broken)
    }
}

fn describe(function: &Function, inst: &Inst, rule: &str) -> String {
    let types = |values: &[ValueId]| {
        let ty = |&value| function.values.get(value).map_or("?".into(), |value| value.ty.to_string());
        values.iter().map(ty).collect::<Vec<_>>().join(", ")
    };
    let place = inst.location.and_then(|location| function.locations.get(location));
    let place = place.map_or(String::new(), |place| format!(" at {place}"));
    let (name, operands, results) = (inst.op.name(), types(&inst.op.operands()), types(&inst.results));
    format!("invalid IR in {:?}{place}: `{name}({operands}) -> ({results})` breaks the rule: {rule}", function.name)
}

/// Types.
impl Verifier<'_> {
    fn types(&self, Inst { op, results, .. }: &Inst) -> Check {
        let ty = |value| self.function.ty(value);
        if !op.blocks().is_empty() {
            return self.nesting_types(op, results);
        }
        match (op, &results[..]) {
            (&Op::Store { pointer, value, mask, .. }, []) => self.access_types(pointer, ty(value), mask),
            (&Op::Assert { condition, fault }, []) => {
                require(self.function.faults.is_valid(fault), "the fault exists")?;
                require(ty(condition).element == DType::Bool.into(), "a condition is bool")
            }
            (&Op::StoreWindow { ref window, value }, []) => self.window_types(window, ty(value)),
            (Op::Print(..), []) => Ok(()),
            (Op::Store { .. } | Op::StoreWindow { .. } | Op::Assert { .. } | Op::Print(..), _) => {
                Err("it has no result")
            }
            (&Op::Atomic { op, pointer, value, expected, mask, .. }, &[result]) => {
                require(expected.is_some() == (op == AtomicOp::CompareExchange), "only a comparison expects a value")?;
                require(
                    [value].into_iter().chain(expected).all(|data| ty(data) == ty(result)),
                    "the data has one type",
                )?;
                require(op.takes(ty(result).dtype()), "the operation takes and gives these element types")?;
                self.access_types(pointer, ty(result), mask)
            }
            (Op::Assembly(assembly, operands), _) => {
                let shapes: Vec<&Shape> = operands.iter().chain(results).map(|&value| &ty(value).shape).collect();
                require(shapes.iter().all(|&shape| shape == shapes[0]), "the operands and results have one shape")?;
                require(assembly.pack > 0, "the assembly handles at least one lane")
            }
            (&Op::LoadWindow { ref window, padding }, &[result]) => {
                require(padding == Padding::Zero || ty(result).dtype().is_float(), "only floats are padded with NaN")?;
                self.window_types(window, ty(result))
            }
            (&Op::Dot { a, b, acc, precision }, &[result]) => dot_types([a, b, acc, result].map(ty), precision),
            (&Op::Load { pointer, mask, other, .. }, &[result]) => {
                let fits = other.is_none_or(|other| mask.is_some() && ty(other) == ty(result));
                require(fits, "`other` comes with a mask and has the result's type")?;
                self.access_types(pointer, ty(result), mask)
            }
            (_, &[result]) if op.is_lanewise() => self.lanewise_types(op, ty(result)),
            (_, &[result]) => require(self.has_shape_type(op, ty(result)), "the result's type follows from the rest"),
            _ => Err("it has one result"),
        }
    }

    fn access_types(&self, pointer: ValueId, data: &Type, mask: Option<ValueId>) -> Check {
        let pointer = self.function.ty(pointer);
        let pointee = pointer.element.pointee().ok_or("the address is a pointer")?;
        require(*data == pointer.with_element(pointee), "the data has the pointer's shape and pointee")?;
        let fits = mask.is_none_or(|mask| *self.function.ty(mask) == pointer.with_element(DType::Bool));
        require(fits, "the mask is bool, in the pointer's shape")
    }

    fn window_types(&self, Window { base, extents, strides, offsets, .. }: &Window, data: &Type) -> Check {
        let (rank, pointer) = (data.rank(), Type::scalar(Element::Pointer(data.dtype())));
        require((1..=Window::MAX_RANK).contains(&rank), "a window has one to five axes")?;
        require(!data.is_pointer() && *self.function.ty(*base) == pointer, "the base is one pointer to the data")?;
        let are = |values: &Values, dtype, count| self.types_of(values) == vec![Type::scalar(dtype); count];
        require(are(extents, DType::I32, rank), "each axis has an i32 extent")?;
        require(are(strides, DType::I64, rank - 1), "each axis but the last has an i64 stride")?;
        require(are(offsets, DType::I32, rank), "each axis has an i32 offset")
    }

    fn lanewise_types(&self, op: &Op, result: &Type) -> Check {
        let element = |value| self.function.ty(value).element;
        let operands = op.operands();
        let same_shape = operands.iter().all(|&operand| self.function.ty(operand).shape == result.shape);
        require(same_shape, "the operands have the result's shape")?;
        let (dtype, boolean) = (result.dtype(), Element::from(DType::Bool));
        let uniform = operands.iter().all(|&operand| element(operand) == result.element);
        let numbers = uniform && !result.is_pointer();
        let holds = match *op {
            Op::Unary(op, _) => numbers && op.takes(dtype),
            Op::Binary(op, ..) => numbers && op.takes(dtype),
            Op::Fma(..) => numbers && dtype.is_float(),
            Op::Math(function, _) => numbers && dtype.is_float() && operands.len() == function.arity(),
            Op::Compare(_, a, b) => element(a) == element(b) && result.element == boolean,
            Op::Select(condition, a, b) => {
                element(condition) == boolean && [element(a), element(b)] == [result.element; 2]
            }
            Op::Cast(a) => element(a).pointee().is_none() && !result.is_pointer(),
            Op::Bitcast(a) => element(a).dtype().bits() == dtype.bits(),
            Op::Offset(pointer, count) => {
                let counts = matches!(element(count), Element::Number(DType::I32 | DType::I64));
                counts && result.is_pointer() && element(pointer) == result.element
            }
            Op::Hint(_, ref figures, _) => {
                require(figures.len() == result.rank().max(1), "a hint has one figure for each axis")?;
                uniform && dtype.is_int()
            }
            _ => false,
        };
        require(holds, "the operation takes and gives these element types")
    }

    /// For operations that make a value from nothing, or move lanes.
    fn has_shape_type(&self, op: &Op, result: &Type) -> bool {
        let from = op.operands().first().map_or(result, |&operand| self.function.ty(operand));
        let shaped = match op {
            Op::Const(scalar) => *result == Type::scalar(scalar.dtype()),
            Op::ProgramId(axis) | Op::NumPrograms(axis) => axis.0 < 3 && *result == Type::scalar(DType::I32),
            Op::Iota => result.element == DType::I32.into() && result.rank() == 1,
            Op::Splat(_) => from.is_scalar() && !result.is_scalar(),
            Op::Broadcast(_) => {
                let stretches = from.shape.iter().zip(&result.shape).all(|(&from, &to)| from == 1 || from == to);
                stretches && from.rank() == result.rank()
            }
            Op::ExpandDims(_, axis) => {
                let mut shape = result.shape.clone();
                !from.is_scalar() && axis.0 < shape.len() && shape.remove(axis.0) == 1 && shape == from.shape
            }
            Op::Reshape(_) => !from.is_scalar() && from.lanes() == result.lanes(),
            Op::Permute(_, order) => {
                let complete = order.len() == from.rank() && (0..from.rank()).all(|axis| order.contains(&Axis(axis)));
                complete && order.iter().map(|axis| &from.shape[axis.0]).eq(&result.shape)
            }
            &Op::Concat(_, b, axis) => {
                let b = self.function.ty(b);
                let extents = from.shape.get(axis.0).zip(b.shape.get(axis.0));
                extents.is_some_and(|(first, second)| {
                    [from, b].iter().all(|ty| ty.with_extent(axis, first + second) == *result)
                })
            }
            &Op::Slice(_, axis, start) => from.shape.get(axis.0).is_some_and(|&whole| {
                *from == result.with_extent(axis, whole) && start.saturating_add(result.shape[axis.0]) <= whole
            }),
            &Op::Gather { index, axis, .. } => {
                let alike = from.shape.get(axis.0).is_some_and(|&whole| *from == result.with_extent(axis, whole));
                alike && *self.function.ty(index) == result.with_element(DType::I32)
            }
            Op::Histogram(_) => result.element == DType::I32.into() && from.rank() == 1 && result.rank() == 1,
            _ => false,
        };
        shaped && from.element == result.element
    }

    fn types_of(&self, values: &[ValueId]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value).clone()).collect()
    }

    fn block_types(&self, block: BlockId, params: &[Type], yields: &[Type]) -> Check {
        require(self.types_of(&self.function[block].params) == params, "a block takes the right types")?;
        require(self.types_of(&self.function[block].yields) == yields, "a block yields the right types")
    }

    fn nesting_types(&self, op: &Op, results: &[ValueId]) -> Check {
        let (results, boolean) = (self.types_of(results), [Type::scalar(DType::Bool)]);
        match *op {
            Op::Reduce { ref inputs, axis, combiner } => {
                let mut reduced = self.fold_types(inputs, axis, combiner)?;
                for ty in &mut reduced {
                    ty.shape.remove(axis.0);
                }
                require(results == reduced, "the results are the inputs without the axis")
            }
            Op::Scan { ref inputs, axis, combiner, .. } => {
                require(results == self.fold_types(inputs, axis, combiner)?, "the results have the inputs' types")
            }
            Op::If { condition, then, otherwise } => {
                require(self.types_of(&[condition]) == boolean, "the condition is a scalar bool")?;
                self.block_types(then, &[], &results)?;
                self.block_types(otherwise, &[], &results)
            }
            Op::For { start, stop, step, ref initial, body, .. } => {
                let counter = self.function.ty(start);
                let counts = *counter == Type::scalar(counter.dtype()) && BinaryOp::MulHigh.takes(counter.dtype());
                let alike = self.types_of(&[stop, step]).iter().all(|ty| ty == counter);
                require(counts && alike, "the bounds are scalars of one 32- or 64-bit integer type")?;
                require(results == self.types_of(initial), "the results have the carried types")?;
                self.block_types(body, &self.types_of(&[&[start], &initial[..]].concat()), &results)
            }
            Op::While { ref initial, test, body } => {
                require(results == self.types_of(initial), "the results have the carried types")?;
                self.block_types(test, &results, &boolean)?;
                self.block_types(body, &results, &results)
            }
            _ => Err("it has no blocks"),
        }
    }

    /// Checks what reductions and scans share, and gives the inputs' types.
    fn fold_types(&self, inputs: &[ValueId], axis: Axis, combiner: BlockId) -> Result<Vec<Type>, &'static str> {
        let inputs = self.types_of(inputs);
        let shape = &inputs.first().ok_or("it has an input")?.shape;
        require(inputs.iter().all(|ty| ty.shape == *shape), "the inputs have one shape")?;
        require(axis.0 < shape.len(), "the inputs have the axis")?;
        let side: Vec<Type> = inputs.iter().map(|ty| ty.with_shape(&[])).collect();
        self.block_types(combiner, &[&side[..], &side[..]].concat(), &side)?;
        for inst in self.function[combiner].insts.iter().map(|&inst| &self.function[inst]) {
            let plain = inst.op.is_lanewise() || matches!(inst.op, Op::Const(_));
            let scalar = inst.results.iter().all(|&result| self.function.ty(result).is_scalar());
            require(plain && scalar, "a combiner holds only constants and lane-wise operations on scalars")?;
        }
        Ok(inputs)
    }
}

fn dot_types([a, b, acc, result]: [&Type; 4], precision: Precision) -> Check {
    require(result == acc, "the result has the accumulator's type")?;
    let shaped = match (&a.shape[..], &b.shape[..], &acc.shape[..]) {
        ([m, k], [depth, n], sum) => k == depth && sum == [*m, *n],
        ([batch, m, k], [count, depth, n], sum) => batch == count && k == depth && sum == [*batch, *m, *n],
        _ => false,
    };
    require(shaped, "the shapes are [M, K], [K, N] and [M, N], each after one batch axis or none")?;
    require(a.dtype().multiplies_into(b.dtype(), acc.dtype()), "the operation takes and gives these element types")?;
    require(precision == Precision::Ieee || a.dtype() == DType::F32, "only f32 operands have a lesser precision")
}

impl DType {
    /// Whether [`Op::Dot`] takes this type on the left, `right` on the right and `sum` as its accumulator.
    pub fn multiplies_into(self, right: DType, sum: DType) -> bool {
        use DType::*;
        match self {
            F8E4M3 | F8E5M2 => matches!(right, F8E4M3 | F8E5M2) && matches!(sum, F32 | F16),
            _ => self == right && matches!((self, sum), (F64, F64) | (F32 | F16 | BF16, F32) | (F16, F16) | (I8, I32)),
        }
    }
}

impl UnaryOp {
    pub fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Neg | Self::Abs => dtype != DType::Bool,
            Self::Not => dtype.is_int(),
            Self::LeadingZeros | Self::CountOnes => dtype.is_int() && dtype.bits() >= 32,
            Self::Floor | Self::Ceil | Self::Trunc | Self::RoundEven | Self::Sqrt => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    pub fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Min | Self::Max => dtype != DType::Bool,
            Self::MulHigh => dtype.is_int() && dtype.bits() >= 32,
            Self::Rem | Self::Shl | Self::Shr => dtype.is_int() && dtype != DType::Bool,
            Self::And | Self::Or | Self::Xor => dtype.is_int(),
            Self::MinNan | Self::MaxNan => dtype.is_float(),
        }
    }
}

impl AtomicOp {
    pub fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Add => dtype.bits() >= if dtype.is_float() { 16 } else { 32 },
            Self::And | Self::Or | Self::Xor => dtype.is_int() && dtype.bits() >= 32,
            Self::Min | Self::Max | Self::Exchange => dtype.bits() >= 32,
            Self::CompareExchange => dtype.bits() >= 16,
        }
    }
}

//! Builds a function one instruction at a time, working out result types and broadcasting operands.
//!
//! The builder trusts its caller on types and shapes, and leaves mistakes for the verifier to find.

use std::ops::Range;

use cranelift_entity::PrimaryMap;

use crate::*;

pub struct Builder {
    function: Function,
    /// The blocks being filled, innermost last. The function's body lies beneath them.
    open: Vec<BlockId>,
    /// Given to each instruction built from now on.
    pub location: Option<LocationId>,
}

impl Builder {
    pub fn new(name: impl Into<String>) -> Builder {
        let mut blocks = PrimaryMap::new();
        Builder::resume(Function {
            name: name.into(),
            params: Vec::new(),
            body: blocks.push(Block::default()),
            num_warps: 4,
            num_stages: Function::DEFAULT_STAGES,
            starts_early: false,
            values: PrimaryMap::new(),
            insts: PrimaryMap::new(),
            blocks,
            locations: PrimaryMap::new(),
            faults: PrimaryMap::new(),
        })
    }

    /// Goes on building at the end of a function's body.
    pub fn resume(function: Function) -> Builder {
        Builder { function, open: Vec::new(), location: None }
    }

    pub fn finish(self) -> Function {
        self.function
    }

    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn function_mut(&mut self) -> &mut Function {
        &mut self.function
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        self.function.ty(value)
    }

    pub fn dtype(&self, value: ValueId) -> DType {
        self.ty(value).dtype()
    }

    pub fn param(&mut self, name: impl Into<String>, element: impl Into<Element>, facts: Facts) -> ValueId {
        let definition = Definition::Param(self.function.params.len());
        let value = self.function.values.push(Value { ty: Type::scalar(element), definition });
        self.function.params.push(Param { name: name.into(), value, facts });
        value
    }

    /// Appends any operation to the current block.
    pub fn inst(&mut self, op: Op, results: impl IntoIterator<Item = Type>) -> Values {
        let (inst, block) = (self.function.insts.next_key(), self.current_block());
        let values = &mut self.function.values;
        let define = |(index, ty)| values.push(Value { ty, definition: Definition::Result(inst, index) });
        let results: Values = results.into_iter().enumerate().map(define).collect();
        self.function.insts.push(Inst { op, results: results.clone(), location: self.location });
        self.function[block].insts.push(inst);
        results
    }

    /// Appends an operation that has one result.
    pub fn value(&mut self, op: Op, ty: Type) -> ValueId {
        self.inst(op, [ty])[0]
    }

    fn types(&self, values: &[ValueId]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }
}

/// Blocks and control flow.
impl Builder {
    pub fn current_block(&self) -> BlockId {
        self.open.last().copied().unwrap_or(self.function.body)
    }

    /// Makes an empty block, which means nothing until an operation holds it.
    pub fn new_block(&mut self, params: impl IntoIterator<Item = Type>) -> BlockId {
        let block = self.function.blocks.push(Block::default());
        for ty in params {
            self.block_param(block, ty);
        }
        block
    }

    pub fn block_param(&mut self, block: BlockId, ty: Type) -> ValueId {
        let definition = Definition::BlockParam(block, self.function[block].params.len());
        let value = self.function.values.push(Value { ty, definition });
        self.function[block].params.push(value);
        value
    }

    /// Appends to `block` until the matching [`Builder::leave`].
    pub fn enter(&mut self, block: BlockId) {
        self.open.push(block);
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    /// Makes a block from a closure that takes its parameters and gives what it yields.
    pub fn block(&mut self, params: Vec<Type>, fill: impl FnOnce(&mut Self, &[ValueId]) -> Values) -> BlockId {
        let block = self.new_block(params);
        let params = self.function[block].params.clone();
        self.enter(block);
        self.function[block].yields = fill(self, &params);
        self.leave();
        block
    }

    /// `body` takes the counter and the carried values.
    pub fn for_loop(
        &mut self,
        [start, stop, step]: [ValueId; 3],
        initial: &[ValueId],
        body: impl FnOnce(&mut Self, ValueId, &[ValueId]) -> Values,
    ) -> Values {
        let body = self.block(self.types(&[&[start], initial].concat()), |b, params| body(b, params[0], &params[1..]));
        let options = LoopOptions::default();
        self.inst(Op::For { start, stop, step, initial: initial.into(), body, options }, self.types(initial))
    }

    pub fn while_loop(
        &mut self,
        initial: &[ValueId],
        test: impl FnOnce(&mut Self, &[ValueId]) -> ValueId,
        body: impl FnOnce(&mut Self, &[ValueId]) -> Values,
    ) -> Values {
        let test = self.block(self.types(initial), |b, carried| Values::from_slice(&[test(b, carried)]));
        let body = self.block(self.types(initial), body);
        self.inst(Op::While { initial: initial.into(), test, body }, self.types(initial))
    }
}

/// Reductions and scans.
impl Builder {
    /// Makes the combiner for `inputs` from a closure that takes its left and right sides.
    pub fn combiner(
        &mut self,
        inputs: &[ValueId],
        combine: impl FnOnce(&mut Self, &[ValueId], &[ValueId]) -> Values,
    ) -> BlockId {
        let params = inputs.iter().chain(inputs).map(|&input| self.ty(input).with_shape(&[])).collect();
        self.block(params, |b, params| combine(b, &params[..inputs.len()], &params[inputs.len()..]))
    }

    pub fn reduce(&mut self, inputs: &[ValueId], axis: Axis, combiner: BlockId) -> Values {
        let mut results = self.types(inputs);
        for ty in results.iter_mut().filter(|ty| axis.0 < ty.rank()) {
            ty.shape.remove(axis.0);
        }
        self.inst(Op::Reduce { inputs: inputs.into(), axis, combiner }, results)
    }

    /// Reduces one tile with one operation.
    pub fn reduce_by(&mut self, op: BinaryOp, input: ValueId, axis: Axis) -> ValueId {
        let combiner = self.combiner(&[input], |b, left, right| Values::from_slice(&[b.binary(op, left[0], right[0])]));
        self.reduce(&[input], axis, combiner)[0]
    }

    pub fn scan(&mut self, inputs: &[ValueId], axis: Axis, direction: Direction, combiner: BlockId) -> Values {
        self.inst(Op::Scan { inputs: inputs.into(), axis, direction, combiner }, self.types(inputs))
    }
}

/// Constants, the grid and shapes.
impl Builder {
    pub fn constant(&mut self, scalar: Scalar) -> ValueId {
        self.value(Op::Const(scalar), Type::scalar(scalar.dtype()))
    }

    pub fn int(&mut self, dtype: DType, value: impl Into<i128>) -> ValueId {
        self.constant(Scalar::int(dtype, value))
    }

    pub fn float(&mut self, dtype: DType, value: f64) -> ValueId {
        self.constant(Scalar::float(dtype, value))
    }

    pub fn program_id(&mut self, axis: Axis) -> ValueId {
        self.value(Op::ProgramId(axis), Type::scalar(DType::I32))
    }

    pub fn num_programs(&mut self, axis: Axis) -> ValueId {
        self.value(Op::NumPrograms(axis), Type::scalar(DType::I32))
    }

    pub fn iota(&mut self, extent: u32) -> ValueId {
        self.value(Op::Iota, Type::tile(DType::I32, &[extent]))
    }

    /// Counts along one axis of `shape`, and has extent 1 along the others.
    pub fn index_along(&mut self, shape: &[u32], axis: Axis) -> ValueId {
        let others = (0..shape.len()).map(Axis).filter(|&other| other != axis);
        others.fold(self.iota(shape[axis.0]), |index, other| self.expand_dims(index, other))
    }

    /// Broadcasts a scalar or a tile by NumPy's rules.
    pub fn broadcast_to(&mut self, mut value: ValueId, shape: &[u32]) -> ValueId {
        let ty = self.ty(value).with_shape(shape);
        if self.ty(value).is_scalar() && !ty.is_scalar() {
            return self.value(Op::Splat(value), ty);
        }
        while self.ty(value).rank() < shape.len() {
            value = self.expand_dims(value, Axis(0));
        }
        if *self.ty(value) == ty { value } else { self.value(Op::Broadcast(value), ty) }
    }

    /// Broadcasts the values against each other.
    pub fn broadcast_all(&mut self, values: &mut [ValueId]) {
        let widen = |shape: Shape, &value: &ValueId| broadcast_shapes(&shape, &self.ty(value).shape).unwrap_or(shape);
        let shape = values.iter().fold(Shape::new(), widen);
        for value in values {
            *value = self.broadcast_to(*value, &shape);
        }
    }

    pub fn expand_dims(&mut self, value: ValueId, axis: Axis) -> ValueId {
        let mut ty = self.ty(value).clone();
        let op = if ty.is_scalar() { Op::Splat(value) } else { Op::ExpandDims(value, axis) };
        ty.shape.insert(axis.0.min(ty.rank()), 1);
        self.value(op, ty)
    }

    pub fn reshape(&mut self, value: ValueId, shape: &[u32]) -> ValueId {
        let ty = self.ty(value);
        if ty.is_scalar() || ty.shape[..] == *shape {
            return self.broadcast_to(value, shape);
        }
        self.value(Op::Reshape(value), ty.with_shape(shape))
    }

    pub fn permute(&mut self, value: ValueId, order: &[Axis]) -> ValueId {
        let ty = self.ty(value);
        let shape: Shape = order.iter().filter_map(|axis| ty.shape.get(axis.0).copied()).collect();
        self.value(Op::Permute(value, order.into()), ty.with_shape(&shape))
    }
}

/// Operations that cut, join and pick from tiles. Nothing is broadcast.
impl Builder {
    fn extent(&self, value: ValueId, axis: Axis) -> u32 {
        self.ty(value).shape.get(axis.0).copied().unwrap_or(0)
    }

    pub fn concat(&mut self, a: ValueId, b: ValueId, axis: Axis) -> ValueId {
        let ty = self.ty(a).with_extent(axis, self.extent(a, axis).saturating_add(self.extent(b, axis)));
        self.value(Op::Concat(a, b, axis), ty)
    }

    pub fn slice(&mut self, value: ValueId, axis: Axis, lanes: Range<u32>) -> ValueId {
        self.value(Op::Slice(value, axis, lanes.start), self.ty(value).with_extent(axis, lanes.len() as u32))
    }

    /// Pairs two scalars or tiles of one type along a new last axis.
    pub fn join(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let last = Axis(self.ty(a).rank());
        let [a, b] = [a, b].map(|value| self.expand_dims(value, last));
        self.concat(a, b, last)
    }

    /// Undoes [`Builder::join`].
    pub fn split(&mut self, pairs: ValueId) -> [ValueId; 2] {
        let mut shape = self.ty(pairs).shape.clone();
        shape.pop();
        [0, 1].map(|side| {
            let half = self.slice(pairs, Axis(shape.len()), side..side + 1);
            self.reshape(half, &shape)
        })
    }

    /// `index` has any integer type.
    pub fn gather(&mut self, source: ValueId, index: ValueId, axis: Axis) -> ValueId {
        let index = self.cast(index, DType::I32);
        self.value(Op::Gather { source, index, axis }, self.ty(source).with_shape(&self.ty(index).shape))
    }

    /// Counts the lanes of a tile of any integer type that the mask leaves on.
    pub fn histogram(&mut self, values: ValueId, mask: Option<ValueId>, bins: u32) -> ValueId {
        let (mut narrow, none) = (self.cast(values, DType::I32), self.int(DType::I32, -1));
        let fits = (self.dtype(values).bits() > 32).then(|| {
            let again = self.cast(narrow, self.dtype(values));
            self.compare(Comparison::Eq, again, values)
        });
        for counted in mask.into_iter().chain(fits) {
            narrow = self.select(counted, narrow, none);
        }
        self.value(Op::Histogram(narrow), Type::tile(DType::I32, &[bins]))
    }
}

macro_rules! binary_shorthands {
    ($($name:ident = $op:ident),*) => {$(
        pub fn $name(&mut self, a: ValueId, b: ValueId) -> ValueId {
            self.binary(BinaryOp::$op, a, b)
        }
    )*};
}

/// Lane-wise operations. Each broadcasts its operands, and none converts them.
impl Builder {
    fn together<const N: usize>(&mut self, mut values: [ValueId; N]) -> [ValueId; N] {
        self.broadcast_all(&mut values);
        values
    }

    pub fn unary(&mut self, op: UnaryOp, a: ValueId) -> ValueId {
        self.value(Op::Unary(op, a), self.ty(a).clone())
    }

    pub fn binary(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> ValueId {
        let [a, b] = self.together([a, b]);
        self.value(Op::Binary(op, a, b), self.ty(a).clone())
    }

    binary_shorthands!(add = Add, sub = Sub, mul = Mul, div = Div, rem = Rem, min = Min, max = Max);
    binary_shorthands!(and = And, or = Or, xor = Xor, shl = Shl, shr = Shr);

    pub fn compare(&mut self, comparison: Comparison, a: ValueId, b: ValueId) -> ValueId {
        let [a, b] = self.together([a, b]);
        self.value(Op::Compare(comparison, a, b), self.ty(a).with_element(DType::Bool))
    }

    pub fn fma(&mut self, a: ValueId, b: ValueId, c: ValueId) -> ValueId {
        let [a, b, c] = self.together([a, b, c]);
        self.value(Op::Fma(a, b, c), self.ty(a).clone())
    }

    pub fn math(&mut self, function: MathFn, operands: &[ValueId]) -> ValueId {
        let mut operands = Values::from_slice(operands);
        self.broadcast_all(&mut operands);
        let ty = self.ty(operands[0]).clone();
        self.value(Op::Math(function, operands), ty)
    }

    pub fn select(&mut self, condition: ValueId, then: ValueId, otherwise: ValueId) -> ValueId {
        let [condition, then, otherwise] = self.together([condition, then, otherwise]);
        self.value(Op::Select(condition, then, otherwise), self.ty(then).clone())
    }

    pub fn cast(&mut self, a: ValueId, dtype: DType) -> ValueId {
        let ty = self.ty(a).with_element(dtype);
        if *self.ty(a) == ty { a } else { self.value(Op::Cast(a), ty) }
    }

    pub fn bitcast(&mut self, a: ValueId, element: impl Into<Element>) -> ValueId {
        let ty = self.ty(a).with_element(element);
        if *self.ty(a) == ty { a } else { self.value(Op::Bitcast(a), ty) }
    }

    /// Moves a pointer by a count of elements of any integer type.
    pub fn offset(&mut self, pointer: ValueId, count: ValueId) -> ValueId {
        let fits = self.dtype(count).int_bounds().1 <= i32::MAX.into();
        let count = self.cast(count, if fits { DType::I32 } else { DType::I64 });
        let [pointer, count] = self.together([pointer, count]);
        self.value(Op::Offset(pointer, count), self.ty(pointer).clone())
    }
}

/// Matrix products and windows. Nothing is broadcast.
impl Builder {
    pub fn dot(&mut self, a: ValueId, b: ValueId, acc: ValueId, precision: Precision) -> ValueId {
        let precision = if self.dtype(a) == DType::F32 { precision } else { Precision::Ieee };
        self.value(Op::Dot { a, b, acc, precision }, self.ty(acc).clone())
    }

    pub fn load_window(&mut self, window: Window, shape: &[u32], padding: Padding) -> ValueId {
        let base = self.ty(window.base);
        let ty = Type::tile(base.element.pointee().unwrap_or(base.dtype()), shape);
        self.value(Op::LoadWindow { window: window.into(), padding }, ty)
    }

    pub fn store_window(&mut self, window: Window, value: ValueId) {
        self.inst(Op::StoreWindow { window: window.into(), value }, []);
    }
}

/// Memory, faults and other effects. Each operation broadcasts its operands.
impl Builder {
    pub fn load(&mut self, pointer: ValueId, mask: Option<ValueId>, other: Option<ValueId>, access: Access) -> ValueId {
        let mut operands: Values = [pointer].into_iter().chain(mask).chain(mask.and(other)).collect();
        self.broadcast_all(&mut operands);
        let (pointer, mask, other) = (operands[0], operands.get(1).copied(), operands.get(2).copied());
        let ty = self.ty(pointer);
        let ty = ty.with_element(ty.element.pointee().unwrap_or(ty.dtype()));
        self.value(Op::Load { pointer, mask, other, access }, ty)
    }

    pub fn store(&mut self, pointer: ValueId, value: ValueId, mask: Option<ValueId>, access: Access) {
        let mut operands: Values = [pointer, value].into_iter().chain(mask).collect();
        self.broadcast_all(&mut operands);
        self.inst(Op::Store { pointer: operands[0], value: operands[1], mask: operands.get(2).copied(), access }, []);
    }

    /// Any update but `CompareExchange`. Gives what it found.
    pub fn atomic(
        &mut self,
        op: AtomicOp,
        pointer: ValueId,
        value: ValueId,
        mask: Option<ValueId>,
        ordering: Ordering,
    ) -> ValueId {
        let mut operands: Values = [pointer, value].into_iter().chain(mask).collect();
        self.broadcast_all(&mut operands);
        let (pointer, value, mask) = (operands[0], operands[1], operands.get(2).copied());
        self.value(Op::Atomic { op, pointer, value, expected: None, mask, ordering }, self.ty(value).clone())
    }

    /// Gives what it found.
    pub fn compare_exchange(
        &mut self,
        pointer: ValueId,
        expected: ValueId,
        value: ValueId,
        mask: Option<ValueId>,
        ordering: Ordering,
    ) -> ValueId {
        let mut operands: Values = [pointer, value, expected].into_iter().chain(mask).collect();
        self.broadcast_all(&mut operands);
        let (pointer, value, expected, mask) = (operands[0], operands[1], Some(operands[2]), operands.get(3).copied());
        let op = Op::Atomic { op: AtomicOp::CompareExchange, pointer, value, expected, mask, ordering };
        self.value(op, self.ty(value).clone())
    }

    pub fn print(&mut self, label: impl Into<String>, value: Option<ValueId>, hex: bool) {
        self.inst(Op::Print(Printed { label: label.into(), hex }.into(), value), []);
    }

    pub fn assembly(&mut self, assembly: Assembly, operands: &[ValueId], results: &[Element]) -> Values {
        let mut operands = Values::from_slice(operands);
        self.broadcast_all(&mut operands);
        let shape = operands.first().map_or(Shape::new(), |&operand| self.ty(operand).shape.clone());
        self.inst(Op::Assembly(assembly.into(), operands), results.iter().map(|&element| Type::tile(element, &shape)))
    }

    pub fn assert(&mut self, condition: ValueId, kind: FaultKind, message: impl Into<String>) {
        let fault = self.function.faults.push(Fault { kind, message: message.into() });
        self.inst(Op::Assert { condition, fault }, []);
    }
}

//! From a seed to a program that stresses layouts and the order of memory, and whose every result is exact.

use rutile_ir::*;

/// The most lanes of a tile, and the elements of a buffer, which leave room for strides and offsets.
const MAX_LANES: u32 = 2048;
const BUFFER: u32 = 1 << 16;

pub const EXTENTS: [u32; 18] = [1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 16, 32, 40, 64, 256, 1024];

pub struct Program {
    pub function: Function,
    pub args: Vec<u64>,
    pub memory: Buffers,
}

pub fn program(seed: u64) -> Program {
    let mut generator = Generator::new(seed);
    generator.builder.function_mut().num_warps = generator.pick(&[1, 2, 2, 4, 4, 8, 16]);
    let steps = 3 + generator.below(10);
    generator.steps(steps);
    generator.finish()
}

pub struct Generator {
    state: u64,
    pub builder: Builder,
    args: Vec<u64>,
    memory: Buffers,
    /// The pointers that several accesses share.
    buffers: Vec<ValueId>,
    /// The numbers that the current block can see.
    pool: Vec<ValueId>,
    depth: u32,
}

/// Random choices, and what programs read and write.
impl Generator {
    pub fn new(seed: u64) -> Generator {
        let (args, memory, buffers, pool) = Default::default();
        Generator { state: seed, builder: Builder::new("random"), args, memory, buffers, pool, depth: 0 }
    }

    pub fn finish(self) -> Program {
        Program { function: self.builder.finish(), args: self.args, memory: self.memory }
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: u32) -> u32 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % u64::from(bound)) as u32
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    fn order(&mut self, rank: usize) -> Vec<Axis> {
        let mut order: Vec<_> = (0..rank).map(Axis).collect();
        order.sort_by_cached_key(|_| self.below(1000));
        order
    }

    fn shape(&mut self) -> Shape {
        loop {
            let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 4]);
            let shape: Shape = (0..rank).map(|_| self.pick(&EXTENTS)).collect();
            if fits(&shape) {
                return shape;
            }
        }
    }

    /// An `i32` known only at run time.
    fn argument(&mut self, value: i32) -> ValueId {
        let multiple_of = if value % 16 == 0 { 16 } else { 1 };
        self.args.push(u64::from(value as u32));
        self.builder.param(format!("n{}", self.args.len()), DType::I32, Facts { multiple_of, ..Facts::default() })
    }

    pub fn number(&mut self, value: i32) -> ValueId {
        if self.below(2) == 0 { self.argument(value) } else { self.builder.int(DType::I32, value) }
    }

    pub fn new_buffer(&mut self, dtype: DType) -> ValueId {
        self.buffer_of(dtype, 100)
    }

    /// Of whole numbers no larger than `size`.
    pub fn buffer_of(&mut self, dtype: DType, size: u32) -> ValueId {
        let element = |_| {
            let value = i64::from(self.below(2 * size)) - i64::from(size);
            let scalar = Scalar::int(dtype, if dtype == DType::Bool { value & 1 } else { value });
            scalar.bits().to_le_bytes().into_iter().take(dtype.bytes() as usize)
        };
        let period: Vec<u8> = (0..509).flat_map(element).collect();
        let bytes = period.repeat(BUFFER as usize / 509 + 1);
        self.args.push(self.memory.add(bytes));
        let facts = Facts { multiple_of: 16, range: None, storage: StorageId(self.args.len() as u32) };
        self.builder.param(format!("p{}", self.args.len()), Element::Pointer(dtype), facts)
    }

    pub fn shared_buffer(&mut self, dtype: DType) -> ValueId {
        let known =
            self.buffers.iter().copied().find(|&buffer| self.builder.ty(buffer).element == Element::Pointer(dtype));
        known.unwrap_or_else(|| {
            let buffer = self.new_buffer(dtype);
            self.buffers.push(buffer);
            buffer
        })
    }

    pub fn coordinate(&mut self, shape: &[u32], axis: Axis) -> ValueId {
        let iota = self.builder.iota(shape[axis.0]);
        let alone: Shape = (0..shape.len()).map(|at| if at == axis.0 { shape[at] } else { 1 }).collect();
        self.builder.reshape(iota, &alone)
    }

    /// Pointers to distinct elements, with the axes in any order. Only where `may_repeat` do some coincide.
    pub fn pointers(&mut self, buffer: ValueId, shape: &[u32], may_repeat: bool) -> ValueId {
        let start = self.pick(&[0, 0, 16, 32, 1, 3]);
        let mut offset = self.number(start);
        let mut stride = self.pick(&[1, 1, 1, 1, 2]);
        for axis in self.order(shape.len()) {
            let repeats = may_repeat && self.below(8) == 0;
            let factor = if stride == 1 { self.builder.int(DType::I32, 1) } else { self.number(stride) };
            let coordinate = self.coordinate(shape, axis);
            let along = self.builder.mul(coordinate, factor);
            offset = if repeats { offset } else { self.builder.add(offset, along) };
            stride *= shape[axis.0] as i32;
        }
        let index_type = self.pick(&[DType::I32, DType::I32, DType::I64]);
        let offset = self.builder.cast(offset, index_type);
        let pointers = self.builder.offset(buffer, offset);
        self.builder.broadcast_to(pointers, shape)
    }

    pub fn mask(&mut self, shape: &[u32]) -> Option<ValueId> {
        match self.below(6) {
            0 | 1 if !shape.is_empty() => {
                let axis = Axis(self.below(shape.len() as u32) as usize);
                let limit = self.below(shape[axis.0] + 16) & self.pick(&[!0, !15]);
                let (coordinate, limit) = (self.coordinate(shape, axis), self.number(limit as i32));
                Some(self.builder.compare(Comparison::Lt, coordinate, limit))
            }
            2 => Some(self.like(&Type::tile(DType::Bool, shape))),
            _ => None,
        }
    }

    fn load(&mut self, ty: &Type) -> ValueId {
        let buffer = self.shared_buffer(ty.dtype());
        let (pointers, mask) = (self.pointers(buffer, &ty.shape, true), self.mask(&ty.shape));
        let other = (self.below(2) == 0).then(|| self.builder.int(ty.dtype(), -7));
        let access = Access { volatile: self.below(20) == 0, ..Access::PLAIN };
        self.builder.load(pointers, mask, other, access)
    }

    pub fn store(&mut self, buffer: ValueId, value: ValueId) {
        let shape = self.builder.ty(value).shape.clone();
        let (pointers, mask) = (self.pointers(buffer, &shape, false), self.mask(&shape));
        self.builder.store(pointers, value, mask, Access::PLAIN);
    }

    fn any(&mut self) -> ValueId {
        if self.pool.is_empty() || self.below(6) == 0 {
            let ty = Type::tile(self.pick(&DType::ALL), &self.shape());
            return self.load(&ty);
        }
        let back = self.below(self.pool.len().min(4) as u32) as usize;
        self.pool[self.pool.len() - 1 - back]
    }

    /// Floats only ever hold small whole numbers, so that every conversion of them is specified.
    pub fn cast(&mut self, value: ValueId, dtype: DType) -> ValueId {
        let crosses = self.builder.dtype(value).is_float() != dtype.is_float();
        let way = if crosses && dtype != DType::Bool { &[DType::I32, DType::I8][..] } else { &[] };
        way.iter().chain([&dtype]).fold(value, |value, &next| self.builder.cast(value, next))
    }

    /// A value of this type, from the pool if something there broadcasts to it.
    pub fn like(&mut self, ty: &Type) -> ValueId {
        let suits =
            |&value: &ValueId| broadcast_shapes(&self.builder.ty(value).shape, &ty.shape).as_ref() == Some(&ty.shape);
        let known: Vec<_> = self.pool.iter().copied().filter(suits).collect();
        let value = match self.below(6) {
            0 if !ty.is_scalar() => {
                let axis = Axis(self.below(ty.rank() as u32) as usize);
                self.coordinate(&ty.shape, axis)
            }
            1 => {
                let thinner: Shape = ty.shape.iter().map(|&extent| self.pick(&[1, extent])).collect();
                self.load(&ty.with_shape(&thinner))
            }
            3.. if !known.is_empty() => self.pick(&known),
            _ => self.load(ty),
        };
        let value = self.cast(value, ty.dtype());
        self.builder.broadcast_to(value, &ty.shape)
    }

    fn integer(&mut self, value: ValueId) -> ValueId {
        let dtype = self.pick(&DType::ALL[1..9]);
        self.cast(value, dtype)
    }
}

pub fn fits(shape: &[u32]) -> bool {
    shape.iter().map(|extent| u64::from(extent.next_power_of_two())).product::<u64>() <= MAX_LANES.into()
}

/// Operations.
impl Generator {
    /// Adds values to the pool, and stores most of them where nothing else writes.
    fn steps(&mut self, count: u32) {
        let first = self.pool.len();
        for _ in 0..count {
            let value = self.any();
            let is_tile = !self.builder.ty(value).is_scalar();
            let results = match self.below(21) {
                16..19 if is_tile => vec![self.moved(value)],
                19..21 => vec![self.atomic(value)],
                0..3 if is_tile => vec![self.view(value)],
                3..5 if is_tile => self.reduce(value).to_vec(),
                5..7 if is_tile => self.scan(value).to_vec(),
                7..9 if self.depth < 2 => self.control(value).to_vec(),
                9..12 => vec![self.overwrite(value)],
                _ => vec![self.arithmetic(value)],
            };
            self.pool.extend(results);
        }
        for place in first..self.pool.len() {
            let value = self.pool[place];
            if self.below(4) != 0 {
                let buffer = self.new_buffer(self.builder.dtype(value));
                self.store(buffer, value);
            }
        }
    }

    fn arithmetic(&mut self, value: ValueId) -> ValueId {
        use BinaryOp::*;
        let a = if self.below(4) == 0 { value } else { self.integer(value) };
        let ty = self.builder.ty(a).clone();
        let b = self.like(&ty);
        if ty.dtype().is_float() || ty.dtype() == DType::Bool || self.below(5) == 0 {
            let comparison = self.pick(Comparison::ALL);
            let (condition, otherwise) = (self.builder.compare(comparison, a, b), self.like(&ty));
            return self.builder.select(condition, a, otherwise);
        }
        // A chain with constants, which is what the emitter folds.
        (0..1 + self.below(4)).fold(if self.below(2) == 0 { a } else { b }, |sum, _| {
            let constant = self.pick(&[1, 2, 3, 4, 7, 8, 16, 31, 64, 96, -1, -8, i32::MAX.into(), 1i64 << 31]);
            let constant = self.builder.int(ty.dtype(), constant);
            let op = self.pick(&[Add, Add, Sub, Mul, And, Or, Xor, Shl, Shr, Min, Max, Div, Rem]);
            let divisor = self.pick(&[2, 3, 8, 32]);
            let operand = if matches!(op, Div | Rem) {
                self.builder.int(ty.dtype(), divisor)
            } else {
                self.pick(&[a, b, constant, constant])
            };
            self.builder.binary(op, sum, operand)
        })
    }

    fn view(&mut self, value: ValueId) -> ValueId {
        let mut shape = self.builder.ty(value).shape.clone();
        match self.below(3) {
            0 => {
                let order = self.order(shape.len());
                self.builder.permute(value, &order)
            }
            1 => {
                let mut left: u32 = shape.iter().product();
                let mut split = Shape::new();
                for _ in 0..self.below(3) {
                    let divisors: Vec<u32> = (1..=left).filter(|&divisor| left.is_multiple_of(divisor)).collect();
                    split.push(self.pick(&divisors));
                    left /= split[split.len() - 1];
                }
                split.push(left);
                if fits(&split) { self.builder.reshape(value, &split) } else { value }
            }
            _ => {
                let axis = self.below(shape.len() as u32 + 1) as usize;
                let value = self.builder.expand_dims(value, Axis(axis));
                shape.insert(axis, self.pick(&EXTENTS));
                if fits(&shape) { self.builder.broadcast_to(value, &shape) } else { value }
            }
        }
    }

    fn reduce(&mut self, value: ValueId) -> Values {
        use BinaryOp::*;
        let value = self.integer(value);
        let ty = self.builder.ty(value).clone();
        let axis = Axis(self.below(ty.rank() as u32) as usize);
        if self.below(3) != 0 {
            let op = self.pick(&[Add, Add, Mul, And, Or, Xor, Min, Max]);
            return Values::from_slice(&[self.builder.reduce_by(op, value, axis)]);
        }
        // The greatest value, and the first place that has it.
        let places = self.coordinate(&ty.shape, axis);
        let inputs = [value, self.builder.broadcast_to(places, &ty.shape)];
        let combiner = self.builder.combiner(&inputs, |b, left, right| {
            let [greater, equal] = [Comparison::Gt, Comparison::Eq].map(|side| b.compare(side, left[0], right[0]));
            let (first, of_greater) = (b.min(left[1], right[1]), b.select(greater, left[1], right[1]));
            Values::from_slice(&[b.max(left[0], right[0]), b.select(equal, first, of_greater)])
        });
        self.builder.reduce(&inputs, axis, combiner)
    }

    fn scan(&mut self, value: ValueId) -> Values {
        let value = self.integer(value);
        let ty = self.builder.ty(value).clone();
        let (axis, direction) = (Axis(self.below(ty.rank() as u32) as usize), self.pick(Direction::ALL));
        if self.below(2) == 0 {
            let sum = self.builder.combiner(&[value], |b, left, right| Values::from_slice(&[b.add(left[0], right[0])]));
            return self.builder.scan(&[value], axis, direction, sum);
        }
        // Maps `x * odd + added` compose, and do not commute.
        let (added, one) = (self.like(&ty), self.builder.int(ty.dtype(), 1));
        let inputs = [self.builder.or(value, one), added];
        let compose = self.builder.combiner(&inputs, |b, first, second| {
            let scaled = b.mul(first[1], second[0]);
            Values::from_slice(&[b.mul(first[0], second[0]), b.add(scaled, second[1])])
        });
        self.builder.scan(&inputs, axis, direction, compose)
    }

    /// Stores to a buffer that loads read too, either anywhere or next to where it has just loaded.
    fn overwrite(&mut self, value: ValueId) -> ValueId {
        let ty = self.builder.ty(value).clone();
        let buffer = self.shared_buffer(ty.dtype());
        if self.below(2) == 0 {
            self.store(buffer, value);
            return self.load(&ty);
        }
        let pointers = self.pointers(buffer, &ty.shape, false);
        let before = self.builder.load(pointers, None, None, Access::PLAIN);
        let shift = self.pick(&[0, 0, 1, 32, ty.lanes() as u32 / 2, ty.lanes() as u32]);
        let shift = self.builder.int(DType::I32, shift);
        let pointers = self.builder.offset(pointers, shift);
        self.builder.store(pointers, value, None, Access::PLAIN);
        before
    }

    /// Fills a block that can also see `visible`, and yields a value of each type.
    fn fill(&mut self, block: BlockId, visible: &[ValueId], types: &[Type]) {
        let outside = self.pool.len();
        self.builder.enter(block);
        self.depth += 1;
        self.pool.extend(visible);
        let steps = 1 + self.below(3);
        self.steps(steps);
        self.builder.function_mut()[block].yields = types.iter().map(|ty| self.like(ty)).collect();
        self.pool.truncate(outside);
        self.depth -= 1;
        self.builder.leave();
    }

    fn control(&mut self, value: ValueId) -> Values {
        let types = [self.builder.ty(value).clone(), self.builder.ty(value).clone()];
        let initial = Values::from_slice(&[value, self.like(&types[0])]);
        match self.below(4) {
            0 => {
                let condition = self.like(&Type::scalar(DType::Bool));
                let [then, otherwise] = [(); 2].map(|()| self.builder.new_block([]));
                self.fill(then, &[], &types);
                self.fill(otherwise, &[], &types);
                self.builder.inst(Op::If { condition, then, otherwise }, types)
            }
            1 => self.countdown(&initial, &types),
            _ => {
                let step = self.pick(&[1, 1, 2, -1, -3, 16, 64]);
                let [start, stop, step] = [64, 64 + step * self.below(4) as i32, step].map(|bound| self.number(bound));
                let body = self.builder.new_block([Type::scalar(DType::I32)].into_iter().chain(types.clone()));
                let params = self.builder.function()[body].params.clone();
                self.slide(body, params[0], params[1]);
                self.fill(body, &params, &types);
                self.builder.inst(Op::For { start, stop, step, initial, body, options: Default::default() }, types)
            }
        }
    }

    /// A store that moves with the counter, so that its trips may or may not overlap.
    fn slide(&mut self, body: BlockId, counter: ValueId, value: ValueId) {
        self.builder.enter(body);
        let ty = self.builder.ty(value).clone();
        let (buffer, scale) = (self.new_buffer(ty.dtype()), self.pick(&[0, 1, 4, 32]));
        let (pointers, scale) = (self.pointers(buffer, &ty.shape, false), self.builder.int(DType::I32, scale));
        let moved = self.builder.mul(counter, scale);
        let pointers = self.builder.offset(pointers, moved);
        self.builder.store(pointers, value, None, Access::PLAIN);
        self.builder.leave();
    }

    fn countdown(&mut self, initial: &[ValueId], types: &[Type]) -> Values {
        let trips = self.below(4) as i32;
        let initial: Values = initial.iter().copied().chain([self.number(trips)]).collect();
        let all: Vec<Type> = initial.iter().map(|&value| self.builder.ty(value).clone()).collect();
        let (one, last) = (self.builder.int(DType::I32, 1), types.len());
        let test = self
            .builder
            .block(all.clone(), |b, carried| Values::from_slice(&[b.compare(Comparison::Ge, carried[last], one)]));
        let body = self.builder.new_block(all.clone());
        let params = self.builder.function()[body].params.clone();
        self.fill(body, &params, types);
        self.builder.enter(body);
        let left = self.builder.sub(params[last], one);
        self.builder.function_mut()[body].yields.push(left);
        self.builder.leave();
        self.builder.inst(Op::While { initial, test, body }, all)
    }
}

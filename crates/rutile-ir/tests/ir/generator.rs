//! A seed in, a random kernel out. It leans towards index arithmetic, and towards numbers at which rules break.

use rutile_ir::*;

use crate::support::Random;

const INTS: [DType; 8] = [DType::I32, DType::I32, DType::I32, DType::I64, DType::U32, DType::U64, DType::I8, DType::U8];
const FLOATS: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::BF16];
const SHAPES: [&[u32]; 8] = [&[32], &[4, 8], &[24], &[2, 12], &[3, 8], &[2, 4, 4], &[6, 4], &[16, 2]];
const SCRATCH_BYTES: usize = 1024;

pub struct Case {
    pub function: Function,
    pub args: Vec<u64>,
    pub memory: Buffers,
}

/// The kernel stores many of its values, so that memory shows whether a pass changed them.
pub fn generate(seed: u64) -> Case {
    let (mut random, mut b, mut memory) = (Random(seed), Builder::new("random \"\\\n\u{7}é"), Buffers::default());
    let (mut args, mut values) = (Vec::new(), Vec::new());
    for storage in 0..2 {
        args.push(memory.add((0..SCRATCH_BYTES).map(|_| random.bits() as u8).collect()));
        let facts = Facts { multiple_of: 16, range: None, storage: StorageId(storage) };
        values.push(b.param("scratch", Element::Pointer(DType::I32), facts));
    }
    let (scratch, output) = ([values[0], values[1]], b.param("output", Element::Pointer(DType::U8), Facts::default()));
    args.push(memory.add(vec![0; 1 << 15]));
    for _ in 0..4 {
        let dtype = random.pick(&INTS);
        let argument = number(&mut random, dtype);
        let multiple_of = 1 << argument.bits().trailing_zeros().min(random.pick(&[0, 2, 4]));
        let around = |value: i64| {
            value.saturating_sub(random.pick(&[0, 1, 40]))..=value.saturating_add(random.pick(&[0, 1, 40]))
        };
        let range = i64::try_from(argument.as_int()).ok().map(around).filter(|_| random.below(2) == 0);
        values.push(b.param("n", dtype, Facts { multiple_of, range, ..Facts::default() }));
        args.push(argument.bits());
    }
    values.push(b.program_id(Axis(0)));
    let shape = random.pick(&SHAPES);
    let mut generator = Generator { random, shape, values, scratch, output, written: 0, depth: 0 };
    generator.block(&mut b, 40);
    Case { function: b.finish(), args, memory }
}

fn number(random: &mut Random, dtype: DType) -> Scalar {
    if dtype.is_float() {
        return Scalar::float(
            dtype,
            random.pick(&[0.0, -0.0, 1.0, -1.0, 0.5, 4.0, 3.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]),
        );
    }
    let ((least, greatest), power) = (dtype.int_bounds(), 1i128 << random.below(7));
    let small = random.below(40) as i128 - 12;
    let edges = [least, greatest, greatest - 15, greatest - 3, greatest / 2 + 1, -1, 0, 1];
    let edge = random.pick(&edges);
    Scalar::int(dtype, random.pick(&[power, power, power - 1, -power, small, small * 4, edge]))
}

struct Generator {
    random: Random,
    /// Every value broadcasts to it.
    shape: &'static [u32],
    /// Those in scope.
    values: Vec<ValueId>,
    scratch: [ValueId; 2],
    output: ValueId,
    /// The bytes of the output that are taken.
    written: u32,
    depth: u32,
}

impl Generator {
    fn block(&mut self, b: &mut Builder, length: usize) {
        for _ in 0..length {
            let value = self.expression(b);
            self.values.push(value);
            if self.random.below(3) == 0 && !b.ty(value).is_pointer() {
                self.record(b, value);
            }
        }
    }

    fn record(&mut self, b: &mut Builder, mut value: ValueId) {
        let ty = b.ty(value).clone();
        if ty.dtype().is_float() {
            // A NaN's bits are unspecified.
            let (is_nan, stand_in) = (b.compare(Comparison::Ne, value, value), b.float(ty.dtype(), 77.0));
            value = b.select(is_nan, stand_in, value);
        }
        let (start, places) = (b.int(DType::I32, self.written), b.iota(ty.lanes() as u32));
        let base = b.offset(self.output, start);
        let (base, places) = (b.bitcast(base, Element::Pointer(ty.dtype())), b.reshape(places, &ty.shape));
        let pointers = b.offset(base, places);
        b.store(pointers, value, None, Access::PLAIN);
        self.written = (self.written + 256) % (1 << 15);
    }

    /// A value in scope, more often a recent one.
    fn recent(&mut self, b: &Builder, fits: impl Fn(&Type) -> bool) -> Option<ValueId> {
        let reach = self.random.pick(&[1, 2, 4, 100]);
        let fitting: Vec<ValueId> =
            self.values.iter().rev().copied().filter(|&value| fits(b.ty(value))).take(reach).collect();
        (!fitting.is_empty()).then(|| self.random.pick(&fitting))
    }

    fn any_number(&mut self, b: &Builder) -> ValueId {
        self.recent(b, |ty| !ty.is_pointer() && ty.dtype() != DType::Bool).unwrap()
    }

    fn constant(&mut self, b: &mut Builder, dtype: DType) -> ValueId {
        b.constant(number(&mut self.random, dtype))
    }

    fn of_dtype(&mut self, b: &mut Builder, dtype: DType) -> ValueId {
        let value = self.recent(b, |ty| ty.element == dtype.into()).filter(|_| self.random.below(2) == 0);
        value.unwrap_or_else(|| self.constant(b, dtype))
    }

    fn of_type(&mut self, b: &mut Builder, ty: &Type) -> ValueId {
        let fits = |other: &Type| {
            other.element == ty.element && broadcast_shapes(&other.shape, &ty.shape).as_ref() == Some(&ty.shape)
        };
        let value = self.recent(b, fits).unwrap_or_else(|| self.constant(b, ty.dtype()));
        b.broadcast_to(value, &ty.shape)
    }

    fn condition(&mut self, b: &mut Builder, left: ValueId) -> ValueId {
        let right = self.of_dtype(b, b.dtype(left));
        b.compare(self.random.pick(Comparison::ALL), left, right)
    }

    fn expression(&mut self, b: &mut Builder) -> ValueId {
        let a = self.any_number(b);
        let dtype = b.dtype(a);
        match self.random.below(36) {
            0..4 => self.index(b),
            4..17 => self.binary(b, a),
            17 => {
                let ops: Vec<_> = UnaryOp::ALL.iter().copied().filter(|op| op.takes(dtype)).collect();
                b.unary(self.random.pick(&ops), a)
            }
            18..21 => self.condition(b, a),
            21 => {
                let (condition, other) = (self.of_dtype(b, DType::Bool), self.of_dtype(b, dtype));
                b.select(condition, a, other)
            }
            22..25 => {
                let source = self.recent(b, |ty| !ty.is_pointer()).unwrap();
                let to =
                    if self.random.below(6) == 0 { self.random.pick(&DType::ALL) } else { self.random.pick(&INTS) };
                if dtype.is_int() && to.bits() == dtype.bits() { b.bitcast(a, to) } else { b.cast(source, to) }
            }
            25 => {
                let flag = self.of_dtype(b, DType::Bool);
                self.binary(b, flag)
            }
            26 => {
                let float = b.cast(a, self.random.pick(&FLOATS));
                self.binary(b, float)
            }
            27 => self.shuffle(b, a),
            28 => self.access(b, a),
            29 => self.fold(b, a),
            30..33 => self.splice(b, a),
            33 => self.pick(b, a),
            _ if self.depth < 2 => self.control(b),
            _ => a,
        }
    }

    fn binary(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        use BinaryOp::*;
        let ops: Vec<_> = BinaryOp::ALL
            .iter()
            .chain(&[Add, Add, Add, Mul, Div, Rem])
            .copied()
            .filter(|op| op.takes(b.dtype(a)))
            .collect();
        let (op, other) = (self.random.pick(&ops), self.of_dtype(b, b.dtype(a)));
        if self.random.below(5) == 0 { b.binary(op, other, a) } else { b.binary(op, a, other) }
    }

    /// The lanes' numbers, or their indices along one axis.
    fn index(&mut self, b: &mut Builder) -> ValueId {
        let mut shape = self.shape.to_vec();
        let kept = self.random.below(shape.len() + 1);
        if kept < shape.len() {
            shape = (0..shape.len()).map(|axis| if axis == kept { shape[axis] } else { 1 }).collect();
        }
        let places = b.iota(shape.iter().product());
        let places = b.reshape(places, &shape);
        let start = self.any_number(b);
        let places = b.cast(places, b.dtype(start));
        if self.random.below(2) == 0 { places } else { b.add(places, start) }
    }

    fn shuffle(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        let lanes = |shape: &[u32]| shape.iter().product::<u32>();
        let shapes: Vec<_> = SHAPES.into_iter().filter(|shape| lanes(shape) == lanes(self.shape)).collect();
        let (via, mut value) = (self.random.pick(&shapes), b.broadcast_to(a, self.shape));
        value = b.reshape(value, via);
        for _ in 0..self.random.below(3) {
            let mut order: Vec<Axis> = (0..via.len()).map(Axis).collect();
            order.swap(self.random.below(via.len()), self.random.below(via.len()));
            value = b.permute(value, &order);
        }
        b.reshape(value, self.shape)
    }

    /// Joins two tiles along an axis, and cuts one of the usual shape from them.
    fn splice(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        let (axis, other) = (Axis(self.random.below(self.shape.len())), self.of_dtype(b, b.dtype(a)));
        let ([a, other], extent) = ([a, other].map(|part| b.broadcast_to(part, self.shape)), self.shape[axis.0]);
        let start = self.random.below(extent as usize) as u32;
        let tail = b.slice(other, axis, start..extent);
        let both = if self.random.below(2) == 0 { b.concat(a, tail, axis) } else { b.concat(tail, a, axis) };
        let first = self.random.pick(&[0, 0, 1, extent - start]);
        b.slice(both, axis, first..first + extent)
    }

    fn pick(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        let (axis, index) = (Axis(self.random.below(self.shape.len())), self.of_dtype(b, DType::I32));
        let [a, index] = [a, index].map(|operand| b.broadcast_to(operand, self.shape));
        if self.random.below(2) == 0 {
            let one = b.int(DType::I32, 1);
            let index = b.and(index, one);
            return b.gather(a, index, axis);
        }
        let lanes = self.shape.iter().product();
        let flat = b.reshape(index, &[lanes]);
        let counts = b.histogram(flat, None, lanes);
        b.reshape(counts, self.shape)
    }

    fn access(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        let (count, most) = (b.cast(a, self.random.pick(&[DType::I32, DType::I64])), SCRATCH_BYTES as i64 / 4 - 1);
        let most = b.int(b.dtype(count), most);
        let (count, scalar) = (b.and(count, most), self.of_type(b, &Type::scalar(DType::Bool)));
        let base = b.select(scalar, self.random.pick(&self.scratch), self.random.pick(&self.scratch));
        let pointer = b.offset(base, count);
        let (mask, data) = (self.of_dtype(b, DType::Bool), self.of_dtype(b, DType::I32));
        let mask = (self.random.below(2) == 0).then_some(mask);
        let before = b.load(pointer, mask, Some(data), Access::PLAIN);
        self.values.push(before);
        match self.random.below(4) {
            0 => self.values.push(b.atomic(
                self.random.pick(&AtomicOp::ALL[..7]),
                pointer,
                data,
                mask,
                Ordering::RELAXED,
            )),
            1 => b.store(pointer, data, mask, Access::PLAIN),
            _ => {}
        }
        b.load(pointer, mask, Some(data), Access::PLAIN)
    }

    fn fold(&mut self, b: &mut Builder, a: ValueId) -> ValueId {
        let inputs = [a, self.any_number(b)].map(|input| b.broadcast_to(input, self.shape));
        let ops = [0; 2].map(|_| self.random.pick(&[BinaryOp::Add, BinaryOp::Min, BinaryOp::Max]));
        let combiner =
            b.combiner(&inputs, |b, left, right| (0..2).map(|i| b.binary(ops[i], left[i], right[i])).collect());
        let (axis, which) = (Axis(self.random.below(self.shape.len())), self.random.below(2));
        if self.random.below(2) == 0 {
            return b.scan(&inputs, axis, self.random.pick(Direction::ALL), combiner)[which];
        }
        let reduced = b.reduce(&inputs, axis, combiner)[which];
        b.expand_dims(reduced, axis)
    }

    /// The contents of a nested block that sees `params` and yields values like `carried`.
    fn nested(&mut self, b: &mut Builder, params: &[ValueId], carried: &[ValueId]) -> Values {
        let (outer, length) = (self.values.len(), self.random.below(6));
        self.values.extend(params);
        self.depth += 1;
        self.block(b, length);
        let yields = carried.iter().map(|&value| self.of_type(b, &b.ty(value).clone())).collect();
        self.depth -= 1;
        self.values.truncate(outer);
        yields
    }

    fn control(&mut self, b: &mut Builder) -> ValueId {
        let carried = [self.recent(b, |_| true).unwrap(), self.any_number(b), self.any_number(b)];
        let dtype = self.random.pick(&[DType::I32, DType::I64, DType::U32]);
        let [start, stop] = [0; 2].map(|_| self.of_type(b, &Type::scalar(dtype)));
        let results = match self.random.below(4) {
            0 => {
                let condition = b.compare(self.random.pick(Comparison::ALL), start, stop);
                let [then, otherwise] = [0; 2].map(|_| b.block(Vec::new(), |b, _| self.nested(b, &[], &carried)));
                let types = carried.map(|value| b.ty(value).clone());
                b.inst(Op::If { condition, then, otherwise }, types)
            }
            1 => {
                let [zero, one, trips] = [0, 1, self.random.below(5) as i32].map(|value| b.int(dtype, value));
                let test = |b: &mut Builder, values: &[ValueId]| b.compare(Comparison::Lt, values[3], trips);
                b.while_loop(&[&carried[..], &[zero]].concat(), test, |b, values| {
                    let mut yields = self.nested(b, values, &carried);
                    yields.push(b.add(values[3], one));
                    yields
                })
            }
            _ => {
                // The bounds are clamped, so that the loop is short.
                let [least, greatest] = [if dtype.is_signed() { -9 } else { 0 }, 12].map(|value| b.int(dtype, value));
                let step = self.of_type(b, &Type::scalar(dtype));
                let range = [start, stop, step].map(|bound| {
                    let low = b.min(bound, greatest);
                    b.max(low, least)
                });
                b.for_loop(range, &carried, |b, counter, values| {
                    self.nested(b, &[values, &[counter]].concat(), &carried)
                })
            }
        };
        self.values.push(results[2]);
        results[self.random.below(2)]
    }
}

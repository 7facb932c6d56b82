//! From a seed to a loop of matrix products of small whole numbers, whose sums are exact in any order.

use rutile_ir::*;

use crate::generator::{Generator, Program};

const FACTORS: [DType; 8] = {
    use DType::*;
    [F16, F16, BF16, BF16, F32, F64, I8, F8E4M3]
};

pub fn program(seed: u64) -> Program {
    let mut generator = Generator::new(seed);
    generator.builder.function_mut().num_warps = generator.pick(&[1, 2, 4, 4, 8, 8, 16]);
    generator.builder.function_mut().num_stages = generator.pick(&[1, 2, 3]);
    generator.products();
    generator.finish()
}

/// Gives a factor on each trip.
enum Factor {
    Fixed(ValueId),
    Loaded { pointers: ValueId, mask: Option<ValueId>, transposed: bool, is_negated: bool },
}

impl Generator {
    fn factor(&mut self, dtype: DType, mut shape: Shape) -> Factor {
        let (transposed, last) = (self.below(3) == 0, shape.len() - 1);
        if transposed {
            shape.swap(last - 1, last);
        }
        let buffer = self.buffer_of(dtype, 2);
        let places = self.builder.iota(shape.iter().product());
        let places = self.builder.reshape(places, &shape);
        let pointers =
            if self.below(4) == 0 { self.pointers(buffer, &shape, false) } else { self.builder.offset(buffer, places) };
        let mask = if self.below(3) == 0 { self.mask(&shape) } else { None };
        let loaded = Factor::Loaded { pointers, mask, transposed, is_negated: self.below(5) == 0 };
        let zero = self.builder.int(DType::I32, 0);
        if self.below(4) == 0 { Factor::Fixed(self.fetch(&loaded, zero)) } else { loaded }
    }

    fn fetch(&mut self, factor: &Factor, moved: ValueId) -> ValueId {
        let (pointers, mask, transposed, is_negated) = match *factor {
            Factor::Fixed(tile) => return tile,
            Factor::Loaded { pointers, mask, transposed, is_negated } => (pointers, mask, transposed, is_negated),
        };
        let pointers = self.builder.offset(pointers, moved);
        let tile = self.builder.load(pointers, mask, None, Access::PLAIN);
        let tile = if is_negated { self.builder.unary(UnaryOp::Neg, tile) } else { tile };
        let mut order: Vec<Axis> = (0..self.builder.ty(tile).rank()).map(Axis).collect();
        let last = order.len() - 1;
        order.swap(last - 1, last);
        if transposed { self.builder.permute(tile, &order) } else { tile }
    }

    /// A plain sum of products, or attention's form, in which a first product is the left factor of a second.
    fn products(&mut self) {
        let dtype = self.pick(&FACTORS);
        let sum = if dtype.is_int() {
            DType::I32
        } else if dtype == DType::F64 {
            dtype
        } else {
            DType::F32
        };
        let precision =
            if dtype == DType::F32 { self.pick(&[Precision::Tf32, Precision::Ieee]) } else { Precision::Ieee };
        let batch = self.pick(&[&[][..], &[], &[], &[], &[2], &[3]]);
        let is_light = !batch.is_empty() || dtype.bytes() > 2 && precision == Precision::Ieee;
        let [m, n, k] = [[1, 5, 16, 40, 64, 64, 128], [2, 8, 16, 24, 32, 64, 128], [3, 8, 16, 32, 32, 48, 64]]
            .map(|extents| self.pick(&extents[..if is_light { 4 } else { 7 }]));
        let shape = |rows, columns| batch.iter().copied().chain([rows, columns]).collect::<Shape>();
        let (a, b) = (self.factor(dtype, shape(m, k)), self.factor(dtype, shape(k, n)));
        let second = (self.below(3) == 0).then(|| self.factor(dtype, shape(n, n)));
        let zero = self.builder.int(sum, 0);
        let mut total = self.builder.broadcast_to(zero, &shape(m, n));
        let zeros = total;
        for _ in 0..1 + self.below(2) {
            let stop = 16 * self.pick(&[0, 1, 3, 10]);
            let [start, stop, step] = [0, stop, 16].map(|bound| self.number(bound));
            let ty = self.builder.ty(total).clone();
            let body = self.builder.new_block([Type::scalar(DType::I32), ty.clone()]);
            let (moved, carried) = (self.builder.function()[body].params[0], self.builder.function()[body].params[1]);
            self.builder.enter(body);
            let (left, right) = (self.fetch(&a, moved), self.fetch(&b, moved));
            let mut next = self.builder.dot(left, right, if second.is_some() { zeros } else { carried }, precision);
            if let Some(second) = &second {
                let (threshold, minus_one) = (self.builder.int(sum, 1), self.builder.int(sum, -1));
                let weights = self.builder.compare(Comparison::Gt, next, threshold);
                let (weights, values) = (self.builder.cast(weights, dtype), self.fetch(second, moved));
                let rescaled = self.builder.mul(carried, minus_one);
                next = self.builder.dot(weights, values, rescaled, precision);
            }
            self.builder.function_mut()[body].yields.push(next);
            self.builder.leave();
            let initial = Values::from_slice(&[total]);
            total =
                self.builder.value(Op::For { start, stop, step, initial, body, options: LoopOptions::default() }, ty);
        }
        // A zero sum may have either sign.
        let (total, out) = (self.builder.cast(total, DType::I32), self.buffer_of(DType::I32, 2));
        self.store(out, total);
    }
}

//! The steps of a random program that move elements to other indices, or update memory atomically.

use rutile_ir::*;

use crate::generator::{EXTENTS, Generator, fits};

impl Generator {
    pub fn moved(&mut self, value: ValueId) -> ValueId {
        let ty = self.builder.ty(value).clone();
        let axis = Axis(self.below(ty.rank() as u32) as usize);
        let extent = ty.shape[axis.0];
        let any = self.pick(&EXTENTS);
        let other = self.pick(&[extent, extent, any]);
        let fits_along = |extent| fits(&ty.with_extent(axis, extent).shape);
        match self.below(9) {
            7 | 8 if extent.is_power_of_two() => {
                let (own, flip) = (self.coordinate(&ty.shape, axis), self.below(extent));
                let [flip, last] = [flip, extent - 1].map(|number| self.builder.int(DType::I32, number));
                let index = if self.below(3) == 0 { self.builder.sub(last, own) } else { self.builder.xor(own, flip) };
                let index = self.builder.broadcast_to(index, &ty.shape);
                self.builder.gather(value, index, axis)
            }
            0 | 1 if fits_along(extent + other) => {
                let second = self.like(&ty.with_extent(axis, other));
                self.builder.concat(value, second, axis)
            }
            2 | 3 if fits_along(other) => {
                let index = self.like(&ty.with_extent(axis, other).with_element(DType::U32));
                let extent = self.builder.int(DType::U32, extent);
                let index = self.builder.rem(index, extent);
                self.builder.gather(value, index, axis)
            }
            4 if fits(&[ty.lanes() as u32]) => {
                let values = self.cast(value, DType::I8);
                let (values, mask) =
                    (self.builder.reshape(values, &[ty.lanes() as u32]), self.mask(&[ty.lanes() as u32]));
                let mask = mask.map(|mask| self.builder.broadcast_to(mask, &[ty.lanes() as u32]));
                self.builder.histogram(values, mask, any)
            }
            _ => {
                let length = self.pick(&[1, extent.div_ceil(2), extent.div_ceil(4), any.min(extent)]);
                let start = self.below(extent - length + 1);
                let start = self.pick(&[start, start - start % length.next_power_of_two()]);
                self.builder.slice(value, axis, start..start + length)
            }
        }
    }

    /// Lanes share an address only where their order does not matter: the update commutes, and its result goes unused.
    pub fn atomic(&mut self, value: ValueId) -> ValueId {
        use DType::*;
        let dtype = self.pick(&[I16, I32, U32, I64, U64, F16, BF16, F32, F64]);
        let ops: Vec<_> = AtomicOp::ALL.iter().copied().filter(|op| op.takes(dtype)).collect();
        let (op, value) = (self.pick(&ops), self.cast(value, dtype));
        let ty = self.builder.ty(value).clone();
        let commutes = !matches!(op, AtomicOp::Exchange | AtomicOp::CompareExchange) && !dtype.is_narrow_float();
        let may_repeat = commutes && self.below(2) == 0;
        let buffer = if dtype.is_float() { self.new_buffer(dtype) } else { self.shared_buffer(dtype) };
        let (pointers, mask) = (self.pointers(buffer, &ty.shape, may_repeat), self.mask(&ty.shape));
        let ordering = Ordering { order: self.pick(MemoryOrder::ALL), scope: self.pick(Scope::ALL) };
        if op != AtomicOp::CompareExchange {
            let found = self.builder.atomic(op, pointers, value, mask, ordering);
            return if may_repeat { value } else { found };
        }
        let (held, is_right) =
            (self.builder.load(pointers, None, None, Access::PLAIN), self.like(&ty.with_element(Bool)));
        let expected = self.builder.select(is_right, held, value);
        self.builder.compare_exchange(pointers, expected, value, mask, ordering)
    }
}

//! Emits a binary search in each lane.

use rutile_ir::{Access, Builder, Comparison, DType, UnaryOp, ValueId, Values};

use super::indices::width;
use super::{AxisSet, Emitter};
use crate::body::{Kind, Search};

/// The most steps that are written out, and so need no tile to be carried through a loop.
const MOST_UNROLLED: u32 = 12;

impl Emitter<'_> {
    /// Probes where eager mode does, so that a row with a NaN, or one that is not sorted, gives the same places.
    pub(super) fn search(&mut self, search: &Search, depends: AxisSet) -> ValueId {
        let Kind::Load(row) = &self.program.body.nodes[search.first].kind else {
            unreachable!("a sorted tensor is stored by an earlier kernel")
        };
        let dtype = width(&[&search.length, &(&search.length * &search.stride)]);
        let first = self.pointer(self.parameters[row.buffer], &row.address);
        let (mask, value) = (self.mask(self.depends[search.first], &row.guard), self.value(search.value));
        let [length, stride] = [&search.length, &search.stride].map(|size| self.integer(size, dtype));
        let shape = self.shape(depends);
        let b = &mut self.builder;
        let [zero, one] = [0, 1].map(|number| b.int(dtype, number));
        let last = b.sub(length, one);
        let halve = |b: &mut Builder, ends: &[ValueId]| -> Values {
            let span = b.sub(ends[1], ends[0]);
            let half = b.shr(span, one);
            let middle = b.add(ends[0], half);
            let inside = b.min(middle, last);
            let distance = b.mul(inside, stride);
            let pointer = b.offset(first, distance);
            let element = b.load(pointer, mask, None, Access::PLAIN);
            let (stops, done) = (b.compare(search.stop, element, value), b.compare(Comparison::Eq, span, zero));
            let (before, next) = (b.or(stops, done), b.add(middle, one));
            [b.select(before, ends[0], next), b.select(before, middle, ends[1])][..].into()
        };
        let ends: Values = [zero, length].iter().map(|&end| b.broadcast_to(end, &shape)).collect();
        let ends = match search.length.as_constant().map(|length| i64::BITS - length.leading_zeros()) {
            Some(steps @ ..=MOST_UNROLLED) => (0..steps).fold(ends, |ends, _| halve(b, &ends)),
            _ => {
                // As many steps as the length has bits.
                let (spare, bits) = (b.unary(UnaryOp::LeadingZeros, length), b.int(dtype, dtype.bits()));
                b.for_loop([spare, bits, one], &ends, |b, _, ends| halve(b, ends))
            }
        };
        b.cast(ends[0], DType::I64)
    }
}

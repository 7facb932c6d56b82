//! A function in; out, one whose only accesses to windows are those that the target makes by itself.

use smallvec::smallvec;

use super::replace::replace_insts;
use crate::*;

/// Replaces each access to a window by a masked one, unless `keep` holds of the window and of its tile's type. The
/// window's values are those of the function that was given, or stand for loads that were replaced. The result wants
/// simplifying, which takes the lanes' offsets out of loops.
pub fn expand_windows(function: Function, keep: impl Fn(&Window, &Type) -> bool) -> Function {
    replace_insts(function, |b, inst| match inst.op {
        Op::LoadWindow { ref window, padding } if !keep(window, b.ty(inst.results[0])) => {
            let ty = b.ty(inst.results[0]).clone();
            let (pointer, mask) = lanes(b, window, &ty);
            let other = b.constant(padding.value(ty.dtype()));
            Some(smallvec![b.load(pointer, Some(mask), Some(other), Access::PLAIN)])
        }
        Op::StoreWindow { ref window, value } if !keep(window, b.ty(value)) => {
            let ty = b.ty(value).clone();
            let (pointer, mask) = lanes(b, window, &ty);
            b.store(pointer, value, Some(mask), Access::PLAIN);
            Some(Values::new())
        }
        _ => None,
    })
}

/// Each lane's address, and whether it lies inside the tensor. Only the scalar `corner` depends on the offsets.
fn lanes(b: &mut Builder, window: &Window, ty: &Type) -> (ValueId, ValueId) {
    let (unit, last) = (Window::ALIGNMENT / ty.dtype().bytes(), ty.rank() - 1);
    let strides: Values = window.strides.iter().map(|&stride| multiple_of(b, stride, unit)).collect();
    let mut offsets = window.offsets.clone();
    offsets[last] = multiple_of(b, offsets[last], unit);

    let mut corner = multiple_of(b, window.base, Window::ALIGNMENT);
    for (axis, &offset) in offsets.iter().enumerate() {
        corner = advance(b, corner, offset, strides.get(axis));
    }
    let (mut pointer, mut mask) = (corner, b.constant(Scalar::bool(true)));
    for (axis, (&offset, &extent)) in offsets.iter().zip(&window.extents).enumerate() {
        let index = b.index_along(&ty.shape, Axis(axis));
        pointer = advance(b, pointer, index, strides.get(axis));
        let place = b.add(offset, index);
        let inside = is_within(b, place, extent);
        mask = b.and(mask, inside);
    }
    (pointer, mask)
}

fn multiple_of(b: &mut Builder, scalar: ValueId, figure: u32) -> ValueId {
    b.value(Op::Hint(HintKind::MultipleOf, smallvec![figure], scalar), b.ty(scalar).clone())
}

fn advance(b: &mut Builder, pointer: ValueId, count: ValueId, stride: Option<&ValueId>) -> ValueId {
    let Some(&stride) = stride else { return b.offset(pointer, count) };
    let count = b.cast(count, DType::I64);
    let elements = b.mul(count, stride);
    b.offset(pointer, elements)
}

/// Read as unsigned, a place that is negative or has wrapped is beyond every extent.
fn is_within(b: &mut Builder, place: ValueId, extent: ValueId) -> ValueId {
    let zero = b.int(DType::I32, 0);
    let extent = b.max(extent, zero);
    let [place, extent] = [place, extent].map(|value| b.bitcast(value, DType::U32));
    b.compare(Comparison::Lt, place, extent)
}

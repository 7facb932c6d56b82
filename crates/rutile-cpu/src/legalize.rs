//! Tile IR in; out, tile IR in which only `Gather` moves lanes along an axis, and `Print` is a call of C's `printf`.

use rutile_ir::passes::replace_insts;
use rutile_ir::{Axis, Builder, Comparison, DType, Function, Op, Shape, ValueId, Values};

/// Afterwards each `Print` has a 64-bit value, and its whole format for a label.
pub fn spell_prints(function: Function) -> Function {
    replace_insts(function, |b, inst| {
        let Op::Print(ref printed, value) = inst.op else { return None };
        let format = printed.c_format(value.map(|value| b.ty(value)));
        let value = match value {
            Some(value) => b.printable(printed, value),
            None => b.int(DType::I64, 0),
        };
        b.print(format, Some(value), false);
        Some(Values::new())
    })
}

/// Afterwards there is no `Slice` or `Concat`, and no `Gather` along an axis of extent 1.
pub fn gather_moves(function: Function) -> Function {
    replace_insts(function, |b, inst| {
        let shape = b.ty(*inst.results.first()?).shape.clone();
        let moved = match inst.op {
            Op::Gather { source, index, axis } if b.ty(source).shape[axis.0] == 1 => {
                gather(b, source, index, axis, &shape)
            }
            Op::Slice(source, axis, start) => {
                let (index, start) = (b.index_along(&shape, axis), b.int(DType::I32, start));
                let index = b.add(index, start);
                gather(b, source, index, axis, &shape)
            }
            Op::Concat(first, second, axis) => {
                let (index, border) = (b.index_along(&shape, axis), b.int(DType::I32, b.ty(first).shape[axis.0]));
                let (is_first, beyond) = (b.compare(Comparison::Lt, index, border), b.sub(index, border));
                let (first, second) = (gather(b, first, index, axis, &shape), gather(b, second, beyond, axis, &shape));
                b.select(is_first, first, second)
            }
            _ => return None,
        };
        Some(Values::from_slice(&[moved]))
    })
}

fn gather(b: &mut Builder, source: ValueId, index: ValueId, axis: Axis, shape: &Shape) -> ValueId {
    if b.ty(source).shape[axis.0] == 1 {
        return b.broadcast_to(source, shape);
    }
    let index = b.broadcast_to(index, shape);
    b.gather(source, index, axis)
}

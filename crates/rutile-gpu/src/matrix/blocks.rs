//! From a window to the tensor map through which it is copied, a block at a time.

use rutile_ir::{BinaryOp, DType, Definition, Function, GpuArch, Op, Scalar, Type, ValueId, Window};

use super::Scene;
use super::storage::{MIN_ROW_BYTES, Storage};
use crate::thread::{Formula, TensorMap};

/// A limit of `cuTensorMapEncodeTiled`.
const MAX_BLOCK_ROWS: u32 = 256;

/// A swizzle repeats after this many rows.
const MIN_BLOCK_ROWS: u32 = 8;

/// A formula is a tree, so this bounds its size however its values share operands.
const MAX_FORMULA_DEPTH: u32 = 8;

/// For loading a tile that is to lie as `storage`, whose rows run along its last axis. Its padding is not copied.
pub fn map(scene: Scene, window: &Window, ty: &Type, storage: &Storage) -> Option<TensorMap> {
    let (function, GpuArch::Nvidia(capability)) = (scene.function, scene.target.arch) else { return None };
    let [ref outer @ .., rows, columns] = ty.shape[..] else { return None };
    let (row_bytes, element_bytes) = (storage.row_bytes, ty.dtype().bytes());
    let fits = capability >= 90
        && outer.iter().all(|&extent| extent == 1)
        && rows.is_multiple_of(if rows > MAX_BLOCK_ROWS { MAX_BLOCK_ROWS } else { MIN_BLOCK_ROWS })
        && (columns * element_bytes).is_multiple_of(row_bytes)
        && row_bytes >= MIN_ROW_BYTES;
    let formulas =
        |values: &[ValueId]| values.iter().rev().map(|&value| formula(function, value, 0)).collect::<Option<_>>();
    fits.then_some(TensorMap {
        element_bytes,
        base: formula(function, window.base, 0)?,
        extents: formulas(&window.extents)?,
        strides: formulas(&window.strides)?,
        block: [row_bytes / element_bytes, rows.min(MAX_BLOCK_ROWS)].into_iter().chain(outer.iter().copied()).collect(),
        swizzle_bytes: row_bytes,
        is_written: false,
    })
}

/// The column and the row at which each block starts.
pub fn corners(map: &TensorMap, ty: &Type) -> Vec<[u32; 2]> {
    let along = |axis: usize| (0..ty.shape[ty.rank() - 1 - axis]).step_by(map.block[axis] as usize);
    along(0).flat_map(|column| along(1).map(move |row| [column, row])).collect()
}

/// A map none of whose blocks has rows of both halves of the tile.
pub fn halved(map: &TensorMap, ty: &Type) -> Option<TensorMap> {
    let (mut map, half) = (map.clone(), ty.shape[ty.rank() - 2] / 2);
    map.block[1] = map.block[1].min(half);
    (map.block[1].is_multiple_of(MIN_BLOCK_ROWS) && half.is_multiple_of(map.block[1])).then_some(map)
}

/// An integer or a pointer as a function of the arguments alone.
fn formula(function: &Function, value: ValueId, depth: u32) -> Option<Formula> {
    let ty = function.ty(value);
    if depth > MAX_FORMULA_DEPTH || ty.dtype().is_float() {
        return None;
    }
    if let Definition::Param(index) = function[value].definition {
        return Some(Formula::Param(index, ty.dtype()));
    }
    let inner = |operand| formula(function, operand, depth + 1);
    match *function.defining_op(value)? {
        Op::Const(scalar) => Some(Formula::Const(scalar)),
        Op::Hint(_, _, operand) => inner(operand),
        Op::Cast(operand) | Op::Bitcast(operand) => Some(Formula::Cast(Box::new(inner(operand)?), ty.dtype())),
        Op::Binary(op, a, b) => Formula::binary(op, inner(a)?, inner(b)?),
        Op::Offset(pointer, count) => {
            let size = Formula::Const(Scalar::int(DType::U64, ty.element.pointee()?.bytes()));
            let bytes = Formula::binary(BinaryOp::Mul, size, Formula::Cast(Box::new(inner(count)?), DType::U64))?;
            Formula::binary(BinaryOp::Add, inner(pointer)?, bytes)
        }
        _ => None,
    }
}

//! Tile IR in, tile IR out, in which a loop carries a scalar in place of a tile that only ever moves as a whole.
//!
//! `pointers += step` becomes `pointers = first + moved; moved += step`, so the tile needs no scratch and its
//! strides stay in sight.

use rutile_ir::{BinaryOp, BlockId, Builder, DType, Definition, Function, InstId, Op, Type, Value, ValueId};

pub fn carry_scalars(function: Function) -> Function {
    let mut loops = Vec::new();
    collect_loops(&function, function.body, &mut loops);
    let mut builder = Builder::resume(function);
    for (parent, inst) in loops {
        for slot in 0..builder.function()[inst].results.len() {
            rewrite(&mut builder, parent, inst, slot);
        }
    }
    builder.finish()
}

/// Inner loops come first, so that their results show the loops around them how far the tile moved.
fn collect_loops(function: &Function, block: BlockId, loops: &mut Vec<(BlockId, InstId)>) {
    for &inst in &function[block].insts {
        function[inst].op.blocks().into_iter().for_each(|nested| collect_loops(function, nested, loops));
        if matches!(function[inst].op, Op::For { .. } | Op::While { .. }) {
            loops.push((block, inst));
        }
    }
}

fn splatted(function: &Function, mut tile: ValueId) -> Option<ValueId> {
    loop {
        tile = match *function.defining_op(tile)? {
            Op::Splat(scalar) => return Some(scalar),
            Op::Broadcast(a) | Op::ExpandDims(a, _) => a,
            _ => return None,
        };
    }
}

/// The scalars that are added to `start`, or subtracted, to make `end`.
fn moves(function: &Function, start: ValueId, mut end: ValueId) -> Option<Vec<(BinaryOp, ValueId)>> {
    let mut moves = Vec::new();
    while end != start {
        let (op, tile, amount) = match *function.defining_op(end)? {
            Op::Binary(BinaryOp::Add, a, b) if splatted(function, a).is_some() => (BinaryOp::Add, b, a),
            Op::Offset(a, b) => (BinaryOp::Add, a, b),
            Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) => (op, a, b),
            _ => return None,
        };
        moves.push((op, splatted(function, amount)?));
        end = tile;
    }
    Some(moves)
}

fn rewrite(builder: &mut Builder, parent: BlockId, inst: InstId, slot: usize) {
    let function = builder.function();
    let (first, body, takers) = match &function[inst].op {
        Op::For { initial, body, .. } => (initial[slot], *body, vec![(*body, slot + 1)]),
        Op::While { initial, test, body } => (initial[slot], *body, vec![(*body, slot), (*test, slot)]),
        _ => return,
    };
    let ty = function.ty(first);
    if ty.is_scalar() || ty.dtype().is_float() {
        return;
    }
    let Some(moves) = moves(function, function[body].params[takers[0].1], function[body].yields[slot]) else { return };
    let dtype = if ty.is_pointer() { DType::I64 } else { ty.dtype() };
    let new_scalar = |builder: &mut Builder, definition| {
        builder.function_mut().values.push(Value { ty: Type::scalar(dtype), definition })
    };

    for &(block, index) in &takers {
        let moved = new_scalar(builder, Definition::BlockParam(block, index));
        let tile = std::mem::replace(&mut builder.function_mut()[block].params[index], moved);
        insert(builder, block, 0, |builder| redefine(builder, tile, first, moved));
    }
    let moved = builder.function()[body].params[takers[0].1];
    builder.enter(body);
    let next = moves.into_iter().fold(moved, |moved, (op, amount)| {
        let amount = builder.cast(amount, dtype);
        builder.binary(op, moved, amount)
    });
    builder.leave();
    builder.function_mut()[body].yields[slot] = next;

    let at = builder.function()[parent].insts.iter().position(|&other| other == inst).unwrap_or(0);
    let moved = new_scalar(builder, Definition::Result(inst, slot));
    let tile = std::mem::replace(&mut builder.function_mut()[inst].results[slot], moved);
    insert(builder, parent, at + 1, |builder| redefine(builder, tile, first, moved));
    let zero = insert(builder, parent, at, |builder| builder.int(dtype, 0));
    if let Op::For { initial, .. } | Op::While { initial, .. } = &mut builder.function_mut()[inst].op {
        initial[slot] = zero;
    }
}

/// Builds instructions before the one at `at`.
fn insert<T>(builder: &mut Builder, block: BlockId, at: usize, build: impl FnOnce(&mut Builder) -> T) -> T {
    let rest = builder.function_mut()[block].insts.split_off(at);
    builder.enter(block);
    let built = build(builder);
    builder.leave();
    builder.function_mut()[block].insts.extend(rest);
    built
}

/// Makes `tile` the result of a new instruction that moves `first`, so that none of its uses need change.
fn redefine(builder: &mut Builder, tile: ValueId, first: ValueId, moved: ValueId) {
    let sum = if builder.ty(first).is_pointer() { builder.offset(first, moved) } else { builder.add(first, moved) };
    let function = builder.function_mut();
    function[tile].definition = function[sum].definition;
    if let Definition::Result(inst, _) = function[sum].definition {
        function[inst].results[0] = tile;
    }
}

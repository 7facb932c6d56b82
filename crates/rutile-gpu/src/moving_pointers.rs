//! A function in; out, one whose loops carry a scalar distance instead of each tile of pointers that moves as a whole.
//!
//! A carried tile takes two registers and an addition for each address. One that stands still can be recomputed in any
//! layout, and its addresses that lie a constant apart share their registers.

use rutile_ir::{BlockId, Builder, DType, Function, InstId, Op, Type, ValueId, passes};

use crate::edit::{insert, replace_uses};

pub fn fix(function: Function) -> Function {
    let mut loops = Vec::new();
    find(&function, function.body, &mut loops);
    if loops.is_empty() {
        return function;
    }
    let mut builder = Builder::resume(function);
    for (block, inst, slot) in loops {
        carry_distance(&mut builder, block, inst, slot);
    }
    passes::simplify(builder.finish())
}

/// The scalar count by which each trip moves the carried value `slot`, if that is a tile of pointers.
fn step(function: &Function, body: BlockId, slot: usize) -> Option<ValueId> {
    let Op::Offset(pointer, count) = *function.defining_op(function[body].yields[slot])? else { return None };
    let Op::Splat(count) = *function.defining_op(count)? else { return None };
    (pointer == function[body].params[slot + 1]).then_some(count)
}

fn find(function: &Function, block: BlockId, found: &mut Vec<(BlockId, InstId, usize)>) {
    for &inst in &function[block].insts {
        if let Op::For { ref initial, body, .. } = function[inst].op {
            found.extend(
                (0..initial.len()).filter(|&slot| step(function, body, slot).is_some()).map(|slot| (block, inst, slot)),
            );
        }
        function[inst].op.blocks().into_iter().for_each(|nested| find(function, nested, found));
    }
}

fn carry_distance(builder: &mut Builder, block: BlockId, inst: InstId, slot: usize) {
    let Op::For { ref initial, body, .. } = builder.function()[inst].op else { return };
    let Some(count) = step(builder.function(), body, slot) else { return };
    let (first, result) = (initial[slot], builder.function()[inst].results[slot]);
    let (carried, place) = (
        builder.function()[body].params[slot + 1],
        builder.function()[block].insts.iter().position(|&own| own == inst),
    );
    let place = place.expect("the block holds the loop");

    // The two values become the distance, and what read them reads the tile moved by it.
    for (distance, block, place) in [(carried, body, 0), (result, block, place + 1)] {
        builder.function_mut()[distance].ty = Type::scalar(DType::I64);
        let (tile, definition) = insert(builder, block, place, |builder| builder.offset(first, distance));
        replace_uses(builder.function_mut(), distance, tile, &definition);
    }
    let end = builder.function()[body].insts.len();
    let (next, _) = insert(builder, body, end, |builder| {
        let count = builder.cast(count, DType::I64);
        builder.add(carried, count)
    });
    let (zero, _) = insert(builder, block, place, |builder| builder.int(DType::I64, 0));
    let function = builder.function_mut();
    function[body].yields[slot] = next;
    if let Op::For { initial, .. } = &mut function[inst].op {
        initial[slot] = zero;
    }
}

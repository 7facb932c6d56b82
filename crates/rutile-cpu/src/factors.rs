//! Tile IR in, tile IR out, in which each matrix product has types that the machine multiplies.
//!
//! Other operands are widened first, which is exact, and so happens while they are packed.

use rutile_ir::{BlockId, Builder, DType, Definition, Function, InstId, Op};

use crate::machine::Machine;

pub fn widen_factors(function: Function, machine: Machine) -> Function {
    let body = function.body;
    let mut builder = Builder::resume(function);
    block(&mut builder, body, machine);
    builder.finish()
}

fn block(builder: &mut Builder, id: BlockId, machine: Machine) {
    builder.enter(id);
    for inst in std::mem::take(&mut builder.function_mut()[id].insts) {
        builder.function()[inst].op.blocks().into_iter().for_each(|nested| block(builder, nested, machine));
        if !widen(builder, inst, machine) {
            builder.function_mut()[id].insts.push(inst);
        }
    }
    builder.leave();
}

/// Builds a wider product in the place of one that needs it.
fn widen(builder: &mut Builder, inst: InstId, machine: Machine) -> bool {
    let Op::Dot { a, b, acc, precision } = builder.function()[inst].op else { return false };
    let (dtype, result) = (builder.dtype(a), builder.function()[inst].results[0]);
    let &[.., depth, columns] = &builder.ty(b).shape[..] else { return false };
    if dtype.bits() >= 32 || machine.grouped(dtype, depth, columns).is_some() {
        return false;
    }
    builder.location = builder.function()[inst].location;
    let wide = if dtype.is_float() { DType::F32 } else { DType::I32 };
    let [a, b, acc] = [a, b, acc].map(|operand| builder.cast(operand, wide));
    let sum = builder.dot(a, b, acc, precision);
    let sum = builder.cast(sum, builder.dtype(result));
    // The old result moves to the new instruction, so that none of its uses need change.
    let function = builder.function_mut();
    function[result].definition = function[sum].definition;
    if let Definition::Result(last, _) = function[sum].definition {
        function[last].results[0] = result;
    }
    true
}

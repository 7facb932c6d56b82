//! Turns `dot(a, b, 0) + c` into `dot(a, b, c)`, which a product's freedom to add in any order allows.

use cranelift_entity::SecondaryMap;

use crate::analysis::count_uses;
use crate::*;

/// Each such sum becomes the product, whose old instruction is left dead. Gives whether there was one.
pub fn fold_sums(function: &mut Function) -> bool {
    if !function.insts.values().any(|inst| matches!(inst.op, Op::Dot { .. })) {
        return false;
    }
    fold_in(function, function.body, &count_uses(function))
}

fn fold_in(function: &mut Function, block: BlockId, uses: &SecondaryMap<ValueId, u32>) -> bool {
    // Only this block's, since a product that moved into a loop would be done again on each trip.
    let (mut products, mut folded) = (SecondaryMap::<ValueId, Option<InstId>>::new(), false);
    for inst in function[block].insts.clone() {
        for nested in function[inst].op.blocks() {
            folded |= fold_in(function, nested, uses);
        }
        match function[inst].op {
            // A matrix unit keeps few bits of a sum of 8-bit floats' products, so authors add outside it on purpose.
            Op::Dot { a, acc, .. } if !function.ty(a).dtype().is_fp8() => {
                let (result, from_zero) =
                    (function[inst].results[0], function.constant(acc).is_some_and(|acc| acc.as_f64() == 0.0));
                products[result] = (from_zero && uses[result] == 1).then_some(inst);
            }
            Op::Binary(BinaryOp::Add, left, right) => {
                let Some((product, addend)) = products[right].zip(Some(left)).or(products[left].zip(Some(right)))
                else {
                    continue;
                };
                if let Op::Dot { a, b, precision, .. } = function[product].op {
                    function[inst].op = Op::Dot { a, b, acc: addend, precision };
                    function[inst].location = function[product].location;
                    folded = true;
                }
            }
            _ => {}
        }
    }
    folded
}

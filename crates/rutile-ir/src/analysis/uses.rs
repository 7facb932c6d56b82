//! A function in; out, how often each value is an operand or is yielded.

use cranelift_entity::SecondaryMap;

use crate::*;

pub(crate) fn count_uses(function: &Function) -> SecondaryMap<ValueId, u32> {
    let mut uses = SecondaryMap::new();
    function.walk(function.body, &mut |inst| {
        let op = &function[inst].op;
        let yields = op.blocks().into_iter().flat_map(|block| function[block].yields.iter().copied());
        op.operands().into_iter().chain(yields).for_each(|value| uses[value] += 1);
    });
    uses
}

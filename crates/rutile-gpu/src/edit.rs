//! Changes in the middle of a function, for the passes that rearrange loops.

use rutile_ir::{BlockId, Builder, Function, InstId, ValueId};

/// Builds a value at a place in a block. Also gives the instructions that it took.
pub fn insert(
    builder: &mut Builder,
    block: BlockId,
    place: usize,
    build: impl FnOnce(&mut Builder) -> ValueId,
) -> (ValueId, Vec<InstId>) {
    let later = builder.function_mut()[block].insts.split_off(place);
    builder.enter(block);
    let value = build(builder);
    builder.leave();
    let insts = &mut builder.function_mut()[block].insts;
    let added = insts[place..].to_vec();
    insts.extend(later);
    (value, added)
}

/// Has all but the instructions `spared` read `new` in place of `old`.
pub fn replace_uses(function: &mut Function, old: ValueId, new: ValueId, spared: &[InstId]) {
    let replace = |value: ValueId| if value == old { new } else { value };
    for (_, reader) in function.insts.iter_mut().filter(|(id, _)| !spared.contains(id)) {
        reader.op.map_operands(replace);
    }
    function.blocks.values_mut().flat_map(|block| &mut block.yields).for_each(|value| *value = replace(*value));
}

//! The walk that the simple passes share: it lets a pass build something else in the place of an instruction.

use rustc_hash::FxHashMap;

use crate::*;

/// Offers each instruction to `replace`, after those of its blocks and with its operands already replaced. `replace`
/// builds and gives the values that stand for its results, or builds nothing and gives `None` to keep it.
pub fn replace_insts(function: Function, replace: impl FnMut(&mut Builder, &Inst) -> Option<Values>) -> Function {
    let body = function.body;
    let mut replacer = Replacer { builder: Builder::resume(function), replaced: FxHashMap::default(), replace };
    replacer.block(body);
    replacer.builder.finish()
}

struct Replacer<F> {
    builder: Builder,
    replaced: FxHashMap<ValueId, ValueId>,
    replace: F,
}

impl<F: FnMut(&mut Builder, &Inst) -> Option<Values>> Replacer<F> {
    fn block(&mut self, block: BlockId) {
        self.builder.enter(block);
        for id in std::mem::take(&mut self.builder.function_mut()[block].insts) {
            let mut inst = self.builder.function()[id].clone();
            inst.op.map_operands(|value| *self.replaced.get(&value).unwrap_or(&value));
            for nested in inst.op.blocks() {
                self.block(nested);
            }
            self.builder.location = inst.location;
            if let Some(values) = (self.replace)(&mut self.builder, &inst) {
                self.replaced.extend(inst.results.into_iter().zip(values));
            } else {
                let function = self.builder.function_mut();
                function[id] = inst;
                function[block].insts.push(id);
            }
        }
        for value in &mut self.builder.function_mut()[block].yields {
            *value = *self.replaced.get(value).unwrap_or(value);
        }
        self.builder.leave();
    }
}

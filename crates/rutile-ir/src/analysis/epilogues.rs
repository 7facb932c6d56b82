//! A function in; out, the stores that put away the result of a loop of products and that nothing in the program awaits.
//!
//! A back end may let such a store run on while the program starts its next tile, or ends.

use super::Effects;
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epilogue {
    /// No product comes after it.
    Last,
    /// It is in a loop whose products all lie in inner loops.
    Repeated,
}

pub fn epilogues(function: &Function, effects: &Effects) -> Vec<(InstId, Epilogue)> {
    let (mut search, mut accesses) = (Search { function, found: Vec::new() }, Vec::new());
    let mut may_signal = false;
    function.walk(function.body, &mut |inst| {
        let op = &function[inst].op;
        may_signal |= op.polls() || matches!(op, Op::Assembly(..));
        accesses.extend(op.writes_through().or(op.reads_through()).map(|pointer| (inst, pointer)));
    });
    if may_signal {
        return Vec::new();
    }
    search.scope(function.body, Epilogue::Last);
    let is_alone = |&(store, _): &(InstId, Epilogue)| {
        let meets = |pointer| function[store].op.writes_through().is_some_and(|own| effects.may_overlap(own, pointer));
        accesses.iter().all(|&(other, pointer)| other == store || !meets(pointer))
    };
    search.found.into_iter().filter(is_alone).collect()
}

/// What the function's body or a loop's holds, in its branches too.
#[derive(Default)]
struct Contents {
    has_own_products: bool,
    has_looped_products: bool,
    /// Those after the last product.
    stores: Vec<InstId>,
}

struct Search<'a> {
    function: &'a Function,
    found: Vec<(InstId, Epilogue)>,
}

impl Search<'_> {
    /// Gives whether the block has any product.
    fn scope(&mut self, block: BlockId, kind: Epilogue) -> bool {
        let mut contents = Contents::default();
        self.gather(block, &mut contents);
        if contents.has_looped_products && (kind == Epilogue::Last || !contents.has_own_products) {
            self.found.extend(contents.stores.into_iter().map(|store| (store, kind)));
        }
        contents.has_own_products || contents.has_looped_products
    }

    fn gather(&mut self, block: BlockId, contents: &mut Contents) {
        for &inst in &self.function[block].insts {
            match self.function[inst].op {
                Op::Store { .. } | Op::StoreWindow { .. } => contents.stores.push(inst),
                Op::Dot { .. } => (contents.has_own_products, contents.stores) = (true, Vec::new()),
                Op::If { then, otherwise, .. } => {
                    [then, otherwise].into_iter().for_each(|arm| self.gather(arm, contents))
                }
                ref op => {
                    for body in op.blocks() {
                        if self.scope(body, Epilogue::Repeated) {
                            (contents.has_looped_products, contents.stores) = (true, Vec::new());
                        }
                    }
                }
            }
        }
    }
}

//! Where each instruction and value of a function stands, and the part of the function that some instructions need.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;
use rutile_ir::{BlockId, Definition, Function, InstId, Op, ValueId, Values};

pub struct Outline<'a> {
    function: &'a Function,
    /// In the order of the text.
    pub insts: Vec<InstId>,
    places: SecondaryMap<InstId, Option<(BlockId, usize)>>,
    owners: SecondaryMap<BlockId, Option<InstId>>,
    /// The instructions that read each value, once for each time they do. `None` is a block that yields it.
    pub users: SecondaryMap<ValueId, Vec<Option<InstId>>>,
}

impl<'a> Outline<'a> {
    pub fn of(function: &'a Function) -> Self {
        let (places, owners, users) = Default::default();
        let mut outline = Outline { function, insts: Vec::new(), places, owners, users };
        outline.visit(function.body);
        outline
    }

    fn visit(&mut self, block: BlockId) {
        let function = self.function;
        for &inst in &function[block].insts {
            self.places[inst] = Some((block, self.insts.len()));
            self.insts.push(inst);
            function[inst].op.operands().into_iter().for_each(|operand| self.users[operand].push(Some(inst)));
            for nested in function[inst].op.blocks() {
                self.owners[nested] = Some(inst);
                self.visit(nested);
            }
        }
        function[block].yields.iter().for_each(|&value| self.users[value].push(None));
    }

    pub fn block_of(&self, inst: InstId) -> BlockId {
        self.places[inst].expect("the body reaches the instruction").0
    }

    /// It grows in the order of the text.
    pub fn rank(&self, inst: InstId) -> usize {
        self.places[inst].expect("the body reaches the instruction").1
    }

    pub fn owner(&self, block: BlockId) -> Option<InstId> {
        self.owners[block]
    }

    /// The instruction, and those that hold it from the innermost out.
    pub fn around(&self, inst: InstId) -> impl Iterator<Item = InstId> {
        std::iter::successors(Some(inst), |&inner| self.owners[self.block_of(inner)])
    }

    pub fn definer(&self, value: ValueId) -> Option<InstId> {
        if let Definition::Result(inst, _) = self.function[value].definition { Some(inst) } else { None }
    }

    pub fn home(&self, value: ValueId) -> BlockId {
        match self.function[value].definition {
            Definition::Result(inst, _) => self.block_of(inst),
            Definition::BlockParam(block, _) => block,
            Definition::Param(_) => self.function.body,
        }
    }

    /// All that `roots` need, given what each instruction without blocks `reads`.
    pub fn slice(&self, roots: impl IntoIterator<Item = InstId>, reads: impl Fn(InstId) -> Values) -> Slice {
        let function = self.function;
        let mut slice = Slice::default();
        let (mut insts, mut values): (Vec<InstId>, Vec<ValueId>) = (roots.into_iter().collect(), Vec::new());
        loop {
            if let Some(inst) = insts.pop() {
                if slice.insts.insert(inst) {
                    insts.extend(self.owners[self.block_of(inst)]);
                    match function[inst].op {
                        Op::If { condition, .. } => values.push(condition),
                        Op::For { start, stop, step, .. } => values.extend([start, stop, step]),
                        Op::While { test, .. } => values.extend(&function[test].yields),
                        ref op => values.extend(
                            op.blocks().iter().flat_map(|&block| &function[block].yields).copied().chain(reads(inst)),
                        ),
                    }
                }
            } else if let Some(value) = values.pop() {
                let Some((inst, slot)) = self.source(value) else { continue };
                insts.push(inst);
                if let Some(slot) = slot.filter(|&slot| slice.slots.insert((inst, slot))) {
                    values.extend(merged(function, inst).iter().map(|values| values[slot]));
                }
            } else {
                return slice;
            }
        }
    }

    /// The instruction that gives a value, and its place among those that the instruction merges, if it is one.
    fn source(&self, value: ValueId) -> Option<(InstId, Option<usize>)> {
        let (inst, slot) = match self.function[value].definition {
            Definition::Param(_) => return None,
            Definition::Result(inst, slot) => (inst, Some(slot)),
            Definition::BlockParam(block, place) => {
                let inst = self.owners[block]?;
                (inst, place.checked_sub(matches!(self.function[inst].op, Op::For { .. }).into()))
            }
        };
        Some((inst, slot.filter(|_| !merged(self.function, inst).is_empty())))
    }
}

/// The lists of values that flow into the results of a branch or a loop.
fn merged(function: &Function, inst: InstId) -> Vec<&[ValueId]> {
    match &function[inst].op {
        Op::If { then, otherwise, .. } => vec![&function[*then].yields, &function[*otherwise].yields],
        Op::For { initial, body, .. } | Op::While { initial, body, .. } => vec![initial, &function[*body].yields],
        _ => Vec::new(),
    }
}

#[derive(Default)]
pub struct Slice {
    pub insts: EntitySet<InstId>,
    /// The values that branches and loops merge.
    slots: FxHashSet<(InstId, usize)>,
}

impl Slice {
    /// The function without the rest. Values keep their ids, so what analyses say of the whole holds of it too. Their
    /// definitions' places go stale, and an instruction may name operands that it does not read and nothing defines.
    pub fn cut(&self, function: &Function) -> Function {
        let mut part = function.clone();
        part.blocks.values_mut().for_each(|block| block.insts.retain(|&inst| self.insts.contains(inst)));
        for inst in self.insts.iter().filter(|&inst| !merged(function, inst).is_empty()) {
            let thin = |values: &mut Values, fixed: usize| {
                let is_kept = |place: usize| place < fixed || self.slots.contains(&(inst, place - fixed));
                *values =
                    values.iter().enumerate().filter(|(place, _)| is_kept(*place)).map(|(_, &value)| value).collect();
            };
            thin(&mut part[inst].results, 0);
            if let Op::For { initial, .. } | Op::While { initial, .. } = &mut part[inst].op {
                thin(initial, 0);
            }
            let op = &function[inst].op;
            for block in op.blocks() {
                thin(&mut part[block].params, matches!(op, Op::For { .. }).into());
                thin(&mut part[block].yields, matches!(op, Op::While { test, .. } if *test == block).into());
            }
        }
        part
    }
}

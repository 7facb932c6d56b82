//! Finds which code is live, and the region in which each pure instruction runs.
//!
//! This is global code motion (Click, PLDI 1995) on a tree: an instruction goes between the region that has its
//! operands and the one that holds all its uses, outside as many loops as possible and otherwise as deep as possible.

use cranelift_entity::SecondaryMap;

use super::{Code, ConstructId, Definition, Flow, Item, Node, ROOT, RegionId, RegionKind};

/// In regions. Leaving a larger one saves next to nothing of its time, and values that live through all of it take
/// LLVM's register allocator a time that grows with the square of the size.
const LARGEST_LEFT: usize = 400;

#[derive(Default)]
pub(super) struct Placement {
    pub live: SecondaryMap<Node, bool>,
    pub live_constructs: SecondaryMap<ConstructId, bool>,
    /// A pure instruction that only cold regions use has no home, and each of them computes it for itself.
    pub homes: SecondaryMap<Node, Option<RegionId>>,
}

struct Search<'a> {
    code: &'a Code,
    placement: Placement,
    pending: Vec<Node>,
}

pub(super) fn place(code: &Code) -> Placement {
    let mut search = Search { code, placement: Placement::default(), pending: Vec::new() };
    search.mark_effects(ROOT);
    while let Some(node) = search.pending.pop() {
        search.mark_operands(node);
    }
    // Operands come before their users, so by now `homes` spans all the uses of each instruction in turn.
    for (node, data) in code.nodes.iter().rev() {
        if let (Definition::Pure(instruction), Some(latest)) = (&data.definition, search.placement.homes[node]) {
            let mut home = latest;
            while code.regions[home].loops > code.regions[data.earliest].loops
                && code.regions[home].size <= LARGEST_LEFT
            {
                home = code.regions[home].parent.unwrap_or(ROOT);
            }
            search.placement.homes[node] = Some(home);
            instruction.operands.iter().for_each(|&operand| search.mark_use(operand, home));
        }
    }
    search.placement
}

impl Search<'_> {
    fn mark(&mut self, node: Node) {
        if !std::mem::replace(&mut self.placement.live[node], true) {
            self.pending.push(node);
        }
    }

    fn mark_use(&mut self, node: Node, mut region: RegionId) {
        self.mark(node);
        let regions = &self.code.regions;
        if regions[region].kind == RegionKind::Cold {
            return;
        }
        let mut other = self.placement.homes[node].unwrap_or(region);
        while other != region {
            let deeper = if regions[other].depth > regions[region].depth { &mut other } else { &mut region };
            *deeper = regions[*deeper].parent.unwrap_or(ROOT);
        }
        self.placement.homes[node] = Some(region);
    }

    fn mark_effects(&mut self, region: RegionId) {
        let code = self.code;
        for item in &code.regions[region].items {
            match *item {
                Item::Read(_) => {}
                Item::Effect(node) => self.mark(node),
                Item::Exit { condition, .. } => {
                    self.mark_use(condition, region);
                    self.mark_construct(code.regions[region].owner);
                }
                Item::Construct(construct) => match code.constructs[construct].flow {
                    Flow::Branch(arms) => arms.into_iter().for_each(|arm| self.mark_effects(arm)),
                    Flow::Loop { body, .. } => self.mark_effects(body),
                },
            }
        }
    }

    /// Marks a construct and those around it.
    fn mark_construct(&mut self, mut next: Option<ConstructId>) {
        while let Some(id) = next.filter(|&id| !self.placement.live_constructs[id]) {
            self.placement.live_constructs[id] = true;
            let construct = &self.code.constructs[id];
            let tested_in = if let Flow::Loop { body, .. } = construct.flow { body } else { construct.region };
            self.mark_use(construct.condition, tested_in);
            next = self.code.regions[construct.region].owner;
        }
    }

    fn mark_yield(&mut self, region: RegionId, index: usize) {
        self.mark_use(self.code.regions[region].yields[index], region);
        self.mark_construct(self.code.regions[region].owner);
    }

    fn mark_operands(&mut self, node: Node) {
        let code = self.code;
        let data = &code.nodes[node];
        match &data.definition {
            Definition::Constant(_) | Definition::Literal(_) => {}
            Definition::Pure(instruction) => instruction.operands.iter().for_each(|&operand| self.mark(operand)),
            Definition::Pinned(instruction) => {
                instruction.operands.iter().for_each(|&operand| self.mark_use(operand, data.earliest));
                self.mark_construct(code.regions[data.earliest].owner);
            }
            &Definition::Carried(construct, index) | &Definition::Result(construct, index) => {
                match &code.constructs[construct].flow {
                    Flow::Branch(arms) => arms.iter().for_each(|&arm| self.mark_yield(arm, index)),
                    Flow::Loop { initial, body, .. } => {
                        self.mark_yield(*body, index);
                        if matches!(data.definition, Definition::Carried(..)) {
                            self.mark_use(initial[index], code.constructs[construct].region);
                        }
                    }
                }
            }
        }
    }
}

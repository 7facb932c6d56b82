//! A builder for the body of one LLVM function, which does the cheap part of optimisation as it goes.
//!
//! Control flow is a tree of regions. Accesses to memory are pinned to the region in which they were built. Pure
//! instructions belong to no region: equal ones are shared, and printing drops the unused and puts the rest in the
//! outermost loop that has their operands. So callers may build whatever they might need, and LLVM is left with
//! nothing to do but generate code. In return, a pure instruction must be safe to run anywhere.

mod instructions;
mod place;
mod print;
mod types;

use std::collections::BTreeSet;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use print::escaped;
pub use types::{Kind, Ty};

/// An LLVM value.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(u32);
entity_impl!(Node);

#[derive(Clone, Copy, PartialEq, Eq)]
struct RegionId(u32);
entity_impl!(RegionId);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ConstructId(u32);
entity_impl!(ConstructId);

pub type Nodes = SmallVec<[Node; 4]>;

/// An instruction's text, in which `$1` stands for the second operand and `#1` for its type and name.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Instruction {
    template: String,
    operands: Nodes,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Definition {
    /// These bits in every lane.
    Constant(u64),
    /// An argument's name, or a constant vector.
    Literal(String),
    Pure(Instruction),
    Pinned(Instruction),
    Carried(ConstructId, usize),
    Result(ConstructId, usize),
}

struct NodeData {
    ty: Ty,
    definition: Definition,
    /// The outermost region in which the value can be had.
    earliest: RegionId,
    /// How many low bits of an integer are known to be zero.
    zeros: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RegionKind {
    Plain,
    Loop,
    /// A fallback. What only it needs is computed inside it.
    Cold,
}

enum Item {
    /// A pinned instruction, which is dropped if its value is unused.
    Read(Node),
    Effect(Node),
    Construct(ConstructId),
    /// Returns the status if the condition holds.
    Exit {
        condition: Node,
        status: u32,
    },
}

struct Region {
    kind: RegionKind,
    parent: Option<RegionId>,
    depth: u32,
    /// How many loops lie around its items.
    loops: u32,
    /// How many regions lie within it.
    size: usize,
    owner: Option<ConstructId>,
    items: Vec<Item>,
    yields: Nodes,
}

enum Flow {
    Branch([RegionId; 2]),
    /// Runs its body once, and again while the condition holds.
    Loop {
        initial: Nodes,
        carried: Nodes,
        body: RegionId,
    },
}

struct Construct {
    flow: Flow,
    condition: Node,
    region: RegionId,
    results: Nodes,
}

pub struct Code {
    nodes: PrimaryMap<Node, NodeData>,
    regions: PrimaryMap<RegionId, Region>,
    constructs: PrimaryMap<ConstructId, Construct>,
    shared: FxHashMap<(Ty, Definition), Node>,
    current: RegionId,
}

const ROOT: RegionId = RegionId(0);

impl Code {
    pub fn new() -> Code {
        let mut regions = PrimaryMap::new();
        let (items, yields) = Default::default();
        regions.push(Region {
            kind: RegionKind::Plain,
            parent: None,
            depth: 0,
            loops: 0,
            size: 0,
            owner: None,
            items,
            yields,
        });
        let (nodes, constructs, shared) = Default::default();
        Code { nodes, regions, constructs, shared, current: ROOT }
    }

    pub fn ty(&self, node: Node) -> Ty {
        self.nodes[node].ty
    }

    fn share(&mut self, ty: Ty, definition: Definition, earliest: RegionId) -> Node {
        let nodes = &mut self.nodes;
        let define = |(ty, definition): &(Ty, Definition)| {
            let zeros = if let Definition::Constant(bits) = definition { bits.trailing_zeros() } else { 0 };
            nodes.push(NodeData { ty: *ty, definition: definition.clone(), earliest, zeros })
        };
        *self.shared.entry((ty, definition)).or_insert_with_key(define)
    }

    fn define_here(&mut self, ty: Ty, definition: Definition) -> Node {
        self.nodes.push(NodeData { ty, definition, earliest: self.current, zeros: 0 })
    }

    /// The low bits of `bits` in every lane.
    pub fn constant(&mut self, ty: Ty, bits: i64) -> Node {
        self.share(ty, Definition::Constant(bits as u64 & (u64::MAX >> (64 - ty.kind.bits()))), ROOT)
    }

    pub fn literal(&mut self, ty: Ty, text: impl Into<String>) -> Node {
        self.share(ty, Definition::Literal(text.into()), ROOT)
    }

    /// An instruction that touches no memory and cannot trap.
    pub fn pure(&mut self, ty: Ty, template: impl Into<String>, operands: &[Node]) -> Node {
        let regions = operands.iter().map(|&operand| self.nodes[operand].earliest);
        let earliest = regions.max_by_key(|&region| self.regions[region].depth).unwrap_or(ROOT);
        self.share(ty, Definition::Pure(Instruction { template: template.into(), operands: operands.into() }), earliest)
    }

    fn pin(&mut self, ty: Ty, template: String, operands: &[Node], item: fn(Node) -> Item) -> Node {
        let node = self.define_here(ty, Definition::Pinned(Instruction { template, operands: operands.into() }));
        self.regions[self.current].items.push(item(node));
        node
    }

    /// An instruction that reads memory at this point.
    pub fn read(&mut self, ty: Ty, template: impl Into<String>, operands: &[Node]) -> Node {
        self.pin(ty, template.into(), operands, Item::Read)
    }

    /// An instruction that runs at this point even if its value is unused.
    pub fn effect(&mut self, ty: Ty, template: impl Into<String>, operands: &[Node]) -> Node {
        self.pin(ty, template.into(), operands, Item::Effect)
    }

    pub fn exit_if(&mut self, condition: Node, status: u32) {
        if self.known(condition) != Some(0) {
            self.regions[self.current].items.push(Item::Exit { condition, status });
        }
    }

    /// The bits in every lane of a constant.
    pub fn known(&self, node: Node) -> Option<u64> {
        if let Definition::Constant(bits) = self.nodes[node].definition { Some(bits) } else { None }
    }

    pub fn known_signed(&self, node: Node) -> Option<i64> {
        let spare = 64 - self.ty(node).kind.bits();
        self.known(node).map(|bits| (bits << spare) as i64 >> spare)
    }

    pub fn zeros(&self, node: Node) -> u32 {
        self.nodes[node].zeros
    }

    /// Records that the integer is always a multiple of `1 << zeros`.
    pub fn note_zeros(&mut self, node: Node, zeros: u32) {
        let known = &mut self.nodes[node].zeros;
        *known = zeros.min(64).max(*known);
    }

    /// The value with each first of a pair replaced by the second, as far as pure instructions lead back to them.
    pub fn substituted(&mut self, wanted: Node, pairs: &[(Node, Node)]) -> Node {
        let (mut cone, mut stack) = (BTreeSet::new(), vec![wanted]);
        while let Some(node) = stack.pop() {
            if let (Definition::Pure(instruction), true) = (&self.nodes[node].definition, cone.insert(node)) {
                stack.extend(instruction.operands.iter().copied());
            }
        }
        let mut changed: FxHashMap<Node, Node> = pairs.iter().copied().collect();
        for node in cone {
            if let Definition::Pure(Instruction { template, operands }) = self.nodes[node].definition.clone() {
                let operands: Nodes = operands.iter().map(|operand| *changed.get(operand).unwrap_or(operand)).collect();
                changed.insert(node, self.pure(self.ty(node), template, &operands));
            }
        }
        *changed.get(&wanted).unwrap_or(&wanted)
    }

    /// Whether the value can be used at this point.
    pub fn is_visible(&self, node: Node) -> bool {
        let mut open = std::iter::successors(Some(self.current), |&region| self.regions[region].parent);
        open.any(|region| region == self.nodes[node].earliest)
    }
}

/// Control flow.
impl Code {
    fn region<T>(&mut self, kind: RegionKind, fill: impl FnOnce(&mut Code) -> T) -> (RegionId, T) {
        let parent = self.current;
        let depth = self.regions[parent].depth + 1;
        let loops = self.regions[parent].loops + u32::from(kind == RegionKind::Loop);
        let (items, yields) = Default::default();
        let region =
            self.regions.push(Region { kind, parent: Some(parent), depth, loops, size: 0, owner: None, items, yields });
        self.current = region;
        let filled = fill(self);
        self.current = parent;
        self.regions[region].size = self.regions.len() - region.as_u32() as usize - 1;
        (region, filled)
    }

    fn new_construct(&mut self, flow: Flow, condition: Node) -> ConstructId {
        self.constructs.push(Construct { flow, condition, region: self.current, results: Nodes::new() })
    }

    /// Appends a construct, given what each of its regions yields.
    fn append(&mut self, construct: ConstructId, regions: &[(RegionId, Nodes)]) -> Nodes {
        for (region, yields) in regions {
            self.regions[*region].owner = Some(construct);
            self.regions[*region].yields = yields.clone();
        }
        let yields = regions[0].1.iter().enumerate();
        let results: Nodes = yields
            .map(|(index, &node)| self.define_here(self.ty(node), Definition::Result(construct, index)))
            .collect();
        self.constructs[construct].results = results.clone();
        self.regions[self.current].items.push(Item::Construct(construct));
        results
    }

    fn two_ways(
        &mut self,
        condition: Node,
        second: RegionKind,
        mut arm: impl FnMut(&mut Code, bool) -> Nodes,
    ) -> Nodes {
        if let Some(bit) = self.known(condition) {
            return arm(self, bit == 1);
        }
        let then = self.region(RegionKind::Plain, |code| arm(code, true));
        let otherwise = self.region(second, |code| arm(code, false));
        let construct = self.new_construct(Flow::Branch([then.0, otherwise.0]), condition);
        self.append(construct, &[then, otherwise])
    }

    /// `arm` builds the code for each value that the condition may have, and gives the results.
    pub fn branch(&mut self, condition: Node, arm: impl FnMut(&mut Code, bool) -> Nodes) -> Nodes {
        self.two_ways(condition, RegionKind::Plain, arm)
    }

    /// As [`Code::branch`], where the false side is a fallback that must not slow the true side.
    pub fn speculate(&mut self, condition: Node, arm: impl FnMut(&mut Code, bool) -> Nodes) -> Nodes {
        self.two_ways(condition, RegionKind::Cold, arm)
    }

    /// Runs `body` at least once. It takes the carried values, and gives whether to go on and the next ones.
    pub fn repeat(&mut self, initial: &[Node], body: impl FnOnce(&mut Code, &[Node]) -> (Node, Nodes)) -> Nodes {
        // The carried values must name their loop before its body and condition exist.
        let unset = self.constant(Ty::BOOL, 0);
        let construct = self.new_construct(Flow::Branch([ROOT; 2]), unset);
        let (region, (carried, (again, next))) = self.region(RegionKind::Loop, |code| {
            let define = |(index, &node)| code.define_here(code.ty(node), Definition::Carried(construct, index));
            let carried: Nodes = initial.iter().enumerate().map(define).collect();
            let ending = body(code, &carried);
            (carried, ending)
        });
        self.constructs[construct].flow = Flow::Loop { initial: initial.into(), carried, body: region };
        self.constructs[construct].condition = again;
        self.append(construct, &[(region, next)])
    }

    /// Runs `body` on `start`, `start + step`, … while that is below `end`. They are unsigned, and must not wrap.
    pub fn count(
        &mut self,
        [start, end]: [Node; 2],
        step: u32,
        initial: &[Node],
        mut body: impl FnMut(&mut Code, Node, &[Node]) -> Nodes,
    ) -> Nodes {
        let enter = self.compare("ult", start, end);
        let once = self.known(start).zip(self.known(end)).is_some_and(|(start, end)| end <= start + u64::from(step));
        self.branch(enter, |code, entered| {
            if !entered {
                return initial.into();
            } else if once {
                return body(code, start, initial);
            }
            let results = code.repeat(&[&[start], initial].concat(), |code, carried| {
                code.note_zeros(carried[0], code.zeros(start).min(step.trailing_zeros()));
                let mut next = body(code, carried[0], &carried[1..]);
                next.insert(0, code.binary_by("add", carried[0], step.into()));
                (code.compare("ult", next[0], end), next)
            });
            results[1..].into()
        })
    }

    /// Builds code that never runs, to learn what it would fold to.
    pub fn trial<T>(&mut self, build: impl FnOnce(&mut Code) -> T) -> T {
        self.region(RegionKind::Plain, build).1
    }
}

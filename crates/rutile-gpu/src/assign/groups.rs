//! Sorts a function's tiles into those that can be recomputed in any layout, and groups that share one.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use rutile_ir::{BlockId, Function, InstId, Op, ValueId, Values};

use super::Pins;
use crate::layout::index;
use crate::layout::linear::LinearMap;

/// What has a layout: a tile, or an instruction that accesses, checks, prints, folds or picks from tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Value(ValueId),
    Inst(InstId),
}

pub struct Member {
    pub node: Node,
    /// From the group's index to the member's. They differ across a `Permute`.
    pub frame: LinearMap,
    /// How many loops lie around it.
    pub loops: u32,
}

pub struct Group {
    pub index_bits: u32,
    pub members: Vec<Member>,
}

#[derive(Default)]
pub struct Groups {
    /// The tiles that are functions of indices, scalars and smaller tiles alone. They belong to no group.
    pub recomputable: EntitySet<ValueId>,
    /// For a value that control flow merges, the values that flow into it.
    pub inflows: SecondaryMap<ValueId, Values>,
    pub all: Vec<Group>,
}

pub fn find(function: &Function, pins: &Pins) -> Groups {
    let mut graph = Graph { function, pins, groups: Groups::default(), nodes: Vec::new(), links: FxHashMap::default() };
    graph.block(function.body, 0);
    graph.into_groups()
}

struct Graph<'a> {
    function: &'a Function,
    pins: &'a Pins,
    groups: Groups,
    /// In program order, each with the number of loops around it.
    nodes: Vec<(Node, u32)>,
    /// A node's neighbours, each with the map from its index to theirs unless that is the identity.
    links: FxHashMap<Node, Vec<(Node, Option<LinearMap>)>>,
}

impl Graph<'_> {
    fn index_bits(&self, node: Node) -> u32 {
        let value = match node {
            Node::Value(value) => value,
            Node::Inst(inst) if let Some(pin) = self.pins.get(&inst) => return pin.layout.index_bits(),
            Node::Inst(inst) => {
                match self.function[inst].op.operands().iter().chain(&self.function[inst].results).next() {
                    Some(&first) => first,
                    None => return 0,
                }
            }
        };
        index::bits(&self.function.ty(value).shape)
    }

    fn is_grouped(&self, node: Node) -> bool {
        self.index_bits(node) > 0 && !matches!(node, Node::Value(value) if self.groups.recomputable.contains(value))
    }

    fn add(&mut self, node: Node, loops: u32) {
        if self.is_grouped(node) {
            self.nodes.push((node, loops));
        }
    }

    fn link(&mut self, from: Node, to: ValueId, map: Option<LinearMap>) {
        let to = Node::Value(to);
        if self.is_grouped(from) && self.is_grouped(to) {
            self.links.entry(to).or_default().push((from, map.as_ref().and_then(LinearMap::inverse)));
            self.links.entry(from).or_default().push((to, map));
        }
    }

    fn flow(&mut self, from: &[ValueId], into: &[ValueId]) {
        for (&from, &into) in from.iter().zip(into) {
            self.groups.inflows[into].push(from);
            self.link(Node::Value(into), from, None);
        }
    }

    fn block(&mut self, block: BlockId, loops: u32) {
        let function = self.function;
        for &param in &function[block].params {
            self.add(Node::Value(param), loops);
        }
        for &inst in &function[block].insts {
            self.inst(inst, loops);
            for &result in &function[inst].results {
                self.add(Node::Value(result), loops);
            }
        }
    }

    fn inst(&mut self, inst: InstId, loops: u32) {
        let function = self.function;
        let (op, results) = (&function[inst].op, &function[inst].results);
        match op {
            _ if let Some(pin) = self.pins.get(&inst) => {
                self.add(Node::Inst(inst), loops);
                pin.alike.iter().for_each(|&value| self.link(Node::Inst(inst), value, None));
            }
            Op::LoadWindow { .. } => {}
            Op::If { then, otherwise, .. } => {
                for &branch in [then, otherwise] {
                    self.block(branch, loops);
                    self.flow(&function[branch].yields, results);
                }
            }
            Op::For { initial, body, .. } | Op::While { initial, body, .. } => {
                let params = &function[*body].params;
                let carried = &params[params.len() - initial.len()..];
                for block in op.blocks() {
                    self.block(block, loops + 1);
                }
                self.flow(initial, carried);
                self.flow(&function[*body].yields, carried);
                self.flow(carried, results);
                if let Op::While { test, .. } = op {
                    self.flow(carried, &function[*test].params);
                }
            }
            Op::Slice(source, ..) | Op::Histogram(source) => {
                self.add(Node::Inst(inst), loops);
                self.link(Node::Inst(inst), *source, None);
            }
            &Op::Gather { source, index, .. } => {
                self.add(Node::Inst(inst), loops);
                self.link(Node::Inst(inst), source, None);
                self.link(Node::Value(results[0]), index, None);
                if function.ty(source).shape == function.ty(index).shape {
                    self.link(Node::Inst(inst), results[0], None);
                }
            }
            Op::Load { .. }
            | Op::Store { .. }
            | Op::Atomic { .. }
            | Op::Assert { .. }
            | Op::Print(..)
            | Op::Assembly(..)
            | Op::Scan { .. }
            | Op::Reduce { .. } => {
                self.add(Node::Inst(inst), loops);
                for operand in op.operands() {
                    self.link(Node::Inst(inst), operand, None);
                }
                for &result in results {
                    let alike =
                        if matches!(op, Op::Reduce { .. }) { Node::Value(results[0]) } else { Node::Inst(inst) };
                    self.link(alike, result, None);
                }
            }
            _ => self.pure(op, results[0]),
        }
    }

    fn pure(&mut self, op: &Op, result: ValueId) {
        let view = index::view(self.function, result);
        if view.is_none()
            && index::parts(self.function, result).is_none()
            && matches!(op, Op::Reshape(_) | Op::Concat(..))
        {
            // It goes through shared memory, from any layout to any.
            return;
        }
        if matches!(op, Op::Broadcast(_) | Op::Concat(..))
            || !op.operands().iter().any(|&value| self.is_grouped(Node::Value(value)))
        {
            self.groups.recomputable.insert(result);
            return;
        }
        for operand in op.operands() {
            self.link(Node::Value(result), operand, view.clone().map(|(_, map)| map));
        }
    }

    /// A cycle of links whose maps disagree, as in `x + x.T`, keeps the first frames found; lowering converts there.
    fn into_groups(mut self) -> Groups {
        let loops: FxHashMap<Node, u32> = self.nodes.iter().copied().collect();
        let mut seen = FxHashSet::default();
        for &(first, _) in &self.nodes {
            if !seen.insert(first) {
                continue;
            }
            let index_bits = self.index_bits(first);
            let mut members =
                vec![Member { node: first, frame: LinearMap::identity(index_bits), loops: loops[&first] }];
            let mut next = 0;
            while let Some(member) = members.get(next) {
                let (neighbours, frame) = (self.links.get(&member.node), member.frame.clone());
                for (node, map) in neighbours.into_iter().flatten().filter(|(node, _)| seen.insert(*node)) {
                    let frame = map.as_ref().map_or_else(|| frame.clone(), |map| frame.then(map));
                    members.push(Member { node: *node, frame, loops: loops[node] });
                }
                next += 1;
            }
            self.groups.all.push(Group { index_bits, members });
        }
        self.groups
    }
}

//! What a kernel computes for one point of its domain: a list of scalar nodes, no two of them equal.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use rutile_ir::{BinaryOp, Comparison, DType, Scalar};
use smallvec::SmallVec;

use crate::contraction::Contraction;
use crate::expr::{Var, VarId};
use crate::tensor::{Fault, Lanewise};
use crate::{Expr, Size};

/// A node's operands have lesser ids than it has. `VarId::Lookup` holds the index of one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
entity_impl!(NodeId, "n");

/// Expressions that are all at least zero where an access or a check takes place.
pub type Guard = Vec<Expr>;

/// `B` names a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load<B> {
    pub buffer: B,
    pub address: Expr,
    pub guard: Guard,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind<B> {
    Constant(Scalar),
    Index(Expr),
    Test(Expr),
    Load(Load<B>),
    Apply(Lanewise, SmallVec<[NodeId; 3]>),
    /// A fault unless the condition holds. It has no value, and is never dropped.
    Check {
        condition: NodeId,
        guard: Guard,
        fault: Fault,
    },
    /// The fold over the domain's reduced axes.
    Reduce(BinaryOp, NodeId),
    /// The running fold along the domain's one reduced axis.
    Scan(BinaryOp, NodeId),
    Contract(Rc<Contraction>, SmallVec<[NodeId; 3]>),
    Search(Search),
}

/// The place of the first element of a sorted row that compares by `stop` with `value`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Search {
    /// The load of the row's first element, which stands for all of the row.
    pub first: NodeId,
    pub length: Size,
    pub stride: Size,
    pub value: NodeId,
    pub stop: Comparison,
}

pub fn each_lookup(expr: &Expr, mut visit: impl FnMut(NodeId)) {
    expr.each_var(&mut |id| {
        if let VarId::Lookup(node) = id {
            visit(NodeId::new(node));
        }
    });
}

/// An expression of an imported body: with `indices` in place of its axes, and looking up what its nodes `became`.
pub fn imported(expr: &Expr, indices: &[Expr], became: &PrimaryMap<NodeId, NodeId>) -> Expr {
    expr.substitute(&|var: &Var| match var.id {
        VarId::Axis(axis) => indices[axis].clone(),
        VarId::Lookup(node) => Expr::var(VarId::Lookup(became[NodeId::new(node)].index()), &var.extent),
        VarId::Block(_) | VarId::Lane(_) => var.into(),
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node<B> {
    pub kind: Kind<B>,
    pub dtype: DType,
}

impl<B> Node<B> {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let (first, rest): (_, &[Expr]) = match &self.kind {
            Kind::Index(expr) | Kind::Test(expr) => (Some(expr), &[]),
            Kind::Load(load) => (Some(&load.address), &load.guard),
            Kind::Check { guard, .. } => (None, guard),
            _ => (None, &[]),
        };
        first.into_iter().chain(rest)
    }

    /// The nodes that this one reads, those that its expressions look up included.
    pub fn operands(&self) -> SmallVec<[NodeId; 3]> {
        let mut operands = match &self.kind {
            Kind::Apply(_, operands) | Kind::Contract(_, operands) => operands.clone(),
            Kind::Check { condition: a, .. } | Kind::Reduce(_, a) | Kind::Scan(_, a) => SmallVec::from_slice(&[*a]),
            Kind::Search(search) => SmallVec::from_slice(&[search.first, search.value]),
            _ => SmallVec::new(),
        };
        self.exprs().for_each(|expr| each_lookup(expr, |node| operands.push(node)));
        operands
    }
}

#[derive(Clone, Debug)]
pub struct Body<B> {
    pub nodes: PrimaryMap<NodeId, Node<B>>,
    known: FxHashMap<Node<B>, NodeId>,
}

impl<B: Clone + Eq + Hash> Body<B> {
    pub fn new() -> Self {
        Body { nodes: PrimaryMap::new(), known: FxHashMap::default() }
    }

    pub fn add(&mut self, kind: Kind<B>, dtype: DType) -> NodeId {
        let kind = match kind {
            Kind::Test(expr) => expr.decide().map_or(Kind::Test(expr), |holds| Kind::Constant(Scalar::bool(holds))),
            Kind::Apply(Lanewise::Copy, operands) => return operands[0],
            Kind::Apply(Lanewise::Widen, operands) => match &self.nodes[operands[0]].kind {
                Kind::Apply(Lanewise::Narrow, wide) => return wide[0],
                _ => Kind::Apply(Lanewise::Widen, operands),
            },
            kind => kind,
        };
        *self.known.entry(Node { kind, dtype }).or_insert_with_key(|node| self.nodes.push(node.clone()))
    }

    /// The node as memory would hold it, so that every reader of a stored tensor sees one value.
    pub fn rounded(&mut self, node: NodeId) -> NodeId {
        match self.nodes[node].clone() {
            Node { kind: Kind::Apply(Lanewise::Narrow, wide), dtype } => {
                self.add(Kind::Apply(Lanewise::Cast, wide), dtype)
            }
            _ => node,
        }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load<B>> {
        self.nodes.values().filter_map(|node| if let Kind::Load(load) = &node.kind { Some(load) } else { None })
    }

    /// Adds another body's nodes with `indices` in place of its axes, and gives what each became. `load` decides
    /// what a load becomes.
    pub fn import<A: Clone>(
        &mut self,
        other: &Body<A>,
        indices: &[Expr],
        mut load: impl FnMut(&mut Self, Load<A>, DType) -> NodeId,
    ) -> PrimaryMap<NodeId, NodeId> {
        let mut became: PrimaryMap<NodeId, NodeId> = PrimaryMap::new();
        for node in other.nodes.values() {
            became.push(self.import_node(node, indices, &became, &mut load));
        }
        became
    }

    /// The same for one node, given what those before it became.
    pub fn import_node<A: Clone>(
        &mut self,
        node: &Node<A>,
        indices: &[Expr],
        became: &PrimaryMap<NodeId, NodeId>,
        load: impl FnOnce(&mut Self, Load<A>, DType) -> NodeId,
    ) -> NodeId {
        let moved = |expr: &Expr| imported(expr, indices, became);
        let guarded = |guard: &Guard| guard.iter().map(moved).filter(|test| !test.is_nonnegative()).collect();
        let kind = match &node.kind {
            Kind::Load(Load { buffer, address, guard }) => {
                let access = Load { buffer: buffer.clone(), address: moved(address), guard: guarded(guard) };
                return load(self, access, node.dtype);
            }
            Kind::Constant(scalar) => Kind::Constant(*scalar),
            Kind::Index(expr) => Kind::Index(moved(expr)),
            Kind::Test(expr) => Kind::Test(moved(expr)),
            Kind::Apply(op, operands) => Kind::Apply(*op, operands.iter().map(|&it| became[it]).collect()),
            Kind::Check { condition, guard, fault } => {
                Kind::Check { condition: became[*condition], guard: guarded(guard), fault: *fault }
            }
            Kind::Reduce(op, input) => Kind::Reduce(*op, became[*input]),
            Kind::Scan(op, input) => Kind::Scan(*op, became[*input]),
            Kind::Contract(how, operands) => {
                Kind::Contract(how.clone(), operands.iter().map(|&it| became[it]).collect())
            }
            Kind::Search(search) => {
                Kind::Search(Search { first: became[search.first], value: became[search.value], ..search.clone() })
            }
        };
        self.add(kind, node.dtype)
    }
}

impl<B: Eq> PartialEq for Body<B> {
    fn eq(&self, other: &Self) -> bool {
        self.nodes == other.nodes
    }
}

impl<B: Eq> Eq for Body<B> {}

impl<B: Hash> Hash for Body<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes.hash(state);
    }
}

//! Takes a stage's tensor and gives its body, by passing its indices back through every primitive until they reach
//! memory or another stage.

use std::collections::BTreeSet;

use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use rutile_ir::DType;
use smallvec::smallvec;

use super::stages::{Role, Roles};
use crate::body::{Body, Guard, Kind, Load, NodeId, Search};
use crate::contraction::Contraction;
use crate::expr::{Var, VarId};
use crate::tensor::{Clashes, Def, Lanewise, Scattering, Sizes, TensorId, Tensors};
use crate::{DeviceId, Expr, layout};

pub struct Stage {
    pub tensor: TensorId,
    pub device: DeviceId,
    /// It runs once, in the plan's setup.
    pub folded: bool,
    /// The extents of its loops: its own sizes, a reduction's source's, or a scatter's updates'.
    pub sizes: Sizes,
    /// The axes that it reduces or scans, or along which it scatters in turn.
    pub reduced: Vec<usize>,
    pub body: Body<TensorId>,
    pub value: NodeId,
    /// Where `value` lies in the tensor's memory.
    pub address: Expr,
    pub scattering: Option<Scattering>,
    /// The tensor whose elements a scatter starts from.
    pub base: Option<TensorId>,
    /// The nodes of the graph whose work it does.
    pub origins: BTreeSet<usize>,
}

impl Stage {
    /// Whether it needs a kernel to itself.
    pub fn stands_alone(&self) -> bool {
        self.scattering.is_some() || matches!(self.body.nodes[self.value].kind, Kind::Scan(..))
    }

    pub fn contraction(&self) -> Option<&Contraction> {
        if let Kind::Contract(how, _) = &self.body.nodes[self.value].kind { Some(how) } else { None }
    }

    /// The tensors that must be complete before it runs.
    pub fn reads(&self) -> impl Iterator<Item = TensorId> {
        self.body.loads().map(|load| load.buffer).chain(self.base)
    }
}

pub fn stage(tensors: &Tensors, roles: &Roles, id: TensorId) -> Stage {
    let tensor = &tensors[id];
    let (sizes, reduced) = match &tensor.def {
        Def::Reduce { source, axes, .. } => (tensors[*source].sizes.clone(), axes.clone()),
        Def::Contract { operands, axes, .. } => (tensors[operands[0]].sizes.clone(), axes.clone()),
        Def::Scan { axis, .. } => (tensor.sizes.clone(), vec![*axis]),
        Def::Scatter(scatter) => {
            let sizes = tensors[scatter.updates].sizes.clone();
            let in_turn = scatter.how.clashes == Clashes::InTurn;
            (sizes.clone(), if in_turn { scatter.clashing_axes(&sizes) } else { Vec::new() })
        }
        _ => (tensor.sizes.clone(), Vec::new()),
    };
    let (partial, known) = (is_partial(tensors, id), FxHashMap::default());
    let mut inliner = Inliner { tensors, roles, partial, body: Body::new(), known, origins: [].into() };
    let (axes, guard) = (Expr::axes(&sizes), Guard::new());
    let value = inliner.compute(id, &axes, &guard);
    let (places, scattering, base) = match &tensor.def {
        Def::Scatter(it) => (inliner.indices(&it.indices, &it.lookups, &axes, &guard), Some(it.how), it.base),
        _ => (Expr::axes(&tensor.sizes), None, None),
    };
    let (address, device) = (Expr::dot(&places, &tensor.strides()), tensor.origin.device);
    let (body, origins, folded) = (inliner.body, inliner.origins, roles[id] == Role::Folded);
    Stage { tensor: id, device, folded, sizes, reduced, body, value, address, scattering, base, origins }
}

/// Whether the tensor is one branch of its operator's choice, and so may index out of bounds where it is not chosen.
fn is_partial(tensors: &Tensors, id: TensorId) -> bool {
    let later = (id.index() + 1..tensors.len()).map(|index| &tensors[TensorId::new(index)]);
    let mut siblings = later.take_while(|it| it.origin.node == tensors[id].origin.node);
    matches!(tensors[id].def, Def::Choose { .. } | Def::Reindex { .. })
        && siblings.any(|it| matches!(it.def, Def::Choose { then, otherwise, .. } if then == id || otherwise == id))
}

/// `guard`, and that the indices lie inside `sizes`.
fn inside(guard: &Guard, indices: &[Expr], sizes: &[Expr]) -> Guard {
    let tests = indices.iter().zip(sizes).flat_map(|(index, size)| [index.clone(), size - index - 1]);
    guard.iter().cloned().chain(tests.filter(|test| !test.is_nonnegative() && !guard.contains(test))).collect()
}

struct Inliner<'a> {
    tensors: &'a Tensors,
    roles: &'a Roles,
    /// The stage lacks the guards of the choices that read it, so it tests every index itself.
    partial: bool,
    body: Body<TensorId>,
    known: FxHashMap<(TensorId, Vec<Expr>, Guard), NodeId>,
    origins: BTreeSet<usize>,
}

impl Inliner<'_> {
    fn element(&mut self, id: TensorId, indices: &[Expr], guard: &Guard) -> NodeId {
        let tensor = &self.tensors[id];
        let indices = &indices[..tensor.sizes.len()];
        if self.roles[id] != Role::Inline {
            return self.load(id, Expr::dot(indices, &tensor.strides()).recombined(), guard);
        }
        let key = (id, indices.to_vec(), guard.clone());
        if let Some(&node) = self.known.get(&key) {
            return node;
        }
        let node = self.compute(id, indices, guard);
        self.known.insert(key, node);
        node
    }

    fn load(&mut self, buffer: TensorId, address: Expr, guard: &Guard) -> NodeId {
        let tensor = &self.tensors[buffer];
        // Without its guard, a load keeps the smaller shape of its address.
        let harmless = || {
            tensor.sizes.iter().all(|size| Expr::ONE.is_at_most(size))
                && address.is_within(&layout::span(&tensor.sizes, &tensor.strides()))
        };
        let guard = if guard.is_empty() || harmless() { Guard::new() } else { guard.clone() };
        self.body.add(Kind::Load(Load { buffer, address, guard }), tensor.dtype)
    }

    /// The indices into another tensor at the point `indices`.
    fn indices(&mut self, theirs: &[Expr], lookups: &[TensorId], indices: &[Expr], guard: &Guard) -> Vec<Expr> {
        let lookups: Vec<NodeId> = lookups.iter().map(|&it| self.element(it, indices, guard)).collect();
        let replace = |var: &Var| match var.id {
            VarId::Axis(axis) => indices[axis].clone(),
            VarId::Lookup(lookup) => Expr::var(VarId::Lookup(lookups[lookup].index()), &var.extent),
            VarId::Block(_) | VarId::Lane(_) => var.into(),
        };
        theirs.iter().map(|index| index.substitute(&replace)).collect()
    }

    fn compute(&mut self, id: TensorId, indices: &[Expr], guard: &Guard) -> NodeId {
        let tensors = self.tensors;
        let tensor = &tensors[id];
        self.origins.extend(tensor.origin.node);
        let kind = match &tensor.def {
            Def::Buffer(_) | Def::Float(_) => return self.element(id, indices, guard),
            Def::Constant(scalar) => Kind::Constant(*scalar),
            Def::Index(expr) => Kind::Index(expr.at(indices)),
            Def::Test(expr) => Kind::Test(expr.at(indices)),
            &Def::Map(Lanewise::Require(fault), ref operands) => {
                let condition = self.element(operands[1], indices, guard);
                self.body.add(Kind::Check { condition, guard: guard.clone(), fault }, DType::Bool);
                return self.element(operands[0], indices, guard);
            }
            Def::Map(op, operands) => {
                Kind::Apply(*op, operands.iter().map(|&it| self.element(it, indices, guard)).collect())
            }
            Def::Reindex { source, indices: theirs, lookups } => {
                let theirs = self.indices(theirs, lookups, indices, guard);
                let bounded = self.partial.then(|| inside(guard, &theirs, &tensors[*source].sizes));
                return self.element(*source, &theirs, bounded.as_ref().unwrap_or(guard));
            }
            &Def::View { source, ref address } if self.roles[source] != Role::Inline => {
                return self.load(source, address.at(indices), guard);
            }
            &Def::View { source, ref address } => {
                // Over the view's own axes, whose ranges are known, most of the divisions vanish.
                let theirs = layout::indices_at(address, &tensors[source].sizes, &tensors[source].strides());
                return self.element(source, &Vec::from_iter(theirs.iter().map(|index| index.at(indices))), guard);
            }
            &Def::Choose { ref condition, then, otherwise } => {
                let condition = condition.at(indices);
                if let Some(holds) = condition.decide() {
                    return self.element(if holds { then } else { otherwise }, indices, guard);
                }
                let under = |test: Expr| guard.iter().cloned().chain([test]).collect();
                let then = self.element(then, indices, &under(condition.clone()));
                let otherwise = self.element(otherwise, indices, &under(-&condition - 1));
                let test = self.body.add(Kind::Test(condition), DType::Bool);
                Kind::Apply(Lanewise::Select, smallvec![test, then, otherwise])
            }
            &Def::Reduce { op, source, .. } => Kind::Reduce(op, self.element(source, indices, guard)),
            &Def::Scan { op, source, .. } => Kind::Scan(op, self.element(source, indices, guard)),
            Def::Contract { how, operands, .. } => {
                Kind::Contract(how.clone(), operands.iter().map(|&it| self.element(it, indices, guard)).collect())
            }
            Def::Scatter(scatter) => return self.element(scatter.updates, indices, guard),
            &Def::Search { sorted, ref row, values, stop } => {
                let last = row.len() - 1;
                let (length, stride) = (tensors[sorted].sizes[last].clone(), tensors[sorted].strides()[last].clone());
                let row = self.indices(row, &[], indices, guard);
                let (first, value) = (self.element(sorted, &row, guard), self.element(values, indices, guard));
                Kind::Search(Search { first, length, stride, value, stop })
            }
        };
        self.body.add(kind, tensor.dtype)
    }
}
